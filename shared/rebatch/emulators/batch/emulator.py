"""The emulator as its owner sees it: one lock and one clock around the registry, the lifecycle and a runner."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import flask
import grpc
from google.api_core.exceptions import FailedPrecondition
from google.cloud import batch_v1

from rebatch.emulators.batch import admission, machines, rest, wording
from rebatch.emulators.batch.lifecycle import Lifecycle, Runner
from rebatch.emulators.batch.notifications import Outbox
from rebatch.emulators.batch.options import Execution, TaskEnd, Unknowns, Wait
from rebatch.emulators.batch.real import RealRunner
from rebatch.emulators.batch.registry import Registry
from rebatch.emulators.batch.rpc import Rpc
from rebatch.emulators.batch.runnables import Host
from rebatch.emulators.batch.scripted import ScriptedRunner
from rebatch.emulators.batch.state import ENDED, CustomEvent, JobRecord
from rebatch.emulators.batch.timeline import Timeline
from rebatch.emulators.registry import ImageRegistry
from rebatch.emulators.wire import Faults, Publish


class Batch:
    """A local Batch service.

    `concurrency`, `task_env`, `disks_in` and `images` apply to real tasks, which are killed when they pass
    `memory_scale` times their memory. `stop_seconds` is how long a cancel or a delete is in progress.
    While the attribute `serves_v1alpha` is false, every call to that version is answered with UNIMPLEMENTED.
    """

    def __init__(
        self,
        *,
        clock: Callable[[], float] = time.time,
        publish: Publish = lambda topic, data, attributes: None,
        log: Callable[[str, str, dict[str, str], str], object] = lambda project, log_id, labels, text: None,
        unknowns: Unknowns | None = None,
        execute: bool = False,
        concurrency: int = 16,
        task_env: Mapping[str, str] | None = None,
        disks_in: Path | None = None,
        images: ImageRegistry | None = None,
        memory_scale: float = 1,
        stop_seconds: float = 1.0,
    ) -> None:
        self.script: Callable[[batch_v1.Job, int], TaskEnd] = lambda job, index: TaskEnd()
        self.queue: Callable[[batch_v1.Job], Wait] = lambda job: Wait()
        self.faults = Faults()
        self.serves_v1alpha = True
        self.unknowns = unknowns = unknowns or Unknowns()
        self.clock = clock
        self._log = log
        self._stop_seconds = stop_seconds
        self._lock = threading.RLock()
        self._depth = 0
        self._registry = Registry(unknowns)
        self._timeline = Timeline()
        self._outbox = Outbox(publish)
        self._runner: Runner
        if execute:
            host = Host(concurrency, task_env or {}, disks_in, images or ImageRegistry(), memory_scale, unknowns)
            self._runner = RealRunner(host, self._write_log, self._finish_now, self.advance)
        else:
            self._runner = ScriptedRunner(
                self._timeline,
                lambda job, index: self.script(job, index),
                self._write_log,
                lambda *end: self._lifecycle.finish(*end),
            )
        self._lifecycle = Lifecycle(self._timeline, self._outbox, self._runner, unknowns)
        self._rpc = Rpc(self, self._registry, self._locked)

    @property
    def executions(self) -> list[Execution]:
        """Every attempt that has started, in order, including those of deleted jobs."""
        return self._lifecycle.executions

    def advance(self) -> None:
        """Bring every job up to the clock's time, and send the notifications."""
        with self._locked():
            self._timeline.run_until(self.clock())

    def next_event_at(self) -> float | None:
        with self._locked():
            return self._timeline.next_at()

    def jobs(self) -> list[batch_v1.Job]:
        """Copies of the jobs that exist, oldest first."""
        with self._locked():
            return [job.to_job() for job in self._registry]

    def job(self, name: str) -> batch_v1.Job:
        with self._locked():
            return self._registry.find(name).to_job()

    def create(self, parent: str, job_id: str, job: batch_v1.Job, request_id: str = "") -> batch_v1.Job:
        admission.check_request_id(request_id)
        with self._changing() as now:
            record = self._registry.made_by(parent, request_id, now)
            if not record:
                record = self._registry.add(parent, job_id, batch_v1.Job.pb(job), request_id, now)
                self._lifecycle.submit(record, lambda: self._wait_of(record))
            return record.to_job()

    def _wait_of(self, job: JobRecord) -> Wait:
        if fault := machines.not_sold(job.spec, job.location.region):
            return Wait(fatal=fault, code="CODE_MACHINE_TYPE_NOT_FOUND")
        return self.queue(batch_v1.Job.wrap(job.spec))

    def cancel(self, name: str) -> None:
        with self._changing() as now:
            job = self._registry.find(name)
            if job.state in ("QUEUED", "SCHEDULED", "RUNNING"):
                self._lifecycle.cancel(job, now, now + self._stop_seconds)
            elif job.state in (*ENDED, "DELETION_IN_PROGRESS") and self.unknowns.refuse_cancel_of_ended:
                raise FailedPrecondition(f"job {name} cannot be cancelled in state {job.state}")

    def delete(self, name: str) -> None:
        with self._changing() as now:
            job = self._registry.find(name)
            if job.state != "DELETION_IN_PROGRESS":
                self._lifecycle.delete(job, now, now + self._stop_seconds, partial(self._registry.remove, job))

    def preempt(self, job_name: str, index: int) -> None:
        """Take a running task's VM away."""
        with self._changing() as now:
            job = self._registry.find(job_name)
            if index not in job.running:
                raise FailedPrecondition(f"task {index} of {job_name} is not running")
            self._runner.stop(job.running[index])
            self._lifecycle.finish(job, job.running[index], wording.PREEMPTED, now)

    def grpc_handler(self) -> grpc.GenericRpcHandler:
        return self._rpc

    def rest_app(self) -> flask.Flask:
        return rest.app(self._rpc.methods_of, self.faults)

    def close(self) -> None:
        """Kill every real task, and remove its directory."""
        self._runner.close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                outermost = not self._depth
        if outermost:
            self._outbox.send()

    @contextmanager
    def _changing(self) -> Iterator[float]:
        """Gives the time of a change, after running what was due before it: history stays in order."""
        with self._locked():
            now = self.clock()
            if self._depth == 1:
                self._timeline.run_until(math.nextafter(now, -math.inf))
            yield now

    def _finish_now(self, job: JobRecord, run: Execution, exit_code: int) -> bool:
        with self._changing() as now:
            return self._lifecycle.finish(job, run, exit_code, now)

    def _write_log(self, job: JobRecord, index: int, lines: Iterable[str], at: float | None = None) -> None:
        if job.keeps_logs:
            for line in lines:
                if (text := wording.custom_event(line)) is not None:
                    with self._lock:
                        job.custom_events[index].append(CustomEvent(at or self.clock(), text))
                labels = {"job_uid": job.uid, "task_id": job.task_uid(index)}
                self._log(job.location.project, "batch_task_logs", labels, line)
