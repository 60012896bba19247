"""Whether Compute Engine accepts a shape on a given machine type, and what the shape becomes there."""

from msgspec.structs import replace

from rebatch.core.machines.catalogue import ATTACHED_GPUS, LOCAL_SSD_GB, NOT_ON_DEMAND_UP_TO, PLATFORM_MOST_CPUS, Family
from rebatch.core.machines.machine_types import BUILT_IN_GPUS, FAMILIES, PLATFORMS, Machine, family_of
from rebatch.core.model.shape import Disk, Shape

LOCAL_SSD = "local-ssd"


def place(shape: Shape, on: Machine) -> Shape | str:
    """The shape on that machine, or why it cannot go there.

    Tasks per VM fall until each gets what it asks for; GPUs and local SSDs rise to a number that the machine takes.
    """
    family = FAMILIES[on.family]
    if not (tasks := tasks_held(shape, on.cpus, on.memory_mib)):
        return "is too small"
    if (shape.spot or shape.left_spot) and not family.spot:  # a task that rebatch took off Spot may have to go back
        return "is not offered on Spot"
    if not takes_platform(shape, on, shape.min_cpu_platform):
        return f"does not take the CPU platform {shape.min_cpu_platform}"
    if (gpus := _gpus(shape, on)) is None:
        return f"cannot have {shape.gpus} {shape.gpu_type or 'GPU'}" if shape.gpus else "comes with GPUs"
    if (disks := _disks(shape, on)) is None:
        return f"cannot have {_local_ssds(shape) * LOCAL_SSD_GB} GB of local SSD"
    boot_disk_type = shape.boot_disk_type
    if on.family != family_of(shape.machine_type):  # a job's own family evidently takes its disks
        if refused := _refused_disk_type(shape, family):
            return f"does not take {refused} disks"
        if family.disks == "hyperdisk":
            boot_disk_type = boot_disk_type or "hyperdisk-balanced"
    # A reservation holds one kind of VM, and never a Spot one.
    other_vm = shape.machine_type not in ("", on.name) or gpus != shape.gpus
    placed = replace(
        shape,
        reservation="" if shape.spot or other_vm else shape.reservation,
        machine_type=on.name,
        tasks_per_vm=tasks,
        gpus=gpus,
        gpu_type=(shape.gpu_type or on.gpu_type) if gpus else "",
        disks=disks,
        boot_disk_type=boot_disk_type,
    )
    reserved = shape.provisioning == "RESERVATION_BOUND" and not other_vm  # it need not name its reservation
    # Judged by the GPUs that were asked for, or a task that needs one H100 would be given the VM that has eight.
    if placed.on_demand and not (reserved or shape.left_spot) and not sold_on_demand(placed.gpu_type, shape.gpus):
        return "is not sold on demand"
    return placed


def tasks_held(shape: Shape, cpus: int, memory_mib: int) -> int:
    return min(shape.tasks_per_vm, cpus * 1000 // max(shape.cpu_milli, 1), memory_mib // max(shape.memory_mib, 1))


def sold_on_demand(gpu_type: str, gpus: int) -> bool:
    return not 0 < gpus <= NOT_ON_DEMAND_UP_TO.get(gpu_type, 0)


def takes_platform(shape: Shape, on: Machine, platform: str) -> bool:
    platforms = FAMILIES[on.family].platforms
    if not platform or platform.lower() == "automatic":
        return True
    if on.shared_cpus:
        return False
    if platform not in PLATFORMS:  # newer than the catalogue: only the job's own pairing can be trusted
        return bool(platforms) and platform == shape.min_cpu_platform and on.family == family_of(shape.machine_type)
    return platform in platforms and on.cpus <= PLATFORM_MOST_CPUS.get((on.family, platform), on.cpus)


def _gpus(shape: Shape, on: Machine) -> int | None:
    if on.gpus:
        return on.gpus if 0 < shape.gpus <= on.gpus and shape.gpu_type in ("", on.gpu_type) else None
    if not shape.gpus:
        return 0
    if on.family != "n1" or on.shared_cpus:
        return None
    if shape.gpu_type not in ATTACHED_GPUS:
        unknown = shape.gpu_type and shape.gpu_type not in BUILT_IN_GPUS
        return shape.gpus if unknown and family_of(shape.machine_type) == "n1" else None
    caps = ATTACHED_GPUS[shape.gpu_type].caps
    count = min((count for count in caps if count >= shape.gpus), default=None)
    return count if count and on.cpus <= caps[count][0] and on.memory_mib <= caps[count][1] * 1024 else None


def _local_ssds(shape: Shape) -> int:
    return sum(max(1, -(-disk.size_gb // LOCAL_SSD_GB)) for disk in shape.disks if disk.type == LOCAL_SSD)


def _disks(shape: Shape, on: Machine) -> tuple[Disk, ...] | None:
    wanted = _local_ssds(shape)
    if not wanted:
        return shape.disks
    by_cpus = FAMILIES[on.family].local_ssds
    counts = by_cpus.get(max((least for least in by_cpus if least <= on.cpus), default=0), (on.local_ssds,))
    count = min((count for count in counts if count >= wanted), default=None)
    if count is None:
        return None
    largest = max((disk for disk in shape.disks if disk.type == LOCAL_SSD), key=lambda disk: disk.size_gb)
    grown = replace(largest, size_gb=largest.size_gb + (count - wanted) * LOCAL_SSD_GB)
    return tuple(grown if disk is largest else disk for disk in shape.disks)


def _refused_disk_type(shape: Shape, family: Family) -> str:
    types = [disk.type or "pd-standard" for disk in shape.disks if disk.type != LOCAL_SSD]  # Batch's default
    for kind in filter(None, (shape.boot_disk_type, *types)):
        hyperdisk = kind.startswith("hyperdisk")
        taken = {"pd": not hyperdisk, "both": hyperdisk or kind in ("pd-balanced", "pd-ssd"), "hyperdisk": hyperdisk}
        if not taken[family.disks]:
            return kind
    return ""
