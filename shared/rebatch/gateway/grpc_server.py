"""Batch over gRPC and TLS, for the clients that the proxy brings here."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import grpc
from google.api_core.exceptions import GoogleAPICallError

from rebatch.cloud.loopback import Server, serve_grpc
from rebatch.gateway.certificate import Certificate
from rebatch.gateway.methods import Methods
from rebatch.gateway.upstream import ANY_SIZE, CANCEL_JOB, DELETE_JOB, Caller, Upstream

_OPTIONS = [
    *ANY_SIZE,
    ("grpc.http2.max_ping_strikes", 0),  # clients ping as often as Google's servers allow, not as gRPC's default does
]

# An engine that is aborted may ask to stop all its jobs at once, and exit without waiting for the answers. gRPC drops a
# call whose client leaves before it has a thread, so none must wait for one.
_CALLS_AT_ONCE = 10_000
_LONGEST_WAIT_FOR_STOPS_S = 60


class _Stopping:
    """The calls under way that stop a job. They go on after their client has left."""

    def __init__(self) -> None:
        self._count, self._changed = 0, threading.Condition()

    @contextmanager
    def one(self) -> Iterator[None]:
        with self._changed:
            self._count += 1
        try:
            yield
        finally:
            with self._changed:
                self._count -= 1
                self._changed.notify_all()

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._count, _LONGEST_WAIT_FOR_STOPS_S)


class _Handler(grpc.GenericRpcHandler):
    def __init__(self, methods: Methods, upstream: Upstream) -> None:
        self._methods, self._upstream = methods, upstream
        self.stopping = _Stopping()

    def service(self, details: Any) -> "grpc.RpcMethodHandler[Any, Any]":
        return grpc.unary_unary_rpc_method_handler(partial(self._call, details.method, details.invocation_metadata))

    def _call(self, path: str, headers: Any, request: bytes, context: grpc.ServicerContext) -> Any:
        caller, method = Caller(self._upstream, headers, context.time_remaining()), self._methods.by_path.get(path)
        try:
            if method:
                with self.stopping.one() if method in (CANCEL_JOB, DELETE_JOB) else nullcontext():
                    return self._methods.answer(method, caller, method.request.FromString(request)).SerializeToString()
            reply = caller.pass_on(path, request)
        except GoogleAPICallError as error:
            if error.response:  # Batch's own error, whose details are in the trailers
                context.set_trailing_metadata(error.response.trailing_metadata() or ())
            context.abort(error.grpc_status_code or grpc.StatusCode.UNKNOWN, error.message)
        if path.endswith("/CreateJob"):
            self._methods.warn_of_unsupervised_job()
        return reply


def serve_gateway(methods: Methods, upstream: Upstream, certificate: Certificate) -> Server:
    credentials = grpc.ssl_server_credentials([(certificate.key_pem, certificate.pem)])
    handler = _Handler(methods, upstream)
    server = serve_grpc([handler], _OPTIONS, credentials, grace_s=5, calls_at_once=_CALLS_AT_ONCE)

    def stop() -> None:
        server.stop()
        handler.stopping.wait()

    return Server(server.port, stop)
