"""Batch as JSON over HTTP, for gcloud. A call that the gateway understands goes on to Batch over gRPC."""

import flask
import requests
from google.api_core.exceptions import GoogleAPICallError, MethodNotImplemented, ServiceUnavailable

from rebatch.cloud.batch_rest import UNREADABLE, error_response, json_response, read_request, route
from rebatch.gateway.methods import Methods
from rebatch.gateway.upstream import Caller, Upstream

_TIMEOUT_S = 120
_HOP_BY_HOP = ("host", "connection", "content-length", "content-encoding", "transfer-encoding", "accept-encoding")
_ANY_VERB = ["GET", "POST", "PUT", "PATCH", "DELETE"]


def rest_app(methods: Methods, upstream: Upstream, endpoint: str | None) -> flask.Flask:
    """`endpoint` is Batch's REST endpoint, for the calls that are passed on unread."""
    app = flask.Flask(__name__)
    app.register_error_handler(GoogleAPICallError, error_response)
    by_name = {path.rpartition("/")[2]: method for path, method in methods.by_path.items()}

    @app.route("/<path:path>", methods=_ANY_VERB)
    def call(path: str) -> flask.Response:
        name, fields = route(path.removeprefix("v1/")) or ("", {})
        if method := by_name.get(name):
            try:
                request = read_request(method.request(), fields)
            except UNREADABLE:  # Batch may know better
                pass
            else:
                headers = [(key.lower(), value) for key, value in flask.request.headers]
                return json_response(methods.answer(method, Caller(upstream, headers, _TIMEOUT_S), request))
        response = _pass_on(endpoint)
        if flask.request.method == "POST" and path.endswith("/jobs") and response.status_code == 200:
            methods.warn_of_unsupervised_job()
        return response

    return app


def _pass_on(endpoint: str | None) -> flask.Response:
    request = flask.request
    if not endpoint:
        raise MethodNotImplemented("Batch is emulated, and CLOUDSDK_API_ENDPOINT_OVERRIDES_BATCH does not say where")
    try:
        reply = requests.request(
            request.method,
            endpoint.rstrip("/") + request.environ["RAW_URI"] if request.environ["RAW_URI"][:1] == "/" else endpoint,
            headers={key: value for key, value in request.headers if key.lower() not in _HOP_BY_HOP},
            data=request.get_data(),
            auth=lambda prepared: prepared,  # or requests would add the user's own .netrc
            timeout=_TIMEOUT_S,
            allow_redirects=False,
        )
    except requests.RequestException as error:
        raise ServiceUnavailable(f"Batch cannot be reached ({type(error).__name__})") from None
    return flask.Response(reply.content, reply.status_code, content_type=reply.headers.get("content-type"))
