"""A run that cannot be looked at or retried is backed off, says why, and gets in no other run's way."""

import json
import random

import pytest
from google.api_core.exceptions import InternalServerError

from rebatch.cloud.ledger_format import MOST_BODY_BYTES, to_document
from rebatch.core.present.views import run_view
from rebatch.emulators.batch import TaskEnd
from tests.service.scenes import exits, quiet_job, reason
from tests.world import HOUR, MINUTE, PROJECT, job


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


def test_a_fault_that_passes_is_never_shown(world):
    world.batch.script = exits(0, seconds=HOUR)
    world.submit(job())
    world.wait(2 * MINUTE)
    take_down(world, "GetJob", "us-central1")
    world.wait(3 * MINUTE)
    assert "could not" not in shown(world, "work")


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
