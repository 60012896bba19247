"""How many calls to Batch it takes to list a retried array through the gateway of `rebatch exec`."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import grpc
from google.cloud import batch_v1
from google.cloud.batch_v1.services.batch_service.transports import BatchServiceGrpcTransport

from infra.benchmarks.figures import Baseline, Figure, Result, Target, require
from infra.benchmarks.rig import MINUTE, PARENT, PREEMPTED, Originals, Push, Rig, job_spec, variables_of
from rebatch.emulators.batch import TaskEnd
from rebatch.gateway.launch import gateway
from rebatch.gateway.new_jobs import Shaping
from rebatch.gateway.notices import Notices

BUG = 3
LISTINGS = {1: [(500, ""), (100, ""), (1000, ""), (500, "FAILED")], 3: [(500, "")]}
"""For each number of rounds of retries, the size of a page and the state that is asked for."""
POLICY = "defaults: {breaker: {enabled: false}}"


def run(quick: bool) -> Result:
    sizes = (2000,) if quick else (2000, 20_000)
    return Result(figures=[figure for tasks in sizes for retries in LISTINGS for figure in measure(tasks, retries)])


def measure(tasks: int, retries: int) -> Iterator[Figure]:
    with Rig(POLICY) as rig:
        _retry_an_array(rig, tasks, retries)
        for size, state in LISTINGS[retries]:
            with _client(grpc.insecure_channel(rig.settings.emulator("Batch") or "")) as client:
                _, direct = _list(rig, client, size, "")
            with _behind_gateway(rig) as client:
                states, through = _list(rig, client, size, state)
            wanted = Counter(FAILED=tasks // 10, SUCCEEDED=0 if state else tasks - tasks // 10)
            require(states == wanted, f"the listing should have had {wanted}, not {states}")
            what = f"Calls to list {f'the {state} of ' if state else ''}{tasks:,} tasks, {size:,} a page"
            what += f", after {retries} rounds of retries" if retries > 1 else ""
            yield Figure(what, through, "", Baseline("Batch alone", direct), Target("times", 3))


def _retry_an_array(rig: Rig, tasks: int, retries: int) -> None:
    originals = Originals()

    def script(job: batch_v1.Job, position: int) -> TaskEnd:
        index = originals.index(job, position)
        if int(variables_of(job).get("REBATCH_ATTEMPT", 1)) <= 1 + index % retries:
            return TaskEnd(PREEMPTED, MINUTE)
        return TaskEnd(0 if index % 10 else BUG, MINUTE, log="" if index % 10 else "ValueError: no such sample")

    def last(messages: list[Push]) -> list[Push]:
        return messages[-2:]

    rig.batch.script = script
    uid = rig.submit("array", job_spec(tasks)).uid
    for _ in range(10 * retries):
        rig.advance(30 * MINUTE)
        rig.sweep()
        rig.deliver(last)
        if (entry := rig.observer.ledger.get(uid)) and entry.run.ended_at:
            break
    require(len(rig.batch.jobs()) > retries, f"the array should have had {retries} rounds of retries")


def _list(rig: Rig, client: batch_v1.BatchServiceClient, size: int, state: str) -> tuple[Counter[str], int]:
    """The tasks' states, and how many calls Batch had."""
    group = f"{PARENT}/jobs/array/taskGroups/group0"
    with rig.counting() as calls:
        tasks = client.list_tasks({"parent": group, "page_size": size, "filter": state and f"State={state}"})
        states = Counter(batch_v1.TaskStatus.State(task.status.state).name for task in tasks)
    return states, sum(count for (service, _), count in calls.items() if service == "Batch")


@contextmanager
def _behind_gateway(rig: Rig) -> Iterator[batch_v1.BatchServiceClient]:
    deployment, notices = replace(rig.observer, clock=lambda: rig.now), Notices(lambda _: None)
    with gateway(deployment, Shaping(), notices, program="/bin/sh", env={"PATH": os.defpath}) as env:
        tls = grpc.ssl_channel_credentials(Path(env["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"]).read_bytes())
        channel = grpc.secure_channel("batch.googleapis.com:443", tls, [("grpc.http_proxy", env["grpc_proxy"])])
        with _client(channel) as client:
            yield client


def _client(channel: grpc.Channel) -> batch_v1.BatchServiceClient:
    return batch_v1.BatchServiceClient(transport=BatchServiceGrpcTransport(channel=channel))
