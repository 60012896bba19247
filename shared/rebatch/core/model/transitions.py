"""The two state machines: every change of a task's stage and of an attempt's state is a function here.

Each checks where it starts from, against the two tables below. docs/architecture.md draws the same tables.
Task transitions take a cohort and return the changed one, for `Run.update`. Attempt transitions work in place.
"""

from collections.abc import Container, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rebatch.core.model.attempt import (
    IN_BATCH,
    JOB_ENDED,
    UNSEEN,
    Attempt,
    AttemptFinding,
    AttemptState,
    Claim,
    Halt,
    Move,
)
from rebatch.core.model.cohort import UNFINISHED, Bet, Cohort, Retry, Stage
from rebatch.core.model.indices import NONE, Indices
from rebatch.core.model.job import JobName, Phase
from rebatch.core.model.reasons import Abandonment, Ending, Hold, RegistryUnavailable, StartedEarly
from rebatch.core.model.shape import Shape
from rebatch.core.model.tries import EarlierTries
from rebatch.core.model.verdict import Verdict


class IllegalTransition(Exception):
    """A bug in a decision. Nothing of that decision is committed."""


class TaskTransition(NamedTuple):
    sources: tuple[Stage, ...]
    target: Stage


class AttemptTransition(NamedTuple):
    sources: tuple[AttemptState, ...]
    targets: tuple[AttemptState, ...]


_RAN = (Stage.LAUNCHED, Stage.UNCHECKED)
_FINISHED = (Stage.SUCCEEDED, Stage.FAILED, Stage.CANCELLED)

TASK_TRANSITIONS: Mapping[str, TaskTransition] = {
    "launch": TaskTransition((Stage.WAITING,), Stage.LAUNCHED),
    # A task is cancelled as soon as its job is being deleted, and may yet be seen to have exited 0.
    "exit_zero": TaskTransition((Stage.LAUNCHED, Stage.CANCELLED), Stage.UNCHECKED),
    "succeed": TaskTransition((Stage.UNCHECKED,), Stage.SUCCEEDED),
    "retry": TaskTransition(_RAN, Stage.WAITING),
    "requeue": TaskTransition((Stage.LAUNCHED,), Stage.WAITING),
    "give_up": TaskTransition(UNFINISHED, Stage.FAILED),
    "cancel": TaskTransition((*UNFINISHED, Stage.FAILED, Stage.CANCELLED), Stage.CANCELLED),
    "replay": TaskTransition((Stage.UNCHECKED, Stage.WAITING, *_FINISHED), Stage.WAITING),
    "recover": TaskTransition((Stage.WAITING, Stage.FAILED, Stage.CANCELLED), Stage.LAUNCHED),
}

ATTEMPT_TRANSITIONS: Mapping[str, AttemptTransition] = {
    "claim": AttemptTransition((AttemptState.PLANNED, AttemptState.CLAIMED), (AttemptState.CLAIMED,)),
    "abandon": AttemptTransition((AttemptState.PLANNED, AttemptState.CLAIMED), (AttemptState.ABANDONED,)),
    "drop": AttemptTransition(UNSEEN, (AttemptState.DROPPED,)),
    "find_job": AttemptTransition((AttemptState.CLAIMED, AttemptState.ABANDONED), (AttemptState.QUEUED,)),
    # Batch has the last word on a job's phase, and a look can miss any number of changes.
    "follow_job": AttemptTransition(IN_BATCH, (*IN_BATCH, *JOB_ENDED)),
}


def _check(name: str, source: Stage | AttemptState, allowed: Container[Stage | AttemptState]) -> None:
    if source not in allowed:
        raise IllegalTransition(f"{name} from {source}")


# Tasks


def first_cohort(indices: Indices, shape: Shape) -> Cohort:
    """A run's tasks begin in the user's own job."""
    return Cohort(indices=indices, stage=Stage.LAUNCHED, shape=shape)


def launch(cohort: Cohort, shape: Shape) -> Cohort:
    """A job has been planned for them."""
    return replace(_enter("launch", cohort), shape=shape)


def exit_zero(cohort: Cohort, attempt: int) -> Cohort:
    return replace(_enter("exit_zero", cohort), retry=Retry(previous_attempt=attempt))


def succeed(cohort: Cohort) -> Cohort:
    """Their declared outputs, if they have any, are there."""
    return replace(_enter("succeed", cohort), saves_within_s=0)


def retry(cohort: Cohort, why: Verdict | Ending | None, shape: Shape, plan: Retry) -> Cohort:
    """They will have another try, in this shape."""
    job_retries_used = cohort.job_retries_used + plan.asked_by_job
    cohort = _wait("retry", cohort, why, shape, plan)
    return replace(cohort, task_try=cohort.task_try + 1, job_retries_used=job_retries_used)


def requeue(cohort: Cohort, why: Verdict | Ending | None, shape: Shape, plan: Retry) -> Cohort:
    """Their job ended, moved or was never created before they could have their try. They wait for another."""
    return _wait("requeue", cohort, why, shape, plan)


def give_up(cohort: Cohort, ending: Ending, verdict: Verdict | None = None) -> Cohort:
    """With no new verdict, they keep the one that they were waiting on."""
    return replace(_enter("give_up", cohort), verdict=verdict or cohort.verdict, ending=ending)


def cancel(cohort: Cohort, ending: Ending | None) -> Cohort:
    return replace(_enter("cancel", cohort), ending=ending)


def replay(cohort: Cohort, shape: Shape, plan: Retry) -> Cohort:
    """A person asked for them to run again, with fresh budgets."""
    return replace(
        with_fresh_budgets(_wait("replay", cohort, None, shape, plan)),
        task_try=cohort.task_try + (cohort.stage is not Stage.WAITING),
        bet=None,
        job_retries_used=0,
        resumes=0,
    )


def recover(cohort: Cohort) -> Cohort:
    """One CreateJob was refused, but another, whose answer was lost, went through. They are in that job after all."""
    return _enter("recover", cohort)


def inherit(cohort: Cohort, theirs: Cohort) -> Cohort:
    """They have ended in the run that this one continues, as `theirs` did."""
    if theirs.stage is Stage.SUCCEEDED:
        ended = succeed(exit_zero(cohort, 0))
    elif theirs.stage is Stage.FAILED and theirs.ending:
        ended = give_up(cohort, theirs.ending, theirs.verdict)
    else:
        ended = cancel(cohort, theirs.ending)
    return replace(ended, cause=theirs.cause)


def _wait(name: str, cohort: Cohort, why: Verdict | Ending | None, shape: Shape, plan: Retry) -> Cohort:
    verdict, ending = (why, None) if isinstance(why, Verdict) else (None, why)
    return replace(_enter(name, cohort), verdict=verdict, ending=ending, shape=shape, retry=plan)


def _enter(name: str, cohort: Cohort) -> Cohort:
    """The cohort in its new stage, without what explained its old one."""
    sources, target = TASK_TRANSITIONS[name]
    _check(name, cohort.stage, sources)
    return replace(cohort, stage=target, verdict=None, ending=None, hold=None, retry=Retry())


# Changes to tasks that leave their stage as it is. What a failure costs them is in decide/charges.py.


def record_checkpoint(cohort: Cohort, ran_s: float) -> Cohort:
    return replace(cohort, saves_within_s=max(min(cohort.saves_within_s or ran_s, ran_s), 1))


def with_fresh_budgets(cohort: Cohort) -> Cohort:
    return replace(cohort, failures_since_replay=(), refunded=(), silent_vms=0, interruptions=0)


def after_tries(cohort: Cohort, earlier: EarlierTries) -> Cohort:
    """With the budgets as an engine's earlier tries of the same call left them."""
    return replace(
        cohort,
        failures_since_replay=tuple(sorted(dict(earlier.failures).items())),
        interruptions=earlier.interruptions,
        resumes=earlier.resumes,
        bet=Bet(own=earlier.asked, ran_s=earlier.ran_s) if earlier.ran_s else None,
    )


def count_runs(cohort: Cohort, count: int) -> Cohort:
    return replace(cohort, times_run=cohort.times_run + count)


def count_job_retries(cohort: Cohort, count: int) -> Cohort:
    """Batch itself has made this many of the retries that the job asks for."""
    return replace(cohort, job_retries_used=count)


def set_bet(cohort: Cohort, bet: Bet | None) -> Cohort:
    return replace(cohort, bet=bet)


def record_run_time(cohort: Cohort, ran_s: float) -> Cohort:
    if not (bet := cohort.bet):
        return cohort
    outlasted = bet.outlasted or 0 < 2 * bet.ran_s < ran_s
    return replace(cohort, bet=replace(bet, ran_s=max(bet.ran_s, ran_s), outlasted=outlasted))


def reshape(cohort: Cohort, shape: Shape) -> Cohort:
    return replace(cohort, shape=shape)


def replan(cohort: Cohort, shape: Shape, plan: Retry) -> Cohort:
    _check("replan", cohort.stage, [Stage.WAITING])
    return replace(cohort, shape=shape, retry=plan)


def hold(cohort: Cohort, reason: Hold | None) -> Cohort:
    """None releases them."""
    _check("hold", cohort.stage, UNFINISHED)
    return replace(cohort, hold=reason)


# Attempts


def first_attempt(job: JobName, uid: str, cohort: Cohort, parallelism: int, created_at: float) -> Attempt:
    """The user's own job, which exists already."""
    attempt = plan_attempt(1, job, cohort, parallelism, nonce="", now=created_at)
    return replace(attempt, state=AttemptState.QUEUED, uid=uid, created_at=created_at)


def plan_attempt(number: int, job: JobName, cohort: Cohort, parallelism: int, *, nonce: str, now: float) -> Attempt:
    return Attempt(
        number=number,
        job=job,
        indices=cohort.indices,
        shape=cohort.shape,
        parallelism=parallelism,
        planned_at=now,
        retry=cohort.retry,
        task_try=cohort.task_try,
        steps_up=cohort.steps_up if cohort.bet else 0,
        nonce=nonce,
        state=AttemptState.PLANNED,
        open_tasks=cohort.indices,
    )


def claim(attempt: Attempt, now: float, lease_until: float) -> None:
    _move("claim", attempt, AttemptState.CLAIMED)
    attempt.claim = Claim(attempt.claim.first_at if attempt.claim else now, lease_until)
    attempt.postponed_for = None


def abandon(attempt: Attempt, why: Abandonment, findings: tuple[AttemptFinding, ...] = ()) -> None:
    """Its tasks stay in it until `drop`, so that no other job can overlap one that an earlier call created."""
    _move("abandon", attempt, AttemptState.ABANDONED)
    attempt.abandoned, attempt.findings = why, findings


def drop(attempt: Attempt, now: float) -> None:
    _move("drop", attempt, AttemptState.DROPPED)
    attempt.open_tasks, attempt.ended_at, attempt.abandoned = NONE, now, attempt.abandoned or Abandonment.UNWANTED


def find_job(attempt: Attempt, uid: str, created_at: float, identity_not_kept: str = "") -> None:
    """From now on only this uid is the attempt's job."""
    _move("find_job", attempt, AttemptState.QUEUED)
    attempt.uid, attempt.created_at, attempt.abandoned, attempt.findings = uid, created_at, None, ()
    attempt.identity_not_kept = identity_not_kept


def follow_job(attempt: Attempt, phase: Phase | None, *, started_at: float | None, ended_at: float) -> None:
    """A `phase` of None says that the job is gone. `ended_at` is kept only if the job has ended."""
    _move("follow_job", attempt, AttemptState(phase.value) if phase else AttemptState.DELETED)
    attempt.started_at, attempt.ended_at = started_at, ended_at if attempt.ended else None


def _move(name: str, attempt: Attempt, target: AttemptState) -> None:
    sources, targets = ATTEMPT_TRANSITIONS[name]
    if attempt.state not in sources or target not in targets:
        raise IllegalTransition(f"{name} from {attempt.state} to {target}")
    attempt.state = target


# Changes to attempts that leave their state as it is


def postpone(attempt: Attempt, until: float, why: RegistryUnavailable | None = None) -> None:
    """Its job is not to be created before then."""
    _check("postpone", attempt.state, UNSEEN)
    attempt.not_before, attempt.postponed_for = until, why


def reshape_attempt(attempt: Attempt, shape: Shape) -> None:
    _check("reshape_attempt", attempt.state, UNSEEN)
    attempt.shape = shape


def ask_to_cancel(attempt: Attempt, move: Move | None = None) -> None:
    """`resubmit` will cancel its job. The state changes once Batch shows that."""
    _check("ask_to_cancel", attempt.state, IN_BATCH)
    attempt.cancel, attempt.move = True, attempt.move or move


def halt(attempt: Attempt, why: Halt) -> None:
    ask_to_cancel(attempt)
    attempt.halt = why


def mark_early(attempt: Attempt, why: StartedEarly) -> None:
    """Its tasks will wait for another job, however they end in this one."""
    _check("mark_early", attempt.state, IN_BATCH + JOB_ENDED)
    attempt.early = why


def call_off_move(attempt: Attempt) -> None:
    """Its job has started, and no CancelJob for the move can still be under way."""
    _check("call_off_move", attempt.state, [AttemptState.RUNNING])
    attempt.cancel, attempt.move = False, None
