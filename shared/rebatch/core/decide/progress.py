"""Tasks that saved a checkpoint before they were cut off resume as they were, and spend no budget."""

from msgspec.structs import replace

from rebatch.core.decide.context import Decision, ProgressCheck
from rebatch.core.decide.learning import may_be_from_shrinking
from rebatch.core.decide.retries import effective_shape, record, retry_or_give_up
from rebatch.core.diagnosis.checkpoints import VARIABLE
from rebatch.core.diagnosis.patterns import BATCH_CODES
from rebatch.core.model import transitions
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Cohort, Retry
from rebatch.core.model.indices import Indices, union
from rebatch.core.model.reasons import Interrupted
from rebatch.core.model.verdict import Cause, Verdict


def resume_or_retry(
    decision: Decision, attempt: Attempt, check: ProgressCheck | None, indices: Indices, verdict: Verdict, ran_s: float
) -> None:
    """Decides for tasks that failed. If they might have resumed, their evidence says why they do not."""
    if check:
        decision.run.update(indices & check.saved, transitions.note_checkpoint)
    if not check or not _cut_off(verdict) or may_be_from_shrinking(attempt.shape, verdict):
        retry_or_give_up(decision, attempt, indices, verdict, ran_s)
        return
    resumed = _saying(
        replace(verdict, resumed=True, fix="", hopeless=False), "it had saved a checkpoint, so it resumes"
    )
    rest = indices - resume(decision, attempt, check, indices, resumed, ran_s)
    record(decision, attempt, indices - rest, resumed)
    most = decision.profile.limits.resumes
    for tasks, why in (
        (check.saved, f"it had saved a checkpoint, but has used all {most} of limits.resumes"),
        (check.shared, f"other tasks share its {VARIABLE}, so no checkpoint counts as its own: put {{index}} in it"),
        (rest, check.obstacle or f"it had saved nothing under {VARIABLE}"),
    ):
        if tasks := tasks & rest:
            retry_or_give_up(decision, attempt, tasks, _saying(verdict, why), ran_s)
            rest -= tasks


def resume(
    decision: Decision,
    attempt: Attempt,
    check: ProgressCheck | None,
    indices: Indices,
    why: Verdict | Interrupted,
    ran_s: float,
) -> Indices:
    """Resumes those of the tasks that made progress and have a resume left, and returns them."""
    if not check:
        return Indices()
    run, request = decision.run, decision.run.traits.retry_request
    verdict = why if isinstance(why, Verdict) else None
    shape, exit_code = effective_shape(decision, attempt), verdict.exit_code if verdict else None

    def resumed(cohort: Cohort) -> Cohort:
        asked_by_job = request.covers(exit_code) and cohort.job_retries_used < request.count
        retry = Retry(previous_attempt=attempt.number, expected_s=ran_s, asked_by_job=asked_by_job)
        return transitions.retry(transitions.count_resume(cohort, verdict), why, shape, retry)

    tasks = union(c.indices for c in run.among(indices & check.saved) if c.resumes < decision.profile.limits.resumes)
    run.update(tasks, resumed)
    attempt.record_resumed(tasks)
    return tasks


def _cut_off(verdict: Verdict) -> bool:
    """A preemption, a time limit or a lost VM: not a transient error at which the program itself gave up."""
    lost_vm = verdict.cause is Cause.INFRASTRUCTURE and (verdict.exit_code is None or verdict.exit_code in BATCH_CODES)
    return lost_vm or verdict.cause in (Cause.PREEMPTED, Cause.TIMEOUT)


def _saying(verdict: Verdict, more: str) -> Verdict:
    return replace(verdict, evidence=f"{verdict.evidence.removesuffix('.')}; {more}")
