"""Promise 7: what a run may lose on retries that get more than its job asked for."""

import pytest

from rebatch.cloud.batch import to_json
from rebatch.core.job.shapes import shape_of
from rebatch.core.machines.cost import expected_usd
from rebatch.core.model.cohort import State
from rebatch.core.model.reasons import HandedBack, OverAllowance
from rebatch.emulators.batch import TaskEnd
from tests.service.scenes import end_unnoticed, exits, first_try, memories, quiet_job, reason
from tests.world import DAY, HOUR, MINUTE, memory_mib, original_index, try_number

ASKED_MIB = 62 * 1024


def large_job(**options):
    """Each task costs 52 cents an hour."""
    return quiet_job(memory=ASKED_MIB, cpus=8, machine="n2-highmem-8", **options)


def leaks(batch_job, _):
    return TaskEnd(137, 4 * HOUR * memory_mib(batch_job) / ASKED_MIB)


def needs(times, *, dies_after=4 * HOUR, runs_for=8 * HOUR):
    def script(batch_job, _):
        return TaskEnd(0, runs_for) if memory_mib(batch_job) >= times * ASKED_MIB else TaskEnd(137, dies_after)

    return script


def play(world, script, spec, days=4):
    world.batch.script = script
    world.submit(spec)
    world.wait(days * DAY, sweep_every=days * DAY / 8)
    return world.run()


def bill(world):
    """What Batch ran: the cost of the first attempt and the successes, and that of the larger retries that failed."""
    jobs = {each.uid: each for each in world.batch.jobs()}
    earned = lost = 0
    for each in world.batch.executions:
        batch_job = jobs[each.uid]
        usd = expected_usd(shape_of(to_json(batch_job)), 1, each.end - each.start)
        if try_number(batch_job) == 1 or not each.exit_code:
            earned += usd
        elif memory_mib(batch_job) > ASKED_MIB:
            lost += usd
    return earned, lost


def assert_promise_holds(world):
    earned, lost = bill(world)
    assert 0 < lost <= 200 + 3 * earned


def test_tasks_that_leak_are_held_with_the_price_and_the_command(world):
    run = play(world, leaks, large_job(tasks=99))
    assert run.task_counts()["held"] == 99
    assert_promise_holds(world)
    assert bill(world)[1] < 450
    assert "would cost about $" in reason(run) and f"rebatch replay {run.id} --held" in reason(run)

    world.batch.script = exits()
    assert world.command({"action": "replay", "run": "work", "held": True}).accepted
    world.wait(HOUR)
    assert world.run().state == "succeeded"


def test_the_time_until_a_deleted_job_is_missed_earns_nothing(world):
    world.batch.script = first_try({0: TaskEnd(1, 10, "bug")}, others=TaskEnd(0, DAY))
    world.submit(large_job(tasks=99))
    world.wait(5 * MINUTE)
    world.batch.delete(world.jobs()[0]["name"])
    end_unnoticed(world, 3 * HOUR)
    world.wait(10 * MINUTE)
    world.batch.script = leaks
    assert world.command({"action": "replay", "run": "work"}).accepted
    world.wait(4 * DAY, sweep_every=DAY / 2)
    assert 0 < sum(attempt.wasted_usd for attempt in world.run().attempts if attempt.steps_up) <= 200


def test_with_no_allowance_they_climb_the_whole_ladder(make_world):
    world = make_world("defaults: {limits: {waste_usd: null}}")
    run = play(world, leaks, large_job(tasks=99))
    assert run.state == "failed"
    assert bill(world)[1] > 15_000


def test_a_raised_allowance_lets_held_tasks_go_on(world):
    assert play(world, needs(2, dies_after=300 * HOUR), large_job(), days=13).state == "held"
    world.set_policy("defaults: {limits: {waste_usd: 500}}")
    world.wait(DAY, sweep_every=HOUR)
    assert world.run().state == "succeeded"


def test_work_that_more_memory_cures_finishes_one_tasks_length_later(world):
    began = world.now
    run = play(world, needs(4), large_job(tasks=99))
    assert run.state == "succeeded"
    assert run.ended_at - began < (4 + 4 + 8 + 8 + 0.5) * HOUR


def test_the_promise_holds_when_only_the_scouts_succeed(world):
    def script(batch_job, position):
        scouts = world.run().attempt(2).indices if try_number(batch_job) > 1 else ()
        if original_index(batch_job, position) in scouts:
            return needs(8, runs_for=HOUR)(batch_job, position)
        return TaskEnd(137, 4 * HOUR if try_number(batch_job) == 1 else 8 * HOUR)

    assert play(world, script, large_job(tasks=99), days=8).state == "held"
    assert_promise_holds(world)


def test_a_long_task_among_short_ones_stakes_its_own_time(world):
    world.batch.script = lambda j, i: TaskEnd(137, 310 * HOUR if original_index(j, i) == 7 else 60)
    world.submit(large_job(tasks=30))
    end_unnoticed(world, 311 * HOUR)
    world.deliver()
    assert list(world.run().in_state(State.HELD)) == [7]


def test_what_hopeless_tasks_lost_does_not_keep_later_ones_from_their_first_step(world):
    def script(batch_job, position):
        if original_index(batch_job, position) < 90:
            return leaks(batch_job, position)
        return needs(2, dies_after=40 * HOUR, runs_for=HOUR)(batch_job, position)

    run = play(world, script, large_job(tasks=93))
    assert list(run.in_state(State.SUCCEEDED)) == [90, 91, 92]
    assert_promise_holds(world)


def test_a_doubled_time_limit_stakes_the_whole_new_limit(world):
    spec = quiet_job(machine="a3-highgpu-8g", task_spec={"maxRunDuration": f"{72 * HOUR}s"})
    run = play(world, lambda *_: TaskEnd(0, 10 * DAY), spec)
    [cohort] = run.cohorts
    assert (len(world.jobs()), type(cohort.hold)) == (1, OverAllowance)
    assert cohort.hold.task_usd == pytest.approx(2 * run.attempt(1).cost_usd, rel=0.01)


def test_preemptions_are_retried_whatever_the_allowance(make_world):
    world = make_world("defaults: {limits: {waste_usd: 0}}")
    run = play(world, exits(50001, 50002, 50003, seconds=10 * HOUR), large_job(spot=True))
    assert (run.state, len(run.attempts)) == ("succeeded", 4)


def test_a_preemption_holds_no_work_that_more_memory_has_cured(world):
    def script(batch_job, _):
        return {1: TaskEnd(137, 300), 2: TaskEnd(50001, 40 * HOUR)}.get(try_number(batch_job), TaskEnd(0, HOUR))

    assert play(world, script, large_job(tasks=40, spot=True)).state == "succeeded"


def test_replaying_one_task_does_not_renew_the_allowance_of_the_others(world):
    assert play(world, leaks, large_job(tasks=99)).state == "held"
    ran = len(world.batch.executions)
    assert world.command({"action": "replay", "run": "work", "indices": "50"}).accepted
    world.wait(4 * DAY, sweep_every=DAY)
    assert len(world.batch.executions) <= ran + 2


@pytest.mark.parametrize("tasks", [1, 40])
def test_a_retry_that_the_job_asks_for_runs_at_its_own_size_rather_than_be_held(make_world, tasks):
    world = make_world("defaults: {limits: {waste_usd: 0}}")

    def script(batch_job, _):
        return TaskEnd(0 if try_number(batch_job) >= 3 else 137, 4 * HOUR)

    run = play(world, script, large_job(tasks=tasks, variables={"REBATCH_RETRIES": '{"count": 2}'}))
    assert run.state == "succeeded"
    assert tasks > 1 or memories(world)[1] == ASKED_MIB


def test_such_retries_spend_none_of_the_budget_for_more_memory(world):
    spec = large_job(variables={"REBATCH_RETRIES": '{"count": 4}'})
    run = play(world, needs(2, dies_after=300 * HOUR), spec, days=64)
    assert (run.state, memories(world)) == ("held", [ASKED_MIB] * 5)


def test_under_exec_a_task_that_would_stay_held_goes_back_to_its_engine(world):
    run = play(world, leaks, large_job(tasks=99, labels={"rebatch-exec": "client"}))
    assert (run.state, {type(cohort.ending) for cohort in run.cohorts}) == ("failed", {HandedBack})
    assert "limits.waste_usd" in reason(run) and "--held" not in reason(run)


def test_so_does_one_that_the_cost_limit_would_hold(make_world):
    world = make_world("defaults: {limits: {retry_usd_per_run: 0.01}}")
    run = play(world, leaks, large_job(labels={"rebatch-exec": "cromwell"}), days=1)
    assert run.state == "failed" and "limits.retry_usd_per_run" in reason(run)
