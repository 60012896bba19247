"""The variable by which a job says that it continues an earlier run, and holds only some of its own run's tasks."""

from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from rebatch.core.job.view import Job
from rebatch.core.model.indices import MAX_TASKS
from rebatch.core.model.shape import Shape

CONTINUES = "REBATCH_CONTINUES"


class Continues(Struct, frozen=True, kw_only=True, omit_defaults=True):
    run: Annotated[str, Meta(pattern=r"\A[a-z0-9][a-z0-9-]{0,99}\Z")]
    key: Annotated[str, Meta(max_length=100)]
    """That of the claim on that run."""
    job_id: str
    """The job's own, so that a copy of it continues nothing."""
    request: str
    """A digest of what was submitted, by which a repeated `submit` knows its job."""
    asked: Shape

    # What the job had before it was narrowed.
    task_count: Annotated[int, Meta(ge=1, le=MAX_TASKS)]
    parallelism: Annotated[int, Meta(ge=0)] = 0
    environments: list[dict[str, Any]] = []


def continues_of(job: Job) -> Continues | None:
    """A variable that `submit` could not have written for this job says nothing."""
    if CONTINUES in job.variables:
        with suppress(msgspec.DecodeError, RecursionError):
            found = msgspec.json.decode(job.variables[CONTINUES], type=Continues)
            held = job.carried_indices or range(job.task_count)
            in_order = list(held) == sorted(set(held)) and held[-1] < found.task_count
            return found if found.job_id == job.id and in_order else None
    return None
