"""Keeps each attempt's meter, from what a look has read anyway. Costs that are still accruing rest on it."""

from rebatch.core.decide.context import Decision, Sighting
from rebatch.core.decide.task_results import by_index
from rebatch.core.job.tasks import HAS_VM
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import Attempt, AttemptState, Meter
from rebatch.core.model.indices import Indices
from rebatch.core.model.times import OpenTimes, with_seconds


def follow_meter(decision: Decision, attempt: Attempt, job: Job | None, sighting: Sighting) -> None:
    """Call it once the attempt has its job's state. A `job` of None is gone."""
    old, now = attempt.meter, decision.now
    if job is None:
        attempt.record_meter(Meter(at=now, seconds=old.seconds_by(now), started=old.started))
        return
    if attempt.started_at is None and not old.at:
        return
    running, at = _running(attempt, job), job.status.ended_at or now
    seconds = _listed_seconds(attempt, sighting, at)
    due = (decision.run.check_at or 0) <= now
    more_ended = seconds is not None and job.status.ended_count != attempt.ended_count_when_listed
    if not (due or more_ended or attempt.ended or running != old.running):
        return  # a look that brings no news must not cost a write
    if seconds is None:  # nothing tells when the number changed, so the higher one counts
        before = old.running if old.at else min(running + job.status.ended_count, attempt.parallelism)
        seconds = old.seconds + max(before, running) * job.status.seconds_running(old.at, at)
    attempt.record_meter(Meter(at=at, seconds=seconds, running=running, started=running + job.status.ended_count))


def follow_open_tasks(decision: Decision, attempt: Attempt, sighting: Sighting) -> None:
    """Notes each open task's time, if they were listed. Call it once those that have ended are closed."""
    at = attempt.meter.at
    if not sighting.tasks or not attempt.open_tasks or not (attempt.ended or at == decision.now):
        return  # only a look that has moved the meter costs a write anyway
    listed = by_index(attempt, sighting.tasks)
    timed = {
        index: task for index, task in listed.items() if index in attempt.open_tasks and (task.seconds or task.since)
    }
    times = with_seconds({}, {index: task.seconds_by(at) for index, task in timed.items()}, job_size=len(listed))
    running = Indices(index for index, task in timed.items() if task.since and not attempt.ended)
    attempt.record_open_times(OpenTimes(at=at, times=times, running=running))


def _running(attempt: Attempt, job: Job) -> int:
    if attempt.ended or attempt.state is AttemptState.QUEUED:
        return 0
    if counts := job.status.counts:
        return sum(counts.get(state, 0) for state in HAS_VM)
    return min(attempt.parallelism, len(attempt.open_tasks))


def _listed_seconds(attempt: Attempt, sighting: Sighting, at: float) -> float | None:
    """The exact time that all its tasks have had, if they were listed and their events tell it."""
    if not sighting.tasks:
        return None
    tasks = [task for index, task in by_index(attempt, sighting.tasks).items() if index in attempt.open_tasks]
    if len(tasks) < len(attempt.open_tasks) or any(task.state in HAS_VM and not task.since for task in tasks):
        return None
    seconds = sum(task.seconds_by(at) for task in tasks)
    return attempt.task_seconds + seconds if seconds else None
