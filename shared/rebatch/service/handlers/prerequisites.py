"""Reads how the jobs stand that a run's first job waited for."""

from rebatch.core.decide.context import AwaitedJob
from rebatch.core.decide.prerequisites import awaited_job, awaited_run, wanted
from rebatch.core.decide.schedule import LOOK_BACK_S
from rebatch.core.engines import begins_a_run
from rebatch.core.job.view import Job
from rebatch.core.model.cohort import State
from rebatch.core.model.job import JobName
from rebatch.core.model.run import Run
from rebatch.service.deployment import Deployment


def read_prerequisites(deployment: Deployment, run: Run, first_job: Job | None) -> dict[str, AwaitedJob]:
    return {job_id: _standing(deployment, run, JobName(run.job.region, job_id)) for job_id in wanted(run, first_job)}


def _standing(deployment: Deployment, dependent: Run, name: JobName) -> AwaitedJob:
    """Ids can be reused. The job that is meant is the last one of that name to be created before its dependent."""
    job, settings = deployment.batch.get(name), deployment.settings
    if not job or job.status.created_at > dependent.created_at:
        runs = (entry.run for entry in deployment.ledger.with_job(name.id))
        meant = next((run for run in runs if run.job == name and run.created_at <= dependent.created_at), None)
        return awaited_run(meant) if meant else AwaitedJob(None)
    if not begins_a_run(job, settings.id):
        return awaited_job(job)
    if entry := deployment.ledger.get(job.uid):
        return awaited_run(entry.run)
    now = deployment.clock()
    sweep_may_find_it = now - (job.status.ended_at or now) < LOOK_BACK_S
    return AwaitedJob(State.ACTIVE) if sweep_may_find_it else awaited_job(job)
