"""Traffic that is not for Batch is tunnelled unread. Every server here is the test's own, on loopback."""

import base64
import os
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from rebatch.core.errors import BadInput
from rebatch.gateway.certificate import new_certificate
from rebatch.gateway.environment import redirected
from rebatch.gateway.own_proxy import own_proxy

PAYLOAD = bytes(range(256)) * 1000
PEM = new_certificate().pem


@contextmanager
def serving(handle):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            handle(self.rfile, self.wfile)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@pytest.fixture
def target():
    """It answers, backwards, once the client has closed its side."""
    with serving(lambda source, sink: sink.write(source.read()[::-1])) as address:
        yield address


@pytest.fixture
def company_proxy():
    """Its address, and the requests that it got. It wants a password, and answers in the target's place."""
    heads = []

    def handle(source, sink):
        heads.append(head := b"".join(iter(source.readline, b"\r\n")).decode())
        if f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}" in head:
            sink.write(b"HTTP/1.0 200 OK\r\n\r\nproxied:")
            sink.write(source.read())
        else:
            sink.write(b"HTTP/1.1 407 Who Are You\r\nProxy-Authenticate: Basic\r\n\r\n")

    with serving(handle) as address:
        yield address, heads


def tunnel(engine, target, data=b"hello", *, verb="CONNECT", header=""):
    """The proxy's reply, and what came through the tunnel."""
    with socket.create_connection(("127.0.0.1", urlsplit(engine.env["grpc_proxy"]).port), 30) as connection:
        connection.sendall(f"{verb} {target} HTTP/1.1\r\n{header}\r\n".encode() + data)
        connection.shutdown(socket.SHUT_WR)
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return head.decode().removeprefix("HTTP/1.1 "), body


def test_bytes_pass_both_ways_unchanged(engine, target):
    assert tunnel(engine, target, PAYLOAD) == ("200 Connection established", PAYLOAD[::-1])


def test_what_cannot_be_tunnelled_gets_an_error(engine, target):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert tunnel(engine, f"127.0.0.1:{closed.getsockname()[1]}", b"")[0].startswith("502")
    assert tunnel(engine, f"http://{target}/", b"", verb="GET")[0].startswith("405")


def test_the_users_proxy_is_used_with_their_password_but_never_for_batch(world, launch, target, company_proxy):
    address, heads = company_proxy
    host, port = address.split(":")
    java = f"-Dhttps.proxyHost={host} -Dhttps.proxyPort={port} -Dhttps.proxyUser=me -Dhttps.proxyPassword=p@ss"
    for env in ({"HTTPS_PROXY": f"http://me:p%40ss@{address}"}, {"JAVA_TOOL_OPTIONS": java}):
        engine = launch(world, env)
        assert tunnel(engine, target)[1] == b"proxied:hello" and engine.listed() == {}
        assert heads.pop().startswith(f"CONNECT {target} ") and not heads
    direct = launch(world, {"https_proxy": address, "no_proxy": "example.test, 127.0.0.0/8"})
    assert tunnel(direct, target)[1] == b"olleh" and not heads


@pytest.mark.parametrize(
    "host", ["batch.mtls.googleapis.com", "batch.us-central1.rep.googleapis.com", "batch-ours.p.googleapis.com"]
)
def test_a_client_that_calls_another_host_of_batchs_is_let_through_with_a_warning(world, launch, company_proxy, host):
    """The company's proxy answers in these hosts' place."""
    engine = launch(world, {"https_proxy": f"http://me:p%40ss@{company_proxy[0]}"})
    for each in ("storage.mtls.googleapis.com", "batch.example.test", host, host):
        assert tunnel(engine, f"{each}:443")[1] == b"proxied:hello"
    (warning,) = engine.told
    assert host in warning and "will not retry" in warning
    assert ("GOOGLE_API_USE_MTLS_ENDPOINT=never" in warning) == ("mtls" in host)


def test_a_client_can_answer_the_challenge_of_the_users_proxy(world, launch, target, company_proxy):
    engine = launch(world, {"https_proxy": company_proxy[0]})
    assert tunnel(engine, target, b"")[0].startswith("407 Who Are You\r\nProxy-Authenticate: Basic")
    header = f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}\r\n"
    assert tunnel(engine, target, header=header)[1] == b"proxied:hello"


def test_another_user_cannot_borrow_the_password(world, launch, target, company_proxy):
    address, heads = company_proxy
    port = urlsplit(launch(world, {"https_proxy": f"http://me:p%40ss@{address}"}).env["grpc_proxy"]).port
    script = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'CONNECT {target} HTTP/1.1\\r\\n\\r\\n' >&3; head -n 1 <&3"
    try:
        reply = subprocess.check_output(["bash", "-c", script], user=os.getuid() + 1, cwd="/", text=True, timeout=60)
    except OSError:
        pytest.skip("only root can run a process as another user")
    assert " 403 " in reply and not heads


@pytest.mark.parametrize(
    ("exceptions", "direct"),
    [
        ("example.test", {"example.test", "a.example.test"}),
        (".example.test:443,10.0.0.0/8", {"example.test", "a.example.test", "10.1.2.3"}),
        ("*.example.test example.test:80", {"a.example.test"}),
        ("*", {"example.test", "a.example.test", "anexample.test", "10.1.2.3"}),
    ],
)
def test_no_proxy_is_read_as_other_tools_read_it(exceptions, direct):
    proxy = own_proxy({"https_proxy": "proxy:3128", "NO_PROXY": exceptions})
    hosts = ("example.test", "a.example.test", "anexample.test", "10.1.2.3")
    assert {host for host in hosts if not proxy.serves(host, 443)} == direct


@pytest.mark.parametrize("url", ["socks5://me:secret@proxy:1080", "http://me:secret@proxy:port"])
def test_a_proxy_that_cannot_be_used_is_refused_without_quoting_its_password(url):
    with pytest.raises(BadInput, match="https_proxy does not name an HTTP proxy") as refusal:
        own_proxy({"https_proxy": url})
    assert "secret" not in str(refusal.value)


def test_only_nextflow_has_its_https_proxy_replaced(tmp_path):
    def proxy_of(program):
        env = {"https_proxy": "http://proxy:3128", "PATH": ""}
        return redirected(env, program, certificate_pem=PEM, folder=tmp_path, proxy_port=1, rest_port=2)["https_proxy"]

    assert (proxy_of("/opt/nextflow"), proxy_of("/opt/python")) == ("http://127.0.0.1:1", "http://proxy:3128")
