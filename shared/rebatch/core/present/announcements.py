"""What rebatch announces by itself: the message on the outcomes topic, and the log lines behind its alerts.

Logs go on to sinks, chat and email. So a line holds a cause and a fix, but never a verdict's evidence, which may
hold a path made from a task's variables, or with `quote_logs` a line of its log.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

import msgspec

from rebatch.core.job.marks import without_our_labels
from rebatch.core.model.cohort import Cohort, State
from rebatch.core.model.reasons import Worded
from rebatch.core.model.run import Run, RunOutcome
from rebatch.core.model.verdict import Cause
from rebatch.core.present.search import causes_of
from rebatch.core.present.views import SILENT_FIX
from rebatch.core.protocol.hints import Message
from rebatch.core.text import counted, with_full_stop
from rebatch.core.units import format_duration

_QUEUED_FIX = (
    "It keeps its place in the queue, because rebatch may not move it or has nowhere to move it. Ask for quota, list "
    "another site or machine family in the policy, or cancel the run and replay it with --machine-type or --on-demand."
)


class Alert(NamedTuple):
    """Why a run needs a person. terraform/alerts.tf counts the lines that have these fields."""

    job: str
    cause: str
    fix: str
    tasks: int


class Stuck(NamedTuple):
    state: Literal["held", "queued", "silent"]
    message: str
    alert: Alert
    hold: str = ""
    """The kind of hold, such as TooCostly. Each kind is an incident of its own, so that a pause hides no other."""


def outcome_message(run: Run, outcome: RunOutcome, project: str) -> Message:
    about = {"run": run.id, "job": run.job.id, "project": project, "state": outcome.state.value}
    if outcome.epoch == run.epoch:
        typical = _typical(run.among(run.in_state(run.state)), lambda cohort: cohort.reason)
        why = {"causes": causes_of(run), "reason": typical.reason}
    else:
        why = {"causes": [], "reason": "The run was replayed before this outcome could be published."}
    labels = without_our_labels(run.labels)
    body = msgspec.json.encode({**about, "epoch": outcome.epoch, "tasks": outcome.tasks, "labels": labels, **why})
    return Message(data=body, attributes=about | {"epoch": str(outcome.epoch)})


def gave_up(run: Run) -> Alert:
    """For a failed run: the cause that most of its failed tasks share, with its fix."""
    cohort = _typical(run.among(run.in_state(State.FAILED)), _cause)
    # A record from an older release has only the whole reason, evidence and all.
    fix = "" if isinstance(cohort.ending, Worded) else str(cohort.ending or "")
    return Alert(run.job.id, _cause(cohort), fix or f"See `rebatch show {run.id}`.", run.task_counts()[State.FAILED])


def newly_stuck(before: Run, run: Run, now: float) -> Iterator[Stuck]:
    """What the commit from `before` to `run` found. Each is found by one commit only, so it is logged once."""
    if run.state is State.HELD:
        known = {type(cohort.hold) for cohort in before.cohorts} if before.state is State.HELD else set()
        if held := [cohort for cohort in run.cohorts if cohort.hold and type(cohort.hold) not in known]:
            cohort, tasks = _typical(held, lambda cohort: cohort.hold), run.task_counts()[State.HELD]
            alert = Alert(run.job.id, _cause(cohort), str(cohort.hold), tasks)
            message = f"{run.job.id} is held, with {counted(tasks, 'task')} waiting"
            yield Stuck("held", message, alert, type(cohort.hold).__name__)
    if run.long_wait and run.long_wait != before.long_wait:
        attempt = run.attempt(run.long_wait.attempt)
        trouble = attempt.queue.trouble
        assert trouble
        message = f"{attempt.job.id} has been queued for {format_duration(round(now - run.long_wait.since))}"
        fix = f"{with_full_stop(trouble.fix or _QUEUED_FIX)} {attempt.way_out_of_queue}".strip()
        yield Stuck("queued", message, Alert(run.job.id, trouble.cause, fix, len(attempt.open_tasks)))
    known_silent = {each.number for each in before.attempts if each.silent_since}
    for attempt in run.attempts:
        if attempt.silent_since and attempt.number not in known_silent:
            lasted = format_duration(round(now - attempt.silent_since))
            alert = Alert(run.job.id, Cause.HUNG, SILENT_FIX, len(attempt.open_tasks))
            yield Stuck("silent", f"{attempt.job.id} has shown no sign of life for {lasted}", alert)


def _cause(cohort: Cohort) -> str:
    return cohort.cause or "none"


def _typical(cohorts: Iterable[Cohort], key: Callable[[Cohort], object]) -> Cohort:
    """A cohort with the key that the most tasks share."""
    tasks, first = Counter[object](), dict[object, Cohort]()
    for cohort in cohorts:
        tasks[key(cohort)] += len(cohort.indices)
        first.setdefault(key(cohort), cohort)
    return first[tasks.most_common(1)[0][0]]
