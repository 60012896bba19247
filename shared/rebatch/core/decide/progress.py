"""Tasks that saved a checkpoint before they were cut off resume as they were, and spend no budget."""

from collections.abc import Mapping

from msgspec.structs import replace

from rebatch.core.decide.charges import Failure, run_again
from rebatch.core.decide.context import Decision, ProgressCheck, Sighting
from rebatch.core.decide.retries import effective_shape, record, retry_or_give_up
from rebatch.core.decide.task_results import by_index
from rebatch.core.diagnosis.checkpoints import Checkpoints
from rebatch.core.diagnosis.patterns import BATCH_CODES
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.model import transitions
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Cohort, Retry
from rebatch.core.model.indices import NONE, Indices, by_duration, union
from rebatch.core.model.reasons import Interrupted
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Cause, Verdict
from rebatch.core.output_paths import CHECKPOINT
from rebatch.core.policy import Limits
from rebatch.core.sizing.learning import may_be_from_shrinking

FIRST_SAVE_S = 3600  # how long a task's first checkpoint is presumed to take
TELLING_S = 60  # a time no longer than this says nothing of how often a task saves
LONGEST_IDLE_S = 6 * 3600


def progress_in(
    run: Run, attempt: Attempt, job: Job, sighting: Sighting, checkpoints: Checkpoints, newest: Mapping[int, float]
) -> ProgressCheck:
    """`newest` is when each task's newest object was written. In a gang, any task's counts for all."""
    began, shared = job.status.created_at, NONE
    if run.traits.gang:
        newest = dict.fromkeys(attempt.indices, max(newest.values(), default=0))
    else:
        beside_it = union(each.indices for each in run.attempts if each.ended_at is None or each.ended_at > began)
        shared = checkpoints.shared_with(beside_it)
    saved = Indices(i for i, at in newest.items() if at > began) - shared
    listed, idle_s = by_index(attempt, sighting.tasks), {}
    for index in saved:
        task = listed.get(index, Task(0, "FAILED"))
        end = task.ended_at or job.status.ended_at or sighting.at
        running_since = task.running_since or job.status.running_since or began
        start = end - task.last_seconds if task.last_seconds else running_since
        if newest[index] < (start + end) / 2:
            idle_s[index] = end - newest[index]
    if run.traits.gang and idle_s:  # it gets one verdict
        idle_s = dict.fromkeys(saved, min(idle_s.values())) if len(idle_s) == len(saved) else {}
    return ProgressCheck(saved=saved, idle_s=idle_s, shared=shared)


def resume_or_retry(
    decision: Decision,
    attempt: Attempt,
    check: ProgressCheck | None,
    indices: Indices,
    verdict: Verdict,
    ran_s: float,
    seconds: Mapping[int, float] | None = None,
) -> None:
    """Decides for tasks that failed. If they might have resumed, their evidence says why they do not."""
    run = decision.run
    if not check:
        retry_or_give_up(decision, attempt, indices, verdict, ran_s)
        return
    # Work that saves at a steady pace always has a checkpoint in the second half. A program that saves as it starts,
    # and then hangs, has not, and would be paid for limits.resumes times.
    idle = Indices(i for i, idle_s in check.idle_s.items() if verdict.cause is Cause.TIMEOUT or idle_s > LONGEST_IDLE_S)
    check, seconds = replace(check, saved=check.saved - idle), seconds or dict.fromkeys(indices, ran_s)
    for tasks, longest_s in by_duration(indices & check.saved, seconds):
        run.update(tasks, transitions.record_checkpoint, longest_s)
    if not _cut_off(verdict) or may_be_from_shrinking(attempt.shape, verdict):
        retry_or_give_up(decision, attempt, indices, verdict, ran_s)
        return
    resumed = _saying(verdict, "it had saved a checkpoint, so it resumes")
    resumed = replace(resumed, resumed=True, fix="", hopeless=False)
    rest = indices - resume(decision, attempt, check, indices, resumed, ran_s)
    record(decision, attempt, indices - rest, resumed)
    if verdict.cause is Cause.PREEMPTED and not check.obstacle:
        rest -= _retry_short_lived(decision, attempt, rest - check.saved - check.shared - idle, verdict, ran_s, seconds)
    most = decision.profile.limits.resumes
    for tasks, why in (
        (check.saved, f"it had saved a checkpoint, but has used all {most} of limits.resumes"),
        (check.shared, f"other tasks share its {CHECKPOINT}, so no checkpoint counts as its own: put {{index}} in it"),
        (idle, f"it had saved nothing under {CHECKPOINT} in the second half of its run"),
        (rest, check.obstacle or f"it had saved nothing under {CHECKPOINT}"),
    ):
        if tasks := tasks & rest:
            retry_or_give_up(decision, attempt, tasks, _saying(verdict, why), ran_s)
            rest -= tasks


def _retry_short_lived(
    decision: Decision, attempt: Attempt, indices: Indices, verdict: Verdict, ran_s: float, seconds: Mapping[int, float]
) -> Indices:
    """Keeps on Spot the tasks that were preempted before a checkpoint was due, and returns them.

    Half of real Spot VMs live under half an hour, so long work is sure to meet a streak of them. They spend the budget
    as usual. Where a streak outlasts it, a task that is known to save goes on, at the price of a resume each time,
    unless someone has lowered the budget.
    """
    run, limits = decision.run, decision.profile.limits
    budget = decision.profile.causes[Cause.PREEMPTED].retries
    lowered = budget < Cause.PREEMPTED.default_retries or limits.attempts_per_task < Limits().attempts_per_task
    soon = _saying(replace(verdict, too_soon=True), "that was before its next checkpoint was due")
    retry = Retry(previous_attempt=attempt.number, expected_s=ran_s)
    in_budget = past_budget = Indices()
    for cohort in run.among(indices):
        tasks = Indices(index for index in cohort.indices if _too_soon(seconds.get(index, 0), cohort.saves_within_s))
        left = min(budget - cohort.budget_used(Cause.PREEMPTED), limits.attempts_per_task - cohort.attempts_used - 1)
        may_outlast = cohort.saves_within_s and cohort.resumes < limits.resumes and not lowered
        if left > 1 or (may_outlast and left == 1):  # any other last retry may leave Spot
            in_budget |= tasks
        elif may_outlast:
            past_budget |= tasks
    if in_budget:
        retry_or_give_up(decision, attempt, in_budget, soon, ran_s)
    run.update(past_budget, run_again, Failure.SHORT_LIFE, soon, effective_shape(decision, attempt), retry)
    record(decision, attempt, past_budget, soon)
    return in_budget | past_budget


def _too_soon(ran_s: float, saves_within_s: float) -> bool:
    return ran_s < (saves_within_s or FIRST_SAVE_S) and (saves_within_s or ran_s) > TELLING_S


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
    shape, exit_code = effective_shape(decision, attempt), why.exit_code if isinstance(why, Verdict) else None

    def resumed(cohort: Cohort) -> Cohort:
        asked_by_job = request.covers(exit_code) and cohort.job_retries_used < request.count
        retry = Retry(previous_attempt=attempt.number, expected_s=ran_s, asked_by_job=asked_by_job)
        if not cohort.saves_within_s:
            cohort = transitions.record_checkpoint(cohort, ran_s)
        return run_again(cohort, Failure.RESUMED, why, shape, retry)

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


def work_began(run: Run) -> float:
    """Since when an object must have been written, to be the run's work. Nothing that an early start wrote is."""
    first = run.attempt(1)
    return (first.early and first.ended_at) or run.created_at


def by_start_of_work(run: Run, tasks: Indices, attempt_began: float) -> dict[float, Indices]:
    """The tasks, by the time from which their objects count as those of this attempt.

    Work that goes on from a checkpoint does not write again what it had finished.
    """
    resumed = union(c.indices for c in run.among(tasks) if c.saves_within_s or _in_batchs_place(c))
    if not resumed:
        return {attempt_began: tasks}
    return {work_began(run): resumed} | ({attempt_began: tasks - resumed} if tasks - resumed else {})


def _in_batchs_place(cohort: Cohort) -> bool:
    """Whether the tasks have only lost VMs, and had the retries that Batch would have made within one attempt.

    An object appears only once it is whole, so a lost VM leaves no half-written one.
    """
    lost_vms = sum(count for cause, count in cohort.failures if cause in (Cause.PREEMPTED, Cause.INFRASTRUCTURE))
    return 0 < lost_vms == cohort.job_retries_used == cohort.task_try - 1
