"""One budget for a call: an engine's next try goes on from where the run of its last try ended."""

import dataclasses

import msgspec
from msgspec.structs import replace

from rebatch.core.build.first_job import FirstJob
from rebatch.core.decide.allowance import Allowance, price_usd
from rebatch.core.engines import engine_of
from rebatch.core.job.fields import set_variables
from rebatch.core.job.tries import EARLIER_TRIES
from rebatch.core.job.view import Job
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


def next_try(earlier: Run, profile: Profile, *, asked: Shape, own: FirstJob, kept: FirstJob) -> FirstJob:
    """The job of the engine's next try, with what its run is to begin from.

    `own` is that job by itself, and `kept` the same at the size that was reached. That is one more bet, so the
    allowance and the cost limit must have room for it. `asked` is its shape with nothing learned or kept.
    """
    (task,), allowance = earlier.cohorts, Allowance(earlier, profile, earlier.changed_at)
    bet = Bet(own=asked, ran_s=max(earlier.last_that_ran.task_seconds, 1))
    betting = replace(task, shape=kept.job.shape_in(kept.region), bet=bet, retry=Retry(own_fault=True))
    retries_usd = earlier.earlier_retries_usd + sum(each.cost_usd for each in earlier.attempts if each.is_extra)
    limit_usd = profile.limits.retry_usd_per_run
    has_room = allowance.room(betting) >= 1 and (limit_usd is None or retries_usd + price_usd(betting) <= limit_usd)
    # A person may have cancelled it for its cost.
    first = kept if has_room and task.stage is not Stage.CANCELLED else own
    is_larger = first.job.shape != own.job.shape and first.job.shape.asked is not None
    spent = EarlierTries(
        asked=asked,
        ran_s=bet.ran_s if is_larger else 0,
        failures=tuple((cause, task.budget_used(cause)) for cause, _ in task.failures_since_replay),
        interruptions=task.interruptions,
        resumes=task.resumes,
        lost_usd=allowance.net_loss_usd,
        retries_usd=retries_usd,
    )
    job = first.job.edited(set_variables, {EARLIER_TRIES: msgspec.json.encode(spent).decode()})
    return dataclasses.replace(first, job=job)


def _request(shape: Shape) -> object:
    """Not the machine, which rebatch may have replaced, nor the terms, which make no difference to the program."""
    sizes = shape.cpu_milli, shape.memory_mib, shape.boot_disk_gb, [disk.size_gb for disk in shape.disks]
    return sizes, shape.time_limit_s, shape.timeouts_s, shape.gpus
