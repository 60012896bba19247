"""A run's errors and the end of a few logs, for its page. Each reading spends some of Logging's 60 calls a minute."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from rebatch.cloud.errors import CloudError
from rebatch.core.diagnosis.log_tail import TAIL_LINES, counted_lines
from rebatch.core.digests import digest
from rebatch.core.errors import BadInput
from rebatch.core.model.cohort import Stage, State
from rebatch.core.model.indices import NONE, Indices, first, union
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import QUEUE_CAUSES
from rebatch.core.present.errors import ErrorView, LoggedError, logged_errors
from rebatch.service.client.errors import read_errors
from rebatch.service.client.logs import TAIL, LogsRefused, TaskLog, TaskLogs, brief_ration, task_logs
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import predecessors_of, where_last_run

MOST_TASKS = 3
_LINES_READ = TAIL_LINES + 60
"""More than are shown, so that the same reading serves to find the errors. The 60 are for stack frames."""


class Reading(NamedTuple):
    """What was read of one run, to which its attempts' numbers belong."""

    run: Run
    errors: list[ErrorView]
    logs: list[TaskLog]


class Excerpt(NamedTuple):
    readings: list[Reading]
    """Of the run, and then of each that it continues."""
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
    errors = [error.view(()) for error in logged_errors(run, only, unmarked=True)]
    return digest(stages, started, errors)[:16]


def read_excerpt(
    deployment: Deployment, run: Run, only: Indices | None, tasks: Indices, attempt: int | None
) -> Excerpt:
    """The errors among `only`, and the logs of `tasks`. It raises no CloudError, which would hide the whole page."""
    try:
        read = _logs_by_run(deployment, run, tasks, attempt)
    except LogsRefused as refusal:
        return Excerpt([], [], refusal.advice, refusal.link)
    except (BadInput, CloudError) as error:
        return Excerpt([], [], str(error))
    readings, notes = [], []
    for each, logged in _last_errors(deployment, run, only):
        own = read.get(each.id, TaskLogs([], []))
        at_hand = {(log.attempt, log.index): "\n".join(log.lines) for log in own.logs if _serves_a_diagnosis(log)}
        errors, missing = read_errors(deployment, each, logged, at_hand)
        ends = [replace(log, lines=log.lines[-TAIL:]) for log in own.logs]
        readings.append(Reading(each, [error for error in errors if error.lines], ends))
        notes += [*missing, *own.notes]
    return Excerpt(readings, list(dict.fromkeys(notes)))


def _logs_by_run(deployment: Deployment, run: Run, tasks: Indices, attempt: int | None) -> dict[str, TaskLogs]:
    """Each task's, from the run that last had it in a job. An attempt that is asked for is one of this run's."""
    places, ration = where_last_run(deployment, run, tasks) if attempt is None else [(run, tasks)], brief_ration()
    return {
        each.id: task_logs(deployment, each, some, attempt=attempt, tail=_LINES_READ, ration=ration)
        for each, some in places
    }


def _last_errors(deployment: Deployment, run: Run, only: Indices | None) -> Iterator[tuple[Run, list[LoggedError]]]:
    """The run and those that it continues, each with the errors of the tasks that last failed in it."""
    yield run, logged_errors(run, only, unmarked=True)
    left = (only or run.tasks(Stage.FAILED)) - _failed_in(run)
    for earlier in predecessors_of(deployment, run):
        yield earlier, logged_errors(earlier, left, unmarked=True)
        left -= _failed_in(earlier)


def _failed_in(run: Run) -> Indices:
    return union(finding.indices for attempt in run.attempts for finding in (*attempt.findings, *attempt.undecided))


def _serves_a_diagnosis(log: TaskLog) -> bool:
    """Whether it has all the lines that a diagnosis looks at. It has not if it ends in a long dump of stack frames."""
    return len(log.lines) < _LINES_READ or counted_lines("\n".join(log.lines)) >= TAIL_LINES
