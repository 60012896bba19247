"""Previews commands, asks, sends them, and reports what became of them."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import click
import msgspec

from rebatch.cli.progress import progress_bar
from rebatch.cli.terminal import (
    BAD_INPUT,
    FAILED,
    INTERRUPTED,
    UNREACHABLE,
    fail,
    print_json,
    screen,
    state_text,
    table,
    text,
    warn,
)
from rebatch.core.model.indices import format_indices
from rebatch.core.model.reasons import Refusal
from rebatch.core.model.run import Run
from rebatch.core.protocol.commands import Command
from rebatch.core.sizing.changes import changes, describe
from rebatch.core.text import counted, visible
from rebatch.core.units import format_duration, format_usd
from rebatch.service.client.operator_client import Answer, Item, Preview, preview, send_all
from rebatch.service.deployment import Deployment

MOST_SHOWN = 10


class SendOptions(NamedTuple):
    timeout_s: float
    as_json: bool
    dry_run: bool = False
    yes: bool = False


class CommandResult(msgspec.Struct, frozen=True, omit_defaults=True):
    run: str
    result: Literal["accepted", "repeated", "refused", "unanswered", "unsent"]
    message: str
    warning: str = ""
    states: dict[str, str] = {}
    """The indices that its preview counted, by their own state."""
    shapes: list[dict[str, str]] = []
    """The `indices` of a previewed replay that get each `shape`."""


def order_one(deployment: Deployment, command: Command, options: SendOptions) -> None:
    """Sent with no preview, so that a refusal too is on the run's record."""
    result = _answered(send_all(deployment, [command], timeout_s=options.timeout_s)[0])
    if options.as_json:
        print_json(_json([result], options))
    elif result.result == "accepted":
        click.echo(visible(f"Accepted: {result.message}{f' of run {result.run}' if result.run else ''}."))
    if result.warning:
        warn(result.warning)
    if result.result == "unanswered":
        fail(_silence(options, "The command may still be applied"), UNREACHABLE)
    if result.result != "accepted":
        fail(f"{command.action} refused: {result.message}")


def order_many(deployment: Deployment, runs: Sequence[Run], command: Command, options: SendOptions) -> None:
    plan = preview(deployment, runs, command)
    results = [_refused(item.run.id, item.refusal, item.message) for item in plan.refused]
    asking = bool(plan.accepted) and not options.dry_run and not options.yes
    if asking or not options.as_json:
        _show(plan, command, results, stderr=options.as_json)
    for warning in plan.warnings:
        warn(warning)
    if asking:
        _confirm(command.action, plan)
    if options.dry_run:
        answers = [
            CommandResult(item.run.id, "accepted", f"would {command.action} {item.names.describe(item.indices)}")
            for item in plan.accepted
        ]
    else:
        answers = _send(deployment, plan.commands, options)
    answers = [_with_preview(answer, item) for answer, item in zip(answers, plan.accepted, strict=True)]
    for warning in sorted({answer.warning for answer in answers} - {"", *plan.warnings}):
        warn(warning)

    if options.as_json:
        totals = {"tasks": plan.tasks, "estimated_usd": plan.usd, "runs_without_estimate": plan.runs_without_estimate}
        print_json(_json(answers + results, options) | totals)
    elif options.dry_run:
        click.echo("This was a dry run: nothing was sent.")
    elif answers:
        click.echo(f"Accepted for {_runs(sum(answer.result == 'accepted' for answer in answers))}.")
        _show_refusals(answers, "Refused", stderr=False)
    counts = Counter(result.result for result in answers + results)
    if counts["unanswered"] or counts["unsent"]:
        left = f"{counts['unanswered']:,} sent may still be applied, and {counts['unsent']:,} were not sent"
        fail(_silence(options, f"Of the commands, {left}; repeating this one is safe"), UNREACHABLE)
    if counts["refused"]:
        sys.exit(FAILED)


def _show(plan: Preview, command: Command, refusals: list[CommandResult], *, stderr: bool) -> None:
    if plan.accepted:
        _show_tasks(plan, priced=command.action == "replay", stderr=stderr)
        _show_shapes(plan, stderr=stderr)
        click.echo(f"\nTo {command.action}: {_extent(plan)}.", err=stderr)
        if plan.usd:
            click.echo(f"Estimated cost: {format_usd(plan.usd)}, if each runs as long as it last did.", err=stderr)
        if unknown := plan.runs_without_estimate:
            click.echo(f"No estimate for {_runs(unknown)}, whose price or running time is not known.", err=stderr)
    elif not refusals:
        click.echo(f"No runs match, so there is nothing to {command.action}.", err=stderr)
    _show_refusals(refusals, "Left out", stderr=stderr)


def _show_tasks(plan: Preview, *, priced: bool, stderr: bool) -> None:
    """A row for the tasks of each run that are in the same state."""
    made = table("Job", "State", "Indices", *["Cost"] * priced)
    for item in plan.accepted[:MOST_SHOWN]:
        job, cost = item.run.job.id, format_usd(item.usd) if item.usd else "-"
        for state, indices in item.states.items():
            made.add_row(text(job), state_text(state), text(item.names.with_indices(indices, most=4)), *[cost] * priced)
            job = cost = ""
    screen(stderr=stderr).print(made)
    if len(plan.accepted) > MOST_SHOWN:
        states = ", ".join(f"{count:,} {state}" for state, count in plan.states.items())
        click.echo(f"and {len(plan.accepted) - MOST_SHOWN:,} more. The tasks of all these runs: {states}", err=stderr)


def _show_shapes(plan: Preview, *, stderr: bool) -> None:
    shapes, lines = plan.shapes.most_common(), []
    for (before, after), count in shapes[:MOST_SHOWN]:
        differences = ", ".join(changes(before, after)) or "as before"
        lines.append(visible(f"{counted(count, 'task')} will run on {describe(after)} ({differences})."))
    if rest := shapes[MOST_SHOWN:]:
        lines.append(f"And {counted(len(rest), 'other shape')}, which --dry-run --json lists.")
    if lines:
        click.echo("\n".join(["", *lines]), err=stderr)


def _show_refusals(results: list[CommandResult], heading: str, *, stderr: bool) -> None:
    by_reason = defaultdict(list)
    for result in results:
        if result.result in ("refused", "repeated"):
            by_reason[result.message].append(result.run)
    groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
    for reason, runs in groups[:MOST_SHOWN]:
        which = runs[0] if len(runs) == 1 else f"{_runs(len(runs))}, such as {runs[0]}"
        screen(stderr=stderr).print(text(f"{heading}: {which}\n  {reason}", "yellow"), soft_wrap=True)
    if rest := sum(len(runs) for _, runs in groups[MOST_SHOWN:]):
        click.echo(f"{heading} for other reasons: {_runs(rest)}, which --json lists.", err=stderr)


def _confirm(action: str, plan: Preview) -> None:
    if not sys.stdin.isatty():
        fail(f"there is no terminal to ask on: add --yes to {action} {_extent(plan)}, or --dry-run", BAD_INPUT)
    if not click.confirm(f"{action.capitalize()} {_runs(len(plan.accepted))}?", err=True):
        fail("nothing was sent")


def _send(deployment: Deployment, commands: list[Command], options: SendOptions) -> list[CommandResult]:
    try:
        with progress_bar("runs answered") as update:
            answers = send_all(
                deployment,
                commands,
                timeout_s=options.timeout_s,
                on_progress=lambda answered: update(answered, len(commands), ""),
            )
    except KeyboardInterrupt:
        fail("interrupted. What was sent will still be applied; repeat the same command for the rest", INTERRUPTED)
    return [_answered(answer) for answer in answers]


def _answered(answer: Answer) -> CommandResult:
    run, receipt = answer.command.run, answer.receipt
    if receipt:
        if receipt.accepted:
            return CommandResult(run, "accepted", receipt.message, receipt.warning)
        return _refused(run, receipt.refusal, receipt.message)
    return (
        CommandResult(run, "unanswered", "it may still be applied") if answer.sent else CommandResult(run, "unsent", "")
    )


def _with_preview(result: CommandResult, item: Item) -> CommandResult:
    return msgspec.structs.replace(
        result,
        states={state.value: format_indices(indices) for state, indices in item.states.items()},
        shapes=[{"indices": format_indices(rerun.indices), "shape": describe(rerun.after)} for rerun in item.reruns],
    )


def _refused(run: str, refusal: Refusal | None, message: str) -> CommandResult:
    return CommandResult(run, "repeated" if refusal is Refusal.REPEATED else "refused", message)


def _json(results: list[CommandResult], options: SendOptions) -> dict[str, object]:
    accepted = all(result.result in ("accepted", "repeated") for result in results)
    return {"accepted": accepted, "dry_run": options.dry_run, "results": msgspec.to_builtins(results)}


def _silence(options: SendOptions, consequence: str) -> str:
    waited = format_duration(options.timeout_s)
    return f"no answer from rebatch's functions in {waited}. {consequence}. `rebatch doctor` checks the deployment"


def _extent(plan: Preview) -> str:
    return f"{counted(plan.tasks, 'task')} of {_runs(len(plan.accepted))}"


def _runs(count: int) -> str:
    return counted(count, "run")
