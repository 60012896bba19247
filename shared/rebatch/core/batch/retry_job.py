"""Builds the job for a later attempt from attempt 1's."""

from msgspec.structs import replace

from rebatch.core.batch import nextflow, wrapper
from rebatch.core.batch.fields import ensure_path, get_path, instance_policy, set_variables
from rebatch.core.batch.identity import Identity, with_identity, without_room_for_identity
from rebatch.core.batch.images import ImageNotRead, ImageUnusable, ReadImage, image_unknown, name_entrypoints
from rebatch.core.batch.native_retries import leave_to_batch, take_from_batch
from rebatch.core.batch.ownership import RetryMark, opt_in
from rebatch.core.batch.probe import place_probe
from rebatch.core.batch.reshaping import reshape
from rebatch.core.batch.sheet_job import has_unread_entrypoints, refresh_entrypoints
from rebatch.core.batch.spec import MAX_JOB_BYTES, MAX_PARALLELISM, bytes_of, clean, shape_of, traits_of
from rebatch.core.batch.status import Job
from rebatch.core.batch.v1alpha import READ_THROUGH_V1, flexible_machine_types
from rebatch.core.errors import BadInput
from rebatch.core.machines.machine_types import cpu_share_milli, memory_share_mib
from rebatch.core.model.indices import Indices
from rebatch.core.model.shape import DEFAULT_REQUEST, Shape, Traits


def retry_job(
    spec: Job,
    *,
    shape: Shape,
    indices: Indices,
    parallelism: int,
    mark: RetryMark,
    name: str,
    project: str,
    task_try: int,
    identity: Identity,
    no_shell: bool = False,
    left_to_batch: bool = False,
    measure: bool = False,
    read_image: ReadImage = image_unknown,
) -> Job:
    """The job that runs these tasks of `spec` again, in this shape.

    It has no dependencies: a retry is planned only once they are met, and by then those jobs may have been deleted.
    `read_image` is asked only about a container with no entrypoint.

    Raises BadInput rather than build one that Batch would refuse for its size, or that might do other work.
    """
    job, traits = clean(spec), traits_of(spec)
    job.pop(READ_THROUGH_V1, None)
    job.pop("dependencies", None)
    if traits.why_not_copied:
        raise BadInput(traits.why_not_copied)
    nextflow.start_clean(job)
    if not indices or indices.max() >= traits.task_count:
        raise BadInput(f"a retry must hold some of the job's tasks, which are 0 to {traits.task_count - 1}")
    if len(indices) < traits.task_count:
        _check_divisible(traits, len(indices))
    at_once = traits.parallelism if traits.gang or traits.in_order else parallelism
    at_once = max(1, min(at_once, len(indices), MAX_PARALLELISM))
    ensure_path(job, "taskGroups")["parallelism"] = str(at_once)
    old, new = shape_of(spec), replace(shape, tasks_per_vm=min(shape.tasks_per_vm, at_once))
    reshape(job, old, new)
    if len(indices) < traits.task_count:  # after reshaping, which may change the image's tag or the architecture
        _narrow(job, indices, read_image)
    try:
        refresh_entrypoints(job, read_image)
    except BadInput:  # what `submit` read still holds, unless it read nothing or a replay has named another tag
        if shape.image_version or has_unread_entrypoints(job):
            raise
    ensure_path(job, "taskGroups")["taskCount"] = str(len(indices))
    (leave_to_batch if left_to_batch else take_from_batch)(job, traits.retry_request)
    request = old if old.template and shape.template == old.template else new
    set_attempt_variables(job, attempt=task_try, shape=request, first=spec, picked=bool(traits.picked_by_submit))
    place_probe(job, measure=measure)
    opt_in(job, name=name, project=project)
    job["labels"] = get_path(job, "labels") | mark.labels()
    if len(indices) < traits.task_count and bytes_of(job) > MAX_JOB_BYTES:
        raise BadInput("a list of indices takes the job past Batch's 1 MB limit: move its script or data to a file")
    same = with_identity(job, identity, read_image, no_shell=no_shell)
    return same if bytes_of(same) <= MAX_JOB_BYTES else without_room_for_identity(job, identity)


def set_attempt_variables(job: Job, *, attempt: int, shape: Shape, first: Job, picked: bool) -> None:
    """Tells a task its request, or its share of the VM if the run's `first` job names a machine in place of one.

    Batch echoes its default request, so that counts as none. Nor does a machine count that `submit` has `picked`.
    """
    asked, cpu_milli, memory_mib = shape_of(first).as_asked(), shape.cpu_milli, shape.memory_mib
    named = instance_policy(first).get("machineType") or flexible_machine_types(first)
    if named and not picked and asked.memory_mib == DEFAULT_REQUEST:
        vms = [replace(shape, machine_type=name) for name in flexible_machine_types(job)] or [shape]
        memory_mib = min(map(memory_share_mib, vms)) if memory_mib == DEFAULT_REQUEST else memory_mib
        cpu_milli = min(map(cpu_share_milli, vms)) if cpu_milli == DEFAULT_REQUEST else cpu_milli
    values = {"REBATCH_ATTEMPT": attempt, "REBATCH_MEMORY_MIB": memory_mib, "REBATCH_CPUS": max(cpu_milli // 1000, 1)}
    set_variables(job, {name: str(value) for name, value in values.items()})


def _narrow(job: Job, indices: Indices, read_image: ReadImage) -> None:
    try:
        images = name_entrypoints(job, read_image) if wrapper.needs_wrapping(job) else []
    except ImageNotRead:
        raise
    except BadInput as why:
        raise ImageUnusable(f"{why}. A replay reads the image again. {wrapper.WITHOUT_A_WRAPPER}") from why
    wrapper.narrow(job, indices, (name for image in images for name in image.variable_names))


def _check_divisible(traits: Traits, count: int) -> None:
    if traits.gang:
        raise BadInput("the job's tasks wait for each other, so they can only be rerun all together")
    if traits.why_indivisible:
        raise BadInput(f"some tasks cannot be rerun without the rest: {traits.why_indivisible}")
    if count > traits.tasks_per_retry:
        raise BadInput(f"one retry of this job holds at most {traits.tasks_per_retry:,} tasks, not {count:,}")
