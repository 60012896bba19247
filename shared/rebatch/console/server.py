"""Serves the console on loopback."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from rebatch.cloud.loopback import LOOPBACK, serve_http
from rebatch.console.app import create_app
from rebatch.core.errors import BadInput
from rebatch.service.deployment import Deployment


@contextmanager
def serve(deployment: Deployment, *, port: int = 0) -> Iterator[str]:
    """Serves in a thread until the block ends, and gives the address with its launch token. Port 0 is any free one."""
    token = secrets.token_urlsafe(24)
    with _listen(port) as listener:
        server = serve_http(create_app(deployment, token, listener.getsockname()[1]), listener)
    with server:
        yield f"http://{server.host}/?token={token}"


def _listen(port: int) -> socket.socket:
    """Werkzeug would exit the process if it could not bind."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        why = os.strerror(error.errno or 0).lower()
        raise BadInput(f"cannot listen on port {port} ({why}): choose another, or 0 for any free one") from error
