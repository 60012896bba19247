"""How jobs and tasks pass from state to state. The caller holds the emulator's lock, and gives the time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

from rebatch.emulators.batch import wording
from rebatch.emulators.batch.notifications import Outbox
from rebatch.emulators.batch.options import Execution, Unknowns, Wait
from rebatch.emulators.batch.state import ENDED, JobRecord
from rebatch.emulators.batch.timeline import Timeline

_QUEUE_LIMIT = 2 * 86400
_RUN_LIMIT = 14 * 86400
_LAP_SCHEDULED = 19 * 60
_LAP_QUEUED = 60
_MAX_PARALLELISM = 5000
_VM_LOST = (50002, 50004)


class Runner(Protocol):
    """Runs attempts, and reports their ends to `Lifecycle.finish`."""

    slots: float

    def start(self, job: JobRecord, run: Execution) -> None: ...

    def stop(self, run: Execution) -> None: ...

    def close(self) -> None: ...


class Lifecycle:
    def __init__(self, timeline: Timeline, outbox: Outbox, runner: Runner, unknowns: Unknowns) -> None:
        self.executions: list[Execution] = []
        self._timeline = timeline
        self._outbox = outbox
        self._runner = runner
        self._unknowns = unknowns
        self._busy = 0
        self._short_of_slots: dict[JobRecord, None] = {}
        self._dependents: dict[JobRecord, Callable[[], Wait]] = {}

    def submit(self, job: JobRecord, queue: Callable[[], Wait]) -> None:
        if self._unknowns.tasks_while_queued:
            job.create_tasks()
        if not job.waits_for:
            self._while_waiting(job, job.created, lambda at: self._wait(job, queue(), at))
            return
        self._dependents[job] = queue
        self._check_prerequisites(job, job.created)
        expire = partial(self._end, job, "FAILED", why=wording.QUEUE_LIMIT)
        self._timeline.add(job.created + _QUEUE_LIMIT, expire, lambda: job in self._dependents)

    def _check_prerequisites(self, job: JobRecord, at: float) -> None:
        """A job waits for others in QUEUED, with no event to say so. A prerequisite that was met stays met."""
        job.waits_for = {other: states for other, states in job.waits_for.items() if other.state not in states}
        if not job.waits_for:
            queue = self._dependents.pop(job)
            self._while_waiting(job, at, lambda at: self._wait(job, queue(), at))
        elif any(other.state in (*ENDED, "DELETION_IN_PROGRESS") for other in job.waits_for):
            del self._dependents[job]
            self._while_waiting(job, at, partial(self._end, job, "FAILED", why=wording.DEPENDENCY_UNMET))

    def _while_waiting(self, job: JobRecord, at: float, action: Callable[[float], object]) -> None:
        self._timeline.add(at, action, lambda: job.state in ("QUEUED", "SCHEDULED"))

    def _wait(self, job: JobRecord, wait: Wait, at: float) -> None:
        laps = wait.reason in ("stockout", "zero_quota")
        limit = math.inf if laps and self._unknowns.requeue_resets_queue_limit else _QUEUE_LIMIT - (at - job.created)
        until = at + min(wait.seconds, limit)
        if wait.seconds > limit:
            self._while_waiting(job, until, partial(self._end, job, "FAILED", why=wording.QUEUE_LIMIT))
        elif math.isfinite(until):
            self._while_waiting(job, until, partial(self._refuse, job, wait) if wait.fatal else partial(self._run, job))
        if laps:
            self._lap(job, wait, until, at)
        elif wait.reason == "busy_quota":
            cpus = math.ceil(job.group.task_spec.compute_resource.cpu_milli / 1000)
            job.add_event(at, "OPERATIONAL_INFO", wording.busy_quota(job.uid, cpus))

    def _lap(self, job: JobRecord, wait: Wait, until: float, at: float) -> None:
        """A job that gets no VM goes round: scheduled, refused by Compute Engine, queued again."""
        self._move(job, "SCHEDULED", at, announce=not job.events or self._unknowns.announce_requeues)
        if wait.reason == "stockout":
            text = wording.stockout(job.uid, job.location.project, job.zone)
        else:
            text = wording.zero_quota(job.uid, job.instance.machine_type, job.location.region)
        job.add_event(at, "OPERATIONAL_INFO", text)
        if at + _LAP_SCHEDULED + _LAP_QUEUED < until:
            self._while_waiting(job, at + _LAP_SCHEDULED, partial(self._requeue, job, wait, until))

    def _requeue(self, job: JobRecord, wait: Wait, until: float, at: float) -> None:
        self._move(job, "QUEUED", at, via="SCHEDULED_PENDING_QUEUED", announce=self._unknowns.announce_requeues)
        self._while_waiting(job, at + _LAP_QUEUED, partial(self._lap, job, wait, until))

    def _refuse(self, job: JobRecord, wait: Wait, at: float) -> None:
        self._move(job, "SCHEDULED", at)
        job.drop_tasks()
        job.add_event(at, "OPERATIONAL_INFO", wording.fatal(wait))
        job.ended = at
        self._move(job, "FAILED", at, via="SCHEDULED_PENDING_FAILED")

    def _run(self, job: JobRecord, at: float) -> None:
        self._move(job, "SCHEDULED", at)
        job.create_tasks()
        self._fill(job, at)

    def _fill(self, job: JobRecord, at: float) -> None:
        parallelism = min(job.group.parallelism, _MAX_PARALLELISM)
        while job.state in ("SCHEDULED", "RUNNING") and job.next_index < len(job.task_states):
            if len(job.running) >= parallelism:
                return
            if self._busy >= self._runner.slots:
                self._short_of_slots[job] = None
                return
            job.next_index += 1
            self._start(job, job.next_index - 1, 0, at)

    def _share_slots(self, at: float) -> None:
        while self._short_of_slots and self._busy < self._runner.slots:
            job = next(iter(self._short_of_slots))
            del self._short_of_slots[job]
            self._fill(job, at)

    def _start(self, job: JobRecord, index: int, attempt: int, at: float) -> None:
        if job.started is None:
            job.started = at
            self._move(job, "RUNNING", at)
            overrun = partial(self._end, job, "FAILED", why=wording.RUN_LIMIT)
            self._timeline.add(at + _RUN_LIMIT, overrun, lambda: job.state == "RUNNING")
        self._move_task(job, index, "ASSIGNED", at)
        self._move_task(job, index, "RUNNING", at)
        run = job.running[index] = Execution(job.name, job.uid, index, attempt, at)
        self.executions.append(run)
        self._busy += 1
        self._runner.start(job, run)

    def finish(self, job: JobRecord, run: Execution, exit_code: int, at: float) -> bool:
        """Ends an attempt, unless its job has stopped it already. Returns whether Batch itself runs the task again."""
        if job.running.get(run.index) is not run:
            return False
        self._release(job, run, at)
        run.exit_code = exit_code
        if exit_code in _VM_LOST and self._unknowns.lost_tasks_run_on:
            run.end = None
            job.lost.append(run)
        if job.state == "RUNNING" and job.retries(run, exit_code):
            job.move_task(run.index, "PENDING", at, exit_code)
            if self._unknowns.announce_native_retries:
                self._outbox.task_changed(job, run.index, "RUNNING", "FAILED", at)
            self._start(job, run.index, run.attempt + 1, at)
            return True
        event = job.move_task(run.index, "FAILED" if exit_code else "SUCCEEDED", at, exit_code)
        self._outbox.task_changed(job, run.index, event.old, event.new, at)
        if exit_code and not job.failure:
            job.failure = wording.task_failure(run.index, job.describe(run.index, event))
        self._go_on(job, at)
        return False

    def _go_on(self, job: JobRecord, at: float) -> None:
        all_ended = not job.running and job.next_index == len(job.task_states)
        if job.state == "RUNNING" and (all_ended or (job.failure and self._unknowns.failure_stops_siblings)):
            self._end(job, "FAILED" if job.failure else "SUCCEEDED", at, why=job.failure)
        else:
            self._share_slots(at)
            self._fill(job, at)

    def cancel(self, job: JobRecord, at: float, done_at: float) -> None:
        """Tasks that are running go on until `done_at`, and may yet end by themselves; no other starts."""
        self._move(job, "CANCELLATION_IN_PROGRESS", at)
        self._timeline.add(
            done_at, partial(self._end, job, "CANCELLED"), lambda: job.state == "CANCELLATION_IN_PROGRESS"
        )

    def delete(self, job: JobRecord, at: float, done_at: float, forget: Callable[[], object]) -> None:
        def vanish(at: float) -> None:
            self._stop_tasks(job, at)
            forget()
            self._share_slots(at)

        self._move(job, "DELETION_IN_PROGRESS", at)
        self._timeline.add(done_at, vanish, lambda: True)

    def _end(self, job: JobRecord, state: str, at: float, why: str = "") -> None:
        self._stop_tasks(job, at)
        job.ended = at
        self._move(job, state, at, why=why, announce=state != "CANCELLED" or self._unknowns.announce_cancelled)
        self._share_slots(at)

    def _stop_tasks(self, job: JobRecord, at: float) -> None:
        state = self._unknowns.stopped_task_state
        exit_code = self._unknowns.stopped_exit_code if state == "FAILED" else None
        for run in list(job.running.values()):
            self._runner.stop(run)
            self._release(job, run, at)
            if state != "RUNNING":
                self._move_task(job, run.index, state, at, exit_code)
        for index in range(job.next_index, len(job.task_states)):
            self._move_task(job, index, "UNEXECUTED", at)
        job.next_index = len(job.task_states)
        while job.lost:
            job.lost.pop().end = at

    def _release(self, job: JobRecord, run: Execution, at: float) -> None:
        del job.running[run.index]
        run.end = at
        self._busy -= 1

    def _move(
        self, job: JobRecord, new: str, at: float, *, why: str = "", via: str = "", announce: bool = True
    ) -> None:
        """`via` is one of Batch's hidden states, which show only in the text of events."""
        old = job.state
        if new == old:
            return
        if via:
            job.add_event(at, "STATUS_CHANGED", wording.job_change(job.numbered_name, old, via))
        job.add_event(at, "STATUS_CHANGED", wording.job_change(job.numbered_name, via or old, new, why))
        job.state = new
        if announce:
            self._outbox.job_changed(job, old, new, at)
        self._dependents.pop(job, None)
        for dependent in [each for each in self._dependents if job in each.waits_for]:
            self._check_prerequisites(dependent, at)

    def _move_task(self, job: JobRecord, index: int, new: str, at: float, exit_code: int | None = None) -> None:
        event = job.move_task(index, new, at, exit_code)
        self._outbox.task_changed(job, index, event.old, new, at)
