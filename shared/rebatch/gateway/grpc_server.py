"""Batch over gRPC and TLS, for the clients that the proxy brings here."""

from functools import partial
from typing import Any

import grpc
from google.api_core.exceptions import GoogleAPICallError

from rebatch.cloud.loopback import Server, serve_grpc
from rebatch.gateway.certificate import Certificate
from rebatch.gateway.methods import Methods
from rebatch.gateway.upstream import ANY_SIZE, Caller, Upstream

_OPTIONS = [
    *ANY_SIZE,
    ("grpc.http2.max_ping_strikes", 0),  # clients ping as often as Google's servers allow, not as gRPC's default does
]


class _Handler(grpc.GenericRpcHandler):
    def __init__(self, methods: Methods, upstream: Upstream) -> None:
        self._methods, self._upstream = methods, upstream

    def service(self, details: Any) -> "grpc.RpcMethodHandler[Any, Any]":
        return grpc.unary_unary_rpc_method_handler(partial(self._call, details.method, details.invocation_metadata))

    def _call(self, path: str, headers: Any, request: bytes, context: grpc.ServicerContext) -> Any:
        caller, method = Caller(self._upstream, headers, context.time_remaining()), self._methods.by_path.get(path)
        try:
            if method:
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
    # A cancel that the command sent as it ended must still reach rebatch, so calls get some seconds to finish.
    return serve_grpc([_Handler(methods, upstream)], _OPTIONS, credentials, grace_s=5)
