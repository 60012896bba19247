"""How long each of an attempt's tasks has had a VM. Field names are part of the ledger's format."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from rebatch.core.model.indices import NONE, Indices

TasksByMs = dict[int, Indices]
"""Tasks by their time in milliseconds."""

FEW_TASKS = 1000


class OpenTimes(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the last listing showed of the tasks that are not yet accounted for. It leaves out those not started."""

    at: float = 0
    times: TasksByMs = {}
    running: Indices = NONE

    def seconds_by(self, now: float) -> dict[int, float]:
        since = max(now - self.at, 0)
        return {index: had + since * (index in self.running) for index, had in seconds_of(self.times).items()}


class Inherited(Struct, frozen=True):
    """What went on attempts that the run's record no longer has, and on which tasks."""

    indices: Indices = NONE
    seconds: float = 0
    usd: float = 0

    def __add__(self, other: "Inherited") -> "Inherited":
        return Inherited(self.indices | other.indices, self.seconds + other.seconds, self.usd + other.usd)


def with_seconds(times: TasksByMs, seconds: Mapping[int, float], *, job_size: int) -> TasksByMs:
    """Adds tasks that `times` lacks. In a large job they are rounded to three digits, so that many share an entry."""
    too_long = 10 ** (6 if job_size <= FEW_TASKS else 3)
    grouped = defaultdict(list)
    for index, task_s in seconds.items():
        ms, step = task_s * 1000, 1
        while ms >= too_long * step:
            step *= 10
        grouped[round(ms / step) * step].append(index)
    return times | {ms: times.get(ms, NONE) | Indices(indices) for ms, indices in grouped.items()}


def seconds_of(times: TasksByMs) -> dict[int, float]:
    return {index: ms / 1000 for ms, indices in times.items() for index in indices}
