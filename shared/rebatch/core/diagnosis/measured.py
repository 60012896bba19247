"""What the probe's report says of a failure. It is the kernel's word, so it outranks whatever the program printed."""

from rebatch.core.diagnosis import patterns
from rebatch.core.job.disks import disk_names
from rebatch.core.job.view import Job
from rebatch.core.model.use import BOOT_DISK, Report
from rebatch.core.model.verdict import Cause, Verdict

_KILLED = "the kernel killed a process for lack of memory"
LOST_A_CHILD = Verdict(Cause.OUT_OF_MEMORY, f"exit code 0: {_KILLED}", 0)


def explains(report: Report | None, code: int | None) -> bool:
    """Whether the report shows why a task failed with this code. On a shared VM, a neighbour may be to blame."""
    if report is None or report.shared or code in patterns.BATCH_CODES:
        return False
    return bool(report.kills or (report.full_disk and code != patterns.SIGKILL))


def by_report(report: Report | None, code: int | None, job: Job, ending: str) -> Verdict | None:
    if report is None or not explains(report, code):
        return None
    lead = "" if code is None else f"{ending}: "
    if report.kills or not (disk := report.full_disk):
        return Verdict(Cause.OUT_OF_MEMORY, lead + _KILLED, code)
    evidence = f"{lead}the disk at {disk.mount} was measured to be full"
    return Verdict(Cause.DISK_FULL, evidence, code).with_ran_out(disk_names(job).get(disk.mount, BOOT_DISK))
