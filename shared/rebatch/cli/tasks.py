"""`rebatch tasks`."""

import csv
import sys
from collections.abc import Sequence

import click
import msgspec
from rich.cells import cell_len

from rebatch.cli.choosing import indices_option, names_option
from rebatch.cli.terminal import json_option, print_json
from rebatch.core.errors import BadInput
from rebatch.core.model.cohort import State
from rebatch.core.model.indices import Indices
from rebatch.core.present.task_rows import TaskRow
from rebatch.core.text import visible
from rebatch.core.units import format_duration, format_mib, format_usd
from rebatch.service.client.connect import connect
from rebatch.service.client.tasks import read_tasks
from rebatch.service.lookup import chosen_tasks, find_run

_FORMULA_STARTS = ("=", "+", "-", "@")


@click.command("tasks")
@click.argument("run")
@click.option(
    "--state",
    "states",
    type=click.Choice([state.value for state in State]),
    multiple=True,
    help="Only tasks in this state. Repeatable.",
)
@indices_option
@names_option
@click.option("--format", "form", type=click.Choice(["table", "csv", "tsv"]), help="By default, a table.")
@json_option
def tasks(
    run: str,
    states: tuple[str, ...],
    indices: Indices | None,
    names: tuple[str, ...] | None,
    form: str | None,
    as_json: bool,
) -> None:
    """List a run's tasks, one to a row: name, state, last cause of failure, attempts, memory, time, cost and reason.

    Time and cost are over all of a task's attempts. Costs are estimates at list price.

    \b
    rebatch tasks align-42 --state failed --format csv > failed.csv
    """
    if as_json and form in ("csv", "tsv"):
        raise BadInput(f"--json and --format {form} are two formats: give one")
    deployment = connect()
    found = find_run(deployment, run).run
    every_row = read_tasks(deployment, found, chosen_tasks(deployment, found, indices, names))
    rows = [row for row in every_row if not states or row.state in states]
    if as_json:
        print_json({"tasks": msgspec.to_builtins(rows)})
    elif form in ("csv", "tsv"):
        _print_sheet(rows, "," if form == "csv" else "\t")
    elif rows:
        _print_table(rows)
    else:
        click.echo(f"No task is {' or '.join(states)}.")


def _print_sheet(rows: Sequence[TaskRow], separator: str) -> None:
    writer = csv.writer(sys.stdout, delimiter=separator, lineterminator="\n")
    measured = any(row.used_memory_mib for row in rows)
    headings = [field.name for field in msgspec.structs.fields(TaskRow) if field.required or measured]
    writer.writerow(headings)
    writer.writerows([_inert(getattr(row, heading)) for heading in headings] for row in rows)


def _inert(value: object) -> str:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe marks it as text."""
    cell = "" if value is None else visible(str(value))
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


def _print_table(rows: Sequence[TaskRow]) -> None:
    """Aligned here, since rich takes minutes over a table of 100,000 rows. A column with nothing in it is left out."""
    columns = {
        "Index": [str(row.index) for row in rows],
        "Name": [_on_one_line(row.name or "") for row in rows],
        "State": [row.state.value for row in rows],
        "Cause": [row.cause or "" for row in rows],
        "Attempts": [str(row.attempts) for row in rows],
        "Memory": [format_mib(row.memory_mib) for row in rows],
        "Used": [format_mib(row.used_memory_mib) if row.used_memory_mib else "" for row in rows],
        "vCPUs used": [f"{row.used_cpus:g} of {row.cpus:g}" if row.cpus else "" for row in rows],
        "Time": [format_duration(row.seconds) if row.seconds else "" for row in rows],
        "Cost": [format_usd(row.cost_usd) if row.cost_usd else "" for row in rows],
        "Reason": [_on_one_line(row.reason) for row in rows],
    }
    aligned = [_aligned([heading, *cells]) for heading, cells in columns.items() if any(cells)]
    header, *lines = ("  ".join(cells).rstrip() for cells in zip(*aligned, strict=True))
    click.secho(header, bold=True)
    click.echo("\n".join(lines))


def _aligned(cells: Sequence[str]) -> list[str]:
    width = min(max(map(cell_len, cells)), 60)
    return [cell + " " * (width - cell_len(cell)) for cell in cells]


def _on_one_line(content: str) -> str:
    return " ".join(visible(content).split())
