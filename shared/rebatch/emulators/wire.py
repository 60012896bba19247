"""What every emulator shares: calls over gRPC and HTTP, timestamps, and failures on demand."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from inspect import isgeneratorfunction
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.api_core.exceptions import GoogleAPICallError, MethodNotImplemented
from google.protobuf.timestamp_pb2 import Timestamp

MAX_REQUEST_BYTES = 10 * 1024 * 1024

Method = tuple[Any, Callable[[Any], Any]]
"""A request's message class, in raw protobuf, and the function that answers it."""
Publish = Callable[[str, bytes, Mapping[str, str]], object]
"""Given a topic, a message's data and its attributes."""


class RisingClock:
    """Gives a later timestamp at every call, even when the clock has stopped. Call it under the emulator's lock."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._microseconds = 0

    def __call__(self) -> Timestamp:
        self._microseconds = max(self._microseconds + 1, round(self._clock() * 1e6))
        seconds, microseconds = divmod(self._microseconds, 1_000_000)
        return Timestamp(seconds=seconds, nanos=microseconds * 1000)


class Faults:
    """Counts an emulator's calls by method name, and makes chosen ones fail."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self.hook: Callable[[str, Any], None] | None = None
        self._planned: defaultdict[str, deque[tuple[GoogleAPICallError, bool]]] = defaultdict(deque)
        self._lock = threading.Lock()

    def fail(self, method: str, error: GoogleAPICallError, *, times: int = 1, after: bool = False) -> None:
        """Fail the next calls before they take effect or, as when a reply is lost, after."""
        with self._lock:
            self._planned[method].extend([(error, after)] * times)

    def clear(self) -> None:
        """End an outage: forget the failures that have not happened yet."""
        with self._lock:
            self._planned.clear()

    @contextmanager
    def guard(self, method: str, request: Any) -> Iterator[None]:
        """Wrap one call, whichever protocol it came by."""
        with self._lock:
            self.calls[method] += 1
        if hook := self.hook:
            hook(method, request)
        with self._lock:
            planned = self._planned[method]
            error, after = planned.popleft() if planned else (None, False)
        if error and not after:
            raise error.with_traceback(None)
        yield
        if error:
            raise error.with_traceback(None)


def grpc_handler(service_name: str, methods: Mapping[str, Method], faults: Faults) -> grpc.GenericRpcHandler:
    """Serve `{"GetJob": (GetJobRequest.pb(), get_job)}`. A generator function streams its replies."""
    return grpc.method_handlers_generic_handler(
        service_name, {name: _method_handler(name, method, faults) for name, method in methods.items()}
    )


def _method_handler(name: str, method: Method, faults: Faults) -> "grpc.RpcMethodHandler[Any, bytes]":
    request_type, answer = method
    streams = isgeneratorfunction(answer)

    def call(request: Any, context: grpc.ServicerContext) -> Any:
        try:
            with faults.guard(name, request):
                reply = answer(request)
                return iter([part.SerializeToString() for part in reply]) if streams else reply.SerializeToString()
        except GoogleAPICallError as error:
            context.abort(error.grpc_status_code or grpc.StatusCode.UNKNOWN, error.message)

    handler = grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler
    return handler(call, request_type.FromString)


def implement_only(message: Any, *fields: str) -> None:
    """Refuses a message in which any other field is set, since to ignore it would give a wrong answer."""
    if others := [field.name for field, _ in message.ListFields() if field.name not in fields]:
        raise MethodNotImplemented(f"The emulator does not implement {others[0]}.")


def request_status(url: str, method: str, json_body: bytes | None = None, *, timeout_s: float) -> int | None:
    """The status of the answer, or None if there was none. Over plain HTTP, with no proxy and no redirects."""
    parts = urlsplit(url)
    target, headers = parts._replace(scheme="", netloc="").geturl(), {"Content-Type": "application/json"}
    with suppress(OSError, HTTPException), closing(HTTPConnection(parts.netloc, timeout=timeout_s)) as connection:
        connection.request(method, target, json_body, headers if json_body else {})
        reply = connection.getresponse()
        reply.read()
        return reply.status
    return None
