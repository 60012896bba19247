"""`submit`: shapes a job by the policy, chooses its place, and creates it with the caller's own credentials."""

import json
import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from rebatch.cloud.errors import CloudError, Conflict, Denied, Throttled
from rebatch.cloud.registry import ImageRefused, RegistryDown
from rebatch.cloud.settings import Settings
from rebatch.core.batch.fields import drop_variables, set_variables, shared_variables
from rebatch.core.batch.images import SET_ENTRYPOINT
from rebatch.core.batch.likeness import image_tags_digest_of, sizing_key_of
from rebatch.core.batch.own_settings import add_settings, settings_of, settings_warnings
from rebatch.core.batch.ownership import EXEC_LABEL, OPT_IN_LABEL, through_exec
from rebatch.core.batch.pins import pin, tags_of, unpin
from rebatch.core.batch.reshaping import reshape
from rebatch.core.batch.sheet_job import (
    UNREAD_ENTRYPOINT,
    has_unread_entrypoints,
    refresh_entrypoints,
    sheet_change,
    sheet_warnings,
    with_sheet,
)
from rebatch.core.batch.spec import regions_of, shape_of, traits_of
from rebatch.core.batch.status import Job
from rebatch.core.batch.v1alpha import WAITS_FOR
from rebatch.core.decide import learning
from rebatch.core.decide.claims import JOB_ID
from rebatch.core.decide.context import Decision, digest
from rebatch.core.decide.first_attempt import prepare
from rebatch.core.decide.messages import job_hint
from rebatch.core.decide.new_run import start
from rebatch.core.decide.prefetch import SAMPLES
from rebatch.core.decide.rejections import mark_picked
from rebatch.core.decide.sites import choose_site, patience_s, usual_wait_s
from rebatch.core.errors import BadInput
from rebatch.core.model.job import JobName
from rebatch.core.model.shared_stats import STOCKOUTS, SharedState, Stat, needs_series, waits_series
from rebatch.core.model.sheet import Sheet
from rebatch.core.policy import Policy
from rebatch.core.policy.own_settings import SETTINGS
from rebatch.core.present.policy_warnings import own_warnings
from rebatch.core.sizing.changes import changes
from rebatch.core.units import format_duration
from rebatch.service.client.connect import connect
from rebatch.service.client.explain import NO_PROJECT, local_settings, naming
from rebatch.service.client.first_job import create_first_job
from rebatch.service.client.own_policy import both_policies, for_first_attempt, from_environment, only_for_first_attempt
from rebatch.service.deployment import Deployment
from rebatch.service.digests import Digests

FINGERPRINT = "REBATCH_SUBMISSION"

_REGION = re.compile(r"[a-z]+(-[a-z]+)+[0-9]+")

Stats = Callable[[str], Sequence[Stat]]


@dataclass(frozen=True, kw_only=True)
class Request:
    job: Job
    region: str | None
    gpus: int | None
    source: str = ""
    """The file that the job was read from."""
    sheet: Sheet | None = None
    policy: Policy | None = None
    """The user's own, if any, beside the deployed one."""
    unchecked: bool = False
    """The deployed policy could not be read, so the built-in one stands in for it."""
    from_exec: bool = False


@dataclass(frozen=True, kw_only=True)
class Submission:
    job: Job
    """As it would be sent; once it exists, as Batch has it."""
    region: str
    changes: list[str]
    warnings: list[str]
    run: str | None = None
    created: bool = False


def connect_for(request: Request) -> tuple[Deployment, Request]:
    """The deployment with its deployed policy; and the request, with REBATCH_POLICY's if it has none of its own."""
    deployment = connect()
    deployed, own = both_policies(deployment, request.policy)
    return replace(deployment, policy=deployed or Policy()), replace(request, policy=own, unchecked=not deployed)


def dry_run(request: Request) -> Submission:
    """What `submit` would send. With a policy, or with no deployment in the environment, no service is called."""
    settings = local_settings()
    if request.policy is None and settings.project != NO_PROJECT:
        deployment, request = connect_for(request)
        shaped = shape_job(request, settings, deployment.policy, stats_of(deployment))
        return _with_images(deployment, for_first_attempt(deployment.policy, request.policy), shaped)
    policy = request.policy or from_environment(settings)
    shaped = shape_job(replace(request, policy=policy), settings, Policy(), lambda series: ())
    if has_unread_entrypoints(shaped.job):
        shaped.warnings.append(
            f"a container's entrypoint is shown as {UNREAD_ENTRYPOINT}, since this dry run reads no registry. "
            "`submit` will read it, but the job as it is shown cannot start"
        )
    if settings.project == NO_PROJECT:
        built_in = "" if policy else ", and the policy is the built-in one"
        shaped.warnings.append(f"REBATCH_PROJECT is not set, so the topic's project is shown as {NO_PROJECT}{built_in}")
    return shaped


def submit(deployment: Deployment, request: Request, job_id: str | None) -> Submission:
    """Idempotent on `job_id`: the same job is created once, and a different job under that id is an error."""
    if job_id is not None:
        check_job_id(job_id)
    settings, policy = deployment.settings, for_first_attempt(deployment.policy, request.policy)
    shaped = shape_job(request, settings, deployment.policy, stats_of(deployment))
    if shaped.region not in settings.regions:
        shaped.warnings.append(
            f"{shaped.region} is not among REBATCH_REGIONS, so the job goes unnoticed if its messages are lost: "
            "add it to the deployment's regions"
        )
    existing = None
    # An earlier call with this id may have chosen another site.
    if job_id and policy.sites and not (request.region or regions_of(request.job)):
        regions = dict.fromkeys((settings.regions[0], *(site.region for site in policy.sites)))
        existing = next(filter(None, (deployment.batch.get(JobName(each, job_id)) for each in regions)), None)
    name = JobName(shaped.region, job_id or _new_id(deployment.clock()))
    try:
        sent = shaped if existing else _with_images(deployment, policy, shaped)
    except (BadInput, RegistryDown):  # a job that was submitted before needs nothing of the registry
        if not (existing := deployment.batch.get(name)):
            raise
    made = None if existing else _create(deployment, name, sent.job)
    shaped = sent if made else shaped
    found = made or existing or deployment.batch.get(name)
    if not found:
        raise BadInput(f"Batch says that the id {name.id} is taken, but shows no such job: choose another id")
    if not made and shared_variables(found).get(FINGERPRINT) != shared_variables(shaped.job)[FINGERPRINT]:
        raise BadInput(
            f"a different job, or this one as another policy shaped it, already has the id {name.id} "
            f"({found['name']}): choose another id"
        )
    if (
        made
        and (got := shape_of(made).machine_type) != (asked := shape_of(shaped.job).machine_type)
        and traits_of(made).picked_by_submit
    ):
        shaped.changes.append(f"{asked} → {got}, as Batch rejected the first")
    with suppress(CloudError):  # Batch's own message, or else the sweep, brings the same news a little later
        deployment.topics.publish("events", [job_hint(found["name"], found["uid"])])
    return replace(shaped, job=found, region=found["name"].split("/")[3], run=found["uid"], created=bool(made))


def check_job_id(job_id: str) -> None:
    if not JOB_ID.fullmatch(job_id):
        raise BadInput(
            f"{job_id[:100]!r} cannot be a job's id: use up to 63 lower-case letters, digits and hyphens, "
            "starting with a letter and not ending with a hyphen"
        )


def _with_images(deployment: Deployment, policy: Policy, shaped: Submission) -> Submission:
    """The job pinned to its images as they now are, with a warning for each that cannot be read."""
    job, tags = deepcopy(shaped.job), tags_of(shaped.job)
    found = Digests(deployment).find(tags, policy.registries)
    pin(job, found.digests)
    _read_entrypoints(deployment, policy, job)
    unpinned = tags_of(job)
    pinned = [f"{tag} pinned to its digest" for tag in tags if tag not in unpinned]
    warnings = [found.warnings[tag] for tag in unpinned]
    return replace(shaped, job=job, changes=[*shaped.changes, *pinned], warnings=[*shaped.warnings, *warnings])


def _read_entrypoints(deployment: Deployment, policy: Policy, job: Job) -> None:
    """The wrapper that gives a task its row must know which program to start."""
    try:
        refresh_entrypoints(job, deployment.registry.reader(policy.registries))
    except ImageRefused as refusal:
        raise BadInput(
            f"a sheet needs each container's entrypoint, and an image's could not be read: {refusal.why}. Check the "
            f"image's name, your right to read it and the policy's registries, or {SET_ENTRYPOINT}"
        ) from refusal


def _new_id(now: float) -> str:
    return f"job-{datetime.fromtimestamp(now, UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def _create(deployment: Deployment, name: JobName, job: Job) -> Job | None:
    """None if the id is taken."""
    try:
        return create_first_job(deployment, name, job)
    except Conflict:
        return None
    except Denied as denied:
        if denied.status == 400:
            raise BadInput(
                f"Batch refused the job: {denied.message.rstrip('.')}. Correct it, and submit it again"
            ) from denied
        raise CloudError(
            f"{denied}. Check the project, and that you have roles/batch.jobsEditor on it and "
            "roles/iam.serviceAccountUser on the job's service account"
        ) from denied
    except Throttled:
        raise
    except CloudError as error:
        raise CloudError(f"{error}. In case the job was created, submit it again with the id {name.id}") from error


def stats_of(deployment: Deployment) -> Stats:
    def stats(series: str) -> Sequence[Stat]:
        with suppress(CloudError):  # what was learned is a hint, and must not stop a job
            return deployment.records.stats(series, SAMPLES)
        return ()

    return stats


def shape_job(request: Request, settings: Settings, deployed: Policy, stats: Stats) -> Submission:
    """The job as it would be created, and where. It calls nothing but `stats`."""
    job, region, gpus, own = deepcopy(request.job), request.region, request.gpus, request.policy
    if through_exec(job) and not request.from_exec:  # a copy of such a job: no gateway will show its retries
        del job["labels"][EXEC_LABEL]
    if region is not None and not _REGION.fullmatch(region):
        raise BadInput(f"{region[:100]!r} is not a region: name one like us-central1")
    fixed = region or next(iter(regions_of(job)), None)
    region, policy = fixed or settings.regions[0], for_first_attempt(deployed, own)
    labels = job.get("labels", {}) | {OPT_IN_LABEL: settings.name}
    with naming(request.source):
        in_vain = [*add_settings(job, own.stated_for(labels)), *only_for_first_attempt(deployed, own)] if own else []
        in_vain += settings_warnings(job | {"labels": labels}, deployed)
    if text := settings_of(job):
        in_vain += own_warnings(deployed, labels, text)
    if request.unchecked:
        in_vain.append("the deployed policy could not be read, and in retries what it states may overrule yours")
    profile = deployed.profile_for(labels, text)
    if request.sheet:
        job = with_sheet(job, request.sheet)
    shaping = partial(prepare, job, profile, name=settings.name, project=settings.project, region=region, gpus=gpus)
    shaping = partial(shaping, observing=policy.mode == "observe", registries=deployed.registries)
    with naming(request.source):
        prepared = plain = shaping()
    if profile.learn.first_attempt and (likeness := sizing_key_of(plain.job, profile.name)):
        known = stats(needs_series(likeness))
        prepared = shaping(
            learned=learning.for_first_attempt(known, image_tags_digest_of(plain.job), shape_of(plain.job))
        )
    if request.sheet:
        prepared.changes.insert(0, sheet_change(request.job, request.sheet))
        prepared.warnings.extend((*request.sheet.warnings, *sheet_warnings(request.job, request.sheet)))
    if text != settings_of(request.job):
        prepared.changes.append(f"{SETTINGS} set from the policy, so that retries follow it too")
    set_variables(prepared.job, {FINGERPRINT: _fingerprint(plain.job)})
    shaped = Submission(job=prepared.job, region=region, changes=prepared.changes, warnings=prepared.warnings)
    shaped = _placed(shaped, policy, stats, fixed=bool(fixed)) if policy.sites else shaped
    return replace(shaped, warnings=[*shaped.warnings, *in_vain])


def _fingerprint(job: Job) -> str:
    """Batch fills in what it likes, so jobs are told apart by this. Learned sizes and pins change, and are left out."""
    job = deepcopy(job)
    unpin(job)
    drop_variables(job, [FINGERPRINT, WAITS_FOR])
    return digest(json.dumps(job, sort_keys=True))[:32]


def _placed(shaped: Submission, policy: Policy, stats: Stats, *, fixed: bool) -> Submission:
    """Leaves a site that is too slow for the job's patience, by the rule that retries follow."""
    run = start(shaped.job | {"uid": "new"}, JobName(shaped.region, "new"), policy, 0)
    here, profile = run.attempt(1).shape, policy.profile_of(run)
    site = next((site for site in policy.sites if site.name == here.site), None)
    if site is None:
        return shaped
    wait_s, patience = usual_wait_s(site, stats(waits_series(site.name))), patience_s(here, profile, policy.sites)
    if wait_s <= patience:
        return shaped
    slow = (
        f"site {site.name} usually waits {format_duration(wait_s)}, "
        f"past the job's patience of {format_duration(patience)}"
    )
    waits = SharedState(
        stats={STOCKOUTS: ()} | {waits_series(s.name): stats(waits_series(s.name)) for s in policy.sites}
    )
    there = choose_site(Decision(run=run, policy=policy, profile=profile, shared=waits, now=0), here)
    loses_named_machine = there.machine_type != here.machine_type and not run.traits.picked_by_submit
    if there == here or loses_named_machine:
        return replace(shaped, warnings=[*shaped.warnings, f"{slow}, and no other site suits it: raise the patience"])
    if fixed:
        fix = f"name no region or location, and it goes to {there.site}"
        return replace(shaped, warnings=[*shaped.warnings, f"{slow}: {fix}"])
    reshape(shaped.job, here, there)
    if run.traits.picked_by_submit:
        mark_picked(shaped.job, there, gpu_too=len(run.traits.picked_by_submit) > 1)
    return replace(
        shaped, region=there.region, changes=[*shaped.changes, f"{', '.join(changes(here, there))}, as {slow}"]
    )
