"""What a run is said to cost, against the time for which Batch really ran its tasks."""

import pytest

from rebatch import api
from rebatch.core.machines.machine_types import usd_per_task_hour
from rebatch.emulators.batch import TaskEnd, Unknowns
from tests.cli.on_call import rebatch_json
from tests.world import DAY, HOUR, MINUTE, job

LONG = TaskEnd(seconds=DAY)


@pytest.fixture
def make_world(make_world, monkeypatch):
    """Commands connect for themselves, and would read the real clock."""

    def make(**options):
        world = make_world(**options)
        for module in ("api", "cli.listing", "cli.show"):
            monkeypatch.setattr(f"rebatch.{module}.connect", lambda: world.deployment)
        return world

    return make


def price(world):
    return usd_per_task_hour(world.run().attempt(1).shape)


def true_usd(world):
    return price(world) * sum((each.end or world.now) - each.start for each in world.batch.executions) / HOUR


def shown_usd():
    return rebatch_json("show", "work")["cost_usd"]


def test_tasks_that_wait_or_have_ended_add_nothing(world):
    world.batch.script = lambda _, position: TaskEnd(seconds=(7 + 11 * position) * MINUTE)
    world.submit(job(tasks=8, parallelism="3"))
    for _ in range(14):
        world.wait(15 * MINUTE, sweep_every=15 * MINUTE)
        assert shown_usd() == pytest.approx(true_usd(world))
    assert world.run().state == "succeeded" and api.status("work").usd_per_hour == 0


def test_a_gang_which_is_never_listed_while_it_runs_is_not_undercounted(world):
    world.batch.script = lambda _, position: LONG if position == 0 else TaskEnd(seconds=20 * MINUTE)
    world.submit(job(tasks=4, requireHostsFile=True, taskCountPerNode="1"))
    world.wait(10 * HOUR, sweep_every=15 * MINUTE)
    assert true_usd(world) <= shown_usd() <= true_usd(world) + 3 * price(world) / 4


@pytest.mark.parametrize("stop", ["cancel", "delete"])
@pytest.mark.parametrize("shows", ["FAILED", "UNEXECUTED", "RUNNING"])
@pytest.mark.parametrize("tasks", [1, 6])
def test_tasks_that_were_stopped_cost_what_they_ran(make_world, stop, shows, tasks):
    world = make_world(unknowns=Unknowns(stopped_task_state=shows))
    world.batch.script = lambda _, position: TaskEnd(seconds=HOUR) if position == 1 else LONG
    world.submit(job(tasks=tasks, parallelism=str(min(tasks, 3))))
    world.wait(5 * HOUR, sweep_every=30 * MINUTE)
    getattr(world.batch, stop)(world.jobs()[0]["name"])
    world.wait(5 * MINUTE)
    world.now += DAY
    assert (world.run().state, shown_usd()) == ("cancelled", pytest.approx(true_usd(world), rel=0.005))


@pytest.mark.parametrize("tasks", [1, 2])
@pytest.mark.parametrize("last", [0, 3])
def test_batchs_own_retries_are_counted(world, tasks, last):
    def script(_, position):
        tries = sum(each.index == position for each in world.batch.executions)
        return TaskEnd(3 if tries < 3 else last, HOUR)

    world.batch.script = script
    world.submit(job(tasks=tasks, task_spec={"maxRetryCount": 2}))
    world.wait(150 * MINUTE, sweep_every=15 * MINUTE)
    assert shown_usd() == pytest.approx(true_usd(world))
    world.wait(HOUR, sweep_every=15 * MINUTE)
    assert world.run().ended_at and shown_usd() == pytest.approx(3 * tasks * price(world))
