"""Which of a job's tasks have ended for good. The service asks too, to fetch only what a decision will use."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct

from rebatch.core.decide.halts import is_at_cost_limit
from rebatch.core.decide.schedule import next_listing_at
from rebatch.core.diagnosis.classify import diagnose_job
from rebatch.core.diagnosis.patterns import SIGTERM
from rebatch.core.diagnosis.run_limit import ended_after_days, looks_stopped
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.indices import NONE, Indices
from rebatch.core.model.job import Phase
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import LOST_VM_CODES, QUEUE_CAUSES
from rebatch.core.policy import Profile
from rebatch.core.protocol.hints import Hint

SIBLINGS_STOP_WITHIN_S = 300
JOB_STOPS_WITHIN_S = 3600
CLOCKS_DIFFER_S = 10


class NotFinal(Enum):
    """Why a task that shows FAILED cannot be judged while its job goes on."""

    JOB_IS_STOPPING = auto()
    GANG = auto()
    IN_ORDER = auto()
    MAY_STILL_RUN = auto()
    BATCH_RETRIES_IT = auto()


class EndedTasks(Struct, frozen=True):
    """An attempt's open tasks that have ended, by their index in the run."""

    succeeded: Indices = NONE
    failed: dict[int, Task] = {}


def should_list_tasks(run: Run, attempt: Attempt, job: Job, hint: Hint, profile: Profile, now: float) -> bool:
    """Whether to list the job's tasks, which for a large array takes hundreds of calls."""
    phase, single = job.status.phase, len(attempt.indices) == 1
    if not attempt.open_tasks:
        return False
    if phase.ended:  # of one task that succeeded, a listing tells only what it used and how often it ran
        return not (single and phase is Phase.SUCCEEDED) or job.has_probe or run.retried_by_batch(attempt)
    if phase is Phase.RUNNING and attempt.life and now >= attempt.life.ask_at:
        return True
    if single or run.traits.gang or phase is Phase.CANCELLING:
        return False
    if job.status.ended_count != attempt.ended_count_when_listed and is_at_cost_limit(run, profile, now):
        return True  # tasks that have ended must not count as spending
    if phase is Phase.RUNNING and now < next_listing_at(run, attempt, profile):
        return False
    if hint.job not in (None, attempt.job) and now < (run.check_at or 0):
        return False  # the news is of a sibling, and this job's turn comes with `check_at`
    if hint.about_a_task or attempt.undecided:
        return True
    return job.status.ended_count != attempt.ended_count_when_listed if job.status.counts else phase is not Phase.QUEUED


def empty_listing_is_wrong(job: Job) -> bool:
    """Whether Batch counts tasks of which only a listing can tell what they did, so that an empty one must be wrong."""
    status, counts = job.status, job.status.counts
    if status.phase is Phase.SUCCEEDED or status.being_deleted:
        return False
    return bool(counts.get("SUCCEEDED") or (status.started_at and status.ended_count and sum(counts.values()) > 1))


def by_index(attempt: Attempt, tasks: Sequence[Task] | None) -> dict[int, Task]:
    """The listed tasks of the attempt's job, by their index in the run."""
    indices = attempt.indices.to_array()
    return {indices[task.position]: task for task in tasks or () if task.position < len(indices)}


def ended_tasks(run: Run, attempt: Attempt, job: Job, tasks: Sequence[Task] | None) -> EndedTasks:
    phase = job.status.phase
    if not tasks and phase is Phase.FAILED:
        tasks = job.status.named_tasks
    listed = by_index(attempt, tasks)
    if not phase.ended:  # however Batch's own retry went, the try that it lost may still be running
        listed = {index: task for index, task in listed.items() if not task.lost_vm}

    if phase is Phase.SUCCEEDED:
        exceptions = Indices(i for i, task in listed.items() if task.state in ("FAILED", "UNEXECUTED"))
        succeeded = attempt.open_tasks - exceptions
    else:
        succeeded = attempt.open_tasks & Indices(i for i, task in listed.items() if task.state == "SUCCEEDED")
    if run.traits.gang and succeeded != attempt.open_tasks:
        succeeded = NONE

    judged = attempt.open_tasks - run.stopping
    if phase is Phase.FAILED and job.status.started_at is None and diagnose_job(job).cause in QUEUE_CAUSES:
        judged &= Indices(i for i, task in listed.items() if task.exit_code)  # the rest only show their job's failure
    if phase is Phase.FAILED and not run.traits.gang:
        judged -= _stopped_for_a_sibling(job, listed)
    if ended_after_days(job):  # what that cut off is judged with the job
        since = job.status.last_event_at - JOB_STOPS_WITHIN_S
        cut_off = Indices(i for i, task in listed.items() if looks_stopped(task) and (task.ended_at or since) >= since)
        judged -= attempt.indices if run.traits.gang else cut_off
    failed = {
        index: task
        for index, task in listed.items()
        if task.state == "FAILED" and index in judged and not why_not_final(run, attempt, phase, task)
    }
    return EndedTasks(succeeded, failed)


def _stopped_for_a_sibling(job: Job, listed: Mapping[int, Task]) -> Indices:
    """The tasks that show FAILED as a stopped task might, just after the one that failed their job.

    Exit code 137 is never taken for such a stop, because tasks often run out of memory at the same moment.
    """
    named = {task.position for task in job.status.named_tasks}
    culprit = next((task for task in listed.values() if task.position in named), None)
    if culprit is None or culprit.ended_at is None:
        return NONE
    codes, since = {None, SIGTERM} - {culprit.exit_code}, culprit.ended_at
    return Indices(
        index
        for index, task in listed.items()
        if task.exit_code in codes and 0 <= (task.ended_at or 0) - since <= SIBLINGS_STOP_WITHIN_S
    )


def erased(run: Run, attempt: Attempt, job: Job, tasks: Sequence[Task] | None) -> Indices:
    """The open tasks that may have succeeded, but that were deleted ahead of their ended job."""
    phase, as_one = job.status.phase, len(attempt.indices) == 1 or run.traits.gang
    may_have_succeeded = phase is Phase.CANCELLED or (phase is Phase.FAILED and not as_one)
    ran = attempt.started_at or job.status.ended_count
    if tasks is None or not (job.status.being_deleted and may_have_succeeded and ran):
        return NONE
    known = {task.position for task in tasks or (job.status.named_tasks if phase is Phase.FAILED else ())}
    return attempt.open_tasks - Indices(index for position, index in enumerate(attempt.indices) if position in known)


def why_not_final(run: Run, attempt: Attempt, phase: Phase, task: Task) -> NotFinal | None:
    """None if a FAILED task has failed of its own accord, and will not run again in this job."""
    traits = run.traits
    if phase in (Phase.FAILED, Phase.SUCCEEDED):
        return None
    if phase.ended and attempt.halt and task.ended_at and task.ended_at < attempt.halt.at - CLOCKS_DIFFER_S:
        return None
    if phase not in (Phase.QUEUED, Phase.RUNNING) or attempt.cancel:
        return NotFinal.JOB_IS_STOPPING
    if traits.gang:
        return NotFinal.GANG
    rest_are_stopped = attempt.open_tasks & run.stopping and len(attempt.open_tasks - run.stopping) == 1
    if traits.in_order and not rest_are_stopped:  # or they would run on, and be paid for, only to keep its place
        return NotFinal.IN_ORDER
    if task.exit_code is None or task.exit_code in LOST_VM_CODES or task.lost_vm:
        return NotFinal.MAY_STILL_RUN
    retried = run.retried_by_batch(attempt) and traits.retry_request.covers(task.exit_code)
    return NotFinal.BATCH_RETRIES_IT if retried and task.failures <= traits.retry_request.count else None
