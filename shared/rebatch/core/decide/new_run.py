"""How a user's job becomes a run."""

from msgspec.structs import replace

from rebatch.core.build.traits import traits_of
from rebatch.core.job.partial import with_uid
from rebatch.core.job.view import Job
from rebatch.core.model import transitions
from rebatch.core.model.indices import every
from rebatch.core.model.job import JobName
from rebatch.core.model.run import Run
from rebatch.core.policy import Policy
from rebatch.core.sizing.likeness import image_tags_digest_of, sizing_key_of, workload_of
from rebatch.core.sizing.sites import site_of
from rebatch.core.units import DAY_S

ADOPTED_WITHIN_S = 60 * DAY_S
"""Longer than Pub/Sub keeps any message, and shorter than the ledger keeps a run that has ended."""


def may_start(job: Job, now: float) -> bool:
    """A job that ended long ago may have had a run already, whose record has since expired."""
    return now - (job.status.ended_at or now) < ADOPTED_WITHIN_S


def placeholder_run(job: Job, name: JobName, now: float) -> Run:
    """A run that stands for the job until `start` has read it, so that an error in `start` can be recorded."""
    return replace(start(with_uid(Job({}), job.uid), name, Policy(), now), is_placeholder=True)


def start(job: Job, name: JobName, policy: Policy, now: float) -> Run:
    """The run that a user's job begins, with nothing yet known of how it went."""
    labels, traits = dict(job.labels), traits_of(job)
    profile = policy.profile_for(labels)
    shape = job.shape_in(name.region)
    shape = replace(shape, site=site.name) if (site := site_of(shape, policy.sites)) else shape
    tasks, created = every(traits.task_count), job.status.created_at or now
    cohort = transitions.first_cohort(tasks, shape)
    return Run(
        id=job.uid,
        labels=labels,
        profile=profile.name,
        settings=job.settings,
        workload=workload_of(job, profile.name),
        sizing_key=sizing_key_of(job, profile.name),
        image_tags_digest=image_tags_digest_of(job),
        traits=traits,
        created_at=created,
        changed_at=now,
        check_at=now,
        cohorts=[cohort],
        attempts=[transitions.first_attempt(name, job.uid, cohort, traits.parallelism, created)],
    )
