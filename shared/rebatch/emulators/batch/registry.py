"""Which jobs exist, under which names, and which requests made them."""

import re
import uuid
from collections.abc import Iterator
from typing import Any

from google.api_core.exceptions import AlreadyExists, InvalidArgument, NotFound

from rebatch.emulators.batch import admission
from rebatch.emulators.batch.options import Unknowns
from rebatch.emulators.batch.state import JobRecord, Location, set_time
from rebatch.emulators.batch.versions import as_v1alpha

_FIRST_PROJECT_NUMBER = 123456789012
_REQUEST_ID_SECONDS = 3600
_MAX_DEPENDENCIES = 4
_REQUIRED_STATES = {1: ("SUCCEEDED",), 2: ("FAILED",), 3: ("SUCCEEDED", "FAILED")}


class Registry:
    """A project's id and its number name the same jobs."""

    def __init__(self, unknowns: Unknowns) -> None:
        self._unknowns = unknowns
        self._numbers: dict[str, str] = {}
        self._jobs: dict[tuple[str, str, str], JobRecord] = {}
        self._deleted: set[tuple[str, str, str]] = set()
        self._requests: dict[tuple[str, str, str], JobRecord] = {}
        self._serial = 0

    def __iter__(self) -> Iterator[JobRecord]:
        return iter(self._jobs.values())

    def location(self, parent: str) -> Location:
        match = re.fullmatch(r"projects/([^/]+)/locations/([a-z]+-[a-z]+\d+|-)", parent)
        if not match:
            raise InvalidArgument(f"{parent!r} is not of the form projects/PROJECT/locations/REGION")
        unused_number = str(_FIRST_PROJECT_NUMBER + len(self._numbers))
        number = match[1] if match[1].isdigit() else self._numbers.setdefault(match[1], unused_number)
        project = next((project for project, known in self._numbers.items() if known == number), number)
        return Location(project, number, match[2])

    def under(self, parent: str) -> list[JobRecord]:
        where = self.location(parent)
        return [
            job for job in self if job.location.number == where.number and where.region in ("-", job.location.region)
        ]

    def find(self, name: str) -> JobRecord:
        parent, _, job_id = name.partition("/jobs/")
        if not job_id:
            raise InvalidArgument(f"{name!r} is not of the form projects/PROJECT/locations/REGION/jobs/JOB")
        if job := self._jobs.get(_key(self.location(parent), job_id)):
            return job
        raise NotFound(f"Resource '{name}' was not found")

    def made_by(self, parent: str, request_id: str, now: float) -> JobRecord | None:
        """The job that this request made within the last 60 minutes, even if it has since been deleted."""
        job = self._requests.get(_key(self.location(parent), request_id))
        if not job or now - job.created > _REQUEST_ID_SECONDS:
            return None
        if self._unknowns.repeated_request == "already_exists":
            raise AlreadyExists(f"Resource '{job.name}' already exists")
        return job

    def add(self, parent: str, job_id: str, submitted: Any, request_id: str, now: float) -> JobRecord:
        where = self.location(parent)
        if where.region == "-":
            raise InvalidArgument("a job must be created in one region")
        job_id = job_id or f"job-{uuid.uuid4()}"
        spec = admission.admit(submitted, job_id, where.region, where.number, self._unknowns)
        spec.name = f"projects/{where.project}/locations/{where.region}/jobs/{job_id}"
        key = _key(where, job_id)
        if key in self._jobs or key in self._deleted:
            raise AlreadyExists(f"Resource '{spec.name}' already exists")
        prerequisites = self._prerequisites(spec, where)
        self._serial += 1
        # Derived rather than random, so that a seeded test on a given clock repeats exactly.
        unique = uuid.uuid5(uuid.NAMESPACE_URL, f"{spec.name} {self._serial} {now}")
        spec.uid = f"{job_id[:18]}-{unique}"[:36] + "0"
        set_time(spec.create_time, now)
        job = self._jobs[key] = JobRecord(spec, where, job_id, self._serial, now, self._unknowns)
        job.waits_for = prerequisites
        if request_id:
            self._requests[_key(where, request_id)] = job
        return job

    def _prerequisites(self, spec: Any, where: Location) -> dict[JobRecord, tuple[str, ...]]:
        dependencies = as_v1alpha(spec).dependencies
        items = dependencies[0].items if dependencies else {}
        if len(dependencies) > 1 or len(items) > _MAX_DEPENDENCIES:
            raise InvalidArgument(f"dependencies must be one entry of at most {_MAX_DEPENDENCIES} items")
        found = {}
        for name, required in items.items():
            parent, _, job_id = name.rpartition("/jobs/")
            job = self._jobs.get(_key(where, job_id))
            if not job or (parent and self.location(parent) != where):
                raise InvalidArgument(f"the dependency {name!r} is not a job in {where.region}")
            if required not in _REQUIRED_STATES:
                raise InvalidArgument(f"the dependency {name!r} must require SUCCEEDED, FAILED or FINISHED")
            found[job] = _REQUIRED_STATES[required]
        return found

    def remove(self, job: JobRecord) -> None:
        key = _key(job.location, job.id)
        del self._jobs[key]
        if not self._unknowns.reuse_deleted_ids:
            self._deleted.add(key)

    def holds(self, job: JobRecord) -> bool:
        return self._jobs.get(_key(job.location, job.id)) is job


def _key(where: Location, name: str) -> tuple[str, str, str]:
    return where.number, where.region, name
