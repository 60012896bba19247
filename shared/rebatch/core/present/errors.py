"""Which logs show why a run's tasks failed. The ledger has only each error's kind, so its lines are read on demand."""

from typing import NamedTuple

from msgspec import Struct

from rebatch.core.diagnosis.error_lines import is_told_by_log
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Stage
from rebatch.core.model.indices import Indices, format_indices
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Verdict


class ErrorView(Struct, frozen=True, kw_only=True):
    """Tasks that last failed alike. Field names are public, as the keys of the CLI's JSON."""

    indices: str
    count: int
    evidence: str
    attempt: int
    index: int | None
    """The task whose log the lines are from; None for the log of Batch's agent."""
    lines: tuple[str, ...]
    """Empty if they could not be read."""


class LoggedError(NamedTuple):
    """Tasks that last failed alike, and one log that shows why."""

    indices: Indices
    verdict: Verdict
    attempt: Attempt
    task: int

    @property
    def position(self) -> int:
        return self.attempt.position_of(self.task)

    def view(self, lines: tuple[str, ...]) -> ErrorView:
        return ErrorView(
            indices=format_indices(self.indices),
            count=len(self.indices),
            evidence=self.verdict.evidence,
            attempt=self.attempt.number,
            index=None if self.verdict.by_agent else self.task,
            lines=lines,
        )


def logged_errors(run: Run, only: Indices | None = None, *, unmarked: bool = False) -> list[LoggedError]:
    """The last failure of each task, where a log decided it. Tasks that were given up come first, then the many.

    Without `only`, tasks that have since succeeded or been cancelled are left out. With `unmarked`, failures whose
    logs had no word of an error are included, and `read_errors` drops those of them that have no lines.
    """
    left = run.all_tasks - run.tasks(Stage.SUCCEEDED, Stage.CANCELLED) if only is None else only
    found: dict[Verdict, LoggedError] = {}
    for attempt in reversed(run.attempts):
        for finding in (*attempt.findings, *attempt.undecided):
            verdict, indices = finding.verdict, finding.indices & left
            left -= indices
            if indices and (verdict.digest or (unmarked and is_told_by_log(verdict))):
                error = found.get(verdict) or LoggedError(indices, verdict, attempt, verdict.task_to_read(indices))
                found[verdict] = error._replace(indices=error.indices | indices)
    failed = run.tasks(Stage.FAILED)
    return sorted(found.values(), key=lambda each: (not each.indices & failed, -len(each.indices), each.indices.min()))
