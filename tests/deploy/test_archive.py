"""The archive that Terraform builds, run as Cloud Run would run it: with requirements.txt, and nothing else."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from zipfile import ZipFile

import pytest

from rebatch.cloud.batch import from_json
from rebatch.cloud.settings import Settings
from rebatch.core.policy import Policy
from rebatch.emulators.batch import TaskEnd
from rebatch.emulators.cloud import LocalCloud
from rebatch.emulators.provision import provision
from rebatch.service.client.dead_letters import PUSHED
from rebatch.service.deployment import Deployment
from tests.deploy.plans import tool
from tests.deploy.scenarios import planned_job
from tests.world import PROJECT, REGION, memory_mib, try_number

pytestmark = pytest.mark.xdist_group("terraform")

PATIENCE_S = 180


@pytest.fixture
def python():
    return tool("functions/bin/python", "make that venv, with `pip install --require-hashes -r requirements.txt`")


@pytest.fixture
def workspace(plan, tmp_path):
    with ZipFile(plan.archive) as archive:
        archive.extractall(tmp_path / "workspace")
    return tmp_path / "workspace"


def test_it_holds_the_policy_and_all_of_the_package_that_is_not_for_people(plan):
    package = plan.repository / "shared/rebatch"
    left_out = {"__main__.py", "airflow.py", "api.py", "cli", "console", "emulators", "gateway", "py.typed", "testing"}
    expected = {
        "main.py": plan.repository / "functions/main.py",
        "requirements.txt": plan.repository / "requirements.txt",
        "policy.yaml": plan.folder / "policy.yaml",
    } | {
        path.relative_to(package.parent).as_posix(): path
        for path in package.rglob("*.*")
        if path.suffix not in (".pyc", ".md") and path.relative_to(package).parts[0] not in left_out
    }
    with ZipFile(plan.archive) as archive:
        assert set(archive.namelist()) == set(expected)
        assert [name for name, path in expected.items() if archive.read(name) != path.read_bytes()] == []


def test_the_environment_has_no_rebatch_of_its_own(python, tmp_path):
    tried = subprocess.run([python, "-c", "import rebatch"], cwd=tmp_path, env={}, capture_output=True, text=True)
    assert "No module named 'rebatch'" in tried.stderr


def test_it_takes_a_failure_through_to_its_retry(plan, python, workspace, monkeypatch):
    with ExitStack() as running:
        cloud = running.enter_context(LocalCloud())
        cloud.batch.script = lambda job, index: TaskEnd(137 if try_number(job) == 1 else 0, seconds=0.1)
        env = {name: cloud.env | each["environment_variables"] for name, each in plan.functions.items()}
        ports = {name: running.enter_context(serving(python, workspace, name, env[name])) for name in env}
        for name, value in cloud.env.items():
            monkeypatch.setenv(name, value)
        settings = Settings.from_env(env["sweep"])
        deployment = Deployment.connect(settings, Policy())
        provision(settings, cloud.storage, {topic: f"http://127.0.0.1:{ports[to]}/" for topic, to in PUSHED.items()})

        def until(condition):
            deadline = time.monotonic() + PATIENCE_S
            while not condition():
                assert time.monotonic() < deadline, [path.read_text() for path in workspace.parent.glob("*.log")]
                cloud.batch.advance()
                time.sleep(0.1)

        until(lambda: all(answers(port) for port in ports.values()))
        assert status(ports["sweep"], "POST", "/") == 204
        assert deployment.records.heartbeat().policy == (plan.folder / "policy.yaml").read_text("utf-8")

        run_id = cloud.batch.create(f"projects/{PROJECT}/locations/{REGION}", "work", from_json(planned_job(plan))).uid
        until(lambda: (entry := deployment.ledger.get(run_id)) and entry.run.state == "succeeded")
        assert [memory_mib(job) for job in cloud.batch.jobs()] == [4096, 8192]

        replay = {"action": "replay", "run": "work", "indices": "0"}
        cloud.pubsub.publish(settings.topic("commands"), json.dumps(replay).encode(), {})
        until(lambda: len(cloud.batch.jobs()) == 3)

    logged = (workspace.parent / "on_event.log").read_text().splitlines()
    (failure,) = (json.loads(line) for line in logged if '"event": "failure"' in line and '"retry"' in line)
    assert (failure["cause"], failure["tasks"]) == ("out_of_memory", 1)


def test_a_bad_policy_stops_a_function_from_starting(plan, python, workspace):
    (workspace / "policy.yaml").write_text("version: 1\ndefualts: {}\n")
    variables = plan.functions["sweep"]["environment_variables"]
    tried = subprocess.run([python, "-c", "import main"], cwd=workspace, env=variables, capture_output=True, text=True)
    assert tried.returncode != 0
    assert "defualts" in tried.stderr


@contextmanager
def serving(python, workspace, entry_point, variables):
    """Gives the function's port. Google sets LOG_EXECUTION_ID, with which the framework rewrites each log line."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    home = workspace.parent / entry_point
    home.mkdir()
    env = variables | {"FUNCTION_TARGET": entry_point, "PORT": str(port), "LOG_EXECUTION_ID": "true", "HOME": str(home)}
    command = [python, "-m", "functions_framework", "--host=127.0.0.1"]
    with (
        home.with_suffix(".log").open("w") as log,
        subprocess.Popen(command, cwd=workspace, env=env, stdout=log, stderr=log, process_group=0) as process,
    ):
        try:
            yield port
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def status(port, method, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        connection.request(method, path)
        return connection.getresponse().status


def answers(port):
    with suppress(ConnectionError):
        return status(port, "GET", "/robots.txt")
    return False
