"""Cloud Storage as an engine's Java client needs it. That client has no endpoint setting, so it comes through a proxy.

The proxy serves Storage's host name from the emulator, and Logging's if asked to. It refuses every other.
"""

import gzip
import io
import json
import re
import socket
import socketserver
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    pkcs12,
)
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler
from werkzeug.test import Client

from rebatch.cloud.loopback import serve_grpc
from rebatch.gateway.proxy import _join

HOST, LOGGING_HOST = "storage.googleapis.com", "logging.googleapis.com"
ROOTS, PASSWORD = "com/google/api/client/googleapis/google.p12", "notasecret"
_BATCHED_CALL = re.compile(r"^(GET|DELETE) (\S+) HTTP/1.1", re.MULTILINE)


def with_java_clients_calls(emulator):
    """Adds compressed bodies, batches of calls, and the token for a made-up service account."""

    @Request.application
    def app(request):
        body = request.get_data()
        if request.content_encoding == "gzip":
            body = gzip.decompress(body)
        if request.path == "/token":
            return Response(json.dumps({"access_token": "made-up", "expires_in": 3600}), mimetype="application/json")
        if request.path.startswith("/batch/"):
            return _batch(Client(emulator), body.decode())
        plain = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        return Response.from_app(emulator, request.environ | plain)

    return app


def _batch(client, body):
    parts = []
    for method, url in _BATCHED_CALL.findall(body):
        reply = client.open(urlsplit(url)._replace(scheme="", netloc="").geturl(), method=method)
        head = f"HTTP/1.1 {reply.status}\r\nContent-Type: application/json\r\nContent-Length: {len(reply.data)}"
        parts.append(f"--part\r\nContent-Type: application/http\r\n\r\n{head}\r\n\r\n{reply.text}\r\n")
    return Response("".join(parts) + "--part--\r\n", content_type="multipart/mixed; boundary=part")


def _tls(folder):
    """A context for both hosts. `folder` gets a trust store that holds its certificate.

    Cromwell reads with a client that trusts only the ROOTS on its classpath, so that is the store's name.
    """
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={HOST}")
    valid = (now - timedelta(days=1), now + timedelta(days=1))
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *valid)
    hosts = x509.SubjectAlternativeName([x509.DNSName(HOST), x509.DNSName(LOGGING_HOST)])
    certificate = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    trusted = [pkcs12.PKCS12Certificate(certificate, b"storage")]
    (folder / ROOTS).parent.mkdir(parents=True)
    (folder / ROOTS).write_bytes(pkcs12.serialize_java_truststore(trusted, BestAvailableEncryption(PASSWORD.encode())))
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate.public_bytes(Encoding.PEM)
    (folder / "storage.pem").write_bytes(pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "storage.pem")
    return context


class _Handler(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log(self, *args):
        pass


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128
    multithread, multiprocess, passthrough_errors = True, False, False  # what werkzeug's handler asks of a server
    _server_version = "storage"

    def __init__(self, app, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.app, self.ssl_context, self.port = app, tls, self.server_address[1]
        self.refused, self.logging_port = [], None

    def finish_request(self, request, client_address):
        with suppress(OSError):
            with request.makefile("rb", buffering=0) as head:
                asked = head.readline().decode().strip()
                while head.readline().strip():
                    pass
            if self.logging_port and asked.startswith(f"CONNECT {LOGGING_HOST}:443 "):
                with socket.create_connection(("127.0.0.1", self.logging_port)) as server:
                    request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    _join(request, server)
                return
            if not asked.startswith(f"CONNECT {HOST}:443 "):
                self.refused.append(asked)
                request.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                return
            request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with self.ssl_context.wrap_socket(request, server_side=True) as secure:
                super().finish_request(secure, client_address)

    def log(self, level, message, *args):
        print(message % args)


@contextmanager
def storage_proxy(storage, folder, logging=None):
    with _Proxy(with_java_clients_calls(storage.rest_app()), _tls(folder)) as proxy, ExitStack() as servers:
        if logging:
            pem = (folder / "storage.pem").read_bytes()
            secure = serve_grpc([logging.grpc_handler()], credentials=grpc.ssl_server_credentials([(pem, pem)]))
            proxy.logging_port = servers.enter_context(secure).port
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
