"""Who may do and see what through the gateway, and what it trusts. Every server here is the test's own."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import grpc
import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, NoEncryption, pkcs12
from google.api_core import exceptions

from rebatch.cloud import loopback
from rebatch.core.policy import Policy
from rebatch.emulators.batch import TaskEnd
from rebatch.gateway.certificate import new_certificate
from rebatch.gateway.environment import REST_ENDPOINT, bypass_warnings
from tests.gateway.clients import PARENT, PREEMPTED, Engine, needs, plain_job, tries
from tests.world import DAY, MINUTE

READS = ("Get", "List")


class Iam(grpc.GenericRpcHandler):
    """Batch, with roles: the engine may do anything, a viewer may read, and nobody else may do a thing."""

    def __init__(self, batch):
        self.batch, self.headers = batch.grpc_handler(), []

    def service(self, details):
        self.headers.append(headers := dict(details.invocation_metadata))
        token, reading = headers.get("authorization"), details.method.rpartition("/")[2].startswith(READS)
        if token == "Bearer engines-token" or (token == "Bearer viewer" and reading):
            return self.batch.service(details)
        return grpc.unary_unary_rpc_method_handler(self.refuse)

    def refuse(self, _, context):
        context.set_trailing_metadata([("x-reason", "iam")])
        context.abort(grpc.StatusCode.PERMISSION_DENIED, "denied by IAM")


@pytest.fixture
def guarded(world, launch):
    """A gateway to that Batch, with two runs in their retries. The first job of one has been deleted."""
    iam = Iam(world.batch)
    server = loopback.serve_grpc([iam])
    settings = replace(world.settings, emulators={**world.settings.emulators, "Batch": server.host})
    world.deployment = replace(world.deployment, settings=settings)  # its own clients still go straight to Batch
    engine = launch(world, policy=Policy.parse("defaults: {learn: {first_attempt: true}}"))
    world.batch.script = tries(PREEMPTED, TaskEnd(seconds=DAY))
    for job_id in ("work", "gone"):
        engine.create(plain_job(spot=True), job_id)
    world.wait(3 * MINUTE)
    world.batch.delete(f"{PARENT}/jobs/gone")
    world.wait(3 * MINUTE)
    yield engine, iam
    server.stop()


def calls_on_our_credentials(world):
    return world.cloud.firestore.faults.calls.total() + world.cloud.pubsub.faults.calls.total()


def test_a_caller_whom_batch_refuses_is_shown_nothing_and_costs_no_call_of_ours(world, guarded):
    engine, _ = guarded
    operation = engine.cancel().operation.name
    stranger, before = Engine(engine.env, [], token="stranger"), calls_on_our_credentials(world)
    calls = [
        stranger.listed,
        lambda: stranger.create(job_id="new"),
        lambda: stranger.create(plain_job(machine="", cpus=900), "huge"),
        lambda: stranger.client.get_operation({"name": operation}),
        lambda: stranger.task(0),
    ]
    for call in (stranger.job, stranger.tasks, stranger.cancel, stranger.delete):
        calls += [call, lambda call=call: call("gone")]
    for call in calls:
        with pytest.raises(exceptions.PermissionDenied, match="denied by IAM") as refusal:
            call()
        assert ("x-reason", "iam") in refusal.value.response.trailing_metadata()
    anonymous = requests.get(f"{engine.env[REST_ENDPOINT]}v1/{PARENT}/jobs/work", timeout=30)
    assert anonymous.json()["error"]["status"] == "PERMISSION_DENIED"
    assert calls_on_our_credentials(world) == before


def test_a_caller_who_may_only_read_cannot_stop_a_run(world, guarded):
    viewer = Engine(guarded[0].env, [], token="viewer")
    for job_id in ("work", "gone"):
        assert viewer.state(job_id) == "RUNNING"
        for stop in (viewer.cancel, viewer.delete):
            with pytest.raises(exceptions.PermissionDenied):
                stop(job_id)
    assert not world.take("commands")


def test_calls_go_on_with_the_callers_token_quota_project_and_routing(guarded):
    engine, iam = guarded
    iam.headers.clear()
    headers = {"Authorization": "Bearer viewer", "X-Goog-User-Project": "payer"}
    reply = requests.get(f"{engine.env[REST_ENDPOINT]}v1/{PARENT}/jobs/work", headers=headers, timeout=30)
    assert reply.json()["status"]["state"] == "RUNNING"
    (sent,) = iam.headers
    assert (sent["authorization"], sent["x-goog-user-project"]) == ("Bearer viewer", "payer")
    assert sent["x-goog-request-params"] == f"name={PARENT}/jobs/work"


def test_a_token_as_long_as_a_federated_one_is_taken_by_either_protocol(engine):
    token = "t" * 20_000
    Engine(engine.env, [], token=token).create()
    url, headers = f"{engine.env[REST_ENDPOINT]}v1/{PARENT}/jobs/work", {"Authorization": f"Bearer {token}"}
    assert requests.get(url, headers=headers, timeout=30).status_code == 200


def test_rest_calls_that_are_not_understood_pass_through_and_never_to_the_real_batch(world, launch):
    def echo(environ, respond):
        respond("418 Teapot", [("Content-Type", "text/plain")])
        body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        return [f"{environ['RAW_URI']} {environ['HTTP_AUTHORIZATION']} ".encode(), body]

    def post(engine, path):
        url = f"{engine.env[REST_ENDPOINT]}{path}"
        return requests.post(url, '{"novelty": 1}', headers={"Authorization": "Bearer t"}, timeout=30)

    server = loopback.serve_http(echo)
    engine = launch(world, {REST_ENDPOINT: f"http://{server.host}/"})
    for path in (f"v1/{PARENT}/jobs?job_id=new", f"v2/{PARENT}/jobs/work:suspend"):
        reply = post(engine, path)
        assert (reply.status_code, reply.text) == (418, f'/{path} Bearer t {{"novelty": 1}}')
    server.stop()
    assert post(launch(world, {REST_ENDPOINT: ""}), "v2/anything").status_code == 501


def roots_of(engine):
    text = Path(engine.env["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"]).read_text()
    return [f"-----BEGIN{part}".encode() for part in text.split("-----BEGIN")[1:]]


def test_each_launch_has_a_certificate_for_batch_alone_whose_key_is_in_no_file(world, launch):
    engine = launch(world)
    *usual, ours = roots_of(engine)
    assert len(usual) > 100 and ours != roots_of(launch(world))[-1]
    extension = x509.load_pem_x509_certificate(ours).extensions.get_extension_for_class
    assert list(extension(x509.SubjectAlternativeName).value) == [x509.DNSName("batch.googleapis.com")]
    assert not extension(x509.BasicConstraints).value.ca
    folder = Path(engine.env["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"]).parent
    assert folder.stat().st_mode & 0o077 == 0
    assert not any(b"PRIVATE KEY" in file.read_bytes() for file in folder.iterdir())


JAVA = """
import java.net.*; import java.security.*; import javax.net.ssl.*;
class Probe {
    public static void main(String[] arguments) throws Exception {
        var factory = TrustManagerFactory.getInstance("PKIX");
        factory.init((KeyStore) null);
        System.out.println(((X509TrustManager) factory.getTrustManagers()[0]).getAcceptedIssuers().length);
        if (arguments.length == 0) return;
        var proxy = ProxySelector.getDefault().select(new URI("https://batch.googleapis.com")).get(0);
        var address = (InetSocketAddress) proxy.address();
        var plain = new Socket(address.getHostString(), address.getPort());
        plain.getOutputStream().write("CONNECT batch.googleapis.com:443 HTTP/1.1\\r\\n\\r\\n".getBytes());
        plain.getInputStream().readNBytes("HTTP/1.1 200 Connection established\\r\\n\\r\\n".length());
        var sockets = SSLContext.getDefault().getSocketFactory();
        var tls = (SSLSocket) sockets.createSocket(plain, "batch.googleapis.com", 443, true);
        var parameters = tls.getSSLParameters();
        parameters.setEndpointIdentificationAlgorithm("HTTPS");
        parameters.setApplicationProtocols(new String[] {"h2"});
        tls.setSSLParameters(parameters);
        tls.startHandshake();
        System.out.println(tls.getApplicationProtocol());
    }
}
"""


def test_a_jvm_trusts_the_gateway_and_still_its_own_roots(world, launch, tmp_path):
    needs("java")
    (tmp_path / "Probe.java").write_text(JAVA)

    def java(env, *arguments):
        command = [shutil.which("java"), "-XX:TieredStopAtLevel=1", tmp_path / "Probe.java", *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout.split()

    engine = launch(world, {"JAVA_TOOL_OPTIONS": "-Xmx200m -Dhttp.nonProxyHosts=*.googleapis.com", "JAVA_HOME": ""})
    assert java(engine.env, "connect") == [str(int(java(os.environ)[0]) + 1), "h2"]
    assert engine.env["JAVA_TOOL_OPTIONS"].startswith("-Xmx200m") and "https.proxyPort" in engine.env["NXF_OPTS"]


@pytest.mark.parametrize("encryption", [NoEncryption(), BestAvailableEncryption(b"secret")])
def test_the_users_own_roots_are_kept(world, launch, tmp_path, encryption):
    theirs = new_certificate().pem
    (tmp_path / "roots.pem").write_bytes(theirs)
    entry = pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(theirs), b"company")
    (tmp_path / "our roots.p12").write_bytes(pkcs12.serialize_java_truststore([entry], encryption))
    options = f'-Djavax.net.ssl.trustStore="{tmp_path}/our roots.p12" -Djavax.net.ssl.trustStorePassword=secret'
    engine = launch(world, {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(tmp_path / "roots.pem"), "NXF_OPTS": options})
    assert len(roots_of(engine)) == 2 and roots_of(engine)[0].strip() == theirs.strip()
    store = Path(engine.env["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"]).with_name("roots.p12")
    trusted = pkcs12.load_pkcs12(store.read_bytes(), b"changeit").additional_certs
    assert entry.certificate in [each.certificate for each in trusted]


def test_java_options_that_would_override_ours_are_pointed_out():
    warnings = list(bypass_warnings({"JAVA_OPTS": "-Xmx1g"}, ["java", "-Dhttps.proxyHost=proxy", "-jar", "engine.jar"]))
    assert len(warnings) == 1 and "the command sets -Dhttps.proxyHost" in warnings[0]
