"""Reads what tasks have written under their REBATCH_CHECKPOINT."""

from rebatch.cloud.errors import Denied
from rebatch.core.build.continuing import whole_job
from rebatch.core.decide.context import ProgressCheck, Sighting
from rebatch.core.decide.progress import progress_in
from rebatch.core.diagnosis.checkpoints import Checkpoints, declared
from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.indices import Indices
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
    deployment: Deployment, run: Run, attempt: Attempt, job: Job, sighting: Sighting, indices: Indices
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
    return progress_in(run, attempt, job, sighting, checkpoints, newest)


def _checkpoints(deployment: Deployment, run: Run, attempt: Attempt, job: Job, indices: Indices) -> Checkpoints:
    spec = whole_job(job) if attempt.number == 1 else deployment.storage.spec(run.id)
    if not spec:
        raise BadInput("its checkpoints cannot be found, as the job's spec is gone")
    return Checkpoints(spec, indices, job_id=run.job.id, uid=run.id)
