"""An operator that takes the place of Google's `CloudBatchSubmitJobOperator`, in Airflow 2.11 and 3.

This module only speaks to Airflow. `service/client/airflow_task/` has the rules.
"""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from airflow import __version__ as airflow_version
from airflow.configuration import conf
from airflow.providers.google.cloud.operators.cloud_batch import CloudBatchSubmitJobOperator
from airflow.providers.google.common.hooks.base_google import GoogleBaseHook
from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async
from google.cloud import batch_v1

from rebatch.cloud.settings import Settings
from rebatch.core.model.job import JobName
from rebatch.core.policy import Policy
from rebatch.files.dicts import job_from_dict
from rebatch.service.client.airflow_task import runs
from rebatch.service.client.airflow_task.rules import News, Try, is_abandoned, key_of, upstream_of
from rebatch.service.deployment import Deployment

try:
    from airflow.sdk import get_current_context
    from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowTaskTimeout
except ImportError:  # Airflow 2, and the first releases of 3
    from airflow.exceptions import AirflowException, AirflowFailException, AirflowTaskTimeout
    from airflow.operators.python import get_current_context

__all__ = ["RebatchSubmitJobOperator"]

Result = TypeVar("Result")

_AIRFLOW_2 = airflow_version.startswith("2.")
_THREADS = ThreadPoolExecutor(16, thread_name_prefix="rebatch")
"""The triggers' own, so that an outage at Google cannot use up the threads that the triggerer shares."""


class _Access(NamedTuple):
    """The operator's arguments that lead to the deployment."""

    project_id: str | None
    region: str
    gcp_conn_id: str
    impersonation_chain: str | Sequence[str] | None

    def connect(self) -> Deployment:
        hook = GoogleBaseHook(gcp_conn_id=self.gcp_conn_id, impersonation_chain=self.impersonation_chain)
        place = {"REBATCH_PROJECT": self.project_id or hook.project_id or "", "REBATCH_REGIONS": self.region}
        settings = Settings.from_env({**os.environ, **place})
        return Deployment.connect(replace(settings, credentials=hook.get_credentials()), Policy())


class _Instance(NamedTuple):
    """A task instance."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int

    @classmethod
    def of(cls, ti: Any) -> "_Instance":
        return cls(ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)

    def state(self) -> str | None:
        """As Airflow's database has it now. One that was deleted counts as removed."""
        if _AIRFLOW_2:
            from airflow import settings
            from airflow.models import TaskInstance

            with settings.Session.session_factory() as session:  # a signal may have interrupted the thread's own
                states = [state for (state,) in session.query(TaskInstance.state).filter_by(**self._asdict())]
        else:
            from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

            by_run = RuntimeTaskInstance.get_task_states(
                dag_id=self.dag_id, run_ids=[self.run_id], task_ids=[self.task_id], map_index=self.map_index
            )
            states = list(by_run.get(self.run_id, {}).values())
        return states[0] if states else "removed"

    def durations_in_dag_run(self) -> list[tuple[str, int, float | None]] | None:
        """Each task instance's id, map index and duration. The first releases of Airflow 3 cannot tell."""
        if _AIRFLOW_2:
            from airflow import settings
            from airflow.models import TaskInstance

            with settings.Session.session_factory() as session:
                query = session.query(TaskInstance.task_id, TaskInstance.map_index, TaskInstance.duration)
                return [tuple(row) for row in query.filter_by(dag_id=self.dag_id, run_id=self.run_id)]
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        if not (ask := getattr(RuntimeTaskInstance, "get_task_breadcrumbs", None)):
            return None
        return [(each["task_id"], each["map_index"], each["duration"]) for each in ask(self.dag_id, self.run_id)]


class RebatchSubmitJobOperator(CloudBatchSubmitJobOperator):
    """Submits the job through rebatch, and waits for its whole run. It takes the arguments of Google's operator."""

    _killed = False

    def __init__(self, *, job: Mapping[str, Any] | batch_v1.Job, **arguments: Any) -> None:
        # Templates are rendered only in a dict, and Google's operator may leave a mapped task's job as a message.
        super().__init__(job=_as_dict(job), **arguments)

    def execute(self, context: Mapping[str, Any]) -> dict[str, Any]:
        ti, access = context["ti"], self._access()
        deadline = self._deadline_of(ti)
        deployment = access.connect()
        job, name = job_from_dict(_as_dict(self.job), strict=True), JobName(self.region, self.job_name)
        upstream = upstream_of(_Instance.of(ti).durations_in_dag_run(), self.get_flat_relative_ids(upstream=True))
        begun = runs.begin(deployment, _try_of(ti)._replace(upstream=upstream), job, name, self.log.info)
        if self._killed:  # Airflow 3 lets a killed task go on for some seconds, in which it may have created the job
            raise AirflowException(runs.cancel(deployment, begun.run_id, begun.job, runs.KILLED))
        for warning in begun.warnings:
            self.log.warning(warning)
        if self.deferrable:
            trigger = RunTrigger(
                access=access._asdict(),
                instance=_Instance.of(ti)._asdict(),
                run_id=begun.run_id,
                job={"region": begun.job.region, "id": begun.job.id},
                deadline=deadline,
                pause_s=self.polling_period_seconds,
            )
            self.defer(trigger=trigger, method_name="execute_complete")
        watch, news = runs.Watch(deployment, begun.run_id, begun.job, deadline), None
        while not (news := _logged(self.log, watch.look(), news)).is_final:
            time.sleep(_pause_s(self.polling_period_seconds, deadline))
        return self.execute_complete(context, _event(begun.run_id, news))

    def execute_complete(self, context: Mapping[str, Any], event: Mapping[str, str]) -> dict[str, Any]:
        if event["verdict"] == "succeeded":
            return runs.as_one_job(self._access().connect(), event["run"])
        # A retry may find a held run released. It would find any other just as it is.
        raise (AirflowException if event["verdict"] == "held" else AirflowFailException)(event["message"])

    def on_kill(self) -> None:
        """Airflow calls this while it handles `execution_timeout`, and on SIGTERM, by which it also clears a task."""
        try:
            ti = get_current_context()["ti"]
            this = _try_of(ti)
            if isinstance(sys.exception(), AirflowTaskTimeout):
                reason = runs.TIMED_OUT
            elif is_abandoned(_Instance.of(ti).state(), last_try=this.is_last):
                reason, self._killed = runs.KILLED, True
            else:
                self.log.info("The run goes on, for the task's next try to rejoin.")
                return
            self.log.info(runs.abandon(self._access().connect(), this.task, self.region, reason))
        except Exception:
            self.log.exception("The task's run may still be live: stop it with `rebatch cancel`")

    def _access(self) -> _Access:
        return _Access(self.project_id, self.region, self.gcp_conn_id, self.impersonation_chain)

    def _deadline_of(self, ti: Any) -> float | None:
        """Airflow 3 does not apply `execution_timeout` to a deferred task, so the trigger has to."""
        limits_s = [self.timeout_seconds, self.execution_timeout.total_seconds() if self.execution_timeout else None]
        started_at = ti.start_date.timestamp() if ti.start_date else time.time()
        return min((started_at + float(limit_s) for limit_s in limits_s if limit_s is not None), default=None)


class RunTrigger(BaseTrigger):
    """Waits for a run in the triggerer. Every call that can block is made in a thread."""

    def __init__(
        self,
        *,
        access: dict[str, Any],
        instance: dict[str, Any],
        run_id: str,
        job: dict[str, str],
        deadline: float | None,
        pause_s: float,
    ) -> None:
        super().__init__()
        self._access, self._instance = _Access(**access), _Instance(**instance)
        self._run_id, self._job, self._deadline, self._pause_s = run_id, JobName(**job), deadline, pause_s

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "rebatch.airflow.RunTrigger", {
            "access": self._access._asdict(),
            "instance": self._instance._asdict(),
            "run_id": self._run_id,
            "job": {"region": self._job.region, "id": self._job.id},
            "deadline": self._deadline,
            "pause_s": self._pause_s,
        }

    async def run(self) -> AsyncIterator[Any]:
        try:
            deployment = await _in_thread(self._access.connect)
            watch, news = runs.Watch(deployment, self._run_id, self._job, self._deadline), None
            while not (news := _logged(self.log, await _in_thread(watch.look), news)).is_final:
                await asyncio.sleep(_pause_s(self._pause_s, self._deadline))
        except asyncio.CancelledError:
            if not hasattr(BaseTrigger, "on_kill"):  # where Airflow has it, Airflow calls it, and not at shutdown
                await self.on_kill()
            raise
        yield TriggerEvent(_event(self._run_id, news))

    async def on_kill(self) -> None:
        """The task may only have been cleared, or moved to another triggerer."""
        try:
            self.log.info(await _in_thread(self._cancel_if_abandoned))
        except Exception:
            self.log.exception("If the task was killed, stop its run with `rebatch cancel %s`", self._run_id)

    def _cancel_if_abandoned(self) -> str:
        if self._deadline and time.time() >= self._deadline:
            reason = runs.TIMED_OUT
        elif is_abandoned(self._instance.state(), last_try=False):
            reason = runs.KILLED
        else:
            return f"Run {self._run_id} goes on, for the task to rejoin."
        return runs.cancel(self._access.connect(), self._run_id, self._job, reason)


async def _in_thread(work: Callable[[], Result]) -> Result:
    """Through asgiref, by which Airflow 3 lets a thread ask for a connection or a state.

    Unshielded, asgiref would drop a cancellation's message, by which Airflow knows to call `on_kill`.
    """
    result: Result = await asyncio.shield(sync_to_async(work, thread_sensitive=False, executor=_THREADS)())
    return result


def _as_dict(job: Any) -> Any:
    return batch_v1.Job.to_dict(job) if isinstance(job, batch_v1.Job) else job


def _try_of(ti: Any) -> Try:
    url = conf.get("webserver" if _AIRFLOW_2 else "api", "base_url", fallback="")
    return Try(key_of(url, *_Instance.of(ti)), ti.try_number, ti.max_tries)


def _logged(log: Any, news: News, last: News | None) -> News:
    if news != last:
        (log.info if news.verdict in ("wait", "succeeded") else log.warning)(news.message)
    return news


def _pause_s(period_s: float, deadline: float | None) -> float:
    left_s = deadline - time.time() if deadline else 0
    return min(period_s, left_s) if left_s > 0 else period_s


def _event(run_id: str, news: News) -> dict[str, str]:
    return {"run": run_id, "verdict": news.verdict, "message": news.message}
