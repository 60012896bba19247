"""Batch's own limit on how long a job runs. It has no exit code of its own, so only the clock tells it."""

from rebatch.core.diagnosis.patterns import BATCH_CODES, SIGKILL, SIGTERM
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.model.job import Phase
from rebatch.core.model.shape import most_days
from rebatch.core.model.verdict import Cause, Verdict
from rebatch.core.units import DAY_S

NEARLY = 0.99  # Batch's limits are recognised by the times of events, which lag

_A3_DAYS = 7


def days_reached(job: Job, ran_s: float) -> int:
    """The limit, in days, that the job or one of its tasks has reached by running so long. 0 if none."""
    if ran_s < _A3_DAYS * DAY_S * NEARLY:
        return 0
    shape = job.shape
    # An A3 on demand has the shorter limit only without a reservation, and may have found one that it did not name.
    if shape.on_demand and job.machine_used.startswith("a3-") and ran_s * NEARLY <= _A3_DAYS * DAY_S:
        return _A3_DAYS
    days = most_days(shape.provisioning)
    return days if ran_s >= days * DAY_S * NEARLY else 0


def ended_after_days(job: Job) -> int:
    """The limit, in days, at which Batch failed the job. 0 if it did not."""
    if job.status.phase is not Phase.FAILED:
        return 0
    since = job.status.running_since
    return days_reached(job, job.status.last_event_at - since if since else 0) or days_reached(
        job, job.status.run_seconds
    )


def looks_stopped(task: Task) -> bool:
    """Whether its end may be Batch's doing, and not its program's."""
    return task.exit_code is None or task.exit_code in (SIGKILL, SIGTERM) or task.exit_code in BATCH_CODES


def out_of_days(days: int) -> Verdict:
    """It has no exit code, so that no maxRetryCount asks for a retry: Batch would make none."""
    fix = "If it hung, correct that. Otherwise split the work, or resume it from a REBATCH_CHECKPOINT."
    return Verdict(Cause.TIMEOUT, f"Batch ends a job after {days} days", fix=fix, hopeless=True).with_timed_out(None)
