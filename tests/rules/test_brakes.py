"""Pauses and limits; and what thousands of runs at once do to quotas, documents and the sweep."""

import pytest

from rebatch.core.model.cohort import State
from rebatch.core.present.search import Search
from rebatch.emulators.batch import TaskEnd
from tests.service.scenes import attempts, exits, first_try, reason, states
from tests.world import HOUR, MINUTE, job, try_number

OTHER_WORK = {"runnables": [{"script": {"text": "other-work"}}]}


def count(world, state):
    return world.deployment.lists.count(Search(state=State(state)))


@pytest.mark.parametrize(("scope", "bystander"), [("run", "succeeded"), ("workload", "succeeded"), ("all", "held")])
def test_a_pause_holds_retries_and_says_how_to_release_them(world, scope, bystander):
    world.batch.script = exits(137)
    world.submit(job())
    world.submit(job(task_spec=OTHER_WORK), "bystander")
    world.wait(10)
    target = {scope: {"run": "work", "workload": world.run().workload, "all": True}[scope]}
    assert world.command({"action": "pause", **target}).accepted
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert (world.run().state, world.run("bystander").state) == ("held", bystander)
    assert "rebatch resume" in reason(world.run())
    assert world.command({"action": "resume", **target}).accepted
    assert attempts(world.run()) == ["0", "0"]


def test_the_cost_limit_counts_past_retries_and_the_next_one(make_world):
    world = make_world("defaults: {limits: {retry_usd_per_run: 0.25}}")
    world.batch.script = exits(*[50001] * 4, seconds=HOUR)
    world.submit(job(machine="n2-standard-2"))  # just under 10 cents an hour
    world.wait(5 * HOUR, sweep_every=HOUR)
    assert (len(world.jobs()), world.run().state) == (3, "held")
    assert "retry_usd_per_run" in reason(world.run())
    assert world.command("work").accepted
    world.wait(3 * HOUR, sweep_every=HOUR)
    assert world.run().state == "succeeded"


def test_the_cost_limit_starts_as_much_of_an_array_as_it_can_pay_for(make_world):
    world = make_world("defaults: {limits: {retry_usd_per_run: 0.35}}")
    world.batch.script = exits(50001, seconds=HOUR)
    world.submit(job(tasks=10, machine="n2-standard-2"))
    world.wait(4 * HOUR, sweep_every=HOUR)
    assert states(world.run()) == {"succeeded": "0-2", "held": "3-9"}


def test_max_active_retries_is_shared_by_a_workloads_runs(make_world):
    world = make_world("defaults: {limits: {max_active_retries: 3}}")
    world.batch.script = lambda j, _: TaskEnd(137) if try_number(j) == 1 else TaskEnd(seconds=20 * MINUTE)
    for number in range(4):
        world.submit(job(tasks=2), f"work-{number}")
    world.wait(10 * MINUTE)
    assert len(world.batch.executions) == 8 + 3
    assert "max_active_retries" in reason(world.run("work-3"))
    world.wait(2 * HOUR, sweep_every=2 * MINUTE)
    retries = world.batch.executions[8:]
    assert max(sum(other.start <= each.start < other.end for other in retries) for each in retries) == 3
    assert count(world, "succeeded") == 4


def test_a_run_in_which_nothing_changes_is_looked_at_less_and_less(world):
    world.batch.script = lambda *_: TaskEnd(seconds=HOUR)
    world.submit(job())
    world.wait(HOUR + 5 * MINUTE)
    calls = world.batch.faults.calls
    assert world.run().state == "succeeded"
    assert calls["GetJob"] + calls["ListTasks"] <= 12


def test_chosen_tasks_can_be_paused(world):
    world.batch.script = first_try({}, others=TaskEnd(137))
    world.submit(job(tasks=4))
    world.wait(10)
    world.command({"action": "pause", "run": "work", "indices": "1-2"})
    world.wait(20 * MINUTE)
    assert states(world.run()) == {"succeeded": "0,3", "held": "1-2"}
