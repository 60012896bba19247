"""Where a run's tasks stand, and what to do next: how `show` begins, and all that `wait` prints."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from rich.text import Text

from rebatch.cli.details import print_indented
from rebatch.cli.terminal import screen, state_text, text
from rebatch.cloud.errors import CloudError
from rebatch.core.errors import BadInput
from rebatch.core.model.cohort import Stage, State
from rebatch.core.model.indices import Indices, parse_indices, union
from rebatch.core.model.names import TaskNames
from rebatch.core.model.run import Run
from rebatch.core.present.errors import ErrorView, logged_errors
from rebatch.core.present.next_steps import continue_command
from rebatch.core.present.replays import Replay, suggest_replays
from rebatch.core.present.views import BY_URGENCY, RunView, TaskView, progress, run_view
from rebatch.service.client.connect import with_policy
from rebatch.service.client.errors import Errors, read_errors
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import task_names, where_last_run

MOST_GROUPS = 12


class Standing(NamedTuple):
    view: RunView
    names: TaskNames
    replays: list[Replay]
    errors: Errors
    continue_with: str

    def as_json(self) -> dict[str, object]:
        shown: dict[str, object] = msgspec.to_builtins(self.view)
        tasks = [
            msgspec.to_builtins(task) | {"names": self.names.of_all(parse_indices(task.indices))}
            for task in self.view.tasks
        ]
        more: dict[str, object] = msgspec.to_builtins({"replays": self.replays, **self.errors._asdict()})
        more["continue_with"] = self.continue_with or None
        return shown | {"tasks": tasks} | more


def standing_of(deployment: Deployment, run: Run, only: Indices | None = None) -> Standing:
    names, replays = task_names(deployment, run), list[Replay]()
    failed, logged = run.tasks(Stage.FAILED), logged_errors(run, only, unmarked=True)
    if failed or logged:
        with suppress(BadInput, CloudError):  # a policy that cannot be read must not hide the run
            deployment = with_policy(deployment)
    if failed:
        replays = suggest_replays(run, names, deployment.policy, deployment.clock(), only)
    errors = read_errors(deployment, run, logged)
    for earlier, tasks in where_last_run(deployment, run, failed & (only or failed)):
        if earlier is not run:
            theirs = read_errors(deployment, earlier, logged_errors(earlier, tasks, unmarked=True))
            errors = Errors(errors.errors + theirs.errors, errors.notes + theirs.notes)
    view = run_view(run, deployment.settings.project, only, deployment.clock())
    return Standing(view, names, replays, errors, continue_command(run, only))


def print_standing(standing: Standing, tasks: Sequence[TaskView]) -> list[str]:
    """Prints the title, these tasks with the failed ones first, and the replays. Returns the reasons that it gave."""
    view, out = standing.view, screen()
    counts = f": {progress(view.task_counts)}" if view.task_count > 1 else ""
    out.print(Text.assemble(text(view.job_id, "bold"), " ", state_text(view.state), counts), soft_wrap=True)

    groups = _groups(tasks)
    shown = groups[:MOST_GROUPS]
    failed = [group[0].reason for group in shown if group[0].state is State.FAILED]
    advice, errors = _shared_ending(failed), [error for error in standing.errors.errors if error.lines]
    if shown and view.task_count > 1:
        out.print()
    for position, group in enumerate(shown, 1):
        if view.task_count > 1:
            out.print(_heading(group, standing.names), soft_wrap=True)
        elif standing.names:
            out.print(text(f"Task {standing.names.with_indices(Indices([0]))}", "bold"), soft_wrap=True)
        print_indented(group[0].reason.removesuffix(advice).strip() if position <= len(failed) else group[0].reason)
        indices = union(parse_indices(task.indices) for task in group)
        for error in [error for error in errors if parse_indices(error.indices) & indices]:
            errors.remove(error)
            _print_error(error, standing)
        if advice and position == len(failed):
            out.print(text(f"For each of these: {advice}"))
    if len(groups) > MOST_GROUPS:
        out.print(text(f"and {len(groups) - MOST_GROUPS:,} more groups of tasks: rebatch tasks {view.run}", "dim"))
    for note in standing.errors.notes:
        out.print(text(note, "dim"), soft_wrap=True)
    if view.continued_by:
        out.print(text("\nIt has been continued. To see all its tasks as they stand now:"))
        print_indented(f"rebatch show {view.continued_by}")
    if standing.continue_with:
        out.print(text("\nTo finish the run, once you have corrected the job or its sheet:"))
        print_indented(standing.continue_with)
    for replay in standing.replays:
        out.print(text(f"\n{replay.purpose}:"))
        print_indented(replay.command)
    return [group[0].reason for group in shown]


def _print_error(error: ErrorView, standing: Standing) -> None:
    whose = f"task {error.index}, " if standing.view.task_count > 1 else ""
    source = "Batch's agent, " if error.index is None else whose
    print_indented(f"From the log of {source}attempt {error.attempt}:", "dim")
    for line in error.lines:
        print_indented(line, depth=2)


def _groups(tasks: Sequence[TaskView]) -> list[list[TaskView]]:
    """Groups tasks by state and reason, whatever their earlier failures. The most urgent group comes first."""
    groups = defaultdict(list)
    for task in tasks:
        groups[task.state, task.reason or str(task.failures)].append(task)
    return sorted(groups.values(), key=lambda g: (BY_URGENCY.index(g[0].state), -sum(task.count for task in g)))


def _heading(group: Sequence[TaskView], names: TaskNames) -> Text:
    indices, first = union(parse_indices(task.indices) for task in group), group[0]
    untold = len(group) == 1 and sum(first.failures.values()) > bool(first.reason)
    history = f" (failures: {', '.join(f'{n} {cause}' for cause, n in first.failures.items())})" if untold else ""
    which = text(f"T{names.describe(indices, most=6)[1:]}", "bold")
    return Text.assemble(which, " ", state_text(first.state), (history, "dim"))


def _shared_ending(reasons: Sequence[str]) -> str:
    """The last sentence of several reasons, if it is the same in all."""
    endings = {reason.rpartition(". ")[2] if ". " in reason else "" for reason in reasons}
    return endings.pop() if len(reasons) > 1 and len(endings) == 1 else ""
