"""A job is a RUN from the moment it is submitted, before rebatch has heard of it."""

import pytest
from google.api_core import exceptions

from rebatch.emulators.batch import TaskEnd
from rebatch.service.lookup import UnknownRun, find_run
from tests.cli.on_call import ended, rebatch, rebatch_json, said
from tests.world import DAY, HOUR, MINUTE, PROJECT, REGION, job

WORK = f"projects/{PROJECT}/locations/{REGION}/jobs/work"


def submit_unheard(world, exit_code=0, seconds=HOUR):
    """Batch's messages about it are lost, so only the sweep will find it."""
    world.batch.script = lambda *_: TaskEnd(exit_code, seconds)
    return world.submit(job(labels={"rebatch": "rebatch"}) | {"notifications": []})


@pytest.fixture
def namesake(world):
    """A failed run, whose job has been deleted so that its id is free."""
    run = ended(world, "work", 1)
    world.batch.delete(WORK)
    world.wait(5 * MINUTE)
    return run


@pytest.mark.parametrize("called", ["work", WORK, "{uid}"])
def test_it_is_shown_in_place_of_its_namesake_and_nothing_is_written(world, namesake, called):
    uid = submit_unheard(world)
    shown = rebatch_json("show", called.format(uid=uid))
    assert (shown["run"], shown["state"], world.deployment.ledger.get(uid)) == (uid, "active", None)


@pytest.mark.parametrize("called", ["work", WORK, "{uid}"])
def test_it_can_be_cancelled(world, called):
    uid = submit_unheard(world)
    receipt = world.command({"action": "cancel", "run": called.format(uid=uid)})
    world.wait(5 * MINUTE)
    assert (receipt.accepted, receipt.run, world.run(uid).state) == (True, uid, "cancelled")
    assert [each["status"]["state"] for each in world.jobs()] == ["CANCELLED"]


def test_its_retries_can_be_paused(world):
    submit_unheard(world, 137, MINUTE)
    assert world.command({"action": "pause", "run": "work"}).accepted
    world.wait(10 * MINUTE)
    assert (world.run().state, len(world.jobs())) == ("held", 1)


def test_a_replay_by_its_id_does_not_run_its_namesake_again(world, namesake):
    uid = submit_unheard(world)
    receipt = world.command("work")
    assert (receipt.accepted, receipt.run) == (False, uid)
    assert [each["uid"] for each in world.jobs()] == [uid]


def test_while_batch_is_down_the_namesake_is_offered_but_not_assumed(world, namesake):
    world.batch.faults.fail("GetJob", exceptions.InternalServerError("down"), times=10)
    assert f"for the known one, give {namesake}" in said(rebatch("show", "work", status=3))
    assert rebatch_json("show", namesake)["state"] == "failed"


def test_whoever_may_not_read_batch_gets_the_ledgers_answer(world, namesake):
    submit_unheard(world)
    world.batch.faults.fail("GetJob", exceptions.PermissionDenied("no"), times=10)
    assert rebatch_json("show", "work")["run"] == namesake


def test_a_job_that_ended_long_before_the_first_sweep_has_no_run(world):
    submit_unheard(world)
    world.now += 2 * DAY
    world.batch.advance()
    with pytest.raises(UnknownRun):
        find_run(world.deployment, "work")
