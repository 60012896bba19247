"""What tasks cost, at list price."""

from rebatch.core.machines.machine_types import usd_per_task_hour
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.shape import Shape


def expected_usd(shape: Shape, tasks: int, seconds: float) -> float:
    return tasks * seconds / 3600 * usd_per_task_hour(shape)


def usd_per_hour(attempt: Attempt) -> float:
    """What the attempt's job is spending, as it was last seen."""
    running = attempt.started_at is not None and not attempt.ended
    return expected_usd(attempt.shape, min(attempt.parallelism, len(attempt.open_tasks)), 3600) if running else 0


def accrued_usd(attempt: Attempt, now: float) -> float:
    """What the attempt has cost so far, with its tasks that are still running."""
    return max(attempt.cost_usd, usd_per_hour(attempt) * (now - (attempt.started_at or now)) / 3600)
