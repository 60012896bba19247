"""One run of dags/in_one_process.py: Airflow's own task runner, templates, XComs and database, with no scheduler."""

import json

import pytest
from google.cloud import batch_v1

from rebatch.emulators.batch import TaskEnd
from tests.airflow.harness import ACCOUNT, HERE, running_airflow
from tests.world import DAY, PROJECT, REGION, memory_mib, try_number

pytestmark = pytest.mark.xdist_group("airflow")


def program_of(job):
    return job.task_groups[0].task_spec.runnables[0].script.text


def script(job, index):
    if "align" in program_of(job) and try_number(job) == 1:
        return TaskEnd(137, 1)
    return TaskEnd(3 if "bug" in program_of(job) else 0, DAY if "slow" in program_of(job) else 1)


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    with running_airflow(tmp_path_factory.mktemp("airflow"), "in_one_process.py", script) as airflow:
        airflow.run("python", HERE / "dags/in_one_process.py")
        airflow.world.wait(120)
        yield airflow


@pytest.fixture
def seen(airflow):
    return json.loads((airflow.folder / "seen.json").read_text())


def ending(airflow, task_id):
    return airflow.query("SELECT state, try_number FROM task_instance WHERE task_id = ?", task_id)


def jobs_of(airflow, name):
    return [job for job in airflow.world.batch.jobs() if name in program_of(job)]


def test_the_documented_task_is_deferred_through_a_retry(airflow, seen):
    first, retry = (job for job in airflow.world.batch.jobs() if "/align-" in job.name)
    assert program_of(first) == "align 2026-04-12"
    assert (first.status.state.name, memory_mib(retry) > memory_mib(first)) == ("FAILED", True)
    assert "align" in seen["triggers"]
    assert ending(airflow, "align") == [("success", 1)]
    returned = seen["returned"]["align"]
    assert returned["name"] == f"projects/{PROJECT}/locations/{REGION}/jobs/align-20260412"
    assert (returned["uid"], returned["status"]["state"]) == (first.uid, batch_v1.JobStatus.State.SUCCEEDED)


def test_the_worker_and_the_triggers_thread_use_the_connection_and_impersonation(seen):
    accounts = (ACCOUNT, f"batch@{PROJECT}.iam.gserviceaccount.com")
    assert {tuple(each) for each in seen["connections"]} == {(who, at) for who in accounts for at in (False, True)}


def test_airflows_retry_rejoins(airflow, seen):
    (job,) = jobs_of(airflow, "lost")
    assert ending(airflow, "lost") == [("success", 2)]
    assert seen["returned"]["lost"] == batch_v1.Job.to_dict(job)


def test_a_run_that_failed_fails_the_task_with_no_retry_by_airflow(airflow):
    assert (airflow.world.run("bug").state, ending(airflow, "bug")) == ("failed", [("failed", 1)])


@pytest.mark.parametrize("name", ["slow", "slower"], ids=["timeout_seconds, deferred", "execution_timeout"])
def test_a_timeout_cancels_the_run(airflow, name):
    (cohort,) = airflow.world.run(name).cohorts
    assert cohort.reason == "cancelled by command: its Airflow task timed out"
    assert ending(airflow, name) == [("failed", 1)]


def test_each_mapped_task_has_its_own_run(airflow):
    assert ending(airflow, "mapped") == [("success", 1)] * 2
    assert sorted(map(program_of, jobs_of(airflow, "shard"))) == ["shard 0", "shard 1"]
