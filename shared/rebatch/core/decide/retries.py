"""What becomes of tasks that failed: a retry with the cause's remedy while its budget lasts, else a reason."""

from contextlib import suppress

from msgspec.structs import replace

from rebatch.core.decide.allowance import bet_for
from rebatch.core.decide.charges import Failure, charge, fail_for_good, run_again
from rebatch.core.decide.claims import may_yet_be_rerun_whole
from rebatch.core.decide.context import Decision
from rebatch.core.decide.stuck import retries_spent, with_way_on
from rebatch.core.digests import jitter
from rebatch.core.engines import engine_in
from rebatch.core.job.marks import EXEC_LABEL
from rebatch.core.machines.machine_types import memory_share_mib
from rebatch.core.model import reasons, transitions
from rebatch.core.model.attempt import Attempt, AttemptFinding
from rebatch.core.model.cohort import Cohort, Retry, Stage, attempts_in
from rebatch.core.model.indices import Indices
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import GOOGLES_FAULTS, SILENT_VM_CODE, Cause, Memory, Verdict
from rebatch.core.policy import Profile
from rebatch.core.sizing.fit import fit
from rebatch.core.sizing.learning import learned_memory_mib, may_be_from_shrinking
from rebatch.core.sizing.picking import NoFit
from rebatch.core.sizing.remedies import NoRemedy, Remedy, remedy
from rebatch.core.sizing.shrinking import restored

BACKOFF_S = 30
MAX_BACKOFF_S = 900  # before jitter, which may add half as much again


def retry_or_give_up(decision: Decision, attempt: Attempt, indices: Indices, verdict: Verdict, ran_s: float) -> None:
    """Finds what kind of failure these tasks had, and decides for each by its own history."""
    run = decision.run
    if verdict.no_shell:
        run.record_no_shell(attempt)
    needless_wrapper = attempt.indices == run.all_tasks and run.found_no_shell and run.no_shell_in == attempt.number
    if verdict.no_shell and (needless_wrapper or may_yet_be_rerun_whole(run, attempt)):
        run.set_image_obstacle(verdict.fix)
        retry = replace(attempt.retry, previous_attempt=attempt.number)
        run.update(indices, run_again, Failure.NO_SHELL, verdict, attempt.shape, retry)
    else:
        next_step = _unshrunk if may_be_from_shrinking(attempt.shape, verdict) else _after_failure
        run.update(indices, next_step, decision, attempt, verdict, ran_s)
    record(decision, attempt, indices, verdict)


def retry_interrupted(
    decision: Decision, attempt: Attempt, indices: Indices, why: reasons.Interrupted, ran_s: float
) -> None:
    """Tasks that Batch stopped with their job run again, while they have attempts left.

    If shrinking may have failed the job, they get what it asked for, or the next task to fail would stop them again.
    """
    starved = any(may_be_from_shrinking(attempt.shape, f.verdict) for f in (*attempt.findings, *attempt.undecided))
    shape = restored(attempt.shape, decision.profile) if starved else effective_shape(decision, attempt)
    retry = Retry(previous_attempt=attempt.number, expected_s=max(ran_s, attempt.retry.expected_s), note=str(why))

    def interrupted(cohort: Cohort) -> Cohort:
        attempts = charge(cohort, Failure.INTERRUPTED, None).attempts_used
        if attempts < decision.profile.limits.attempts_per_task:
            return run_again(cohort, Failure.INTERRUPTED, why, shape, retry)
        verdict = Verdict(Cause.INFRASTRUCTURE, str(why))
        return fail_for_good(cohort, Failure.INTERRUPTED, verdict, reasons.AttemptsSpent(attempts))

    decision.run.update(indices, interrupted)


def record(decision: Decision, attempt: Attempt, indices: Indices, verdict: Verdict) -> None:
    """Keeps the verdict with the attempt, beside what has just been decided for these tasks."""
    failed = indices & decision.run.tasks(Stage.FAILED)
    decision.run.update(failed, with_way_on, decision)
    for new in (AttemptFinding(indices - failed, verdict, "retry"), AttemptFinding(failed, verdict, "fail")):
        if new.indices:
            decision.findings.append(new)
            attempt.add_finding(new)


def effective_shape(decision: Decision, attempt: Attempt) -> Shape:
    """The attempt's shape; where Batch chose the machine, with one named that gives a task what it had there."""
    shape = attempt.shape
    if shape.machine_type or shape.template or attempt.memory_had_mib <= shape.memory_mib:
        return shape
    try:
        return replace(fit(_with_actual_memory(attempt), decision.profile), memory_mib=shape.memory_mib)
    except NoFit:
        return shape


def _with_actual_memory(attempt: Attempt) -> Shape:
    shape = attempt.shape
    return shape if shape.machine_type else replace(shape, memory_mib=max(shape.memory_mib, attempt.memory_had_mib))


def _unshrunk(cohort: Cohort, decision: Decision, attempt: Attempt, verdict: Verdict, ran_s: float) -> Cohort:
    """The tasks failed with less than their user asked for. They get all of it."""
    note = "it failed at a learned size, so it goes back to what the job asked for, free of charge"
    retry = Retry(
        previous_attempt=attempt.number,
        expected_s=ran_s,
        as_first_run=not cohort.attempts_used,
        undoes_shrinking=True,
        note=note,
    )
    return run_again(cohort, Failure.AT_LEARNED_SIZE, verdict, restored(attempt.shape, decision.profile), retry)


def _after_failure(cohort: Cohort, decision: Decision, attempt: Attempt, verdict: Verdict, ran_s: float) -> Cohort:
    """The tasks with this failure counted, and either waiting for a retry or given up."""
    profile, cause = decision.profile, verdict.cause
    cohort = transitions.reshape(cohort, effective_shape(decision, attempt))
    charged = charge(cohort, Failure.ORDINARY, verdict)  # to decide by, and to give up with
    nth, budget = charged.budget_used(cause), profile.causes[cause].retries
    request = decision.run.traits.retry_request
    batch_would_retry = request.covers(verdict.exit_code) and not verdict.engine_can_judge
    is_futile = _is_futile_default_retry(decision, verdict)
    asked_by_job = batch_would_retry and cohort.job_retries_used < request.count and not is_futile
    if nth > budget and not asked_by_job:
        return transitions.give_up(charged, retries_spent(decision.run, charged, verdict, budget), verdict)
    # What the job asks for, Batch alone would give to each of an engine's tries.
    earlier = decision.run.earlier_tries
    in_earlier_tries = attempts_in(earlier.failures) if earlier and asked_by_job else 0
    if charged.attempts_used - in_earlier_tries >= profile.limits.attempts_per_task:
        return transitions.give_up(charged, reasons.AttemptsSpent(charged.attempts_used), verdict)

    shape, note = cohort.shape, "the job's own maxRetryCount asks for it"
    try:
        if nth <= budget and not (asked_by_job and decision.observing and not decision.run.retried_by_batch(attempt)):
            shape, note = _remedied(decision, attempt, charged, verdict, nth)
    except NoRemedy as why:
        if not asked_by_job:
            return transitions.give_up(charged, reasons.NeedsAPerson(str(why)), verdict)
    retry = Retry(
        previous_attempt=attempt.number,
        not_before=_backoff_ends_at(decision, attempt, cause, nth),
        expected_s=ran_s,
        asked_by_job=asked_by_job,
        own_fault=cause not in GOOGLES_FAULTS,
        note=note,
    )
    cohort = transitions.set_bet(cohort, bet_for(cohort, shape, cause))
    return run_again(cohort, Failure.ORDINARY, verdict, shape, retry)  # not `charged`, since this charges them


def _is_futile_default_retry(decision: Decision, verdict: Verdict) -> bool:
    """Whether a fixed heap is full, and the job's retry, which would only fill it again, is its engine's default."""
    run = decision.run
    by_default = run.traits.retry_request.count == engine_in(run.labels).default_retry_count
    engine_waits = EXEC_LABEL in run.labels and not decision.observing
    return by_default and engine_waits and verdict.hopeless and verdict.full_memory is Memory.HEAP


def at_own_size(cohort: Cohort, profile: Profile) -> Cohort:
    """The waiting tasks without their bet, for a retry that their job asks for, and that no default may hold."""
    cohort = transitions.replan(cohort, cohort.shape, replace(cohort.retry, without_remedy=True))
    if not cohort.bet:
        return cohort
    shape = cohort.bet.own
    with suppress(NoFit):
        shape = fit(replace(shape.placed_like(cohort.shape), rejected=cohort.shape.rejected), profile)
    if cohort.retry.own_fault:
        cohort = charge(cohort, Failure.WITHOUT_REMEDY, cohort.verdict)
    note = "the job's own maxRetryCount asks for it, and a larger retry would be held"
    return transitions.replan(transitions.set_bet(cohort, None), shape, replace(cohort.retry, note=note))


def _backoff_ends_at(decision: Decision, attempt: Attempt, cause: Cause, nth: int) -> float:
    """Only a repeated fault of the infrastructure is waited out; 0 for any other failure."""
    if cause is not Cause.INFRASTRUCTURE or nth == 1:
        return 0
    backoff_s: float = min(BACKOFF_S * 2 ** min(nth - 2, 10), MAX_BACKOFF_S)
    return decision.now + backoff_s * jitter(decision.run.id, attempt.number)


def _remedied(decision: Decision, attempt: Attempt, cohort: Cohort, verdict: Verdict, nth: int) -> Remedy:
    starved = verdict.cause is Cause.OUT_OF_MEMORY
    grow_memory = verdict.exit_code == SILENT_VM_CODE and cohort.silent_vms == 2
    shape = _with_actual_memory(attempt) if starved else cohort.shape
    run, profile = decision.run, decision.profile
    learned_mib = learned_memory_mib(run, profile, decision.shared, cohort, memory_share_mib(shape)) if starved else 0
    return remedy(shape, verdict, nth, profile, learned_mib=learned_mib, grow_memory=grow_memory)
