"""CancelJob and DeleteJob, which stop the run, and the operations that clients then wait on.

An operation's name holds all that is needed to answer for it, so it outlives the gateway that gave it out.
"""

import re
from contextlib import suppress
from typing import Any

from google.api_core import exceptions
from google.cloud import batch_v1
from google.protobuf import empty_pb2

from rebatch.cloud.account import who_asks
from rebatch.cloud.errors import CloudError, Denied
from rebatch.core.digests import digest
from rebatch.core.model.run import Run
from rebatch.core.protocol.commands import Command
from rebatch.gateway.jobs import STATE_NAMES, ClientsJob, Jobs, NotARun
from rebatch.gateway.ledger_reader import LedgerReader, Recent, Unreachable
from rebatch.gateway.notices import Notices
from rebatch.gateway.one_job import ENDED_STATES, ITS_CLIENT
from rebatch.gateway.upstream import CANCEL_JOB, DELETE_JOB, GET_JOB, GET_OPERATION, Caller, Method
from rebatch.service.client.operator_client import publish
from rebatch.service.deployment import Deployment

_OPERATION = re.compile(r"(projects/[^/]+/locations/[^/]+)/operations/rebatch-(cancel|delete)-([0-9a-f]{8})-([^/]+)")


class Stops:
    def __init__(self, deployment: Deployment, jobs: Jobs, ledger: LedgerReader, notices: Notices) -> None:
        self._deployment, self._jobs, self._ledger, self._notices = deployment, jobs, ledger, notices
        self._created, self._deleted = Recent[bool](), Recent[bool]()

    def note_created(self, uid: str) -> None:
        """A cancel from any other launch is news to the job's client, and must not be recorded as its own."""
        self._created.put(uid, True)

    def cancel(self, caller: Caller, request: Any) -> Any:
        first = self._jobs.first_job(caller, request.name)
        self._stop(caller, CANCEL_JOB, request, first)
        return _operation("cancel", first.job.path, digest(first.job.uid)[:8], done=False)

    def delete(self, caller: Caller, request: Any) -> Any:
        """The run is one job to the caller, so its retries are deleted too."""
        first = self._jobs.first_job(caller, request.name)
        run = self._stop(caller, DELETE_JOB, request, first)
        self._deleted.put(first.job.uid, True)
        self._delete_retries(caller, run, request.reason)
        return _operation("delete", first.job.path, digest(first.job.uid)[:8], done=False)

    def get_job(self, caller: Caller, request: Any) -> Any:
        """Some clients wait for a deletion by polling the job, and not its operation."""
        job = self._jobs.get(caller, request)
        if self._deleted.get(job.uid):
            self._go_on_deleting(caller, job.uid)
        return job

    def operation(self, caller: Caller, request: Any) -> Any:
        """A cancel is done once the job shows as ended. A delete is done once it is gone."""
        if not (match := _OPERATION.fullmatch(request.name)):
            raise NotARun
        parent, verb, uid_digest, job_id = match.groups()
        path, done = f"{parent}/jobs/{job_id}", True
        try:
            job = self._jobs.get(caller, GET_JOB.request(name=path))
            if digest(job.uid).startswith(uid_digest):
                done = verb == "cancel" and STATE_NAMES.get(job.status.state) in ENDED_STATES
                if verb == "delete":
                    self._go_on_deleting(caller, job.uid)
        except exceptions.NotFound:
            pass
        except exceptions.ServiceUnavailable:  # the client would give up, and it need only ask again
            done = False
        return _operation(verb, path, uid_digest, done=done)

    def _go_on_deleting(self, caller: Caller, uid: str) -> None:
        """DeleteJob misses a retry that was being created, or that it could not read. Only a poll brings a token."""
        with suppress(Unreachable, exceptions.Forbidden):
            self._delete_retries(caller, self._ledger.run(uid), "the job that it retries was deleted")

    def _delete_retries(self, caller: Caller, run: Run | None, reason: str) -> None:
        for attempt in run.attempts_to_first_ending[1:] if run else ():
            if (retry := self._jobs.job_of(caller, attempt)) and not retry.status.being_deleted:
                caller.find(DELETE_JOB, name=attempt.job.path(self._deployment.settings.project), reason=reason)

    def _stop(self, caller: Caller, method: Method, request: Any, first: ClientsJob) -> Run | None:
        """Batch is sent the call first, so that it is Batch that decides whether the caller may stop the job."""
        try:
            caller.send(method, request)
            too_late = None
        except (exceptions.FailedPrecondition, exceptions.NotFound) as error:  # it may, but the job has ended or gone
            too_late = error
        run, epoch = None, None
        with suppress(Unreachable):
            run = self._ledger.run(first.job.uid)
            epoch = run.epoch if run else 1  # with one, the command counts even if Batch's own message comes first
        if run is None or run.first_ending is None:  # a replay after that is a person's, not the caller's to stop
            self._jobs.note_stop(first.job.uid, self._deployment.clock())
            self._send_command(first.job.uid, run.id if run else first.job.path, epoch)
        elif too_late and not first.run:
            raise too_late
        return run

    def _send_command(self, uid: str, run: str, epoch: int | None) -> None:
        if self._created.get(uid):
            by, reason = ITS_CLIENT, "its client asked"
        else:
            by, reason = who_asks(self._deployment.settings), "asked under rebatch exec"
        try:
            publish(self._deployment, [Command(action="cancel", run=run, reason=reason, by=by, epoch=epoch)])
        except CloudError as error:
            text = f"{run} may still be retried, since rebatch could not be told to stop: run `rebatch cancel {run}`"
            self._notices.warn(f"{text}. {error}")
            refusal = exceptions.PermissionDenied if isinstance(error, Denied) else exceptions.ServiceUnavailable
            raise refusal(text) from error


def _operation(verb: str, path: str, uid_digest: str, *, done: bool) -> Any:
    parent, _, job_id = path.rpartition("/jobs/")
    operation = GET_OPERATION.reply(name=f"{parent}/operations/rebatch-{verb}-{uid_digest}-{job_id}", done=done)
    operation.metadata.Pack(batch_v1.OperationMetadata.pb()(target=path, verb=verb, api_version="v1"))
    if done:
        operation.response.Pack(batch_v1.CancelJobResponse.pb()() if verb == "cancel" else empty_pb2.Empty())
    return operation
