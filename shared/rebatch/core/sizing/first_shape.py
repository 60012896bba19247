"""The shape of a run's first job: what it asks for, within the policy, and with what similar tasks have taught."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.errors import BadInput
from rebatch.core.job.shapes import MAX_TASKS_PER_VM
from rebatch.core.job.view import Job
from rebatch.core.machines.machine_types import machine
from rebatch.core.machines.regions import series_of, sold_in
from rebatch.core.model.shape import Shape
from rebatch.core.model.use import BOOT_DISK
from rebatch.core.policy import Profile
from rebatch.core.policy.keys import Step
from rebatch.core.sizing.fit import allowed, fit, kept_on_its_machine
from rebatch.core.sizing.gpus import most_memory_mib
from rebatch.core.sizing.picking import NoFit
from rebatch.core.sizing.shrinking import Enough, asked_in, is_shrunk, shrunk
from rebatch.core.sizing.steps import apply_step

_SMALLEST_VM_MILLI = 2_000  # in most families


class Learned(Struct, frozen=True, kw_only=True):
    """How a first attempt may differ from what its job asks for."""

    tasks: int = 0
    """How many similar tasks this rests on."""
    more_mib: int = 0
    """The memory to start with, if that is more."""
    enough: Enough | None = None
    """What it may be shrunk to."""


def first_shape(
    spec: Job, old: Shape, profile: Profile, gpus: int | None, learned: Learned, *, unsure_of_retry: str
) -> tuple[Shape, list[str]]:
    """The first shape with what was learned, and a line that says so. A learned shape remembers what was asked for."""
    shape = plain = _plain_shape(spec, old, profile, gpus, 0)
    if old.asked:  # a copy of a job that has a learned size already
        return plain, []
    if learned.more_mib:
        more_mib = min(learned.more_mib, profile.limits.memory_mib, most_memory_mib(plain))
        shape = _plain_shape(spec, old, profile, gpus, more_mib)
    elif learned.enough and not plain.template:
        shape = _shrunk(spec, old, plain, learned.enough, profile)
    if shape == plain:
        return plain, []
    shape, source = replace(shape, asked=asked_in(plain)), f"{learned.tasks:,} similar tasks"
    if not is_shrunk(shape):
        return shape, [f"its memory was learned from what {source} needed"]
    if unsure_of_retry:
        return plain, [f"not shrunk to what {source} used, since it must be able to go back, and {unsure_of_retry}"]
    return shape, [f"its size was learned from what {source} used: a task that fails goes back to what the job asks"]


def _shrunk(spec: Job, old: Shape, shape: Shape, enough: Enough, profile: Profile) -> Shape:
    """A machine that the user chose stays, and so does the boot disk of an image whose size is not known."""
    named = old.machine_type and not spec.through_exec
    stays = named or shape.gpus or shape.reservation or shape.flexibility
    if spec.has_own_image:
        enough = replace(enough, disks_gb={name: gb for name, gb in enough.disks_gb.items() if name != BOOT_DISK})
    return shrunk(shape, enough, [each for each in profile.learn.shrink if each == "disk" or not stays], profile)


def _plain_shape(spec: Job, old: Shape, profile: Profile, gpus: int | None, learned_mib: int) -> Shape:
    if old.template:
        return old
    shape = _with_gpus(spec, old, profile, gpus)
    if shape.on_demand and not profile.machines.on_demand:
        shape = replace(shape, provisioning="SPOT")
    packed = bool(spec.tasks_per_node)
    if spec.through_exec:
        shape = _instead_of_the_engines_machine(shape, profile)
    if old.machine_type and (shape.gpus, shape.machine_type) == (old.gpus, old.machine_type):
        kept = _on_its_own_machine(shape, profile, learned_mib)
        return shape if packed and kept.tasks_per_vm != shape.tasks_per_vm else kept
    if not (shape.machine_type or shape.gpus or spec.is_gang or packed):
        sharing = max(1, _SMALLEST_VM_MILLI // shape.cpu_milli)  # as small tasks would on a VM of Batch's choice
        shape = replace(shape, tasks_per_vm=min(sharing, MAX_TASKS_PER_VM, spec.parallelism))
    with suppress(NoFit):  # What was learned is a hint, and must not stop a job.
        return fit(replace(shape, memory_mib=max(shape.memory_mib, learned_mib)), profile, keep_packing=packed)
    return fit(shape, profile, keep_packing=packed)


def _instead_of_the_engines_machine(shape: Shape, profile: Profile) -> Shape:
    """An engine's choice of machine gives way if the policy or the region rules it out, and another type serves."""
    name = shape.machine_type
    if name and not (allowed(name, profile) and sold_in(name, shape.region)):
        with suppress(NoFit):
            return fit(shape, profile, avoid=frozenset({series_of(name)}))
    return shape


def _on_its_own_machine(shape: Shape, profile: Profile, learned_mib: int) -> Shape:
    """A machine that the user named stays, even if the catalogue says that it will not do."""
    if shape.flexibility:
        return shape
    learned = replace(shape, memory_mib=max(shape.memory_mib, learned_mib))
    return kept_on_its_machine(learned, profile) or kept_on_its_machine(shape, profile) or shape


def _with_gpus(spec: Job, shape: Shape, profile: Profile, gpus: int | None) -> Shape:
    if gpus is None and spec.declines_gpus:
        gpus = 0
    if gpus is None:
        return shape
    vm = machine(shape.machine_type)
    if not gpus:
        return apply_step(shape, Step(gpus=0), profile) if vm and vm.gpus else replace(shape, gpus=0, gpu_type="")
    gpu_type = shape.gpu_type or spec.gpu_model_listed
    if shape.machine_type and not (vm or gpu_type):
        raise BadInput(f"rebatch does not know which GPUs {shape.machine_type} takes: name a type under accelerators")
    return replace(shape, gpus=gpus, gpu_type=gpu_type)
