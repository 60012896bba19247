"""The Python API. Import these names from `rebatch` itself.

Input that must be corrected raises a ValueError that names the fix. The deployment comes from the environment, as for
the command line.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from google.cloud import batch_v1
from msgspec.structs import asdict, replace

from rebatch.cloud.account import who_asks
from rebatch.cloud.batch import from_json, to_json
from rebatch.core.build.sheet_job import has_unread_entrypoints
from rebatch.core.errors import BadInput
from rebatch.core.job.images import SET_ENTRYPOINT
from rebatch.core.job.view import Job
from rebatch.core.model.indices import Indices, format_indices, parse_indices
from rebatch.core.model.run import Run
from rebatch.core.model.sheet import Sheet
from rebatch.core.policy import Policy
from rebatch.core.present.explain import Action, Explained
from rebatch.core.present.task_rows import TaskRow
from rebatch.core.present.views import summary
from rebatch.core.protocol.commands import Command
from rebatch.core.submit.shaping import Request
from rebatch.core.text import visible
from rebatch.files.dicts import job_from_dict
from rebatch.files.sheets import read_sheet, sheet_of
from rebatch.service.client import submit as submitting
from rebatch.service.client import wait as waiting
from rebatch.service.client.connect import connect
from rebatch.service.client.continuing import Continued, continue_run
from rebatch.service.client.explain import explain_job
from rebatch.service.client.operator_client import ANSWER_TIMEOUT_S, send_all
from rebatch.service.client.tasks import read_tasks
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import chosen_tasks, find_run

AnyJob = batch_v1.Job | Mapping[str, Any]
"""A dict holds what a job's file does, or the keywords of `batch_v1.Job`."""
AnySheet = str | os.PathLike[str] | Iterable[Mapping[str, str]]
TaskIndices = int | Iterable[int] | str
"""One index, several, or their spelling on the command line: "3,7-9"."""


@dataclass(frozen=True, kw_only=True)
class Prepared:
    job: batch_v1.Job
    region: str
    """Where the job must be created."""
    changes: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Submitted:
    run: str
    job: batch_v1.Job | None
    """As Batch has it, with its name. None if there was nothing to continue, and `run` is then the earlier run."""
    created: bool
    """False if an earlier call had created it, or if there was nothing to continue."""
    changes: tuple[str, ...]
    warnings: tuple[str, ...]
    continues: str | None = None
    indices: tuple[int, ...] = ()
    """Of a continuation: the tasks that it runs."""
    kept: int = 0
    """Of a continuation: how many tasks stay done."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    run: str
    state: str
    """succeeded, failed or cancelled."""
    tasks: Mapping[str, int]
    """How many tasks ended in each of those states."""
    reasons: tuple[str, ...]
    """Why tasks failed or were cancelled, each with what to do about it."""


@dataclass(frozen=True, kw_only=True)
class Status:
    run: str
    state: str
    """active, held, succeeded, failed or cancelled."""
    ended: bool
    """Whether `wait` would return: every task has ended, and none of the run's jobs is live."""
    tasks: Mapping[str, int]
    """How many tasks are in each of those states."""
    reasons: tuple[str, ...]
    """Why tasks are held, failed or were cancelled, each with what to do about it."""
    cost_usd: float = 0
    """An estimate at list price, with the tasks that are still running."""
    usd_per_hour: float = 0
    """What those are adding to it."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """A row of `rebatch tasks`."""

    index: int
    name: str | None
    state: str
    """active, held, succeeded, failed or cancelled."""
    cause: str | None
    """The cause of its last failure, even if it has since succeeded."""
    attempts: int
    memory_mib: int
    reason: str
    used_memory_mib: int | None
    """None, like `cpus` and `used_cpus`, unless its latest attempt was measured."""
    cpus: float | None
    used_cpus: float | None
    seconds: float
    """Over all its attempts, with one that is still running. So is `cost_usd`."""
    cost_usd: float


@dataclass(frozen=True, kw_only=True)
class Accepted:
    run: str
    message: str
    """What the deployment did, such as "replaying tasks 3,7-9"."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    indices: tuple[int, ...]
    cause: str
    evidence: str
    error_lines: tuple[str, ...]
    action: Action
    reason: str
    changes: tuple[str, ...]
    next_job: batch_v1.Job | None


def prepare(
    job: AnyJob,
    *,
    policy: Policy | None = None,
    region: str | None = None,
    gpus: int | None = None,
    tasks: AnySheet | None = None,
    columns: str | Iterable[str] | None = None,
    name_by: str | Sequence[str] | None = None,
) -> Prepared:
    """A copy of the job as `submit` would send it. With a policy, no service is called."""
    spec = _read(job)
    sheet = _sheet(spec, tasks, columns, name_by)
    request = Request(job=spec, region=region, gpus=gpus, sheet=sheet, policy=policy)
    done = submitting.dry_run(request)
    if has_unread_entrypoints(done.job):
        raise BadInput(f"a sheet needs each container's entrypoint, and no registry is read here: {SET_ENTRYPOINT}")
    return Prepared(job=from_json(done.job.json), region=done.region, changes=done.changes, warnings=done.warnings)


def submit(
    job: AnyJob,
    *,
    job_id: str | None = None,
    policy: Policy | None = None,
    region: str | None = None,
    gpus: int | None = None,
    tasks: AnySheet | None = None,
    columns: str | Iterable[str] | None = None,
    name_by: str | Sequence[str] | None = None,
    after: str | Iterable[str] = (),
    continues: str | None = None,
    indices: TaskIndices | None = None,
    names: str | Iterable[str] | None = None,
) -> Submitted:
    """Shapes the job and creates it. `policy` governs its retries too. With a `job_id`, a repeat gives the same run.

    With `continues`, it runs only what that run has not done. With `after`, it starts once those runs have succeeded.
    """
    if continues is None and (indices is not None or names is not None):
        raise BadInput("indices and names choose among the tasks of an earlier run: give it as continues")
    spec = _read(job)
    sheet = _sheet(spec, tasks, columns, name_by)
    request = Request(
        job=spec,
        region=region,
        gpus=gpus,
        sheet=sheet,
        policy=policy,
        after=(after,) if isinstance(after, str) else tuple(after),
        continues=continues or "",
        indices=_indices(indices),
        names=None if names is None else _listed(names, "names"),
    )
    deployment, request = submitting.connect_for(request)
    if continues is not None:
        return _continued(continue_run(deployment, request, job_id, by=who_asks(deployment.settings)))
    done, created = submitting.submit(deployment, request, job_id)
    return Submitted(
        run=done.job.uid, job=from_json(done.job.json), created=created, changes=done.changes, warnings=done.warnings
    )


def wait(run: str, *, timeout_s: float | None = None) -> Outcome:
    """Blocks until the run has ended, retries and all, or raises TimeoutError. `run` may be a job's id or name."""
    ended = waiting.wait(connect(), run, timeout_s=timeout_s)
    return Outcome(
        run=ended.id,
        state=ended.state.value,
        tasks={state.value: count for state, count in ended.task_counts().items() if state.ended},
        reasons=waiting.reasons_of(ended),
    )


def status(run: str) -> Status:
    """How the run stands now. It does not wait. `run` may be a job's id or name."""
    deployment = connect()
    found = find_run(deployment, run).run
    line = summary(found, deployment.clock())
    return Status(
        run=found.id,
        state=found.state.value,
        ended=found.ended_at is not None,
        tasks={state.value: count for state, count in found.task_counts().items()},
        reasons=waiting.reasons_of(found),
        cost_usd=line.cost_usd,
        usd_per_hour=line.usd_per_hour,
    )


def tasks(run: str, *, indices: TaskIndices | None = None, names: str | Iterable[str] | None = None) -> list[Task]:
    """How each of the run's tasks stands now, or each of the chosen ones, in the order of their indices."""
    deployment = connect()
    found = find_run(deployment, run).run
    return [_task(row) for row in read_tasks(deployment, found, _chosen(deployment, found, indices, names))]


def cancel(
    run: str,
    *,
    indices: TaskIndices | None = None,
    names: str | Iterable[str] | None = None,
    reason: str = "",
    timeout_s: float = ANSWER_TIMEOUT_S,
) -> Accepted:
    """Stops the run, or some of its tasks. It returns once the command is accepted, before the jobs have stopped."""
    return _send(Command(action="cancel", run=run, reason=reason), indices, names, timeout_s)


def replay(
    run: str,
    *,
    indices: TaskIndices | None = None,
    names: str | Iterable[str] | None = None,
    memory: str | None = None,
    cpus: float | None = None,
    machine_type: str | None = None,
    boot_disk: str | None = None,
    time_limit: str | None = None,
    gpus: int | None = None,
    spot: bool | None = None,
    image_tag: str = "",
    skip_cancelled: bool = False,
    reason: str = "",
    key: str = "",
    timeout_s: float = ANSWER_TIMEOUT_S,
    **changes: str | float,
) -> Accepted:
    """Runs the failed and cancelled tasks again, or the chosen ones. Once it returns, the run is active again.

    `changes` takes any other key of a policy's step, such as `gpu_type` or `instance_template`.
    For a day, a second replay of the run with the same `key` is refused, so that a repeated call cannot pay twice.
    """
    command = Command(
        action="replay",
        run=run,
        memory=memory,
        cpus=cpus,
        machine_type=machine_type,
        boot_disk=boot_disk,
        time_limit=time_limit,
        gpus=gpus,
        spot=spot,
        image_tag=image_tag,
        skip_cancelled=skip_cancelled,
        reason=reason,
        key=key,
        **changes,
    )
    return _send(command, indices, names, timeout_s)


def explain(
    job: AnyJob | str,
    *,
    tasks: Iterable[batch_v1.Task] | None = None,
    log: str | None = None,
    exit_code: int | None = None,
    policy: Policy | None = None,
) -> list[Finding]:
    """Why the job's tasks failed, and what their retry would be. A name is looked up; a job itself calls no service."""
    _, explanation = explain_job(
        job if isinstance(job, str) else _read(job, strict=False),
        tasks=None if tasks is None else [batch_v1.Task.pb(task) for task in tasks],
        log=log,
        exit_code=exit_code,
        policy=policy,
    )
    return [_finding(found) for found in explanation.findings]


def _continued(done: Continued) -> Submitted:
    return Submitted(
        run=done.first.job.uid if done.first else done.continues,
        job=from_json(done.first.job.json) if done.first else None,
        created=done.created,
        changes=done.first.changes if done.first else (),
        warnings=done.warnings,
        continues=done.continues,
        indices=tuple(done.indices),
        kept=done.kept,
    )


def _task(row: TaskRow) -> Task:
    fields = asdict(row)
    fields.update(state=row.state.value, cause=row.cause and row.cause.value)
    return Task(**fields)


def _finding(found: Explained) -> Finding:
    fields = asdict(found)
    fields.update(indices=tuple(found.indices), cause=found.cause.value)
    fields.update(next_job=found.next_job and from_json(found.next_job.json))
    return Finding(**fields)


def _send(
    command: Command, indices: TaskIndices | None, names: str | Iterable[str] | None, timeout_s: float
) -> Accepted:
    command.check()
    deployment = connect()
    run = find_run(deployment, command.run).run
    chosen = _chosen(deployment, run, indices, names)
    command = replace(
        command,
        run=run.id,
        indices=format_indices(chosen) if chosen else "",
        reason=visible(command.reason),
        by=who_asks(deployment.settings),
    )
    (answer,) = send_all(deployment, [command], timeout_s=timeout_s)
    if answer.receipt is None:
        raise TimeoutError(f"no answer came in {timeout_s:g} s, but the {command.action} may still be applied")
    if not answer.receipt.accepted:
        raise BadInput(f"{command.action} refused: {answer.receipt.message}")
    return Accepted(run=run.id, message=answer.receipt.message)


def _chosen(
    deployment: Deployment, run: Run, indices: TaskIndices | None, names: str | Iterable[str] | None
) -> Indices | None:
    return chosen_tasks(
        deployment,
        run,
        _indices(indices),
        None if names is None else _listed(names, "names"),
    )


def _indices(chosen: TaskIndices | None) -> Indices | None:
    return None if chosen is None else parse_indices(",".join(_listed(chosen, "indices")))


def _listed(chosen: int | str | Iterable[int | str], option: str) -> tuple[str, ...]:
    """An empty choice is refused: it must not be taken to mean every task."""
    listed = tuple(map(str, [chosen] if isinstance(chosen, int | str) else chosen))
    if not any(listed):
        raise BadInput(f"`{option}` is empty: name some tasks, or leave it out to mean the whole run")
    return listed


def _sheet(
    job: Job, tasks: AnySheet | None, columns: str | Iterable[str] | None, name_by: str | Sequence[str] | None
) -> Sheet | None:
    if isinstance(tasks, str | os.PathLike):
        return read_sheet(tasks, name_by, columns=columns, job=job)
    if columns is not None:
        raise BadInput("`columns` names the columns of a sample sheet's file: give its path as `tasks`")
    if tasks is None:
        if name_by is not None:
            raise BadInput("name_by names a column of a sample sheet: give the sheet as `tasks`")
        return None
    return sheet_of(tasks, name_by, job=job)


def _read(job: AnyJob, *, strict: bool = True) -> Job:
    if isinstance(job, Mapping):
        return job_from_dict(job, strict=strict)
    if not isinstance(job, batch_v1.Job):
        raise TypeError(f"expected a batch_v1.Job or a dict, not {type(job).__name__}")
    return Job(to_json(job))
