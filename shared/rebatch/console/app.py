"""The console as a Flask application on loopback: its guard, its pages, and what it says when one cannot be given."""

import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flask import Flask, render_template, request
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from rebatch.cloud.errors import CloudError, Denied, NewerFormat
from rebatch.cloud.loopback import LOOPBACK, serve_http
from rebatch.console import words
from rebatch.console.actions import actions
from rebatch.console.correcting import correcting
from rebatch.console.guard import NoToken, guard
from rebatch.console.pages import pages
from rebatch.console.plans import Previews
from rebatch.core.errors import BadInput
from rebatch.core.protocol.commands import MAX_BODY_BYTES
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import UnknownRun


@contextmanager
def serve(deployment: Deployment, *, port: int = 0, sleep: Callable[[float], None] = time.sleep) -> Iterator[str]:
    """Serves in a thread until the block ends, and gives the address with its launch token. Port 0 is any free one.

    `sleep` passes time on the deployment's clock, while a page waits for an answer.
    """
    token = secrets.token_urlsafe(24)
    with _listen(port) as listener:
        server = serve_http(_create_app(deployment, token, listener.getsockname()[1], sleep), listener)
    with server:
        yield f"http://{server.host}/?token={token}"


def _listen(port: int) -> socket.socket:
    """Werkzeug would exit the process if it could not bind."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        why = os.strerror(error.errno or 0).lower()
        raise BadInput(f"cannot listen on port {port} ({why}): choose another, or 0 for any free one") from error


def _create_app(deployment: Deployment, token: str, port: int, sleep: Callable[[float], None]) -> Flask:
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    app.extensions.update(deployment=deployment, sleep=sleep, plans=Previews(), corrections=Previews())
    app.jinja_options = {
        "finalize": words.shown,
        "undefined": StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.filters.update(words.FILTERS)
    app.jinja_env.globals.update(words.GLOBALS, settings=deployment.settings, now=deployment.clock)
    guard(app, token, port)
    app.register_blueprint(pages)
    app.register_blueprint(actions)
    app.register_blueprint(correcting)
    app.register_error_handler(HTTPException, _refusal)
    app.register_error_handler(NoToken, _no_token)
    app.register_error_handler(BadInput, _bad_input)
    app.register_error_handler(CloudError, _outage)
    return app


def _refusal(error: HTTPException) -> tuple[str, int]:
    if error.code == 403:
        return render_template("forbidden.html", title="Not allowed", message=error.description), 403
    return render_template("error.html", title=error.name.capitalize(), message=error.description), error.code or 500


def _no_token(error: NoToken) -> tuple[str, int]:
    if request.method == "POST":
        return render_template("unsent.html", title="Nothing was sent", message=error.description), 403
    title = "The console has restarted" if error.outdated else "Not allowed"
    return render_template("forbidden.html", title=title, message=error.description), 403


def _bad_input(error: BadInput) -> tuple[str, int]:
    title, status = ("No such run", 404) if isinstance(error, UnknownRun) else ("That cannot be used", 400)
    return render_template("error.html", title=title, message=str(error)), status


def _outage(error: CloudError) -> tuple[str, int]:
    if isinstance(error, NewerFormat):
        return render_template("error.html", title="This run needs a later release", message=str(error)), 409
    title = "A service refused the console" if isinstance(error, Denied) else "A service cannot be reached"
    return render_template("outage.html", title=title, message=str(error)), 503
