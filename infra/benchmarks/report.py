"""Results as Markdown tables, and their places in the README beside this file."""

import re
from collections.abc import Iterable, Mapping, Sequence

from infra.benchmarks.figures import Figure, Result, quantity, require

HEADING = ["Measure", "rebatch", "Baseline", "Ratio", "Target", "Result"]


def figures_table(figures: Iterable[Figure]) -> str:
    return markdown([HEADING, *map(row, figures)])


def row(figure: Figure) -> list[str]:
    baselines = [each for each in (figure.baseline, figure.other_baseline) if each]
    return [
        figure.measure,
        quantity(figure.value, figure.unit),
        "; ".join(f"{each.name}: {quantity(each.value, figure.unit)}" for each in baselines),
        "; ".join(_ratio(figure.value / each.value) for each in baselines if each.value),
        _target(figure),
        {True: "met", False: "**missed**", None: ""}[figure.met],
    ]


def markdown(rows: Sequence[Sequence[str]]) -> str:
    heading, *body = (f"| {' | '.join(cells)} |" for cells in rows)
    return "\n".join([heading, "|---" * len(rows[0]) + "|", *body])


def filled_in(page: str, results: Mapping[str, Result]) -> str:
    """The page, with each result between its `<!-- NAME -->` and `<!-- /NAME -->`. The rest stays as it is."""
    for name, result in results.items():
        found = re.search(f"<!-- {name} -->(.*)<!-- /{name} -->", page, re.DOTALL)
        require(found, f"the page has no <!-- {name} --> and <!-- /{name} --> to write between")
        assert found
        shown = [figure for figure in result.figures if not figure.detail or figure.met is False]
        parts = [markdown(result.table)] if result.table else []
        parts += [figures_table(shown)] if shown else []
        text = "\n\n".join([*parts, f"Measured {result.conditions}."])
        page = f"{page[: found.start(1)]}\n{text}\n{page[found.end(1) :]}"
    return page


def _ratio(ratio: float) -> str:
    return f"1/{1 / ratio:,.0f}" if 0 < ratio < 0.1 else f"{ratio:.2f}"


def _target(figure: Figure) -> str:
    if (target := figure.target) is None:
        return ""
    if target.kind == "times":
        return f"ratio at most {target.bound:g}"
    if target.kind == "times quicker":
        return f"ratio at most 1/{target.bound:g}"
    return f"{target.kind} {quantity(target.bound, figure.unit)}"
