"""`resubmit`: creates and cancels the jobs that the ledger says are owed. Nothing else may."""

from functools import partial

from rebatch.cloud.errors import CloudError, Conflict, Denied
from rebatch.cloud.ledger import Entry
from rebatch.cloud.registry import RegistryDown
from rebatch.core.decide import claims, observing
from rebatch.core.decide.rejections import replacement
from rebatch.core.decide.schedule import without_fault
from rebatch.core.diagnosis.classify import diagnose_refusal
from rebatch.core.errors import BadInput
from rebatch.core.job.images import Image, ImageRequest, ImageUnusable, ReadImage
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.reasons import Work
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Cause, Verdict
from rebatch.core.protocol.hints import Message, parse_hint
from rebatch.service.deployment import Deployment
from rebatch.service.handlers.effects import amend, back_off
from rebatch.service.handlers.from_spec import complete_from_spec, wait_for_registry
from rebatch.service.handlers.observe import first_spec

SPEC_GONE = Verdict(Cause.MISCONFIGURED, "the job's spec is neither stored nor in Batch", fix="Submit the job again.")


def resubmit(deployment: Deployment, message: Message) -> None:
    run_id = parse_hint(message).run_id
    entry = deployment.ledger.get(run_id) if run_id else None
    if entry is None:
        return
    try:
        for attempt in claims.to_cancel(entry.run):
            _cancel(deployment, entry.run, attempt)
        if wanted := observing.to_create(entry.run, deployment.policy, deployment.clock()):
            spec = first_spec(deployment, entry.run)
            if spec:
                entry, wanted = complete_from_spec(deployment, entry, wanted, spec)
            read_image = deployment.registry.reader(deployment.policy.registries)
            for attempt in wanted:
                entry = _create(deployment, entry, attempt.number, spec, read_image)
        amend(deployment, entry, lambda run: without_fault(run, Work.RESUBMIT))
    except Exception as error:
        back_off(deployment, entry, Work.RESUBMIT, error)


def _cancel(deployment: Deployment, run: Run, attempt: Attempt) -> None:
    """CancelJob goes by name, and names can be reused, so the uid is checked first."""
    job = deployment.batch.get(attempt.job)
    if job and claims.is_job_of(run, attempt, job) and claims.should_cancel(run, attempt, job.status.phase):
        deployment.batch.cancel(attempt.job)
        deployment.log("cancelled", f"cancelled {attempt.job.id}", run=run.id, job=attempt.job.id)


def _create(deployment: Deployment, entry: Entry, number: int, spec: Job | None, read_image: ReadImage) -> Entry:
    batch, clock, settings = deployment.batch, deployment.clock, deployment.settings
    attempt = entry.run.attempt(number)
    if attempt.claim and (existing := batch.get(attempt.job)):
        return amend(deployment, entry, lambda run: claims.with_job_created(run, number, existing))
    if spec is None:
        return _refuse(deployment, entry, number, SPEC_GONE)
    measure = deployment.policy.profile_of(entry.run).measure
    if not claims.waits_for_registry(entry.run, attempt, clock()):
        read_image = partial(_read_or_do_without, read_image)
    try:
        request = claims.build_retry_job(
            entry.run,
            attempt,
            spec,
            settings.id,
            read_image=read_image,
            measure=measure,
        )
    except RegistryDown as down:
        return wait_for_registry(deployment, entry, number, str(down))
    except BadInput as why:
        fix = str(why)[:1].upper() + str(why)[1:]
        verdict = Verdict(Cause.MISCONFIGURED, "no retry can be built", fix=fix)
        refuse = claims.with_image_refused if isinstance(why, ImageUnusable) else claims.with_creation_refused
        return amend(deployment, entry, lambda run: refuse(run, number, verdict, clock()))

    entry = amend(deployment, entry, lambda run: claims.claim(run, number, clock()))
    attempt = entry.run.attempt(number)
    if not claims.may_call(entry.run, attempt, clock()):
        return entry
    try:
        job = batch.create(attempt.job, request, claims.request_id(entry.run, attempt))
    except Denied as denied:
        verdict = diagnose_refusal(denied.status, denied.message)
        if instead := replacement(entry.run, attempt, verdict, deployment.policy.profile_of(entry.run)):
            return amend(deployment, entry, lambda run: claims.with_machine_rejected(run, number, instead))
        return _refuse(deployment, entry, number, verdict)
    except Conflict:
        job = None
    # The name was taken, or this is the answer to a repeated request, which need not be the job.
    if not (job and claims.is_job_of(entry.run, attempt, job)) and not (job := batch.get(attempt.job)):
        raise CloudError(f"Batch says that job {attempt.job.id} exists, but does not show it")
    return amend(deployment, entry, lambda run: claims.with_job_created(run, number, job))


def _read_or_do_without(read_image: ReadImage, wanted: ImageRequest) -> Image:
    try:
        return read_image(wanted)
    except RegistryDown as down:
        raise BadInput(str(down)) from down


def _refuse(deployment: Deployment, entry: Entry, number: int, verdict: Verdict) -> Entry:
    return amend(deployment, entry, lambda run: claims.with_creation_refused(run, number, verdict, deployment.clock()))
