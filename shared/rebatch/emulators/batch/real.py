"""Tasks that really run: a thread for each attempt, and one that keeps time and watches memory."""

import logging
import math
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from rebatch.core.build.shell.probe_script import WATCHER
from rebatch.emulators.batch import pid_namespace, wording
from rebatch.emulators.batch.options import Execution
from rebatch.emulators.batch.runnables import Host, Runnables
from rebatch.emulators.batch.state import JobRecord
from rebatch.emulators.batch.vm import KILLED, KernelFiles, Vm, survey

_TICK_SECONDS = 0.1
_LINES_A_TICK = 100  # the rest wait for the task's end, so that a flood cannot fill the memory
_UNKNOWN_FAILURE = 50000
_logger = logging.getLogger(__name__)


class _Slot:
    """A started attempt. It can be killed before its thread has made its VM."""

    def __init__(self, log: Callable[[Iterable[str]], None]) -> None:
        self.log = log
        self.vm: Vm | None = None
        self._fate = 0
        self._lock = threading.Lock()

    def boot(self, memory_mib: float, kernel: KernelFiles | None, isolation: pid_namespace.Way | None) -> Vm:
        with self._lock:
            self.vm = Vm(memory_mib, kernel, isolation)
            if self._fate:
                self.vm.kill(self._fate)
            return self.vm

    def kill(self, fate: int) -> None:
        with self._lock:
            self._fate = self._fate or fate
            if self.vm:
                self.vm.kill(fate)


class RealRunner:
    def __init__(
        self,
        host: Host,
        log: Callable[[JobRecord, int, Iterable[str]], None],
        finish: Callable[[JobRecord, Execution, int], bool],
        advance: Callable[[], None],
    ) -> None:
        self.slots: float = host.concurrency
        self._host = host
        self._isolation = pid_namespace.allowed_way()
        self._log, self._finish, self._advance = log, finish, advance
        self._lock = threading.Lock()
        self._logging = threading.Lock()  # keeps a task's lines in order
        self._closing = threading.Event()
        self._live: dict[tuple[str, int, int], _Slot] = {}
        self._threads: list[threading.Thread] = []
        self._disks: dict[tuple[str, int], tempfile.TemporaryDirectory[str]] = {}
        self._spawn(self._watch)

    def start(self, job: JobRecord, run: Execution) -> None:
        with self._lock:
            if not self._closing.is_set():
                self._live[_key(run)] = _Slot(partial(self._log, job, run.index))
                self._spawn(self._work, job, run)

    def stop(self, run: Execution) -> None:
        if slot := self._live.get(_key(run)):
            slot.kill(KILLED)

    def close(self) -> None:
        with self._lock:
            self._closing.set()
            slots = list(self._live.values())
        for slot in slots:
            slot.kill(KILLED)
        for thread in self._threads:
            thread.join()
        while self._disks:
            self._disks.popitem()[1].cleanup()

    def _spawn(self, target: Callable[..., None], *args: object) -> None:
        thread = threading.Thread(target=target, args=args, name="batch-emulator", daemon=True)
        self._threads = [*(other for other in self._threads if other.is_alive()), thread]
        thread.start()

    def _work(self, job: JobRecord, run: Execution) -> None:
        try:
            exit_code = self._execute(job, run)
        except Exception:
            _logger.exception("Could not run task %d of %s", run.index, job.name)
            exit_code = _UNKNOWN_FAILURE
        with self._lock:
            del self._live[_key(run)]
        # Batch's own retry finds the disk as this attempt left it.
        retried = not self._closing.is_set() and self._finish(job, run, exit_code)
        if not retried and (disk := self._disks.pop((job.uid, run.index), None)):
            disk.cleanup()

    def _execute(self, job: JobRecord, run: Execution) -> int:
        disk, spec, kernel = self._folder(job.uid, run.index), job.group.task_spec, None
        (disk / "tmp").mkdir(exist_ok=True)
        memory_mib, cpus = spec.compute_resource.memory_mib, math.ceil(spec.compute_resource.cpu_milli / 1000)
        if spec.runnables[0].script.text == WATCHER:
            dev = self._folder(f"{job.uid} VM", run.index // job.instance.task_pack)
            kernel = KernelFiles(disk / "kernel", dev, memory_mib, cpus, self._host.memory_scale)
        vm = self._live[_key(run)].boot(memory_mib * self._host.memory_scale, kernel, self._isolation)
        try:
            exit_code = Runnables(job, run, vm, disk, self._host).execute()
        finally:
            fate, lines = vm.shut_down()
            shutil.rmtree(disk / "tmp", ignore_errors=True)
        with self._logging:
            self._log(job, run.index, lines)
        return fate or exit_code

    def _folder(self, owner: str, number: int) -> Path:
        with self._lock:
            if (owner, number) not in self._disks:
                self._disks[owner, number] = tempfile.TemporaryDirectory(
                    prefix="rebatch-task-", dir=self._host.disks_in, ignore_cleanup_errors=True
                )
            return Path(self._disks[owner, number].name)

    def _watch(self) -> None:
        while not self._closing.wait(_TICK_SECONDS):
            try:
                self._advance()
                self._check_vms()
            except Exception:
                _logger.exception("The Batch emulator missed a tick")

    def _check_vms(self) -> None:
        with self._lock:
            vms = {slot.vm: slot.log for slot in self._live.values() if slot.vm}
        if vms:
            survey(vms)
        for vm, log in vms.items():
            with self._logging:
                log(vm.take_lines(_LINES_A_TICK))
            if vm.preempted():
                vm.kill(wording.PREEMPTED)
            else:
                vm.enforce_memory()


def _key(run: Execution) -> tuple[str, int, int]:
    return run.uid, run.index, run.attempt
