"""Since when an object must have been written, to count as the work of a run or of a task's present try."""

from rebatch.core.model.cohort import Cohort
from rebatch.core.model.indices import Indices, union
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Cause


def work_began(run: Run) -> float:
    """Nothing that an early start wrote is the run's work."""
    first = run.attempt(1)
    return (first.early and first.ended_at) or run.created_at


def by_start_of_work(run: Run, tasks: Indices, attempt_began: float) -> dict[float, Indices]:
    """The tasks, by the time from which their objects count as those of this attempt.

    Work that goes on from a checkpoint does not write again what it had finished.
    """
    resumed = union(c.indices for c in run.among(tasks) if c.saves_within_s or _in_batchs_place(c))
    if not resumed:
        return {attempt_began: tasks}
    return {work_began(run): resumed} | ({attempt_began: tasks - resumed} if tasks - resumed else {})


def _in_batchs_place(cohort: Cohort) -> bool:
    """Whether the tasks have only lost VMs, and had the retries that Batch would have made within one attempt.

    An object appears only once it is whole, so a lost VM leaves no half-written one.
    """
    lost_vms = sum(count for cause, count in cohort.failures if cause in (Cause.PREEMPTED, Cause.INFRASTRUCTURE))
    return 0 < lost_vms == cohort.job_retries_used == cohort.task_try - 1
