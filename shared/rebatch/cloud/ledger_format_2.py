"""Converts a run of ledger format 2, which did not count how often each task had run."""

from msgspec.structs import replace

from rebatch.core.model.cohort import Cohort, Stage
from rebatch.core.model.run import Run


def with_times_run(run: Run) -> Run:
    """Each try that has ended is taken for one run, and Batch's own retries are added."""

    def times_run(cohort: Cohort) -> int:
        ended_tries = cohort.task_try - (cohort.stage in (Stage.WAITING, Stage.LAUNCHED))
        return ended_tries + cohort.job_retries_used * run.traits.retries_natively

    return replace(run, cohorts=[replace(cohort, times_run=times_run(cohort)) for cohort in run.cohorts])
