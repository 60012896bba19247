"""REBATCH_MEMORY_MIB and REBATCH_CPUS: a task's request, or its share of a machine that its job names instead."""

import pytest

from tests.core.specs import retried, spec, variables
from tests.core.test_first_job import prepared
from tests.service.test_v1alpha import flexible

LARGE = {"machineType": "n2-standard-32"}


def asking(policy=LARGE, **request):
    return spec(policy=policy, task={"computeResource": request})


def told(job):
    return int(variables(job)["REBATCH_MEMORY_MIB"]), int(variables(job)["REBATCH_CPUS"])


JOBS = {
    "only a machine": (spec(policy=LARGE), (131072, 32)),
    "defaults that Batch echoed": (asking(cpuMilli="2000", memoryMib="2000") | {"uid": "j-1"}, (131072, 32)),
    "a shared machine": (spec(count=8, policy=LARGE, group={"taskCountPerNode": "4"}), (32768, 8)),
    "a machine that Batch packs": (spec(count=100, policy=LARGE), (8192, 2)),
    "a request": (asking(cpuMilli="2000", memoryMib="8000"), (8000, 2)),
    "only vCPUs": (asking(cpuMilli="4000"), (131072, 4)),
    "a part of a vCPU": (asking(None, cpuMilli="500", memoryMib="512"), (512, 1)),
    "no machine": (spec(), (2000, 2)),
}


@pytest.mark.parametrize(("job", "expected"), JOBS.values(), ids=JOBS)
def test_a_task_is_told_what_it_has(job, expected):
    first = prepared(job).job
    assert [told(each) for each in (first, retried(job), retried(first))] == [expected] * 3


def test_a_retry_is_told_of_its_own_machine():
    assert told(retried(spec(count=100, policy=LARGE), [7])) == (131072, 32)
    assert told(retried(spec(policy=LARGE), machine_type="n2-highmem-48", memory_mib=300_000)) == (300_000, 48)


def test_of_a_list_of_machines_the_smallest_counts():
    job = flexible("n2-standard-8", "n2-standard-4")
    del job["taskGroups"][0]["taskSpec"]["computeResource"]
    assert told(retried(job)) == (16384, 4)
