import json

import pytest
from google.api_core.exceptions import InternalServerError, PermissionDenied

from rebatch.emulators.batch import TaskEnd
from tests.cli.job_parts import instance, task_spec, variables
from tests.cli.on_call import rebatch, rebatch_json, said
from tests.world import HOUR, memory_mib

SITES = """
defaults: {patience: 1h}
sites:
  - {name: hpc, region: us-central1, usual_wait: 14d}
  - {name: ohio, region: us-east5, usual_wait: 30m}
  - {name: oregon, region: us-west1, zones: [us-west1-b], usual_wait: 5m, network: global/networks/west}
"""


def plain(*, cpus=2, memory=4096, tasks=1, vm=None, spec=None, **allocation):
    work = {
        "runnables": [{"script": {"text": "work"}}],
        "computeResource": {"cpuMilli": cpus * 1000, "memoryMib": memory},
    }
    return {
        "taskGroups": [{"taskCount": tasks, "taskSpec": work | (spec or {})}],
        "allocationPolicy": {"instances": [{"policy": vm or {}}], **allocation},
    }


@pytest.fixture
def submit(save):
    def run(spec, *options, policy=None, status=0):
        words = ["submit", save("job.json", spec), *options, *(["--policy", save("p.yaml", policy)] if policy else [])]
        return rebatch(*words, status=status).stderr if status else rebatch_json(*words)

    return run


def test_a_dry_run_needs_no_environment(submit):
    answer = submit(plain(spec={"maxRetryCount": 2}), "--dry-run", policy="version: 1")
    sent = answer["job"]
    assert answer["run"] is None
    assert instance(sent)["policy"]["machineType"] == "n2d-custom-2-4096"
    assert (sent["labels"], sent["logsPolicy"]) == ({"rebatch": "rebatch"}, {"destination": "CLOUD_LOGGING"})
    assert sent["notifications"][0]["pubsubTopic"].endswith("/topics/rebatch-events")
    assert "maxRetryCount" not in task_spec(sent) and any("maxRetryCount" in each for each in answer["changes"])
    again = submit(sent, "--dry-run", policy="version: 1")
    assert (again["job"], again["changes"]) == (sent, [])


def test_a_dry_run_with_a_policy_calls_no_service(submit, world):
    submit(plain(), "--dry-run", policy=SITES.replace("patience: 1h", "learn: {first_attempt: true}"))
    assert not world.batch.faults.calls and not world.cloud.firestore.faults.calls


@pytest.mark.parametrize(
    ("count", "option", "gpus"), [(0, [], 0), (1, [], 1), (1, ["--gpus", "0"], 0), (0, ["--gpus", "1"], 1)]
)
def test_gpus_are_optional(submit, world, count, option, gpus):
    submit(plain(vm={"accelerators": [{"type": "nvidia-tesla-t4", "count": count}]}), *option)
    made = instance(world.jobs()[0])
    assert made["policy"].get("accelerators", []) == [{"type": "nvidia-tesla-t4", "count": "1"}] * gpus
    assert made.get("installGpuDrivers", False) is bool(gpus)


def test_a_cpu_platform_gets_a_machine_that_has_it(submit, world):
    submit(plain(cpus=16, memory=65536, vm={"minCpuPlatform": "Intel Cascade Lake"}))
    assert instance(world.jobs()[0])["policy"]["machineType"] in ("n2-standard-16", "c2-standard-16")


def test_the_deployed_policy_shapes_it_and_its_run_is_known_at_once(submit, make_world):
    world = make_world("defaults: {machines: {allow: [c2d]}}")
    world.sweep()
    world.cloud.publish = lambda *_: None
    answer = submit(plain())
    assert instance(answer["job"])["policy"]["machineType"].startswith("c2d-")
    world.deliver()
    assert world.run(answer["run"]).job.id == answer["job"]["name"].rpartition("/")[2]


def test_a_hint_that_cannot_be_published_stops_nothing(submit, world):
    world.cloud.pubsub.faults.fail("Publish", PermissionDenied("no"), times=5)
    assert submit(plain())["run"] == world.jobs()[0]["uid"]


def test_an_id_makes_it_idempotent(submit, world):
    first, second = submit(plain(), "--id", "work"), submit(plain(), "--id", "work")
    assert (first["run"], first["created"], second["created"]) == (second["run"], True, False)
    assert "Already submitted" in said(rebatch("submit", "job.json", "--id", "work"))
    assert "a different job" in submit(plain(memory=8192), "--id", "work", status=2)
    assert len(world.jobs()) == 1
    assert submit(plain())["run"] != submit(plain())["run"]


def test_a_lost_reply_names_the_id_to_repeat(submit, world):
    world.batch.faults.fail("CreateJob", InternalServerError("lost"), after=True)
    job_id = submit(plain(), status=3).split()[-1]
    assert [submit(plain(), "--id", job_id)["run"]] == [each["uid"] for each in world.jobs()]


@pytest.mark.parametrize(
    ("location", "option", "region"),
    [
        ({}, [], "europe-west4"),
        ({"allowedLocations": ["zones/us-east1-b"]}, [], "us-east1"),
        ({}, ["--region", "us-west1"], "us-west1"),
    ],
)
def test_the_region(submit, make_world, location, option, region):
    make_world(regions=("europe-west4", "us-east1"))
    answer = submit(plain(location=location), *option)
    assert f"/locations/{region}/" in answer["job"]["name"]
    assert any("REBATCH_REGIONS" in each for each in answer["warnings"]) == (region == "us-west1")


def test_a_slow_site_is_left_only_if_the_user_fixed_no_place(submit, world):
    moved = submit(plain(), "--id", "work", policy=SITES)
    assert "/locations/us-west1/" in moved["job"]["name"]
    assert "zones/us-west1-b" in moved["job"]["allocationPolicy"]["location"]["allowedLocations"]
    assert moved["job"]["allocationPolicy"]["network"]["networkInterfaces"][0]["network"] == "global/networks/west"
    assert submit(plain(), "--id", "work", policy=SITES.replace("14d", "1m"))["run"] == moved["run"]

    for stays in (
        submit(plain(), "--region", "us-central1", policy=SITES),
        submit(plain(location={"allowedLocations": ["regions/us-central1"]}), policy=SITES),
        submit(plain(), policy=SITES.replace("1h", "1m")),
    ):
        assert stays["region"] == "us-central1" and "site hpc usually waits 14d" in stays["warnings"][0]


def test_it_can_start_at_the_learned_size(submit, world):
    world.batch.script = lambda batch_job, _: TaskEnd(0 if memory_mib(batch_job) >= 16384 else 137)
    learning = "defaults: {learn: {first_attempt: true}}"
    first = submit(plain(tasks=3), "--id", "work", policy=learning)
    world.wait(HOUR, sweep_every=HOUR)
    assert [variables(submit(plain(), policy=each)["job"])["REBATCH_MEMORY_MIB"] for each in (learning, None)] == [
        "16384",
        "4096",
    ]
    assert submit(plain(tasks=3), "--id", "work", policy=learning)["run"] == first["run"]


def test_people_are_warned_of_what_would_stop_a_retry(save, world):
    spec = plain(tasks=2, spec={"runnables": [{"container": {"imageUri": "registry.example/worker:1"}}]})
    result = rebatch("submit", save("job.json", spec))
    assert "names no entrypoint" in result.stderr
    assert f"Follow rebatch wait {world.jobs()[0]['uid']}" in said(result)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (plain(spec={"maxRetryCont": 1}), [], "maxRetryCount"),
        (plain(cpus=5000), [], "job.json: no machine holds 5000 vCPU"),
        (plain(), ["--id", "Bad_Id"], "cannot be a job's id"),
        (plain(), ["--region", "us-central1-a"], "is not a region"),
        (plain(location={"allowedLocations": ["regions/us-east1"]}), ["--region", "us-west1"], "outside us-west1"),
        (plain() | {"labels": {"Team": "x"}}, [], "Batch refused the job: labels: the key 'Team'"),
    ],
)
def test_bad_input_creates_nothing(submit, world, spec, options, message):
    assert message in submit(spec, *options, status=2)
    assert not world.jobs()


def test_a_missing_permission_names_the_roles(submit, world):
    world.batch.faults.fail("CreateJob", PermissionDenied("denied"))
    assert "roles/batch.jobsEditor" in submit(plain(), status=3)


def test_a_repeated_key_is_submitted_as_gcloud_would_with_a_warning(submit):
    text = json.dumps(plain())[:-1] + ', "labels": {"team": "first", "team": "second"}}'
    answer = submit(text, "--dry-run", policy="version: 1")
    assert answer["job"]["labels"]["team"] == "first"
    assert "job.json, line 1: the key 'team' is repeated" in answer["warnings"][0]
    assert answer["warnings"][0] in rebatch("submit", "job.json", "--dry-run", "--policy", "p.yaml").stderr
