"""The first job of a run that continues another: it is the corrected job, narrowed as a partial retry is."""

import msgspec

from rebatch.core.build.draft import Draft
from rebatch.core.build.entrypoints import name_entrypoints
from rebatch.core.build.first_job import moved
from rebatch.core.build.shell.wrapper import narrow, needs_wrapping, unwrap
from rebatch.core.errors import BadInput
from rebatch.core.job.continued import CONTINUES, Continues, continues_of
from rebatch.core.job.fields import (
    MAX_JOB_BYTES,
    JobJson,
    bytes_of,
    drop_variables,
    group_of,
    number,
    put,
    set_variables,
)
from rebatch.core.job.images import ReadImage
from rebatch.core.job.marks import DeploymentId
from rebatch.core.job.rows import INDICES, MAX_ROW_BYTES
from rebatch.core.job.view import Job
from rebatch.core.job.wrapped import COUNT, PARTIAL_SIGNATURE, WITHOUT_A_WRAPPER
from rebatch.core.model.indices import Indices
from rebatch.core.model.shape import Shape


def resized(first: Job, old: Shape, new: Shape, deployment: DeploymentId) -> Job:
    """A first job that has been built, at another size."""
    draft = Draft(moved(first, old, new))
    left_to_batch = draft.traits.retries_natively
    draft.finish(new, first.json, deployment, task_try=1, left_to_batch=left_to_batch, measure=first.has_probe)
    return Job(draft.json)


def part_of(whole: Job, indices: Indices, mark: Continues, read_image: ReadImage) -> Job:
    """The job that runs these tasks of a first job, and from which `whole_job` gets all of it back."""
    job = whole.edited(_narrow, indices, read_image) if len(indices) < whole.task_count else whole
    environments = group_of(whole.json).get("taskEnvironments", []) if job is not whole else []
    parallelism = number(group_of(whole.json), "parallelism")
    text = msgspec.json.encode(msgspec.structs.replace(mark, parallelism=parallelism, environments=environments))
    job = job.edited(set_variables, {CONTINUES: text.decode()})
    if len(text) > MAX_ROW_BYTES:
        raise BadInput("the job's taskEnvironments are too large to be continued: move their values into a sheet")
    if bytes_of(job.json) > MAX_JOB_BYTES:
        raise BadInput("a list of indices takes the job past Batch's 1 MB limit: move its script or data to a file")
    return job


def whole_job(job: Job) -> Job:
    """A run's first job with all of the run's tasks. Only one that continues another run lacks any."""
    return job.edited(_widen, mark) if (mark := continues_of(job)) else job


def _narrow(job: JobJson, indices: Indices, read_image: ReadImage) -> None:
    try:
        images = name_entrypoints(job, read_image) if needs_wrapping(job) else []
    except BadInput as why:
        raise BadInput(f"some of the job's tasks cannot run without the rest: {why}. {WITHOUT_A_WRAPPER}") from why
    narrow(job, indices, (name for image in images for name in image.variable_names))
    if number(group_of(job), "parallelism") > len(indices):
        group_of(job)["parallelism"] = str(len(indices))


def _widen(job: JobJson, mark: Continues) -> None:
    unwrap(job, PARTIAL_SIGNATURE)
    drop_variables(job, [CONTINUES, INDICES, COUNT])
    group = group_of(job)
    group["taskCount"] = str(mark.task_count)
    put(group, "parallelism", mark.parallelism and str(mark.parallelism))
    if mark.environments:
        group["taskEnvironments"] = mark.environments
