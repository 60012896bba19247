"""From the start of a function's process to its answer to a first request that does its real work."""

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
from typing import NamedTuple

import psutil

from infra.benchmarks.figures import Baseline, Figure, Result, Target, require
from infra.benchmarks.instance import peak_mb
from infra.benchmarks.rig import DAY, HOUR, KILLED, MINUTE, Push, Rig, announcing, is_retry, job_spec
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
LAST_CALL = {
    "on_event": ("Pub/Sub", "Publish"),
    "resubmit": ("Batch", "CreateJob"),
    "on_command": ("Pub/Sub", "Publish"),
    "sweep": ("Batch", "ListJobs"),
}
"""What shows that each function did its work."""


class Start(NamedTuple):
    seconds: float
    mb: float


def run(quick: bool) -> Result:
    figures = []
    with Rig(start=time.time() - HOUR) as rig, TemporaryDirectory() as bytecode:
        env = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        rounds = [{name: _pair(rig, name, env) for name in LAST_CALL} for _ in range(2 if quick else 16)]
    for name in LAST_CALL:
        ours, bare = zip(*(each[name] for each in rounds[1:]), strict=True)  # the first round compiles the bytecode
        seconds, bare_seconds = (median(start.seconds for start in side) for side in (ours, bare))
        mb, bare_mb = (max(start.mb for start in side) for side in (ours, bare))
        figures += [
            Figure(
                f"Cold start of `{name}`",
                seconds,
                "s",
                Baseline("imports alone", bare_seconds),
                Target("times", 1.25),
                detail=name != "on_event",
            ),
            Figure(
                f"Peak memory of `{name}`",
                mb,
                "MB",
                Baseline("imports alone", bare_mb),
                Target("under", 150),
                detail=True,
            ),
        ]
    return Result(figures=figures)


def request_for(rig: Rig, function: str) -> Push:
    """Makes work for the function: a job that ran out of memory, its retry, a failed run to replay, or a due run."""
    rig.batch.script = lambda job, index: TaskEnd(1 if function == "on_command" else KILLED, 1)
    rig.batch.queue = lambda job: Wait(DAY if is_retry(job) else 0)
    job = rig.submit(f"job-{len(rig.batch.jobs())}", job_spec())
    rig.advance(MINUTE if function == "on_command" else 1)  # a bug is given up only once its log has had time to arrive
    (failure,) = announcing("FAILED", rig.take("events"))
    if function == "on_event":
        return failure
    rig.take("resubmit")
    rig.push("events", failure)
    if function == "on_command":
        rig.advance(1)
        rig.cloud.pubsub.publish(rig.settings.topic("commands"), job.uid.encode(), {})
        return rig.take("commands")[0]
    return rig.take("resubmit")[0] if function == "resubmit" else {}


def _pair(rig: Rig, function: str, env: Mapping[str, str]) -> tuple[Start, Start]:
    """The function's start, and that of a process which imports the clients of the services that it called."""
    body = request_for(rig, function)
    with rig.counting() as calls:
        ours = _serve(function, body, env)
    require(calls[LAST_CALL[function]], f"{function} answered without doing its work")
    return ours, _import(sorted({CLIENTS[service] for service, _ in calls}), env)


def _serve(name: str, body: Push, env: Mapping[str, str]) -> Start:
    with TemporaryDirectory() as directory, ExitStack() as running:
        function = Function(name, env, Path(directory), lambda line: None)
        running.callback(function.kill)
        began = time.perf_counter()
        function.start()
        while not (status := _post(function.port, body)):
            require(time.perf_counter() < began + START_S, f"{name} did not start")
            time.sleep(0.005)
        seconds = time.perf_counter() - began
        require(status < 300, f"{name} answered {status}")
        return Start(seconds, _server_mb(function.port))


def _server_mb(port: int) -> float:
    """The server's peak, plus what the worker that it forked does not share with it."""
    (server,) = (child for child in psutil.Process().children() if f"--port={port}" in child.cmdline())
    return peak_mb(server.pid) + sum(worker.memory_full_info().uss for worker in server.children()) / 1e6


def _import(clients: list[str], env: Mapping[str, str]) -> Start:
    program = f"import sys, functions_framework, {', '.join(clients)}; print(flush=True); sys.stdin.read()"
    began = time.perf_counter()
    with Popen([sys.executable, "-P", "-c", program], env=env, stdin=PIPE, stdout=PIPE) as bare:
        require(bare.stdout and bare.stdout.readline(), f"{clients} could not be imported")
        return Start(time.perf_counter() - began, peak_mb(bare.pid))


def _post(port: int, body: Push) -> int | None:
    """The status, or None while nothing listens."""
    with suppress(ConnectionRefusedError), closing(HTTPConnection(LOOPBACK, port, timeout=START_S)) as connection:
        connection.request("POST", "/", json.dumps(body), {"Content-Type": "application/json"})
        return connection.getresponse().status
    return None
