"""The demo's table: a row for each failure, with what rebatch made of it and how those tasks stand."""

from collections.abc import Iterator, Mapping

from rich.table import Table
from rich.text import Text

from rebatch.cli.terminal import state_text, table, text
from rebatch.core.model.indices import Indices, parse_indices, union
from rebatch.core.model.verdict import Cause
from rebatch.core.present.views import AttemptView, FindingView, RunView, brief

WIDTH = 100

Row = tuple[Text | str, ...]


def demo_table(runs: Mapping[str, RunView | None], *, live: bool = False) -> Table:
    """A live table must fit the window, so there the evidence is cut to one line."""
    made = table("Job", "Cause", "Evidence", "What changed", "End")
    made.expand = made.collapse_padding = True
    for column in made.columns:
        column.no_wrap = True
    evidence = made.columns[2]
    evidence.ratio, evidence.no_wrap, evidence.overflow = 1, live, "ellipsis" if live else "fold"
    for job_id, run in runs.items():
        for row in _rows(run) if run else [(job_id, "", "", "", text("submitted", "dim"))]:
            made.add_row(*row)
    return made


def _rows(run: RunView) -> Iterator[Row]:
    failures = [(attempt, finding) for attempt in run.attempts for finding in attempt.findings]
    for position, (attempt, finding) in enumerate(failures):
        tasks = parse_indices(finding.indices)
        again = any(tasks & parse_indices(later.indices) for _, later in failures[position + 1 :])
        name = f"{run.job_id} {brief(finding.indices)}" if run.task_count > 1 else "" if position else run.job_id
        end = "" if again else _state(run, tasks)
        yield name, text(finding.cause, "yellow"), _gist(finding), _remedy(run, attempt, finding), end
    if others := parse_indices(run.attempts[0].indices) - union(parse_indices(each.indices) for _, each in failures):
        yield f"{run.job_id}, {len(others)} more" if failures else run.job_id, "", "", "", _state(run, others)


def _gist(finding: FindingView) -> Text:
    """The evidence, shortened for a cell. The cause beside it says what a plain exit code means."""
    if finding.cause is Cause.APPLICATION:
        return text(finding.evidence.partition(" (")[0])
    return text(finding.evidence.partition(": ")[0].removeprefix("exit code 0, but gs://"))


def _remedy(run: RunView, failed: AttemptView, finding: FindingView) -> Text:
    if finding.action == "fail":
        return text("gave up" if failed.number > 1 else "not retried", "dim")
    tasks = parse_indices(finding.indices)
    retry = next((a for a in run.attempts if a.number > failed.number and tasks & parse_indices(a.indices)), None)
    if retry is None:
        return text("retry is waiting", "dim")
    return text(retry.changes[0] if retry.changes else "nothing: it resumes" if finding.resumed else "a fresh VM")


def _state(run: RunView, tasks: Indices) -> Text:
    states = {task.state for task in run.tasks if tasks & parse_indices(task.indices)}
    return state_text(states.pop() if len(states) == 1 else run.state)
