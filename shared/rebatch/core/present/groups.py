"""What runs cost together, by the value of a label. Field names are public, as the keys of the CLI's JSON."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from rebatch.core.model.run import Run
from rebatch.core.present.views import summary


class CostGroup(Struct, frozen=True):
    value: str | None
    """None for the runs that lack the label."""
    runs: int
    cost_usd: float
    wasted_usd: float


def cost_groups(runs: Iterable[Run], label: str, now: float) -> list[CostGroup]:
    """The dearest group first. A run that comes twice counts as it came last."""
    lines = (summary(run, now) for run in runs)
    latest = {line.run: CostGroup(line.labels.get(label), 1, line.cost_usd, line.wasted_usd) for line in lines}
    by_value = defaultdict(list)
    for each in latest.values():
        by_value[each.value].append(each)
    groups = (
        CostGroup(value, len(alike), sum(each.cost_usd for each in alike), sum(each.wasted_usd for each in alike))
        for value, alike in by_value.items()
    )
    return sorted(groups, key=lambda group: (-group.cost_usd, group.value is None, group.value))
