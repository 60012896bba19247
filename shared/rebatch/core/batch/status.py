"""What Batch says of a job and its tasks at one moment."""

import re
from datetime import datetime
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.batch.probe_script import PREFIX, is_probe, parse_report
from rebatch.core.batch.rows import with_row
from rebatch.core.model.job import JobName, Phase
from rebatch.core.model.use import Report
from rebatch.core.model.verdict import LOST_VM_CODES

Job = dict[str, Any]
"""A job as Batch's REST JSON: camelCase keys, enum names, 64-bit numbers as strings."""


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


class Event(NamedTuple):
    """One of a job's status events."""

    at: float
    text: str


class _Change(NamedTuple):
    at: float
    old: str
    new: str


HAS_VM = ("ASSIGNED", "RUNNING")

_NAME = re.compile(r"projects/([^/\s]+)/locations/([^/\s]+)/jobs/([^/\s]+)(?:/taskGroups/[^/\s]+(?:/tasks/[0-9]+)?)?")
_JOB_CHANGE = re.compile(r"Job state is set from (\w+) to (\w+)")
_TASK_CHANGE = re.compile(r"Task state is updated from (\w+) to (\w+)")
_QUOTED_TASK = re.compile(r"task with index ([0-9]{1,9}) failed(?: due to the following task event: ?)?(.*)", re.DOTALL)
_EXIT_CODE = re.compile(r"exit code:? (-?[0-9]{1,10})")
_ENDS = {"SUCCEEDED": Phase.SUCCEEDED, "FAILED": Phase.FAILED, "CANCELLED": Phase.CANCELLED}
_WAITING = ("QUEUED", "SCHEDULED")  # as prefixes, for hidden states such as SCHEDULED_PENDING_QUEUED
_TASK_STATES = {1: "PENDING", 2: "ASSIGNED", 3: "RUNNING", 4: "FAILED", 5: "SUCCEEDED", 6: "UNEXECUTED"}


def name_of(text: str) -> JobName | None:
    """The job that a job's or a task's full name belongs to."""
    match = _NAME.fullmatch(text)
    return JobName(match[2], match[3]) if match else None


def project_of(text: str) -> str | None:
    """The project id or number in a job's or a task's full name."""
    match = _NAME.fullmatch(text)
    return match[1] if match else None


def in_project(resource: str, project: str) -> bool:
    """A project's number cannot be told from its id without a call, so either may stand for the other."""
    match = re.match(r"projects/([^/]+)/", resource)
    return not match or match[1] == project or match[1].isdigit() != project.isdigit()


def phase_of(job: Job) -> Phase:
    """A state that is not known here counts as running, the phase in which least is done to a job."""
    state = str(job.get("status", {}).get("state", "STATE_UNSPECIFIED"))
    if state in _ENDS:
        return _ENDS[state]
    if state.startswith("DELET"):
        end = _end_of(job)
        return _ENDS[end.new] if end else Phase.DELETING
    if state.startswith("CANCEL"):
        return Phase.CANCELLING
    if state.startswith(_WAITING) or (state == "STATE_UNSPECIFIED" and started_at(job) is None):
        return Phase.QUEUED
    return Phase.RUNNING


def events_of(job: Job) -> list[Event]:
    """The job's events, oldest first: Batch does not promise an order."""
    events = job.get("status", {}).get("statusEvents", ())
    return sorted((Event(_time(e.get("eventTime")), e.get("description", "")) for e in events), key=itemgetter(0))


def created_at(job: Job) -> float:
    """Without a createTime, the time of the first event; 0 for a plain spec."""
    return _time(job.get("createTime")) or next((event.at for event in events_of(job) if event.at), 0.0)


def last_event_at(job: Job) -> float:
    latest = max((event.at for event in events_of(job)), default=0.0)
    return latest or _time(job.get("updateTime")) or created_at(job)


def started_at(job: Job) -> float | None:
    """When it first went to RUNNING."""
    return next((change.at for change in _changes(job) if change.new == "RUNNING"), None)


def was_scheduled(job: Job) -> bool:
    """Whether it ever left the queue, even if only to find no VMs."""
    states = [str(job.get("status", {}).get("state")), *(state for c in _changes(job) for state in (c.old, c.new))]
    return any(state in ("SCHEDULED", "RUNNING", "SUCCEEDED") for state in states)


def queued_at(job: Job) -> float:
    """When its latest wait began. Laps between QUEUED and SCHEDULED are all one wait."""
    falls = (c.at for c in _changes(job) if c.old.startswith("RUNNING") and c.new.startswith(_WAITING))
    return max(falls, default=created_at(job))


def running_since(job: Job) -> float | None:
    """When its latest wait ended in RUNNING, if it did."""
    since = queued_at(job)
    return next((change.at for change in _changes(job) if change.new == "RUNNING" and change.at >= since), None)


def seconds_running(job: Job, since: float, until: float) -> float:
    """How much of that period the job spent out of the queue."""
    changes = [change for change in _changes(job) if change.new == "RUNNING" or change.new.startswith(_WAITING)]
    changes.sort(key=lambda change: (change.at, change.new == "RUNNING"))  # those of one instant may be in any order
    spans = pairwise([*changes, _Change(until, "", "")])
    return sum(max(min(end.at, until) - max(start.at, since), 0) for start, end in spans if start.new == "RUNNING")


def ended_at(job: Job) -> float | None:
    if not phase_of(job).ended:
        return None
    end = _end_of(job)
    return end.at if end and end.at else last_event_at(job)


def seconds_of(duration: str | None) -> float:
    """A duration as Batch's JSON spells it, such as "90.5s"; 0 for none."""
    return float(str(duration).removesuffix("s")) if duration else 0


def run_seconds(job: Job) -> float:
    return seconds_of(job.get("status", {}).get("runDuration"))


def task_counts(job: Job) -> dict[str, int]:
    """How many tasks are in each state, by Batch's names."""
    groups = job.get("status", {}).get("taskGroups", {})
    return {state: int(count) for group in groups.values() for state, count in group.get("counts", {}).items()}


def group_of(job: Job) -> dict[str, Any]:
    """The job's one task group; empty for a status with no spec."""
    return next(iter(job.get("taskGroups", ())), {})


def task_spec_of(job: Job) -> dict[str, Any]:
    spec: dict[str, Any] = group_of(job).get("taskSpec", {})
    return spec


def runnables_of(job: Job) -> list[dict[str, Any]]:
    """The job's own runnables, at the positions that its user gave them: the probe's are left out."""
    runnables: list[dict[str, Any]] = task_spec_of(job).get("runnables") or []
    return [each for each in runnables if not is_probe(each)] if any(map(is_probe, runnables)) else runnables


def task_variables(job: Job, position: int) -> dict[str, str]:
    """The variables that all the runnables of one task share, with its row of a sample sheet."""
    spec, own = task_spec_of(job), group_of(job).get("taskEnvironments", ())
    variables = {
        **spec.get("environments", {}),
        **spec.get("environment", {}).get("variables", {}),
        **(own[position].get("variables", {}) if position < len(own) else {}),
    }
    return with_row(variables, position)


def runnable_variables(job: Job) -> list[dict[str, str]]:
    """Each script's and container's own variables, which override the task's."""
    return [each.get("environment", {}).get("variables", {}) for each in runnables_of(job) if "barrier" not in each]


def quoted_task(text: str) -> Task | None:
    """The failed task that one of a job's events quotes."""
    match = _QUOTED_TASK.search(text)
    return Task(int(match[1]), "FAILED", _exit_code_in(match[2]), match[2].strip('" '), 1) if match else None


def tasks_named_by(job: Job) -> list[Task]:
    """The failed task that the job's own event quotes, for when no task list is to be had."""
    for event in reversed(events_of(job)):
        if task := quoted_task(event.text):
            start, alone = running_since(job), int(group_of(job).get("taskCount", 1)) <= 1
            ran = max(event.at - start, 0) if alone and start else 0
            return [replace(task, seconds=ran, last_seconds=ran, ended_at=event.at or None)]
    return []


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
    had_vm = bool(seconds) or assigned is not None or state in HAS_VM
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


def _changes(job: Job) -> list[_Change]:
    return [_Change(at, match[1], match[2]) for at, text in events_of(job) if (match := _JOB_CHANGE.match(text))]


def _end_of(job: Job) -> _Change | None:
    """The end that the job came to before anyone deleted it."""
    for change in _changes(job):
        if change.old in _ENDS:
            return _Change(change.at, change.old, change.old)
        if change.old.startswith("DELET") or change.new.startswith("DELET"):
            break
        if change.new in _ENDS:
            return change
    return None


def _time(text: str | None) -> float:
    return datetime.fromisoformat(text).timestamp() if text else 0.0
