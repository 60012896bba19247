"""A command that Pub/Sub delivers again."""

import pytest

from rebatch.emulators.batch import TaskEnd
from tests.rules.test_commands import IMAGE
from tests.world import MINUTE, job


@pytest.fixture
def failed(world):
    world.batch.script = lambda *_: TaskEnd(1)
    world.submit(job(task_spec=IMAGE))
    world.wait(5 * MINUTE)
    return world


def test_one_message_delivered_three_times_makes_one_job(failed):
    failed.publish_command("work")
    [message] = failed.take("commands")
    failed.push("commands", message)
    failed.push("commands", message)
    failed.wait(5 * MINUTE)
    assert failed.run().state == "failed"
    failed.push("commands", message)
    failed.push("commands", {"message": message["message"] | {"messageId": "under-another-id"}})
    failed.wait(5 * MINUTE)
    assert len(failed.jobs()) == 2
    assert [outcome["epoch"] for outcome in failed.outcomes()] == [1, 2]


def test_a_refused_command_stays_refused_when_it_comes_again(world):
    world.batch.script = lambda *_: TaskEnd(1)
    world.submit(job())
    world.wait(10)
    world.publish_command("work")
    [message] = world.take("commands")
    world.push("commands", message)
    world.wait(5 * MINUTE)
    world.push("commands", message)
    world.wait(5 * MINUTE)
    assert len(world.jobs()) == 1
