"""One budget for a call: an engine's next try goes on from where the run of its last try ended."""

import msgspec
from msgspec.structs import replace

from rebatch.core.decide.allowance import Allowance
from rebatch.core.engines import engine_of
from rebatch.core.job.fields import set_variables
from rebatch.core.job.tries import EARLIER_TRIES
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Bet, Retry, Stage, count_of
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.model.tries import EarlierTries
from rebatch.core.model.verdict import GOOGLES_FAULTS
from rebatch.core.policy import Profile


def why_not_run(job: Job, earlier: Run) -> str:
    """Why this try needs no job. Empty if it does.

    rebatch's retries have stood in for it if the call has failed alike as often as its number. That holds only for an
    engine whose tries repeat one command, and only if it asks for the same again: otherwise the try may succeed where
    the retries could not. And a fault of Google's may pass.
    """
    (task,), engine = earlier.cohorts, engine_of(job)
    if (number := engine.try_number(job)) <= 1:
        return ""
    failures = count_of(task.failures_since_replay, task.cause) if task.cause else 0
    repeats = engine.repeats_command and _request(job.shape.as_asked()) == _request(earlier.asked)
    if task.stage is Stage.CANCELLED:
        why = "the task was cancelled"
    elif repeats and task.cause not in GOOGLES_FAULTS and number <= failures:
        why = f"the task has already failed {failures} times with {task.cause}"
    else:
        return ""
    return f"{engine.name}'s try {number} is not run, since {why}. For its attempts: rebatch show {earlier.id}"


def may_keep_size(earlier: Run, profile: Profile) -> bool:
    """A try at the size that was reached is one more bet, so the allowance and the cost limit must have room for it."""
    (task,), last = earlier.cohorts, _last_that_ran(earlier)
    if task.stage is Stage.CANCELLED:  # perhaps for its cost
        return False
    bet = replace(
        task, shape=last.shape, bet=Bet(own=earlier.asked, ran_s=last.task_seconds), retry=Retry(own_fault=True)
    )
    limit_usd = profile.limits.retry_usd_per_run
    within_limit = limit_usd is None or _retries_usd(earlier) + last.cost_usd <= limit_usd
    return within_limit and Allowance(earlier, profile, earlier.changed_at).room(bet) >= 1


def with_spent(job: Job, earlier: Run, profile: Profile, *, asked: Shape, is_larger: bool) -> Job:
    """The next try's job, with what its run is to begin from. `asked` is its shape with nothing learned or kept."""
    (task,) = earlier.cohorts
    spent = EarlierTries(
        asked=asked,
        ran_s=max(_last_that_ran(earlier).task_seconds, 1) if is_larger else 0,
        failures=tuple((cause, task.budget_used(cause)) for cause, _ in task.failures_since_replay),
        interruptions=task.interruptions,
        resumes=task.resumes,
        lost_usd=Allowance(earlier, profile, earlier.changed_at).net_loss_usd,
        retries_usd=_retries_usd(earlier),
    )
    return job.edited(set_variables, {EARLIER_TRIES: msgspec.json.encode(spent).decode()})


def _last_that_ran(run: Run) -> Attempt:
    return next((attempt for attempt in reversed(run.attempts) if attempt.task_seconds), run.attempt(1))


def _retries_usd(run: Run) -> float:
    first = run.attempt(1)
    return (
        run.earlier_retries_usd
        + sum(each.cost_usd for each in run.costed_retries)
        + first.cost_usd * bool(first.steps_up)
    )


def _request(shape: Shape) -> object:
    """Not the machine, which rebatch may have replaced, nor the terms, which make no difference to the program."""
    sizes = shape.cpu_milli, shape.memory_mib, shape.boot_disk_gb, [disk.size_gb for disk in shape.disks]
    return sizes, shape.time_limit_s, shape.timeouts_s, shape.gpus
