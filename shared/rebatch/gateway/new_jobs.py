"""CreateJob: the job is adapted for its engine, shaped as by `rebatch submit`, and created with the caller's token."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from google.api_core import exceptions
from google.protobuf.json_format import MessageToDict, ParseDict

from rebatch.cloud.errors import CloudError
from rebatch.cloud.storage import Scripts
from rebatch.core.build.first_job import FirstJob
from rebatch.core.build.own_settings import with_settings
from rebatch.core.build.reshaping import drop_declined_gpus
from rebatch.core.build.under_exec import adapted, engine_warnings, marked, script_urls
from rebatch.core.diagnosis.classify import diagnose_refusal
from rebatch.core.engines import engine_of
from rebatch.core.errors import BadInput
from rebatch.core.job.marks import CALL_LABEL, opt_in
from rebatch.core.job.names import in_project
from rebatch.core.job.pins import pin
from rebatch.core.job.view import Job
from rebatch.core.model.run import Run
from rebatch.core.model.shared_stats import Stat
from rebatch.core.policy import Policy
from rebatch.core.present.views import engine_task
from rebatch.core.submit.own_policy import for_first_attempt
from rebatch.core.submit.shaping import Request, shape_job
from rebatch.core.submit.tries import why_not_run
from rebatch.gateway.history import History
from rebatch.gateway.jobs import Jobs
from rebatch.gateway.ledger_reader import Recent
from rebatch.gateway.notices import Notices
from rebatch.gateway.supervisor import Supervisor
from rebatch.gateway.upstream import CREATE_JOB, Caller
from rebatch.service.client.submit import stats_of
from rebatch.service.create import create_first_job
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
        self,
        deployment: Deployment,
        supervisor: Supervisor,
        jobs: Jobs,
        history: History,
        shaping: Shaping,
        notices: Notices,
    ) -> None:
        self._deployment, self._supervisor, self._jobs = deployment, supervisor, jobs
        self._history, self._shaping, self._notices = history, shaping, notices
        self._digests, self._storage = Digests(deployment), Scripts(deployment.settings)
        self._admitted = Recent[bool]()

    def create(self, caller: Caller, request: Any) -> Any:
        def send(job: Job, request_id: str) -> Any:
            request.ClearField("job")
            ParseDict(job.json, request.job)
            if request.job_id:  # otherwise only the client's own request id keeps a repeat from making a second job
                request.request_id = request_id
            return caller.send(CREATE_JOB, request)

        def try_next(error: Exception) -> bool:
            if isinstance(error, exceptions.AlreadyExists):  # this may repeat a request whose job a later machine took
                return bool(request.request_id)
            return isinstance(error, exceptions.BadRequest) and diagnose_refusal(400, error.message).machine_rejected

        asked = Job(MessageToDict(request.job))
        if obstacle := self._obstacle(request, asked):
            warnings: Sequence[str] = [f"jobs {obstacle} {UNSUPERVISED}"]
            created = caller.send(CREATE_JOB, request)
        else:
            first, earlier = self._prepared(caller, request, asked)
            if earlier and request.job_id and (why := why_not_run(first.job, earlier)):
                self._notices.say(f"{engine_task(earlier)}: {why}")
                return self._jobs.spared.add(request, why, self._deployment.clock())
            warnings = first.warnings
            created = create_first_job(first, self._supervisor.policy, send, request.request_id, try_next)
            if earlier:
                self._history.note_next_try(earlier)
        for warning in warnings:
            self._notices.warn(warning, about=created.name.rpartition("/")[2])
        # A repeated request_id gives the job that the first call made, which may have failed since.
        return self._jobs.shown(caller, created)

    def _obstacle(self, request: Any, job: Job) -> str:
        project = self._deployment.settings.project
        if request.parent.count("/") != 3 or not in_project(request.parent, project):
            return f"in {request.parent}, which is outside the deployment's project ({project}),"
        if job.retry_mark:
            return "that bear the labels of a retry"
        known = deepcopy(request.job)
        known.DiscardUnknownFields()
        return "" if known == request.job else "with fields that this version of rebatch does not know"

    def _prepared(self, caller: Caller, request: Any, asked: Job) -> tuple[FirstJob, Run | None]:
        """The job to create, and the run of its engine's last try, if it goes on from one."""
        settings, shaping, region = self._deployment.settings, self._shaping, request.parent.rpartition("/")[2]

        def stats(series: str) -> Sequence[Stat]:
            return stats_of(self._deployment)(series) if self._is_admitted(caller, request.parent) else ()

        try:
            if self._supervisor.observing:  # It carries the user's settings, in case the deployment begins to act.
                job, own = marked(asked, request.job_id, shaping.labels).edited(opt_in, settings.id), shaping.policy
                job, warnings = with_settings(job, own.stated_for(job.labels)) if own else (job, [])
                return FirstJob(job=job.edited(drop_declined_gpus), region=region).noting(warnings=warnings), None
            job = adapted(asked, request.job_id, shaping.labels, self._scripts(caller, request, asked))
            earlier = self._earlier_try(caller, request, job)
            wanted = Request(
                job=job, region=region, gpus=shaping.gpus, policy=shaping.policy, from_exec=True, earlier_try=earlier
            )
            first = shape_job(wanted, settings.id, region, self._supervisor.policy, stats)
        except BadInput as error:
            caller.check_may_list(request.parent)  # the reason may quote the policy
            self._notices.warn(f"{request.job_id or 'a job'} was not created: {error}")
            raise exceptions.InvalidArgument(f"rebatch: {error}") from error
        warnings = list(engine_warnings(asked, request.job_id))
        if not self._supervisor.sweeps(region):
            warnings.append(
                f"the deployment does not sweep {region}, so a job there shows as RUNNING for ever if its messages "
                "are lost: add it to Terraform's `regions`"
            )
        return self._pinned(caller, request.parent, first).noting(warnings=warnings), earlier

    def _scripts(self, caller: Caller, request: Any, job: Job) -> list[str]:
        if not ((urls := script_urls(job, request.job_id)) and self._is_admitted(caller, request.parent)):
            return []
        try:
            return [self._storage.start_of(url) for url in urls]
        except CloudError:
            folder = urls[0].rsplit("/", 3)[0]
            self._notices.warn(
                f"the engine's scripts in {folder} cannot be read, so a task is not named, and each of the engine's "
                "own tries gets new budgets: run `exec` with credentials that may read them"
            )
            return []

    def _earlier_try(self, caller: Caller, request: Any, job: Job) -> Run | None:
        if job.task_count > 1 or engine_of(job).try_number(job) == 1:
            return None
        run = self._history.last_try(job.labels.get(CALL_LABEL, ""))
        return run if run and self._is_admitted(caller, request.parent) else None

    def _pinned(self, caller: Caller, parent: str, first: FirstJob) -> FirstJob:
        """Registries are read with the user's credentials, so only for a caller that Batch admits."""
        tags = first.job.tags
        if any(map(self._digests.would_ask, tags)):
            try:
                caller.check_may_list(parent)
            except exceptions.GoogleAPICallError as error:
                return first.noting(warnings=[not_pinned(f"Batch did not let the command list jobs ({error.code})")])
        found = self._digests.find(tags, for_first_attempt(self._supervisor.policy, self._shaping.policy).registries)
        return replace(first, job=first.job.edited(pin, found.digests)).noting(warnings=found.warnings.values())

    def _is_admitted(self, caller: Caller, parent: str) -> bool:
        """What is read with the user's credentials serves only a caller whom Batch lets see the project's jobs."""
        if not self._admitted.get(key := f"{caller.digest} {parent}"):
            try:
                caller.check_may_list(parent)
            except exceptions.GoogleAPICallError as error:
                self._notices.warn(
                    f"Batch did not let the command list jobs ({error.code}), so a job was created without what its "
                    "scripts, its earlier tries or similar tasks would have told"
                )
                return False
            self._admitted.put(key, True)
        return True
