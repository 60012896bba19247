"""Jobs with fields that only Batch's v1alpha API has."""

import pytest
from google.api_core import exceptions
from google.cloud import batch_v1, batch_v1alpha

from rebatch.cloud.calls import grpc_client
from rebatch.cloud.errors import CloudError, Denied
from rebatch.core.job import v1alpha
from rebatch.core.job.v1alpha import flexible_machine_types
from rebatch.core.job.view import Job
from rebatch.core.model.job import JobName
from rebatch.emulators.batch import TaskEnd
from tests.world import DAY, HOUR, MINUTE, PROJECT, REGION, job, memory_mib, try_number

WORK = JobName(REGION, "work")


def unsupervised(**options):
    return job(**options) | {"notifications": []}


def after(spec, **prerequisites):
    return spec | {"dependencies": [{"items": prerequisites}]}


def flexible(*machine_types, **options):
    spec = job(machine="", **options)
    selections = {f"choice-{n}": {"machineTypes": [name], "rank": n} for n, name in enumerate(machine_types, 1)}
    spec["allocationPolicy"]["instanceFlexibilityPolicy"] = {"instanceSelections": selections}
    return spec


def states(world):
    return [each["status"]["state"] for each in world.jobs()]


def test_the_list_of_v1alpha_fields_is_complete_and_the_rest_is_the_same_on_the_wire():
    def extra(old, new, path):
        assert set(old.fields_by_name) <= set(new.fields_by_name)
        for field in new.fields:
            if not (same := old.fields_by_name.get(field.name)):
                assert field.number not in old.fields_by_number
                yield path + field.json_name
                continue
            assert (same.number, same.type) == (field.number, field.type)
            if field.message_type:
                yield from extra(same.message_type, field.message_type, f"{path}{field.json_name}.")

    found = extra(batch_v1.Job.pb().DESCRIPTOR, batch_v1alpha.Job.pb().DESCRIPTOR, "")
    assert {path for path in found if not path.startswith("status.")} <= set(v1alpha.FIELDS)


@pytest.mark.parametrize(
    ("required", "exit_code", "end"),
    [("SUCCEEDED", 0, "SUCCEEDED"), ("SUCCEEDED", 1, "FAILED"), ("FAILED", 0, "FAILED"), ("FINISHED", 1, "SUCCEEDED")],
)
def test_a_job_waits_in_silence_for_its_prerequisite(world, required, exit_code, end):
    world.batch.script = lambda batch_job, _: TaskEnd(exit_code * batch_job.name.endswith("first"), HOUR)
    world.submit(unsupervised(), "first")
    world.deployment.batch.create(WORK, Job(after(unsupervised(), first=required)), "")
    world.wait(HOUR / 2, sweep_every=DAY)
    waiting = world.deployment.batch.get(WORK)
    assert waiting.json["status"]["state"] == "QUEUED" and "statusEvents" not in waiting.json["status"]
    assert waiting.prerequisites == {"first": required} and waiting.may_be_waiting
    world.wait(2 * HOUR, sweep_every=DAY)
    assert states(world)[1] == end
    assert len(world.batch.executions) == (2 if end == "SUCCEEDED" else 1)
    assert world.deployment.batch.get(WORK).may_be_waiting == (end == "FAILED")


def test_a_prerequisite_must_exist(world):
    with pytest.raises(Denied, match="'first' is not a job"):
        world.deployment.batch.create(WORK, Job(after(job(), first="SUCCEEDED")), "")


def test_v1_hides_the_fields(world):
    world.submit(job(), "first")
    world.submit(after(flexible("n2-standard-2"), first="SUCCEEDED"))
    client = grpc_client(batch_v1.BatchServiceClient, "Batch", world.settings)
    seen = batch_v1alpha.Job.deserialize(batch_v1.Job.serialize(client.get_job(name=WORK.path(PROJECT))))
    assert seen.uid and not seen.dependencies and not seen.allocation_policy.instance_flexibility_policy

    rest = world.batch.rest_app().test_client()
    assert "dependencies" not in rest.get(f"/v1/{WORK.path(PROJECT)}").json
    assert rest.get(f"/v1alpha/{WORK.path(PROJECT)}").json["dependencies"] == [{"items": {"first": "SUCCEEDED"}}]


def test_a_job_is_read_in_one_call_and_through_v1_if_need_be(world):
    world.submit(job())
    batch = world.deployment.batch
    assert not batch.get(WORK).may_have_prerequisites
    assert world.batch.faults.calls["GetJob"] == 1
    for error in (exceptions.NotFound, exceptions.PermissionDenied, exceptions.InternalServerError):
        world.batch.faults.fail("GetJob", error("v1alpha"))
        assert batch.get(WORK).through_v1
    world.batch.serves_v1alpha = False
    assert [each.through_v1 for each in (batch.get(WORK), *batch.newest(REGION))] == [True] * 2
    assert batch.get(JobName(REGION, "other")) is None


def test_a_new_job_is_never_created_without_its_fields(world):
    world.batch.serves_v1alpha = False
    with pytest.raises(CloudError):
        world.deployment.batch.create(WORK, Job(flexible("n2-standard-2")), "")
    assert not world.jobs()


def test_a_retry_keeps_its_flexibility(world):
    world.batch.script = lambda batch_job, position: TaskEnd(50001 * (try_number(batch_job) == position == 1))
    world.submit(flexible("n2-standard-2", "n2d-standard-2", tasks=3, spot=True))
    world.wait(20 * MINUTE)
    first, retry = (each["allocationPolicy"] for each in world.jobs())
    assert retry["instanceFlexibilityPolicy"] == first["instanceFlexibilityPolicy"]
    assert retry["instances"] == first["instances"]
    assert world.run().state == "succeeded"


def test_a_retry_keeps_only_the_machines_that_have_the_memory(world):
    world.batch.script = lambda batch_job, _: TaskEnd(137 * (memory_mib(batch_job) < 20_000))
    world.submit(flexible("n2-standard-2", "n2d-highmem-2", memory=8192))
    world.wait(30 * MINUTE)
    listed = [flexible_machine_types(each) for each in world.jobs()]
    assert listed == [["n2-standard-2", "n2d-highmem-2"], ["n2d-highmem-2"], ["n2-highmem-4", "n2d-highmem-4"]]
    assert world.run().state == "succeeded"


@pytest.mark.parametrize("out_from", ["the start", "the retry"])
def test_retries_go_on_without_v1alpha(world, out_from):
    world.batch.script = lambda batch_job, _: TaskEnd(50001 * (try_number(batch_job) == 1))
    world.batch.serves_v1alpha = out_from != "the start"
    world.cloud.storage.faults.hook = lambda *_: setattr(world.batch, "serves_v1alpha", False)
    world.submit(flexible("n2-standard-2", spot=True))
    world.wait(20 * MINUTE)
    assert states(world) == ["FAILED", "SUCCEEDED"]
