"""`rebatch logs`."""

import click
import msgspec

from rebatch.cli.choosing import indices_option, names_option
from rebatch.cli.terminal import json_option, print_json
from rebatch.core.diagnosis.log_tail import without_colours
from rebatch.core.model.indices import Indices
from rebatch.core.text import visible
from rebatch.service.client.connect import connect
from rebatch.service.client.logs import TAIL, task_logs
from rebatch.service.lookup import chosen_tasks, find_run, task_names


@click.command("logs")
@click.argument("run")
@indices_option
@names_option
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="This attempt, as `show` numbers it.")
@click.option(
    "--tail", type=click.IntRange(1, 10_000), default=TAIL, show_default=True, metavar="N", help="Lines for each task."
)
@json_option
def logs(
    run: str, indices: Indices | None, names: tuple[str, ...] | None, attempt: int | None, tail: int, as_json: bool
) -> None:
    """Show the end of tasks' logs: by default, the last attempt of the first few tasks that failed.

    The logs are read from Cloud Logging with your own credentials, which need roles/logging.viewer.

    \b
    rebatch logs align-42 --indices 17 --attempt 1 --tail 200
    """
    deployment = connect()
    found = find_run(deployment, run).run
    read = task_logs(deployment, found, chosen_tasks(deployment, found, indices, names), attempt=attempt, tail=tail)
    named = task_names(deployment, found)
    if as_json:
        entries = [msgspec.to_builtins(log) | {"name": named.of(log.index)} for log in read.logs]
        print_json({"logs": entries, "notes": read.notes})
        return
    for position, log in enumerate(read.logs):
        heading = f"Task {named.with_indices(Indices([log.index]))}, attempt {log.attempt}"
        click.secho(("\n" if position else "") + visible(heading if log.lines else f"{heading}: no log"), bold=True)
        for line in log.lines:
            click.echo(visible(without_colours(line)))
    for note in read.notes:
        click.secho(note, dim=True, err=True)
