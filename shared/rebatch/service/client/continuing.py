"""`submit --continue`: claims an earlier run, and creates the job that does what it has not done."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from rebatch.cloud.errors import Absent, CloudError, Conflict, Denied, NotCreated, Throttled
from rebatch.core.build.continuing import part_of, resized, whole_job
from rebatch.core.build.first_job import FirstJob
from rebatch.core.decide.claims import LEASE_S, is_job_of
from rebatch.core.diagnosis import checkpoints
from rebatch.core.errors import BadInput, naming
from rebatch.core.job.continued import Continues, continues_of
from rebatch.core.job.names import check_job_id
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import CALL_TIMEOUT_S
from rebatch.core.model.cohort import Stage
from rebatch.core.model.indices import Indices, every, format_indices
from rebatch.core.model.job import JobName
from rebatch.core.model.reasons import already_continued
from rebatch.core.model.run import Run
from rebatch.core.model.succession import Successor
from rebatch.core.output_paths import CHECKPOINT
from rebatch.core.protocol.commands import Command
from rebatch.core.protocol.hints import job_hint, run_hint
from rebatch.core.sizing.changes import changes
from rebatch.core.submit.continuation import (
    Continuation,
    in_first_job,
    may_find_old_checkpoints,
    plan_continuation,
    sizes,
)
from rebatch.core.submit.own_policy import for_first_attempt
from rebatch.core.submit.shaping import Request
from rebatch.service.client import submit as submitting
from rebatch.service.client.operator_client import send_all
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import find_run_or_job

MOST_JOBS_READ = 20


class Continued(NamedTuple):
    continues: str
    """The earlier run's id."""
    indices: Indices
    kept: int
    first: FirstJob | None = None
    """None if there is nothing to do."""
    created: bool = False
    plan: Continuation | None = None
    """None if an earlier call has made the job."""

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.first.warnings if self.first else self.plan.warnings if self.plan else ()


def continue_run(
    deployment: Deployment,
    request: Request,
    job_id: str | None = None,
    *,
    dry_run: bool = False,
    by: str = "",
    sleep: Callable[[float], None] = time.sleep,
) -> Continued:
    """Safe to repeat. Raises BadInput if the run cannot be continued, and then nothing has been created."""
    if job_id is not None:
        check_job_id(job_id)
    earlier, version = find_run_or_job(deployment, request.continues)
    if earlier.successor:
        return _done_before(deployment, earlier, earlier.successor, request, job_id)
    plan = plan_continuation(earlier, rows_job(deployment, earlier), request)
    result = Continued(earlier.id, plan.indices, plan.kept, plan=plan)
    if not plan.indices:
        return result
    key = secrets.token_hex(8)
    job_id = job_id or f"{earlier.job.id.partition('--')[0][:50].rstrip('-')}--{key[:6]}"
    first = _first_job(deployment, plan, job_id, key, request.digest)
    if dry_run:
        return result._replace(first=first)
    name = JobName(first.region, job_id)
    if deployment.batch.get(name):
        raise BadInput(f"a job already has the id {job_id}, and a continuation is a new job: choose another id")
    project = deployment.settings.project
    claim = Command(
        action="continue",
        run=earlier.job.path(project) if version is None else earlier.id,  # Batch finds no job by its uid
        job=name.path(project),
        key=key,
        left_out=format_indices(plan.missing),
        by=by,
    ).bound_to(earlier, plan.indices)
    return result._replace(first=_claim_and_create(deployment, earlier, claim, name, first, sleep), created=True)


def rows_job(deployment: Deployment, run: Run) -> Job | None:
    """A job that has the rows of all the run's tasks, read with the caller's own credentials."""
    return next((job for job in _jobs_of(deployment, run) if job.has_sheet or not job.retry_mark), None)


def _jobs_of(deployment: Deployment, run: Run) -> Iterator[Job]:
    first, *later = (attempt for attempt in run.attempts if attempt.uid)
    if (job := deployment.batch.get(first.job)) and is_job_of(run, first, job):
        yield whole_job(job)
    with suppress(Absent, Denied):
        if spec := deployment.storage.spec(run.id):
            yield spec
    for attempt in later[-MOST_JOBS_READ:]:
        if (job := deployment.batch.get(attempt.job)) and is_job_of(run, attempt, job):
            yield job


def _done_before(
    deployment: Deployment, earlier: Run, claim: Successor, request: Request, job_id: str | None
) -> Continued:
    """What the same request made. Any other is refused: it rests on results that may have changed since."""
    job = deployment.batch.get(claim.job)
    mark = continues_of(job) if job else None
    if not (job and mark and mark.key == claim.key):
        raise already_continued(claim)
    if mark.request != request.digest or job_id not in (None, job.id):
        raise already_continued(Successor(job=claim.job, key=claim.key, run=job.uid))
    indices = claim.taken | (every(mark.task_count) - earlier.all_tasks)
    return Continued(
        earlier.id, indices, len(earlier.tasks(Stage.SUCCEEDED) - indices), FirstJob(job=job, region=claim.job.region)
    )


def _first_job(deployment: Deployment, plan: Continuation, job_id: str, key: str, digest: str) -> FirstJob:
    with naming("the run that it must wait for"):
        request = submitting.with_prerequisites(deployment, plan.request)
    whole = submitting.shaped(deployment, request, usual_region=plan.earlier.job.region)
    whole = submitting.with_images(deployment, request, whole)
    _check_checkpoints(deployment, plan, whole.job, job_id)
    policy, base = for_first_attempt(deployment.policy, request.policy), whole.job.shape_in(whole.region)
    groups = sizes(plan, whole, whole.job.profile_in(deployment.policy))
    shape, tasks = groups[0]
    job = whole.job if shape == base else resized(whole.job, base, shape, deployment.settings.id)
    mark = Continues(
        run=plan.earlier.id, key=key, job_id=job_id, request=digest, asked=base.as_asked(), task_count=job.task_count
    )
    job = part_of(job, in_first_job(job, tasks), mark, deployment.registry.reader(policy.registries))
    grown = (
        f"for {plan.names.describe(tasks)}: {', '.join(changes(base, shape))}"
        for shape, tasks in groups
        if changes(base, shape)
    )
    return replace(whole, job=job).noting(changes=grown, warnings=plan.warnings)


def _check_checkpoints(deployment: Deployment, plan: Continuation, job: Job, job_id: str) -> None:
    """A task that resumed from its old row's checkpoint would give a result that belongs to neither row."""
    if not (plan.changed and may_find_old_checkpoints(job)):
        return
    try:
        saved = checkpoints.Checkpoints(job, plan.changed, job_id=job_id, uid=job_id)
        stale = Indices(saved.newest(deployment.storage.objects))
    except BadInput:  # rebatch cannot expand the prefix, and `submit` warns of that
        return
    except Denied as denied:
        if denied.status == 404:  # no bucket, and so no checkpoint
            return
        raise BadInput(
            f"{plan.names.describe(plan.changed)} may resume from a checkpoint that was saved before the row changed, "
            f"and you may not list its bucket to see. Ask for that right, or put ${{BATCH_JOB_ID}} in "
            f"{CHECKPOINT}"
        ) from denied
    if stale:
        raise BadInput(
            f"{plan.names.describe(stale)} would resume from a checkpoint that was saved before the row changed: "
            f"delete it, or put ${{BATCH_JOB_ID}} in {CHECKPOINT}"
        )


def _claim_and_create(
    deployment: Deployment, earlier: Run, claim: Command, name: JobName, first: FirstJob, sleep: Callable[[float], None]
) -> FirstJob:
    last_call_at = deployment.clock() + LEASE_S - 2 * CALL_TIMEOUT_S
    [answer] = send_all(deployment, [claim], sleep=sleep)
    if not answer.receipt:
        raise NotCreated("the deployment did not answer, so nothing was created: try again in five minutes")
    if not answer.receipt.accepted:
        raise BadInput(f"run {earlier.id} cannot be continued: {answer.receipt.message}")
    try:
        if answer.receipt.run != earlier.id:
            raise BadInput(f"another job has just taken the id {earlier.job.id}, so nothing was created")
        made = submitting.create(deployment, name, first, last_call_at=last_call_at)
    except (BadInput, Conflict, NotCreated, Throttled):  # after any other error the job may yet appear
        with suppress(CloudError):
            send_all(deployment, [Command(action="continue", run=claim.run, key=claim.key, by=claim.by)], sleep=sleep)
        raise
    with suppress(CloudError):  # the sweep brings the same news a little later
        deployment.topics.publish("events", [job_hint(made.job.path, made.job.uid), run_hint(earlier.id)])
    return made
