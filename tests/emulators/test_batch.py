"""The scripted Batch emulator, through the official client."""

import math
import re
import uuid
from collections import Counter
from types import SimpleNamespace

import grpc
import pytest
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import batch_v1

from rebatch.cloud import loopback
from rebatch.emulators.batch import Batch, TaskEnd, Unknowns, Wait

PARENT = "projects/lab/locations/us-central1"
NUMBERED = "projects/123456789012/locations/us-central1"
TOPIC = "projects/lab/topics/events"
START = 1_800_000_000.0
DAY = 86400


def spec(task=None, group=None, **fields):
    task_spec = {"runnables": [{"script": {"text": "true"}}], **(task or {})}
    return batch_v1.Job(task_groups=[{"task_spec": task_spec, **(group or {})}], **fields)


def notify(kind, **state):
    return {"pubsub_topic": TOPIC, "message": {"type_": f"{kind}_STATE_CHANGED", **state}}


def on(machine_type):
    return {"instances": [{"policy": {"machine_type": machine_type}}]}


class World:
    def __init__(self, transport, options):
        self.now = START
        self.messages, self.logs = [], []
        self.batch = Batch(
            clock=lambda: self.now,
            publish=lambda topic, data, attributes: self.messages.append(SimpleNamespace(data=data, **attributes)),
            log=lambda *entry: self.logs.append(entry),
            **options,
        )
        if transport == "grpc":
            self.server = loopback.serve_grpc([self.batch.grpc_handler()])
            kind = batch_v1.BatchServiceClient.get_transport_class("grpc")
            self.client = batch_v1.BatchServiceClient(transport=kind(channel=grpc.insecure_channel(self.server.host)))
        else:
            self.server = loopback.serve_http(self.batch.rest_app())
            self.client = batch_v1.BatchServiceClient(
                transport="rest",
                credentials=AnonymousCredentials(),
                client_options={"api_endpoint": f"http://{self.server.host}"},
            )

    def create(self, job=None, job_id="j", request_id=""):
        return self.client.create_job(
            {"parent": PARENT, "job_id": job_id, "job": job or spec(), "request_id": request_id}
        )

    def run(self, seconds):
        self.now += seconds
        self.batch.advance()

    def job(self):
        return self.client.get_job(name=f"{PARENT}/jobs/j")

    def state(self):
        return self.job().status.state.name

    def events(self):
        return [event.description for event in self.job().status.status_events]

    def tasks(self, **request):
        return list(self.client.list_tasks({"parent": f"{PARENT}/jobs/j/taskGroups/group0", **request}))

    def task_states(self):
        return [task.status.state.name for task in self.tasks()]


@pytest.fixture
def start():
    worlds = []

    def make(transport="grpc", options=None, **unknowns):
        worlds.append(World(transport, {"unknowns": Unknowns(**unknowns), **(options or {})}))
        return worlds[-1]

    yield make
    for world in worlds:
        world.client.transport.close()
        world.server.stop()


@pytest.mark.parametrize("transport", ["grpc", "rest"])
def test_a_failure_reads_as_in_batch(start, transport):
    world = start(transport)
    world.batch.script = lambda job, index: TaskEnd(50001, 30, "one\ntwo") if index == 1 else TaskEnd()
    notifications = [notify("JOB"), notify("TASK", new_task_state="FAILED")]
    job = spec(group={"task_count": 3}, notifications=notifications, logs_policy={"destination": "CLOUD_LOGGING"})
    uid = world.create(job).uid
    world.run(25 * DAY)

    assert world.task_states() == ["SUCCEEDED", "FAILED", "SUCCEEDED"]
    event = world.client.get_task(name=f"{NUMBERED}/jobs/j/taskGroups/group0/tasks/1").status.status_events[-1]
    assert (event.task_execution.exit_code, event.event_time.timestamp()) == (50001, START + 30)
    assert re.fullmatch(
        r"Task state is updated from RUNNING to FAILED on zones/us-central1-a/instances/\d+ "
        r"due to Spot VM preemption with exit code 50001\.",
        event.description,
    )
    assert world.events()[-1] == (
        f"Job state is set from RUNNING to FAILED for job {NUMBERED}/jobs/j.Job failed due to task failure. "
        f'Specifically, task with index 1 failed due to the following task event: "{event.description}"'
    )
    assert dict(world.job().status.task_groups["group0"].counts) == {"SUCCEEDED": 2, "FAILED": 1}
    scheduled, running, task, failed = world.messages
    assert (scheduled.NewJobState, running.NewJobState, failed.NewJobState) == ("SCHEDULED", "RUNNING", "FAILED")
    assert (failed.JobName, failed.JobUID, failed.Region) == (f"{NUMBERED}/jobs/j", uid, "us-central1")
    assert failed.data.startswith(f"Job state was updated: jobName={NUMBERED}/jobs/j, jobUID={uid}, ".encode())
    assert task.TaskUID == f"{uid}-group0-1"
    assert not hasattr(task, "JobName")
    labels = {"job_uid": uid, "task_id": task.TaskUID}
    assert world.logs == [("lab", "batch_task_logs", labels, "one"), ("lab", "batch_task_logs", labels, "two")]


def test_nothing_is_logged_or_announced_unasked(start):
    world = start()
    world.batch.script = lambda job, index: TaskEnd(1, log="text")
    world.create(spec(notifications=[{"pubsub_topic": TOPIC}]))
    world.run(60)
    assert (world.state(), world.logs, world.messages) == ("FAILED", [], [])


def test_batch_fills_in_defaults_and_refuses_them_back(start):
    world = start()
    world.create(
        spec(group={"task_count": 6000}, allocation_policy={"location": {"allowed_locations": ["zones/us-central1-b"]}})
    )
    world.run(0)
    job = world.job()
    group = job.task_groups[0]
    assert (job.name, group.name) == (f"{PARENT}/jobs/j", f"{NUMBERED}/jobs/j/taskGroups/group0")
    assert (group.parallelism, group.task_spec.compute_resource.memory_mib) == (5000, 2000)
    assert job.allocation_policy.location.allowed_locations == ["regions/us-central1", "zones/us-central1-b"]
    assert job.status.task_groups["group0"].instances[0].machine_type == "e2-highcpu-2"
    with pytest.raises(exceptions.InvalidArgument, match="batch-job-id"):
        world.create(job, "copy")
    assert start(refuse_job_id_label=False, job_id_in_job_labels=True).create(job, "copy").labels == {
        "batch-job-id": "copy"
    }


REFUSALS = {
    "bad id": ("Job_1", spec(), "job_id"),
    "long id": ("j" * 64, spec(), "job_id"),
    "no group": ("j", batch_v1.Job(priority=1), "exactly one"),
    "no runnable": ("j", spec({"runnables": []}), "runnables"),
    "label key": ("j", spec(labels={"Step": "a"}), "key 'Step'"),
    "label value": ("j", spec(labels={"step": "a.b"}), "value 'a.b'"),
    "job labels": ("j", spec(labels={f"k{n}": "" for n in range(64)}), "limit of 63"),
    "VM labels": ("j", spec(allocation_policy={"labels": {f"k{n}": "" for n in range(62)}}), "limit of 61"),
    "region": ("j", spec(allocation_policy={"location": {"allowed_locations": ["zones/us-east1-b"]}}), "same region"),
    "memory": ("j", spec({"compute_resource": {"memory_mib": 8193}}, allocation_policy=on("n2-standard-2")), "satisfy"),
    "vCPUs": ("j", spec({"compute_resource": {"cpu_milli": 5000}}, allocation_policy=on("custom-4-8192")), "satisfy"),
    "size": ("j", spec({"runnables": [{"script": {"text": "#" * 2**20}}]}), "1 MB"),
    "tasks": ("j", spec(group={"task_count": 100_001}), "task_count"),
    "environments differ": ("j", spec(group={"task_count": 3, "task_environments": [{}] * 2}), "must equal"),
    "environments": ("j", spec(group={"task_environments": [{}] * 201}), "limit of 200"),
    "in order": ("j", spec(group={"scheduling_policy": "IN_ORDER", "parallelism": 2}), "IN_ORDER"),
    "retries": ("j", spec({"max_retry_count": 11}), "max_retry_count"),
    "own index": ("j", spec({"environment": {"variables": {"BATCH_TASK_INDEX": "7"}}}), "predefined"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(start, case):
    job_id, job, message = REFUSALS[case]
    world = start(user_task_index="rejected")
    with pytest.raises(exceptions.InvalidArgument, match=message):
        world.create(job, job_id)
    assert world.batch.jobs() == []


def test_limits_are_inclusive_or_off(start):
    job = spec(
        {"compute_resource": {"memory_mib": 8192}},
        {"task_environments": [{}] * 201},
        allocation_policy=on("n2-standard-2"),
    )
    assert start(limit_task_environments=False).create(job).task_groups[0].task_count == 201


def test_a_request_id_lasts_an_hour_and_outlives_its_job(start):
    world, request_id = start(), str(uuid.uuid4())
    world.batch.faults.fail("CreateJob", exceptions.DeadlineExceeded("lost"), after=True)
    with pytest.raises(exceptions.DeadlineExceeded):
        world.create(request_id=request_id)
    uid = world.job().uid
    with pytest.raises(exceptions.AlreadyExists):
        world.create()
    world.batch.delete(f"{PARENT}/jobs/j")
    world.run(3600)
    assert (world.create(request_id=request_id).uid, world.batch.jobs()) == (uid, [])
    world.run(1)
    assert world.create(request_id=request_id).uid != uid


def test_repeats_can_be_refused(start):
    world, request_id = start(repeated_request="already_exists", reuse_deleted_ids=False), str(uuid.uuid4())
    name = world.create(request_id=request_id).name
    with pytest.raises(exceptions.AlreadyExists):
        world.create(request_id=request_id)
    world.batch.delete(name)
    world.run(DAY)
    with pytest.raises(exceptions.AlreadyExists):
        world.create()
    with pytest.raises(exceptions.InvalidArgument, match="UUID"):
        world.create(request_id=str(uuid.UUID(int=0)))


@pytest.mark.parametrize("transport", ["grpc", "rest"])
def test_cancel_and_delete_are_seen_in_progress(start, transport):
    world = start(transport)
    name = world.create(spec(group={"task_count": 2, "parallelism": 1})).name
    world.run(10)
    operation = world.client.cancel_job(name=name)
    assert (world.state(), operation.done()) == ("CANCELLATION_IN_PROGRESS", False)
    world.run(DAY)
    assert operation.result() == batch_v1.CancelJobResponse()
    assert (world.state(), world.task_states()) == ("CANCELLED", ["FAILED", "UNEXECUTED"])
    assert [(run.index, run.end, run.exit_code) for run in world.batch.executions] == [(0, START + 11, None)]

    operation = world.client.delete_job(name=name)
    assert (world.state(), operation.done()) == ("DELETION_IN_PROGRESS", False)
    world.run(1)
    assert operation.done()
    with pytest.raises(exceptions.NotFound):
        world.job()


def test_a_cancel_can_be_silent_and_look_like_a_kill(start):
    world = start(announce_cancelled=False, stopped_exit_code=137, refuse_cancel_of_ended=True)
    name = world.create(spec(notifications=[notify("JOB", new_job_state="CANCELLED")])).name
    world.now += 10
    world.batch.cancel(name)
    world.run(1)
    assert (world.tasks()[0].status.status_events[-1].task_execution.exit_code, world.messages) == (137, [])
    with pytest.raises(exceptions.FailedPrecondition):
        world.client.cancel_job(name=name)


@pytest.mark.parametrize(
    ("unknowns", "states"),
    [
        ({}, ["FAILED", "SUCCEEDED", "SUCCEEDED"]),
        ({"failure_stops_siblings": True}, ["FAILED", "FAILED", "UNEXECUTED"]),
        ({"failure_stops_siblings": True, "stopped_task_state": "RUNNING"}, ["FAILED", "RUNNING", "UNEXECUTED"]),
    ],
)
def test_siblings_of_a_failed_task(start, unknowns, states):
    world = start(**unknowns)
    world.batch.script = lambda job, index: TaskEnd() if index else TaskEnd(1, 5)
    world.create(spec(group={"task_count": 3, "parallelism": 2}))
    world.run(DAY)
    assert (world.state(), world.task_states()) == ("FAILED", states)


@pytest.mark.parametrize(
    ("action", "codes", "ran"),
    [
        (None, [1, 2, 3, 4], [1, 2, 3]),
        ("RETRY_TASK", [50001, 1, 0], [50001, 1]),
        ("RETRY_TASK", [50001, 0], [50001, 0]),
        ("FAIL_TASK", [1, 50001, 0], [1, 50001]),
    ],
)
@pytest.mark.parametrize("announced", [False, True])
def test_native_retries(start, action, codes, ran, announced):
    world, ends = start(announce_native_retries=announced), iter(codes)
    world.batch.script = lambda job, index: TaskEnd(next(ends))
    policies = [{"action": action, "action_condition": {"exit_codes": [50001]}}] if action else []
    task = {"max_retry_count": 2, "lifecycle_policies": policies}
    world.create(spec(task, notifications=[notify("TASK", new_task_state="FAILED")]))
    world.run(DAY)
    failures = [code for code in ran if code]
    assert [run.exit_code for run in world.batch.executions] == ran
    events = world.tasks()[0].status.status_events
    assert [event.task_execution.exit_code for event in events if "task_execution" in event] == failures
    assert len(world.messages) == (len(failures) if announced else bool(ran[-1]))


def test_time_limits_and_preemption(start):
    world, ended = start(events_out_of_order=True), []
    world.batch.script = lambda job, index: TaskEnd(seconds=[10, 500, 500][index], on_end=lambda: ended.append(index))
    name = world.create(spec({"max_run_duration": "100s"}, {"task_count": 3})).name
    world.run(20)
    world.batch.preempt(name, 2)
    assert world.batch.next_event_at() == START + 100
    world.run(DAY)
    assert [(run.end - START, run.exit_code) for run in world.batch.executions] == [(10, 0), (100, 50005), (20, 50001)]
    assert (ended, world.batch.next_event_at()) == ([0], None)
    assert "RUNNING to FAILED" in world.events()[0]


def test_a_job_runs_for_14_days_at_most(start):
    world = start()
    world.batch.script = lambda job, index: TaskEnd(seconds=math.inf)
    world.create()
    world.run(25 * DAY)
    assert (world.state(), world.batch.executions[0].end) == ("FAILED", START + 14 * DAY)


def test_a_lost_task_can_run_until_its_job_ends(start):
    world = start(lost_tasks_run_on=True)
    world.batch.script = lambda job, index: TaskEnd() if index else TaskEnd(50002, 5)
    world.create(spec(group={"task_count": 2}))
    world.run(DAY)
    assert [run.end for run in world.batch.executions] == [START + 60] * 2


@pytest.mark.parametrize(
    ("reason", "text"),
    [
        (None, "maximum queue time"),
        ("stockout", "CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED"),
        ("busy_quota", "due to inadequate quotas"),
        ("zero_quota", "Limit: 0.0 in region us-central1"),
    ],
)
def test_the_queue_ends_after_two_days(start, reason, text):
    world = start()
    world.batch.queue = lambda job: Wait(math.inf, reason)
    world.create(spec(notifications=[notify("JOB", new_job_state="QUEUED")]))
    world.run(25 * DAY)
    assert (world.state(), world.tasks(), world.messages) == ("FAILED", [], [])
    assert world.job().update_time.timestamp() == START + 2 * DAY
    assert any(text in event for event in world.events())


def test_a_stockout_can_outlast_two_days_and_then_pass(start):
    world = start(requeue_resets_queue_limit=True, announce_requeues=True, tasks_while_queued=True)
    world.batch.queue = lambda job: Wait(3 * DAY, "stockout")
    world.create(spec(notifications=[notify("JOB", new_job_state="QUEUED")]))
    world.run(1150)
    assert (world.state(), world.task_states(), len(world.messages)) == ("QUEUED", ["PENDING"], 1)
    assert "from SCHEDULED_PENDING_QUEUED to QUEUED" in world.events()[-1]
    world.run(25 * DAY)
    assert (world.state(), world.batch.executions[0].start) == ("SUCCEEDED", START + 3 * DAY)


def test_a_fatal_provisioning_error_leaves_no_tasks(start):
    world = start(tasks_while_queued=True)
    world.batch.queue = lambda job: Wait(fatal="no network", code="CODE_GCE_RESOURCE_NOT_FOUND")
    name = world.create().name
    world.run(0)
    assert (world.state(), world.tasks()) == ("FAILED", [])
    assert "non-retryable information Batch Error: code - CODE_GCE_RESOURCE_NOT_FOUND" in world.events()[1]
    with pytest.raises(exceptions.NotFound):
        world.client.get_task(name=f"{name}/taskGroups/group0/tasks/0")


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("", "abc"),
        ('status.state="SUCCEEDED"', "a"),
        ("labels.step:*", "ab"),
        ("NOT labels.step:*", "c"),
        ("allocationPolicy.labels.batch-job-id=b", "b"),
        ('(labels."step" = "x" OR labels."step" = "y") AND (create_time >= "2027-01-15T08:00:40+00:00")', "b"),
        ("labels.step=x AND labels.step=y OR name:jobs/c", ""),
    ],
)
def test_job_filters(start, text, ids):
    world = start()
    for job_id, labels in [("a", {"step": "x"}), ("b", {"step": "y"}), ("c", {})]:
        world.create(spec(labels=labels), job_id)
        world.run(40 if job_id == "a" else 20)
    assert "".join(job.name[-1] for job in world.client.list_jobs({"parent": PARENT, "filter": text})) == ids


@pytest.mark.parametrize(
    "fields",
    [{"filter": "colour=red"}, {"filter": "(uid=a"}, {"filter": "uid=a)"}, {"order_by": "uid"}, {"page_token": "x"}],
)
def test_bad_list_requests(start, fields):
    with pytest.raises(exceptions.InvalidArgument):
        start().client.list_jobs({"parent": PARENT, **fields})


def test_new_jobs_do_not_shift_pages(start):
    world = start()
    for job_id in "cadbe":
        world.create(job_id=job_id)
    pager = world.client.list_jobs({"parent": PARENT, "order_by": "create_time desc", "page_size": 2})
    world.create(job_id="f")
    assert ["".join(job.name[-1] for job in page.jobs) for page in pager.pages] == ["eb", "da", "c"]


def test_the_largest_array(start):
    world = start()
    world.batch.script = lambda job, index: TaskEnd(137 if index % 40 == 7 else 0)
    world.create(spec(group={"task_count": 100_000}))
    world.run(DAY)
    failed = [int(task.name.rpartition("/")[2]) for task in world.tasks(filter="State=FAILED", page_size=5000)]
    assert failed == list(range(7, 100_000, 40))
    assert world.batch.faults.calls["ListTasks"] == 3
    assert set(Counter(run.start for run in world.batch.executions).values()) == {5000}
