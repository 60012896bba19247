"""From a user's job, sheet and policy to the job that is to be created, and where."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from rebatch.core.build.first_job import FirstJob, first_job, moved
from rebatch.core.build.own_settings import settings_warnings, with_settings
from rebatch.core.build.sheet_job import add_sheet, sheet_change, sheet_warnings
from rebatch.core.build.traits import traits_of
from rebatch.core.digests import digest_of_json
from rebatch.core.errors import BadInput, naming
from rebatch.core.job.fields import drop_variables, set_variables
from rebatch.core.job.marks import EXEC_LABEL, OPT_IN_LABEL, DeploymentId, drop_labels
from rebatch.core.job.pins import unpin
from rebatch.core.job.v1alpha import WAITS_FOR
from rebatch.core.job.view import Job
from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.core.model.shared_stats import STOCKOUTS, SharedState, Stat, needs_series, waits_series
from rebatch.core.model.sheet import Sheet
from rebatch.core.policy import Policy, patience_at
from rebatch.core.policy.own_settings import SETTINGS
from rebatch.core.present.policy_warnings import own_warnings
from rebatch.core.sizing import learning
from rebatch.core.sizing.changes import changes
from rebatch.core.sizing.likeness import image_tags_digest_of, sizing_key_of
from rebatch.core.sizing.sites import Outlook, choose_site, site_of, usual_wait_s
from rebatch.core.submit.own_policy import for_first_attempt, only_for_first_attempt
from rebatch.core.submit.tries import next_try
from rebatch.core.units import format_duration

FINGERPRINT = "REBATCH_SUBMISSION"
_REGION = re.compile(r"[a-z]+(-[a-z]+)+[0-9]+")

Stats = Callable[[str], Sequence[Stat]]
"""Reads the newest stats of a series."""


@dataclass(frozen=True, kw_only=True)
class Request:
    job: Job
    region: str | None = None
    gpus: int | None = None
    source: str = ""
    """The file that the job was read from."""
    sheet: Sheet | None = None
    policy: Policy | None = None
    """The user's own, if any, beside the deployed one."""
    unchecked: bool = False
    """The deployed policy could not be read, so the built-in one stands in for it."""
    from_exec: bool = False
    earlier_try: Run | None = None
    """Under `exec`: the run of the engine's last try of the same call."""
    measure: bool = False
    """Add the probe, whatever the policy says."""
    after: tuple[str, ...] = ()
    """The runs that it is to wait for, as they were named."""
    continues: str = ""
    """The run that it is to continue, as it was named."""
    indices: Indices | None = None
    names: tuple[str, ...] | None = None
    """With `indices`: of that run's tasks whose rows are unchanged, only these are to run."""

    @property
    def digest(self) -> str:
        """The same for the same files and options."""
        sheet = self.sheet and [self.sheet.variables, self.sheet.name_by, self.sheet.rows]
        options = [self.region, self.gpus, self.after, self.names, list(self.indices or ())]
        return digest_of_json([self.job.json, sheet, options, self.policy and self.policy.text])[:32]


def shape_job(
    request: Request, deployment: DeploymentId, usual_region: str, deployed: Policy, stats: Stats
) -> FirstJob:
    """It calls nothing but `stats`. Raises BadInput."""
    if request.region is not None and not _REGION.fullmatch(request.region):
        raise BadInput(f"{request.region[:100]!r} is not a region: name one like us-central1")
    job, sheet, policy = request.job, request.sheet, for_first_attempt(deployed, request.policy)
    fixed_region = request.region or next(iter(job.regions), None)
    if job.through_exec and not request.from_exec:  # a copy of such a job: no gateway will show its retries
        job = job.edited(drop_labels, EXEC_LABEL)
    labels = {**job.labels, OPT_IN_LABEL: deployment.name}
    job, of_settings = _with_own_policy(job, labels, request, deployed)
    profile = deployed.profile_for(labels, job.settings)

    build = partial(
        first_job,
        job.edited(add_sheet, sheet) if sheet else job,
        msgspec.structs.replace(profile, measure=profile.measure or request.measure),
        deployment,
        region=fixed_region or usual_region,
        gpus=request.gpus,
        observing=policy.mode == "observe",
        registries=deployed.registries,
    )
    with naming(request.source):
        first = plain = build()
    if profile.learn.first_attempt and (key := sizing_key_of(plain.job, profile.name)):
        known = stats(needs_series(key))
        learned = learning.for_first_attempt(known, image_tags_digest_of(plain.job), plain.job.shape)
        build = partial(build, learned=learned)
        first = build()
    if earlier := request.earlier_try:
        asked = plain.job.shape_in(plain.region)
        first = next_try(earlier, profile, asked=asked, own=first, kept=build(sized_like=earlier))
    first = replace(first, job=first.job.edited(set_variables, {FINGERPRINT: _fingerprint(plain.job, request)}))

    if sheet:
        first = replace(first, changes=(sheet_change(request.job.json, sheet), *first.changes))
        first = first.noting(warnings=[*sheet.warnings, *sheet_warnings(request.job.json, sheet)])
    if job.settings != request.job.settings:
        first = first.noting(changes=[f"{SETTINGS} set from the policy, so that retries follow it too"])
    first = _at_a_quick_site(first, policy, stats, may_move=not fixed_region)
    return first.noting(warnings=of_settings)


def _with_own_policy(job: Job, labels: Mapping[str, str], request: Request, deployed: Policy) -> tuple[Job, list[str]]:
    """The job with the user's policy in its settings, and a warning for each setting that is in vain."""
    warnings: list[str] = []
    with naming(request.source):
        if own := request.policy:
            job, warnings = with_settings(job, own.stated_for(labels))
            warnings += only_for_first_attempt(deployed, own)
        warnings += settings_warnings(job, deployed.stated_for(labels))
    if job.settings:
        warnings += own_warnings(deployed, labels, job.settings)
    if request.unchecked:
        warnings.append("the deployed policy could not be read, and in retries what it states may overrule yours")
    return job, warnings


def _fingerprint(job: Job, request: Request) -> str:
    """Batch fills in what it likes, so jobs are told apart by this.

    What changes with time is left out: learned sizes, pins, and which of the runs that it comes after are still open.
    """
    lasting = job.edited(unpin).edited(drop_variables, [FINGERPRINT, WAITS_FOR]).json
    return digest_of_json(lasting | {"dependencies": sorted(request.after)} if request.after else lasting)[:32]


def _at_a_quick_site(first: FirstJob, policy: Policy, stats: Stats, *, may_move: bool) -> FirstJob:
    """Leaves a site that is too slow for the job's patience, by the rule that retries follow."""
    here, profile = first.job.shape_in(first.region), first.job.profile_in(policy)
    if not (site := site_of(here, policy.sites)):
        return first
    wait_s, patience_s = usual_wait_s(site, stats(waits_series(site.name))), patience_at(profile, site)
    if wait_s <= patience_s:
        return first
    wait, patience = format_duration(wait_s), format_duration(patience_s)
    slow = f"site {site.name} usually waits {wait}, past the job's patience of {patience}"
    waits = {series: stats(series) for series in (waits_series(each.name) for each in policy.sites)}
    outlook = Outlook(profile, policy.sites, traits_of(first.job), SharedState(stats={STOCKOUTS: (), **waits}))
    here = msgspec.structs.replace(here, site=site.name)
    there = choose_site(outlook, here)
    if there == here or (there.machine_type != here.machine_type and not first.job.picked):
        return first.noting(warnings=[f"{slow}, and no other site suits it: raise the patience"])
    if not may_move:
        return first.noting(warnings=[f"{slow}: name no region or location, and it goes to {there.site}"])
    first = replace(first, job=moved(first.job, here, there), region=there.region)
    return first.noting(changes=[f"{', '.join(changes(here, there))}, as {slow}"])
