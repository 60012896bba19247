"""Starts the gateway's three servers for one command, and takes them down again.

JVM and Python clients ──CONNECT──▶ proxy ──▶ gRPC server ──▶ methods ──▶ Batch, with the client's token
gcloud ─────────────────────────────────────▶ REST server ──┘        └──▶ the ledger and the commands topic
"""

import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from rebatch.gateway.certificate import new_certificate
from rebatch.gateway.environment import REST_ENDPOINT, redirected
from rebatch.gateway.grpc_server import serve_grpc
from rebatch.gateway.methods import Methods
from rebatch.gateway.new_jobs import Shaping
from rebatch.gateway.notices import Notices
from rebatch.gateway.own_proxy import own_proxy
from rebatch.gateway.proxy import Proxy
from rebatch.gateway.rest_server import rest_server
from rebatch.gateway.supervisor import Supervisor
from rebatch.gateway.upstream import BATCH_HOST, LOOPBACK, Upstream
from rebatch.service.deployment import Deployment

REFRESH_S = 300
REFRESH_WHILE_OBSERVING_S = 30  # once the functions act, a client must soon stop seeing first jobs fail


@contextmanager
def gateway(
    deployment: Deployment, shaping: Shaping, notices: Notices, *, program: str, env: Mapping[str, str]
) -> Iterator[dict[str, str]]:
    """Gives the environment in which `program` reaches Batch through the gateway. Raises CloudError or BadInput."""
    users_proxy, supervisor = own_proxy(env), Supervisor(deployment, notices)
    if supervisor.observing:
        notices.warn("the deployment's mode is observe: jobs are opted in, but none is shaped or retried")
    methods, certificate = Methods(deployment, supervisor, shaping, notices), new_certificate()
    endpoint = env.get(REST_ENDPOINT) or (None if deployment.settings.emulators else f"https://{BATCH_HOST}")

    with ExitStack() as stack:
        upstream = stack.enter_context(closing(Upstream(deployment.settings)))
        grpc_port = stack.enter_context(serve_grpc(methods, upstream, certificate))
        stack.callback(_keep_refreshing(supervisor))
        yield redirected(
            env,
            program,
            certificate_pem=certificate.pem,
            folder=Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rebatch-exec-"))),
            proxy_port=stack.enter_context(_serving(Proxy(grpc_port, users_proxy))),
            rest_port=stack.enter_context(_serving(rest_server(methods, upstream, endpoint))),
        )


@contextmanager
def _serving(server: socketserver.TCPServer) -> Iterator[int]:
    """Gives the server's port."""
    port = server.server_address[1]
    threading.Thread(target=server.serve_forever, args=(0.5,), name="gateway", daemon=True).start()
    try:
        yield port
    finally:
        stopping = threading.Thread(target=server.shutdown)
        stopping.start()
        with suppress(OSError):  # a connection wakes it at once
            socket.create_connection((LOOPBACK, port)).close()
        stopping.join()
        server.server_close()


def _keep_refreshing(supervisor: Supervisor) -> Callable[[], None]:
    """Returns the function that stops it."""
    stopped = threading.Event()

    def refresh() -> None:
        while not stopped.wait(REFRESH_WHILE_OBSERVING_S if supervisor.observing else REFRESH_S):
            supervisor.refresh()

    threading.Thread(target=refresh, name="gateway", daemon=True).start()
    return stopped.set
