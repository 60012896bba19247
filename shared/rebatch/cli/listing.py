"""`rebatch list`."""

from collections.abc import Sequence
from typing import Any

import click
import msgspec
from rich.text import Text

from rebatch.cli.choosing import WORDS, read_with, search_options
from rebatch.cli.terminal import json_option, print_json, screen, state_text, table, text
from rebatch.core.errors import BadInput
from rebatch.core.model.cohort import State
from rebatch.core.present.groups import CostGroup
from rebatch.core.present.matches import MatchView
from rebatch.core.present.search import Search, parse_label_key
from rebatch.core.present.views import Summary, cost_total, progress, spelt_cost, summary
from rebatch.core.text import counted
from rebatch.core.units import format_duration, format_usd
from rebatch.service.client.connect import connect
from rebatch.service.client.listing import find_tasks, full_page, group_runs
from rebatch.service.deployment import Deployment

_FIGURES = ("Done", "Jobs", "Runs", "Cost", "Waste", "Changed")
_SPARED = ("Run", "Jobs", "Changed")
"""The columns that give way, in this order, so that a job's id stays on one line and can be copied."""
_MOST_MATCHES = 10
"""How many of a run's matching tasks get a row."""


@click.command("list")
@search_options
@click.option("--task", type=WORDS, metavar="NAME", help="Runs with a task that has this in its name, in any case.")
@click.option(
    "--group-by",
    type=read_with(parse_label_key),
    metavar="LABEL",
    help="Add up all the runs that match, by their value of this label.",
)
@click.option("--limit", type=click.IntRange(1, 1000), default=30, show_default=True, help="How many runs to a page.")
@click.option("--after", default="", metavar="CURSOR", help="Go on from where the last page ended.")
@json_option
def list_runs(search: Search, task: str | None, group_by: str | None, limit: int, after: str, as_json: bool) -> None:
    """List runs, the latest news first. Costs are estimates at list price; waste is what failed tasks cost.

    \b
    rebatch list --task na12878
    rebatch list --group-by team --since 30d
    """
    if group_by and after:
        raise BadInput("--group-by adds up all the runs that match, and has no pages: leave out --after")
    deployment = connect()
    if group_by:
        _print_groups(group_runs(deployment, group_by, search, task), group_by, as_json=as_json)
    elif task:
        _list_tasks(deployment, task, search, limit, after, as_json=as_json)
    else:
        _list_runs(deployment, search, limit, after, as_json=as_json)


def _list_runs(deployment: Deployment, search: Search, limit: int, after: str, *, as_json: bool) -> None:
    page, now = full_page(deployment, search, limit, after), deployment.clock()
    lines = [summary(run, now) for run in page.runs]
    if as_json:
        print_json(_page_json(lines, page.next))
        return
    if not lines:
        click.echo("No more runs." if after else "No runs yet." if search == Search() else "No runs match.")
        return
    _print_table([_cells(line, now, tall=screen().is_terminal) for line in lines])
    click.echo(f"\nTotal{' of this page' if page.next or after else ''}: {spelt_cost(cost_total(lines))}.")
    if page.next:
        of_all = f" of {deployment.lists.count(search):,}" if len(search.labels) < 2 else ""
        click.echo(f"These are {len(lines):,}{of_all}. For the next page, add:\n  --after {page.next}", err=True)


def _list_tasks(deployment: Deployment, task: str, search: Search, limit: int, after: str, *, as_json: bool) -> None:
    found, now = find_tasks(deployment, task, search, limit, after), deployment.clock()
    lines, views = [summary(match.run, now) for match in found.matches], [match.view for match in found.matches]
    if as_json:
        page = _page_json(lines, found.next)
        for line, view in zip(page["runs"], views, strict=True):
            line["matched"] = msgspec.to_builtins(view)
        print_json(page | {"searched": found.searched, "stopped_short": found.stopped_short})
    elif lines:
        _print_table([row for line, view in zip(lines, views, strict=True) for row in _task_cells(line, view, now)])
    elif found.stopped_short:
        click.echo("No match so far.")
    else:
        click.echo("No more runs." if after else "No runs match. Tasks have names only from `submit --name-by`.")
    if found.stopped_short:
        stopped = f"The search stopped after {counted(found.searched, 'run')}, and older ones may match"
        click.echo(f"{stopped}. Narrow it with a filter or, to go on, add:\n  --after {found.next}", err=True)
    elif found.next and not as_json:
        click.echo(f"Older runs may match too. For the next page, add:\n  --after {found.next}", err=True)


def _page_json(lines: Sequence[Summary], cursor: str) -> dict[str, Any]:
    totals = {"total": cost_total(lines)} if lines else {}
    return dict(msgspec.to_builtins({"runs": lines, "next": cursor or None, **totals}))


def _print_groups(groups: Sequence[CostGroup], label: str, *, as_json: bool) -> None:
    if as_json:
        print_json({"groups": msgspec.to_builtins(groups)})
        return
    if not groups:
        click.echo("No runs match.")
        return
    rows = [
        {
            "Value": text(f"(no {label})", "dim") if group.value is None else text(group.value or '""'),
            "Runs": text(f"{group.runs:,}"),
            **_cost_cells(group),
        }
        for group in groups
    ]
    _print_table(rows)
    runs, usd = sum(group.runs for group in groups), sum(group.cost_usd for group in groups)
    click.echo(f"\nTotal: {format_usd(usd)}, in {counted(runs, 'run')}.")


def _task_cells(line: Summary, match: MatchView, now: float) -> list[dict[str, Text]]:
    """A row for each of the first few tasks, and one for the rest."""
    shown, of_run = match.tasks[:_MOST_MATCHES], _cells(line, now, tall=False)
    rows = [(text(task.index), text(" ".join(task.name.split())[:60]), state_text(task.state)) for task in shown]
    if match.count > len(shown):
        rest = {state: n - sum(task.state is state for task in shown) for state, n in match.task_counts.items()}
        rows.append((text(""), text(f"and {match.count - len(shown):,} more", "dim"), text(progress(rest), "dim")))
    return [
        {"Job": of_run["Job"], "Index": index, "Name": name, "State": state, "Run state": of_run["State"]}
        | {heading: of_run[heading] for heading in ("Changed", "Run")}
        for index, name, state in rows
    ]


def _cost_cells(cost: Summary | CostGroup) -> dict[str, Text]:
    return {
        "Cost": text(format_usd(cost.cost_usd) if cost.cost_usd else "-"),
        "Waste": text(format_usd(cost.wasted_usd) if cost.wasted_usd else ""),
    }


def _cells(line: Summary, now: float, *, tall: bool) -> dict[str, Text]:
    """In a pipe a run takes one line, so that grep finds all of it."""
    continued = text(", continued" if line.continued_by else "", "dim")
    return {
        "Job": text(("\n" if tall else " ").join(filter(None, (line.job_id, line.engine_task)))),
        "State": state_text(line.state) + text(", silent" if line.silent_since else "", "yellow") + continued,
        "Done": text(f"{line.task_counts[State.SUCCEEDED]}/{line.task_count}"),
        "Jobs": text(line.attempt_count),
        "Cause": text(("\n" if tall else ",").join(line.causes)),
        **_cost_cells(line),
        "Changed": text(f"{_age(now - line.changed_at)} ago"),
        "Run": text(line.run, "dim"),
    }


def _print_table(rows: list[dict[str, Text]]) -> None:
    console = screen()
    widths = {
        heading: max(len(part) for row in rows for part in (heading, *row[heading].plain.splitlines()))
        for heading in rows[0]
    }
    for heading in _SPARED:
        if sum(widths.values()) + 2 * (len(widths) - 1) > console.width:
            widths.pop(heading, None)
    made = table(*widths)
    made.collapse_padding = True
    for column in made.columns[1:]:
        column.no_wrap, column.justify = True, "right" if column.header in _FIGURES else "left"
    for row in rows:
        made.add_row(*(row[heading] for heading in widths))
    console.print(made)


def _age(seconds: float) -> str:
    unit = next((unit for unit in (86400, 3600, 60) if seconds >= unit), 1)
    return format_duration(max(seconds, 0) // unit * unit)
