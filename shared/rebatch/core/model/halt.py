"""What is kept of a running job's signs of life, and why one is stopped. Field names are part of the ledger format."""

from msgspec import Struct

from rebatch.core.model.indices import NONE, Indices
from rebatch.core.model.verdict import Verdict
from rebatch.core.units import format_usd


class Sign(Struct, frozen=True, omit_defaults=True):
    """A sign of life: a task's start, a line of its log, or a checkpoint."""

    at: float
    position: int | None = None
    """Which of the job's tasks gave it, if that is known."""


class Life(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is known of a job that is watched for hangs."""

    last: Sign
    """The latest from a task that is still running."""
    ask_at: float
    """When to look for a later one."""
    silent: bool = False
    """It has been looked for, and is overdue."""


class Halt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The decision to stop a job that may be running: because its tasks hang, or else at the run's cost limit."""

    at: float
    hung: Indices = NONE
    verdict: Verdict | None = None
    """That of the hung tasks."""
    limit_usd: float = 0

    def __str__(self) -> str:
        if self.hung:
            return "stopped because it hung"
        return f"stopped as the run's retries reached {format_usd(self.limit_usd)} (limits.retry_usd_per_run)"
