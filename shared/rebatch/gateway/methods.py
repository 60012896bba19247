"""The gateway's Batch service, whichever protocol a call came by."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rebatch.gateway import upstream
from rebatch.gateway.history import History
from rebatch.gateway.jobs import Jobs, NotARun
from rebatch.gateway.ledger_reader import LedgerReader
from rebatch.gateway.new_jobs import UNSUPERVISED, NewJobs, Shaping
from rebatch.gateway.news import Reporter
from rebatch.gateway.notices import Notices
from rebatch.gateway.stops import Stops
from rebatch.gateway.supervisor import Supervisor
from rebatch.gateway.tasks import TaskMethods
from rebatch.gateway.upstream import Caller, Method
from rebatch.service.deployment import Deployment


class Methods:
    def __init__(self, deployment: Deployment, supervisor: Supervisor, shaping: Shaping, notices: Notices) -> None:
        ledger = LedgerReader(deployment, notices)
        self.history = history = History()
        jobs = Jobs(supervisor, ledger, Reporter(deployment, supervisor, notices, history), notices)
        tasks, stops = TaskMethods(supervisor, jobs), Stops(deployment, jobs, ledger, notices)
        self._stops, self._notices = stops, notices
        self._answers: dict[Method, Callable[[Caller, Any], Any]] = {
            upstream.CREATE_JOB: NewJobs(deployment, supervisor, jobs, history, shaping, notices).create,
            upstream.GET_JOB: stops.get_job,
            upstream.LIST_JOBS: jobs.list,
            upstream.GET_TASK: tasks.get,
            upstream.LIST_TASKS: tasks.list,
            upstream.CANCEL_JOB: stops.cancel,
            upstream.DELETE_JOB: stops.delete,
            upstream.GET_OPERATION: stops.operation,
        }
        self.by_path = {method.path: method for method in self._answers}

    def answer(self, method: Method, caller: Caller, request: Any) -> Any:
        """Raises GoogleAPICallError."""
        with suppress(NotARun):
            reply = self._answers[method](caller, request)
            if method is upstream.CREATE_JOB:
                self._stops.note_created(reply.uid)
            return reply
        return caller.send(method, request)

    def warn_of_unsupervised_job(self) -> None:
        """For a CreateJob that is passed on unread."""
        self._notices.warn(
            f"jobs that use v1alpha, or fields that this version of rebatch does not know, {UNSUPERVISED}"
        )
