"""Real Cromwell, on its stock Batch backend, under `rebatch exec` and a local deployment whose tasks really run."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from rebatch.emulators.batch import docker
from rebatch.emulators.stack import PROJECT, Stack
from tests.cromwell.storage_front import HOST, PASSWORD, ROOTS, storage_proxy
from tests.end_to_end.running import started
from tests.gateway.clients import needs

HERE = Path(__file__).parent
CROMWELL = HERE.parents[1] / ".tools/cromwell/bin/cromwell"
BUCKET = "workflows"
# The stand-ins start `python3` hundreds of times, and the user's own may be a slow shim.
PATH = f"{HERE / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"
# After a task with a checkpointFile, one container runs `kill -TERM -1`. So each must see only its own processes.
OWN_PROCESSES = ("--pid", "--fork", "--kill-child", "--mount-proc")
IN_CONTAINER = ("unshare", "--map-root-user", "--mount", *OWN_PROCESSES, str(HERE / "bin/in-container"))
_OWN_TMP = re.compile(r"/tmp/(?=[0-9a-f-]{36}\.sh)")


@contextmanager
def containers_with_a_disk():
    """The Batch emulator mounts no volumes, so each container is started by a script that mounts Cromwell's."""
    needs("unshare")
    if subprocess.run([*IN_CONTAINER[:-1], "true"]).returncode:
        (pytest.fail if os.environ.get("REBATCH_REQUIRE_TOOLS") else pytest.skip)("no namespaces can be made")
    plain = docker.run

    def run(*args):
        command, variables = plain(*args)
        if command[-1].startswith("printf"):  # half of them only log a line
            return command, variables
        # Cromwell's own containers write their scripts to a /tmp that would be theirs alone.
        return [*IN_CONTAINER, *(_OWN_TMP.sub("./", word) for word in command)], variables

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(docker, "run", run)
        yield


@contextmanager
def deployment(folder, policy=""):
    """Tasks may keep notes for the test in $SHARED, which is `folder`."""
    needs(CROMWELL)
    (folder / "policy.yaml").write_text(policy)
    task_env = {"PATH": PATH, "SHARED": str(folder)}
    with containers_with_a_disk(), Stack(folder / "policy.yaml", task_env=task_env, concurrency=32) as stack:
        stack.cloud.storage.create_bucket(BUCKET)
        yield stack


@contextmanager
def cromwell_run(stack, folder, workflow, *exec_options):
    """Starts `rebatch exec -- cromwell run`. In `folder` it writes cromwell.log, rebatch.log and metadata.json."""
    (folder / "options.json").write_text(json.dumps({"workflow_failure_mode": "ContinueWhilePossible"}))
    command = (CROMWELL, "run", HERE / workflow, "-o", folder / "options.json", "-m", folder / "metadata.json")
    with (
        storage_proxy(stack.cloud.storage, folder / "classpath") as proxy,
        (folder / "cromwell.log").open("w") as out,
        (folder / "rebatch.log").open("w") as err,
    ):
        env = java_environment(folder, proxy, "JAVA_TOOL_OPTIONS", f"-Dconfig.file={HERE / 'cromwell.conf'}")
        arguments = ("exec", *exec_options, "--", *command)
        with started(folder / "home", *arguments, env=env, stdout=out, stderr=err) as process:
            yield process
        assert proxy.refused == []


def java_environment(folder, proxy, variable, *options):
    """The variables of a JVM that can reach only `proxy`, whose trust store is in `folder`/classpath."""
    (folder / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    java = [
        *options,
        f"-Xbootclasspath/a:{folder / 'classpath'}",
        f"-Djavax.net.ssl.trustStore={folder / 'classpath' / ROOTS} -Djavax.net.ssl.trustStorePassword={PASSWORD}",
        f"-Djdk.net.hosts.file={folder / 'hosts'}",  # so that it can look up no other name
        f"-Djava.io.tmpdir={folder}",
        *(f"-D{kind}.proxyHost=127.0.0.1 -D{kind}.proxyPort={proxy.port}" for kind in ("http", "https")),
        # These only save CPU in so short a life.
        "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:MetaspaceSize=256m",
        "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
    ]
    return dict.fromkeys(("grpc_proxy", "https_proxy", "HTTPS_PROXY", "http_proxy", "JAVA_HOME"), "") | {
        "PATH": PATH,
        variable: " ".join(java),
        "GOOGLE_APPLICATION_CREDENTIALS": str(made_up_key(folder)),
        "GOOGLE_CLOUD_PROJECT": PROJECT,
        "NO_GCE_CHECK": "true",
    }


def made_up_key(folder):
    key = rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    account = {
        "type": "service_account",
        "project_id": PROJECT,
        "client_id": "1",
        "client_email": f"cromwell@{PROJECT}.iam.gserviceaccount.com",
        "private_key_id": "1",
        "private_key": key.decode(),
        "token_uri": f"https://{HOST}/token",
    }
    (folder / "key.json").write_text(json.dumps(account))
    return folder / "key.json"
