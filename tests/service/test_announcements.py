"""An outcome that Pub/Sub refuses at first."""

from google.api_core.exceptions import InternalServerError

from tests.service.scenes import exits
from tests.world import MINUTE, job


def test_an_outcome_that_a_replay_overtook_does_not_borrow_the_replays_reason(world):
    def lose_outcomes(method, request):
        if method == "Publish" and request.topic.endswith("outcomes"):
            raise InternalServerError("for a while")

    world.batch.script, world.cloud.pubsub.faults.hook = exits(3, 4), lose_outcomes
    world.submit(job())
    world.wait(5 * MINUTE)
    world.command("work")
    world.wait(5 * MINUTE)
    world.cloud.pubsub.faults.hook = lambda method, request: None
    world.wait(5 * MINUTE)
    reasons = {outcome["epoch"]: outcome["reason"] for outcome in world.outcomes()}
    assert "replayed" in reasons[1] and "exit code 4" in reasons[2]
