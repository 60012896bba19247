"""A run's errors and the end of a few logs, for its page. Each reading spends some of Logging's 60 calls a minute."""

from typing import NamedTuple

from msgspec.structs import replace

from rebatch.cloud.errors import CloudError
from rebatch.core.diagnosis.log_tail import TAIL_LINES, counted_lines
from rebatch.core.digests import digest
from rebatch.core.errors import BadInput
from rebatch.core.model.cohort import State
from rebatch.core.model.indices import NONE, Indices, first, union
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import QUEUE_CAUSES
from rebatch.core.present.errors import ErrorView, logged_errors
from rebatch.service.client.errors import read_errors
from rebatch.service.client.logs import TAIL, LogsRefused, TaskLog, brief_ration, task_logs
from rebatch.service.deployment import Deployment

MOST_TASKS = 3
_LINES_READ = TAIL_LINES + 60
"""More than are shown, so that the same reading serves to find the errors. The 60 are for stack frames."""


class Excerpt(NamedTuple):
    errors: list[ErrorView]
    logs: list[TaskLog]
    notes: list[str]
    problem: str = ""
    """Why the logs could not be read."""
    link: str = ""
    """Where someone who may read logs will find them."""


def tasks_to_read(run: Run, only: Indices | None, *, on_request: bool) -> Indices:
    """The few tasks that were chosen; or else one task for each way in which tasks are stuck.

    A run with neither is read only on request.
    """
    if only and len(only) <= MOST_TASKS:
        return only
    among = only or run.all_tasks
    stuck = [
        cohort
        for cohort in sorted(run.among(among), key=lambda cohort: cohort.state is not State.FAILED)
        if cohort.state in (State.FAILED, State.HELD) and cohort.verdict and cohort.verdict.cause not in QUEUE_CAUSES
    ]
    if stuck:
        return Indices(cohort.indices.min() for cohort in stuck[:MOST_TASKS])
    troubled = union(cohort.indices for cohort in run.among(among) if cohort.failures)
    return first(troubled or among, MOST_TASKS) if on_request else NONE


def subject(run: Run, only: Indices | None, tasks: Indices) -> str:
    """A digest of what an excerpt would be about. It reads no log, and changes once an earlier excerpt is old."""
    stages = sorted((index, cohort.stage) for cohort in run.among(tasks) for index in cohort.indices)
    started = [(each.number, each.indices & tasks) for each in run.attempts if each.started_at and each.indices & tasks]
    errors = [error.view(()) for error in logged_errors(run, only)]
    return digest(stages, started, errors)[:16]


def read_excerpt(
    deployment: Deployment, run: Run, only: Indices | None, tasks: Indices, attempt: int | None
) -> Excerpt:
    """The errors among `only`, and the logs of `tasks`. It raises no CloudError, which would hide the whole page."""
    try:
        read = task_logs(deployment, run, tasks, attempt=attempt, tail=_LINES_READ, ration=brief_ration())
    except LogsRefused as refusal:
        return Excerpt([], [], [], refusal.advice, refusal.link)
    except (BadInput, CloudError) as error:
        return Excerpt([], [], [], str(error))
    at_hand = {(log.attempt, log.index): "\n".join(log.lines) for log in read.logs if _serves_a_diagnosis(log)}
    errors, notes = read_errors(deployment, run, logged_errors(run, only), at_hand)
    ends = [replace(log, lines=log.lines[-TAIL:]) for log in read.logs]
    return Excerpt([error for error in errors if error.lines], ends, [*notes, *read.notes])


def _serves_a_diagnosis(log: TaskLog) -> bool:
    """Whether it has all the lines that a diagnosis looks at. It has not if it ends in a long dump of stack frames."""
    return len(log.lines) < _LINES_READ or counted_lines("\n".join(log.lines)) >= TAIL_LINES
