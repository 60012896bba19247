"""Searches the catalogue for the best machine for a shape, and says why when there is none."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from rebatch.core.errors import BadInput
from rebatch.core.machines.catalogue import DEFAULT_GPUS, Family
from rebatch.core.machines.machine_types import (
    FAMILIES,
    Machine,
    family_of,
    gpu_part,
    is_arm,
    machine,
    pool_of,
    predefined,
    smallest_custom,
    usd_per_task_hour,
    vm_of,
)
from rebatch.core.machines.placing import LOCAL_SSD, place, sold_on_demand, tasks_held
from rebatch.core.machines.regions import regions_selling, series_of, sold_in
from rebatch.core.model.shape import Shape
from rebatch.core.policy import Machines
from rebatch.core.sizing.gpus import later_gpus
from rebatch.core.units import format_mib

STAYING_MAY_COST = 1.5
"""A task stays in its family while that costs at most this many times what the best other family does."""
KEEPING_DISKS_MAY_COST = 4
"""The same, for keeping its boot disk type when the alternative is a family that takes only Hyperdisk."""

_ANY = Machines(deny=())


class NoFit(BadInput):
    """No machine that may be used can hold the task."""


@lru_cache(maxsize=4096)
def pick(shape: Shape, rules: Machines, avoid: frozenset[str] = frozenset(), keep_packing: bool = False) -> Shape:
    """The shape on the best machine that the rules allow and its region sells. docs/machines.md gives the order."""
    if best := _best(shape, rules, avoid, keep_packing):
        return best
    raise NoFit(_why_not(shape, rules, avoid, keep_packing))


def on_demand_usd(shape: Shape) -> float:
    """The price by which machines are compared. Spot prices change daily, and a preempted task may go on demand."""
    return round(usd_per_task_hour(replace(shape, provisioning="STANDARD")), 6)


def describe_need(shape: Shape) -> str:
    needs = [f"{shape.cpu_milli / 1000:g} vCPU", format_mib(shape.memory_mib)]
    if shape.gpus:
        needs.append(f"{shape.gpus} {shape.gpu_type or 'GPU'}")
    return f"{', '.join(needs[:-1])} and {needs[-1]}"


def forbidden(machine_type: str, rules: Machines) -> str:
    """Why the policy does not let rebatch pick this type, if it does not."""
    family = family_of(machine_type)
    if family in rules.deny:
        return f"machines.deny lists {family}"
    if rules.allow and family not in rules.allow:
        return f"machines.allow does not list {family}"
    return ""


def _best(shape: Shape, rules: Machines, avoid: frozenset[str], keep_packing: bool) -> Shape | None:
    for models in _gpu_choices(shape, rules):
        options = [each for each in _options(shape, rules, avoid, models) if not _has_needless_gpus(shape, each)]
        packed = [each for each in options if each.tasks_per_vm == shape.tasks_per_vm]
        if usable := packed if keep_packing or (packed and shape.ranks_share_vms) else options:
            return _preferred(shape, usable)
    return None


def _has_needless_gpus(shape: Shape, option: Shape) -> bool:
    """A region may sell a model only by the eight, and a task that uses one GPU must not be billed for those."""
    if option.gpus < 2 * shape.gpus or not shape.gpus:  # 3 may round up to 4
        return False
    if shape.gpu_type not in ("", option.gpu_type):
        return True
    tasks = shape.tasks_per_vm
    whole_vm = replace(option, machine_type="", gpus=shape.gpus, cpu_milli=shape.cpu_milli * tasks)
    smallest = vm_of(replace(whole_vm, memory_mib=shape.memory_mib * tasks))
    return smallest is not None and option.gpus > smallest.gpus


def _gpu_choices(shape: Shape, rules: Machines) -> list[set[str]]:
    """Sets of GPU models, each tried only if nothing fits the one before.

    A count with no model gets a cheap one, unless the policy lists models or allows a GPU family by name.
    """
    if shape.gpu_type or not shape.gpus:
        return [{model} for model in (shape.gpu_type, *later_gpus(shape, rules))]
    if rules.gpus:
        return [{model} for model in rules.gpus]
    named = (FAMILIES[name] for name in rules.allow if name in FAMILIES)
    return [{*DEFAULT_GPUS, *(series.gpu_type for family in named for series in family.series if series.gpu_type)}]


def _options(shape: Shape, rules: Machines, avoid: frozenset[str], models: set[str]) -> Iterator[Shape]:
    shape = replace(shape, min_cpu_platform=shape.min_cpu_platform or rules.min_cpu_platform)
    variants, avoid = [replace(shape, gpu_type=model) for model in models], avoid.union(shape.rejected)
    own_series, arm = series_of(shape.machine_type), is_arm(shape.machine_type)
    for family in FAMILIES.values():
        if family.arm != arm or family.name in avoid or forbidden(family.name, rules):
            continue
        for found in _machines(shape, family):
            # The job's own series is trusted over the catalogue, which may be out of date.
            series = series_of(found.name)
            if series not in avoid and (series == own_series or sold_in(found.name, shape.region)):
                placed = (place(variant, found) for variant in variants)
                yield from (option for option in placed if isinstance(option, Shape) and pool_of(option) not in avoid)


def _machines(shape: Shape, family: Family) -> Iterator[Machine]:
    """The family's types that are worth a look: -lssd only for a job that uses local SSD, and no needless memory.

    A part of a GPU will do only for a job that has no larger part.
    """
    own = machine(shape.machine_type)
    built_in = own.local_ssds if own else 0
    listed = any(disk.type == LOCAL_SSD for disk in shape.disks)
    for found in predefined(family.name).values():
        suits_disks = listed or (found.local_ssds >= built_in if built_in else not found.local_ssds)
        if suits_disks and found.gpu_part >= gpu_part(shape):
            yield found
    if (rule := family.custom) and (listed or not built_in):
        for cpus in rule.cpus:
            most_mib = int(min(cpus * rule.most_gib_per_cpu, rule.most_gib) * 1024)
            tasks = tasks_held(shape, cpus, most_mib)
            if tasks and (custom := smallest_custom(family, cpus, tasks * shape.memory_mib)):
                yield custom


def _preferred(shape: Shape, options: list[Shape]) -> Shape:
    """The fewest GPUs; then the job's own family, and its own boot disk type, unless they cost much more."""
    fewest_gpus = min(option.gpus for option in options)
    ranked = sorted((option for option in options if option.gpus == fewest_gpus), key=lambda each: _rank(shape, each))
    has_hyperdisk = any(disk.type.startswith("hyperdisk") for disk in shape.disks)
    same_disks = [option for option in ranked if has_hyperdisk or option.boot_disk_type == shape.boot_disk_type]
    best = _unless_much_dearer(same_disks, ranked[0], KEEPING_DISKS_MAY_COST)
    same_family = [option for option in ranked if family_of(option.machine_type) == family_of(shape.machine_type)]
    return _unless_much_dearer(same_family, best, STAYING_MAY_COST)


def _unless_much_dearer(favoured: list[Shape], other: Shape, factor: float) -> Shape:
    return favoured[0] if favoured and on_demand_usd(favoured[0]) <= factor * on_demand_usd(other) else other


def _rank(shape: Shape, option: Shape) -> tuple[float | str, ...]:
    found = machine(option.machine_type)
    assert found is not None
    return (
        found.price is None,
        bool(option.gpus) and option.gpu_type != DEFAULT_GPUS[0],
        option.disks != shape.disks,
        on_demand_usd(option),
        -option.tasks_per_vm,
        found.cpus,
        found.memory_mib,
        found.name,
    )


def _why_not(shape: Shape, rules: Machines, avoid: frozenset[str], keep_packing: bool) -> str:
    need = describe_need(shape)
    if keep_packing and shape.tasks_per_vm > 1:
        need = f"{shape.tasks_per_vm} tasks (taskCountPerNode) of {need}"
    anything = replace(_ANY, gpus=rules.gpus)
    loosened = (replace(rules, allow=()), replace(rules, allow=(), deny=()), anything)
    if nearest := next(filter(None, (_best(shape, looser, frozenset(), keep_packing) for looser in loosened)), None):
        name, family = nearest.machine_type, family_of(nearest.machine_type)
        platform = f"it does not take machines.min_cpu_platform ({rules.min_cpu_platform})"
        avoided = avoid & {family, series_of(name), pool_of(nearest)}
        reason = forbidden(name, rules) or (f"{family} is being avoided" if avoided else platform)
        return f"no allowed machine holds {need}: {name} would, but {reason}; change the policy or ask for less"
    anywhere = replace(shape, region="", rejected=())
    if nearest := _best(anywhere, anything, frozenset(), keep_packing):
        name = nearest.machine_type
        if pool_of(nearest) in shape.rejected:
            return f"only machines that Batch rejected here hold {need}: use another region or zone"
        return (
            f"no machine that is sold in {shape.region} holds {need}: {name} would, and is sold in "
            f"{_some_regions(name, near=shape.region)}; use such a region, or name a machine type in the job"
        )
    if shape.on_demand and not sold_on_demand(shape.gpu_type, shape.gpus):
        return f"a VM with {shape.gpus} {shape.gpu_type} is not sold on demand: use SPOT, FLEX_START or a reservation"
    least = replace(anywhere, cpu_milli=1, memory_mib=1, tasks_per_vm=1)
    options = _options(least, _ANY, frozenset(), _gpu_choices(least, anything)[0])
    machines = list(filter(None, (machine(option.machine_type) for option in options)))
    if not machines:
        return f"no machine takes {_constraints(shape)}: change that in the job"
    enough_cpus = [found for found in machines if found.cpus * 1000 >= shape.cpu_milli]
    largest = max(enough_cpus or machines, key=lambda found: found.memory_mib if enough_cpus else found.cpus)
    size = f"{largest.cpus} vCPU, {format_mib(largest.memory_mib)}"
    return f"no machine holds {need}: the largest that suits the job is {largest.name} ({size}); ask for less"


def _some_regions(machine_type: str, near: str) -> str:
    continent = near.partition("-")[0]
    regions = sorted(regions_selling(machine_type), key=lambda region: not region.startswith(continent))
    return ", ".join(regions[:3]) + (f" and {len(regions) - 3} more" if len(regions) > 3 else "")


def _constraints(shape: Shape) -> str:
    parts = [
        f"{shape.gpus} {shape.gpu_type or 'GPU'}" if shape.gpus else "",
        f"the CPU platform {shape.min_cpu_platform}" if shape.min_cpu_platform else "",
        f"a {shape.boot_disk_type} boot disk" if shape.boot_disk_type else "",
        *(f"{disk.size_gb} GB of {disk.type or 'pd-standard'}" for disk in shape.disks),
    ]
    return " with ".join(filter(None, parts))
