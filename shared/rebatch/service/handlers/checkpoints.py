"""Reads what tasks have written under their REBATCH_CHECKPOINT."""

from rebatch.core.batch.status import Job
from rebatch.core.diagnosis.checkpoints import Checkpoints, declared
from rebatch.core.errors import BadInput
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.service.deployment import Deployment


def last_checkpoints(
    deployment: Deployment, run: Run, attempt: Attempt, job: Job, indices: Indices
) -> dict[int, float]:
    """When the newest object under each task's prefix was written, in this attempt or before it. Raises CloudError.

    `job` is the attempt's own. A task with no object, or with no prefix that can be expanded, is left out.
    """
    try:
        return (
            _checkpoints(deployment, run, attempt, job, indices).newest(deployment.storage.objects)
            if declared(job)
            else {}
        )
    except BadInput:
        return {}


def _checkpoints(deployment: Deployment, run: Run, attempt: Attempt, job: Job, indices: Indices) -> Checkpoints:
    spec = job if attempt.number == 1 else deployment.storage.spec(run.id)
    if not spec:
        raise BadInput("the job's spec is gone")
    return Checkpoints(spec, indices, job_id=run.job.id, uid=run.id)
