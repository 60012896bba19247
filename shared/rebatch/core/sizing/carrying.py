"""The sizes that tasks had reached in one run, carried over to its continuation or to an engine's next try."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from rebatch.core.machines.machine_types import memory_share_mib
from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.model.use import BOOT_DISK
from rebatch.core.policy import Profile, Step
from rebatch.core.sizing.alternatives import with_gpu_model
from rebatch.core.sizing.fit import fit, with_own_gpus
from rebatch.core.sizing.gpus import gpu_gib
from rebatch.core.sizing.picking import NoFit
from rebatch.core.sizing.remedies import with_more_memory
from rebatch.core.sizing.shrinking import asked_in, is_shrunk
from rebatch.core.sizing.steps import apply_step, max_time_s


def sizes_reached(earlier: Run, indices: Indices, base: Shape, asked: Shape, profile: Profile) -> dict[Shape, Indices]:
    """The tasks by the shape in which to start them: `base`, with whatever they had gained in the earlier run.

    `asked` is what the corrected job asks for. Where it asks for less than the earlier job, nothing is carried.
    """
    sizes = defaultdict[Shape, Indices](Indices)
    for reached, tasks in _last_shapes(earlier, indices):
        sizes[_carried(base, reached, earlier.asked, asked, profile)] |= tasks
    if new := indices - earlier.all_tasks:
        sizes[base] |= new
    return dict(sizes)


def size_reached(earlier: Run, base: Shape, profile: Profile) -> Shape:
    """`base`, with what an earlier try last ran with. Like a learned shape, it remembers what was asked for."""
    shape = _carried(base, earlier.last_that_ran.shape, earlier.asked, base.as_asked(), profile)
    return shape if shape in (base, base.as_asked()) else replace(shape, asked=asked_in(base.as_asked()))


def at_size_asked(shape: Shape, asked: Shape) -> Shape:
    """The shape of a continuation's first job, without what its own tasks had reached."""
    if shape.asked:  # nothing was carried into a learned size
        return shape
    sized = replace(replace(shape, asked=asked_in(asked)).as_asked(), gpu_type=asked.gpu_type, template=asked.template)
    return replace(sized, time_limit_s=asked.time_limit_s, timeouts_s=asked.timeouts_s)


def _last_shapes(run: Run, indices: Indices) -> Iterator[tuple[Shape, Indices]]:
    """A size that was only planned for a task, and perhaps held as too dear, is not one that it reached."""
    for attempt in reversed(run.attempts):
        if attempt.seen and (tasks := indices & attempt.indices):
            indices -= tasks
            yield attempt.shape, tasks
    yield from ((cohort.shape, cohort.indices) for cohort in run.among(indices))


def _carried(base: Shape, reached: Shape, before: Shape, asked: Shape, profile: Profile) -> Shape:
    """What the policy or the catalogue does not allow is left out: the task can ask for it again."""
    shape = unlearned = base.as_asked() if is_shrunk(base) else replace(base, asked=None)
    shape = _with_time_gained(shape, reached, before, asked)

    def disk_gb(name: str) -> int:
        return max(shape.disk_gb(name), _gain(reached.disk_gb(name), before.disk_gb(name), asked.disk_gb(name)))

    disks = tuple(replace(disk, size_gb=disk_gb(disk.name)) for disk in shape.disks)
    if not shape.template and (disk_gb(BOOT_DISK), disks) != (shape.boot_disk_gb, shape.disks):
        with suppress(NoFit):
            shape = fit(replace(shape, boot_disk_gb=disk_gb(BOOT_DISK), disks=disks), profile)
    if reached.template and reached.template != before.template == asked.template:
        step = Step(instance_template=reached.template, cpu_milli=reached.cpu_milli, memory_mib=reached.memory_mib)
        with suppress(NoFit):
            shape = apply_step(shape, step, profile)
    has, had, asks = (with_own_gpus(each).gpu_type for each in (reached, before, asked))
    if had and had == asks and gpu_gib(has) > gpu_gib(had):
        with suppress(NoFit):
            shape = with_gpu_model(replace(shape, outgrown_gpu_gib=reached.outgrown_gpu_gib), has, profile)
    if reached.memory_mib > memory_share_mib(before) and asked.memory_mib >= before.memory_mib:
        with suppress(NoFit):
            shape = with_more_memory(shape, min(reached.memory_mib, profile.limits.memory_mib), profile)
    stays_learned = shape == unlearned and (is_shrunk(reached) or not is_shrunk(base))
    return base if stays_learned else shape


def _with_time_gained(shape: Shape, reached: Shape, before: Shape, asked: Shape) -> Shape:
    """A limit of 0 is none, and stays so. Runnables' timeouts are carried only if the job has as many runnables."""
    times = zip(_times(shape), _times(reached), _times(before), _times(asked), strict=False)
    limit_s, *timeouts_s = (own and max(own, min(_gain(*others), max_time_s(shape))) for own, *others in times)
    alike = len(shape.timeouts_s) == len(reached.timeouts_s) == len(timeouts_s)
    return replace(shape, time_limit_s=limit_s, timeouts_s=tuple(timeouts_s) if alike else shape.timeouts_s)


def _times(shape: Shape) -> tuple[int, ...]:
    return shape.time_limit_s, *shape.timeouts_s


def _gain(reached: int, before: int, asked: int) -> int:
    """The amount that was reached, if it is to be carried over, and otherwise 0."""
    return reached if reached > before and asked >= before else 0
