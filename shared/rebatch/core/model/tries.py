"""What an engine's earlier tries of one call leave to its next try. Field names are part of the ledger's format."""

from typing import Annotated

from msgspec import Meta, Struct

from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import Cause

# A job carries these, and its owner must not be able to loosen a limit by writing a negative one.
_Count = Annotated[int, Meta(ge=0, le=1_000_000)]
_Amount = Annotated[float, Meta(ge=0, le=1e12)]


class EarlierTries(Struct, frozen=True, kw_only=True, omit_defaults=True):
    asked: Shape
    """What the engine asks for in this try. Its job may have more, which the earlier tries had reached."""
    ran_s: _Amount = 0
    """If its job has more: how long the last attempt ran at that size."""

    # What they spent of the budgets, as in `Cohort`.
    failures: tuple[tuple[Cause, _Count], ...] = ()
    interruptions: _Count = 0
    resumes: _Count = 0

    lost_usd: _Amount = 0
    """What they lost on larger retries, beyond what they earned."""
    retries_usd: _Amount = 0
    """What counts towards `limits.retry_usd_per_run`."""
