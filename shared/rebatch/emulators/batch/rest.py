"""Batch's methods as JSON over HTTP, which is what gcloud speaks."""

from collections.abc import Callable, Mapping

import flask
from google.api_core.exceptions import GoogleAPICallError, InvalidArgument, NotFound

from rebatch.cloud.batch_rest import UNREADABLE, error_response, json_response, read_request, route
from rebatch.emulators import wire
from rebatch.emulators.batch import versions


def app(methods_of: Callable[[str], Mapping[str, wire.Method]], faults: wire.Faults) -> flask.Flask:
    application = flask.Flask(__name__)
    application.config["MAX_CONTENT_LENGTH"] = wire.MAX_REQUEST_BYTES

    @application.route("/<any(v1, v1alpha):version>/<path:path>", methods=["GET", "POST", "DELETE"])
    def call(version: str, path: str) -> flask.Response:
        if not (found := route(path)):
            raise NotFound(f"Batch has no method {flask.request.method} {flask.request.path}")
        name, fields = found
        request_type, answer = methods_of(version)[name]
        written_as = versions.v1alpha_type(request_type) if version == "v1alpha" else request_type
        try:
            request = versions.converted(read_request(written_as(), fields), request_type)
        except UNREADABLE as error:
            raise InvalidArgument(f"Invalid JSON payload received. {error}") from None
        with faults.guard(name, request):
            reply = answer(request)
        if version == "v1alpha":
            reply = versions.as_v1alpha(reply)
        return json_response(reply)

    application.register_error_handler(GoogleAPICallError, error_response)
    return application
