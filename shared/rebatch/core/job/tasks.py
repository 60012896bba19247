"""What Batch says of a job's tasks."""

import re
from operator import itemgetter
from typing import Any

from msgspec import Struct

from rebatch.core.job.probe_report import PREFIX, parse_report
from rebatch.core.model.use import Report
from rebatch.core.model.verdict import LOST_VM_CODES

HAS_VM = ("ASSIGNED", "RUNNING")
_TASK_CHANGE = re.compile(r"Task state is updated from (\w+) to (\w+)")
_QUOTED_TASK = re.compile(r"task with index ([0-9]{1,9}) failed(?: due to the following task event: ?)?(.*)", re.DOTALL)
_EXIT_CODE = re.compile(r"exit code:? (-?[0-9]{1,10})")
_TASK_STATES = {1: "PENDING", 2: "ASSIGNED", 3: "RUNNING", 4: "FAILED", 5: "SUCCEEDED", 6: "UNEXECUTED"}


class Task(Struct, frozen=True, gc=False):
    """One task of a job, reduced to its state and its last failure, so that 100,000 are cheap."""

    position: int
    """Its index in this job, which in a partial retry is not its index in the run."""
    state: str
    """Batch's name: PENDING, ASSIGNED, RUNNING, FAILED, SUCCEEDED or UNEXECUTED."""
    exit_code: int | None = None
    event: str = ""
    """The description of its last failure."""
    failures: int = 0
    """How many failures its events show."""
    seconds: float = 0
    """How long it had a VM, in the tries whose end is shown."""
    last_seconds: float = 0
    """How long its last try ran."""
    lost_vm: bool = False
    """One of its tries lost its VM, and may still be running."""
    ended_at: float | None = None
    """When its last try ended, if its events say."""
    started: bool = False
    """It has had a VM, even if its events do not say for how long."""
    report: Report | None = None
    """What the probe measured in its last try."""
    since: float | None = None
    """When it got its VM, if its events show no end to that try."""
    running_since: float | None = None
    """When the try that is under way began, if its events say."""

    def seconds_by(self, now: float) -> float:
        return self.seconds + (max(now - self.since, 0) if self.since else 0)


def quoted_task(text: str) -> Task | None:
    """The failed task that one of a job's events quotes."""
    match = _QUOTED_TASK.search(text)
    return Task(int(match[1]), "FAILED", _exit_code_in(match[2]), match[2].strip('" '), 1) if match else None


def task_of(message: Any) -> Task:
    """Reduce a raw protobuf `batch_v1.Task` (`Task.pb(task)`): the client's wrappers are too slow for a large array."""
    status = message.status
    state = _TASK_STATES.get(status.state, "PENDING")
    exit_code, failure, failures = None, "", 0
    seconds = last_seconds = 0.0
    assigned = started = end = None
    lost_vm, starts = False, []
    for at, new, event in _task_changes(status.status_events):
        if new == "ASSIGNED":
            assigned, started = at, None
            continue
        if new == "RUNNING":
            assigned, started = (at if assigned is None else assigned), at
            starts.append(at)
            continue
        if new != "SUCCEEDED":
            text = event.description
            code = event.task_execution.exit_code or _exit_code_in(text)
            # A try that Batch repeats ends either in FAILED, or straight in PENDING with its exit code.
            if new == "FAILED" or (code and "from FAILED" not in text):
                exit_code, failure, failures, last_seconds = code, text, failures + 1, 0.0
                lost_vm = lost_vm or code in LOST_VM_CODES
        if assigned is not None:
            seconds += at - assigned
            last_seconds = 0.0 if started is None else at - started
        assigned, started, end = None, None, at
    if state == "FAILED" and assigned is not None:  # The last try's end is not shown, and an earlier one is not it.
        exit_code, failure, failures, last_seconds = None, "", failures + 1, 0.0
    position = int(message.name.rpartition("/")[2] or 0)
    had_vm = bool(seconds or starts) or assigned is not None or state in HAS_VM
    end = end if assigned is None else None
    report = _last_report(status.status_events, after=starts[-1] if len(starts) > 1 else -1)
    return Task(
        position,
        state,
        exit_code,
        failure,
        failures,
        seconds,
        last_seconds,
        lost_vm,
        end or None,
        had_vm,
        report,
        assigned,
        started or None,
    )


def _last_report(events: Any, after: float) -> Report | None:
    """The probe speaks last in each try. A try that lost its VM has no report, and an earlier try's is not its own."""
    last = None
    for event in events:
        if event.description.startswith(PREFIX) and (report := parse_report(event.description)):
            at = event.event_time.seconds + event.event_time.nanos / 1e9
            if at > after or (last and at == after):
                last, after = report, at
    return last


def _task_changes(events: Any) -> list[tuple[float, str, Any]]:
    """The changes of state, oldest first, without the events of runnables, which hold the user's own text."""
    changes = []
    for event in events:
        kind = event.type_
        if "RUNNABLE" in kind or "CUSTOM" in kind or "BARRIER" in kind:
            continue
        new = _TASK_STATES.get(event.task_state)
        if new is None and (match := _TASK_CHANGE.match(event.description)):
            new = match[2]
        if new is None and (kind == "FAILED" or event.task_execution.exit_code):
            new = "FAILED"
        if new:
            at = event.event_time
            changes.append((at.seconds + at.nanos / 1e9, new, event))
    if changes and changes[0][0] > changes[-1][0]:  # newest first, so changes of one instant are reversed too
        changes.reverse()
    changes.sort(key=itemgetter(0))
    return changes


def _exit_code_in(text: str) -> int | None:
    codes = _EXIT_CODE.findall(text)
    return int(codes[-1]) if codes else None
