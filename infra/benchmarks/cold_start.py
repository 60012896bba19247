"""From the start of a function's process to its first answer, for the two functions on the way to a retry."""

import json
import os
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory

from infra.benchmarks.figures import Baseline, Figure, Result, Target, require
from infra.benchmarks.rig import DAY, HOUR, KILLED, Push, Rig, is_retry, job_spec
from rebatch.cloud.loopback import LOOPBACK
from rebatch.emulators.batch import TaskEnd, Wait
from rebatch.emulators.function import START_S, Function

CLIENTS = {
    "Batch": "google.cloud.batch_v1alpha",
    "Firestore": "google.cloud.firestore_v1",
    "Logging": "google.cloud.logging_v2",
    "Pub/Sub": "google.pubsub_v1",
    "Storage": "google.cloud.storage",
}
LAST_CALL = {"on_event": ("Pub/Sub", "Publish"), "resubmit": ("Batch", "CreateJob")}
"""What shows that each function did its work."""


def run(quick: bool) -> Result:
    with Rig(start=time.time() - HOUR) as rig, TemporaryDirectory() as bytecode:
        env = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        rounds = [{name: _pair(rig, name, env) for name in LAST_CALL} for _ in range(2 if quick else 16)]
    figures = []
    for name in LAST_CALL:
        ours, bare = zip(*(each[name] for each in rounds[1:]), strict=True)  # the first round compiles the bytecode
        imports = Baseline("imports alone", median(bare))
        figures.append(Figure(f"Cold start of `{name}`", median(ours), "s", imports, Target("times", 1.25)))
    return Result(figures=figures)


def _request_for(rig: Rig, function: str) -> Push:
    """Makes work for the function: a job that ran out of memory, or its retry."""
    rig.batch.script = lambda job, index: TaskEnd(KILLED, 1)
    rig.batch.queue = lambda job: Wait(DAY if is_retry(job) else 0)
    rig.submit(f"job-{len(rig.batch.jobs())}", job_spec())
    rig.advance(1)
    (failure,) = (body for body in rig.take("events") if body["message"]["attributes"].get("NewJobState") == "FAILED")
    if function == "on_event":
        return failure
    rig.take("resubmit")
    rig.push("events", failure)
    return rig.take("resubmit")[0]


def _pair(rig: Rig, function: str, env: Mapping[str, str]) -> tuple[float, float]:
    """The function's seconds, and those of a process which imports the clients of the services that it called."""
    body = _request_for(rig, function)
    with rig.counting() as calls:
        ours = _serve(function, body, env)
    require(calls[LAST_CALL[function]], f"{function} answered without doing its work")
    return ours, _import(sorted({CLIENTS[service] for service, _ in calls}), env)


def _serve(name: str, body: Push, env: Mapping[str, str]) -> float:
    with TemporaryDirectory() as directory, ExitStack() as running:
        function = Function(name, env, Path(directory), lambda line: None)
        running.callback(function.kill)
        began = time.perf_counter()
        function.start()
        while not (status := _post(function.port, body)):
            require(time.perf_counter() < began + START_S, f"{name} did not start")
            time.sleep(0.005)
        require(status < 300, f"{name} answered {status}")
        return time.perf_counter() - began


def _import(clients: list[str], env: Mapping[str, str]) -> float:
    program = f"import sys, functions_framework, {', '.join(clients)}; print(flush=True); sys.stdin.read()"
    began = time.perf_counter()
    with Popen([sys.executable, "-P", "-c", program], env=env, stdin=PIPE, stdout=PIPE) as bare:
        require(bare.stdout and bare.stdout.readline(), f"{clients} could not be imported")
        return time.perf_counter() - began


def _post(port: int, body: Push) -> int | None:
    """The status, or None while nothing listens."""
    with suppress(ConnectionRefusedError), closing(HTTPConnection(LOOPBACK, port, timeout=START_S)) as connection:
        connection.request("POST", "/", json.dumps(body), {"Content-Type": "application/json"})
        return connection.getresponse().status
    return None
