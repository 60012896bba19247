"""Gives a first attempt less than its user asked for, and gives it all back."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.machines.machine_types import cpu_share_milli, memory_share_mib
from rebatch.core.machines.placing import LOCAL_SSD
from rebatch.core.model.shape import Asked, Disk, Shape
from rebatch.core.model.use import BOOT_DISK
from rebatch.core.policy import Profile
from rebatch.core.sizing.fit import fit, fit_in_new_region, resize
from rebatch.core.sizing.picking import NoFit, on_demand_usd

LEAST_BOOT_DISK_GB = 30
LEAST_DISK_GB = 10


class Enough(Struct, frozen=True, kw_only=True):
    """What suffices for a task, margins included."""

    memory_mib: int
    cpu_milli: int
    disks_gb: Mapping[str, int] = {}
    """By BOOT_DISK or the device name. A disk that is not here keeps its size."""


def shrunk(shape: Shape, enough: Enough, what: Collection[str], profile: Profile) -> Shape:
    """The fitted shape with less of `what` (memory, cpus, disk). It changes machine only for a cheaper one."""
    smaller = _with_smaller_disks(shape, enough.disks_gb) if "disk" in what else shape
    memory_mib = _amount(enough.memory_mib, shape.memory_mib, memory_share_mib(shape), lower="memory" in what)
    cpu_milli = _amount(enough.cpu_milli, shape.cpu_milli, cpu_share_milli(shape), lower="cpus" in what)
    if memory_mib < shape.memory_mib or cpu_milli < shape.cpu_milli:
        with suppress(NoFit):
            moved = resize(replace(smaller, memory_mib=memory_mib, cpu_milli=cpu_milli), profile, lowered=True)
            same_disks = (moved.boot_disk_type, moved.disks) == (smaller.boot_disk_type, smaller.disks)
            if same_disks and on_demand_usd(moved) < on_demand_usd(shape):
                return moved
    return smaller


def asked_in(shape: Shape) -> Asked:
    return Asked(*(getattr(shape, field) for field in Asked.__struct_fields__))


def is_shrunk(shape: Shape) -> bool:
    return shape.asked is not None and _at_least(shape, shape.asked) != shape


def restored(shape: Shape, profile: Profile) -> Shape:
    """A shrunk shape with all that was asked for, on the machine that it would have had if that still serves."""
    if not (asked := shape.asked):
        return shape
    whole = replace(_at_least(shape, asked), asked=None)
    original = replace(
        whole, machine_type=asked.machine_type, tasks_per_vm=asked.tasks_per_vm, boot_disk_type=asked.boot_disk_type
    )
    with suppress(NoFit):
        return fit_in_new_region(fit(original, profile), profile)
    return original  # It is what the user submitted, whatever the catalogue says.


def _amount(enough: int, request: int, share: int, *, lower: bool) -> int:
    """A task may have been using more than its request, up to its share of the VM, and keeps what it uses of that."""
    return min(enough, share) if lower else max(min(enough, share), request)


def _with_smaller_disks(shape: Shape, enough_gb: Mapping[str, int]) -> Shape:
    def size(name: str, size_gb: int, least_gb: int) -> int:
        return min(size_gb, max(enough_gb.get(name, size_gb), least_gb))

    def smaller(disk: Disk) -> Disk:
        return disk if disk.type == LOCAL_SSD else replace(disk, size_gb=size(disk.name, disk.size_gb, LEAST_DISK_GB))

    boot_gb = size(BOOT_DISK, shape.boot_disk_gb, LEAST_BOOT_DISK_GB)
    return replace(shape, boot_disk_gb=boot_gb, disks=tuple(map(smaller, shape.disks)))


def _at_least(shape: Shape, asked: Asked) -> Shape:
    sizes_gb = {disk.name: disk.size_gb for disk in asked.disks}
    return replace(
        shape,
        cpu_milli=max(shape.cpu_milli, asked.cpu_milli),
        memory_mib=max(shape.memory_mib, asked.memory_mib),
        boot_disk_gb=max(shape.boot_disk_gb, asked.boot_disk_gb),
        disks=tuple(replace(disk, size_gb=max(disk.size_gb, sizes_gb.get(disk.name, 0))) for disk in shape.disks),
    )
