"""What tasks were measured to use: one task's report, and the summary that the ledger keeps for each attempt."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from rebatch.core.model.indices import NONE, Indices

BOOT_DISK = "boot"
FULL_UNDER_MIB = 64


class DiskUse(Struct, frozen=True, gc=False):
    """A disk at its fullest."""

    mount: str
    used_mib: int
    free_mib: int
    full_before: bool = False
    """It was full when the task began, as a disk of reference data may be."""


class Report(Struct, frozen=True, kw_only=True, gc=False):
    """What the probe saw of the whole VM during one try of a task, the operating system included."""

    memory_mib: int
    """The peak."""
    cpu_milli: int
    """The mean."""
    kills: int = 0
    """How many processes the kernel killed for lack of memory."""
    shared: bool = False
    """Another task ran on the VM meanwhile, so nothing here can be put down to this one."""
    disks: tuple[DiskUse, ...] = ()

    @property
    def full_disk(self) -> DiskUse | None:
        """The disk that filled while the task ran, if one did."""
        filled = (disk for disk in self.disks if disk.free_mib < FULL_UNDER_MIB and not disk.full_before)
        return min(filled, key=lambda disk: disk.free_mib, default=None)


Levels = dict[int, Indices]
"""Tasks by an amount, which is rounded up to two digits so that they share few entries."""


class AttemptUse(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The reports of an attempt's tasks. Tasks that shared a VM count only in `shared_vm_mib`."""

    memory_mib: Levels = {}
    cpu_milli: Levels = {}
    disks_mib: dict[str, int] = {}
    """The most that was used of each disk, by BOOT_DISK or its device name."""
    killed: Indices = NONE
    """The tasks that had a process killed for lack of memory."""
    shared_vm_mib: int = 0
    """The highest peak of a VM that ran several tasks at once."""

    def with_reports(self, reports: Mapping[int, Report], disk_names: Mapping[str, str]) -> "AttemptUse":
        """`reports` are by task index, and `disk_names` by mount point."""
        own = {index: report for index, report in reports.items() if not report.shared}
        disks_mib = dict(self.disks_mib)
        for disk in (disk for report in own.values() for disk in report.disks):
            name = disk_names.get(disk.mount, BOOT_DISK)
            disks_mib[name] = max(disks_mib.get(name, 0), disk.used_mib)
        return AttemptUse(
            memory_mib=_with_amounts(self.memory_mib, {index: each.memory_mib for index, each in own.items()}),
            cpu_milli=_with_amounts(self.cpu_milli, {index: each.cpu_milli for index, each in own.items()}),
            disks_mib=disks_mib,
            killed=self.killed | Indices(index for index, each in own.items() if each.kills),
            shared_vm_mib=max([self.shared_vm_mib, *(each.memory_mib for each in reports.values() if each.shared)]),
        )


def counts_among(levels: Levels, tasks: Indices) -> dict[int, int]:
    """How many of these tasks are at each level that has any."""
    return {amount: count for amount, indices in levels.items() if (count := len(indices & tasks))}


def _with_amounts(levels: Levels, amounts: Mapping[int, int]) -> Levels:
    grouped = defaultdict(list)
    for index, amount in amounts.items():
        step = 10 ** max(len(str(amount)) - 2, 0)
        grouped[-(-amount // step) * step].append(index)
    return levels | {level: levels.get(level, NONE) | Indices(indices) for level, indices in grouped.items()}
