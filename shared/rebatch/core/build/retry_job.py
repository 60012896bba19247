"""Builds the job for a later attempt from attempt 1's."""

from copy import deepcopy

from msgspec.structs import replace

from rebatch.core.build.draft import Draft
from rebatch.core.build.entrypoints import name_entrypoints
from rebatch.core.build.identity import Identity, with_identity, without_room_for_identity
from rebatch.core.build.sheet_job import has_unread_entrypoints, refresh_entrypoints
from rebatch.core.build.shell.wrapper import narrow, needs_wrapping
from rebatch.core.engines import engine_of
from rebatch.core.errors import BadInput
from rebatch.core.job.fields import MAX_JOB_BYTES, MAX_PARALLELISM, JobJson, bytes_of, ensure_path
from rebatch.core.job.images import ImageNotRead, ImageUnusable, ReadImage, image_unknown
from rebatch.core.job.marks import DeploymentId, RetryMark, set_labels
from rebatch.core.job.v1alpha import stop_waiting
from rebatch.core.job.view import Job
from rebatch.core.job.wrapped import WITHOUT_A_WRAPPER
from rebatch.core.model.indices import Indices
from rebatch.core.model.shape import Shape, Traits


def retry_job(
    spec: Job,
    *,
    shape: Shape,
    indices: Indices,
    parallelism: int,
    mark: RetryMark,
    deployment: DeploymentId,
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
    draft = Draft(spec)
    job, traits = draft.json, draft.traits
    stop_waiting(job)
    if traits.why_not_copied:
        raise BadInput(traits.why_not_copied)
    engine_of(spec).ready_for_rerun(job)
    if not indices or indices.max() >= traits.task_count:
        raise BadInput(f"a retry must hold some of the job's tasks, which are 0 to {traits.task_count - 1}")
    if len(indices) < traits.task_count:
        _check_divisible(traits, len(indices))
    at_once = traits.parallelism if traits.gang or traits.in_order else parallelism
    at_once = max(1, min(at_once, len(indices), MAX_PARALLELISM))
    ensure_path(job, "taskGroups")["parallelism"] = str(at_once)
    old, new = spec.shape, replace(shape, tasks_per_vm=min(shape.tasks_per_vm, at_once))
    draft.reshape(old, new)
    if len(indices) < traits.task_count:  # after reshaping, which may change the image's tag or the architecture
        _narrow(job, indices, read_image)
    try:
        refresh_entrypoints(job, read_image)
    except BadInput:  # what `submit` read still holds, unless it read nothing or a replay has named another tag
        if shape.image_version or has_unread_entrypoints(Job(job)):
            raise
    ensure_path(job, "taskGroups")["taskCount"] = str(len(indices))
    shape_told = old if old.template and shape.template == old.template else new  # a template fixes the size
    draft.finish(shape_told, spec.json, deployment, task_try=task_try, left_to_batch=left_to_batch, measure=measure)
    set_labels(job, mark.labels())
    if len(indices) < traits.task_count and bytes_of(job) > MAX_JOB_BYTES:
        raise BadInput("a list of indices takes the job past Batch's 1 MB limit: move its script or data to a file")
    same = with_identity(job, identity, read_image, no_shell=no_shell)
    return Job(same if bytes_of(same) <= MAX_JOB_BYTES else without_room_for_identity(job, identity))


def _narrow(job: JobJson, indices: Indices, read_image: ReadImage) -> None:
    try:
        images = name_entrypoints(job, read_image) if needs_wrapping(job) else []
    except ImageNotRead:
        raise
    except BadInput as why:
        raise ImageUnusable(f"{why}. A replay reads the image again. {WITHOUT_A_WRAPPER}") from why
    narrow(job, indices, (name for image in images for name in image.variable_names))


def _check_divisible(traits: Traits, count: int) -> None:
    if traits.gang:
        raise BadInput("the job's tasks wait for each other, so they can only be rerun all together")
    if traits.why_indivisible:
        raise BadInput(f"some tasks cannot be rerun without the rest: {traits.why_indivisible}")
    if count > traits.tasks_per_retry:
        raise BadInput(f"one retry of this job holds at most {traits.tasks_per_retry:,} tasks, not {count:,}")


def stating_region(job: Job, region: str) -> Job:
    """For a retry that is only shown, and so has no parent to say where it goes."""
    shown = deepcopy(job.json)
    ensure_path(shown, "allocationPolicy", "location").setdefault("allowedLocations", [f"regions/{region}"])
    return Job(shown)
