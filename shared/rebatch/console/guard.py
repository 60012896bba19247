"""Who may use the console. It acts with the operator's credentials, and any web page can send requests to loopback."""

import re
from secrets import compare_digest
from urllib.parse import urlencode

from flask import Flask, abort, redirect, request
from werkzeug import Response
from werkzeug.exceptions import Forbidden

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?")  # any port: a tunnel may bring another
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class NoToken(Forbidden):
    """The request is in order, but for its token. `outdated` if it has another, as after a restart on the same port."""

    def __init__(self, *, outdated: bool) -> None:
        advice = "Open the whole address that the console printed when it started: its token lets you in."
        super().__init__(f"The console has restarted, and has a new token. {advice}" if outdated else advice)
        self.outdated = outdated


def guard(app: Flask, token: str, port: int) -> None:
    cookie = f"rebatch-{port}"  # browsers share a host's cookies among its ports

    def is_token(given: str) -> bool:
        return compare_digest(given.encode(), token.encode())

    @app.before_request
    def admit() -> Response | None:
        host = request.headers.get("Host", "")
        if not _LOOPBACK_HOST.fullmatch(host):
            abort(403, "The console answers only at 127.0.0.1 or localhost.")
        if request.method not in ("GET", "HEAD") and request.headers.get("Origin") != f"http://{host}":
            abort(403, "That request did not come from the console's own pages, so nothing was done.")
        if request.method == "GET" and is_token(request.args.get("token", "")):
            rest = urlencode([(key, value) for key, value in request.args.items(multi=True) if key != "token"])
            response = redirect(f"{request.base_url}?{rest}".rstrip("?"), 303)
            response.set_cookie(cookie, token, httponly=True, samesite="Lax")
            return response
        if request.endpoint != "static" and not is_token(request.cookies.get(cookie, "")):
            raise NoToken(outdated=cookie in request.cookies)
        return None

    @app.after_request
    def harden(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response
