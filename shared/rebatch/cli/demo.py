"""`rebatch demo`."""

import math
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from tempfile import NamedTemporaryFile

import click
import msgspec
from rich.live import Live

from rebatch.cli.demo_jobs import BUCKET, MIB_PER_GIB, Story, stories
from rebatch.cli.demo_table import WIDTH, demo_table
from rebatch.cli.emulate import export_lines
from rebatch.cli.terminal import INTERRUPTED, fail, json_option, print_json, screen, warn
from rebatch.cloud.batch import from_json
from rebatch.core.job.marks import opt_in
from rebatch.core.model.cohort import State
from rebatch.core.model.run import Run
from rebatch.core.present.views import RunView, run_view
from rebatch.emulators.interrupts import deferred_interrupts, pause
from rebatch.emulators.stack import PROJECT, REGION, Stack
from rebatch.service.deployment import LogLine

MOST_S = 150

Runs = dict[str, Run | None]


@click.command()
@click.option("--console", "with_console", is_flag=True, help="Then keep running, with the web console open.")
@json_option
def demo(with_console: bool, as_json: bool) -> None:
    """Watch real failures being diagnosed and retried, all on this machine.

    It starts emulators of Google's services and rebatch's own four functions, and runs scripts that are preempted,
    resume from checkpoints, run out of memory, forget their output or have a bug. It needs no account, and exits 1 if
    a run ends as it should not.
    """
    click.echo(f"Starting the emulators and rebatch's four functions. A job's GiB is {MIB_PER_GIB} MiB here.", err=True)
    try:
        with deferred_interrupts(), Stack(memory_scale=MIB_PER_GIB / 1024, write_log=_show_trouble) as stack:
            surprises = _perform(stack, stories(), as_json=as_json)
            if with_console:
                _keep_open(stack, as_json=as_json)
    except KeyboardInterrupt:
        fail("interrupted; everything has been stopped", INTERRUPTED)
    if surprises:
        fail("\n".join(["not every run ended as it should:", *surprises]))


def _perform(stack: Stack, cast: Sequence[Story], *, as_json: bool) -> list[str]:
    began, out = time.monotonic(), screen()
    out.width = min(out.width, WIDTH)
    stack.cloud.storage.create_bucket(BUCKET)
    run_ids = {story.job_id: _submit(stack, story) for story in cast}
    if out.is_terminal and not as_json:
        with Live(console=out, auto_refresh=False, transient=True) as live:
            runs = _follow(stack, run_ids, lambda runs: live.update(demo_table(runs), refresh=True))
    else:
        runs = _follow(stack, run_ids, lambda runs: None)
    views = {job_id: run_view(run, PROJECT) for job_id, run in runs.items() if run}
    surprises = [surprise for story in cast if (surprise := story.surprise(views.get(story.job_id)))]
    surprises += _unaccounted_jobs(stack, runs)
    if as_json:
        print_json({"ok": not surprises, "surprises": surprises, "runs": msgspec.to_builtins([*views.values()])})
    else:
        out.print(demo_table(runs))
        if not surprises:
            out.print(f"\n{_tally([*views.values()], time.monotonic() - began)}")
    return surprises


def _submit(stack: Stack, story: Story) -> str:
    opt_in(story.job, stack.deployment.settings.id)
    return stack.cloud.batch.create(f"projects/{PROJECT}/locations/{REGION}", story.job_id, from_json(story.job)).uid


def _follow(stack: Stack, run_ids: dict[str, str], show: Callable[[Runs], None]) -> Runs:
    deadline = time.monotonic() + MOST_S
    while True:
        entries = {job_id: stack.deployment.ledger.get(run_id) for job_id, run_id in run_ids.items()}
        runs = {job_id: entry.run if entry else None for job_id, entry in entries.items()}
        show(runs)
        if all(run and run.ended_at for run in runs.values()) or time.monotonic() > deadline:
            return runs
        pause(0.25)


def _unaccounted_jobs(stack: Stack, runs: Runs) -> list[str]:
    """The ledger is rebatch's own account, so it is checked against what Batch has."""
    recorded = {attempt.uid for run in runs.values() if run for attempt in run.attempts}
    return [f"{job.name} is no attempt of any run" for job in stack.cloud.batch.jobs() if job.uid not in recorded]


def _tally(runs: Sequence[RunView], seconds: float) -> str:
    troubled = [task for run in runs for task in run.tasks if task.failures]
    recovered = sum(task.count for task in troubled if task.state is State.SUCCEEDED)
    given_up = sum(task.count for task in troubled) - recovered
    return (
        f"{recovered} tasks recovered, and {given_up} given up with the reason. "
        f"All {len(runs)} runs ended as they should, in {seconds:.0f} s."
    )


def _keep_open(stack: Stack, *, as_json: bool) -> None:
    from rebatch.console import serve  # slow to import, and seldom needed

    with suppress(KeyboardInterrupt), serve(stack.deployment) as address, NamedTemporaryFile("w", suffix=".env") as env:
        print(export_lines(stack), file=env, flush=True)
        click.echo(
            f"\nThe console is at {address}\n"
            f"To try the command line in another shell: . {shlex.quote(env.name)} && rebatch logs shards\n"
            "Ctrl-C stops the console, and the demo.",
            err=as_json,
        )
        if sys.stdout.isatty():
            click.launch(address)
        pause(math.inf)


def _show_trouble(line: LogLine) -> None:
    if line.get("severity") == "ERROR":
        warn(f"{line['function']}: {line.get('message', '')}")
