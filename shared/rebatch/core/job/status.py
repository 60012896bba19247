"""What Batch says of a job at one moment."""

import re
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from rebatch.core.job.fields import JobJson, get_path, group_of, number, seconds_of, task_counts
from rebatch.core.job.tasks import Task, quoted_task
from rebatch.core.model.job import Phase

_JOB_CHANGE = re.compile(r"Job state is set from (\w+) to (\w+)")
_ENDS = {"SUCCEEDED": Phase.SUCCEEDED, "FAILED": Phase.FAILED, "CANCELLED": Phase.CANCELLED}
_WAITING = ("QUEUED", "SCHEDULED")  # as prefixes, for hidden states such as SCHEDULED_PENDING_QUEUED


class Event(NamedTuple):
    """One of a job's status events."""

    at: float
    text: str


class _Change(NamedTuple):
    at: float
    old: str
    new: str


class JobStatus:
    """A job's status, with the times that its events tell. A plain spec has an empty one."""

    def __init__(self, job: JobJson) -> None:
        status = get_path(job, "status")
        events = (Event(_time(e.get("eventTime")), e.get("description", "")) for e in status.get("statusEvents", ()))
        self.events = sorted(events, key=itemgetter(0))
        """Oldest first: Batch does not promise an order."""
        self._changes = [_Change(at, it[1], it[2]) for at, text in self.events if (it := _JOB_CHANGE.match(text))]
        self._state = str(status.get("state", "STATE_UNSPECIFIED"))
        self._has_one_task = number(group_of(job), "taskCount") <= 1

        self.is_empty = not status
        self.counts = task_counts(job)
        self.ended_count = self.counts.get("SUCCEEDED", 0) + self.counts.get("FAILED", 0)
        self.run_seconds = seconds_of(status.get("runDuration"))
        self.lists_vms = bool(get_path(status, "taskGroups", "group0", "instances"))
        self.being_deleted = self._state.startswith("DELET")
        """Such a job may have lost its tasks, even while its phase still says how it ended."""

        self.created_at = _time(job.get("createTime")) or next((event.at for event in self.events if event.at), 0.0)
        self.last_event_at = (
            (self.events[-1].at if self.events else 0) or _time(job.get("updateTime")) or self.created_at
        )
        starts = [change.at for change in self._changes if change.new == "RUNNING"]
        falls = (c.at for c in self._changes if c.old.startswith("RUNNING") and c.new.startswith(_WAITING))
        self.started_at = next(iter(starts), None)
        """When it first went to RUNNING."""
        self.queued_at = max(falls, default=self.created_at)
        """When its latest wait began. Laps between QUEUED and SCHEDULED are all one wait."""
        self.running_since = next((at for at in starts if at >= self.queued_at), None)
        """When that wait ended in RUNNING, if it did."""

        end = self._own_end()
        self.phase = _ENDS[end.new] if end and self.being_deleted else self._phase_of_state()
        self.ended_at = ((end.at if end else 0) or self.last_event_at) if self.phase.ended else None

    @property
    def was_scheduled(self) -> bool:
        """Whether it ever left the queue, even if only to find no VMs."""
        states = [self._state, *(state for change in self._changes for state in (change.old, change.new))]
        return any(state in ("SCHEDULED", "RUNNING", "SUCCEEDED") for state in states)

    @cached_property
    def quoted_tasks(self) -> list[Task]:
        """The failed tasks that its events quote, oldest first."""
        return [replace(task, ended_at=at or None) for at, text in self.events if (task := quoted_task(text))]

    @property
    def named_tasks(self) -> list[Task]:
        """The failed task that its latest event quotes, if any, for when no task list is to be had."""
        if not self.quoted_tasks:
            return []
        task, start = self.quoted_tasks[-1], self.running_since
        ran = max((task.ended_at or 0) - start, 0) if self._has_one_task and start else 0
        return [replace(task, seconds=ran, last_seconds=ran)]

    def seconds_running(self, since: float, until: float) -> float:
        """How much of that period the job spent out of the queue."""
        changes = [change for change in self._changes if change.new == "RUNNING" or change.new.startswith(_WAITING)]
        changes.sort(key=lambda change: (change.at, change.new == "RUNNING"))  # those of one instant have no order
        spans = pairwise([*changes, _Change(until, "", "")])
        return sum(max(min(end.at, until) - max(start.at, since), 0) for start, end in spans if start.new == "RUNNING")

    def _phase_of_state(self) -> Phase:
        """A state that is not known here counts as running, the phase in which least is done to a job."""
        if self._state in _ENDS:
            return _ENDS[self._state]
        if self.being_deleted:
            return Phase.DELETING
        if self._state.startswith("CANCEL"):
            return Phase.CANCELLING
        if self._state.startswith(_WAITING) or (self._state == "STATE_UNSPECIFIED" and self.started_at is None):
            return Phase.QUEUED
        return Phase.RUNNING

    def _own_end(self) -> _Change | None:
        """The end that the job came to before anyone deleted it."""
        for change in self._changes:
            if change.old in _ENDS:
                return _Change(change.at, change.old, change.old)
            if change.old.startswith("DELET") or change.new.startswith("DELET"):
                break
            if change.new in _ENDS:
                return change
        return None


def _time(text: str | None) -> float:
    return datetime.fromisoformat(text).timestamp() if text else 0.0
