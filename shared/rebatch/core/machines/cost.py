"""What tasks cost, at list price."""

from collections.abc import Mapping
from typing import NamedTuple

from rebatch.core.machines.machine_types import usd_per_task_hour
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.indices import Indices, first
from rebatch.core.model.shape import Shape
from rebatch.core.model.times import seconds_of


class TaskCosts(NamedTuple):
    """By task index. A task that has had no VM may be absent."""

    seconds: dict[int, float]
    usd: dict[int, float]


def expected_usd(shape: Shape, tasks: int, seconds: float) -> float:
    return tasks * seconds / 3600 * usd_per_task_hour(shape)


def usd_per_hour(attempt: Attempt) -> float:
    """What the attempt's job is spending, as it was last seen."""
    return attempt.meter.running * usd_per_task_hour(attempt.shape)


def accrued_usd(attempt: Attempt, now: float) -> float:
    """What the attempt has cost so far, with its tasks that are still running."""
    return attempt.cost_usd + expected_usd(attempt.shape, 1, attempt.open_seconds(now))


def task_costs(attempt: Attempt, now: float) -> TaskCosts:
    """Each task's part of the attempt. With what the attempt has `inherited`, they add up to `accrued_usd`."""
    ended, timed = attempt.indices - attempt.open_tasks, seconds_of(attempt.times)
    seconds = _shares(attempt.task_seconds, timed, ended - Indices(timed), ended) | open_task_seconds(attempt, now)
    return TaskCosts(seconds, _scaled(seconds, accrued_usd(attempt, now) - attempt.inherited.usd, attempt.indices))


def open_task_seconds(attempt: Attempt, now: float) -> dict[int, float]:
    """The time that each open task has had so far."""
    listed = {index: had for index, had in attempt.open_times.seconds_by(now).items() if index in attempt.open_tasks}
    return _shares(attempt.open_seconds(now), listed, _started_since_listing(attempt), attempt.open_tasks)


def running_tasks(attempt: Attempt) -> Indices:
    """The tasks that had a VM when the job was last seen."""
    listed = attempt.open_times.running & attempt.open_tasks
    return (listed | _started_since_listing(attempt)) if attempt.meter.running else Indices()


def _started_since_listing(attempt: Attempt) -> Indices:
    """A job's status tells only how many have started. They are taken to be the first of those that were waiting."""
    waiting = attempt.open_tasks - Indices(seconds_of(attempt.open_times.times))
    by_ends = attempt.meter.started - (len(attempt.indices) - len(waiting))
    return first(waiting, max(by_ends, attempt.meter.running - len(attempt.open_tasks - waiting)))


def _shares(total: float, known: dict[int, float], unknown: Indices, among: Indices) -> dict[int, float]:
    """Divides a total: the tasks whose part is unknown get even shares of what the others leave."""
    left = max(total - sum(known.values()), 0)
    return _scaled(known | dict.fromkeys(unknown, left / max(len(unknown), 1)), total, among)


def _scaled(weights: Mapping[int, float], total: float, among: Indices) -> dict[int, float]:
    """The total in proportion to the weights or, if there are none, evenly among these tasks."""
    if whole := sum(weights.values()):
        return {index: total * weight / whole for index, weight in weights.items()}
    return dict.fromkeys(among, total / len(among)) if among and total > 0 else {}
