"""The one place where a run's first job is created: for `submit`, for `exec` and for the canary."""

from collections.abc import Callable
from typing import TypeVar

from rebatch.cloud.errors import Denied
from rebatch.core.build.first_job import FirstJob, moved
from rebatch.core.diagnosis.classify import diagnose_refusal
from rebatch.core.digests import request_id_from
from rebatch.core.job.view import Job
from rebatch.core.policy import Policy
from rebatch.core.sizing.alternatives import after_rejection

Reply = TypeVar("Reply")


def _denies_machine(error: Exception) -> bool:
    return isinstance(error, Denied) and diagnose_refusal(error.status, error.message).machine_rejected


def create_first_job(
    first: FirstJob,
    policy: Policy,
    send: Callable[[Job, str], Reply],
    request_id: str,
    try_next: Callable[[Exception], bool] = _denies_machine,
) -> Reply:
    """Sends the job, and again on the next machine family for as long as Batch rejects a type that rebatch chose.

    `send` is given the job and a request id. Each machine has an id of its own, since Batch may remember its answer
    to one; they follow from `request_id`, so that a repeat of this call is safe.
    `try_next` says which of `send`'s errors are such a rejection.
    """
    job, picked, profile = first.job, first.job.picked, first.job.profile_in(policy)
    shape = asked = job.shape_in(first.region)
    while True:
        try:
            return send(job, request_id)
        except Exception as error:
            if not (picked and try_next(error) and (following := after_rejection(shape, profile, picked))):
                raise
        shape, request_id = following, request_id and request_id_from(request_id)
        job = moved(first.job, asked, shape)
