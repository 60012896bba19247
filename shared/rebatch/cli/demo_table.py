"""The demo's table: a row for each failure, with what rebatch made of it and how those tasks stand."""

import textwrap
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
_EVIDENCE_WIDTH = 33  # what the other columns leave

Row = tuple[Text | str, ...]


def demo_table(runs: Mapping[str, Run | None]) -> Table:
    """Each row is one line. In a narrow window it is the evidence that gives way."""
    made = table("Job", "Cause", "Evidence", "What changed", "End")
    made.expand = made.collapse_padding = True
    for column in made.columns:
        column.no_wrap, column.overflow = True, "ellipsis"
    made.columns[2].ratio = 1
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
    words = f"exit code {verdict.exit_code}" if verdict.exit_code and not verdict.digest else verdict.evidence
    return text(textwrap.shorten(words, _EVIDENCE_WIDTH, placeholder="…"))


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
