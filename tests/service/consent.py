"""Runs in which a replay could do more than was meant."""

from rebatch.emulators.batch import TaskEnd
from tests.service.scenes import first_try, states
from tests.world import HOUR, MINUTE, job

H100S = {"action": "replay", "run": "work", "machine_type": "a3-highgpu-8g"}
ONLY_C3 = "defaults: {machines: {allow: [c3]}}"
WITHDRAWN = {"action": "cancel", "run": "work", "indices": "1", "reason": "consent withdrawn"}


def one_failed_one_cancelled(world, **options):
    world.batch.script = first_try({0: TaskEnd(1, log="bug"), 1: TaskEnd(0, HOUR)})
    run = world.submit(job(tasks=2, labels={"step": "align"}, **options))
    world.wait(5 * MINUTE)
    world.command(WITHDRAWN)
    world.wait(5 * MINUTE)
    assert states(world.run()) == {"failed": "0", "cancelled": "1"}
    return run


def held_and_cancelled(world):
    world.command({"action": "pause", "all": True})
    world.batch.script = first_try({0: TaskEnd(1, log="bug")}, others=TaskEnd(50001))
    world.submit(job(tasks=3, spot=True))
    world.wait(5 * MINUTE)
    world.command(WITHDRAWN)
    assert states(world.run()) == {"failed": "0", "cancelled": "1", "held": "2"}


def one_failed_one_will(world):
    """Task 0 has failed, task 1 will in half an hour, and tasks 2 and 3 run for an hour."""
    world.batch.script = first_try(
        {0: TaskEnd(1, log="bug"), 1: TaskEnd(1, 30 * MINUTE, "bug")}, others=TaskEnd(0, HOUR)
    )
    world.submit(job(tasks=4))
    world.wait(5 * MINUTE)
    return world
