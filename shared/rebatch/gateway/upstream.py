"""Batch itself, called with the token of whoever called the gateway. rebatch's own credentials are never used here."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

import grpc
from google.api_core import exceptions
from google.cloud import batch_v1
from google.longrunning import operations_pb2  # type: ignore[import-untyped]

from rebatch.cloud.settings import Settings
from rebatch.core.digests import digest

BATCH_HOST = "batch.googleapis.com"
ANY_SIZE = [("grpc.max_receive_message_length", -1)]

_LONGEST_CALL_S = 600
_ROUTING = "x-goog-request-params"

Headers = tuple[tuple[str, str | bytes], ...]


class Method(NamedTuple):
    """A method that the gateway understands. Its messages are raw protobufs, which keep unknown fields."""

    path: str
    request: Any
    reply: Any


def _method(name: str, reply: Any) -> Method:
    return Method(f"/google.cloud.batch.v1.BatchService/{name}", getattr(batch_v1, f"{name}Request").pb(), reply)


CREATE_JOB = _method("CreateJob", batch_v1.Job.pb())
GET_JOB = _method("GetJob", batch_v1.Job.pb())
LIST_JOBS = _method("ListJobs", batch_v1.ListJobsResponse.pb())
CANCEL_JOB = _method("CancelJob", operations_pb2.Operation)
DELETE_JOB = _method("DeleteJob", operations_pb2.Operation)
GET_TASK = _method("GetTask", batch_v1.Task.pb())
LIST_TASKS = _method("ListTasks", batch_v1.ListTasksResponse.pb())
GET_OPERATION = Method(
    "/google.longrunning.Operations/GetOperation", operations_pb2.GetOperationRequest, operations_pb2.Operation
)


class Upstream:
    def __init__(self, settings: Settings) -> None:
        if emulator := settings.emulator("Batch"):
            self._channel = grpc.insecure_channel(emulator, [*ANY_SIZE, ("grpc.enable_http_proxy", 0)])
        else:
            self._channel = grpc.secure_channel(f"{BATCH_HOST}:443", grpc.ssl_channel_credentials(), ANY_SIZE)
        self.stub: Callable[[str], Any] = lru_cache(maxsize=64)(self._channel.unary_unary)

    def close(self) -> None:
        self._channel.close()


class Caller:
    """Batch, as the client that is being answered may see it. Batch's refusals are raised as GoogleAPICallError."""

    def __init__(self, upstream: Upstream, headers: Iterable[tuple[str, str | bytes]], timeout_s: float | None) -> None:
        self._upstream, self._timeout_s = upstream, min(timeout_s or _LONGEST_CALL_S, _LONGEST_CALL_S)
        self._headers = tuple(each for each in headers if each[0] == "authorization" or each[0].startswith("x-"))

    @property
    def digest(self) -> str:
        """The same for as long as it has the same token."""
        return digest(*(value for key, value in self._headers if key == "authorization"))

    def send(self, method: Method, request: Any) -> Any:
        field = "parent" if hasattr(request, "parent") else "name"
        routing = (_ROUTING, f"{field}={quote(getattr(request, field))}")
        headers = (*(each for each in self._headers if each[0] != _ROUTING), routing)
        return method.reply.FromString(self._call(method.path, request.SerializeToString(), headers))

    def find(self, method: Method, **fields: object) -> Any:
        """The reply, or None for NOT_FOUND."""
        with suppress(exceptions.NotFound):
            return self.send(method, method.request(**fields))
        return None

    def pass_on(self, path: str, request: bytes) -> bytes:
        return self._call(path, request, self._headers)

    def check_may_list(self, parent: str) -> None:
        """Raises Batch's refusal, unless the caller may see every job of this project and region."""
        self.send(LIST_JOBS, LIST_JOBS.request(parent=parent, page_size=1))

    def _call(self, path: str, request: bytes, headers: Headers) -> bytes:
        try:
            reply: bytes = self._upstream.stub(path)(request, timeout=self._timeout_s, metadata=headers)
        except grpc.RpcError as error:
            raise exceptions.from_grpc_status(error.code(), error.details(), response=error) from None
        return reply
