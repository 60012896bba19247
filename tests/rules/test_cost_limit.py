"""limits.retry_usd_per_run, when a retry runs for longer than was expected."""

import pytest

from rebatch.emulators.batch import TaskEnd, Wait
from tests.service.scenes import attempts, reason, states
from tests.world import HOUR, MINUTE, job, try_number

USD_AN_HOUR = 0.0971  # an n2-standard-2


def limit(usd):
    return f"defaults: {{limits: {{retry_usd_per_run: {usd}}}}}"


def start(make_world, usd, *, retry_s=3 * HOUR, **spec):
    """Tasks that fail at once, and whose retries take far longer."""
    world = make_world(limit(usd))
    world.batch.script = lambda each, _: TaskEnd(50001, 10) if try_number(each) == 1 else TaskEnd(0, retry_s)
    world.submit(job(machine="n2-standard-2", cpus=2, memory=8192, **spec))
    return world


def spent(world):
    retries = [each for each in world.batch.executions if not each.job.endswith("/work")]
    return sum((each.end or world.now) - each.start for each in retries) / HOUR * USD_AN_HOUR


def test_a_retry_is_stopped_at_the_limit_and_held_free_of_charge(make_world):
    world = start(make_world, 0.02)
    world.wait(HOUR)
    assert 0.017 < spent(world) <= 0.02
    assert (world.run().state, len(world.jobs()), dict(world.run().failure_counts())) == ("held", 2, {"preempted": 1})
    assert "retry_usd_per_run" in reason(world.run())


@pytest.mark.parametrize("release", ["a higher limit", "a replay"])
def test_the_held_task_goes_on_when_released(make_world, release):
    world = start(make_world, 0.02)
    world.wait(20 * MINUTE)
    assert world.run().state == "held"
    if release == "a replay":
        assert world.command({"action": "replay", "run": "work", "held": True}).accepted
    else:
        world.set_policy(limit(1))
    world.wait(4 * HOUR, sweep_every=10 * MINUTE)
    assert (world.run().state, attempts(world.run())) == ("succeeded", ["0", "0", "0"])


def test_what_is_left_of_the_limit_starts_no_task_again(make_world):
    world = start(make_world, 0.2, tasks=40, parallelism="40")
    world.wait(HOUR)
    stops = {line["job"] for line in world.log if line["event"] == "cancelled"}
    assert spent(world) <= 0.2 and states(world.run()) == {"held": "0-39"}
    assert len(stops) == len(world.jobs()) - 1 <= 2


def test_tasks_that_finished_in_time_stay_done(make_world):
    world = start(make_world, 0.04, retry_s=10 * MINUTE, tasks=4, parallelism="1")
    world.wait(HOUR)
    assert spent(world) <= 0.04 and states(world.run()) == {"succeeded": "0-1", "held": "2-3"}


def test_a_retry_that_fits_is_left_alone(make_world):
    world = start(make_world, 0.02, retry_s=10 * MINUTE)
    world.wait(20 * MINUTE)
    assert (world.run().state, len(world.jobs())) == ("succeeded", 2)


def test_a_retry_that_starts_unannounced_after_a_long_wait_is_stopped_in_time(make_world):
    world = start(make_world, 0.01)
    world.batch.queue = lambda each: Wait(0 if try_number(each) == 1 else 37 * MINUTE)
    for _ in range(60):
        world.wait(MINUTE - 1, sweep_every=HOUR) if len(world.jobs()) < 2 else unannounced(world)
    assert world.run().state == "held" and spent(world) <= 0.01


def unannounced(world):
    world.now += MINUTE
    world.batch.advance()
    world.take("events")
    world.sweep()
    world.deliver()


def test_a_first_run_that_was_moved_is_not_stopped(make_world):
    world = make_world(limit(0.001))
    world.batch.queue = lambda each: Wait(3 * 24 * HOUR if each.name.endswith("/work") else 0, "busy_quota")
    world.batch.script = lambda *_: TaskEnd(0, HOUR)
    world.submit(job(machine="n2-standard-2"))
    world.wait(51 * HOUR, sweep_every=HOUR / 2)
    assert (world.run().state, len(world.jobs())) == ("succeeded", 2)
