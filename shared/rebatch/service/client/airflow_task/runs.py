"""Finds, begins, watches and cancels the run of an Airflow task."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from google.cloud import batch_v1

from rebatch.cloud.batch import from_json
from rebatch.core.errors import BadInput
from rebatch.core.job.marks import set_labels
from rebatch.core.job.names import check_job_id
from rebatch.core.job.view import Job
from rebatch.core.model.job import JobName
from rebatch.core.model.run import Run
from rebatch.core.present.search import Search
from rebatch.core.protocol.commands import Command
from rebatch.core.submit.shaping import Request
from rebatch.service.client.airflow_task.rules import TASK_LABEL, News, Try, id_after, news_of, rejoins
from rebatch.service.client.operator_client import send_all
from rebatch.service.client.submit import connect_for, submit
from rebatch.service.client.wait import Patience, look, wait
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import UnknownRun, find_run, last_of_chain

CANCEL_TIMEOUT_S = 20
STOP_TIMEOUT_S = 1800
TIMED_OUT, KILLED = "its Airflow task timed out", "its Airflow task was killed"


class Begun(NamedTuple):
    run_id: str
    job: JobName
    warnings: tuple[str, ...] = ()


def begin(
    deployment: Deployment, this: Try, job: Job, name: JobName, say: Callable[[str], None] = lambda text: None
) -> Begun:
    """Rejoins the task's run, or creates a job once no earlier run of the task is live."""
    check_job_id(name.id)
    holder = deployment.batch.get(name)
    if earlier := _latest_run(deployment, this.task, name.region):
        run = last_of_chain(deployment, earlier)
        if rejoins(this, job, earlier, run, has_name=bool(holder and holder.labels.get(TASK_LABEL) == this.task)):
            say(f"Rejoining run {run.id}, which an earlier try of this task began.")
            over = f"Run {run.id} has ended, so nothing runs. To start anew, delete job {name.id}, and clear this task."
            return Begun(run.id, run.job, (over,) if run.ended_at is not None and holder and run.epoch == 1 else ())
        if run.ended_at is None:
            say(f"Run {run.id}, of an earlier try, must stop before this job starts.")
            if not run.stopped_whole:
                say(cancel(deployment, run.id, run.job, "its Airflow task now has another job or other inputs"))
            wait(deployment, run.id, timeout_s=STOP_TIMEOUT_S)
    if holder:
        if holder.labels.get(TASK_LABEL) != this.task:
            raise BadInput(
                f"job {name.id} exists, and another task or DAG run may have made it: give each DAG run, and each "
                "mapped task, a job_name of its own, or delete that job"
            )
        name = JobName(name.region, id_after(name.id, earlier.id if earlier else holder.uid, this))
    request = Request(job=job.edited(set_labels, this.labels(job)), region=name.region)
    first = submit(*connect_for(request, deployment), name.id).first
    say(f"Created job {name.id}, which begins run {first.job.uid}. Changes: {'; '.join(first.changes) or 'none'}.")
    return Begun(first.job.uid, name, first.warnings)


def abandon(deployment: Deployment, task: str, region: str, reason: str) -> str:
    """Cancels the task's run, even one whose creation was interrupted. Returns what to log."""
    if not (earlier := _latest_run(deployment, task, region)):
        return "The task has no run to cancel."
    run = last_of_chain(deployment, earlier)
    return cancel(deployment, run.id, run.job, reason) if run.ended_at is None else f"Run {run.id} has ended."


def cancel(deployment: Deployment, run_id: str, name: JobName, reason: str) -> str:
    """Returns what to log. A deployment that is down, or only observes, accepts no cancel, so Batch is then told."""
    command = Command(action="cancel", run=run_id, reason=reason, by="Airflow")
    (answer,) = send_all(deployment, [command], timeout_s=CANCEL_TIMEOUT_S)
    if answer.receipt and answer.receipt.accepted:
        return f"Cancelling run {run_id}."
    if (job := deployment.batch.get(name)) and job.uid == run_id:
        deployment.batch.cancel(name)
    why = answer.receipt.message if answer.receipt else "no answer has come yet"
    return f"Job {name.id} is cancelled, if it was live. As for the cancel of run {run_id}: {why}"


class Watch:
    """Looks at a run for a worker or a trigger, which do the pausing. At the deadline, it cancels the run."""

    def __init__(self, deployment: Deployment, run_id: str, name: JobName, deadline: float | None) -> None:
        self._deployment, self._run_id, self._name, self._deadline = deployment, run_id, name, deadline
        self._since = deployment.clock()
        self._patience = Patience(deployment.clock, time.sleep, math.inf, longest_pause_s=0)

    def look(self) -> News:
        deployment, run_id = self._deployment, self._run_id
        news = News("warn", f"Run {run_id} cannot be read for now.")
        with self._patience.riding_out():
            news = news_of(run_id, look(deployment, run_id, self._name), deployment.clock(), since=self._since)
        if news.verdict in ("succeeded", "failed") or self._deadline is None or deployment.clock() < self._deadline:
            return news
        with self._patience.riding_out():
            return News("timed_out", f"The task timed out. {cancel(deployment, run_id, self._name, TIMED_OUT)}")
        return News("warn", f"The task timed out, but run {run_id} cannot be cancelled for now.")


def as_one_job(deployment: Deployment, run_id: str) -> dict[str, Any]:
    """The first job of a run that has succeeded, with the status of the whole run, in the form of `Job.to_dict`."""
    run = find_run(deployment, run_id).run
    if (first := deployment.batch.get(run.job)) and first.uid == run.id:
        job = from_json(first.json)
    else:
        job = batch_v1.Job(name=run.job.path(deployment.settings.project), uid=run.id, labels=run.labels)
    if len(run.attempts) > 1 or job.status.state != batch_v1.JobStatus.State.SUCCEEDED:
        started_at = run.attempt(1).started_at or run.created_at
        job.status = batch_v1.JobStatus(
            state=batch_v1.JobStatus.State.SUCCEEDED,
            task_groups={"group0": {"counts": {"SUCCEEDED": run.traits.task_count}}},
            run_duration=timedelta(seconds=(run.ended_at or started_at) - started_at),
        )
    shown: dict[str, Any] = batch_v1.Job.to_dict(job)
    return shown


def _latest_run(deployment: Deployment, task: str, region: str) -> Run | None:
    """The ledger may lack a new job, and Batch a deleted one, so both are asked."""
    runs = deployment.lists.page(Search(labels={TASK_LABEL: task}), 100).runs
    jobs = deployment.batch.newest(region, f'labels.{TASK_LABEL}="{task}"')
    job = next((job for job in jobs if not job.retry_mark), None)
    if job and all(run.id != job.uid for run in runs):
        with suppress(UnknownRun):  # it ended long ago
            runs.append(find_run(deployment, job.path).run)
    return max(runs, key=lambda run: run.created_at, default=None)
