"""The sixth promise: a job that would have succeeded on Batch alone succeeds with rebatch too."""

import math

from rebatch.core.model.cohort import Stage, State
from rebatch.core.model.reasons import BreakerOpen, OverAllowance, ScoutsGivenUp
from rebatch.core.policy import Limits
from tests.simulation.promises import (
    NO_WORSE,
    RETRY_REFUSED,
    STOPPED_WITH_137,
    UNKNOWN_DEPENDENT,
    ZERO_QUOTA_RAISED,
    require,
)


def check_no_worse(kernel, luck, promises):
    """Call it once every job has ended."""
    for run in promises.submissions.values():
        if not _succeeds_on_batch_alone(luck, run):
            continue
        recorded = promises.ledger.get(run.id)
        lost = [index for index in run.tasks if not any(job.succeeded(index) for job in run.jobs)]
        if not lost and (not recorded or recorded.state is State.SUCCEEDED):
            kernel.seen["no worse"] += 1
            kernel.seen["no worse, in observe mode"] += any(policy.mode == "observe" for policy in run.policies)
            kernel.seen["no worse, with rebatch's help"] += len(run.jobs) > 1
            continue
        excuse = _excuse(run, promises.ledger)
        require(excuse, NO_WORSE, run.jobs[0].name.id, "succeeds on Batch alone, and lost the tasks", lost)
        kernel.count(excuse, run.id)


def _succeeds_on_batch_alone(luck, run):
    """Tasks that exit 0 without their declared outputs do not count: rebatch is meant to fail those."""
    wait, first = run.jobs[0].wait, run.prerequisite
    starts = not wait.fatal and wait.seconds < math.inf
    if first and run.work.after == "FINISHED":
        starts &= first.jobs[0].wait.seconds < math.inf
    elif first and run.work.after == "FAILED":
        starts = False  # Batch alone would run it for a failure that rebatch is meant to mend
    elif first:
        starts &= _succeeds_on_batch_alone(luck, first)
    return starts and luck.succeeds_on_batch_alone(run.work)


def _excuse(run, ledger):
    """What the promise allows to stop the run, or the gap that it met, if there is one."""
    recorded = ledger.get(run.id)
    if _stopped_by_a_person(run, recorded):
        return "worse, because of a person"
    if (first := run.prerequisite) and not any(job.record.started and not job.discarded for job in run.jobs):
        if excuse := _excuse(first, ledger):
            return excuse
        if (first.jobs[0].moved or len(first.jobs) > 1) and (not recorded or recorded.waits_for is None):
            return UNKNOWN_DEPENDENT
    if not recorded:
        return None
    # Where tasks depend on one another, one task's excuse serves for the rest. Otherwise each needs its own.
    lost = [c for c in recorded.cohorts if c.stage is not Stage.SUCCEEDED and not isinstance(c.ending, ScoutsGivenUp)]
    excuses = [_excuse_of_task(run, recorded, cohort, index) for cohort in lost for index in cohort.indices]
    return next(filter(None, excuses), None) if all(excuses) or run.work.kind != "array" else None


def _excuse_of_task(run, recorded, cohort, index):
    most_attempts = min(profile.limits.attempts_per_task for profile in run.profiles)
    failed_before_a_halt = sum(bool(job.halted and job.failure(index)) for job in run.history(index))
    out_of_attempts = run.attempts_had(index) + failed_before_a_halt >= most_attempts != Limits().attempts_per_task
    held = cohort.hold and not isinstance(cohort.hold, OverAllowance | BreakerOpen)  # nobody sets those
    idle = any(profile.idle_timeout_s for profile in run.profiles) and any(index in job.silent for job in run.jobs)
    # Whether a hold is rightly there, and only a person can lift it, has been checked before the simulation could end.
    if held or out_of_attempts or idle:
        return "worse, because of a pause or a limit"
    planned, jobs = [attempt for attempt in recorded.attempts if index in attempt.indices], run.history(index)
    if run.refusals[planned[-1].number] or (jobs and jobs[-1] is not run.jobs[0] and jobs[-1].wait.fatal):
        return RETRY_REFUSED
    if jobs and jobs[-1].moved and jobs[-1].wait.reason == "zero_quota":
        return ZERO_QUOTA_RAISED
    if any(job.shows_stopped_as_137(index) for job in jobs):
        return STOPPED_WITH_137
    return None


def _stopped_by_a_person(run, recorded):
    """They stopped or replayed it, or deleted it unseen."""
    deleted_unseen = run.jobs[0].deleted and not recorded
    return run.cancellable or run.replayed_after or deleted_unseen or any(j.stopped_at for j in run.jobs)
