"""`rebatch replay`, `cancel`, `pause` and `resume`: their options, and the runs that they are for."""

from collections.abc import Callable
from typing import Any

import click
from msgspec.structs import replace

from rebatch.cli.choosing import DURATION, WORDS, indices_option, names_option, search_options
from rebatch.cli.sending import SendOptions, order_many, order_one
from rebatch.cli.terminal import json_option
from rebatch.cloud.account import who_asks
from rebatch.core.errors import BadInput
from rebatch.core.model.indices import Indices, format_indices
from rebatch.core.policy.keys import STEP_KEYS, StepKey
from rebatch.core.present.search import Search
from rebatch.core.protocol.commands import Action, Command
from rebatch.core.text import visible
from rebatch.service.client.connect import as_deployed, connect
from rebatch.service.client.operator_client import ANSWER_TIMEOUT_S, in_bulk, searches_for, select
from rebatch.service.lookup import find_run, task_names


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def add(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def _step_option(key: StepKey) -> Callable[[Any], Any]:
    if key.words:
        flags = "/".join(f"--{word.lower().replace(' ', '-')}" for word in key.words)
        return click.option(flags, key.name, default=None, help=key.description)
    kind, example = (WORDS, key.example) if isinstance(key.example, str) else (click.IntRange(0, 1000), "N")
    return click.option(f"--{key.name.replace('_', '-')}", type=kind, metavar=example, help=key.description)


_common_options = _together(
    indices_option,
    names_option,
    click.option("--reason", default="", help="Why, for the record."),
    click.option(
        "--timeout",
        "timeout_s",
        type=DURATION,
        default=f"{ANSWER_TIMEOUT_S}s",
        show_default=True,
        metavar="TIME",
        help="How long to wait for an answer.",
    ),
    json_option,
)
_bulk_options = _together(
    click.option("--dry-run", is_flag=True, help="Say what would happen, and send nothing."),
    click.option("--yes", "-y", is_flag=True, help="Do not ask before acting on several runs."),
)
_switch_options = _together(
    click.argument("run", type=WORDS, required=False),
    click.option("--workload", type=WORDS, metavar="NAME", help="Every run of this workload, as `show` names it."),
    click.option("--all", "everything", is_flag=True, help="Every run."),
)


@click.command("replay")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@search_options
@click.option("--held", is_flag=True, help="Only the tasks that a pause or a limit holds.")
@_together(*map(_step_option, STEP_KEYS))
@click.option("--image-tag", type=WORDS, metavar="TAG", help="Another tag or digest of the job's image.")
@_bulk_options
@_common_options
def replay(**options: Any) -> None:
    """Run failed tasks again, at once and with new budgets.

    Name RUNs, or choose runs by the filters, which take failed runs unless --state says otherwise. Cancelled tasks
    restart only in RUNs that you name. A replay of several runs can be interrupted and repeated: for a day, the same
    filters, changes and reason replay no run twice.

    \b
    rebatch replay align-42 --indices 3,7-9 --memory 64GiB
    rebatch replay --cause application --since 12h --image-tag v2 --reason "fixed"
    """
    _to_runs("replay", **options)


@click.command("cancel")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@search_options
@_bulk_options
@_common_options
def cancel(**options: Any) -> None:
    """Stop runs, or some of their tasks. A job is cancelled once none of its tasks is wanted.

    Name RUNs, or choose runs by the filters, which take active and held runs unless --state says otherwise.
    """
    _to_runs("cancel", **options)


@click.command("pause")
@_switch_options
@_common_options
def pause(**options: Any) -> None:
    """Hold the retries of a run, a workload or everything. Jobs that have been created go on."""
    _switch("pause", **options)


@click.command("resume")
@_switch_options
@_common_options
def resume(**options: Any) -> None:
    """Release what `pause` held. Resuming a workload also closes its breaker."""
    _switch("resume", **options)


def _to_runs(action: Action, runs: tuple[str, ...], search: Search, **fields: Any) -> None:
    command, options = _read(action, **fields)
    if runs and action == "replay" and not (command.indices or command.names):
        # --cause then chooses among the runs' tasks
        command, search = replace(command, cause=search.cause), replace(search, cause=None)
    if bool(runs) == (search != Search()):
        filters = "--label, --cause, --state, --workload or --since"
        raise BadInput(f"{action} takes RUNs or filters ({filters}){', not both' if runs else ': give one of them'}")
    replace(command, run="any").check()

    deployment = connect()
    command = replace(command, by=who_asks(deployment.settings))
    if runs:
        chosen = [find_run(deployment, run).run for run in runs]
    else:
        searches = searches_for(action, search)
        chosen = select(deployment, *searches)
        search = searches[0]  # spelling out the usual state makes it no other request
    chosen = list({run.id: run for run in chosen}.values())
    if len(runs) == 1:  # an unknown name is then bad input, and nothing is sent
        command = command.by_index(task_names(deployment, chosen[0]))
    if len(runs) == 1 and not options.dry_run:
        order_one(deployment, replace(command, run=chosen[0].id), options)
    else:
        command = command if len(runs) == 1 else in_bulk(command, search, named=bool(runs))
        order_many(as_deployed(deployment), chosen, command, options)


def _switch(action: Action, run: str | None, workload: str | None, everything: bool, **fields: Any) -> None:
    if bool(run) + bool(workload) + everything != 1:
        raise BadInput(f"{action} takes one of RUN, --workload and --all")
    for option in ("indices", "names"):
        if fields[option] and not run:
            raise BadInput(f"--{option} goes with a RUN")
    deployment = connect()
    command, options = _read(action, workload=workload, all=everything, by=who_asks(deployment.settings), **fields)
    if run:
        found = find_run(deployment, run).run
        command = replace(command, run=found.id).by_index(task_names(deployment, found))
    order_one(deployment, command, options)


def _read(action: Action, indices: Indices | None, reason: str, **fields: Any) -> tuple[Command, SendOptions]:
    """Parts the options into what is asked for, and how to send it."""
    sending = SendOptions(**{name: fields.pop(name) for name in SendOptions._fields if name in fields})
    given = {name: value for name, value in fields.items() if value is not None}
    tasks = format_indices(indices) if indices else ""
    return Command(action=action, indices=tasks, reason=visible(reason), **given), sending
