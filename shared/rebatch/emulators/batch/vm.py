"""A process group that stands for one task's VM, with a PID namespace where Linux allows one."""

import os
import signal
import subprocess
import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from rebatch.emulators.batch import wording
from rebatch.emulators.batch.pid_namespace import PidNamespace, Way
from rebatch.emulators.lifeline import group_leader

KILLED = 128 + signal.SIGKILL
_LINES_KEPT = 10_000
_LINE_BYTES = 8192
_TICKS_PER_SECOND = 100


class KernelFiles:
    """The files of /proc that rebatch's probe reads, as an emulated VM's own kernel would show them.

    `memory_scale` is how many real bytes stand for one of the VM's. Tasks that Batch packs together share `dev`.
    """

    def __init__(self, root: Path, dev: Path, memory_mib: int, cpus: int, memory_scale: float) -> None:
        self.root = root
        self._total_kib, self._cpus, self._memory_scale = memory_mib * 1024, cpus, memory_scale
        self._booted = time.monotonic()
        self._busy = 0
        if not root.exists():  # Batch's own retry finds it there
            (root / "proc").mkdir(parents=True)
            (root / "dev").symlink_to(dev)
        self._write("mounts", "")  # the host's disks are not the VM's
        self.update(resident_bytes=0, cpu_seconds=0, kills=0)

    def update(self, *, resident_bytes: int, cpu_seconds: float, kills: int) -> None:
        used_kib = min(max(round(resident_bytes / self._memory_scale / 1024), 1024), self._total_kib)
        self._busy = max(self._busy, round(cpu_seconds * _TICKS_PER_SECOND))
        idle = max(round((time.monotonic() - self._booted) * _TICKS_PER_SECOND * self._cpus) - self._busy, 0)
        each_cpu = "".join(f"cpu{number}\n" for number in range(self._cpus))
        self._write("meminfo", f"MemTotal: {self._total_kib} kB\nMemAvailable: {self._total_kib - used_kib} kB\n")
        self._write("stat", f"cpu {self._busy} 0 0 {idle} 0 0 0 0\n{each_cpu}")
        self._write("vmstat", f"oom_kill {kills}\n")

    def _write(self, name: str, text: str) -> None:
        new = self.root / "proc" / f"{name}.new"
        new.write_text(text, "utf-8")
        new.replace(new.with_suffix(""))


class Vm:
    """SIGUSR1 sent to the group is a preemption: the leader's death by it is the evidence."""

    def __init__(self, memory_mib: float, kernel: KernelFiles | None, isolation: Way | None) -> None:
        self.kernel = kernel
        self._isolation = isolation
        self._namespace: PidNamespace | None = None
        self._memory_bytes = memory_mib * 2**20
        self._killed: set[psutil.Process] = set()
        self._cpu_seconds: dict[psutil.Process, float] = {}
        self.members: list[psutil.Process] = []
        self._lines: deque[bytes] = deque(maxlen=_LINES_KEPT)
        self._fate: int | None = None
        self._lock = threading.Lock()
        self._children: list[subprocess.Popen[bytes]] = []
        self.older = set(psutil.pids())
        """The host's processes that were there before it, and so cannot be its own."""
        self._leader = group_leader()
        self.group = self._leader.pid
        self.helpers = {self.group}
        """The emulator's own processes in the group. Their memory is not the task's."""
        output, self._sink = os.pipe()
        self._reader = threading.Thread(target=self._read, args=(output,), name="batch-output", daemon=True)
        self._reader.start()

    def _read(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as output:
            for line in iter(partial(output.readline, _LINE_BYTES), b""):
                self._lines.append(line)

    def say(self, text: str) -> None:
        os.write(self._sink, f"{text}\n".encode())

    def take_lines(self, most: int) -> list[str]:
        """The oldest output that has not been taken yet."""
        with self._lock:
            lines = [self._lines.popleft() for _ in range(min(most, len(self._lines)))]
        return [line.decode(errors="replace").rstrip("\n") for line in lines]

    def spawn(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], *, isolated: bool
    ) -> "subprocess.Popen[bytes] | None":
        """None once the VM is gone. The commands that are `isolated` share the VM's namespace, if it can have one."""
        with self._lock:
            if any(child.returncode == -signal.SIGUSR1 for child in self._children):
                with suppress(subprocess.TimeoutExpired):  # The leader may be dying of the same signal.
                    self._leader.wait(timeout=1)
            if self._fate is not None or self._leader.poll() is not None:
                return None
            isolation = self._isolation if isolated else None
            # A namespace has no number for a group that was made outside it, but `kill` takes 0 for the caller's own.
            env = {**env, "BATCH_EMULATOR_VM": "0" if isolation else f"-{self.group}"}
            if isolation:
                self._namespace = self._namespace or PidNamespace(isolation, self.group)
                self.helpers.update(self._namespace.pids)
                command, env = self._namespace.enter(command, cwd, env), {}
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=self._sink,
                stderr=self._sink,
                process_group=self.group,
            )
            self._children.append(process)
            if isolation:
                self.helpers.add(process.pid)
            return process

    def preempted(self) -> bool:
        return self._leader.poll() == -signal.SIGUSR1

    def kill(self, fate: int) -> None:
        """The first fate stands; 0 is the ordinary end of a task."""
        with self._lock:
            if self._fate is not None:
                return
            self._fate = fate
            if fate:
                survey([self])
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.group, signal.SIGKILL)
            _kill_all(self.members)

    def shut_down(self) -> tuple[int, list[str]]:
        """Kill whatever is left. Returns the exit code that the VM's own end imposes, or 0, and the task's output."""
        self.kill(0)
        self._leader.communicate()
        for child in self._children:
            child.wait()
        if self._namespace:
            self._namespace.close()
        os.close(self._sink)
        self._reader.join(timeout=1)
        fate = wording.PREEMPTED if self.preempted() else self._fate or 0
        return fate, self.take_lines(_LINES_KEPT)

    def enforce_memory(self) -> None:
        """Over its memory, the VM loses its largest process, as Linux chooses. The others run on."""
        resident: dict[psutil.Process, int] = {}
        with self._lock:  # Until it has executed its program, a new child shows the emulator's memory as its own.
            if self._fate is not None:
                return
            for process in set(self.members) - self._killed:
                with suppress(psutil.Error):
                    resident[process] = process.memory_info().rss
                    if self.kernel:
                        self._cpu_seconds[process] = sum(process.cpu_times()[:2])
            total = sum(resident.values())
            victims = [max(resident, key=resident.__getitem__)] if total > self._memory_bytes else []
            self._killed.update(victims)
            if self.kernel:  # first, so that the count is there by the time that anything notices the death
                cpu_seconds = sum(self._cpu_seconds.values())
                self.kernel.update(resident_bytes=total, cpu_seconds=cpu_seconds, kills=len(self._killed))
            _kill_all(victims)


def survey(vms: Collection[Vm]) -> None:
    """Find each VM's members, in one pass over the newer processes: its group, and whatever descends from that."""
    groups: defaultdict[int, set[psutil.Process]] = defaultdict(set)
    children: defaultdict[int, set[psutil.Process]] = defaultdict(set)
    pids = set(psutil.pids())
    for vm in vms:
        vm.older &= pids  # the id of one that has ended may be given to a new one
    for pid in set().union(*(pids - vm.older for vm in vms)):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            groups[os.getpgid(pid)].add(process)
            children[process.ppid()].add(process)
    for vm in vms:
        found = groups[vm.group] | {process for process in vm.members if process.is_running()}
        newest = found
        while newest := {child for parent in newest for child in children[parent.pid]} - found:
            found |= newest
        vm.members = [process for process in found if process.pid not in vm.helpers]


def kill_tree(process: "subprocess.Popen[bytes]") -> None:
    with suppress(psutil.Error):
        root = psutil.Process(process.pid)
        _kill_all([root, *root.children(recursive=True)])


def _kill_all(processes: Collection[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
