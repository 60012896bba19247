"""A run that cannot be looked at or retried is backed off, says why, and gets in no other run's way."""

import json
import random
from contextlib import suppress
from dataclasses import replace

import pytest
from google.api_core.exceptions import InternalServerError, ResourceExhausted

from rebatch.cloud.ledger_format import MOST_BODY_BYTES, to_document
from rebatch.core.present.views import run_view
from rebatch.emulators.batch import TaskEnd
from rebatch.service.client.doctor import examine
from tests.service.scenes import exits, memories, plan_only, quiet_job, reason
from tests.world import HOUR, MINUTE, PROJECT, job


@pytest.mark.parametrize("stored", [b"", b"null", b'{"format": 1}', b'{"format": 1, "job": {}}', b"\xff"])
def test_a_damaged_stored_spec_is_passed_over_for_the_job_in_batch(world, stored):
    world.batch.script = exits(137)
    run_id = world.submit(job())
    messages = plan_only(world)
    world.cloud.storage.put(world.settings.bucket, f"specs/{run_id}.json", stored)
    assert world.push("resubmit", messages[0]) == 204
    world.wait(10 * MINUTE)
    assert (world.run().state, memories(world)) == ("succeeded", [4096, 8192])


@pytest.mark.parametrize("key", ["only", "never"])
def test_a_request_for_retries_that_submit_could_not_have_written_asks_for_nothing(world, key):
    world.batch.script = exits(137)
    world.submit(job(variables={"REBATCH_RETRIES": json.dumps({"count": 1, key: [2**64]})}))
    world.wait(10 * MINUTE)
    assert world.run().state == "succeeded"


def take_down(world, method, region):
    """Returns the times of the calls that were refused."""
    refused = []

    def hook(called, request):
        if called == method and f"/locations/{region}" in str(request):
            refused.append(world.now)
            raise InternalServerError("the region is down")

    world.batch.faults.hook = hook
    return refused


def shown(world, name):
    return run_view(world.run(name), PROJECT).headline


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


def test_a_fault_that_passes_is_never_shown(world):
    world.batch.script = exits(0, seconds=HOUR)
    world.submit(job())
    world.wait(2 * MINUTE)
    take_down(world, "GetJob", "us-central1")
    world.wait(3 * MINUTE)
    assert "could not" not in shown(world, "work")


def test_a_job_that_cannot_even_be_read_gets_a_run_that_says_so_and_frees_the_watermark(world):
    """No real job is known to do this, so Batch's answer is spoilt on its way."""

    class Spoiling(type(world.deployment.batch)):
        def get(self, name):
            found = super().get(name)
            found["taskGroups"][0]["parallelism"] = "many"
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


def test_no_history_of_replays_outgrows_a_document(world, scaled):
    chance = random.Random(0)
    world.set_policy("defaults: {quote_logs: true, rules: [{cause: misconfigured, log: '^fatal: .*'}]}")
    world.batch.script = lambda _, i: TaskEnd(1 + i % 250, log=f"fatal: {noise(chance)}")
    world.submit(quiet_job(tasks=scaled(400, to=250)))
    for _ in range(scaled(40, to=13)):
        world.wait(4 * MINUTE, sweep_every=2 * MINUTE)
        assert world.run().state == "failed"
        assert world.command({"action": "replay", "run": "work", "memory": "4GiB"}).accepted
    assert len(to_document(world.run())["body"]) <= MOST_BODY_BYTES
    assert "fatal: " in reason_after_failing(world)


def noise(chance):
    """A line that does not compress."""
    return "".join(chr(chance.randrange(0x4E00, 0x9FA5)) for _ in range(190))


def reason_after_failing(world):
    world.wait(4 * MINUTE, sweep_every=2 * MINUTE)
    return reason(world.run())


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
