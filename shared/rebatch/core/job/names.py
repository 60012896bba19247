"""The names of Batch's jobs and tasks."""

import re

from rebatch.core.errors import BadInput
from rebatch.core.model.job import JobName

JOB_ID = re.compile(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?")

_NAME = re.compile(r"projects/([^/\s]+)/locations/([^/\s]+)/jobs/([^/\s]+)(?:/taskGroups/[^/\s]+(?:/tasks/[0-9]+)?)?")


def name_of(text: str) -> JobName | None:
    """The job that a job's or a task's full name belongs to."""
    match = _NAME.fullmatch(text)
    return JobName(match[2], match[3]) if match else None


def project_of(text: str) -> str | None:
    """The project id or number in a job's or a task's full name."""
    match = _NAME.fullmatch(text)
    return match[1] if match else None


def in_project(resource: str, project: str) -> bool:
    """A project's number cannot be told from its id without a call, so either may stand for the other."""
    match = re.match(r"projects/([^/]+)/", resource)
    return not match or match[1] == project or match[1].isdigit() != project.isdigit()


def check_job_id(job_id: str) -> None:
    if not JOB_ID.fullmatch(job_id):
        raise BadInput(
            f"{job_id[:100]!r} cannot be a job's id: use up to 63 lower-case letters, digits and hyphens, "
            "starting with a letter and not ending with a hyphen"
        )
