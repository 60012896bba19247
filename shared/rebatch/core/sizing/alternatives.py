"""Other machines for the same task, for when its own cannot be had or is too small."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from rebatch.core.machines.catalogue import DEFAULT_GPUS
from rebatch.core.machines.machine_types import family_of, memory_share_mib, pool_of, size_of
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import Verdict
from rebatch.core.policy import Machines, Profile
from rebatch.core.sizing.fit import fit, requesting_its_vm_share, with_own_gpus
from rebatch.core.sizing.gpus import adds_gpus, later_gpus
from rebatch.core.sizing.picking import STAYING_MAY_COST, NoFit, on_demand_usd, pick

MOST_REJECTIONS = 3
"""How often a task gets another family at one site, free of charge, because Batch rejected the one that was picked."""


def other_families(shape: Shape, profile: Profile) -> Iterator[Shape]:
    """The same request and GPU model on each other allowed family, the best first."""
    tried = frozenset({family_of(shape.machine_type)})
    with suppress(NoFit):
        while not shape.template and (option := fit(shape, profile, avoid=tried)).gpu_type == shape.gpu_type:
            yield without_flexibility(option)
            tried |= {family_of(option.machine_type)}


def with_gpu_model(shape: Shape, model: str, profile: Profile) -> Shape:
    """The shape on a machine with this GPU model. Raises NoFit.

    The task keeps its share of memory. It keeps its share of vCPUs too, unless that would take more GPUs.
    """
    had = with_own_gpus(shape)
    wanted = replace(
        requesting_its_vm_share(had), gpus=had.gpus or 1, gpu_type=model, min_cpu_platform="", reservation=""
    )
    rules = replace(profile.machines, gpus=())
    least = pick(replace(wanted, cpu_milli=shape.cpu_milli), rules)
    with suppress(NoFit):
        if (whole := pick(wanted, rules)).gpus == least.gpus:
            return without_flexibility(whole)
    return without_flexibility(least)


def with_gpu_models(shape: Shape, models: Iterable[str], profile: Profile) -> Iterator[Shape]:
    """The shape with each of these models that an allowed machine of its region has, with no more GPUs."""
    for model in models:
        with suppress(NoFit):
            if not adds_gpus(shape, option := with_gpu_model(shape, model, profile)):
                yield option


def replacement(run: Run, attempt: Attempt, verdict: Verdict, profile: Profile) -> Shape | None:
    """The shape on which the attempt's tasks try again for nothing, if Batch rejected a machine that rebatch chose."""
    if not verdict.machine_rejected or _named_by_a_person(run, attempt, profile):
        return None
    instead = after_rejection(attempt.shape, profile, run.traits.picked_by_submit)
    most_mib = max(memory_ceiling_mib(run, profile), attempt.shape.memory_mib)
    return instead if instead and instead.memory_mib <= most_mib else None


def memory_ceiling_mib(run: Run, profile: Profile) -> int:
    """The limit, or what a person chose if that is more.

    A task takes its whole share of one machine along to the next, so each change of machine may raise its request.
    """
    chosen = (each.shape for each in run.attempts if each.number == 1 or each.retry.replay)
    return max(profile.limits.memory_mib, *map(memory_share_mib, chosen))


def after_rejection(shape: Shape, profile: Profile, picked: tuple[str, ...] = ()) -> Shape | None:
    """The next machine to try when Batch has rejected this one. `picked` is what `submit` chose for the job."""
    if shape.template or not shape.machine_type or len(shape.rejected) >= MOST_REJECTIONS:
        return None
    shape = replace(shape, rejected=(*shape.rejected, pool_of(shape)))
    with suppress(NoFit):
        return without_flexibility(fit(shape, profile))
    other_gpus = DEFAULT_GPUS if len(picked) > 1 and not profile.machines.gpus else ()  # it asked only for a number
    return next(with_gpu_models(shape, (*later_gpus(shape, profile.machines), *other_gpus), profile), None)


def _named_by_a_person(run: Run, attempt: Attempt, profile: Profile) -> bool:
    """In the job, a replay or the policy's steps. Once rebatch takes a job elsewhere, the choice is rebatch's."""
    shape = attempt.shape
    by_hand = [each.shape for each in run.attempts if each.retry.names_machine]
    if not run.traits.picked_by_submit:
        by_hand.append(run.attempt(1).shape)
    named_here = {each.machine_type for each in by_hand if (each.region, each.zones) == (shape.region, shape.zones)}
    return shape.machine_type in named_here | profile.machine_types_in_steps


def holds(machine_type: str, shape: Shape) -> bool:
    """Whether that type has the vCPUs and memory for all the tasks that the shape puts on one VM."""
    vm, tasks = size_of(machine_type), shape.tasks_per_vm
    return bool(vm and vm.cpus * 1000 >= shape.cpu_milli * tasks and vm.memory_mib >= shape.memory_mib * tasks)


def larger_in_family(shape: Shape, machine_type: str) -> str | None:
    """The cheapest type of that one's family that holds the shape as it is, unless it costs much more than its own."""
    with suppress(NoFit):
        rules = Machines(allow=(family_of(machine_type),), deny=())
        option = pick(replace(shape, machine_type=machine_type), rules, keep_packing=True)
        affordable = on_demand_usd(option) <= STAYING_MAY_COST * on_demand_usd(shape)
        if affordable and (option.gpus, option.disks) == (shape.gpus, shape.disks):
            return option.machine_type
    return None


def without_flexibility(shape: Shape) -> Shape:
    """For a shape that must get exactly its machine: a job's instanceFlexibilityPolicy would override it."""
    return replace(shape, flexibility="dropped") if shape.flexibility else shape
