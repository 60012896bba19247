"""What `submit --continue` runs, keeps and leaves out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum

from rebatch.core.build.first_job import FirstJob
from rebatch.core.build.traits import traits_of
from rebatch.core.decide.succession import check_can_take, in_progress
from rebatch.core.diagnosis import checkpoints
from rebatch.core.errors import BadInput
from rebatch.core.job.environments import as_sheet, in_order
from rebatch.core.job.marks import EXEC_LABEL
from rebatch.core.job.rows import sheet_in
from rebatch.core.job.view import Job
from rebatch.core.model.cohort import Stage
from rebatch.core.model.indices import NONE, Indices, every, first, union
from rebatch.core.model.names import TaskNames
from rebatch.core.model.reasons import Refusal, Refused
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.output_paths import CHECKPOINT
from rebatch.core.policy import Profile
from rebatch.core.sizing.carrying import sizes_reached
from rebatch.core.sizing.fit import repacked
from rebatch.core.submit.matching import Match, match_rows
from rebatch.core.submit.shaping import Request
from rebatch.core.text import counted

_JOB_ID = re.compile(r"\bBATCH_JOB_U?ID\b")


class Fate(Enum):
    """What becomes of a task: whether it runs, and why."""

    NEW = True, "new"
    CHANGED = True, "with changed cells"
    FAILED = True, "failed"
    CANCELLED = True, "cancelled"
    HELD = True, "held"
    NAMED = True, "done, but named"
    IN_GANG = True, "done, but part of a gang"
    DONE = False, "done"
    ACTIVE = False, "still active in the earlier run, which finishes them"
    SINGLED_OUT = False, "left out, as a cancel named them"
    NO_ROW = False, "left out, as the sheet no longer has their rows"
    NOT_NAMED = False, "not done, and not named"

    def __init__(self, runs: bool, words: str) -> None:
        self.runs, self.words = runs, words


@dataclass(frozen=True, kw_only=True)
class Continuation:
    earlier: Run
    request: Request
    """With a task for every index of the new run, each in its place."""
    names: TaskNames
    fates: dict[Fate, Indices]
    changed: Indices = NONE
    """The tasks that run with other cells than they had."""
    missing: Indices = NONE
    """The tasks that have no row in the new sheet."""
    warnings: tuple[str, ...] = ()

    @property
    def indices(self) -> Indices:
        """The tasks that will run."""
        return union(tasks for fate, tasks in self.fates.items() if fate.runs)

    @property
    def kept(self) -> int:
        return len(self.fates.get(Fate.DONE, NONE))

    def lines(self, *, running: bool) -> list[str]:
        """Such as "3 failed: 7,9,12 (S7, S9, S12)", for the tasks that run, or for the others."""
        chosen = ((fate, tasks) for fate, tasks in self.fates.items() if fate.runs == running)
        return [f"{len(tasks):,} {fate.words}: {self.names.with_indices(tasks)}" for fate, tasks in chosen]


def plan_continuation(earlier: Run, spec: Job | None, request: Request) -> Continuation:
    """`spec` is any job of the earlier run that has all its rows, if one is left. Raises BadInput."""
    if EXEC_LABEL in earlier.labels:
        raise BadInput(f"run {earlier.id} is a step of a workflow: to finish it, run the workflow again")
    request, match = _matched(earlier, spec, _still_waiting(earlier, request))
    names = TaskNames(request.sheet.names if request.sheet else ())
    all_tasks = every(len(match.positions)) if match else earlier.all_tasks
    changed, missing = (match.changed, match.missing) if match else (NONE, earlier.left_out)
    named = _named(request, names, all_tasks)

    done, busy = earlier.tasks(Stage.SUCCEEDED), in_progress(earlier)
    singled_out = (earlier.singled_out & earlier.tasks(Stage.CANCELLED)) - busy
    due = earlier.all_tasks - done - busy - singled_out - missing if named is None else named
    due |= (changed - singled_out) | (all_tasks - earlier.all_tasks)
    if not due and busy:
        raise Refused(Refusal.STILL_ACTIVE, tasks=names.describe(busy))
    gang = all_tasks if due and request.job.is_gang else NONE
    if gang & (missing | singled_out) - due:
        raise BadInput("a gang runs all its tasks, and some would be left out: submit the job without --continue")
    check_can_take(earlier, due | gang, names)

    if request.sheet:
        request = replace(request, sheet=request.sheet.once_run(due | gang))
    candidates = {
        Fate.NEW: all_tasks - earlier.all_tasks,
        Fate.FAILED: due & earlier.tasks(Stage.FAILED),
        Fate.CANCELLED: due & earlier.tasks(Stage.CANCELLED),
        Fate.HELD: due - done,
        Fate.CHANGED: due & changed,
        Fate.NAMED: due,
        Fate.IN_GANG: gang,
        Fate.DONE: done,
        Fate.ACTIVE: busy,
        Fate.SINGLED_OUT: singled_out,
        Fate.NO_ROW: missing,
        Fate.NOT_NAMED: all_tasks,
    }
    fates, rest = {}, all_tasks
    for fate, tasks in candidates.items():  # the first that applies to a task stands
        if tasks := tasks & rest:
            fates[fate], rest = tasks, rest - tasks
    warnings = tuple(_warnings(request.job, match)) if due else ()
    return Continuation(
        earlier=earlier,
        request=request,
        names=names,
        fates=fates,
        changed=changed & due,
        missing=missing,
        warnings=warnings,
    )


def sizes(continuation: Continuation, whole: FirstJob, profile: Profile) -> list[tuple[Shape, Indices]]:
    """The tasks that will run, by their shape, the smallest first. Raises BadInput if they cannot run alone."""
    job, indices = whole.job, continuation.indices
    base, traits = job.shape_in(whole.region), traits_of(job)
    if traits.why_indivisible and len(indices) < traits.task_count:
        raise BadInput(f"some of the job's tasks cannot run without the rest: {traits.why_indivisible}")
    found = sizes_reached(continuation.earlier, indices, base, base.as_asked(), profile)
    shapes = sorted(found, key=lambda shape: (shape != base, shape.memory_mib, shape.boot_disk_gb, shape.time_limit_s))
    if traits.all_or_nothing:
        return [(shapes[-1], indices)]
    if job.prerequisites or traits.in_order or traits.why_not_copied:
        if traits.tasks_per_retry < len(indices) < traits.task_count:
            raise BadInput(f"at most {traits.tasks_per_retry:,} tasks of this job can be continued at once: name fewer")
        found = {shapes[0]: indices}  # no later job could take the others, and none is to get more than it reached

    def packed(shape: Shape) -> Shape:
        named = shape.machine_type == base.machine_type and not job.picked
        return repacked(shape, profile, min(len(found[shape]), traits.parallelism), keep_machine=named)

    return [(packed(shape), found[shape]) for shape in shapes if shape in found]


def in_first_job(whole: Job, indices: Indices) -> Indices:
    """As many of these tasks as one job can list. The loop starts the rest, as it starts those of other sizes."""
    return indices if len(indices) == whole.task_count else first(indices, traits_of(whole).tasks_per_retry)


def may_find_old_checkpoints(job: Job) -> bool:
    """A prefix that holds the job's id is new in each run."""
    return any(not _JOB_ID.search(prefix) for prefix in checkpoints.prefixes_of(job))


def _still_waiting(earlier: Run, request: Request) -> Request:
    """A stage goes on waiting for what the earlier run never saw succeed, unless the request says what to wait for."""
    if request.after or request.job.prerequisites:
        return request
    awaited = (each.job_id for each in earlier.waits_for or () if each.required == "SUCCEEDED")
    return replace(request, after=tuple(awaited))


def _matched(earlier: Run, spec: Job | None, request: Request) -> tuple[Request, Match | None]:
    """The request with its rows at their indices. If it has none, it takes the earlier run's sheet as it is."""
    job, count, done = request.job, earlier.traits.task_count, earlier.tasks(Stage.SUCCEEDED)
    if job.carried_indices or (spec and spec.carried_indices and not spec.retry_mark):
        raise BadInput("a copy of a partial retry has lost its tasks' indices: give the original job and run")
    if not spec and (request.sheet or job.task_environments or earlier.traits.has_sheet):
        raise BadInput(
            f"rows cannot be matched, as Batch no longer has a job of run {earlier.id}, and no spec that you may "
            "read was kept. Submit a sheet of the rows that are left, without --continue"
        )
    sheet = sheet_in(spec.variables, whole=True) if spec else None
    if sheet and request.sheet:
        match = match_rows(sheet, request.sheet, done)
        return replace(request, sheet=match.sheet), match
    if sheet:
        return replace(request, sheet=sheet), None
    if spec and spec.task_environments and job.task_environments and not request.sheet:
        match = match_rows(as_sheet(spec), as_sheet(job), done)
        return replace(request, job=in_order(job, match.positions, spec)), match
    if request.sheet or job.task_environments or (spec and spec.task_environments):
        raise BadInput(
            "rows cannot be matched, as the run and the job do not give their tasks rows in the same way: "
            "both need a sheet, or both taskEnvironments, or neither"
        )
    if job.task_count != count:
        raise BadInput(
            f"tasks cannot be matched, as the run has {counted(count, 'task')} and the job {job.task_count:,}, so each "
            f"may have another share of the work. Set taskCount to {count}, or submit the job without --continue"
        )
    return request, None


def _named(request: Request, names: TaskNames, all_tasks: Indices) -> Indices | None:
    if request.indices and request.indices.max() not in all_tasks:
        raise BadInput(f"there is no task {request.indices.max()}: the indices end at {all_tasks.max()}")
    if request.names is None:
        return request.indices
    return (request.indices or NONE) | names.indices(request.names)


def _warnings(job: Job, match: Match | None) -> Iterator[str]:
    if _JOB_ID.search(job.text_of_task(0)):
        yield "the new run has its own job id, so what it writes under that id will lie apart from the earlier run's"
    if may_find_old_checkpoints(job):
        yield f"tasks will resume from what they saved under {CHECKPOINT}: delete any that the bug spoilt"
    if match and match.uncompared:
        yield f"{', '.join(match.uncompared)} is new in every row: tasks that succeeded without it are not run again"
