"""Tasks that show no sign of life: when to look for one, and what follows if there is none.

Batch cannot stop one task, so the only question about a running job is whether any task in it is alive. One reading
answers that for an array of any size, and the answer holds until the sign that it found has grown old.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rebatch.core.decide.brakes import pause_on
from rebatch.core.decide.context import Decision, Sighting
from rebatch.core.decide.prerequisites import is_in_doubt
from rebatch.core.decide.schedule import IDLE_S, SOON_S
from rebatch.core.decide.task_results import by_index
from rebatch.core.diagnosis import checkpoints
from rebatch.core.diagnosis.patterns import TIME_LIMIT
from rebatch.core.digests import jitter
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.machines.cost import accrued_usd, usd_per_hour
from rebatch.core.model import transitions
from rebatch.core.model.attempt import Attempt, AttemptState, Halt, Life, Sign
from rebatch.core.model.indices import Indices
from rebatch.core.model.job import Phase
from rebatch.core.model.run import Run
from rebatch.core.model.shared_stats import percentile
from rebatch.core.model.verdict import Cause, Verdict
from rebatch.core.policy import Profile
from rebatch.core.units import format_duration

# With no idle_timeout, a job that has cost this much and been silent for this long raises an alert.
DEAR_USD = 100
DEAR_PATIENCE_S = 6 * 3600

SMALL_PART = 1 / 4  # of the time that a task ran, for nine in ten of its siblings that succeeded

_IDLE_FIX = "Find where it stops. If it is only quiet, have it print its progress, or raise idle_timeout."
_OVERRUN_FIX = "Find where it stops. If it is only slow and quiet, replay it with a longer time limit."


class Question(NamedTuple):
    """Has any of these tasks shown life since the last sign? If not since `overdue_before`, they are silent."""

    running: Indices
    last: Sign
    overdue_before: float


def question(run: Run, attempt: Attempt, job: Job, sighting: Sighting, profile: Profile) -> Question | None:
    """What to ask about a running job. None unless the answer could change something."""
    life, patience_s = attempt.life, _patience_s(attempt, job, profile, sighting.at)
    if not patience_s or sighting.tasks is None or (life and life.silent and sighting.at < life.ask_at):
        return None
    last, overdue_before = _last_known(run, attempt, job, sighting), sighting.at - patience_s
    if last.at > overdue_before:
        return None
    return Question(Indices(_running(run, attempt, sighting.tasks)), last, overdue_before)


def watch(decision: Decision, attempt: Attempt, sighting: Sighting) -> None:
    """Remembers the job's last sign of life. If that is overdue, marks the job, and stops it if it may."""
    run, job, now = decision.run, sighting.job, sighting.at
    running = job and attempt.state is AttemptState.RUNNING
    if not (job and running and (patience_s := _patience_s(attempt, job, decision.profile, now))):
        attempt.record_life(None)
        return
    known, read = attempt.life, sighting.last_sign
    last = read or _last_known(run, attempt, job, sighting)
    overdue_s = now - last.at - patience_s
    silent = overdue_s >= sighting.log_delay_s if read else bool(known and known.silent and overdue_s >= 0)
    if overdue_s < 0:
        ask_at = last.at + patience_s
    elif silent:
        ask_at = now + min(patience_s, IDLE_S)
    else:  # no answer could be had. Dear jobs ask again sooner, and so get more of Logging's quota
        wait_s = min(overdue_s, IDLE_S / max(usd_per_hour(attempt), 1))
        ask_at = now + max(wait_s, SOON_S) * jitter(run.id, now)
    if overdue_s >= 0 and known and known.ask_at > now:
        ask_at = min(ask_at, known.ask_at)
    attempt.record_life(Life(last=last, ask_at=ask_at, silent=silent))
    if silent and read and decision.profile.idle_timeout_s:
        _stop_if_allowed(decision, attempt, sighting, patience_s)


def _stop_if_allowed(decision: Decision, attempt: Attempt, sighting: Sighting, idle_s: float) -> None:
    run = decision.run
    if decision.observing or is_in_doubt(run, attempt) or attempt.open_tasks & pause_on(decision)[0]:
        return
    hung = attempt.open_tasks if run.traits.gang else Indices(_running(run, attempt, sighting.tasks))
    listed = by_index(attempt, sighting.tasks)
    failed = Indices(index for index, task in listed.items() if task.state == "FAILED")
    if not hung or (attempt.open_tasks - hung - failed - run.stopping and not _can_be_requeued(run)):
        return
    verdict = Verdict(Cause.HUNG, f"no log line or checkpoint for {format_duration(idle_s)}", fix=_IDLE_FIX)
    transitions.halt(attempt, Halt(at=sighting.at, hung=hung, verdict=verdict))


def _can_be_requeued(run: Run) -> bool:
    """Whether tasks that have not started are sure to get another job."""
    may_be_stranded = (run.all_or_nothing or run.traits.may_strand_tasks) and not run.none_has_finished
    return not (run.traits.why_not_copied or may_be_stranded)


def _patience_s(attempt: Attempt, job: Job, profile: Profile, now: float) -> float | None:
    """For how long the job may be silent. None if it is not watched."""
    patience_s = profile.idle_timeout_s or (DEAR_PATIENCE_S if accrued_usd(attempt, now) > DEAR_USD else None)
    watched = patience_s and job.status.phase is Phase.RUNNING and not attempt.cancel and _can_show_life(job)
    return patience_s if watched else None


def _can_show_life(job: Job) -> bool:
    return job.logs_to_cloud or checkpoints.declared(job)


def _running(run: Run, attempt: Attempt, tasks: Sequence[Task] | None) -> dict[int, Task]:
    wanted = attempt.open_tasks - run.stopping
    return {i: task for i, task in by_index(attempt, tasks).items() if task.state == "RUNNING" and i in wanted}


def _last_known(run: Run, attempt: Attempt, job: Job, sighting: Sighting) -> Sign:
    """The latest sign that takes no reading. One from a task that has since ended says nothing of the others."""
    remembered, now = attempt.life and attempt.life.last, sighting.at
    if sighting.tasks is None:
        return remembered or Sign(job.status.running_since or now)
    running = _running(run, attempt, sighting.tasks).values()
    signs = {task.position: Sign(task.running_since or task.since or now, task.position) for task in running}
    kept = [remembered] if remembered and remembered.position in signs else []
    return max([*kept, *signs.values()], key=lambda sign: sign.at, default=Sign(now))


def suspects(
    run: Run, attempt: Attempt, job: Job, sighting: Sighting, failed: Mapping[int, Task], profile: Profile
) -> dict[int, float]:
    """The tasks that met their time limit, and that hung unless they showed life after the time given for each."""
    timed_out = {index: task for index, task in failed.items() if task.exit_code == TIME_LIMIT}
    if not timed_out or run.traits.gang or not _can_show_life(job):
        return {}
    seconds = Counter(task.last_seconds for task in sighting.tasks or () if task.state == "SUCCEEDED")
    usual_s = percentile(seconds, 0.9) or max(each.mean_success_seconds for each in run.attempts)
    found = {}
    for index, task in timed_out.items():
        ran_s = task.last_seconds
        silences = (profile.idle_timeout_s, ran_s / 2 if 0 < usual_s <= ran_s * SMALL_PART else None)
        if task.ended_at and (enough := [each for each in silences if each and each <= ran_s]):
            found[index] = task.ended_at - min(enough)
    return found


def as_hung(timeout: Verdict) -> Verdict:
    evidence = f"exit code {timeout.exit_code}: it met its time limit, long after its last log line or checkpoint"
    return replace(timeout, cause=Cause.HUNG, evidence=evidence, resource="", fix=_OVERRUN_FIX)
