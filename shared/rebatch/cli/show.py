"""`rebatch show`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import click
import msgspec
from rich.text import Text

from rebatch.cli.choosing import indices_option, names_option
from rebatch.cli.details import print_row
from rebatch.cli.standing import MOST_GROUPS, Standing, print_standing, standing_of
from rebatch.cli.terminal import json_option, print_json, screen, state_text, text
from rebatch.core.model.cohort import State
from rebatch.core.model.indices import Indices, parse_indices
from rebatch.core.present.views import AttemptView, RunView, format_time, spelt_cost
from rebatch.core.protocol.commands import Receipt
from rebatch.core.units import format_duration
from rebatch.service.client.connect import connect
from rebatch.service.client.tasks import earlier_histories
from rebatch.service.lookup import chosen_tasks, find_run

_ACTIONS = {"retry": "retry", "fail": "give up", "wait": "wait for the log"}


class _Row(NamedTuple):
    label: str
    value: str
    style: str = ""


class _Said:
    """What the page has said so far, so that it says nothing twice."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = list(texts)

    def unless_said(self, new: str) -> str:
        if any(f" {new.rstrip('.')}." in f" {earlier}." for earlier in self._texts):
            return ""
        self._texts.append(new)
        return new


@click.command("show")
@click.argument("run")
@indices_option
@names_option
@json_option
def show(run: str, indices: Indices | None, names: tuple[str, ...] | None, as_json: bool) -> None:
    """Show a run: what failed and what to do about it, then its attempts and what changed between them.

    RUN is a run's id, or the id or full name of any of its jobs.
    """
    deployment = connect()
    found = find_run(deployment, run).run
    only = chosen_tasks(deployment, found, indices, names)
    standing = standing_of(deployment, found, only)
    receipts = deployment.records.receipts_of(found.id)[::-1]
    earlier = earlier_histories(deployment, found, only) if only else []
    if as_json:
        print_json(standing.as_json() | msgspec.to_builtins({"commands": receipts, "earlier": earlier}))
        return
    tasks = [task for task in standing.view.tasks if only or task.state is not State.SUCCEEDED]
    _print_history(standing, earlier, receipts, _Said(print_standing(standing, tasks)))


def _print_history(standing: Standing, earlier: Sequence[RunView], receipts: Sequence[Receipt], said: _Said) -> None:
    view = standing.view
    about = [
        _Row("id", view.run),
        *([_Row("task", view.engine_task)] if view.engine_task else []),
        _Row("continues", view.continues or ""),
        _Row("workload", view.workload),
        *(_Row("" if at else "settings", line) for at, line in enumerate(view.settings.splitlines())),
        _Row("", said.unless_said(view.settings_problem), "red"),
        _Row("labels", ", ".join(f"{key}={value}" for key, value in sorted(view.labels.items()))),
        _Row("cost", spelt_cost(view) if view.cost_usd else ""),
    ]
    _print_section(text("Run", "bold"), about)
    for each in (*earlier, view):
        for attempt in each.attempts:
            tasks = f": {_tasks(standing, attempt.indices)}" if view.task_count > 1 else ""
            title = f"Attempt {attempt.number} {'' if each is view else f'of {each.job_id} '}"
            heading = Text.assemble((title, "bold"), state_text(attempt.status), text(tasks))
            _print_section(heading, _attempt(standing._replace(view=each), attempt, said))
    if receipts:
        _print_section(text("Commands", "bold"), (row for receipt in receipts for row in _receipt(receipt)))


def _print_section(heading: Text, rows: Iterable[_Row]) -> None:
    screen().print(Text.assemble("\n", heading), soft_wrap=True)
    for row in rows:
        print_row(*row)


def _attempt(standing: Standing, attempt: AttemptView, said: _Said) -> Iterator[_Row]:
    view = standing.view
    not_all = view.attempt_count > 1 or attempt.count < view.task_count
    yield _Row("job", f"{attempt.job_id} in {attempt.region}")
    yield _Row("shape", attempt.shape if attempt.changes or attempt is view.attempts[0] else "")
    yield _Row("changed", ", ".join(attempt.changes), "bold")
    yield _Row("note", attempt.note)
    yield _Row("used", attempt.use.summary if attempt.use else "")
    yield _Row("time", _times(attempt, of_array=view.task_count > 1))
    yield _Row("queued", said.unless_said(attempt.queued_because))
    yield _Row("cost", spelt_cost(attempt) if attempt.cost_usd and not_all else "")
    for finding in attempt.findings[:MOST_GROUPS]:
        where = f" in {_tasks(standing, finding.indices)}" if view.task_count > 1 else ""
        style = "red" if finding.action == "fail" else "yellow"
        yield _Row(
            "cause", f"{finding.cause}{where} → {'resume' if finding.resumed else _ACTIONS[finding.action]}", style
        )
        yield _Row("evidence", said.unless_said(finding.evidence))
        yield _Row("fix", said.unless_said(finding.fix))
    if len(attempt.findings) > MOST_GROUPS:
        yield _Row("", f"and {len(attempt.findings) - MOST_GROUPS:,} more findings: see --indices or --json", "dim")


def _tasks(standing: Standing, indices: str) -> str:
    return standing.names.describe(parse_indices(indices), most=6)


def _receipt(receipt: Receipt) -> Iterator[_Row]:
    by, why = receipt.by and f" by {receipt.by}", receipt.reason and f": {receipt.reason}"
    yield _Row(receipt.action, f"{format_time(receipt.at)}{by}{why}")
    result, style = ("accepted", "green") if receipt.accepted else ("refused", "red")
    yield _Row("", f"{result}: {receipt.message}", style)


def _times(attempt: AttemptView, *, of_array: bool) -> str:
    """One task of an array is given its own time, which may be far shorter than its job's."""
    if attempt.created_at is None:
        return f"planned {format_time(attempt.planned_at)}"
    spans = (
        ("queued", attempt.created_at, attempt.started_at or attempt.ended_at),
        ("ran", attempt.started_at, attempt.ended_at),
    )
    seconds = {verb: max(end - start, 0) for verb, start, end in spans if start and end}
    if of_array and attempt.count == 1 and attempt.started_at:
        seconds["ran"] = attempt.seconds
    lengths = (f"{verb} {format_duration(length)}" for verb, length in seconds.items())
    return ", ".join((format_time(attempt.created_at), *lengths))
