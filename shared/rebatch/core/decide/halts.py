"""Stops a job that may be running: one that hangs, or a retry that has reached `limits.retry_usd_per_run`.

A halt has the order of a move, which keeps a task from running twice: the intent is committed, `resubmit` cancels the
job, a later look sees that it has ended, and only then is anything decided for its tasks.
"""

import math

from rebatch.core.decide.charges import Failure, run_again
from rebatch.core.decide.context import Decision
from rebatch.core.decide.retries import effective_shape, retry_or_give_up
from rebatch.core.machines.cost import accrued_usd, expected_usd, usd_per_hour
from rebatch.core.model import transitions
from rebatch.core.model.attempt import Attempt, AttemptState, Halt
from rebatch.core.model.cohort import Retry
from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.core.policy import Profile

SWEEP_S = 60  # how late a look can be


def complete_halt(decision: Decision, attempt: Attempt, indices: Indices, halt: Halt) -> None:
    """The job has ended. Tasks that hung have failed, and the others wait for a new job."""
    ran_s = max(halt.at - (attempt.started_at or halt.at), 0) * attempt.parallelism / len(attempt.indices)
    if halt.verdict and (hung := indices & halt.hung):
        retry_or_give_up(decision, attempt, hung, halt.verdict, attempt.mean_success_seconds or ran_s)
    retry = Retry(
        previous_attempt=attempt.number,
        expected_s=attempt.retry.expected_s if halt.hung else max(attempt.retry.expected_s, ran_s),
        asked_by_job=attempt.retry.asked_by_job,
        as_first_run=attempt.number == 1 or attempt.retry.as_first_run,
        note=f"attempt {attempt.number} was {halt}",
    )
    decision.run.update(indices - halt.hung, run_again, Failure.HALTED, None, effective_shape(decision, attempt), retry)


def stop_at_cost_limit(decision: Decision, seen_at: float) -> None:
    """Records the intent to stop the run's retries, if the next look would find them past the limit.

    `seen_at` is when their jobs were read. Someone else may have stopped one since, so a later failure proves nothing.
    """
    run, now, limit = decision.run, decision.now, decision.profile.limits.retry_usd_per_run
    if limit is None or decision.observing or not is_at_cost_limit(run, decision.profile, now):
        return
    for attempt in run.costed_retries:
        if attempt.state in (AttemptState.QUEUED, AttemptState.RUNNING) and _may_stop(attempt):
            transitions.halt(attempt, Halt(at=seen_at, limit_usd=limit))


def is_at_cost_limit(run: Run, profile: Profile, now: float) -> bool:
    limit = profile.limits.retry_usd_per_run
    if limit is None:
        return False
    by_next_look = sum(accrued_usd(each, now) + usd_per_hour(each) * SWEEP_S / 3600 for each in run.costed_retries)
    return run.earlier_retries_usd + by_next_look >= limit or was_stopped_at(run, limit)


def was_stopped_at(run: Run, limit_usd: float) -> bool:
    """Once a limit has stopped a retry, the little that is left of it starts no other, which would be stopped too."""
    return any(each.halt and not each.halt.hung and each.halt.limit_usd >= limit_usd for each in run.costed_retries)


def cost_deadline(decision: Decision) -> float:
    """When to look, so as to stop the retries in time. A job that is not running yet may start at any moment."""
    limit, counted, now = decision.profile.limits.retry_usd_per_run, decision.run.costed_retries, decision.now
    if limit is None or decision.observing or not any(map(_may_stop, counted)):
        return math.inf
    hourly = sum(usd_per_hour(each) or _usd_per_hour_once_running(each) for each in counted)
    left = limit - decision.run.earlier_retries_usd - sum(accrued_usd(each, now) for each in counted)
    return now + max(left / hourly * 3600 - SWEEP_S, 1) if hourly else math.inf


def _may_stop(attempt: Attempt) -> bool:
    return bool(attempt.open_tasks) and not (attempt.ended or attempt.cancel or attempt.retry.replay)


def _usd_per_hour_once_running(attempt: Attempt) -> float:
    return 0 if attempt.ended else expected_usd(attempt.shape, min(attempt.parallelism, len(attempt.open_tasks)), 3600)
