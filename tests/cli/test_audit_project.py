"""`rebatch audit` of a project, against the emulators."""

import json
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from google.api_core.exceptions import PermissionDenied, ResourceExhausted

from rebatch.cloud import batch as adapter
from rebatch.emulators.batch import TaskEnd, Unknowns, Wait
from rebatch.service.client import audit as client
from tests.cli.on_call import rebatch, rebatch_json
from tests.cli.test_audit import USD_AN_HOUR, brief
from tests.quotas import quota
from tests.world import DAY, HOUR, PROJECT, job

FULL = TaskEnd(1, HOUR, log="OSError: [Errno 28] No space left on device")


@pytest.fixture
def project(world, monkeypatch):
    """A world in which no rebatch is at work, and whose clock the audit moves when it waits."""

    def sleep(seconds):
        world.now += seconds

    monkeypatch.setattr(client, "time", SimpleNamespace(monotonic=lambda: world.now, sleep=sleep))
    world.cloud.logging.faults.hook = quota(world, 60, "ListLogEntries")
    return world


def run(world, job_id, *outcomes, region="us-central1"):
    world.batch.script = lambda _, index: outcomes[index]
    spec = job(tasks=len(outcomes), machine="n2-standard-2", memory=8192) | {"notifications": []}
    world.submit(spec, job_id, region)
    world.now += 10 * HOUR
    world.batch.advance()


def audit(*options):
    return rebatch_json("audit", "--since", "2027-01-01", *options)


def test_every_region_is_listed_and_each_task_has_its_own_cause_and_time(project, monkeypatch):
    monkeypatch.setattr(adapter, "PAGE_SIZE", 2)
    run(project, "array", TaskEnd(0, 5 * HOUR), TaskEnd(137, 3 * HOUR), FULL, TaskEnd(3, 2 * HOUR, log="KeyError: 'x'"))
    run(project, "elsewhere", TaskEnd(50001, HOUR), region="europe-west4")
    project.batch.queue = lambda _: Wait(30, fatal="Permission denied on the subnetwork")
    run(project, "refused", TaskEnd())
    answer = audit()
    assert brief(answer) == {
        "out_of_memory": (1, 1, 1),
        "application": (1, 1, 0),
        "disk_full": (1, 1, 1),
        "preempted": (1, 1, 1),
        "misconfigured": (1, 1, 0),
    }
    hours = [row["wasted_usd"] / USD_AN_HOUR for row in answer["causes"].values()]
    assert hours == pytest.approx([3, 2, 1, 1, 0], rel=0.001)
    assert (answer["unknown"], answer["not_helped"][0]["error_lines"]) == ({}, ["KeyError: 'x'"])
    assert answer["not_helped"][0]["evidence"].startswith("exit code 3: KeyError")
    assert len(project.jobs()) == 3


def test_tasks_that_batch_stopped_are_waste_but_no_failures(make_world):
    world = make_world(unknowns=Unknowns(failure_stops_siblings=True))
    run(world, "array", TaskEnd(137, HOUR), TaskEnd(0, 5 * HOUR), TaskEnd(0, 5 * HOUR))
    answer = audit()
    assert brief(answer) == {"out_of_memory": (1, 1, 1)}
    assert answer["wasted_usd"] == pytest.approx(3 * USD_AN_HOUR, rel=0.001)


def test_it_needs_only_a_project_and_looks_back_30_days(project, monkeypatch):
    run(project, "old", TaskEnd(137))
    project.now += 31 * DAY
    run(project, "new", TaskEnd(50001))
    monkeypatch.setattr("rebatch.cli.audit.time", SimpleNamespace(time=lambda: project.now))
    for name in ("REBATCH_PROJECT", "FIRESTORE_EMULATOR_HOST", "PUBSUB_EMULATOR_HOST", "STORAGE_EMULATOR_HOST"):
        monkeypatch.delenv(name)
    answer = rebatch_json("audit", "--project", PROJECT)
    assert (list(answer["causes"]), answer["older_jobs"]) == (["preempted"], 1)


def test_logs_are_read_within_the_quota(project):
    project.cloud.logging.faults.hook = quota(project, client.LOG_CALLS_A_MINUTE, "ListLogEntries")
    for number in range(65):
        run(project, f"job-{number}", FULL)
    began = project.now
    assert brief(audit()) == {"disk_full": (65, 65, 65)}
    assert 60 <= project.now - began < 120
    assert project.cloud.logging.faults.calls["ListLogEntries"] == 65, "none was refused and made again"


def test_the_costliest_failures_get_the_calls_that_there_are(project):
    for hours in (1, 3, 2):
        run(project, f"job-{hours}", TaskEnd(1, hours * HOUR, log=FULL.log))
    began, answer = project.now, audit("--log-calls", "2")
    assert answer["not_helped"][0]["names"][0].endswith("/job-1") and brief(answer)["disk_full"] == (2, 2, 2)
    assert answer["unknown"] == {"log_not_read": 1} and "--log-calls" in answer["notes"][0]
    assert project.now == began


def test_a_quota_that_others_spent_is_waited_out(project):
    run(project, "full", FULL)
    project.cloud.logging.faults.fail("ListLogEntries", ResourceExhausted("spent"), times=2)
    assert list(audit()["causes"]) == ["disk_full"]


def test_it_goes_on_without_logs_or_tasks_but_not_without_jobs(project):
    for number in range(5):
        run(project, f"job-{number}", FULL, FULL)
    project.cloud.logging.faults.fail("ListLogEntries", PermissionDenied("no"), times=99)
    project.batch.faults.fail("ListTasks", PermissionDenied("no"), times=99)
    answer = audit()
    assert (brief(answer), answer["unknown"]) == ({"application": (5, 10, 0)}, {"no_task_list": 5, "log_not_read": 5})
    assert "roles/logging.viewer" in " ".join(answer["notes"])
    project.batch.faults.fail("ListJobs", PermissionDenied("no"), times=99)
    assert "403" in rebatch("audit", status=3).stderr


def test_it_reads_what_gcloud_prints(project, tmp_path):
    if not shutil.which("gcloud") and not os.environ.get("REBATCH_REQUIRE_TOOLS"):
        pytest.skip("gcloud is not installed")
    run(project, "array", TaskEnd(0, HOUR), TaskEnd(137, HOUR), TaskEnd(137, HOUR))
    run(project, "elsewhere", TaskEnd(50001, HOUR), region="europe-west4")
    env = os.environ | {
        "CLOUDSDK_CONFIG": str(tmp_path),
        "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    }
    expected = audit()["causes"]
    assert list(expected) == ["out_of_memory", "preempted"]
    for form in ("json", "yaml"):
        command = ["gcloud", "batch", "jobs", "list", f"--project={PROJECT}", f"--format={form}"]
        (tmp_path / form).write_bytes(subprocess.run(command, env=env, capture_output=True, check=True).stdout)
        assert json.loads(rebatch("audit", str(tmp_path / form), "--json").stdout)["causes"] == expected
