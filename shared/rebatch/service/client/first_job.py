"""Creates the first job of a run, with the caller's own credentials."""

import uuid

from rebatch.cloud.errors import Denied
from rebatch.core.batch.own_settings import profile_of_job
from rebatch.core.batch.status import Job
from rebatch.core.decide.rejections import on_next_machines
from rebatch.core.diagnosis.classify import diagnose_refusal
from rebatch.core.model.job import JobName
from rebatch.service.deployment import Deployment


def create_first_job(deployment: Deployment, name: JobName, job: Job) -> Job:
    """CreateJob, repeated on the next machine family while Batch rejects a type that rebatch chose.

    The job's id is what makes a repeat safe, so each request's own id is new.
    """
    others = on_next_machines(job, profile_of_job(deployment.policy, job), name.region)
    while True:
        try:
            return deployment.batch.create(name, job, str(uuid.uuid4()))
        except Denied as denied:
            other = diagnose_refusal(denied.status, denied.message).machine_rejected and next(others, None)
            if not other:
                raise
            job = other
