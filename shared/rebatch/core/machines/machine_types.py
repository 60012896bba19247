"""Machine types by name: what each holds, and what it costs."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.machines import catalogue
from rebatch.core.machines.catalogue import CATALOGUE, CUSTOM_STEP_MIB, Family, Price, Series
from rebatch.core.model.shape import Shape

FAMILIES: Mapping[str, Family] = {family.name: family for family in CATALOGUE}
PLATFORMS = frozenset(platform for family in FAMILIES.values() for platform in family.platforms)
BUILT_IN_GPUS = frozenset(series.gpu_type for family in FAMILIES.values() for series in family.series) - {""}

_CUSTOM = re.compile(r"(?:[a-z0-9]+-)?custom-([0-9]{1,4})-([0-9]{1,9})(-ext)?")
# Families that start with a, g or z come with GPUs or SSDs that their names do not tell.
_USUAL = re.compile(r"[^agz][a-z0-9]+-(highcpu|standard|highmem)-([0-9]{1,4})(?:-metal)?")
_GIB_PER_CPU = {"highcpu": 2, "standard": 4, "highmem": 8}


class Machine(Struct, frozen=True, kw_only=True):
    name: str
    family: str
    cpus: int
    memory_mib: int
    gpus: int = 0
    """Those that come with the type; N1's are attached, and so belong to the shape."""
    gpu_type: str = ""
    gpu_part: float = 1
    """How much of its GPU a small G4 has."""
    local_ssds: int = 0
    """Those that come with an -lssd type."""
    price: Price | None = None
    shared_cpus: float = 0
    """How many vCPUs a shared-core type really gets."""
    custom: bool = False


def is_arm(machine_type: str) -> bool:
    family = family_of(machine_type)
    return FAMILIES[family].arm if family in FAMILIES else family in catalogue.OTHER_ARM_FAMILIES


def family_of(machine_type: str) -> str:
    prefix = machine_type.partition("-")[0]
    return "n1" if prefix in ("custom", "f1", "g1") else prefix


@lru_cache(maxsize=4096)
def machine(name: str) -> Machine | None:
    """The type of that name, or None if the catalogue has none."""
    family = FAMILIES.get(family_of(name))
    if family is None:
        return None
    if match := _CUSTOM.fullmatch(name):
        return _custom(name, family, int(match[1]), int(match[2]), extended=bool(match[3]))
    if name in catalogue.SHARED_CORE:
        cpus, billed, gib = catalogue.SHARED_CORE[name]
        return Machine(
            name=name, family=family.name, cpus=cpus, memory_mib=int(gib * 1024), price=family.price, shared_cpus=billed
        )
    if name in catalogue.WITHOUT_LOCAL_SSD:
        return replace(predefined(family.name)[catalogue.WITHOUT_LOCAL_SSD[name]], name=name)
    return predefined(family.name).get(name)


def size_of(name: str) -> Machine | None:
    """The type, or for one outside the catalogue, the size that its name implies."""
    if found := machine(name):
        return found
    if match := _CUSTOM.fullmatch(name):
        return Machine(name=name, family=family_of(name), cpus=int(match[1]), memory_mib=int(match[2]))
    if match := _USUAL.fullmatch(name):
        cpus = int(match[2])
        return Machine(name=name, family=family_of(name), cpus=cpus, memory_mib=cpus * _GIB_PER_CPU[match[1]] * 1024)
    return None


@cache
def predefined(family: str) -> Mapping[str, Machine]:
    """A family's types, other than custom and shared-core ones."""
    rules = FAMILIES[family]
    return {found.name: found for series in rules.series for found in _expand(rules, series)}


def smallest_custom(family: Family, cpus: int, memory_mib: int) -> Machine | None:
    """The custom type with exactly these vCPUs and the least memory that is enough."""
    if family.custom is None:
        return None
    least = max(memory_mib, family.custom.least_gib_per_cpu * cpus * 1024)
    prefix = "" if family.name == "n1" else f"{family.name}-"
    return machine(f"{prefix}custom-{cpus}-{-int(-least // CUSTOM_STEP_MIB) * CUSTOM_STEP_MIB}")


def pool_of(shape: Shape) -> str:
    """The family and GPU model. These run out of stock, or are missing from a zone, as a whole."""
    return f"{family_of(shape.machine_type)} {shape.gpu_type}".strip()


def vm_of(shape: Shape) -> Machine | None:
    """The machine that the shape names; or if it names none, the smallest that comes with its GPUs."""
    if shape.machine_type or not (shape.gpus and shape.gpu_type):
        return size_of(shape.machine_type)
    holding = (
        found
        for found in machines_with(shape.gpu_type)
        if found.gpus >= shape.gpus and found.memory_mib >= shape.memory_mib and found.cpus * 1000 >= shape.cpu_milli
    )
    return next(holding, None)


@lru_cache(maxsize=64)
def machines_with(gpu_type: str) -> tuple[Machine, ...]:
    """The types that come with whole GPUs of this model, by their number of GPUs and then their memory."""
    found = (each for family in FAMILIES for each in predefined(family).values() if each.gpus and each.gpu_part == 1)
    return tuple(sorted((m for m in found if m.gpu_type == gpu_type), key=lambda m: (m.gpus, m.memory_mib)))


def gpu_part(shape: Shape) -> float:
    found = machine(shape.machine_type)
    return found.gpu_part if found else 1


def memory_share_mib(shape: Shape) -> int:
    """The memory that a task can really use: its request, or its share of the VM if that is more."""
    found = vm_of(shape)
    return max(shape.memory_mib, found.memory_mib // shape.tasks_per_vm if found else 0)


def cpu_share_milli(shape: Shape) -> int:
    found = vm_of(shape)
    cpus = (found.shared_cpus or found.cpus) if found else 0
    return max(shape.cpu_milli, int(cpus * 1000) // shape.tasks_per_vm)


def _usd_per_vm_hour(found: Machine, *, spot: bool) -> float:
    """The list price without disks or attached GPUs; an estimate for an unpriced type."""
    price = found.price or (catalogue.H100 if found.gpus else catalogue.N2)  # the dearest GPU: a cost limit errs early
    usd = _usd(price, found.shared_cpus or found.cpus, found.memory_mib, spot=spot, gpus=found.gpus * found.gpu_part)
    return usd * catalogue.CUSTOM_PREMIUM if found.custom else usd


def usd_per_task_hour(shape: Shape) -> float:
    """What one task's share of its VM and GPUs costs; estimated from the request if the machine's size is unknown."""
    found = size_of(shape.machine_type)
    if found is None:
        tasks = shape.tasks_per_vm
        usd = _usd(catalogue.N2, shape.cpu_milli * tasks / 1000, shape.memory_mib * tasks, spot=shape.spot)
    else:
        usd = _usd_per_vm_hour(found, spot=shape.spot)
    if shape.gpus and not (found and found.gpus):
        usd += shape.gpus * _usd_per_gpu_hour(shape.gpu_type, spot=shape.spot)
    return usd / shape.tasks_per_vm


def _usd_per_gpu_hour(gpu_type: str, *, spot: bool) -> float:
    if attached := catalogue.ATTACHED_GPUS.get(gpu_type):
        return attached.spot_usd if spot else attached.usd
    wanted = gpu_type or catalogue.DEFAULT_GPUS[0]
    prices = (
        series.price or family.price for family in CATALOGUE for series in family.series if series.gpu_type == wanted
    )
    return _usd(next(prices, None) or catalogue.H100, 0, 0, spot=spot, gpus=1)


def _usd(price: Price, cpus: float, memory_mib: int, *, spot: bool, gpus: float = 0) -> float:
    return (cpus * price.cpu + memory_mib / 1024 * price.gib + gpus * price.gpu) * (price.spot if spot else 1)


def _expand(family: Family, series: Series) -> Iterator[Machine]:
    for position, cpus in enumerate(series.cpus):
        gpus = series.gpus[position] if series.gpus else 0
        name = f"{family.name}-{series.kind}-{f'{gpus}g' if series.kind.endswith('gpu') else cpus}"
        variants = {name: 0} | ({f"{name}-lssd": series.lssd[cpus]} if cpus in series.lssd else {})
        for variant, local_ssds in variants.items():
            yield Machine(
                name=variant,
                family=family.name,
                cpus=cpus,
                memory_mib=int(round(series.odd_gib.get(cpus, cpus * series.gib_per_cpu), 2) * 1024),
                gpus=math.ceil(gpus),
                gpu_part=min(gpus or 1, 1),
                gpu_type=series.gpu_type,
                local_ssds=local_ssds,
                price=series.price or family.price,
            )


def _custom(name: str, family: Family, cpus: int, memory_mib: int, *, extended: bool) -> Machine | None:
    rule, gib = family.custom, memory_mib / 1024
    if rule is None or cpus not in rule.cpus or memory_mib % CUSTOM_STEP_MIB or gib < cpus * rule.least_gib_per_cpu:
        return None
    if gib > min(cpus * rule.most_gib_per_cpu, rule.most_gib) and not extended:
        return None
    return Machine(name=name, family=family.name, cpus=cpus, memory_mib=memory_mib, price=family.price, custom=True)
