"""The command's HTTPS proxy. It joins a connection for Batch to the gateway, and tunnels every other one unread."""

import os
import re
import socket
import socketserver
import threading
from contextlib import suppress
from itertools import chain

import psutil

from rebatch.cloud.loopback import LONGEST_HEADERS, LOOPBACK
from rebatch.gateway.notices import Notices
from rebatch.gateway.own_proxy import OwnProxy
from rebatch.gateway.upstream import BATCH_HOST

_CONNECT = re.compile(rb"CONNECT (\[[0-9a-f:.]+\]|[\w.-]+):([0-9]{1,5}) HTTP/1\.[01]\r?\n", re.IGNORECASE)
_ANY_BATCH_HOST = re.compile(r"([\w-]+-)?batch([.-][\w.-]+)?\.googleapis\.com")  # mTLS, regional and private ones
_CONNECT_TIMEOUT_S = 30
_CHUNK = 1 << 16


class _Refused(Exception):
    """Its argument is the HTTP status, such as "403 Forbidden"."""


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, gateway_port: int, own: OwnProxy | None, notices: Notices) -> None:
        super().__init__((LOOPBACK, 0), socketserver.BaseRequestHandler)
        self._gateway_port, self._own, self._notices = gateway_port, own, notices

    def finish_request(self, request: object, client_address: tuple[str, int]) -> None:
        assert isinstance(request, socket.socket)
        with suppress(OSError):
            request.settimeout(_CONNECT_TIMEOUT_S)
            try:
                server = self._connect(_read_head(request), client_address)
            except _Refused as refusal:
                request.sendall(f"HTTP/1.1 {refusal}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())
                return
            with server:
                request.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                _join(request, server)

    def _connect(self, head: bytes, client: tuple[str, int]) -> socket.socket:
        if not (match := _CONNECT.match(head)):
            raise _Refused("405 Only CONNECT Is Served")
        host, port = match[1].decode().strip("[]").rstrip(".").lower(), int(match[2])
        try:
            if (host, port) == (BATCH_HOST, 443):
                return socket.create_connection((LOOPBACK, self._gateway_port), _CONNECT_TIMEOUT_S)
            if _ANY_BATCH_HOST.fullmatch(host):
                self._warn_of(host)
            if not (self._own and self._own.serves(host, port)):
                return socket.create_connection((host, port), _CONNECT_TIMEOUT_S)
            if self._own.authorization and not _is_the_users(client):
                raise _Refused("403 This Proxy Is Another User's")
            return _through(self._own, f"{match[1].decode()}:{port}", head)
        except (OSError, OverflowError, UnicodeError):
            raise _Refused("502 Bad Gateway") from None

    def _warn_of(self, host: str) -> None:
        """The gateway cannot stand in for it: it lacks the client's certificate, and must not take another route."""
        fix = "set GOOGLE_API_USE_MTLS_ENDPOINT=never" if ".mtls." in host else f"have it call {BATCH_HOST}"
        self._notices.warn(
            f"the command calls Batch at {host}, past the gateway, so rebatch will not retry the jobs that it creates "
            f"there: {fix}, if your organization allows that"
        )


def _through(proxy: OwnProxy, target: str, clients_head: bytes) -> socket.socket:
    """A tunnel through the user's own proxy. If that refuses, the client is given its status and its challenge."""
    server = socket.create_connection((proxy.host, proxy.port), _CONNECT_TIMEOUT_S)
    try:
        own = [f"Proxy-Authorization: {proxy.authorization}"] if proxy.authorization else []
        lines = [
            f"CONNECT {target} HTTP/1.1",
            f"Host: {target}",
            *(own or _headers(clients_head, "proxy-authorization")),
        ]
        server.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))
        reply = _read_head(server)
        status = reply.splitlines()[0].decode("latin-1").partition(" ")[2]
        if not status.startswith("2"):
            raise _Refused("\r\n".join([status, *_headers(reply, "proxy-authenticate")]))
    except BaseException:
        server.close()
        raise
    return server


def _headers(head: bytes, name: str) -> list[str]:
    return [line.decode("latin-1") for line in head.splitlines() if line.lower().startswith(f"{name}:".encode())]


def _read_head(connection: socket.socket) -> bytes:
    """Reads a byte at a time, so that nothing that follows the headers is taken."""
    head = b""
    while not head.endswith((b"\r\n\r\n", b"\n\n")):
        if len(head) > LONGEST_HEADERS or not (byte := connection.recv(1)):
            raise ConnectionError
        head += byte
    return head


def _is_the_users(client: tuple[str, int]) -> bool:
    """Whether a process of this user made the connection. Anyone on the machine can reach a port on loopback."""
    for process in chain(psutil.Process().children(recursive=True), psutil.process_iter()):
        with suppress(psutil.Error):
            if process.uids().real == os.getuid() and any(
                each.raddr and (each.laddr[0].removeprefix("::ffff:"), each.laddr[1]) == client
                for each in process.net_connections("tcp")
            ):
                return True
    return False


def _join(client: socket.socket, server: socket.socket) -> None:
    for each in (client, server):
        each.settimeout(None)
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    replies = threading.Thread(target=_copy, args=(server, client), daemon=True)
    replies.start()
    _copy(client, server)
    replies.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    how = socket.SHUT_RDWR
    with suppress(OSError):
        while data := source.recv(_CHUNK):
            sink.sendall(data)
        how = socket.SHUT_WR  # the other direction may have more to say
    with suppress(OSError):
        sink.shutdown(how)
