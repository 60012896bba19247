"""What an attempt's tasks were measured to use, beside what they asked for."""

from msgspec import Struct

from rebatch.core.model.attempt import Attempt
from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.core.model.shared_stats import percentile
from rebatch.core.model.use import BOOT_DISK, counts_among
from rebatch.core.units import format_mib


class Measure(Struct, frozen=True):
    """One resource, over the tasks that were measured."""

    asked: float
    median: float
    most: float


class DiskView(Struct, frozen=True):
    name: str
    size_gb: int
    used_mib: int


class UseView(Struct, frozen=True, kw_only=True):
    tasks: int
    """How many were measured, alone on their VM."""
    memory_mib: Measure | None = None
    cpus: Measure | None = None
    disks: list[DiskView] = []
    summary: str


def use_view(attempt: Attempt, only: Indices) -> UseView | None:
    """None if nothing was measured."""
    use, shape = attempt.use, attempt.shape
    memory_counts, cpu_counts = (counts_among(levels, only) for levels in (use.memory_mib, use.cpu_milli))
    if not memory_counts:
        shared = f"a VM that tasks shared used up to {format_mib(use.shared_vm_mib)}; their own parts are not known"
        return UseView(tasks=0, summary=shared) if use.shared_vm_mib else None
    memory = Measure(shape.memory_mib, percentile(memory_counts, 0.5), max(memory_counts))
    cpus = Measure(shape.cpu_milli / 1000, percentile(cpu_counts, 0.5) / 1000, max(cpu_counts) / 1000)
    sizes_gb = {BOOT_DISK: shape.boot_disk_gb} | {disk.name: disk.size_gb for disk in shape.disks}
    disks = [DiskView(name, sizes_gb[name], mib) for name, mib in use.disks_mib.items() if name in sizes_gb]
    parts = [
        f"memory {_range(format_mib(memory.median), format_mib(memory.most))} of {format_mib(memory.asked)}",
        f"vCPUs {_range(f'{cpus.median:g}', f'{cpus.most:g}')} of {cpus.asked:g}",
        *(f"disk {disk.name} {format_mib(disk.used_mib)} of {disk.size_gb} GB" for disk in disks),
    ]
    return UseView(
        tasks=sum(memory_counts.values()), memory_mib=memory, cpus=cpus, disks=disks, summary=", ".join(parts)
    )


def latest_use(run: Run) -> tuple[dict[int, int], dict[int, float]]:
    """By task, the peak memory in MiB and the mean vCPUs of its latest attempt, if that was measured."""
    memory_mib: dict[int, int] = {}
    cpus: dict[int, float] = {}
    rest = run.all_tasks
    for attempt in reversed(run.attempts):
        memory_mib |= {index: mib for mib, tasks in attempt.use.memory_mib.items() for index in tasks & rest}
        cpus |= {index: milli / 1000 for milli, tasks in attempt.use.cpu_milli.items() for index in tasks & rest}
        rest -= attempt.indices
    return memory_mib, cpus


def _range(median: str, most: str) -> str:
    return most if median == most else f"{median} (median) to {most}"
