"""`submit`: shapes a job by the policy, chooses its place, and creates it with the caller's own credentials."""

import math
import secrets
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from rebatch.cloud.errors import CloudError, Conflict, Denied, NotCreated, Throttled
from rebatch.cloud.registry import ImageRefused, RegistryDown
from rebatch.core.build.first_job import FirstJob
from rebatch.core.build.sheet_job import UNREAD_ENTRYPOINT, has_unread_entrypoints, refresh_entrypoints
from rebatch.core.errors import BadInput
from rebatch.core.job.images import SET_ENTRYPOINT
from rebatch.core.job.names import check_job_id
from rebatch.core.job.pins import pin
from rebatch.core.job.view import Job
from rebatch.core.model.job import JobName
from rebatch.core.model.run import Run
from rebatch.core.model.shared_stats import SAMPLES, Stat
from rebatch.core.policy import Policy
from rebatch.core.protocol.hints import job_hint
from rebatch.core.submit import stages
from rebatch.core.submit.own_policy import for_first_attempt
from rebatch.core.submit.shaping import FINGERPRINT, Request, Stats, shape_job
from rebatch.service.client.connect import both_policies, connect, from_environment
from rebatch.service.client.explain import NO_PROJECT, local_settings
from rebatch.service.create import create_first_job
from rebatch.service.deployment import Deployment
from rebatch.service.digests import Digests
from rebatch.service.lookup import UnknownRun, find_run, find_run_or_job, last_of_chain

_NOT_SWEPT = (
    "is not among REBATCH_REGIONS, so the job goes unnoticed if its messages are lost: "
    "add it to the deployment's regions"
)


class Submission(NamedTuple):
    first: FirstJob
    """With its job as Batch has it."""
    created: bool
    """False if an earlier call had created it."""


def connect_for(request: Request, deployment: Deployment | None = None) -> tuple[Deployment, Request]:
    """The deployment with its deployed policy; and the request, with REBATCH_POLICY's if it has none of its own."""
    deployment = deployment or connect()
    deployed, own = both_policies(deployment, request.policy)
    return replace(deployment, policy=deployed or Policy()), replace(request, policy=own, unchecked=not deployed)


def dry_run(request: Request) -> FirstJob:
    """What `submit` would send. With a policy or no deployment, it calls no service unless it waits for a run."""
    settings = local_settings()
    if request.after or (request.policy is None and settings.project != NO_PROJECT):
        deployment, request = connect_for(request)
        request = with_prerequisites(deployment, request)
        return with_images(deployment, request, shaped(deployment, request))
    policy = request.policy or from_environment(settings)
    first = shape_job(replace(request, policy=policy), settings.id, settings.regions[0], Policy(), lambda series: ())
    warnings = []
    if has_unread_entrypoints(first.job):
        warnings.append(
            f"a container's entrypoint is shown as {UNREAD_ENTRYPOINT}, since this dry run reads no registry. "
            "`submit` will read it, but the job as it is shown cannot start"
        )
    if settings.project == NO_PROJECT:
        built_in = "" if policy else ", and the policy is the built-in one"
        warnings.append(f"REBATCH_PROJECT is not set, so the topic's project is shown as {NO_PROJECT}{built_in}")
    return first.noting(warnings=warnings)


def submit(deployment: Deployment, request: Request, job_id: str | None) -> Submission:
    """Idempotent on `job_id`: the same job is created once, and a different job under that id is an error."""
    if job_id is not None:
        check_job_id(job_id)
    request = with_prerequisites(deployment, request)
    first = shaped(deployment, request)
    name = JobName(first.region, job_id or _new_id(deployment.clock()))
    earlier = _at_any_site(deployment, request, job_id) if job_id else None
    done = _found(earlier, first) if earlier else _create_or_find(deployment, request, name, first)
    with suppress(CloudError):  # Batch's own message, or else the sweep, brings the same news a little later
        deployment.topics.publish("events", [job_hint(done.first.job.path, done.first.job.uid)])
    return done


def with_prerequisites(deployment: Deployment, request: Request) -> Request:
    if not request.after:
        return request
    runs = [_latest(deployment, text) for text in request.after]
    for run in stages.still_to_succeed(runs):
        if not (job := deployment.batch.get(run.job)) or job.uid != run.id:
            raise BadInput(f"Batch no longer has the first job of run {run.id}: submit after `rebatch wait {run.id}`")
    return stages.after(request, runs)


def _latest(deployment: Deployment, text: str) -> Run:
    """A run that has been continued stands for the last of its chain, which may be too new for the ledger."""
    run = last_of_chain(deployment, find_run_or_job(deployment, text).run)
    if claim := run.successor:
        with suppress(UnknownRun):
            later = find_run(deployment, claim.job.path(deployment.settings.project)).run
            return later if later.predecessor and later.predecessor.key == claim.key else run
    return run


def shaped(deployment: Deployment, request: Request, usual_region: str = "") -> FirstJob:
    settings = deployment.settings
    first = shape_job(
        request, settings.id, usual_region or settings.regions[0], deployment.policy, stats_of(deployment)
    )
    return first.noting(warnings=[f"{first.region} {_NOT_SWEPT}"] * (first.region not in settings.regions))


def _at_any_site(deployment: Deployment, request: Request, job_id: str) -> Job | None:
    """An earlier call with this id may have chosen another site."""
    sites = for_first_attempt(deployment.policy, request.policy).sites
    if not sites or request.region or request.job.regions:
        return None
    regions = dict.fromkeys((deployment.settings.regions[0], *(site.region for site in sites)))
    return next(filter(None, (deployment.batch.get(JobName(region, job_id)) for region in regions)), None)


def _create_or_find(deployment: Deployment, request: Request, name: JobName, first: FirstJob) -> Submission:
    batch = deployment.batch
    try:
        sent = with_images(deployment, request, first)
    except (BadInput, RegistryDown):  # a job that was submitted before needs nothing of the registry
        if earlier := batch.get(name):
            return _found(earlier, first)
        raise
    try:
        return Submission(create(deployment, name, sent), created=True)
    except Conflict:
        if earlier := batch.get(name):
            return _found(earlier, first)
        raise BadInput(f"Batch says that the id {name.id} is taken, but shows no such job: choose another id") from None


def create(deployment: Deployment, name: JobName, first: FirstJob, *, last_call_at: float = math.inf) -> FirstJob:
    """The job as Batch has made it. Raises Conflict if its name is taken."""

    def send(job: Job, request_id: str) -> Job:
        if deployment.clock() > last_call_at:
            raise NotCreated("too much time has passed to create the job safely, so it was not created: try again")
        return deployment.batch.create(name, job, request_id)

    with _advising(name):
        made = create_first_job(first, deployment.policy, send, str(uuid.uuid4()))
    if made.picked and (got := made.shape.machine_type) != (asked := first.job.shape.machine_type):
        first = first.noting(changes=[f"{asked} → {got}, as Batch rejected the first"])
    return replace(first, job=made)


def _found(earlier: Job, first: FirstJob) -> Submission:
    if earlier.variables.get(FINGERPRINT) != first.job.variables[FINGERPRINT]:
        raise BadInput(
            f"a different job, or this one as another policy shaped it, already has the id {earlier.id} "
            f"({earlier.path}): choose another id"
        )
    return Submission(replace(first, job=earlier, region=earlier.shape.region), created=False)


def with_images(deployment: Deployment, request: Request, first: FirstJob) -> FirstJob:
    """The job pinned to its images as they now are, with a warning for each that cannot be read."""
    registries = for_first_attempt(deployment.policy, request.policy).registries
    found = Digests(deployment).find(first.job.tags, registries)
    try:  # The wrapper that gives a task its row must know which program to start.
        job = first.job.edited(pin, found.digests).edited(refresh_entrypoints, deployment.registry.reader(registries))
    except ImageRefused as refusal:
        raise BadInput(
            f"a sheet needs each container's entrypoint, and an image's could not be read: {refusal.why}. Check the "
            f"image's name, your right to read it and the policy's registries, or {SET_ENTRYPOINT}"
        ) from refusal
    pinned = [f"{tag} pinned to its digest" for tag in first.job.tags if tag not in job.tags]
    return replace(first, job=job).noting(changes=pinned, warnings=[found.warnings[tag] for tag in job.tags])


def _new_id(now: float) -> str:
    return f"job-{datetime.fromtimestamp(now, UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@contextmanager
def _advising(name: JobName) -> Iterator[None]:
    """Adds to CreateJob's errors what to do about them."""
    try:
        yield
    except Denied as denied:
        if denied.status == 400:
            raise BadInput(
                f"Batch refused the job: {denied.message.rstrip('.')}. Correct it, and submit it again"
            ) from denied
        raise NotCreated(
            f"{denied}. Check the project, and that you have roles/batch.jobsEditor on it and "
            "roles/iam.serviceAccountUser on the job's service account"
        ) from denied
    except (Conflict, NotCreated, Throttled):
        raise
    except CloudError as error:
        raise CloudError(f"{error}. In case the job was created, submit it again with the id {name.id}") from error


def stats_of(deployment: Deployment) -> Stats:
    def stats(series: str) -> Sequence[Stat]:
        with suppress(CloudError):  # what was learned is a hint, and must not stop a job
            return deployment.records.stats(series, SAMPLES)
        return ()

    return stats
