"""A run that cannot be looked at or retried is backed off, says why, and gets in no other run's way."""

from contextlib import suppress
from dataclasses import replace

import pytest
from google.api_core.exceptions import ResourceExhausted

from rebatch.service.client.doctor import examine
from tests.rules.test_lasting_faults import shown, take_down
from tests.service.scenes import exits, memories, plan_only
from tests.world import HOUR, MINUTE, job


@pytest.mark.parametrize("stored", [b"", b"null", b'{"format": 1}', b'{"format": 1, "job": {}}', b"\xff"])
def test_a_damaged_stored_spec_is_passed_over_for_the_job_in_batch(world, stored):
    world.batch.script = exits(137)
    run_id = world.submit(job())
    messages = plan_only(world)
    world.cloud.storage.put(world.settings.bucket, f"specs/{run_id}.json", stored)
    assert world.push("resubmit", messages[0]) == 204
    world.wait(10 * MINUTE)
    assert (world.run().state, memories(world)) == ("succeeded", [4096, 8192])


@pytest.mark.parametrize(("method", "work"), [("GetJob", "look at"), ("CreateJob", "create or cancel")])
def test_the_runs_of_a_region_that_is_down_are_backed_off_with_the_reason_and_then_go_on(make_world, method, work):
    world = make_world(regions=("us-central1", "us-east1"))
    world.batch.script = exits(137, seconds=10 * MINUTE)
    world.submit(job(), "down", "us-east1")
    world.submit(job(), "up")
    world.wait(2 * MINUTE)
    refused = take_down(world, method, "us-east1")
    world.wait(3 * HOUR, sweep_every=2 * MINUTE)

    assert world.run("up").state == "succeeded"
    assert len({at for at in refused if at > world.now - HOUR}) <= 8
    assert world.deployment.ledger.due(world.now - 2 * MINUTE, 10) == []
    assert f"could not {work}" in shown(world, "down")
    assert "the region is down" in shown(world, "down")
    [fault] = [result for name, result in examine(world.deployment) if name == "stuck runs"]
    assert (fault.status, world.run("down").id in fault.detail) == ("fault", True)

    world.batch.faults.hook = None
    world.wait(HOUR, sweep_every=10 * MINUTE)
    assert (world.run("down").state, len(world.jobs())) == ("succeeded", 4)
    assert [result.status for name, result in examine(world.deployment) if name == "stuck runs"] == ["ok"]


def test_a_job_that_cannot_even_be_read_gets_a_run_that_says_so_and_frees_the_watermark(world):
    """No real job is known to do this, so Batch's answer is spoilt on its way."""

    class Spoiling(type(world.deployment.batch)):
        def get(self, name):
            found = super().get(name)
            found.json["taskGroups"][0]["parallelism"] = "many"
            return found

    sound = world.deployment
    world.deployment = replace(sound, batch=Spoiling(world.settings))
    world.batch.script = exits(137)
    run_id = world.submit(job(tasks=3))
    for _ in range(30):
        with suppress(ValueError):  # a function answers 500
            world.wait(MINUTE)
    assert "ValueError" in shown(world, run_id)
    assert sound.records.heartbeat().watermarks["us-central1"] > world.now - 5 * MINUTE
    assert "cannot be read" in world.command({"action": "cancel", "run": run_id}).message

    world.deployment = sound
    world.wait(HOUR)
    assert world.run().task_counts()["succeeded"] == 3


def test_a_429_for_a_job_that_the_ledger_lacks_is_acknowledged_and_the_sweep_finds_the_job(world):
    world.batch.script = exits(137)
    world.submit(job())
    world.now += 5 * MINUTE
    world.batch.advance()
    messages = world.take("events")
    world.batch.faults.fail("GetJob", ResourceExhausted("quota"), times=len(messages))
    assert {world.push("events", message) for message in messages} == {204}
    assert [line["event"] for line in world.log] == ["throttled"] * len(messages)
    world.wait(10 * MINUTE)
    assert (world.run().state, memories(world)) == ("succeeded", [4096, 8192])
