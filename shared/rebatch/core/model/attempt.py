"""One Batch job of a run. Only `transitions.py` changes its state. Field names are part of the ledger's format."""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.model.cohort import Retry
from rebatch.core.model.indices import NONE, Indices, format_indices
from rebatch.core.model.job import JobName, Phase
from rebatch.core.model.reasons import Abandonment, Ending, RegistryUnavailable, StartedEarly, WayOn
from rebatch.core.model.shape import Shape
from rebatch.core.model.times import Inherited, OpenTimes, TasksByMs, with_seconds
from rebatch.core.model.use import AttemptUse
from rebatch.core.model.verdict import Verdict
from rebatch.core.units import format_usd


class AttemptFinding(Struct, frozen=True):
    """A verdict on some tasks, and what was decided for them."""

    indices: Indices
    verdict: Verdict
    action: Literal["retry", "fail", "wait"]


def with_given_up(findings: Iterable[AttemptFinding], indices: Indices) -> Iterator[AttemptFinding]:
    """The findings, no longer promising these tasks a retry. One that is about other tasks too is split."""
    for finding in findings:
        if kept := finding.indices - indices:
            yield replace(finding, indices=kept)
        if given_up := finding.indices & indices:
            yield replace(finding, indices=given_up, action="fail")


class AttemptState(StrEnum):
    """Where an attempt's job stands. From QUEUED on, it is what Batch last said."""

    PLANNED = "planned"  # in the ledger, and CreateJob has not been called
    CLAIMED = "claimed"  # CreateJob may have been called, so the job may exist
    ABANDONED = "abandoned"  # it must not be created, but an earlier call may yet have done so
    DROPPED = "dropped"  # it was never created, and never will be
    QUEUED = "queued"
    RUNNING = "running"
    CANCELLING = "cancelling"
    DELETING = "deleting"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    DELETED = "deleted"


CREATABLE = (AttemptState.PLANNED, AttemptState.CLAIMED)
UNSEEN = (*CREATABLE, AttemptState.ABANDONED)
"""No job has been seen yet, though one may exist or come to exist."""
IN_BATCH = (AttemptState.QUEUED, AttemptState.RUNNING, AttemptState.CANCELLING, AttemptState.DELETING)
JOB_ENDED = (AttemptState.SUCCEEDED, AttemptState.FAILED, AttemptState.CANCELLED, AttemptState.DELETED)


CALL_TIMEOUT_S = 30
"""How long a call that changes a job may take. A claim's lease outlasts it."""


class Claim(Struct, frozen=True):
    """The record that CreateJob may be called for an attempt. It is no lock: all calls share a request id."""

    first_at: float
    """When it was first taken. Batch honours the attempt's request id for an hour from then."""
    lease_until: float
    """Until then, a call may be under way."""


class Queueing(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is known of a job's wait for its VMs."""

    since: float = 0
    trouble: Verdict | None = None
    """Why it waits, if Batch says."""
    trouble_at: float = 0
    way_on: WayOn | None = None
    """Set once it has waited long enough, if only a dearer machine is left to move to."""


class Meter(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How long a job's tasks had had VMs at some moment, all added up, and how many of them then had one."""

    at: float = 0
    seconds: float = 0
    running: int = 0
    started: int = 0
    """How many were running or had ended."""

    def seconds_by(self, now: float) -> float:
        return self.seconds + self.running * max(now - self.at, 0)


class Move(Struct, frozen=True):
    """The decision to take a job out of the queue. If `to` is None, its tasks then fail."""

    verdict: Verdict
    to: Shape | None
    ending: Ending | None = None
    """Why they fail, if it is not for want of a place to go."""


class Sign(Struct, frozen=True, omit_defaults=True):
    """A sign of life: a task's start, a line of its log, or a checkpoint."""

    at: float
    position: int | None = None
    """Which of the job's tasks gave it, if that is known."""


class Life(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is known of a job that is watched for hangs."""

    last: Sign
    """The latest from a task that is still running."""
    ask_at: float
    """When to look for a later one."""
    silent: bool = False
    """It has been looked for, and is overdue."""


class Halt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The decision to stop a job that may be running: because its tasks hang, or else at the run's cost limit."""

    at: float
    hung: Indices = NONE
    verdict: Verdict | None = None
    """That of the hung tasks."""
    limit_usd: float = 0

    def __str__(self) -> str:
        if self.hung:
            return "stopped because it hung"
        return f"stopped as the run's retries reached {format_usd(self.limit_usd)} (limits.retry_usd_per_run)"


class Attempt(Struct, kw_only=True, omit_defaults=True):
    """One Batch job. Its task at position i is the i-th smallest of `indices`."""

    # Fixed when it is planned.
    number: int
    job: JobName
    indices: Indices
    shape: Shape
    parallelism: int
    planned_at: float
    retry: Retry = Retry()
    task_try: int = 1
    """What its tasks see as REBATCH_ATTEMPT. Not its `number`, which counts the run's jobs."""
    steps_up: int = 0
    """How often its tasks have been given more than their job asks for. Above 0, its waste is a bet that was lost."""
    nonce: str = ""
    """Written into the job's labels, to tell it from any other job that gets the same name."""

    state: AttemptState
    open_tasks: Indices
    """The tasks that it may still run, or whose end is not yet accounted for. No other job may have them."""

    # Until its job is first seen.
    claim: Claim | None = None
    not_before: float = 0
    postponed_for: RegistryUnavailable | None = None
    abandoned: Abandonment | None = None

    # What was seen of its job.
    uid: str = ""
    created_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    memory_had_mib: int = 0
    """A task's share of the VM, in attempt 1, where Batch may have chosen the machine."""
    identity_not_kept: str = ""
    """Why its program sees this job's own id, uid and retry count, and not the first job's."""
    queue: Queueing = Queueing()
    meter: Meter = Meter()
    open_times: OpenTimes = OpenTimes()
    listed_at: float = 0
    ended_count_when_listed: int = 0
    """How many of its tasks had ended, by Batch's count, when they were last listed."""
    life: Life | None = None
    """Set while it runs and is watched for hangs."""

    # What was decided.
    cancel: bool = False
    """rebatch wants the job cancelled: for a move, a halt or an early start, or as a person stopped all its tasks."""
    move: Move | None = None
    halt: Halt | None = None
    early: StartedEarly | None = None
    """Set if Batch let the job go too soon, so that nothing it does counts."""
    only_waited: bool = False
    """Batch failed the job because one that it waited for had failed. That job's run may yet succeed."""
    findings: tuple[AttemptFinding, ...] = ()
    resumed: Indices = NONE
    """The tasks that were cut off after making progress, so that their time was not wasted."""
    undecided: tuple[AttemptFinding, ...] = ()
    """The verdicts that wait for a log, and that will stand if it never comes."""
    undecided_since: float | None = None

    # Totals over its tasks that have ended.
    succeeded: int = 0
    task_seconds: float = 0
    success_seconds: float = 0
    """The part of `task_seconds` that went on tasks that exited 0."""
    cost_usd: float = 0
    wasted_usd: float = 0
    """The part of `cost_usd` that went on tasks that failed."""
    inherited: Inherited = Inherited()
    """The part of `cost_usd` that went on other attempts, which the run has forgotten (compaction.py)."""

    # Each of its tasks that have ended. Runs that earlier releases stored may lack any of these.
    use: AttemptUse = AttemptUse()
    times: TasksByMs = {}
    exited_zero: Indices = NONE

    @property
    def seen(self) -> bool:
        """Whether its job has been seen in Batch."""
        return self.state in IN_BATCH or self.state in JOB_ENDED

    @property
    def ended(self) -> bool:
        """Whether nothing more can run in it: its job has ended or is gone, or will never be created."""
        return self.state in JOB_ENDED or self.state is AttemptState.DROPPED

    @property
    def live(self) -> bool:
        """Whether it still needs watching: it has not ended, or some of its tasks are not yet accounted for."""
        return not self.ended or bool(self.open_tasks)

    @property
    def phase(self) -> Phase | None:
        """Its job's phase when it was last seen."""
        if self.state is AttemptState.DELETED:
            return Phase.DELETING
        return Phase(self.state.value) if self.seen else None

    @property
    def is_extra(self) -> bool:
        """Whether it is a retry, or an engine's try that starts at a size which retries had reached."""
        return self.number > 1 or bool(self.steps_up)

    @property
    def way_out_of_queue(self) -> str:
        return self.queue.way_on.from_queue(format_indices(self.open_tasks)) if self.queue.way_on else ""

    @property
    def silent_since(self) -> float | None:
        """Its last sign of life, if it is left running though that is overdue."""
        return self.life.last.at if self.life and self.life.silent and not self.cancel else None

    @property
    def mean_seconds(self) -> int:
        """How long its ended tasks ran, on average."""
        return round(self.task_seconds / max(len(self.indices) - len(self.open_tasks), 1))

    @property
    def mean_success_seconds(self) -> int:
        return round(self.success_seconds / self.succeeded) if self.succeeded else 0

    def open_seconds(self, now: float) -> float:
        """The time that its open tasks have had, which is not yet in its totals."""
        return max(self.meter.seconds_by(now) - self.task_seconds, 0) if self.open_tasks else 0

    def position_of(self, index: int) -> int:
        """Where the task with this index in the run stands in the attempt's job."""
        return self.indices.rank(index) - 1

    def add_finding(self, new: AttemptFinding) -> None:
        alike = next((f for f in self.findings if (f.verdict, f.action) == (new.verdict, new.action)), None)
        merged = replace(new, indices=new.indices | alike.indices) if alike else new
        self.findings = (*(finding for finding in self.findings if finding is not alike), merged)

    def mark_given_up(self, indices: Indices) -> None:
        """Corrects the findings that promised these tasks a retry."""
        earlier, self.findings = self.findings, ()
        for finding in with_given_up(earlier, indices):
            self.add_finding(finding)

    def await_logs(self, undecided: tuple[AttemptFinding, ...], since: float | None) -> None:
        self.undecided, self.undecided_since = undecided, since if undecided else None

    def record_listing(self, ended_count: int, now: float) -> None:
        if ended_count != self.ended_count_when_listed:
            self.ended_count_when_listed, self.listed_at = ended_count, now

    def record_only_waited(self) -> None:
        self.only_waited = True

    def record_queueing(self, queue: Queueing) -> None:
        self.queue = queue

    def record_meter(self, meter: Meter) -> None:
        self.meter = meter

    def record_open_times(self, open_times: OpenTimes) -> None:
        self.open_times = open_times

    def record_first_shape(self, shape: Shape, memory_had_mib: int) -> None:
        self.shape, self.memory_had_mib = shape, memory_had_mib

    def record_life(self, life: Life | None) -> None:
        self.life = life

    def record_use(self, use: AttemptUse) -> None:
        self.use = use

    def record_resumed(self, indices: Indices) -> None:
        self.resumed |= indices

    def close_tasks(self, indices: Indices) -> None:
        """These tasks are accounted for, and another job may now have them."""
        self.open_tasks -= indices
        if not self.open_tasks:
            self.open_times = OpenTimes()

    def add_times(self, seconds: Mapping[int, float], *, exited_zero: bool) -> None:
        """Records how long each of these tasks ran, now that they have ended."""
        self.times = with_seconds(self.times, seconds, job_size=len(self.indices))
        self.task_seconds += sum(seconds.values())
        if exited_zero:
            self.success_seconds += sum(seconds.values())
            self.exited_zero |= Indices(seconds)

    def inherit(self, other: "Attempt") -> None:
        """Takes over the cost of an attempt that is to be forgotten."""
        self.add_totals(usd=other.cost_usd, wasted_usd=other.wasted_usd)
        if other.task_seconds or other.cost_usd:
            own = Inherited(other.indices, other.task_seconds, other.cost_usd - other.inherited.usd)
            self.inherited += own + other.inherited

    def add_totals(self, *, succeeded: int = 0, usd: float = 0, wasted_usd: float = 0) -> None:
        self.succeeded += succeeded
        self.cost_usd += usd
        self.wasted_usd += wasted_usd
