"""A move that a fault interrupts."""

import pytest
from google.api_core import exceptions

from rebatch.emulators.batch import Unknowns
from tests.rules.test_waiting import HASTY, SITES, stuck_in
from tests.service.scenes import attempts, most_at_once
from tests.world import MINUTE, job


class TestAMove:
    @pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
    @pytest.mark.parametrize(
        ("service", "method", "nth"),
        [
            *(("firestore", "Commit", nth) for nth in range(1, 8)),
            *(("pubsub", "Publish", nth) for nth in range(1, 4)),
            ("batch", "CancelJob", 1),
            ("batch", "CreateJob", 1),
        ],
    )
    def test_that_dies_between_any_two_steps_is_finished_by_the_sweep(self, make_world, service, method, nth, after):
        world = make_world(SITES.replace("1h", "25m"), unknowns=Unknowns(announce_cancelled=False))
        world.batch.queue = stuck_in("us-central1")
        world.submit(job(labels=HASTY))
        world.wait(24 * MINUTE, sweep_every=8 * MINUTE)
        faults = getattr(world.cloud, service).faults
        faults.calls.clear()
        died = []

        def die(called, _):
            died.extend([called] * (called == method))
            if called == method and len(died) == nth:
                faults.fail(method, exceptions.InternalServerError("gone"), after=after)

        faults.hook = die
        for _ in range(10):  # nothing is redelivered
            world.now += 2 * MINUTE
            world.batch.advance()
            world.sweep()
            for topic in ("events", "resubmit"):
                for body in world.take(topic):
                    world.push(topic, body)
        assert len(died) >= nth
        assert (world.run().state, attempts(world.run()), most_at_once(world)) == ("succeeded", ["0", "0"], 1)
