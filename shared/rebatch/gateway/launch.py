"""Starts the gateway's three servers for one command, and takes them down again.

JVM and Python clients ──CONNECT──▶ proxy ──▶ gRPC server ──▶ methods ──▶ Batch, with the client's token
gcloud ─────────────────────────────────────▶ REST server ──┘        └──▶ the ledger and the commands topic
"""

import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from rebatch.cloud.loopback import serve, serve_http
from rebatch.gateway.certificate import new_certificate
from rebatch.gateway.environment import REST_ENDPOINT, redirected
from rebatch.gateway.grpc_server import serve_gateway
from rebatch.gateway.methods import Methods
from rebatch.gateway.new_jobs import Shaping
from rebatch.gateway.notices import Notices
from rebatch.gateway.own_proxy import own_proxy
from rebatch.gateway.proxy import Proxy
from rebatch.gateway.rest_server import rest_app
from rebatch.gateway.supervisor import Supervisor
from rebatch.gateway.upstream import BATCH_HOST, Upstream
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
        grpc_port = stack.enter_context(serve_gateway(methods, upstream, certificate)).port
        stack.callback(_keep_refreshing(supervisor))
        yield redirected(
            env,
            program,
            certificate_pem=certificate.pem,
            folder=Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rebatch-exec-"))),
            proxy_port=stack.enter_context(serve(Proxy(grpc_port, users_proxy, notices))).port,
            rest_port=stack.enter_context(serve_http(rest_app(methods, upstream, endpoint))).port,
        )
    for line in methods.history.closing_lines():
        notices.say(line)


def _keep_refreshing(supervisor: Supervisor) -> Callable[[], None]:
    """Returns the function that stops it."""
    stopped = threading.Event()

    def refresh() -> None:
        while not stopped.wait(REFRESH_WHILE_OBSERVING_S if supervisor.observing else REFRESH_S):
            supervisor.refresh()

    threading.Thread(target=refresh, name="gateway", daemon=True).start()
    return stopped.set
