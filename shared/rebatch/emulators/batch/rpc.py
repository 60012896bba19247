"""Batch's methods and its operations, on raw protobuf messages."""

import re
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import grpc
from google.api_core.exceptions import InvalidArgument, MethodNotImplemented, NotFound
from google.cloud import batch_v1
from google.longrunning import operations_pb2  # type: ignore[import-untyped]
from google.protobuf import empty_pb2

from rebatch.emulators import wire
from rebatch.emulators.batch import admission, listing, versions
from rebatch.emulators.batch.registry import Registry
from rebatch.emulators.batch.state import ENDED, JobRecord, set_time

_DEFAULT_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000


class Jobs(Protocol):
    """What the wire needs of the emulator."""

    clock: Callable[[], float]
    faults: wire.Faults
    serves_v1alpha: bool

    def create(self, parent: str, job_id: str, job: batch_v1.Job, request_id: str) -> batch_v1.Job: ...
    def job(self, name: str) -> batch_v1.Job: ...
    def cancel(self, name: str) -> None: ...
    def delete(self, name: str) -> None: ...


class _Operation(NamedTuple):
    verb: str
    job: JobRecord
    created: float


class Rpc(grpc.GenericRpcHandler):
    def __init__(self, batch: Jobs, registry: Registry, locked: Callable[[], AbstractContextManager[None]]) -> None:
        self._batch = batch
        self._registry = registry
        self._locked = locked
        self._operations: dict[str, _Operation] = {}
        jobs: dict[str, wire.Method] = {
            "CreateJob": (batch_v1.CreateJobRequest.pb(), self._create_job),
            "GetJob": (batch_v1.GetJobRequest.pb(), self._get_job),
            "ListJobs": (batch_v1.ListJobsRequest.pb(), self._list_jobs),
            "CancelJob": (batch_v1.CancelJobRequest.pb(), lambda request: self._stop("cancel", batch.cancel, request)),
            "DeleteJob": (batch_v1.DeleteJobRequest.pb(), lambda request: self._stop("delete", batch.delete, request)),
            "GetTask": (batch_v1.GetTaskRequest.pb(), self._get_task),
            "ListTasks": (batch_v1.ListTasksRequest.pb(), self._list_tasks),
        }
        operations: dict[str, wire.Method] = {"GetOperation": (operations_pb2.GetOperationRequest, self._get_operation)}
        v1_jobs = {name: versions.hiding_v1alpha(method) for name, method in jobs.items()}
        self._methods = {"v1": v1_jobs | operations, "v1alpha": jobs | operations}
        self._v1 = wire.grpc_handler("google.cloud.batch.v1.BatchService", v1_jobs, batch.faults)
        self._v1alpha = wire.grpc_handler("google.cloud.batch.v1alpha.BatchService", jobs, batch.faults)
        self._operations_handler = wire.grpc_handler("google.longrunning.Operations", operations, batch.faults)

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        v1alpha = self._v1alpha.service(details) if self._batch.serves_v1alpha else None
        return v1alpha or self._v1.service(details) or self._operations_handler.service(details)

    def methods_of(self, version: str) -> dict[str, wire.Method]:
        if version == "v1alpha" and not self._batch.serves_v1alpha:
            raise MethodNotImplemented("Batch does not serve v1alpha")
        return self._methods[version]

    def _create_job(self, request: Any) -> Any:
        job = self._batch.create(request.parent, request.job_id, batch_v1.Job.wrap(request.job), request.request_id)
        return batch_v1.Job.pb(job)

    def _get_job(self, request: Any) -> Any:
        return batch_v1.Job.pb(self._batch.job(request.name))

    def _list_jobs(self, request: Any) -> Any:
        with self._locked():
            jobs, token = listing.page_of_jobs(self._registry.under(request.parent), request, _page_size(request))
            reply = batch_v1.ListJobsResponse.pb()(next_page_token=token)
            for job in jobs:
                job.write_job(reply.jobs.add())
        return reply

    def _list_tasks(self, request: Any) -> Any:
        with self._locked():
            job = self._job_of_group(request.parent)
            indices, token = listing.page_of_tasks(job, request, _page_size(request))
            reply = batch_v1.ListTasksResponse.pb()(next_page_token=token)
            for index in indices:
                job.write_task(index, reply.tasks.add())
        return reply

    def _get_task(self, request: Any) -> Any:
        group, _, index = request.name.rpartition("/tasks/")
        with self._locked():
            job = self._job_of_group(group)
            if not re.fullmatch(r"[0-9]{1,6}", index) or int(index) >= len(job.task_states):
                raise NotFound(f"Resource '{request.name}' was not found")
            task = batch_v1.Task.pb()()
            job.write_task(int(index), task)
        return task

    def _job_of_group(self, name: str) -> JobRecord:
        job, _, group = name.rpartition("/taskGroups/")
        if not job:
            raise InvalidArgument(f"{name!r} is not of the form JOB/taskGroups/group0")
        if group != "group0":
            raise NotFound(f"Resource '{name}' was not found")
        return self._registry.find(job)

    def _stop(self, verb: str, stop: Callable[[str], None], request: Any) -> Any:
        admission.check_request_id(request.request_id)
        with self._locked():
            job = self._registry.find(request.name)
        stop(request.name)
        name = f"{job.name.partition('/jobs/')[0]}/operations/operation-{uuid.uuid4()}"
        self._operations[name] = _Operation(verb, job, self._batch.clock())
        return self._describe(name)

    def _get_operation(self, request: Any) -> Any:
        if request.name not in self._operations:
            raise NotFound(f"Resource '{request.name}' was not found")
        return self._describe(request.name)

    def _describe(self, name: str) -> Any:
        verb, job, created = self._operations[name]
        with self._locked():
            done = not self._registry.holds(job) or (verb == "cancel" and job.state in ENDED)
        operation = operations_pb2.Operation(name=name, done=done)
        metadata = batch_v1.OperationMetadata.pb()(target=job.name, verb=verb, api_version="v1")
        set_time(metadata.create_time, created)
        operation.metadata.Pack(metadata)
        if done:
            operation.response.Pack(batch_v1.CancelJobResponse.pb()() if verb == "cancel" else empty_pb2.Empty())
        return operation


def _page_size(request: Any) -> int:
    if request.page_size < 0:
        raise InvalidArgument("page_size must not be negative")
    return int(min(request.page_size or _DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE))
