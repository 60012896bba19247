"""What runs learn from one another.

No record is shared between runs. Each adds small stats of its own to a series, and a decision reads the newest few of
that series. So no document is written often, and losing a stat costs at most a poorer choice.

Firestore keeps each stat as a document of the collection `notes`, with its series in the field `topic`.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from msgspec import Struct, field

Amount = TypeVar("Amount", int, float)

SUCCESS = "success"
STOCKOUTS = "stockouts"
SAMPLES = 25
"""How many of a series' newest stats are usually read."""


class Stat(Struct, frozen=True, kw_only=True, omit_defaults=True):
    series: str = field(name="topic")
    key: str
    """A later stat with the same series and key replaces this one."""
    at: float
    text: str = ""
    value: float = 0
    once: bool = False
    """The decision that adds it is committed only if no other decision has added it first."""


def retries_series(program: str) -> str:
    """How each run's latest retry ended: `text` is the cause, or SUCCESS, and `value` the memory that it had."""
    return f"retries {program}"


def bets_series(program: str) -> str:
    """The larger retries that began with no success in sight: `text` is the cause, and `value` their running total."""
    return f"bets {program}"


def trials_series(program: str) -> str:
    """The runs that an open breaker let through: `text` is the `Trial` of decide/breaker.py, and `value` its number."""
    return f"trials {program}"


def turns_series(workload: str) -> str:
    """The decisions that started retries under `max_active_retries`, numbered in `value`."""
    return f"turns {workload}"


def needs_series(likeness: str) -> str:
    """What the tasks of similar jobs needed: `text` is the `Needs` of sizing/learning.py, as JSON."""
    return f"needs {likeness}"


def waits_series(site: str) -> str:
    """How many seconds a job queued there."""
    return f"waits {site}"


class NotRead(LookupError):
    """A decision asked for shared state that was not read. A default would pass for "nothing is paused"."""


class SharedState(Struct, frozen=True, kw_only=True):
    """What a decision knows beyond its own run. Asking for a part that was not read raises NotRead."""

    pauses: frozenset[str] | None = None
    """Which of the run's workload and "" (everything) are paused."""
    resumed_at: float = 0
    """When a person last resumed the run's workload, which closes its breaker."""
    others_active_retries: int | None = None
    stats: Mapping[str, Sequence[Stat]] = {}

    @classmethod
    def of_a_lone_run(cls) -> "SharedState":
        """For a run that is considered by itself: nothing is paused, and no other run has left anything."""
        return cls(pauses=frozenset(), others_active_retries=0, stats=defaultdict(tuple))

    def is_paused(self, workload: str) -> bool:
        """With "", whether everything is."""
        if self.pauses is None:
            raise NotRead("pauses")
        return workload in self.pauses

    def active_elsewhere(self) -> int:
        """How many tasks the workload's other runs have in retry jobs."""
        if self.others_active_retries is None:
            raise NotRead("active retries")
        return self.others_active_retries

    def series(self, name: str) -> Sequence[Stat]:
        """Newest first."""
        try:
            return self.stats[name]
        except KeyError:
            raise NotRead(name) from None


def after(stats: Sequence[Stat], now: float) -> float:
    """The time for a stat that must be newer than these, whatever this instance's clock says."""
    return max([now, *(stat.at + 0.001 for stat in stats)])


def quantile(stats: Sequence[Stat], fraction: float) -> float:
    return percentile(Counter(stat.value for stat in stats), fraction)


def percentile(counts: Mapping[Amount, int], fraction: float) -> Amount:
    """The smallest amount that this fraction of what is counted does not exceed; 0 if nothing is."""
    remaining = fraction * sum(counts.values())
    for amount in sorted(counts):
        remaining -= counts[amount]
        if remaining <= 0:
            return amount
    return 0
