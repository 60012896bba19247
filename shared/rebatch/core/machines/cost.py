"""What tasks cost, at list price."""

from rebatch.core.machines.machine_types import usd_per_task_hour
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.shape import Shape


def expected_usd(shape: Shape, tasks: int, seconds: float) -> float:
    return tasks * seconds / 3600 * usd_per_task_hour(shape)


def usd_per_hour(attempt: Attempt) -> float:
    """What the attempt's job is spending, as it was last seen."""
    return attempt.meter.running * usd_per_task_hour(attempt.shape)


def accrued_usd(attempt: Attempt, now: float) -> float:
    """What the attempt has cost so far, with its tasks that are still running."""
    return attempt.cost_usd + expected_usd(attempt.shape, 1, attempt.open_seconds(now))
