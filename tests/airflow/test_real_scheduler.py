"""Clearing, killing and restarts, under Airflow's real scheduler and triggerer. These run with --full-size."""

import os
import signal

import pytest

from rebatch.emulators.batch import TaskEnd
from tests.airflow.harness import MAJOR, running_airflow
from tests.world import DAY

pytestmark = pytest.mark.xdist_group("airflow scheduler")

TRIGGERER = ("airflow", "triggerer", "--skip-serve-logs")
ACT = """
import sys
from airflow.models.taskinstance import TaskInstance, clear_task_instances
from airflow.utils.session import create_session

with create_session() as session:
    run_id, action, *task_ids = sys.argv[1:]
    tis = [ti for ti in session.query(TaskInstance).filter_by(run_id=run_id) if ti.task_id in task_ids]
    clear_task_instances(tis, session) if action == "clear" else tis[0].set_state(action, session=session)
"""


@pytest.fixture(scope="module")
def airflow(request, tmp_path_factory):
    if not request.config.getoption("--full-size"):
        pytest.skip("it takes minutes: give --full-size")
    folder = tmp_path_factory.mktemp("airflow")
    with running_airflow(folder, "scheduled.py", lambda job, index: TaskEnd(0, DAY)) as airflow:
        airflow.run("airflow", "db", "migrate")
        airflow.run("airflow", "dags", "reserialize")
        if MAJOR == "3":
            place = ("--host", "127.0.0.1", "--port", str(airflow.port))
            airflow.start("api", "airflow", "api-server", "--apps", "execution", *place)
            airflow.until(lambda: "Uvicorn running" in (folder / "api.log").read_text())
        airflow.start("scheduler", "airflow", "scheduler", "--skip-serve-logs")
        airflow.triggerer = airflow.start("triggerer", *TRIGGERER)
        yield airflow


class Task:
    """The task of a new DAG run, once it is waiting for its job."""

    def __init__(self, airflow, dag_id, name):
        self.airflow, self.name = airflow, name
        airflow.run("airflow", "dags", "trigger", dag_id, "--run-id", name)
        self.until_watching(1)

    def log(self):
        return "".join(path.read_text() for path in self.airflow.folder.glob(f"logs/*/run_id={self.name}/**/*.log"))

    def until_watching(self, times):
        """Each worker or trigger that watches the run says so once."""
        self.airflow.until(lambda: self.log().count("Tasks: 1 active.") >= times)

    def column(self, name):
        query = f"SELECT {name} FROM task_instance WHERE run_id = ? AND task_id = 'work'"
        return self.airflow.query(query, self.name)[0][0]

    def act(self, action, *others):
        self.airflow.run("python", "-c", ACT, self.name, action, "work", *others)

    def jobs(self):
        return [job.status.state.name for job in self.airflow.world.batch.jobs() if f"/{self.name}" in job.name]

    def why_it_ended(self):
        self.airflow.until(lambda: self.airflow.world.run(self.name).ended_at)
        return self.airflow.world.run(self.name).cohorts[0].reason


@pytest.mark.parametrize("dag_id", ["worker", "deferred"])
def test_clearing_rejoins_and_marking_failed_cancels(airflow, dag_id):
    task = Task(airflow, dag_id, f"clear-{dag_id}")
    task.act("clear")
    task.until_watching(2)
    assert "goes on" in task.log()
    assert (task.column("try_number"), task.jobs()) == (2, ["RUNNING"])

    task.act("failed")
    assert task.why_it_ended() == "cancelled by command: its Airflow task was killed"

    task.act("clear")
    airflow.until(lambda: "has ended, so nothing runs" in task.log() and task.column("state") == "failed")
    assert task.jobs() == ["CANCELLED"]

    task.act("clear", "fetch")
    task.until_watching(3)
    assert task.jobs()[0] == "CANCELLED" and len(task.jobs()) == 2
    task.act("success")
    airflow.until(lambda: task.jobs() == ["CANCELLED"] * 2)


def test_a_triggerer_that_restarts_cancels_nothing(airflow):
    task = Task(airflow, "deferred", "restart")
    airflow.triggerer.terminate()
    airflow.until(lambda: airflow.triggerer.poll() is not None)
    assert "SIGKILL" not in (airflow.folder / "triggerer.log").read_text()
    airflow.triggerer = airflow.start("triggerer", *TRIGGERER)
    task.until_watching(2)
    assert (task.column("state"), task.jobs()) == ("deferred", ["RUNNING"])


def test_execution_timeout_cancels_a_deferred_run(airflow):
    task = Task(airflow, "deferred_with_timeout", "timeout")
    assert task.why_it_ended() == "cancelled by command: its Airflow task timed out"
    airflow.until(lambda: task.column("state") == "failed")


def test_a_worker_that_dies_is_rejoined_and_a_kill_of_the_last_try_cancels(airflow):
    task = Task(airflow, "worker_with_retry", "signals")
    os.kill(task.column("pid"), signal.SIGKILL)
    task.until_watching(2)
    assert (task.column("try_number"), task.jobs()) == (2, ["RUNNING"])
    os.kill(task.column("pid"), signal.SIGTERM)
    assert task.why_it_ended() == "cancelled by command: its Airflow task was killed"
