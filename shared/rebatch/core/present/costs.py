"""What several runs cost together, and how a cost is put into words."""

from collections.abc import Sequence

from msgspec import Struct

from rebatch.core.present.views import AttemptView, Summary
from rebatch.core.units import format_usd


class CostTotal(Struct, frozen=True, kw_only=True):
    cost_usd: float
    wasted_usd: float
    usd_per_hour: float
    estimated_runs: int
    runs_without_estimate: int
    """Those in which no task has had a VM."""


def cost_total(runs: Sequence[Summary]) -> CostTotal:
    estimated = sum(bool(run.cost_usd) for run in runs)
    return CostTotal(
        cost_usd=sum(run.cost_usd for run in runs),
        wasted_usd=sum(run.wasted_usd for run in runs),
        usd_per_hour=sum(run.usd_per_hour for run in runs),
        estimated_runs=estimated,
        runs_without_estimate=len(runs) - estimated,
    )


def spelt_cost(cost: CostTotal | Summary | AttemptView) -> str:
    """Such as "$3.10 so far, $0.40 of it on tasks that failed; rising by $1.20 an hour"."""
    words = format_usd(cost.cost_usd) + (" so far" if cost.usd_per_hour else "")
    if cost.wasted_usd:
        part = "all" if cost.wasted_usd >= cost.cost_usd else f"{format_usd(cost.wasted_usd)} of it"
        words += f", {part} on tasks that failed"
    return words + (f"; rising by {format_usd(cost.usd_per_hour)} an hour" if cost.usd_per_hour else "")
