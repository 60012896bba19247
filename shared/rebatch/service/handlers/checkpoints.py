"""Reads what tasks have written under their REBATCH_CHECKPOINT."""

from rebatch.cloud.errors import Denied
from rebatch.core.decide.context import ProgressCheck
from rebatch.core.diagnosis.checkpoints import Checkpoints, declared
from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.indices import Indices, union
from rebatch.core.model.run import Run
from rebatch.service.deployment import Deployment


def last_checkpoints(
    deployment: Deployment, run: Run, attempt: Attempt, job: Job, indices: Indices
) -> dict[int, float]:
    """When the newest object under each task's prefix was written, in this attempt or before it. Raises CloudError.

    `job` is the attempt's own. A task with no object is left out. Raises BadInput if a prefix cannot be expanded.
    """
    if not declared(job):
        return {}
    return _checkpoints(deployment, run, attempt, job, indices).newest(deployment.storage.objects)


def check_progress(
    deployment: Deployment, run: Run, attempt: Attempt, job: Job, indices: Indices
) -> ProgressCheck | None:
    """None if the job declares no checkpoint. An outage is raised, so that nothing is decided without an answer."""
    if not indices or not declared(job):
        return None
    try:
        checkpoints = _checkpoints(deployment, run, attempt, job, indices)
    except BadInput as why:
        return ProgressCheck(obstacle=str(why))
    try:
        newest = checkpoints.newest(deployment.storage.objects)
    except Denied as denied:
        buckets = ", ".join(f"gs://{bucket}" for bucket in checkpoints.buckets)
        said = f"rebatch may not list {buckets} to see its checkpoints ({denied.status})"
        return ProgressCheck(obstacle=f"{said}: add the bucket to Terraform's output_buckets")
    began = job.status.created_at
    saved = Indices(index for index, written_at in newest.items() if written_at > began)
    if run.traits.gang:
        return ProgressCheck(saved=attempt.indices if saved else saved)
    beside_it = union(each.indices for each in run.attempts if each.ended_at is None or each.ended_at > began)
    shared = checkpoints.shared_with(beside_it)
    return ProgressCheck(saved=saved - shared, shared=shared)


def _checkpoints(deployment: Deployment, run: Run, attempt: Attempt, job: Job, indices: Indices) -> Checkpoints:
    spec = job if attempt.number == 1 else deployment.storage.spec(run.id)
    if not spec:
        raise BadInput("its checkpoints cannot be found, as the job's spec is gone")
    return Checkpoints(spec, indices, job_id=run.job.id, uid=run.id)
