"""What holds when several profiles, or a policy and a job, state the same key."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rebatch.core.machines.machine_types import FAMILIES, machine
from rebatch.core.policy.keys import Step
from rebatch.core.policy.statements import Stated, Statements

GENERATIONS = {
    "Intel": (
        *("Sandy Bridge", "Ivy Bridge", "Haswell", "Broadwell", "Skylake", "Cascade Lake", "Ice Lake"),
        *("Sapphire Rapids", "Emerald Rapids", "Granite Rapids"),
    ),
    "AMD": ("Rome", "Milan", "Genoa", "Turin"),
}
"""Each maker's CPU platforms, the oldest first."""


def _least(bound: float | None, wish: float | None) -> float | None:
    return min((each for each in (bound, wish) if each is not None), default=None)


def _some_of(bound: tuple[str, ...], wish: tuple[str, ...]) -> tuple[str, ...]:
    """An empty list does not mean "none", so a wish that has nothing in common with the bound leaves it whole."""
    return tuple(each for each in bound if each in wish) or bound


def _newer(bound: str, wish: str) -> str:
    """Another maker's platform is neither older nor newer."""
    maker, _, name = bound.partition(" ")
    later = GENERATIONS[maker][GENERATIONS[maker].index(name) :] if bound else ()
    return wish if not bound or wish.partition(" ")[2] in later else bound


TIGHTEN: dict[str, Callable[[Any, Any], Any]] = {
    "limits.attempts_per_task": _least,
    "limits.memory": _least,
    "limits.retry_usd_per_run": _least,
    "limits.waste_usd": _least,
    "limits.on_demand_usd_per_hour": _least,
    "limits.resumes": _least,
    "limits.max_active_retries": _least,
    "limits.queue_time": _least,
    "machines.allow": lambda bound, wish: _some_of(bound, wish) or wish,
    "machines.deny": lambda bound, wish: tuple(dict.fromkeys(wish + bound)),
    "machines.min_cpu_platform": _newer,
    "machines.gpus": _some_of,
    "machines.on_demand": min,
}
"""For each key that can be tightened: from a bound and a wish, as much of the wish as the bound allows."""


def _tightened(key: str, bound: Any, wish: Any) -> Any:
    return TIGHTEN[key](bound, wish) if key in TIGHTEN else bound


def _grants(key: str, value: Any, wish: Any) -> bool:
    """Whether `value` does what the wish asked. Families that are denied beside the wished ones take nothing away."""
    if key == "machines.deny" and wish:
        return set(wish) <= set(value)
    return set(wish) == set(value) if key == "machines.allow" else bool(wish == value)


def tighter(key: str, first: Stated, second: Stated) -> Stated:
    """The first, tightened by the second. Only two lists of names can give a value that neither has."""
    value = _tightened(key, first.value, second.value)
    return first if value == first.value else second if value == second.value else Stated(value, list(value))


def tightest_limits(blocks: Iterable[Statements]) -> Statements:
    limits: Statements = {}
    for block in blocks:
        for key, stated in block.items():
            if key.startswith("limits.") or key == "machines.on_demand":
                limits[key] = tighter(key, limits.get(key, stated), stated)
    return limits


def in_force(policy: Statements, own: Statements) -> dict[str, Any]:
    """The value of each key that the policy or the job states. The steps of each must keep to the other's bounds."""
    idle = {key for key in own.keys() & policy if tighter(key, policy[key], own[key]) == policy[key]}
    values = _within(policy, {key: wish for key, wish in own.items() if key not in idle})
    for key, wish in _within(own, policy).items():
        values[key] = _tightened(key, values[key], wish) if key in values else wish
    return values


def overruled(policy: Statements, own: Statements) -> Iterator[str]:
    """What the job states in vain, and why."""
    values = in_force(policy, own)
    for key, wish in own.items():
        if key in policy and not _grants(key, values[key], wish.value):
            may = "only tighten" if key in TIGHTEN else "not change"
            yield f"{key} will not take effect as written: the deployed policy states it, so a job may {may} it"
        elif key not in policy and key.endswith(".steps"):
            for position, step in enumerate(wish.value):
                if bound := _bound_passed(step, policy):
                    yield f"{key}[{position}] will not take effect: it could pass the deployed policy's {bound}"


def _within(block: Statements, bounds: Statements) -> dict[str, Any]:
    return {
        key: tuple(step for step in value if not _bound_passed(step, bounds)) if key.endswith(".steps") else value
        for key, (value, _) in block.items()
    }


def _bound_passed(step: Step, bounds: Statements) -> str:
    """The first of these keys that the step might not keep to. A step gets what it names, whatever they say."""
    vm, unseen = machine(step.machine_type or ""), bool(step.instance_template)
    memory_mib, gpu_type = vm.memory_mib if vm else step.memory_mib or 0, step.gpu_type or (vm and vm.gpu_type)
    platforms, leaves_spot = FAMILIES[vm.family].platforms if vm else (), unseen or step.spot is False
    passes: dict[str, Callable[[Any], object]] = {
        "limits.memory": lambda most: unseen or memory_mib > most,
        "limits.on_demand_usd_per_hour": lambda most: most is not None and leaves_spot,
        "machines.on_demand": lambda may: not may and leaves_spot,
        "machines.allow": lambda families: families and (unseen or (vm and vm.family not in families)),
        "machines.deny": lambda families: families and (unseen or (vm and vm.family in families)),
        "machines.gpus": lambda models: unseen or (gpu_type and gpu_type not in models),
        "machines.min_cpu_platform": lambda oldest: (
            oldest and (unseen or (vm and not any(_newer(oldest, each) == each for each in platforms)))
        ),
    }
    return next((key for key, test in passes.items() if key in bounds and test(bounds[key].value)), "")
