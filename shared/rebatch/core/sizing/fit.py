"""Names the machine for a shape. Batch has no deny list, so a job that names no machine may get any."""

from contextlib import suppress

from msgspec.structs import replace

from rebatch.core.machines.catalogue import ATTACHED_GPUS
from rebatch.core.machines.machine_types import cpu_share_milli, family_of, machine, memory_share_mib, pool_of, size_of
from rebatch.core.machines.placing import place, takes_platform
from rebatch.core.machines.regions import series_of, sold_in
from rebatch.core.model.cohort import Cohort
from rebatch.core.model.run import Run
from rebatch.core.model.shape import DEFAULT_REQUEST, Shape
from rebatch.core.policy import Machines, Profile
from rebatch.core.sizing.gpus import adds_gpus
from rebatch.core.sizing.picking import NoFit, describe_need, forbidden, pick
from rebatch.core.sizing.spot import back_on_spot, within_spot_rule

GPU_HOST = (4_000, 15 * 1024)
"""The least cpuMilli and MiB for each GPU of a job that does not say how much memory it needs: an n1-standard-4."""


def allowed(machine_type: str, profile: Profile) -> bool:
    return not forbidden(machine_type, profile.machines)


def fit(shape: Shape, profile: Profile, *, avoid: frozenset[str] = frozenset(), keep_packing: bool = False) -> Shape:
    """The shape with its machine named: the one it has if that still serves, else the best that may be used.

    `avoid` lists families, series or pools. With `keep_packing`, a machine that is picked holds all of `tasks_per_vm`.
    """
    if shape.template:
        return shape
    shape = with_own_gpus(_with_listed_gpu(shape, profile.machines))
    own = {family_of(shape.machine_type), series_of(shape.machine_type), pool_of(shape)}
    kept = None if own & {*avoid, *shape.rejected} else _keep(shape, profile.machines)
    if kept and (kept.tasks_per_vm == shape.tasks_per_vm or not keep_packing):
        return kept
    if not shape.machine_type:
        unsized = shape.gpus and shape.memory_mib == DEFAULT_REQUEST
        return (_pick_gpu_host if unsized else pick)(shape, profile.machines, avoid, keep_packing)
    wanted = requesting_its_vm_share(shape)
    if adds_gpus(shape, other := pick(wanted, profile.machines, avoid, keep_packing)):
        need = describe_need(wanted)
        raise NoFit(f"only a machine with more GPUs holds {need}: name it, such as {other.machine_type}")
    return other


def kept_on_its_machine(shape: Shape, profile: Profile) -> Shape | None:
    """The shape as `fit` gives it if its machine still serves; otherwise None."""
    return _keep(with_own_gpus(shape), profile.machines)


def resize(shape: Shape, profile: Profile, *, lowered: bool = False) -> Shape:
    """Fit a request that was changed on purpose, starting from `requesting_its_vm_share`.

    Unlike `fit`, this does not keep a machine by putting fewer tasks on it, unless that is allowed and the cheapest.
    Nor does it keep one after the request was `lowered`, which is done to pay less.
    """
    kept = _keep(shape, profile.machines) if machine(shape.machine_type) and not lowered else None
    if kept and kept.tasks_per_vm == shape.tasks_per_vm:
        return kept
    return pick(shape, profile.machines)


def fit_in_new_region(shape: Shape, profile: Profile) -> Shape:
    """For a shape whose region has just been changed: it keeps its machine only if that is sold there."""
    if sold_in(shape.machine_type, shape.region):
        return shape
    return fit(shape, profile, avoid=frozenset({series_of(shape.machine_type)}))


def on_spot_if_required(shape: Shape, profile: Profile) -> Shape:
    """The shape on Spot, if it is on demand and the profile forbids that. A template decides for itself."""
    if profile.machines.on_demand or shape.template or not shape.on_demand:
        return within_spot_rule(shape, profile)
    return fit(back_on_spot(shape), profile)


def packed_for(run: Run, profile: Profile, cohort: Cohort, at_once: int) -> Shape:
    """The cohort's shape for a job that runs this many tasks at once. A machine that a person named stays.

    Every job's shape is last changed here, so this is where its price decides whether it may stay off Spot.
    """
    shape, named = cohort.shape, {run.attempt(1).shape.machine_type, *profile.machine_types_in_steps}
    stays = cohort.retry.names_machine or shape.machine_type in named
    return within_spot_rule(repacked(shape, profile, at_once, keep_machine=stays), profile)


def repacked(shape: Shape, profile: Profile, at_once: int, *, keep_machine: bool) -> Shape:
    """A few tasks of a packed array must not rent, or be priced as a share of, a VM sized for many."""
    if at_once >= shape.tasks_per_vm:
        return shape
    if not (shape.template or keep_machine):
        with suppress(NoFit):
            smaller = resize(replace(requesting_its_vm_share(shape), tasks_per_vm=at_once), profile, lowered=True)
            return replace(smaller, cpu_milli=shape.cpu_milli, memory_mib=shape.memory_mib)
    return replace(shape, tasks_per_vm=at_once)


def requesting_its_vm_share(shape: Shape) -> Shape:
    """The shape with its request raised to a task's share of the VM, so that it gets no less on another machine."""
    if shape.machine_type and not size_of(shape.machine_type):
        raise NoFit(f"the size of {shape.machine_type} is not known to rebatch: name the machine type to use instead")
    return replace(with_own_gpus(shape), cpu_milli=cpu_share_milli(shape), memory_mib=memory_share_mib(shape))


def with_own_gpus(shape: Shape) -> Shape:
    """A job that names a GPU machine has its GPUs, whether or not it lists them."""
    found = machine(shape.machine_type)
    if found and found.gpus:
        return replace(shape, gpus=shape.gpus or found.gpus, gpu_type=shape.gpu_type or found.gpu_type)
    if found and found.family == "n1" and shape.gpus:
        return replace(shape, gpu_type=shape.gpu_type or "nvidia-tesla-t4")
    return shape


def _with_listed_gpu(shape: Shape, rules: Machines) -> Shape:
    """On N1, a GPU count with no model gets the first listed model that N1 takes, or else leaves for the first."""
    if shape.gpu_type or not (shape.gpus and rules.gpus) or family_of(shape.machine_type) != "n1":
        return shape
    return replace(shape, gpu_type=next((model for model in rules.gpus if model in ATTACHED_GPUS), rules.gpus[0]))


def _pick_gpu_host(shape: Shape, rules: Machines, avoid: frozenset[str], keep_packing: bool) -> Shape:
    """Batch's default request says nothing of what a GPU job needs, and would leave a GPU on a 2 GiB host."""
    cpu_milli, memory_mib = (amount * shape.gpus // shape.tasks_per_vm for amount in GPU_HOST)
    roomy = replace(shape, cpu_milli=max(shape.cpu_milli, cpu_milli), memory_mib=max(shape.memory_mib, memory_mib))
    return replace(pick(roomy, rules, avoid, keep_packing), cpu_milli=shape.cpu_milli, memory_mib=shape.memory_mib)


def _keep(shape: Shape, rules: Machines) -> Shape | None:
    found = machine(shape.machine_type)
    if found is None:
        return shape if shape.machine_type else None
    if not shape.min_cpu_platform and takes_platform(shape, found, rules.min_cpu_platform):
        shape = replace(shape, min_cpu_platform=rules.min_cpu_platform)
    placed = place(shape, found)
    return placed if isinstance(placed, Shape) else None
