"""What ran out: the disk that filled, the heap that is fixed, the time limit that was hit."""

import posixpath
import re
from collections.abc import Sequence
from operator import itemgetter

from msgspec.structs import replace

from rebatch.core.diagnosis.evidence import wanted_mib
from rebatch.core.diagnosis.log_patterns import HEAP_FULL, HEAP_OPTION, SHARED_MEMORY_FIX
from rebatch.core.diagnosis.log_tail import Hit, search
from rebatch.core.engines import engine_of
from rebatch.core.job.disks import is_within, volume_holding
from rebatch.core.job.view import Job
from rebatch.core.model.use import BOOT_DISK
from rebatch.core.model.verdict import Cause, Memory, Verdict

_PATH = re.compile(r"(?<![\w/.:])/[^\s'\"`\u2018\u2019:,;()<>\[\]]+")
_SPEAKER = re.compile(r"^/[^\s:]{1,300}: (?:line )?\d+: ")
_IMAGE_STORE = re.compile(r"register layer|extract layer|/var/lib/(?:docker|containerd)")
_FIXED_HEAP = HEAP_OPTION + r"\d{1,15}[kmgt]?\b"
_COMPUTED_HEAP = HEAP_OPTION + r"""[\\"']*[$`{%]"""
_REACHED = 0.95  # a task's events and its limits do not start their clocks at quite the same moment


def with_what_ran_out(verdict: Verdict, job: Job, lines: list[str], details: Sequence[str] = ()) -> Verdict:
    """Adds which disk filled, from the lines that report it, and how much was wanted, from those or their `details`."""
    if verdict.cause not in (Cause.OUT_OF_MEMORY, Cause.DISK_FULL) or verdict.hopeless:
        return verdict
    verdict = replace(verdict, wanted_mib=max(map(wanted_mib, [*lines, *details]), default=0))
    return _with_full_disk(verdict, job, lines) if verdict.cause is Cause.DISK_FULL else verdict


def with_fixed_heap(verdict: Verdict, job: Job, position: int, whole_log: str, log_lines: list[str]) -> Verdict:
    """A full heap is hopeless if an option such as -Xmx4g keeps it the same size on any machine.

    The option is looked for in the job, and then in the log, which may echo a command that the job does not hold.
    """
    log = "\n".join(log_lines)
    if verdict.cause is not Cause.OUT_OF_MEMORY or verdict.hopeless or not search(HEAP_FULL, log):
        return verdict
    engine = engine_of(job)
    if by_engine := engine.sizes_heap(job, whole_log):
        fix = (
            f"{engine.name} writes the heap's size into the command, so a larger machine cannot help. Ask for more "
            f"memory, or for more with each of its own tries ({engine.own_retries})."
        )
        return replace(verdict, hopeless=True, fix=fix).with_ran_out(Memory.HEAP)
    commands = job.text_of_task(position) if by_engine is None else ""
    if search(_COMPUTED_HEAP, commands):
        return verdict
    option = search(_FIXED_HEAP, commands)
    if not option and (logged := fixed_heap_in(log_lines)):  # a fix holds no text of a log
        option = "A fixed -Xmx" if logged.words.lower().startswith("-x") else "A fixed --max-old-space-size"
    if not option:
        return verdict
    instead = ", or use -XX:MaxRAMPercentage=75 instead" if "-X" in option else ""
    way_on = "run the workflow again" if job.through_exec else "submit it with --continue"
    fix = f"{option} keeps the heap the same size on a larger machine: raise it{instead}, and {way_on}."
    return replace(verdict, hopeless=True, fix=fix).with_ran_out(Memory.HEAP)


def fixed_heap_in(log_lines: list[str]) -> Hit | None:
    return next((Hit(line, option) for line in log_lines if (option := search(_FIXED_HEAP, line))), None)


def _with_full_disk(verdict: Verdict, job: Job, lines: list[str]) -> Verdict:
    """Names the disk that filled, from the first of the lines that gives a path."""
    path = next(filter(None, map(written_path, lines)), "") or engine_of(job).working_folder(job) or "/"
    if is_within(path, "/dev/shm"):
        return replace(verdict, hopeless=True, fix=SHARED_MEMORY_FIX)
    volume = volume_holding(job, path)
    if volume and volume.outlives_job:
        fix = f"{volume.mount_path} is not a disk that is made for the job: free space on it, or enlarge it."
        return replace(verdict, hopeless=True, fix=fix).with_ran_out(volume.device)
    # A bucket cannot fill: what does is the boot disk, on which gcsfuse stages its writes.
    return verdict.with_ran_out(volume.device if volume and volume.device else BOOT_DISK)


def time_limit_hit(job: Job, ran_s: float) -> int | None:
    """The longest limit that the try reached, else the shortest: a runnable's position, or None for the task's."""
    whole = job.shape.time_limit_s
    limits: list[tuple[int, int | None]] = [(whole, None)] if whole else []
    for position, timeout in enumerate(job.shape.timeouts_s):
        if timeout and (not whole or timeout < whole):
            limits.append((timeout, position))
    reached = [limit for limit in limits if limit[0] * _REACHED <= ran_s]
    return (max(reached, key=itemgetter(0)) if reached else min(limits, key=itemgetter(0), default=(0, None)))[1]


def written_path(line: str) -> str:
    """The last path, since a copy names its source first. A path inside an image's layer is not on any mount."""
    if _IMAGE_STORE.search(line):
        return "/"
    paths = _PATH.findall(_SPEAKER.sub("", line))
    return posixpath.normpath(paths[-1]) if paths else ""
