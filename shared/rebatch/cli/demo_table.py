"""The demo's table: a row for each failure, with what rebatch made of it and how those tasks stand."""

from collections.abc import Iterator, Mapping

from rich.table import Table
from rich.text import Text

from rebatch.cli.terminal import state_text, table, text
from rebatch.core.model.attempt import Attempt, AttemptFinding
from rebatch.core.model.indices import Indices, format_indices, union
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Verdict
from rebatch.core.sizing.changes import changes

WIDTH = 100

Row = tuple[Text | str, ...]


def demo_table(runs: Mapping[str, Run | None], *, live: bool = False) -> Table:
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


def _rows(run: Run) -> Iterator[Row]:
    job_id, is_array = run.job.id, len(run.all_tasks) > 1
    failures = [
        (attempt, finding)
        for attempt in run.attempts
        for finding in sorted((*attempt.findings, *attempt.undecided), key=lambda each: each.indices.min())
    ]
    for position, (attempt, finding) in enumerate(failures):
        tasks, verdict = finding.indices, finding.verdict
        again = any(tasks & later.indices for _, later in failures[position + 1 :])
        name = f"{job_id} {format_indices(tasks, most=6)}" if is_array else "" if position else job_id
        end = "" if again else _state(run, tasks)
        yield name, text(verdict.cause, "yellow"), _evidence(verdict), _remedy(run, attempt, finding), end
    if others := run.all_tasks - union(finding.indices for _, finding in failures):
        yield f"{job_id}, {len(others)} more" if failures else job_id, "", "", "", _state(run, others)


def _evidence(verdict: Verdict) -> Text:
    """An exit code that decided alone needs no more words: the cause beside it says what it means."""
    return text(f"exit code {verdict.exit_code}" if verdict.exit_code and not verdict.digest else verdict.evidence)


def _remedy(run: Run, failed: Attempt, finding: AttemptFinding) -> Text:
    if finding.action == "fail":
        return text("gave up" if failed.number > 1 else "not retried", "dim")
    retry = next((a for a in run.attempts if a.number > failed.number and a.indices & finding.indices), None)
    if retry is None:
        return text("retry is waiting", "dim")
    unchanged = "nothing: it resumes" if finding.verdict.resumed else "a fresh VM"
    return text(next(iter(changes(failed.shape, retry.shape)), unchanged))


def _state(run: Run, tasks: Indices) -> Text:
    states = {cohort.state for cohort in run.among(tasks)}
    return state_text(states.pop() if len(states) == 1 else run.state)
