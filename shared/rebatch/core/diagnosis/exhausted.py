"""What ran out: the disk that filled, the heap that is fixed, the time limit that was hit, the quota in the way."""

import json
import posixpath
import re
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from rebatch.core.batch.cromwell import working_folder
from rebatch.core.batch.fields import instance_policy
from rebatch.core.batch.status import Job, runnables_of, seconds_of, task_spec_of, task_variables
from rebatch.core.diagnosis.amounts import wanted_mib
from rebatch.core.diagnosis.evidence import Hit
from rebatch.core.diagnosis.log_patterns import HEAP_FULL, HEAP_OPTION, SHARED_MEMORY_FIX
from rebatch.core.diagnosis.log_tail import search
from rebatch.core.model.use import BOOT_DISK
from rebatch.core.model.verdict import Cause, Memory, Verdict

_PATH = re.compile(r"(?<![\w/.:])/[^\s'\"`\u2018\u2019:,;()<>\[\]]+")
_SPEAKER = re.compile(r"^/[^\s:]{1,300}: (?:line )?\d+: ")
_BIND_OPTION = re.compile(r"(?:^|\s)(?:-v|--volume)[ =]['\"]?([^\s'\"]+)")
_IMAGE_STORE = re.compile(r"register layer|extract layer|/var/lib/(?:docker|containerd)")
_FIXED_HEAP = HEAP_OPTION + r"\d{1,15}[kmgt]?\b"
_COMPUTED_HEAP = HEAP_OPTION + r"""[\\"']*[$`{%]"""
_VCPUS = re.compile(r"(?:standard|highcpu|[a-z]{4,5}mem|custom)-([0-9]{1,4})\b")
_DISK_QUOTAS = {"SSD_TOTAL_GB": ("pd-ssd", "pd-balanced"), "DISKS_TOTAL_GB": ("pd-standard",)}
_REACHED = 0.95  # a task's events and its limits do not start their clocks at quite the same moment


def with_what_ran_out(verdict: Verdict, job: Job, lines: list[str], details: Sequence[str] = ()) -> Verdict:
    """Adds which disk filled, from the lines that report it, and how much was wanted, from those or their `details`."""
    if verdict.cause not in (Cause.OUT_OF_MEMORY, Cause.DISK_FULL) or verdict.hopeless:
        return verdict
    verdict = replace(verdict, wanted_mib=max(map(wanted_mib, [*lines, *details]), default=0))
    return _with_full_disk(verdict, job, lines) if verdict.cause is Cause.DISK_FULL else verdict


def with_fixed_heap(verdict: Verdict, job: Job, position: int, log_lines: list[str]) -> Verdict:
    """A full heap is hopeless if an option such as -Xmx4g keeps it the same size on any machine.

    The option is looked for in the job, and then in the log, which may echo a command that the job does not hold.
    """
    log = "\n".join(log_lines)
    if verdict.cause is not Cause.OUT_OF_MEMORY or verdict.hopeless or not search(HEAP_FULL, log):
        return verdict
    commands = json.dumps([runnables_of(job), task_variables(job, position)])
    if search(_COMPUTED_HEAP, commands):
        return verdict
    option = search(_FIXED_HEAP, commands)
    if not option and (logged := fixed_heap_in(log_lines)):  # a fix holds no text of a log
        option = "A fixed -Xmx" if logged.words.lower().startswith("-x") else "A fixed --max-old-space-size"
    if not option:
        return verdict
    instead = ", or use -XX:MaxRAMPercentage=75 instead" if "-X" in option else ""
    fix = f"{option} keeps the heap the same size on a larger machine: raise it{instead}, and submit the job again."
    return replace(verdict, hopeless=True, fix=fix).with_ran_out(Memory.HEAP)


def fixed_heap_in(log_lines: list[str]) -> Hit | None:
    return next((Hit(line, option) for line in log_lines if (option := search(_FIXED_HEAP, line))), None)


def _with_full_disk(verdict: Verdict, job: Job, lines: list[str]) -> Verdict:
    """Names the disk that filled, from the first of the lines that gives a path."""
    path = next(filter(None, map(_written_path, lines)), working_folder(job) or "/")
    if _within(path, "/dev/shm"):
        return replace(verdict, hopeless=True, fix=SHARED_MEMORY_FIX)
    path = _on_host(path, job)
    volumes = [each for each in task_spec_of(job).get("volumes", ()) if _within(path, each.get("mountPath", ""))]
    volume: dict[str, Any] = max(volumes, key=lambda each: len(each["mountPath"]), default={})
    device = volume.get("deviceName", "")
    disks = instance_policy(job).get("disks", ())
    if "nfs" in volume or any(disk.get("deviceName") == device and "existingDisk" in disk for disk in disks):
        fix = f"{volume.get('mountPath')} is not a disk that is made for the job: free space on it, or enlarge it."
        return replace(verdict, hopeless=True, fix=fix).with_ran_out(device)
    # A bucket cannot fill: what does is the boot disk, on which gcsfuse stages its writes.
    return verdict.with_ran_out(device or BOOT_DISK)


def time_limit_hit(job: Job, ran_s: float) -> int | None:
    """The longest limit that the try reached, else the shortest: a runnable's position, or None for the task's."""
    spec = task_spec_of(job)
    whole = seconds_of(spec.get("maxRunDuration"))
    limits: list[tuple[float, int | None]] = [(whole, None)] if whole else []
    for position, runnable in enumerate(runnables_of(job)):
        timeout = seconds_of(runnable.get("timeout"))
        if timeout and (not whole or timeout < whole):
            limits.append((timeout, position))
    reached = [limit for limit in limits if limit[0] * _REACHED <= ran_s]
    return (max(reached, key=itemgetter(0)) if reached else min(limits, key=itemgetter(0), default=(0, None)))[1]


def one_vm_wants(job: Job, quota: str) -> float:
    """The least that one VM takes of a quota; 0 where the job does not tell."""
    policy = instance_policy(job)
    if "CPUS" in quota:
        named = _VCPUS.search(policy.get("machineType", ""))
        return int(named[1]) if named else int(task_spec_of(job).get("computeResource", {}).get("cpuMilli", 0)) / 1000
    if "GPUS" in quota:
        return sum(int(accelerator.get("count", 0)) for accelerator in policy.get("accelerators", ()))
    disks = [policy.get("bootDisk", {}), *(disk.get("newDisk", {}) for disk in policy.get("disks", ()))]
    return sum(int(disk.get("sizeGb", 0)) for disk in disks if disk.get("type") in _DISK_QUOTAS.get(quota, ()))


def _written_path(line: str) -> str:
    """The last path, since a copy names its source first. A path inside an image's layer is not on any mount."""
    if _IMAGE_STORE.search(line):
        return "/"
    paths = _PATH.findall(_SPEAKER.sub("", line))
    return posixpath.normpath(paths[-1]) if paths else ""


def _on_host(path: str, job: Job) -> str:
    """Where on the VM a path in a container is."""
    runnables = [each for each in runnables_of(job) if "barrier" not in each]
    containers = [each["container"] for each in runnables if "container" in each]
    binds = [
        bind.split(":")
        for container in containers
        for bind in (*container.get("volumes", ()), *_BIND_OPTION.findall(container.get("options", "")))
    ]
    if holding := [bind for bind in binds if len(bind) > 1 and _within(path, bind[1])]:
        host, inside, *_ = max(holding, key=lambda bind: len(bind[1]))
        return str(host.rstrip("/") + path.removeprefix(inside.rstrip("/")))
    # A container that lists volumes of its own does not see the task's.
    sealed = runnables and all(each.get("container", {}).get("volumes") for each in runnables)
    return "/" if sealed else path


def _within(path: str, folder: str) -> bool:
    return bool(folder) and f"{path}/".startswith(folder.rstrip("/") + "/")
