"""CancelJob and DeleteJob stop the run, whichever of its jobs is live, or none."""

import pytest
from google.api_core import exceptions

from rebatch.emulators.batch import TaskEnd, Unknowns
from tests.gateway.clients import PARENT, PREEMPTED, plain_job, tries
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
    assert launch(world).client.get_operation({"name": operation.operation.name}).done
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
