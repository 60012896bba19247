"""Shapes, and the differences between them, in words for people."""

from collections.abc import Iterator
from itertools import zip_longest

from rebatch.core.machines.machine_types import cpu_share_milli, memory_share_mib
from rebatch.core.model.shape import Shape
from rebatch.core.policy import Step
from rebatch.core.units import format_duration, format_mib

_MODELS = {"STANDARD": "on demand", "SPOT": "Spot", "PREEMPTIBLE": "preemptible", "FLEX_START": "flex-start"}
_WORDED = {"machine_type", "cpu_milli", "memory_mib", "boot_disk_gb", "time_limit_s", "gpus", "gpu_type"}
_PLAIN_STEP_FIELDS = sorted({*Step.__struct_fields__} & {*Shape.__struct_fields__} - _WORDED)
"""What a step can set and `_compared` has no words for is shown under the field's own name."""


def changes(before: Shape, after: Shape) -> list[str]:
    """One short phrase for each difference, the likeliest remedy first."""
    return [f"{label} {old} → {new}".lstrip() for label, old, new in _compared(before, after) if old != new]


def describe(shape: Shape) -> str:
    parts = (
        _template(shape) if shape.template else shape.machine_type,
        f"{_cpus(shape.cpu_milli)} vCPU",
        format_mib(shape.memory_mib),
        _gpus(shape) if shape.gpus else "",
        f"{shape.tasks_per_vm} tasks per VM" if shape.tasks_per_vm > 1 else "",
        "" if shape.template else _model(shape),
        shape.site or shape.region,
    )
    return ", ".join(filter(None, parts))


def _compared(before: Shape, after: Shape) -> Iterator[tuple[str, str, str]]:
    had_mib = _had(before.memory_mib, memory_share_mib(before), after.memory_mib)
    yield "memory", format_mib(had_mib), format_mib(after.memory_mib)
    yield "vCPUs", _cpus(_had(before.cpu_milli, cpu_share_milli(before), after.cpu_milli)), _cpus(after.cpu_milli)
    yield "", _model(before), _model(after)
    yield "boot disk", f"{before.boot_disk_gb} GB", f"{after.boot_disk_gb} GB"
    old_disks, new_disks = ({disk.name: f"{disk.size_gb} GB" for disk in shape.disks} for shape in (before, after))
    for name in old_disks | new_disks:
        yield f"disk {name}", old_disks.get(name, "none"), new_disks.get(name, "none")
    yield "time limit", _limit(before.time_limit_s), _limit(after.time_limit_s)
    for position, (old, new) in enumerate(zip_longest(before.timeouts_s, after.timeouts_s, fillvalue=0)):
        yield f"runnable {position} timeout", _limit(old), _limit(new)
    yield "GPUs", _gpus(before), _gpus(after)
    yield "", before.machine_type or "any machine", after.machine_type or "any machine"
    yield "", _template(before), _template(after)
    yield "reservation", before.reservation or "none", after.reservation or "none"
    if before.flexibility == "kept" and after.flexibility == "dropped":
        yield "machine types", "any of the job's list", after.machine_type
    yield "tasks per VM", str(before.tasks_per_vm), str(after.tasks_per_vm)
    yield "boot disk type", before.boot_disk_type or "default", after.boot_disk_type or "default"
    yield "CPU platform", before.min_cpu_platform or "any", after.min_cpu_platform or "any"
    yield "site", before.site or "none", after.site or "none"
    yield "region", before.region or "none", after.region or "none"
    yield "zones", ", ".join(before.zones) or "any", ", ".join(after.zones) or "any"
    yield "network", before.network or "default", after.network or "default"
    yield "subnetwork", before.subnetwork or "default", after.subnetwork or "default"
    yield "image version", before.image_version or "original", after.image_version or "original"
    for field in _PLAIN_STEP_FIELDS:
        yield field.replace("_", " "), str(getattr(before, field) or "none"), str(getattr(after, field) or "none")


def _had(asked: int, share: int, asks: int) -> int:
    """A task could use its whole share, so a request that only catches up with it is no change."""
    return share if asks >= share else asked


def _template(shape: Shape) -> str:
    return f"template {shape.template.rpartition('/')[2] or 'none'}"


def _cpus(cpu_milli: int) -> str:
    return f"{cpu_milli / 1000:g}"


def _model(shape: Shape) -> str:
    return _MODELS.get(shape.provisioning, shape.provisioning.lower().replace("_", "-"))


def _limit(seconds: int) -> str:
    return format_duration(seconds) if seconds else "none"


def _gpus(shape: Shape) -> str:
    return f"{shape.gpus} {shape.gpu_type or 'GPU'}" if shape.gpus else "none"
