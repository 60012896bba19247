"""Servers on this machine, each in a thread of its own: the console's, the gateway's and the emulators'."""

import socket
import socketserver
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from wsgiref.types import WSGIApplication

import grpc
from werkzeug.serving import ThreadedWSGIServer, WSGIRequestHandler

LOOPBACK = "127.0.0.1"

LONGEST_HEADERS = 1 << 16
"""In bytes. gRPC's own limit is 8 kB, which a federated token can exceed."""

_GRPC_WORKERS = 64


@dataclass(frozen=True)
class Server:
    """It serves until `stop` is called, or its `with` block ends."""

    port: int
    stop: Callable[[], None]

    @property
    def host(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class _Unlogged(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log(self, type: str, message: str, *args: object) -> None:
        """A URL can hold a token."""


def serve_grpc(
    handlers: Sequence[grpc.GenericRpcHandler],
    options: Sequence[tuple[str, int]] = (),
    credentials: grpc.ServerCredentials | None = None,
    *,
    grace_s: float = 0.1,  # with none at all, every connected client prints an error
    calls_at_once: int = _GRPC_WORKERS,
) -> Server:
    workers, address = ThreadPoolExecutor(calls_at_once, thread_name_prefix="server"), f"{LOOPBACK}:0"
    # With so_reuseport, another process could listen on the same port.
    options = [*options, ("grpc.so_reuseport", 0), ("grpc.max_metadata_size", LONGEST_HEADERS)]
    server = grpc.server(workers, [*handlers], options=options)
    port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    server.start()

    def stop() -> None:
        server.stop(grace_s).wait()
        workers.shutdown(wait=False)

    return Server(port, stop)


def serve_http(app: WSGIApplication, listener: socket.socket | None = None) -> Server:
    """On a copy of the listener, or else on any free port."""
    return serve(ThreadedWSGIServer(LOOPBACK, 0, app, _Unlogged, fd=listener.fileno() if listener else None))


def serve(server: socketserver.TCPServer) -> Server:
    port, stopping = server.server_address[1], threading.Event()
    server.timeout = 0.5

    def accept() -> None:
        while not stopping.is_set():
            server.handle_request()

    def stop() -> None:
        stopping.set()
        with suppress(OSError):  # a connection wakes the loop at once
            socket.create_connection((LOOPBACK, port)).close()
        thread.join()
        server.server_close()

    thread = threading.Thread(target=accept, name="server", daemon=True)
    thread.start()
    return Server(port, stop)
