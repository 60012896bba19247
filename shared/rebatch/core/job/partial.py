"""What can be known of a job from the pieces that a person has: a spec or a status, some tasks, an exit code."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from rebatch.core.errors import BadInput
from rebatch.core.job.fields import get_path, group_of
from rebatch.core.job.names import in_project, name_of, project_of
from rebatch.core.job.tasks import Task, task_of
from rebatch.core.job.view import Job
from rebatch.core.model.indices import MAX_TASKS
from rebatch.core.model.job import Phase

_ENDED = ("SUCCEEDED", "FAILED")


class PartialJob(Struct, frozen=True, kw_only=True):
    job: Job
    """With a state and a task count, even where the person's had none."""
    tasks: Sequence[Task]
    assumed: Sequence[Task] = ()
    """Stand-ins for the tasks of an ended job that nothing tells of, which a decision would take as never run."""
    rebuildable: bool = True
    """Whether enough is known to build a retry that repeats no task that succeeded."""
    gap: str = ""
    """What is not known, and how to find it out."""


def partial_job(job: Job, tasks: Sequence[Task] | None, exit_code: int | None) -> PartialJob:
    if not group_of(job.json):
        positions = [task.position + 1 for task in (*(tasks or ()), *job.status.named_tasks)]
        job = _with(job, taskGroups=[{"taskCount": str(max(job.task_count, 1, *positions))}])
    count = job.task_count
    if not 0 < count <= MAX_TASKS:
        raise BadInput(f"the job has {count:,} tasks, and Batch takes from 1 to {MAX_TASKS:,}: correct taskCount")
    if exit_code is not None:
        if tasks is not None:
            raise BadInput("an exit code stands for every task: give either that or the tasks, not both")
        state = "FAILED" if exit_code else "SUCCEEDED"
        job = _with(job, status={"state": state, "taskGroups": get_path(job.json, "status", "taskGroups")})
        tasks = [Task(position, state, exit_code, failures=1) for position in range(count)]
    if job.status.is_empty:
        job = in_state(job, _state_by(tasks))

    phase = job.status.phase
    named = job.status.named_tasks if phase is Phase.FAILED else ()
    known = {task.position: task for task in (*named, *(tasks or ()))}
    if (last := max(known, default=0)) >= count:
        raise BadInput(f"the job's tasks are 0 to {count - 1}, so task {last} is not one of them: give its own tasks")
    progressed = any(task.state in _ENDED for task in known.values()) or job.status.ended_count > 0
    partial = progressed and count > 1 and len(known) < count
    return PartialJob(
        job=job,
        tasks=list(known.values()),
        assumed=_assumed(job, known) if partial and phase is Phase.FAILED and not (known and job.is_gang) else (),
        rebuildable=job.has_spec and not (partial and phase is Phase.QUEUED),
        gap=_gap(job, known) if partial else "",
    )


def in_state(job: Job, state: str) -> Job:
    return _with(job, status=get_path(job.json, "status") | {"state": state})


def with_uid(job: Job, uid: str) -> Job:
    return _with(job, uid=uid)


def _with(job: Job, **fields: object) -> Job:
    return Job(job.json | fields, job.through_v1)


def tasks_of(job: Job, messages: Iterable[Any], source: str) -> list[Task]:
    """Raw protobuf tasks, reduced. A wrong index is worse than none, so each must say which of this job's it is."""
    tasks: dict[int, Task] = {}
    for message in messages:
        name, position = message.name, message.name.rpartition("/")[2]
        if not (position.isascii() and position.isdigit() and len(position) < 10) and (name or job.task_count > 1):
            raise BadInput(f"{source}: a task's name, {name[:200]!r}, has no index: list the tasks with their names")
        if not _same_job(name, job.path):
            raise BadInput(f"{source}: {name} is not a task of {job.path}: list the tasks of that job")
        task = task_of(message)
        if tasks.setdefault(task.position, task) != task:
            raise BadInput(f"{source}: task {task.position} is listed twice, differently: give one listing")
    return list(tasks.values())


def _same_job(task_name: str, job_name: str) -> bool:
    """A project may be spelt as its id in one name, and as its number in the other."""
    project = project_of(job_name)
    if not project or not name_of(task_name):
        return True
    return name_of(task_name) == name_of(job_name) and in_project(task_name, project)


def _state_by(tasks: Sequence[Task] | None) -> str:
    if not tasks:
        raise BadInput(
            "the job has no status: give the output of `gcloud batch jobs describe`, "
            "or say how its tasks ended, as in --exit-code 137"
        )
    return "FAILED" if all(task.state in (*_ENDED, "UNEXECUTED") for task in tasks) else "RUNNING"


def _assumed(job: Job, known: dict[int, Task]) -> list[Task]:
    """They count as done, unless Batch counts no success, or they follow an IN_ORDER job's first failure."""
    count, counts = job.task_count, job.status.counts
    if counts and not counts.get("SUCCEEDED") and any(task.state == "FAILED" for task in known.values()):
        return []
    if job.in_order:
        count = min((task.position for task in known.values() if task.state == "FAILED"), default=count)
    return [Task(position, "SUCCEEDED") for position in range(count) if position not in known]


def _gap(job: Job, known: dict[int, Task]) -> str:
    counts, count = job.status.counts, job.task_count
    troubled = counts.get("FAILED", 0) + counts.get("UNEXECUTED", 0)
    if counts and troubled <= sum(task.state in ("FAILED", "UNEXECUTED") for task in known.values()):
        return ""
    name = job.name
    which = f"--job {name.id} --location {name.region}" if name else "--job JOB --location REGION"
    failed = f"; Batch counts {counts['FAILED']:,} as failed in all" if counts.get("FAILED") else ""
    return (
        f"Nothing is known of {count - len(known):,} of the job's {count:,} tasks{failed}. To see them all, "
        f"run `gcloud batch tasks list {which} --format=json > tasks.json` and add `--tasks tasks.json`."
    )
