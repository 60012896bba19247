"""CreateJob: the job is adapted for its engine, shaped as by `rebatch submit`, and created with the caller's token."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from google.api_core import exceptions
from google.protobuf.json_format import MessageToDict, ParseDict

from rebatch.core.batch import engines
from rebatch.core.batch.own_settings import add_settings, profile_of_job
from rebatch.core.batch.ownership import opt_in, retry_mark
from rebatch.core.batch.pins import pin, tags_of
from rebatch.core.batch.status import Job, in_project
from rebatch.core.decide.rejections import on_next_machines
from rebatch.core.diagnosis.classify import diagnose_refusal
from rebatch.core.errors import BadInput
from rebatch.core.model.shared_stats import Stat
from rebatch.core.policy import Policy
from rebatch.gateway.jobs import Jobs
from rebatch.gateway.notices import Notices
from rebatch.gateway.supervisor import Supervisor
from rebatch.gateway.upstream import CREATE_JOB, Caller
from rebatch.service.client.own_policy import for_first_attempt
from rebatch.service.client.submit import Request, shape_job, stats_of
from rebatch.service.deployment import Deployment
from rebatch.service.digests import Digests, not_pinned

UNSUPERVISED = "are created as they are, and rebatch will not retry them"


@dataclass(frozen=True, kw_only=True)
class Shaping:
    """What the user asked of every job."""

    policy: Policy | None = None
    """The user's own, if any, which goes into each job's REBATCH_SETTINGS."""
    gpus: int | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


class NewJobs:
    def __init__(
        self, deployment: Deployment, supervisor: Supervisor, jobs: Jobs, shaping: Shaping, notices: Notices
    ) -> None:
        self._deployment, self._supervisor, self._jobs = deployment, supervisor, jobs
        self._shaping, self._notices = shaping, notices
        self._digests = Digests(deployment)

    def create(self, caller: Caller, request: Any) -> Any:
        job = MessageToDict(request.job)
        if obstacle := self._obstacle(request, job):
            warnings = [f"jobs {obstacle} {UNSUPERVISED}"]
            created = caller.send(CREATE_JOB, request)
        else:
            job, warnings = self._prepared(caller, request, job)
            created = self._send(caller, request, job)
        for warning in warnings:
            self._notices.warn(warning, about=created.name.rpartition("/")[2])
        # A repeated request_id gives the job that the first call made, which may have failed since.
        return self._jobs.shown(caller, created)

    def _send(self, caller: Caller, request: Any, job: Job) -> Any:
        """If Batch rejects a machine type that rebatch chose, the next family is tried."""
        profile = profile_of_job(self._supervisor.policy, job)
        others = on_next_machines(job, profile, request.parent.rpartition("/")[2])
        while True:
            request.ClearField("job")
            ParseDict(job, request.job)
            try:
                return caller.send(CREATE_JOB, request)
            except exceptions.BadRequest as error:
                if not (diagnose_refusal(400, error.message).machine_rejected and (other := next(others, None))):
                    raise
                job = other

    def _obstacle(self, request: Any, job: Job) -> str:
        project = self._deployment.settings.project
        if request.parent.count("/") != 3 or not in_project(request.parent, project):
            return f"in {request.parent}, which is outside the deployment's project ({project}),"
        if retry_mark(job):
            return "that bear the labels of a retry"
        known = deepcopy(request.job)
        known.DiscardUnknownFields()
        return "" if known == request.job else "with fields that this version of rebatch does not know"

    def _prepared(self, caller: Caller, request: Any, asked: Job) -> tuple[Job, list[str]]:
        settings, shaping, region = self._deployment.settings, self._shaping, request.parent.rpartition("/")[2]

        def stats(series: str) -> Sequence[Stat]:
            try:
                caller.check_may_list(request.parent)
            except exceptions.Forbidden:
                return ()
            return stats_of(self._deployment)(series)

        try:
            if self._supervisor.observing:  # It carries the user's settings, in case the deployment begins to act.
                job = engines.marked(asked, request.job_id, shaping.labels)
                opt_in(job, name=settings.name, project=settings.project)
                return job, add_settings(job, shaping.policy.stated_for(job["labels"])) if shaping.policy else []
            job = engines.adapt(asked, request.job_id, shaping.labels)
            wanted = Request(job=job, region=region, gpus=shaping.gpus, policy=shaping.policy, from_exec=True)
            shaped = shape_job(wanted, settings, self._supervisor.policy, stats)
        except BadInput as error:
            caller.check_may_list(request.parent)  # the reason may quote the policy
            self._notices.warn(f"{request.job_id or 'a job'} was not created: {error}")
            raise exceptions.InvalidArgument(f"rebatch: {error}") from error
        unpinned = self._pin(caller, request.parent, shaped.job)
        warnings = [*shaped.warnings, *unpinned, *engines.retry_warnings(asked, request.job_id)]
        if not self._supervisor.sweeps(region):
            warnings.append(
                f"the deployment does not sweep {region}, so a job there shows as RUNNING for ever if its messages "
                "are lost: add it to Terraform's `regions`"
            )
        return shaped.job, warnings

    def _pin(self, caller: Caller, parent: str, job: Job) -> list[str]:
        """Returns warnings. Registries are read with the user's credentials, so only for a caller that Batch admits."""
        tags = tags_of(job)
        if any(map(self._digests.would_ask, tags)):
            try:
                caller.check_may_list(parent)
            except exceptions.GoogleAPICallError as error:
                return [not_pinned(f"Batch did not let the command list jobs ({error.code})")]
        found = self._digests.find(tags, for_first_attempt(self._supervisor.policy, self._shaping.policy).registries)
        pin(job, found.digests)
        return list(found.warnings.values())
