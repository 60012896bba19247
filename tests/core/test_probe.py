"""The probe's shell text under real shells, against this machine's kernel and against prepared files."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from rebatch.core.build.shell.probe_script import REPORTER, ROOT, WATCHER
from rebatch.core.job.probe_report import PREFIX, parse_report
from rebatch.core.model.use import DiskUse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the probe reads Linux's /proc")

HOLD = "import sys; held = b'x' * ({mib} << 20); print(flush=True); sys.stdin.read()"


@pytest.fixture(params=["dash", "bash", "busybox"])
def vm(request, tmp_path):
    """A root with this machine's own /proc and /bin, and a /dev/shm that no other test shares."""
    if not (found := shutil.which(request.param)):
        assert not os.environ.get("REBATCH_REQUIRE_TOOLS"), f"{request.param} is not installed"
        pytest.skip(f"needs {request.param}")
    (tmp_path / "proc").symlink_to("/proc")
    (tmp_path / "bin").mkdir()
    for name in ("df", "sleep", "mkdir", "mv", "rm"):
        (tmp_path / "bin" / name).symlink_to(found if request.param == "busybox" else shutil.which(name))
    return Vm([found, "sh"] if request.param == "busybox" else [found], tmp_path)


class Vm:
    def __init__(self, shell, root):
        self.shell, self.root = shell, root

    def state(self, index, name):
        with suppress(OSError):
            return (self.root / f"dev/shm/rebatch-probe/job-{index}-0" / name).read_text()
        return ""

    def variables(self, index):
        ids = {"BATCH_JOB_UID": "job", "BATCH_TASK_INDEX": str(index), "BATCH_TASK_RETRY_ATTEMPT": "0"}
        return {ROOT: str(self.root), "PATH": "/nowhere", "IFS": "e", "BLOCK_SIZE": "1", "peak": "999999", **ids}

    @contextmanager
    def watching(self, index=0):
        command = [*self.shell, "-c", WATCHER]
        with subprocess.Popen(command, env=self.variables(index), start_new_session=True) as watcher:
            try:
                until(lambda: self.state(index, "peaks"))
                yield
            finally:
                os.killpg(watcher.pid, signal.SIGKILL)

    def report(self, index=0):
        done = subprocess.run([*self.shell, "-c", REPORTER], env=self.variables(index), capture_output=True, check=True)
        assert not done.stderr
        return parse_report(json.loads(done.stdout)["batch/custom/event"]) if done.stdout else None

    def prepare(self, **files):
        """Replaces /proc by these files, and `df` by the text of `df`."""
        if (self.root / "proc").is_symlink():
            for name in ("proc", "bin/df"):
                (self.root / name).unlink()
            (self.root / "proc").mkdir()
            (self.root / "bin/df").write_text(f'#!/bin/sh\necho "$@" >{self.root}/asked; /bin/cat {self.root}/proc/df')
            (self.root / "bin/df").chmod(0o755)
        for name, text in files.items():
            (self.root / "new").write_text(text)
            (self.root / "new").replace(self.root / "proc" / name)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_it_measures_this_machine(vm):
    holding = [sys.executable, "-S", "-c", HOLD.format(mib=64)]
    with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as task, vm.watching():
        task.stdout.readline()
        sum(range(5_000_000))
        report = vm.report()
    total_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    assert 64 <= report.memory_mib <= total_mib
    assert 0 < report.cpu_milli <= 1000 * os.cpu_count()
    assert not report.shared
    for disk in report.disks:
        assert disk.used_mib + disk.free_mib <= shutil.disk_usage(disk.mount).total >> 20
    assert not vm.state(0, "start")


@pytest.fixture
def small_cgroup(request):
    """A memory cgroup of 32 MiB, inside the test's own."""
    if not request.config.getoption("--cgroup"):
        pytest.skip("needs --cgroup: whatever supervises this machine may react to a real out-of-memory kill")
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in own:
        parent, limits = f"memory{own['memory']}", {"memory.limit_in_bytes": "32M", "memory.swappiness": "0"}
    else:
        parent, limits = f".{own.get('', '')}", {"memory.max": "32M", "memory.swap.max": "0"}
    group = Path("/sys/fs/cgroup", parent, f"rebatch-test-{uuid.uuid4().hex}")
    with ExitStack() as made:
        try:
            group.mkdir()
            made.callback(group.rmdir)
            for name, value in limits.items():
                (group / name).write_text(value)
        except OSError as error:
            pytest.skip(f"this machine allows no memory cgroup: {error}")
        yield group


def test_it_sees_the_kernel_kill_a_child_that_nobody_mentions(vm, small_cgroup):
    task = f'echo $$ >{small_cgroup}/cgroup.procs || exit 9; "$0" -S -c "$1"; exit 1'
    with vm.watching():
        command = ["sh", "-c", task, sys.executable, HOLD.format(mib=96)]
        assert subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode == 1
        assert vm.report().kills >= 1


def test_it_keeps_peaks_and_counts_from_its_own_start(vm):
    def memory(available_mib):
        return f"MemTotal: {8192 * 1024} kB\nMemFree: 1 kB\nMemAvailable: {available_mib * 1024} kB\n"

    def df(free_mib):
        return (
            "Filesystem 1024-blocks Used Available Capacity Mounted on\n"
            "/dev/sda1 31457280 10240000 20480000 33% /\n/dev/sda15 126678 11840 1 99% /boot/efi\n"
            f"/dev/sdb 10240000 {(10_000 - free_mib) * 1024} {free_mib * 1024} 50% /mnt/disks/work\n"
        )

    mounts = (
        "/dev/sda1 / ext4 rw,relatime 0 0\n/dev/sda1 /var/lib/docker ext4 rw 0 0\n/dev/sda15 /boot/efi vfat rw 0 0\n"
        "/dev/sdb /mnt/disks/work ext4 rw 0 0\n/dev/sdc /mnt/disks/reference ext4 ro 0 0\n"
        '10.0.0.2:/share /mnt/nfs nfs rw 0 0\nbucket /mnt/gcs fuse.gcsfuse rw 0 0\n/dev/sdd /mnt/"$(x) ext4 rw 0 0\n'
    )
    cpus = "cpu0 0\ncpu1 0\ncpu2 0\ncpu3 0\nintr 1\n"
    vm.prepare(meminfo=memory(8000), mounts=mounts, df=df(9000), vmstat="pgfault 5\noom_kill 7\n")
    vm.prepare(stat=f"cpu  9000 0 0 1000 0 0 0 0 0 0\n{cpus}")
    with vm.watching():
        vm.prepare(meminfo=memory(192), df=df(0))
        until(lambda: vm.state(0, "peaks").startswith("8000 ") and ":10000:0" in vm.state(0, "peaks"))
        vm.prepare(meminfo=memory(8000), df=df(9000), stat=f"cpu  9200 0 100 1500 0 0 0 0 0 0\n{cpus}")
        report = vm.report()
    assert (report.memory_mib, report.cpu_milli, report.kills) == (8000, 1500, 0)
    assert report.disks == (DiskUse("/", 10_000, 20_000), DiskUse("/mnt/disks/work", 10_000, 0))
    assert (vm.root / "asked").read_text() == "-Pk / /boot/efi /mnt/disks/work\n"


@pytest.mark.parametrize(("work_mib", "blamed"), [(9000, None), (10, "/mnt/work")])
def test_a_disk_that_was_full_before_the_task_began_is_not_blamed(vm, work_mib, blamed):
    def df(free_mib):
        return f"/dev/sdb 10240000 10240000 0 100% /mnt/reference\n/dev/sdc 10240000 1 {free_mib * 1024} 1% /mnt/work\n"

    mounts = "/dev/sdb /mnt/reference ext4 rw 0 0\n/dev/sdc /mnt/work ext4 rw 0 0\n"
    vm.prepare(meminfo="MemTotal: 9000 kB\nMemAvailable: 1 kB\n", mounts=mounts, df=df(9000), vmstat="", stat="")
    with vm.watching():
        vm.prepare(df=df(work_mib))
        report = vm.report()
    assert (report.full_disk and report.full_disk.mount) == blamed
    assert [disk.used_mib for disk in report.disks] == [10_000, 0]


def test_the_line_of_an_earlier_releases_probe_is_read():
    report = parse_report(f"{PREFIX}memory_mib=900 cpu_milli=5 kills=0 shared=0 /:9000:20000 /mnt/work:500:3")
    assert (report.memory_mib, report.full_disk) == (900, DiskUse("/mnt/work", 500, 3))


def test_tasks_that_overlap_say_so_and_those_that_take_turns_do_not(vm):
    with vm.watching(0):
        with vm.watching(1):
            assert vm.report(1).shared
        assert vm.report(0).shared
    with vm.watching(2):
        pass  # it is killed with no report, as after a time limit
    with vm.watching(3):
        assert not vm.report(3).shared


def test_without_its_watcher_the_reporter_says_nothing(vm):
    assert vm.report() is None


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "memory_mib=0 cpu_milli=1 kills=1 shared=0",
        "memory_mib=1 cpu_milli=-1 kills=1 shared=0",
        "memory_mib=\u0661 cpu_milli=1 kills=1 shared=0",
        f"memory_mib={'9' * 5000} cpu_milli=1 kills=1 shared=0",
        "memory_mib=1 cpu_milli=1 kills=1 shared=0 /<b>:1:1",
        "memory_mib=1 cpu_milli=1 kills=1 shared=0" + " /a:1:1" * 100_000,
    ],
    ids=lambda rest: rest[:45],
)
def test_other_text_is_no_report(rest):
    assert parse_report(PREFIX + rest) is None
