"""A run as one row for each task, for `rebatch tasks`. Field names are public, as its JSON keys and CSV headings."""

from collections import Counter, defaultdict

from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.machines.cost import TaskCosts, task_costs
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Stage, State
from rebatch.core.model.indices import NONE, Indices, parse_indices, union
from rebatch.core.model.job import Phase
from rebatch.core.model.names import TaskNames
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import QUEUE_CAUSES, Cause
from rebatch.core.present.use import latest_use
from rebatch.core.present.views import task_views


class TaskRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    index: int
    name: str | None
    state: State
    cause: Cause | None
    """The cause of its last failure."""
    attempts: int
    """How many times it is known to have run."""
    memory_mib: int
    """What its latest attempt asks for."""
    reason: str
    # Only if its latest attempt was measured.
    used_memory_mib: int | None = None
    cpus: float | None = None
    used_cpus: float | None = None
    # Over all its attempts, with one that is still running.
    seconds: float
    cost_usd: float


def task_rows(run: Run, names: TaskNames, only: Indices | None = None, now: float = 0) -> list[TaskRow]:
    """Without `now`, times and costs are as they stood at the last look."""
    only = run.all_tasks if only is None else only
    times, costs, (used_mib, used_cpus) = _times_run(run), _costs(run, now), latest_use(run)
    reasons = {index: group.reason for group in task_views(run, only) for index in parse_indices(group.indices)}
    rows = (
        TaskRow(
            index=index,
            name=names.of(index),
            state=cohort.state,
            cause=cohort.cause,
            attempts=times[index],
            memory_mib=cohort.shape.memory_mib,
            reason=reasons[index],
            used_memory_mib=used_mib.get(index),
            cpus=cohort.shape.cpu_milli / 1000 if index in used_cpus else None,
            used_cpus=used_cpus.get(index),
            seconds=round(costs.seconds[index], 2),
            cost_usd=round(costs.usd[index], 12),
        )
        for cohort in run.among(only)
        for index in cohort.indices
    )
    return sorted(rows, key=lambda row: row.index)


def after_earlier(row: TaskRow, earlier: TaskRow) -> TaskRow:
    """The row, with what the task did in a run that its own continues."""
    ran_last = row if row.attempts or not row.state.ended else earlier
    return replace(
        ran_last,
        name=row.name,
        state=row.state,
        reason=row.reason,
        cause=row.cause or earlier.cause,
        attempts=row.attempts + earlier.attempts,
        seconds=round(row.seconds + earlier.seconds, 2),
        cost_usd=round(row.cost_usd + earlier.cost_usd, 12),
    )


def _costs(run: Run, now: float) -> TaskCosts:
    """Over all attempts. What went on forgotten ones is shared evenly by the tasks that were in them."""
    total = TaskCosts(defaultdict(float), defaultdict(float))
    for attempt in run.attempts:
        own, inherited = task_costs(attempt, now), attempt.inherited
        for index, usd in own.usd.items():
            total.seconds[index] += own.seconds.get(index, 0)
            total.usd[index] += usd
        for index in inherited.indices:
            total.seconds[index] += inherited.seconds / len(inherited.indices)
            total.usd[index] += inherited.usd / len(inherited.indices)
    return total


def _timed(attempt: Attempt) -> Indices:
    """The tasks that Batch has shown to have had a VM."""
    return union(tasks for times in (attempt.times, attempt.open_times.times) for ms, tasks in times.items() if ms)


def _times_run(run: Run) -> Counter[int]:
    """A job that only queued ran none of its tasks, and one that started may have ended before it reached them all."""
    times = Counter[int]()
    succeeded, seen_later = run.tasks(Stage.SUCCEEDED, Stage.UNCHECKED), NONE
    requeued = union(c.indices for c in run.cohorts if c.stage is Stage.WAITING and not c.retry.replay)
    requeued |= run.tasks(Stage.FAILED)  # if they ran, then a finding or an interruption says so
    for cohort in run.cohorts:
        times.update(dict.fromkeys(cohort.indices if cohort.interruptions else (), cohort.interruptions))
    for attempt in reversed(run.attempts):
        if attempt.started_at is not None or attempt.task_seconds:
            failed = union(f.indices for f in (*attempt.findings, *attempt.undecided))
            queued = union(f.indices for f in attempt.findings if f.verdict.cause in QUEUE_CAUSES)
            others = attempt.indices - failed - requeued  # a task that is requeued with no failure did not run
            stopped = attempt.phase not in (Phase.SUCCEEDED, Phase.FAILED)
            in_doubt = (
                attempt.open_tasks if attempt.open_tasks else others - (succeeded - seen_later) if stopped else NONE
            )
            had_no_slot = in_doubt - _timed(attempt) if len(in_doubt) > attempt.parallelism else NONE
            times.update((failed - queued) | (others - had_no_slot))
        seen_later |= attempt.indices
        requeued = requeued - attempt.indices if attempt.retry.replay else requeued | attempt.indices
    if len(run.attempts) < run.attempts[-1].number:  # a huge history forgets old attempts, but not what failed
        for cohort in run.cohorts:
            failures = sum(count for cause, count in cohort.failures if cause not in QUEUE_CAUSES)
            times |= Counter(dict.fromkeys(cohort.indices, failures + (cohort.stage is Stage.SUCCEEDED)))
    return times
