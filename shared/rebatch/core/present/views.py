"""What people are told of a run, in the CLI, the demo and the console alike.

`msgspec.to_builtins` of these is the CLI's JSON, so field names are public. Times are seconds since the epoch, and
costs are estimates at list price. Strings may hold users' text: whoever shows them must keep them as text.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import asdict, replace

from rebatch.core.decide.scouts import followers
from rebatch.core.engines import engine_in
from rebatch.core.job.marks import without_our_labels
from rebatch.core.machines.cost import accrued_usd, running_tasks, task_costs, usd_per_hour
from rebatch.core.machines.machine_types import usd_per_task_hour
from rebatch.core.model.attempt import Attempt, AttemptFinding, AttemptState
from rebatch.core.model.cohort import UNFINISHED, Cohort, Counts, Stage, State
from rebatch.core.model.indices import NONE, Indices, format_indices, name_tasks, union
from rebatch.core.model.run import Run, Scouting
from rebatch.core.model.verdict import QUEUE_CAUSES, Cause
from rebatch.core.policy.own_settings import read_own
from rebatch.core.present.search import causes_of
from rebatch.core.present.use import UseView, use_view
from rebatch.core.sizing.changes import changes, describe
from rebatch.core.text import with_full_stop
from rebatch.core.units import format_usd

BY_URGENCY = (State.FAILED, State.HELD, State.CANCELLED, State.ACTIVE, State.SUCCEEDED)
"""The order in which people are shown tasks: those that need a person come first."""
SILENT_FIX = "It is still paid for. If it hangs, cancel the run and replay it."


class FindingView(Struct, frozen=True, kw_only=True):
    indices: str
    count: int
    cause: Cause
    evidence: str
    fix: str
    action: str
    """retry, fail, or wait (for a log, so the cause may yet change)."""
    resumed: bool
    """The tasks had saved a checkpoint, so their retry spends no budget."""


class AttemptView(Struct, frozen=True, kw_only=True):
    number: int
    job: str
    """Its full name."""
    job_id: str
    region: str
    uid: str
    indices: str
    count: int
    status: str
    """planned, queued, running, moving, moved, cancelling, deleting, deleted, succeeded, failed or cancelled.

    It is waited if Batch ended it while its run waited for another. Of chosen tasks it may also be stopped: their job
    ended before they did.
    """
    planned_at: float
    created_at: float | None
    started_at: float | None
    ended_at: float | None
    shape: str
    after: list[int]
    """The attempts that its tasks came from."""
    changes: list[str]
    note: str
    queued_because: str
    findings: list[FindingView]
    use: UseView | None
    seconds: float
    """How long its tasks have had VMs, added up."""
    cost_usd: float
    wasted_usd: float
    usd_per_hour: float


class TaskView(Struct, frozen=True, kw_only=True):
    indices: str
    count: int
    state: State
    failures: dict[Cause, int]
    reason: str


class Summary(Struct, frozen=True, kw_only=True):
    """A run, as one line of a list shows it."""

    run: str
    job_id: str
    """The user's own job."""
    engine_task: str
    """The step of a workflow that it runs, such as "align[3]". Empty unless an engine's labels tell."""
    state: State
    labels: dict[str, str]
    profile: str
    workload: str
    task_count: int
    task_counts: dict[State, int]
    attempt_count: int
    causes: list[Cause]
    """What its failed or held tasks ended on; if it has none, every cause that it has met."""
    headline: str
    continues: str | None
    """The run that it continues."""
    continued_by: str | None
    """The run that continues it; or that run's job, until Batch has shown it."""
    silent_since: float | None
    """Set while one of its jobs runs on with no sign of life: the time of the last one."""
    created_at: float
    changed_at: float
    ended_at: float | None
    cost_usd: float
    """So far, with the tasks that are still running."""
    wasted_usd: float
    """The part of `cost_usd` that went on tasks that failed."""
    usd_per_hour: float
    """What its running tasks are adding to that."""


class RunView(Summary, frozen=True, kw_only=True):
    epoch: int
    settings: str
    """Its job's REBATCH_SETTINGS."""
    settings_problem: str
    attempts: list[AttemptView]
    tasks: list[TaskView]


class CostTotal(Struct, frozen=True, kw_only=True):
    """What several runs cost together."""

    cost_usd: float
    wasted_usd: float
    usd_per_hour: float
    estimated_runs: int
    runs_without_estimate: int
    """Those in which no task has had a VM."""


def engine_task(run: Run) -> str:
    return str(engine_in(run.labels).task(run.labels) or "")


def summary(run: Run, now: float = 0) -> Summary:
    """Without `now`, costs are as they stood at the last look."""
    return Summary(
        run=run.id,
        job_id=run.job.id,
        engine_task=engine_task(run),
        state=run.state,
        labels=without_our_labels(run.labels),
        profile=run.profile,
        workload=run.workload,
        task_count=run.traits.task_count,
        task_counts=run.task_counts(),
        attempt_count=run.attempts[-1].number - sum(bool(attempt.abandoned) for attempt in run.attempts),
        causes=causes_of(run),
        headline=_headline(run),
        continues=run.predecessor.run if run.predecessor else None,
        continued_by=run.successor.name if run.successor else None,
        silent_since=min((each.silent_since for each in run.attempts if each.silent_since), default=None),
        created_at=run.created_at,
        changed_at=run.changed_at,
        ended_at=run.ended_at,
        cost_usd=sum(accrued_usd(attempt, now) for attempt in run.attempts),
        wasted_usd=sum(attempt.wasted_usd for attempt in run.attempts),
        usd_per_hour=sum(map(usd_per_hour, run.attempts)),
    )


def run_view(run: Run, project: str, only: Indices | None = None, now: float = 0) -> RunView:
    """With `only`, the history of those tasks: each attempt tells how they fared in it. The summary stays whole."""
    tasks = run.all_tasks if only is None else only
    shown = [attempt for attempt in run.attempts if not attempt.abandoned and attempt.indices & tasks]
    attempts = [_attempt(run, attempt, project, tasks, now) for attempt in shown]
    if only is not None:
        attempts = [_narrowed(view, run, only, now) for view in attempts]
    return RunView(
        **asdict(summary(run, now)),
        epoch=run.epoch,
        settings=run.settings,
        settings_problem=read_own(run.settings).problem,
        attempts=attempts,
        tasks=task_views(run, tasks),
    )


def waiting_for(run: Run) -> str:
    """What most of its unfinished tasks wait for, preferring those that are in no job. Empty if all have ended."""
    unfinished = [cohort for cohort in _still_wanted(run) if cohort.stage in UNFINISHED]
    if not unfinished:
        return ""
    cohort = max(unfinished, key=lambda c: (c.hold is not None, c.stage is Stage.WAITING, len(c.indices)))
    return next(sentence for indices, sentence in _waits(run, cohort) if indices & cohort.indices)


def progress(counts: dict[State, int]) -> str:
    """Such as "997 succeeded, 3 failed"."""
    order = (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.HELD, State.ACTIVE)
    return ", ".join(f"{counts[state]:,} {state}" for state in order if counts[state])


def cost_total(runs: Sequence[Summary]) -> CostTotal:
    estimated = sum(bool(run.cost_usd) for run in runs)
    return CostTotal(
        cost_usd=sum(run.cost_usd for run in runs),
        wasted_usd=sum(run.wasted_usd for run in runs),
        usd_per_hour=sum(run.usd_per_hour for run in runs),
        estimated_runs=estimated,
        runs_without_estimate=len(runs) - estimated,
    )


def spelt_cost(cost: CostTotal | Summary | AttemptView) -> str:
    """Such as "$3.10 so far, $0.40 of it on tasks that failed; rising by $1.20 an hour"."""
    words = format_usd(cost.cost_usd) + (" so far" if cost.usd_per_hour else "")
    if cost.wasted_usd:
        part = "all" if cost.wasted_usd >= cost.cost_usd else f"{format_usd(cost.wasted_usd)} of it"
        words += f", {part} on tasks that failed"
    return words + (f"; rising by {format_usd(cost.usd_per_hour)} an hour" if cost.usd_per_hour else "")


def format_time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _headline(run: Run) -> str:
    """Why the run is in its state, as its largest cohort tells it. For a success, the causes that it recovered from."""
    state = run.state
    if run.successor and state.ended:
        return f"Continued by {run.successor.name}."
    if state is State.SUCCEEDED:
        return f"Recovered from {', '.join(causes)}." if (causes := causes_of(run)) else ""
    largest = max((cohort for cohort in _still_wanted(run) if cohort.state is state), key=lambda c: len(c.indices))
    return next(_reasons(run, largest))[1]


def _still_wanted(run: Run) -> list[Cohort]:
    """The run's cohorts without the tasks that are being stopped, unless those alone give the run its state."""
    wanted = list(run.among(run.all_tasks - run.stopping)) if run.stopping else run.cohorts
    return wanted if any(cohort.state is run.state for cohort in wanted) else run.cohorts


def _attempt(run: Run, attempt: Attempt, project: str, only: Indices, now: float) -> AttemptView:
    sources = _sources(run, attempt, attempt.indices & only)
    changed = (change for source in sources for change in changes(source.shape, attempt.shape))
    findings = sorted(
        (f for f in (*attempt.findings, *attempt.undecided) if f.indices & only), key=lambda f: f.indices.min()
    )
    return AttemptView(
        number=attempt.number,
        job=attempt.job.path(project),
        job_id=attempt.job.id,
        region=attempt.job.region,
        uid=attempt.uid,
        indices=format_indices(attempt.indices),
        count=len(attempt.indices),
        status=_status(attempt),
        planned_at=attempt.planned_at,
        created_at=attempt.created_at,
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        shape=describe(attempt.shape),
        after=[source.number for source in sources],
        changes=list(dict.fromkeys(changed)),
        note=_note(attempt),
        use=use_view(attempt, only),
        queued_because=_queued_because(attempt),
        findings=[_finding(finding, finding.indices & only) for finding in findings],
        seconds=attempt.task_seconds + attempt.open_seconds(now),
        cost_usd=accrued_usd(attempt, now),
        wasted_usd=attempt.wasted_usd,
        usd_per_hour=usd_per_hour(attempt),
    )


def _narrowed(view: AttemptView, run: Run, only: Indices, now: float) -> AttemptView:
    """The attempt as some of its tasks met it, whatever became of the others."""
    attempt = run.attempt(view.number)
    tasks, costs, succeeded = attempt.indices & only, task_costs(attempt, now), _succeeded_in(run, attempt)
    lost = tasks - attempt.open_tasks - succeeded - attempt.resumed
    return replace(
        view,
        indices=format_indices(tasks),
        count=len(tasks),
        status="succeeded" if tasks <= succeeded else _status_of(run, attempt, tasks - succeeded),
        seconds=sum(costs.seconds.get(index, 0) for index in tasks),
        cost_usd=sum(costs.usd.get(index, 0) for index in tasks),
        wasted_usd=sum(costs.usd.get(index, 0) for index in lost),
        usd_per_hour=len(tasks & running_tasks(attempt)) * usd_per_task_hour(attempt.shape),
    )


def _succeeded_in(run: Run, attempt: Attempt) -> Indices:
    """The tasks that exited 0 in it, and missed no output. The record may lack `exited_zero`, so more is looked at."""
    ended = attempt.indices - attempt.open_tasks
    clear = ended - union(finding.indices for finding in attempt.findings)
    if len(clear) == attempt.succeeded:
        return clear
    return clear & (attempt.exited_zero | (_last_in(run, attempt) & run.tasks(Stage.SUCCEEDED, Stage.UNCHECKED)))


def _last_in(run: Run, attempt: Attempt) -> Indices:
    """Its tasks that no later attempt has had."""
    later = run.attempts_from(attempt.number + 1)
    return attempt.indices - union(each.indices for each in later if not each.abandoned)


def _status_of(run: Run, attempt: Attempt, tasks: Indices) -> str:
    """Of tasks that have not succeeded in the attempt."""
    findings = (*attempt.findings, *attempt.undecided)
    job_status, judged = _status(attempt), union(finding.indices for finding in findings)
    if tasks & (attempt.open_tasks - judged):
        return job_status
    if tasks & union(f.indices for f in findings if f.verdict.cause not in QUEUE_CAUSES or job_status != "moved"):
        return "failed"
    if tasks <= _last_in(run, attempt) & run.tasks(Stage.CANCELLED):
        return "cancelled"
    return "stopped" if job_status in ("succeeded", "failed") and not attempt.early else job_status


def _note(attempt: Attempt) -> str:
    shape, note = attempt.shape, attempt.retry.note if attempt.number > 1 else ""
    if attempt.number == 1 and shape.asked is not None:
        note = f"its size was learned from similar tasks: {', '.join(changes(shape.as_asked(), shape))}"
    notes = [note, str(attempt.early or ""), str(attempt.halt or "")]
    if attempt.identity_not_kept:
        lost = "the first job's BATCH_JOB_ID, BATCH_JOB_UID and BATCH_TASK_RETRY_ATTEMPT could not be kept"
        notes.append(f"{lost}: {attempt.identity_not_kept}")
    return "; ".join(filter(None, notes))


def _sources(run: Run, attempt: Attempt, indices: Indices) -> list[Attempt]:
    """The attempts that last had these tasks before this one."""
    sources = []
    for earlier in reversed(run.attempts):
        if earlier.number < attempt.number and not earlier.abandoned and indices & earlier.indices:
            sources.append(earlier)
            indices -= earlier.indices
    return sources[::-1]


def _status(attempt: Attempt) -> str:
    moving = attempt.move is not None and attempt.move.to is not None
    if not attempt.seen:
        return "planned"
    if attempt.only_waited:
        return "waited"
    if attempt.cancel and not attempt.ended:
        return "moving" if moving else "cancelling"
    return "moved" if moving and attempt.state is AttemptState.CANCELLED else attempt.state.value


def _queued_because(attempt: Attempt) -> str:
    trouble = attempt.queue.trouble
    return f"{trouble.cause}: {trouble.evidence}" if trouble and attempt.state is AttemptState.QUEUED else ""


def _finding(finding: AttemptFinding, indices: Indices) -> FindingView:
    verdict = finding.verdict
    return FindingView(
        indices=format_indices(indices),
        count=len(indices),
        cause=verdict.cause,
        evidence=verdict.evidence,
        fix=verdict.fix,
        action=finding.action,
        resumed=verdict.resumed and finding.action == "retry",
    )


def task_views(run: Run, only: Indices) -> list[TaskView]:
    """These tasks, in groups that stand alike."""
    merged: dict[tuple[State, Counts, str], Indices] = {}
    for cohort in run.among(only):
        for indices, reason in _reasons(run, cohort):
            key = cohort.state, cohort.failures, reason
            merged[key] = merged.get(key, NONE) | indices
    return [
        TaskView(
            indices=format_indices(indices),
            count=len(indices),
            state=state,
            failures={cause: count for cause, count in failures if count},
            reason=reason,
        )
        for (state, failures, reason), indices in sorted(merged.items(), key=lambda item: item[1].min())
    ]


def _reasons(run: Run, cohort: Cohort) -> Iterator[tuple[Indices, str]]:
    """The cohort's tasks, split by why they stand where they do."""
    if cohort.stage not in UNFINISHED:
        yield cohort.indices, _past_reason(run, cohort)
        return
    rest = cohort.indices
    for indices, sentence in _waits(run, cohort):
        if part := rest & indices:
            rest -= part
            paused = part & run.paused if not cohort.hold else NONE
            for some, more in ((part - paused, ""), (paused, f"Retries are paused until: rebatch resume {run.id}")):
                if some:
                    yield some, " ".join(filter(None, (with_full_stop(cohort.reason), sentence, more)))


def _past_reason(run: Run, cohort: Cohort) -> str:
    """Once a run has been continued, what to do about its tasks is for the new run to say."""
    if not run.successor or cohort.stage is Stage.SUCCEEDED:
        return cohort.reason
    happened = replace(cohort, ending=None).reason or with_full_stop(cohort.reason)
    return f"{happened} For how it stands now, see run {run.successor.name}."


def _waits(run: Run, cohort: Cohort) -> Iterator[tuple[Indices, str]]:
    """What unfinished tasks wait for. The first that applies to a task stands, and the last applies to all."""
    if run.fault and run.fault.lasting:
        yield cohort.indices, str(run.fault)
    yield run.stopping, f"Stopping, once its job has ended ({run.stopped_by})."
    if cohort.hold:
        yield cohort.indices, str(cohort.hold)
    if run.predecessor:
        yield run.with_predecessor, f"It is still with run {run.predecessor.run}, which this one continues."
    if run.successor:
        yield run.successor.handed_over, f"It is being handed over to {run.successor.name}."
    if cohort.stage is Stage.UNCHECKED:
        yield cohort.indices, "It exited 0, and its outputs are being checked."
    if run.attempt(1).early and run.attempt(1).open_tasks:
        yield cohort.indices, with_full_stop(str(run.attempt(1).early))
    if run.waits_for:
        yield cohort.indices, f"It waits for job {', '.join(each.job_id for each in run.waits_for)} to end."
    for attempt in run.live_attempts:
        for finding in attempt.undecided:
            yield finding.indices, f"It failed in attempt {attempt.number}, and its verdict waits for the log."
        yield attempt.open_tasks, _in_attempt(attempt)
    for scouting in run.scoutings:
        if scouting.under_way and cohort.stage is Stage.WAITING:
            yield followers(run, scouting), _for_scouts(run, scouting)
    if cohort.retry.not_before:
        yield cohort.indices, f"Its retry starts no earlier than {format_time(cohort.retry.not_before)}."
    if run.all_or_nothing or run.traits.in_order:
        yield cohort.indices, "Its retry waits for the other tasks."
    yield cohort.indices, "Its retry waits for the next wave, or for a free slot within the job's parallelism."


def _for_scouts(run: Run, scouting: Scouting) -> str:
    scouts = scouting.scouts
    succeeded = len(scouts & run.tasks(Stage.SUCCEEDED))
    return (
        f"It waits for the scouts: {name_tasks(scouts, most=4)} failed alike, and are retried first. "
        f"The rest follow once {(len(scouts) + 1) // 2} have succeeded ({succeeded} so far)."
    )


def _in_attempt(attempt: Attempt) -> str:
    which = f"attempt {attempt.number}"
    if attempt.abandoned:
        why = ": ".join((attempt.abandoned.words, *(finding.verdict.evidence for finding in attempt.findings)))
        return f"Making sure that {which} has no job, as {with_full_stop(why)}"
    if not attempt.seen and attempt.postponed_for:
        return str(attempt.postponed_for)
    if not attempt.seen:
        return f"Waiting for the job of {which} to be created."
    if attempt.move and not attempt.ended:
        return f"Taking {which} out of the queue, because of {attempt.move.verdict.cause}."
    if attempt.silent_since:
        return f"In {which}, which has shown no sign of life since {format_time(attempt.silent_since)}. {SILENT_FIX}"
    if because := _queued_because(attempt):
        return f"Queued in {which}, for {with_full_stop(because)} {attempt.way_out_of_queue}".strip()
    return f"Accounting for {which}." if attempt.ended else f"In {which}, which is {_status(attempt)}."
