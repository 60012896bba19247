"""Jobs as people write them: what they name stays, and what they leave out is filled in sensibly."""

import pytest

from rebatch.core.job.shapes import shape_of
from rebatch.core.machines.machine_types import machine
from rebatch.core.model.verdict import Cause, Verdict
from rebatch.core.policy import Policy
from rebatch.core.present.policy_warnings import policy_warnings
from rebatch.core.sizing.changes import changes
from rebatch.core.sizing.first_shape import Learned
from rebatch.core.sizing.remedies import remedy
from tests.core.shapes import profile
from tests.core.specs import instance, retried, spec, task_spec
from tests.core.test_first_job import prepared

OOM = Verdict(Cause.OUT_OF_MEMORY, "exit 137")
T4, L4 = "nvidia-tesla-t4", "nvidia-l4"


def with_gpus(count, model):
    return spec(policy={"accelerators": [{"type": model, "count": str(count)}]})


def after_oom(job, **rules):
    return remedy(shape_of(job), OOM, 1, profile(**rules)).shape


@pytest.mark.parametrize(
    ("name", "asks"), [("e2-micro", {"memoryMib": "1024"}), ("n1-standard-1", {"cpuMilli": "1000"})]
)
def test_a_machine_smaller_than_batchs_default_request_stays(name, asks):
    job = prepared(spec(policy={"machineType": name})).job
    assert (instance(job)["policy"]["machineType"], task_spec(job)["computeResource"]) == (name, asks)


@pytest.mark.parametrize("request_", [{"memoryMib": "65536"}, {}])
def test_a_named_machine_stays_whatever_is_asked_or_learned(request_):
    job = spec(policy={"machineType": "n2-standard-2"}, task={"computeResource": request_})
    job, _, warnings = prepared(job, learned=Learned(more_mib=100_000))
    assert (shape_of(job).machine_type, ["is too small" in each for each in warnings]) == (
        "n2-standard-2",
        [True] * bool(request_),
    )


@pytest.mark.parametrize("policy", [None, {"machineType": "n2-standard-4"}])
@pytest.mark.parametrize(("count", "per_node"), [(3, "3"), (100, "7"), (2, "4")])
def test_task_count_per_node_stays_on_a_first_attempt(policy, count, per_node):
    job = prepared(spec(count=count, group={"taskCountPerNode": per_node}, policy=policy)).job
    assert job["taskGroups"][0]["taskCountPerNode"] == per_node
    assert policy or machine(shape_of(job).machine_type).cpus >= 2 * min(count, int(per_node))


def test_a_gang_that_asked_to_share_a_vm_still_does_with_more_memory():
    assert after_oom(spec(count=3, group={"taskCountPerNode": "3", "requireHostsFile": True})).tasks_per_vm == 3


def test_a_dropped_reservation_is_listed():
    job = spec(policy={"machineType": "g2-standard-8", "reservation": "my-l4s"})
    grown = after_oom(job)
    assert "reservation my-l4s → none" in changes(shape_of(job), grown)
    assert "reservation" not in instance(retried(job, machine_type=grown.machine_type))["policy"]


@pytest.mark.parametrize(
    ("count", "model", "host"), [(1, T4, "n1-standard-4"), (2, T4, "n1-standard-8"), (2, L4, "g2-standard-24")]
)
def test_gpus_with_no_machine_get_a_usable_host(count, model, host):
    assert shape_of(prepared(with_gpus(count, model)).job).machine_type == host


def test_gpus_with_no_machine_grow_from_what_their_host_has():
    assert after_oom(with_gpus(1, L4)).memory_mib == 32 * 1024
    assert after_oom(with_gpus(1, T4)).memory_mib == 15 * 1024


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("defaults: {machines: {gpus: [L4], deny: [g2]}}", "needs g2"),
        ("defaults: {machines: {gpus: [L4]}}\nsites: [{name: a, region: us-east5}]", "no site's region sells"),
        ("defaults: {machines: {gpus: [L4, T4]}, causes: {capacity: {retries: 0}}}", "retries to 1"),
        ("defaults: {machines: {gpus: [L4, T4]}, limits: {queue_time: 1h}}", "lower the patience"),
        ("defaults: {causes: {preempted: {steps: [{machine_type: a3-highgpu-1g, spot: false}]}}}", "does not sell"),
        ("defaults: {causes: {disk_full: {steps: [{instance_template: t, boot_disk: 1TB}]}}}", "never be taken"),
    ],
)
def test_policy_warnings(text, words):
    (warning,) = policy_warnings(Policy.parse(text))
    assert words in warning
