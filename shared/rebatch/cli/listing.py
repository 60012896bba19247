"""`rebatch list`."""

import click
import msgspec
from rich.table import Table
from rich.text import Text

from rebatch.cli.choosing import search_options
from rebatch.cli.terminal import json_option, print_json, screen, state_text, table, text
from rebatch.cloud.lists import Page
from rebatch.core.model.cohort import State
from rebatch.core.model.run import Run
from rebatch.core.present.search import Search
from rebatch.core.present.views import Summary, cost_total, spelt_cost, summary
from rebatch.core.units import format_duration, format_usd
from rebatch.service.client.connect import connect
from rebatch.service.deployment import Deployment

_FIGURES = ("Done", "Jobs", "Cost", "Waste", "Changed")
_SPARED = ("Run", "Jobs", "Changed")
"""The columns that give way, in this order, so that a job's id stays on one line and can be copied."""


@click.command("list")
@search_options
@click.option("--limit", type=click.IntRange(1, 1000), default=30, show_default=True, help="How many runs to a page.")
@click.option("--after", default="", metavar="CURSOR", help="Go on from where the last page ended.")
@json_option
def list_runs(search: Search, limit: int, after: str, as_json: bool) -> None:
    """List runs, the latest news first. Costs are estimates at list price; waste is what failed tasks cost."""
    deployment = connect()
    page, now = _full_page(deployment, search, limit, after), deployment.clock()
    lines = [summary(run, now) for run in page.runs]
    total = cost_total(lines)
    if as_json:
        totals = {"total": total} if lines else {}
        print_json(msgspec.to_builtins({"runs": lines, "next": page.next or None, **totals}))
        return
    if not lines:
        click.echo("No more runs." if after else "No runs yet." if search == Search() else "No runs match.")
        return
    console = screen()
    console.print(_table([_cells(line, now, tall=console.is_terminal) for line in lines], console.width))
    click.echo(f"\nTotal{' of this page' if page.next or after else ''}: {spelt_cost(total)}.")
    if page.next:
        of_all = f" of {deployment.lists.count(search):,}" if len(search.labels) < 2 else ""
        click.echo(f"These are {len(lines):,}{of_all}. For the next page, add:\n  --after {page.next}", err=True)


def _full_page(deployment: Deployment, search: Search, limit: int, after: str) -> Page:
    """A search by several labels comes in short pages, which are joined here."""
    runs: list[Run] = []
    size = limit
    while True:
        page = deployment.lists.page(search, size, after)
        if len(runs) + len(page.runs) > limit:  # a cursor cannot point into a page, so read a shorter one
            size = limit - len(runs)
            continue
        runs, after = runs + page.runs, page.next
        if len(runs) == limit or not after:
            return Page(runs, after)


def _cells(line: Summary, now: float, *, tall: bool) -> dict[str, Text]:
    """In a pipe a run takes one line, so that grep finds all of it."""
    return {
        "Job": text(("\n" if tall else " ").join(filter(None, (line.job_id, line.engine_task)))),
        "State": state_text(line.state) + text(", silent" if line.silent_since else "", "yellow"),
        "Done": text(f"{line.task_counts[State.SUCCEEDED]}/{line.task_count}"),
        "Jobs": text(line.attempt_count),
        "Cause": text(("\n" if tall else ",").join(line.causes)),
        "Cost": text(format_usd(line.cost_usd) if line.cost_usd else "-"),
        "Waste": text(format_usd(line.wasted_usd) if line.wasted_usd else ""),
        "Changed": text(f"{_age(now - line.changed_at)} ago"),
        "Run": text(line.run, "dim"),
    }


def _table(rows: list[dict[str, Text]], width: int) -> Table:
    widths = {
        heading: max(len(part) for row in rows for part in (heading, *row[heading].plain.splitlines()))
        for heading in rows[0]
    }
    for heading in _SPARED:
        if sum(widths.values()) + 2 * (len(widths) - 1) > width:
            del widths[heading]
    made = table(*widths)
    made.collapse_padding = True
    for column in made.columns[1:]:
        column.no_wrap, column.justify = True, "right" if column.header in _FIGURES else "left"
    for row in rows:
        made.add_row(*(row[heading] for heading in widths))
    return made


def _age(seconds: float) -> str:
    unit = next((unit for unit in (86400, 3600, 60) if seconds >= unit), 1)
    return format_duration(max(seconds, 0) // unit * unit)
