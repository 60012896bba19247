from copy import deepcopy

import pytest
from msgspec.structs import asdict

from rebatch.core.build.cleaning import clean
from rebatch.core.build.traits import traits_of
from rebatch.core.job.fields import MAX_JOB_BYTES, bytes_of
from rebatch.core.job.shapes import shape_of
from rebatch.core.job.view import Job
from rebatch.core.model.shape import Disk, RetryRequest, Shape, Traits
from tests.core.specs import container, located, ran_on, retried, script, spec

N2 = {"machineType": "n2-standard-16"}
IOWA = ["regions/us-central1", *(f"zones/us-central1-{letter}" for letter in "abcf")]
DISKS = [{"deviceName": "a", "newDisk": {"sizeGb": "50"}}, {"deviceName": "b", "newDisk": {"type": "local-ssd"}}]

SHAPES = {
    "region by name": (spec(name="projects/1/locations/us-east5/jobs/j"), {"region": "us-east5"}),
    "region by zone": (spec(allocation=located("zones/us-east5-a")), {"region": "us-east5", "zones": ("us-east5-a",)}),
    "whole region echoed": (spec(allocation=located(*IOWA)), {"zones": ()}),
    "one zone echoed": (spec(allocation=located(*IOWA[:2])), {"zones": ("us-central1-a",)}),
    "Batch's choice": (spec(count=9, status=ran_on("e2-standard-8")), {"machine_type": "", "tasks_per_vm": 4}),
    "packed by vCPUs": (spec(count=99, policy=N2), {"tasks_per_vm": 8}),
    "packed as told": (spec(count=99, policy=N2, group={"taskCountPerNode": "3"}), {"tasks_per_vm": 3}),
    "packed as seen": (spec(count=99, policy=N2, status=ran_on("", taskPack="2")), {"tasks_per_vm": 2}),
    "few tasks": (spec(count=3, policy=N2), {"tasks_per_vm": 3}),
    "few at once": (spec(count=99, policy=N2, group={"parallelism": "2"}), {"tasks_per_vm": 2}),
    "twenty at most": (spec(count=99, policy=N2, task={"computeResource": {"cpuMilli": 100}}), {"tasks_per_vm": 20}),
    "no spec": ({"status": ran_on("e2-standard-8", taskPack="4")}, {"tasks_per_vm": 4}),
    "boot disk by formula": (
        spec(count=4, policy=N2, task={"computeResource": {"bootDiskMib": "10240"}}),
        {"boot_disk_gb": 50},
    ),
    "boot disk as seen": (spec(status=ran_on("", bootDisk={"sizeGb": "41"})), {"boot_disk_gb": 41}),
    "disks": (spec(policy={"disks": DISKS}), {"disks": (Disk("a", "pd-standard", 50), Disk("b", "local-ssd", 375))}),
    "no GPU": (spec(policy={"accelerators": [{"type": "nvidia-l4"}]}), {"gpus": 0, "gpu_type": ""}),
    "own GPUs": (spec(policy={"machineType": "g2-standard-24"}), {"gpus": 2, "gpu_type": "nvidia-l4"}),
    "times": (
        spec(script(), script(timeout="1.5s"), task={"maxRunDuration": "60s"}),
        {"time_limit_s": 60, "timeouts_s": (0, 2)},
    ),
    "a template on Spot": (
        spec(allocation={"instances": [{"instanceTemplate": "t"}]}, status=ran_on("", provisioningModel="SPOT")),
        {"template": "t", "provisioning": "SPOT"},
    ),
}


def lifecycle(action):
    return {"maxRetryCount": 3, "lifecyclePolicies": [{"action": action, "actionCondition": {"exitCodes": [7]}}]}


TRAITS = {
    "array": (spec(count=9000), {"task_count": 9000, "parallelism": 5000, "why_indivisible": ""}),
    "no spec": ({"status": {"taskGroups": {"group0": {"counts": {"FAILED": "2", "RUNNING": "3"}}}}}, {"task_count": 5}),
    "environments": (spec(count=0, group={"taskEnvironments": [{}] * 3}), {"task_count": 3, "tasks_per_retry": 200}),
    "in order": (spec(count=5, group={"schedulingPolicy": "IN_ORDER"}), {"in_order": True, "parallelism": 1}),
    "barrier": (spec({"barrier": {}}, count=2), {"gang": True}),
    "hosts file": (spec(count=2, group={"requireHostsFile": True}), {"gang": True}),
    "account": (spec(allocation={"serviceAccount": {"email": "a@b"}}), {"service_account": "a@b"}),
    "existing disk": (spec(policy={"disks": [{"existingDisk": "d"}]}), {"why_pinned": "it mounts an existing disk"}),
    "reservation": (spec(policy={"reservation": "r"}), {"why_pinned": "it uses a reservation"}),
    "no reservation": (spec(policy={"reservation": "NO_RESERVATION"}), {"why_pinned": ""}),
    "one task": (spec(container(entrypoint=None)), {"why_indivisible": ""}),
    "reindexes": (
        spec(script("#" * 999_000), count=2, variables={"REBATCH_REINDEX": "program"}),
        {"why_indivisible": ""},
    ),
    "retry some": (
        spec(task=lifecycle("RETRY_TASK")),
        {"retry_request": RetryRequest(3, only=(7,)), "retries_natively": True},
    ),
    "fail some": (spec(task=lifecycle("FAIL_TASK")), {"retry_request": RetryRequest(3, never=(7,))}),
    "carried": (
        spec(variables={"REBATCH_RETRIES": '{"count":2}'}),
        {"retry_request": RetryRequest(2), "retries_natively": False},
    ),
    "damaged": (spec(variables={"REBATCH_RETRIES": "lots"}), {"retry_request": RetryRequest()}),
    "images": (spec(container("a"), container("a"), container("b")), {"image_count": 2}),
}


def test_an_empty_job_has_batchs_defaults():
    assert shape_of({}) == Shape(cpu_milli=2000, memory_mib=2000, region="us-central1")
    assert shape_of({}, region="us-east5").region == "us-east5"
    assert (traits_of(Job({})), clean(Job({})), Job({}).memory_had_mib) == (Traits(), {}, 2000)


@pytest.mark.parametrize(("job", "fields"), SHAPES.values(), ids=SHAPES)
def test_shapes(job, fields):
    assert fields.items() <= asdict(shape_of(job)).items()


@pytest.mark.parametrize(("job", "fields"), TRAITS.values(), ids=TRAITS)
def test_traits(job, fields):
    assert fields.items() <= asdict(traits_of(Job(job))).items()


@pytest.mark.parametrize(
    ("job", "mib"),
    [(spec(policy=N2), 65536), (spec(count=99, policy=N2), 8192), (spec(status=ran_on("e2-highcpu-2")), 2048)],
)
def test_memory_that_a_task_had(job, mib):
    assert Job(job).memory_had_mib == mib


def test_the_largest_partial_retry_fits_batchs_limit():
    job = spec(script("é" * 480_000), count=100_000)
    most = traits_of(Job(job)).tasks_per_retry
    assert 0 < most < 10_000
    retry = retried(job, range(100_000 - most, 100_000), times_run=[10 + each % 2 for each in range(most)])
    assert MAX_JOB_BYTES - 5000 < bytes_of(retry) <= MAX_JOB_BYTES


def test_large_task_environments_limit_a_retry():
    job = spec(count=100, group={"taskEnvironments": [{"variables": {"A": "x" * 9_960}} for _ in range(100)]})
    assert traits_of(Job(job)).tasks_per_retry == 99


def test_cleaning_removes_what_batch_filled_in():
    account = {"serviceAccount": {"email": "a@b"}}
    echoed = spec(
        count=4,
        group={"name": "group0", "parallelism": "4"},
        allocation=located(*IOWA) | account | {"labels": {"batch-job-id": "j"}},
        labels={"batch-job-id": "j", "step": "align"},
        **dict.fromkeys(("name", "uid", "createTime", "updateTime"), "x"),
        status=ran_on("e2-standard-2"),
    )
    before = deepcopy(echoed)
    assert clean(Job(echoed)) == spec(count=4, allocation=located(IOWA[0]) | account, labels={"step": "align"})
    assert echoed == before


def test_cleaning_keeps_a_zone_excluded():
    assert clean(Job(spec(allocation=located(*IOWA[:4])))) == spec(allocation=located(*IOWA[1:4]))


def test_room_is_kept_for_an_entrypoint_that_a_retry_must_take_from_its_image():
    def room(entrypoint):
        job = spec(container(entrypoint=entrypoint), count=5000, variables={"DATA": "x" * 975_000})
        return traits_of(Job(job)).tasks_per_retry

    assert room("") + 900 < room("bwa")
