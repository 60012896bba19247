"""CancelJob and DeleteJob, which stop the run, and the operations that clients then wait on.

An operation's name holds all that is needed to answer for it, so it outlives the gateway that gave it out.
"""

import re
from contextlib import suppress
from typing import Any

from google.api_core import exceptions
from google.cloud import batch_v1
from google.protobuf import empty_pb2

from rebatch.cloud.errors import CloudError, Denied
from rebatch.core.digests import digest
from rebatch.core.model.run import Run
from rebatch.core.protocol.commands import Command
from rebatch.gateway.jobs import STATE_NAMES, ClientsJob, Jobs, NotARun, retries_shown
from rebatch.gateway.ledger_reader import LedgerReader, Unreachable
from rebatch.gateway.notices import Notices
from rebatch.gateway.one_job import ENDED_STATES
from rebatch.gateway.upstream import CANCEL_JOB, DELETE_JOB, GET_JOB, GET_OPERATION, Caller, Method
from rebatch.service.client.operator_client import publish
from rebatch.service.deployment import Deployment

_OPERATION = re.compile(r"(projects/[^/]+/locations/[^/]+)/operations/rebatch-(cancel|delete)-([0-9a-f]{8})-([^/]+)")


class Stops:
    def __init__(self, deployment: Deployment, jobs: Jobs, ledger: LedgerReader, notices: Notices) -> None:
        self._deployment, self._jobs, self._ledger, self._notices = deployment, jobs, ledger, notices

    def cancel(self, caller: Caller, request: Any) -> Any:
        first = self._jobs.first_job(caller, request.name)
        self._stop(caller, CANCEL_JOB, request, first)
        return _operation(_name_for("cancel", first), done=False)

    def delete(self, caller: Caller, request: Any) -> Any:
        """The run is one job to the caller, so its retries are deleted too."""
        first = self._jobs.first_job(caller, request.name)
        run = self._stop(caller, DELETE_JOB, request, first)
        for attempt in retries_shown(run) if run else ():
            path = self._jobs.path_of(attempt)
            if attempt.uid and (job := caller.find(GET_JOB, name=path)) is not None and job.uid == attempt.uid:
                caller.find(DELETE_JOB, name=path, reason=request.reason)
        return _operation(_name_for("delete", first), done=False)

    def operation(self, caller: Caller, request: Any) -> Any:
        """A cancel is done once the job shows as ended. A delete is done once it is gone."""
        if not (match := _OPERATION.fullmatch(request.name)):
            raise NotARun
        parent, verb, uid_digest, job_id = match.groups()
        with suppress(exceptions.NotFound):
            job = self._jobs.get(caller, GET_JOB.request(name=f"{parent}/jobs/{job_id}"))
            if digest(job.uid).startswith(uid_digest):
                ended = STATE_NAMES.get(job.status.state) in ENDED_STATES
                return _operation(request.name, done=ended and verb == "cancel")
        return _operation(request.name, done=True)

    def _stop(self, caller: Caller, method: Method, request: Any, first: ClientsJob) -> Run | None:
        """Batch is sent the call first, so that it is Batch that decides whether the caller may stop the job."""
        try:
            caller.send(method, request)
            too_late = None
        except (exceptions.FailedPrecondition, exceptions.NotFound) as error:  # it may, but the job has ended or gone
            too_late = error
        run = None
        with suppress(Unreachable):
            run = self._ledger.current(first.job.uid)
        if run is None or run.first_ending is None:  # a replay after that is a person's, not the caller's to stop
            self._send_command(run.id if run else first.job.path)
        elif too_late and not first.run:
            raise too_late
        return run

    def _send_command(self, run: str) -> None:
        try:
            publish(self._deployment, [Command(action="cancel", run=run, reason="its client asked", by="rebatch exec")])
        except CloudError as error:
            text = f"{run} may still be retried, since rebatch could not be told to stop: run `rebatch cancel {run}`"
            self._notices.warn(f"{text}. {error}")
            refusal = exceptions.PermissionDenied if isinstance(error, Denied) else exceptions.ServiceUnavailable
            raise refusal(text) from error


def _name_for(verb: str, first: ClientsJob) -> str:
    parent, _, job_id = first.job.path.partition("/jobs/")
    return f"{parent}/operations/rebatch-{verb}-{digest(first.job.uid)[:8]}-{job_id}"


def _operation(name: str, *, done: bool) -> Any:
    match = _OPERATION.fullmatch(name)
    assert match
    parent, verb, _, job_id = match.groups()
    operation = GET_OPERATION.reply(name=name, done=done)
    metadata = batch_v1.OperationMetadata.pb()(target=f"{parent}/jobs/{job_id}", verb=verb, api_version="v1")
    operation.metadata.Pack(metadata)
    if done:
        operation.response.Pack(batch_v1.CancelJobResponse.pb()() if verb == "cancel" else empty_pb2.Empty())
    return operation
