"""The next shape for a task that failed. Whether it gets another attempt, and when, is decided elsewhere."""

from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from rebatch.core.machines.catalogue import LOCAL_SSD_GB
from rebatch.core.machines.machine_types import memory_share_mib
from rebatch.core.machines.placing import LOCAL_SSD
from rebatch.core.model.shape import DEFAULT_REQUEST, Shape
from rebatch.core.model.use import BOOT_DISK
from rebatch.core.model.verdict import CORRECT_AND_CONTINUE, Cause, Memory, Verdict
from rebatch.core.policy import Profile, Step
from rebatch.core.sizing.alternatives import with_gpu_models
from rebatch.core.sizing.fit import GPU_HOST, fit, on_spot_if_required, with_own_gpus
from rebatch.core.sizing.gpus import adds_gpus, gpu_gib, later_gpus, most_memory_mib, own_gpu_gib
from rebatch.core.sizing.picking import NoFit
from rebatch.core.sizing.spot import off_spot, why_on_spot
from rebatch.core.sizing.steps import MAX_DISK_GB, apply_step, max_time_s
from rebatch.core.units import format_duration, format_mib, size_class

MAX_LOCAL_SSD_GB = 24 * LOCAL_SSD_GB


class Remedy(NamedTuple):
    shape: Shape
    note: str = ""
    """What a comparison of the two shapes would not tell a person."""


class NoRemedy(Exception):
    """Another attempt cannot help. The message says what to do."""


def remedy(
    shape: Shape, verdict: Verdict, nth: int, profile: Profile, *, learned_mib: int = 0, grow_memory: bool = False
) -> Remedy:
    """The fitted shape that follows a task's `nth` failure (from 1) of this cause."""
    if verdict.full_memory is Memory.GPU:
        return _larger_gpu(with_own_gpus(shape), verdict, profile)
    if verdict.hopeless:
        raise NoRemedy(verdict.fix or f"More of the same cannot help. {CORRECT_AND_CONTINUE}")
    try:
        step = _next_step(shape, verdict, nth, profile)
        chosen = step or Remedy(on_spot_if_required(_by_default(shape, verdict, profile), profile))
        after_preemptions = profile.causes[verdict.cause].on_demand_after
        leaves_spot = after_preemptions is not None and nth >= after_preemptions and not verdict.too_soon
        if verdict.cause is Cause.PREEMPTED and leaves_spot:
            return _on_demand(chosen, profile)
    except NoFit as error:
        raise NoRemedy(f"It cannot be retried: {error}") from error
    with suppress(NoFit):  # these are bonuses: without them the remedy stands
        learned = min(learned_mib, profile.limits.memory_mib, most_memory_mib(chosen.shape))
        if verdict.cause is Cause.OUT_OF_MEMORY and learned > chosen.shape.memory_mib:
            note = f"{format_mib(learned)} was learned from what similar tasks needed"
            return Remedy(with_more_memory(chosen.shape if step else shape, learned, profile), note)
        if grow_memory and not step:
            return Remedy(_more_memory(shape, profile), "more memory, since a VM that runs out of it stops reporting")
    return chosen


def with_more_memory(shape: Shape, memory_mib: int, profile: Profile, *, least_mib: int = 0) -> Shape:
    """The fitted shape with this much memory for each task, within the policy and with no more GPUs. Raises NoFit.

    With `least_mib`, it may have as little as that, where its GPUs come with no more.
    It changes to a later model of `machines.gpus` only if its own has no host that is large enough.
    """
    if shape.template:
        raise NoFit(_needs_larger_template(shape, Cause.OUT_OF_MEMORY))
    if memory_mib <= memory_share_mib(shape):
        return fit(shape, profile)
    if memory_mib > profile.limits.memory_mib:
        raise NoFit(_past_memory_limit(f"needs {format_mib(memory_mib)}", profile))
    shape, least_mib = with_own_gpus(shape), least_mib or memory_mib
    if (most_mib := most_memory_mib(shape)) >= least_mib:
        return apply_step(shape, Step(memory_mib=min(memory_mib, most_mib)), profile)
    for model in later_gpus(shape, profile.machines):
        most_mib = most_memory_mib(replace(shape, machine_type="", gpu_type=model))
        if most_mib >= least_mib and gpu_gib(model) >= own_gpu_gib(shape):
            for option in with_gpu_models(replace(shape, memory_mib=min(memory_mib, most_mib)), [model], profile):
                return on_spot_if_required(option, profile)
    raise NoFit("more host memory would take more or larger GPUs, which rebatch adds only when it is told to")


def _next_step(shape: Shape, verdict: Verdict, nth: int, profile: Profile) -> Remedy | None:
    """The first of the policy's remaining steps that can be taken, and that grows what ran out."""
    most_mib = max(profile.limits.memory_mib, memory_share_mib(shape))
    for number, step in _remaining_steps(shape, verdict, nth, profile):
        with suppress(NoFit):
            permitted = step if step.spot or profile.machines.on_demand else replace(step, spot=None)
            stepped = apply_step(shape, permitted, profile)
            in_bounds = stepped.memory_mib <= most_mib and not _adds_unnamed_gpus(step, shape, stepped)
            if in_bounds and _helps(step, shape, stepped, verdict):
                return Remedy(stepped, f"step {number} of the policy")
    return None


def _adds_unnamed_gpus(step: Step, before: Shape, after: Shape) -> bool:
    """A step asks for more GPUs by `gpus` or `machine_type`, and not by the memory or the vCPUs that come with them."""
    if step.machine_type or after.template:
        return False
    if step.gpus:
        return after.gpus >= 2 * step.gpus
    thinned = after.memory_mib > most_memory_mib(replace(after, tasks_per_vm=before.tasks_per_vm))
    return thinned or adds_gpus(replace(before, gpus=with_own_gpus(before).gpus or 1), after)


def _remaining_steps(shape: Shape, verdict: Verdict, nth: int, profile: Profile) -> Iterator[tuple[int, Step]]:
    """With their numbers, from 1."""
    steps = profile.causes[verdict.cause].steps
    templates = [_last_word(step.instance_template or "") for step in steps]
    if shape.template and _last_word(shape.template) in templates:
        taken = templates.index(_last_word(shape.template)) + 1
    elif verdict.cause is Cause.OUT_OF_MEMORY and shape.gpus:
        taken = 0  # `nth` counts failures of the host's memory and the GPU's together, so it is no guide
    else:
        taken = nth - 1
    return enumerate(steps[taken:], taken + 1)


def _last_word(path: str) -> str:
    return path.rpartition("/")[2]


def _helps(step: Step, before: Shape, after: Shape, verdict: Verdict) -> bool:
    """Whether the step gives more of what ran out, and what the error asked for. Another template is taken on trust."""
    if after.template != before.template and verdict.cause is not Cause.TIMEOUT:
        return True
    match verdict.cause:
        case Cause.OUT_OF_MEMORY if verdict.full_memory is Memory.GPU:
            had, has = own_gpu_gib(before), own_gpu_gib(after)
            return has > had or bool(step.gpus and has == had and after.gpus > before.gpus)
        case Cause.OUT_OF_MEMORY:
            only_for_the_gpu = before.gpus and not (step.memory_mib or step.machine_type or step.cpu_milli)
            return not only_for_the_gpu and memory_share_mib(after) > max(memory_share_mib(before), verdict.wanted_mib)
        case Cause.DISK_FULL:
            return after.disk_gb(verdict.full_disk) > max(before.disk_gb(verdict.full_disk), verdict.wanted_mib / 1024)
        case Cause.TIMEOUT:
            return after.time_s(verdict.timed_out_runnable) > before.time_s(verdict.timed_out_runnable)
    return True


def _larger_gpu(shape: Shape, verdict: Verdict, profile: Profile) -> Remedy:
    """A larger GPU costs several times as much, so a task gets one only if the policy names it."""
    had = own_gpu_gib(shape)
    outgrown = replace(shape, outgrown_gpu_gib=had)
    if step := _next_step(outgrown, verdict, 1, profile):
        return step
    larger = [model for model in profile.machines.gpus if shape.gpus and gpu_gib(model) > had]
    with suppress(NoFit):
        if option := next(with_gpu_models(on_spot_if_required(outgrown, profile), larger, profile), None):
            return Remedy(on_spot_if_required(option, profile), "the first GPU of machines.gpus that has more memory")
    if larger:
        listed = " or ".join(larger)
        advice = f"No allowed machine in {shape.region} offers this task {listed} (machines.gpus) without more GPUs"
    else:
        advice = "List larger GPUs under machines.gpus, or replay with --gpu-type"
    raise NoRemedy(f"{verdict.fix or CORRECT_AND_CONTINUE} {advice}")


def _by_default(shape: Shape, verdict: Verdict, profile: Profile) -> Shape:
    match verdict.cause:
        case Cause.OUT_OF_MEMORY:
            return _more_memory(shape, profile, verdict.wanted_mib)
        case Cause.DISK_FULL:
            return fit(_more_disk(shape, verdict, profile.causes[verdict.cause].factor), profile)
        case Cause.TIMEOUT:
            return fit(_more_time(shape, verdict.timed_out_runnable, profile.causes[verdict.cause].factor), profile)
    try:
        return fit(shape, profile)
    except NoFit:
        if not shape.machine_type:
            raise
        return shape  # It ran there, whatever the catalogue says.


def _on_demand(chosen: Remedy, profile: Profile) -> Remedy:
    shape = with_own_gpus(chosen.shape)
    if shape.template:
        return chosen._replace(note="the instance template decides whether it runs on Spot")
    if not shape.spot:
        return chosen
    if why := why_on_spot(shape, profile):
        return chosen._replace(note=f"it stays on Spot, as {why}")
    return chosen._replace(shape=off_spot(chosen.shape))


def _more_memory(shape: Shape, profile: Profile, asked_mib: int = 0) -> Shape:
    """`asked_mib` is what the error said was wanted, which may be on top of what the task was using."""
    if shape.template:
        raise NoFit(_needs_larger_template(shape, Cause.OUT_OF_MEMORY))
    had, limit = memory_share_mib(shape), profile.limits.memory_mib
    if had >= limit or asked_mib > limit:
        need = f"had {format_mib(had)}" if had >= limit else f"asked for {format_mib(asked_mib)}"
        raise NoFit(_past_memory_limit(need, profile))
    wanted = ceil(had * profile.causes[Cause.OUT_OF_MEMORY].factor)
    if asked_mib > had:
        wanted = max(wanted, size_class(had + asked_mib))
    if shape.gpus and shape.memory_mib == DEFAULT_REQUEST:
        wanted = max(wanted, GPU_HOST[1] * shape.gpus // shape.tasks_per_vm)
    return with_more_memory(shape, min(wanted, limit), profile, least_mib=max(had, asked_mib) + 1)


def _past_memory_limit(need: str, profile: Profile) -> str:
    limit = format_mib(profile.limits.memory_mib)
    return f"the task {need}, and limits.memory is {limit}: raise that limit, or replay with more memory"


def _more_disk(shape: Shape, verdict: Verdict, factor: float) -> Shape:
    name = verdict.full_disk
    if shape.template:
        raise NoFit(_needs_larger_template(shape, Cause.DISK_FULL))
    had = shape.disk_gb(name)
    if not had:
        raise NoFit(f"the job does not set the size of the disk {name!r}: give it more room, and use --continue")
    local = any(disk.name == name and disk.type == LOCAL_SSD for disk in shape.disks)
    unit, most = (LOCAL_SSD_GB, MAX_LOCAL_SSD_GB) if local else (1, MAX_DISK_GB)
    if had >= most:
        raise NoFit(f"the disk had {had:,} GB, the most that Compute Engine gives: write less, or write to a bucket")
    asked_gb = had + size_class(verdict.wanted_mib) * shape.tasks_per_vm / 1024  # a VM's tasks share its disks
    size_gb = min(max(ceil(ceil(had / unit) * factor), ceil(asked_gb / unit)) * unit, most)
    if name == BOOT_DISK:
        return replace(shape, boot_disk_gb=size_gb)
    disks = tuple(replace(disk, size_gb=size_gb) if disk.name == name else disk for disk in shape.disks)
    return replace(shape, disks=disks)


def _more_time(shape: Shape, runnable: int | None, factor: float) -> Shape:
    had, most = shape.time_s(runnable), max_time_s(shape)
    if not 0 < had < most:
        unset = "the job sets no time limit that could grow, and Batch allows"
        limit = "the task had all the time that Batch allows," if had else unset
        raise NoFit(f"{limit} at most {format_duration(most)}: split the work, or make it resume from a checkpoint")
    seconds = min(ceil(had * factor), most)
    if runnable is None:
        return replace(shape, time_limit_s=seconds)
    limits = tuple(seconds if position == runnable else old for position, old in enumerate(shape.timeouts_s))
    return replace(shape, timeouts_s=limits)


def _needs_larger_template(shape: Shape, cause: Cause) -> str:
    return (
        f"the instance template {shape.template} fixes the machine and its disks: list another template under "
        f"causes.{cause}.steps, as instance_template, or replay with --instance-template"
    )
