"""A stock Batch client behind a gateway that runs in the test's own process."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from google.cloud import batch_v1

from rebatch.cloud.batch import from_json, to_json
from rebatch.emulators.batch import TaskEnd
from rebatch.gateway.launch import gateway
from rebatch.gateway.new_jobs import Shaping
from rebatch.gateway.notices import Notices
from tests.world import PROJECT, REGION, job, original_index, try_number

PARENT = f"projects/{PROJECT}/locations/{REGION}"
PREEMPTED, KILLED, BUG, FINE = TaskEnd(50001), TaskEnd(137), TaskEnd(3, log="ValueError: no such sample"), TaskEnd()


def needs(tool):
    if not shutil.which(tool):
        (pytest.fail if os.environ.get("REBATCH_REQUIRE_TOOLS") else pytest.skip)(f"{tool} is not installed")


def plain_job(**options):
    """A job that knows nothing of rebatch."""
    return {key: value for key, value in job(**options).items() if key != "notifications"}


def tries(*outcomes, **by_task):
    """A script: how each try of every task ends, or with `t2=[...]` of task 2. Later tries succeed."""

    def script(batch_job, position):
        planned = by_task.get(f"t{original_index(batch_job, position)}", outcomes)
        return [*planned, FINE][min(try_number(batch_job) - 1, len(planned))]

    return script


def channel_to(env, token):
    """What `grpc_proxy` and its roots give a new process. gRPC reads the second variable only once."""
    tls = grpc.ssl_channel_credentials(Path(env["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"]).read_bytes())
    credentials = grpc.composite_channel_credentials(tls, grpc.access_token_call_credentials(token))
    return grpc.secure_channel("batch.googleapis.com:443", credentials, [("grpc.http_proxy", env["grpc_proxy"])])


class Engine:
    def __init__(self, env, told, token="engines-token"):
        self.env, self.told, self.channel = env, told, channel_to(env, token)
        transport = batch_v1.BatchServiceClient.get_transport_class("grpc")(channel=self.channel)
        self.client = batch_v1.BatchServiceClient(transport=transport)

    def create(self, spec=None, job_id="work"):
        return to_json(self.client.create_job(parent=PARENT, job=from_json(spec or plain_job()), job_id=job_id))

    def job(self, job_id="work"):
        return to_json(self.client.get_job(name=f"{PARENT}/jobs/{job_id}", retry=None))

    def state(self, job_id="work"):
        return self.job(job_id)["status"]["state"]

    def listed(self, **request):
        jobs = self.client.list_jobs({"parent": PARENT, **request})
        return {each.name.rpartition("/")[2]: each.status.state.name for each in jobs}

    def task(self, index, job_id="work"):
        return self.client.get_task(name=f"{PARENT}/jobs/{job_id}/taskGroups/group0/tasks/{index}")

    def tasks(self, job_id="work", **request):
        tasks = self.client.list_tasks({"parent": f"{PARENT}/jobs/{job_id}/taskGroups/group0", **request})
        return {int(task.name.rpartition("/")[2]): task for task in tasks}

    def task_states(self, **request):
        return [task.status.state.name for task in self.tasks(**request).values()]

    def cancel(self, job_id="work"):
        return self.client.cancel_job(name=f"{PARENT}/jobs/{job_id}")

    def delete(self, job_id="work"):
        return self.client.delete_job(name=f"{PARENT}/jobs/{job_id}")


def exit_codes(task):
    return [event.task_execution.exit_code for event in task.status.status_events if event.task_execution.exit_code]


@contextmanager
def engine_behind_gateway(deployment, env=None, **shaping):
    told = []
    env = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()} | (env or {})
    with gateway(deployment, Shaping(**shaping), Notices(told.append), program="/bin/sh", env=env) as redirected:
        engine = Engine(redirected, told)
        with engine.channel:
            yield engine
