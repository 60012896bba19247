"""`rebatch logs`."""

import json
from collections.abc import Iterable

import click
import msgspec

from rebatch.cli.choosing import indices_option, names_option
from rebatch.cli.terminal import INTERRUPTED, fail, json_option, print_json
from rebatch.core.diagnosis.log_tail import without_colours
from rebatch.core.model.indices import Indices, name_tasks
from rebatch.core.model.names import TaskNames
from rebatch.core.model.run import Run
from rebatch.core.text import visible
from rebatch.service.client.connect import connect
from rebatch.service.client.follow import Note, follow_task
from rebatch.service.client.logs import TAIL, TaskLog, task_logs, task_to_follow
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import chosen_tasks, find_run, task_names, where_last_run


@click.command("logs")
@click.argument("run")
@indices_option
@names_option
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="This attempt, as `show` numbers it.")
@click.option(
    "--tail", type=click.IntRange(1, 10_000), default=TAIL, show_default=True, metavar="N", help="Lines for each task."
)
@click.option("--follow", "-f", is_flag=True, help="Follow one task through its retries, until it ends.")
@json_option
def logs(
    run: str,
    indices: Indices | None,
    names: tuple[str, ...] | None,
    attempt: int | None,
    tail: int,
    follow: bool,
    as_json: bool,
) -> None:
    """Show the end of tasks' logs: by default, the last attempt of the first few tasks that failed.

    --follow shows each attempt of one task, from --attempt on. With --json, it prints an object to a line.
    The logs are read from Cloud Logging with your own credentials, which need roles/logging.viewer.

    \b
    rebatch logs align-42 --indices 17 --attempt 1 --tail 200
    rebatch logs align-42 --names HG002 --follow
    """
    deployment = connect()
    found = find_run(deployment, run).run
    chosen, named = chosen_tasks(deployment, found, indices, names), task_names(deployment, found)
    if chosen and attempt:
        found = _run_that_had(deployment, found, chosen)
    if follow:
        index = task_to_follow(found, chosen, attempt)
        if chosen is None and found.traits.task_count > 1:
            _print_note(f"Following {named.describe(Indices([index]))}. Choose another with --indices or --names.")
        found = _run_that_had(deployment, found, Indices([index]))
        try:
            _print_stream(follow_task(deployment, found, index, first_attempt=attempt or 1, tail=tail), named, as_json)
        except KeyboardInterrupt:
            fail("interrupted. The run goes on", INTERRUPTED)
        return
    read = task_logs(deployment, found, chosen, attempt=attempt, tail=tail)
    if as_json:
        print_json({"logs": [_as_json(log, named) for log in read.logs], "notes": read.notes})
        return
    for position, log in enumerate(read.logs):
        _print_heading(log, named, "" if log.lines else ": no log", first=not position)
        _print_lines(log)
    for note in read.notes:
        _print_note(note)


def _run_that_had(deployment: Deployment, run: Run, tasks: Indices) -> Run:
    """The run itself, unless one that it continues was the last to run all these tasks."""
    (last, _), *others = where_last_run(deployment, run, tasks)
    if others or last is run:
        return run
    _print_note(f"Run {last.id}, which this one continues, last ran {name_tasks(tasks)}.")
    return last


def _print_stream(pieces: Iterable[TaskLog | Note], names: TaskNames, as_json: bool) -> None:
    attempt = None
    for piece in pieces:
        if isinstance(piece, Note):
            _print_note(piece.text)
        elif as_json:
            click.echo(json.dumps(_as_json(piece, names)))
        else:
            if piece.attempt != attempt:
                _print_heading(piece, names, first=attempt is None)
            _print_lines(piece)
            attempt = piece.attempt


def _as_json(log: TaskLog, names: TaskNames) -> dict[str, object]:
    return {**msgspec.to_builtins(log), "name": names.of(log.index)}


def _print_heading(log: TaskLog, names: TaskNames, remark: str = "", *, first: bool) -> None:
    heading = f"Task {names.with_indices(Indices([log.index]))}, attempt {log.attempt}{remark}"
    click.secho(("" if first else "\n") + visible(heading), bold=True)


def _print_lines(log: TaskLog) -> None:
    for line in log.lines:
        click.echo(visible(without_colours(line)))


def _print_note(note: str) -> None:
    click.secho(visible(note), dim=True, err=True)
