"""Small job specs for the tests of reading and writing them."""

from msgspec.structs import replace

from rebatch.core.build.identity import Identity
from rebatch.core.build.retry_job import retry_job
from rebatch.core.build.sheet_job import add_sheet
from rebatch.core.build.traits import traits_of
from rebatch.core.job.marks import DeploymentId, RetryMark
from rebatch.core.job.shapes import shape_of
from rebatch.core.job.view import Job
from rebatch.core.model.indices import Indices, every

TOPIC = "projects/lab/topics/rebatch-events"
LAB = DeploymentId("rebatch", "lab")
MARK = RetryMark("align-5f2c", 2, "9e1b")


def script(text="true", **fields):
    return {"script": {"text": text}, **fields}


def container(image="bwa:0.7", entrypoint="bwa", **fields):
    return {"container": {"imageUri": image, **({"entrypoint": entrypoint} if entrypoint else {}), **fields}}


def spec(*runnables, count=1, variables=None, task=None, group=None, policy=None, allocation=None, **fields):
    task = {"runnables": list(runnables) or [script()], **(task or {})}
    if variables:
        task["environment"] = {"variables": variables}
    allocation = {**({"instances": [{"policy": policy}]} if policy else {}), **(allocation or {})}
    job = {"taskGroups": [{"taskCount": str(count), "taskSpec": task, **(group or {})}], **fields}
    return job | ({"allocationPolicy": allocation} if allocation else {})


def ran_on(machine_type, **fields):
    return {"taskGroups": {"group0": {"instances": [{"machineType": machine_type, **fields}]}}}


def located(*locations):
    return {"location": {"allowedLocations": list(locations)}}


def retried(job, indices=None, parallelism=5000, times_run=(1,), **changes):
    return retry_job(
        Job(job),
        shape=replace(shape_of(job), **changes),
        indices=every(traits_of(Job(job)).task_count) if indices is None else Indices(indices),
        parallelism=parallelism,
        mark=MARK,
        deployment=LAB,
        task_try=2,
        identity=Identity("align-5f2c-r2", "align", MARK.run, times_run),
    ).json


def with_sheet(job, sheet):
    return Job(job).edited(add_sheet, sheet).json


def task_spec(job):
    return job["taskGroups"][0]["taskSpec"]


def variables(job):
    return task_spec(job)["environment"]["variables"]


def instance(job):
    return job["allocationPolicy"]["instances"][0]
