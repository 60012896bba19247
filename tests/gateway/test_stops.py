"""CancelJob and DeleteJob stop the run, whichever of its jobs is live, or none."""

import threading
import time
from contextlib import suppress

import pytest
import requests
from google.api_core import exceptions
from google.cloud import batch_v1

from rebatch.emulators.batch import TaskEnd, Unknowns
from rebatch.gateway import ledger_reader
from rebatch.gateway.environment import REST_ENDPOINT
from tests.gateway.clients import BUG, PARENT, PREEMPTED, engine_behind_gateway, exit_codes, plain_job, tries
from tests.world import DAY, MINUTE

LONG = TaskEnd(seconds=DAY)


def bring_to(moment, world, engine):
    world.batch.script = tries(LONG) if moment in ("new", "first job") else tries(PREEMPTED, LONG)
    if moment == "held":
        world.command({"action": "pause", "all": True})
    engine.create(plain_job(spot=True))
    if moment == "unjudged":
        world.now += 2 * MINUTE
        world.batch.advance()
    elif moment != "new":
        world.wait(3 * MINUTE)
    world.now += 1


def assert_nothing_runs_again(world):
    world.command({"action": "resume", "all": True})
    world.wait(20 * MINUTE, sweep_every=5 * MINUTE)
    assert all(execution.end for execution in world.batch.executions)


MOMENTS = pytest.mark.parametrize("moment", ["new", "first job", "unjudged", "held", "retry"])


@MOMENTS
def test_a_cancel_stops_the_run_and_its_operation_ends_with_it(make_world, launch, moment):
    world = make_world(unknowns=Unknowns(refuse_cancel_of_ended=moment != "held"))
    engine = launch(world)
    bring_to(moment, world, engine)
    operation = engine.cancel()
    assert not operation.done() and operation.metadata.target == f"{PARENT}/jobs/work"
    world.wait(5 * MINUTE)
    operation.result(timeout=30)
    assert engine.state() == "CANCELLED" and world.run().state == "cancelled"
    new = launch(world)
    assert new.client.get_operation({"name": operation.operation.name}).done and new.job() == engine.job()
    assert_nothing_runs_again(world)


@MOMENTS
def test_a_delete_stops_the_run_and_takes_all_its_jobs(world, engine, moment):
    bring_to(moment, world, engine)
    operation = engine.delete()
    world.wait(10 * MINUTE)
    operation.result(timeout=30)
    with pytest.raises(exceptions.NotFound):
        engine.job()
    assert_nothing_runs_again(world)
    assert world.jobs() == []


def test_a_cancel_that_comes_too_late_changes_nothing(world, engine):
    world.batch.script = tries(PREEMPTED)
    engine.create(plain_job(spot=True))
    world.wait(5 * MINUTE)
    engine.cancel().result(timeout=30)
    assert engine.state() == "SUCCEEDED" and not world.take("commands")


def test_a_cancel_that_cannot_reach_rebatch_fails_and_says_what_to_do(world, engine):
    bring_to("retry", world, engine)
    world.cloud.pubsub.faults.fail("Publish", exceptions.PermissionDenied("not an operator"))
    with pytest.raises(exceptions.PermissionDenied, match="rebatch cancel"):
        engine.cancel()
    assert "may still be retried" in engine.told[-1]


def test_a_job_that_is_no_run_is_stopped_by_batch_alone(world, engine):
    world.submit(plain_job())
    operation = engine.cancel()
    assert "rebatch" not in operation.operation.name and not world.take("commands")
    world.wait(5 * MINUTE)
    operation.result(timeout=30)


def reason_shown(engine):
    """The last event of a job that has FAILED by every call, with nothing that an engine would take for a cause."""
    status, task = engine.job()["status"], engine.task(0)
    assert status["state"] == "FAILED" and engine.listed(filter='status.state="FAILED"') == {"work": "FAILED"}
    assert engine.tasks(filter="State=FAILED") == {0: task} and not exit_codes(task)
    assert "exit code" not in str(status) + str(task) and "CANCEL" not in str(status)
    url = f"{engine.env[REST_ENDPOINT]}v1/{PARENT}/jobs/work"
    assert requests.get(url, timeout=30).json()["status"] == status
    last = status["statusEvents"][-1]["description"]
    assert task.status.status_events[-1].description in last
    return last


@pytest.mark.parametrize("moment", ["first job", "held", "retry"])
def test_a_client_that_did_not_ask_for_the_cancel_sees_failed_with_who_did_and_why(world, engine, launch, moment):
    bring_to(moment, world, engine)
    world.command({"action": "cancel", "run": "work", "by": "ada", "reason": "tired of exit code 50001"})
    world.wait(2 * MINUTE)
    reason = reason_shown(engine)
    assert "ada" in reason and "tired of" in reason
    assert sum("shown as FAILED" in line and "ada" in line for line in engine.told) == 1
    assert world.command({"action": "replay", "run": "work"}).accepted
    engine.cancel()
    assert reason_shown(engine) == reason_shown(launch(world)) == reason


@pytest.mark.parametrize(("moment", "verb"), [("first job", "cancel"), ("retry", "cancel"), ("retry", "delete")])
def test_so_does_one_whose_job_is_stopped_in_batch(world, engine, moment, verb):
    bring_to(moment, world, engine)
    getattr(world.batch, verb)(world.jobs()[-1]["name"])
    world.wait(5 * MINUTE)
    assert {"cancel": "was cancelled in Batch", "delete": "was deleted"}[verb] in reason_shown(engine)


def test_so_does_one_whose_job_is_cancelled_through_another_gateway(world, engine, launch, monkeypatch):
    monkeypatch.setenv("USER", "ada")
    bring_to("retry", world, engine)
    other = launch(world)
    operation = other.cancel()
    world.wait(2 * MINUTE)
    operation.result(timeout=30)
    assert other.state() == "CANCELLED" and "ada" in reason_shown(engine)


def test_a_client_sees_its_own_cancel_even_if_batch_tells_rebatch_first(world, engine):
    bring_to("first job", world, engine)
    engine.cancel()
    world.take("commands")
    world.wait(2 * MINUTE)
    assert engine.state() == "CANCELLED"


def test_dsub_sees_what_ddel_did_as_cancelled_or_it_would_submit_the_task_again(world, engine):
    world.batch.script = tries(LONG)
    world.batch.cancel(engine.create(plain_job(labels={"dsub-version": "v0-5-6", "task-attempt": "1"}))["name"])
    world.wait(2 * MINUTE)
    assert engine.state() == "CANCELLED"


def test_each_cancelled_task_has_its_own_reason_and_one_that_had_failed_keeps_its_exit_code(world, engine):
    world.batch.script = tries(PREEMPTED, t0=[BUG], t3=[])
    world.command({"action": "pause", "all": True})
    engine.create(plain_job(tasks=4, spot=True))
    world.wait(5 * MINUTE)
    failed = engine.task(0)
    world.command({"action": "cancel", "run": "work", "indices": "0,1", "reason": "contaminated"})
    assert engine.state() == "RUNNING" and engine.task_states() == ["FAILED", "FAILED", "RUNNING", "SUCCEEDED"]
    world.command({"action": "cancel", "run": "work", "indices": "2", "reason": "withdrawn"})
    assert engine.state() == "FAILED" and engine.task(0) == failed and exit_codes(failed) == [3]
    assert "contaminated" in str(engine.task(1)) and "withdrawn" in str(engine.task(2))


@pytest.mark.parametrize("waits_on", ["its operation", "the job"])
@pytest.mark.parametrize("retry", [LONG, BUG], ids=["live", "ended"])
def test_a_delete_during_a_ledger_outage_finishes_after_it(world, engine, launch, monkeypatch, retry, waits_on):
    monkeypatch.setattr(ledger_reader, "REST_S", 0)
    world.batch.script = tries(PREEMPTED, retry)
    engine.create(plain_job(spot=True))
    world.wait(5 * MINUTE)
    world.cloud.firestore.faults.fail("BatchGetDocuments", exceptions.InternalServerError("down"), times=99)
    world.cloud.firestore.faults.fail("RunQuery", exceptions.InternalServerError("down"), times=99)
    name = engine.delete().operation.name
    world.now += 5
    world.batch.advance()
    assert not engine.client.get_operation({"name": name}, retry=None).done
    world.cloud.firestore.faults.clear()
    new = launch(world)
    for _ in range(3):
        world.wait(MINUTE)
        with suppress(exceptions.NotFound):
            engine.job() if waits_on == "the job" else new.client.get_operation({"name": name})
    assert world.jobs() == [] and new.client.get_operation({"name": name}).done


def test_in_an_outage_a_run_whose_first_job_is_gone_still_shows_and_can_be_deleted(world, engine, monkeypatch):
    monkeypatch.setattr(ledger_reader, "REST_S", 0)
    bring_to("retry", world, engine)
    assert engine.state() == "RUNNING"
    world.batch.delete(f"{PARENT}/jobs/work")
    world.wait(MINUTE)
    for method in ("BatchGetDocuments", "RunQuery"):
        world.cloud.firestore.faults.fail(method, exceptions.InternalServerError("down"), times=99)
    assert engine.state() == "RUNNING"
    engine.delete()
    world.now += 5
    world.batch.advance()
    assert world.jobs() == []


def test_a_client_that_deletes_many_jobs_and_exits_without_waiting_leaves_none_running(world):
    ids, gone = [f"work-{number}" for number in range(100)], threading.Event()
    world.batch.script = tries(LONG)
    world.sweep()
    with engine_behind_gateway(world.deployment) as engine:
        for job_id in ids:
            engine.create(job_id=job_id)
        world.batch.faults.hook = lambda *_: gone.wait(30) and time.sleep(0.2)
        delete = engine.client.transport.delete_job
        calls = [delete.future(batch_v1.DeleteJobRequest(name=f"{PARENT}/jobs/{job_id}")) for job_id in ids]
        time.sleep(3)  # for the calls to reach the gateway
        assert not any(call.done() for call in calls)
        engine.channel.close()
        gone.set()
    assert {job["status"]["state"] for job in world.jobs()} <= {"DELETION_IN_PROGRESS"}
    assert len(world.take("commands")) == len(ids)
