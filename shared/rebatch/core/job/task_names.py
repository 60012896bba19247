"""The names that a sample sheet gave a job's tasks."""

from rebatch.core.job import rows
from rebatch.core.job.view import Job
from rebatch.core.model.names import TaskNames


def names_by_original_index(job: Job) -> TaskNames:
    """The names of all the sheet's rows, of which a partial retry runs only some."""
    names = rows.names_in(job.variables, whole=True)
    last = max(job.carried_indices or [job.task_count - 1])
    return TaskNames(names if last < len(names) else ())


def names_of(job: Job) -> TaskNames:
    """The names of the job's tasks, in their order in this job."""
    names = rows.names_in(job.variables)
    return TaskNames(names[: job.task_count] if len(names) >= job.task_count else ())
