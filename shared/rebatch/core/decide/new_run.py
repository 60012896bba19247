"""How a user's job becomes a run."""

from msgspec.structs import replace

from rebatch.core.batch.likeness import image_tags_digest_of, sizing_key_of
from rebatch.core.batch.own_settings import settings_of
from rebatch.core.batch.ownership import workload_of
from rebatch.core.batch.spec import shape_of, traits_of
from rebatch.core.batch.status import Job, created_at, ended_at
from rebatch.core.decide.sites import site_of
from rebatch.core.model import transitions
from rebatch.core.model.indices import every
from rebatch.core.model.job import JobName
from rebatch.core.model.run import Run
from rebatch.core.policy import Policy
from rebatch.core.units import DAY_S

ADOPTED_WITHIN_S = 60 * DAY_S
"""Longer than Pub/Sub keeps any message, and shorter than the ledger keeps a run that has ended."""


def may_start(job: Job, now: float) -> bool:
    """A job that ended long ago may have had a run already, whose record has since expired."""
    return now - (ended_at(job) or now) < ADOPTED_WITHIN_S


def placeholder_run(job: Job, name: JobName, now: float) -> Run:
    """A run that stands for the job until `start` has read it, so that an error in `start` can be recorded."""
    return replace(start({"uid": job["uid"]}, name, Policy(), now), is_placeholder=True)


def start(job: Job, name: JobName, policy: Policy, now: float) -> Run:
    """The run that a user's job begins, with nothing yet known of how it went."""
    labels, traits = dict(job.get("labels", {})), traits_of(job)
    profile = policy.profile_for(labels)
    shape = shape_of(job, region=name.region)
    shape = replace(shape, site=site_of(shape, policy.sites))
    tasks, created = every(traits.task_count), created_at(job) or now
    cohort = transitions.first_cohort(tasks, shape)
    return Run(
        id=job["uid"],
        labels=labels,
        profile=profile.name,
        settings=settings_of(job),
        workload=workload_of(job, profile.name),
        sizing_key=sizing_key_of(job, profile.name),
        image_tags_digest=image_tags_digest_of(job),
        traits=traits,
        created_at=created,
        changed_at=now,
        check_at=now,
        cohorts=[cohort],
        attempts=[transitions.first_attempt(name, job["uid"], cohort, traits.parallelism, created)],
    )
