"""Where a run's tasks stand. Only `transitions.py` changes a stage. Field names are part of the ledger's format."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import replace

from rebatch.core.model.indices import Indices, union
from rebatch.core.model.reasons import Ending, Hold
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import QUEUE_CAUSES, Cause, CauseKind, Verdict
from rebatch.core.text import with_full_stop

Counts = tuple[tuple[Cause, int], ...]
"""Failures by cause, sorted, so that equal counts compare and hash alike."""


def count_of(counts: Counts, cause: Cause) -> int:
    return dict(counts).get(cause, 0)


def attempts_in(counts: Counts) -> int:
    """How many of these failures count as attempts. Moves out of a queue do not."""
    return sum(count for cause, count in counts if cause not in QUEUE_CAUSES)


def plus_one(counts: Counts, cause: Cause) -> Counts:
    return tuple(sorted({**dict(counts), cause: count_of(counts, cause) + 1}.items()))


class State(StrEnum):
    """What people are told of a run or a task."""

    ACTIVE = "active"
    HELD = "held"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in (State.ACTIVE, State.HELD)


class Stage(StrEnum):
    """Where a task stands in the loop."""

    LAUNCHED = "launched"  # in a job that is planned, queued or running
    UNCHECKED = "unchecked"  # exited 0, but its outputs are still to be checked
    WAITING = "waiting"  # its retry is decided, but has no job yet
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (Stage.LAUNCHED, Stage.UNCHECKED, Stage.WAITING)


class Retry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What planning needs to know about tasks that wait for their next attempt."""

    previous_attempt: int = 0
    """The number of the attempt that last had them; 0 after a replay."""
    not_before: float = 0
    expected_s: float = 0
    """How long one task is expected to run, for the cost limit."""
    queued_since: float = 0
    """When they first queued, if their last job never started. Their patience runs on from then."""
    note: str = ""
    """For people: what a comparison of the old and the new shape would not tell them."""

    # Who wants it, besides the policy. Each of these gets it past something that would hold it.
    replay: bool = False
    """A person asked for it, so no pause, breaker or limit holds it."""
    asked_by_job: bool = False
    """It is one of the retries that the job's own maxRetryCount asks for."""
    owed_in_observe_mode: bool = field(default=False, name="owed")
    """Batch alone would have run the tasks, but for something that rebatch did."""
    as_first_run: bool = field(default=False, name="never_started")
    """It stands in for the run that the tasks were submitted for, so the limits on retries do not count it."""

    # What its shape is for.
    own_fault: bool = False
    """It is for a failure of the tasks' own, so if it is a bet, the allowance must cover its stake."""
    without_remedy: bool = field(default=False, name="unremedied")
    """The job asks for it, and a brake would have held a larger one."""
    undoes_shrinking: bool = field(default=False, name="unshrunk")
    """It is their first try at the size that the job asks for, after a failure at a smaller, learned one."""

    # What its job must keep.
    names_machine: bool = False
    """The machine type that the replay named."""
    left_to_batch: bool = False
    """The maxRetryCount of the user's own job, whose place in the queue it takes."""


class Bet(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the allowance needs to know of tasks that have been given more than their job asks for."""

    own: Shape
    """The shape that they had before."""
    ran_s: float = 0
    """The longest that one of their attempts has run."""
    outlasted: bool = False
    """One of their larger retries ran for over twice as long as any attempt before it: no promise covers that."""
    limit_s: float = 0
    """Their new time limit, if it is time that they have just been given."""


class Cohort(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Tasks with the same history and the same next step. They share one entry, so that 100,000 fit in a document."""

    indices: Indices
    stage: Stage
    shape: Shape
    """That of their next attempt while they wait, and otherwise that of their last."""
    failures: Counts = ()
    failures_since_replay: Counts = ()
    """What the policy's budgets are compared with. A resume empties it, as a replay does."""
    refunded: Counts = field(default=(), name="unremedied")
    """Those of them that were retried without their remedy, and so spent none of their cause's budget."""
    bet: Bet | None = None
    task_try: int = 1
    """What they see as REBATCH_ATTEMPT."""
    times_run: int = 0
    """How often they have run, Batch's own retries included. Their next job shows it as BATCH_TASK_RETRY_ATTEMPT."""
    epoch: int = 1
    """The run's epoch after their last replay. A command that was previewed in an earlier one leaves them alone."""
    job_retries_used: int = 0
    """How many of the retries that the job's own maxRetryCount asks for have been made."""
    silent_vms: int = 0
    """How often their VM stopped reporting, since the last replay."""
    interruptions: int = 0
    """The attempts that they have spent outside any cause's budget, as Batch stopped them with their job."""
    resumes: int = 0
    """How often they went on from a checkpoint, since the last replay. Each time renews their budgets."""
    saves_within_s: float = 0
    """The shortest of their attempts that saved a checkpoint. Above 0, the next attempt carries on earlier work."""
    cause: Cause | None = None
    """The cause of their last failure, even if they have since succeeded."""
    verdict: Verdict | None = None
    """The failure for which they now wait for a retry, or were given up."""
    ending: Ending | None = None
    """Why they were given up or cancelled, or why they wait for a new job without having failed."""
    hold: Hold | None = None
    """What keeps them from going on."""
    retry: Retry = Retry()

    @property
    def state(self) -> State:
        if self.stage in UNFINISHED:
            return State.HELD if self.hold else State.ACTIVE
        return State(self.stage.value)

    @property
    def attempts_used(self) -> int:
        """What `limits.attempts_per_task` is compared with."""
        return attempts_in(self.failures_since_replay) + self.interruptions

    @property
    def waits_on(self) -> Cause | None:
        """The cause of the failure for which they wait for a retry. A resume is no failure."""
        return self.verdict.cause if self.stage is Stage.WAITING and self.verdict and not self.verdict.resumed else None

    @property
    def steps_up(self) -> int:
        """How often they have been given more of something."""
        steps = sum(self.budget_used(cause) for cause in Cause if cause.kind is CauseKind.RESOURCE)
        return max(steps, 1 if self.bet else 0)

    @property
    def batch_might_retry(self) -> bool:
        """Whether Batch alone might run them again, as their job's maxRetryCount has covered all their failures."""
        if self.verdict and self.verdict.cause not in QUEUE_CAUSES:
            return self.retry.asked_by_job
        return self.attempts_used - self.interruptions <= self.job_retries_used

    def budget_used(self, cause: Cause) -> int:
        return count_of(self.failures_since_replay, cause) - count_of(self.refunded, cause)

    @property
    def reason(self) -> str:
        """The verdict and the ending in words. Empty for tasks that are in a job, or that succeeded."""
        verdict = with_full_stop(f"{self.verdict.cause}: {self.verdict.evidence}") if self.verdict else ""
        return f"{verdict} {self.ending or ''}".strip()


def together(model: Cohort, members: Sequence[Cohort]) -> Cohort:
    """One cohort like the model for all the members' tasks, with the largest of their bets."""
    bet = max((cohort.bet for cohort in members if cohort.bet), key=lambda bet: bet.ran_s, default=None)
    return replace(model, indices=union(cohort.indices for cohort in members), bet=bet)


def by_shape(cohorts: Iterable[Cohort]) -> dict[Shape, list[Cohort]]:
    grouped = defaultdict(list)
    for cohort in cohorts:
        grouped[cohort.shape].append(cohort)
    return grouped
