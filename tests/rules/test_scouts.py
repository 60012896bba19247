"""When most of an array fails alike, a few tasks are retried first, and the rest follow their example."""

from collections import Counter

import pytest

from rebatch.core.model.cohort import State
from rebatch.core.model.indices import parse_indices
from rebatch.core.model.names import NO_NAMES
from rebatch.core.present.replays import suggest_replays
from rebatch.core.present.views import run_view
from rebatch.emulators.batch import TaskEnd
from tests.service.scenes import attempts, first_try, memories, quiet_job, reason, states
from tests.world import HOUR, MINUTE, PROJECT, job, memory_mib, original_index, try_number


def needing(mib, seconds=60):
    """Tasks die in 10 s until they have this much memory. `mib` may depend on the index."""
    need = mib if callable(mib) else lambda index: mib

    def script(batch_job, position):
        enough = memory_mib(batch_job) >= need(original_index(batch_job, position))
        return TaskEnd(0, seconds) if enough else TaskEnd(137, 10)

    return script


def play(world, script, spec, seconds=HOUR):
    world.batch.script = script
    world.submit(spec)
    world.wait(seconds, sweep_every=seconds / 12)
    return world.run()


def sizes(run):
    return [len(attempt.indices) for attempt in run.attempts if attempt.seen]


def test_the_rest_go_straight_to_the_size_that_worked(world):
    run = play(world, needing(16384), job(tasks=200))
    assert (run.state, sizes(run), memories(world)) == ("succeeded", [200, 20, 20, 180], [4096, 8192, 16384, 16384])
    scouts = parse_indices(attempts(run)[1])
    assert Counter(index // 50 for index in scouts) == {0: 5, 1: 5, 2: 5, 3: 5}
    assert "scouts" in run.attempt(4).retry.note


def test_the_rest_say_what_they_wait_for(world):
    run = play(world, needing(8192, seconds=4 * HOUR), job(tasks=200))
    [rest] = [tasks for tasks in run_view(run, PROJECT).tasks if tasks.count == 180]
    assert (run.state, rest.state) == ("active", "active")
    assert "It waits for the scouts" in rest.reason
    assert "once 10 have succeeded (0 so far)" in rest.reason


def test_the_rest_do_not_wait_for_the_slower_half_nor_take_the_size_of_the_largest(world):
    run = play(world, needing(lambda index: 8192 if index < 140 else 32768), job(tasks=200))
    assert run.state == "succeeded"
    assert [attempt.shape.memory_mib for attempt in run.attempts if len(attempt.indices) == 180] == [8192]


def test_when_fewer_than_half_succeed_the_rest_still_get_their_retries(world):
    run = play(world, needing(lambda index: 16384 if index < 50 else 10**9), job(tasks=200), 2 * HOUR)
    assert (run.task_counts()["succeeded"], run.task_counts()["failed"]) == (50, 150)


def test_when_the_scouts_are_all_given_up_so_are_the_rest_and_a_replay_runs_them(world):
    run = play(world, needing(65536), job(tasks=200))
    assert (run.state, sizes(run)) == ("failed", [200, 20, 20, 20])
    scout, other = run.attempt(2).indices.min(), (run.all_tasks - run.attempt(2).indices).min()
    assert "20 tasks that failed alike went first as scouts" in reason(run, other)
    assert reason(run, scout) in reason(run, other)
    assert {finding.action: len(finding.indices) for finding in run.attempt(1).findings} == {"retry": 20, "fail": 180}

    [suggested] = suggest_replays(run, NO_NAMES, world.deployment.policy, world.now)
    assert suggested.command == f"rebatch replay {run.id} --memory 64GiB"
    assert world.command({"action": "replay", "run": "work", "memory": "64GiB"}).accepted
    world.wait(10 * MINUTE)
    assert (world.run().state, sum(sizes(world.run())[4:])) == ("succeeded", 200)


def test_tasks_that_fail_after_the_scouts_were_given_up_get_retries_once_failure_is_rare(world):
    def script(batch_job, position):
        index = original_index(batch_job, position)
        if index < 120:
            return TaskEnd(137, 10)
        return TaskEnd(137, 3 * HOUR) if index == 399 and try_number(batch_job) == 1 else TaskEnd(0, 2 * HOUR)

    run = play(world, script, job(tasks=400), 6 * HOUR)
    assert (run.task_counts()["failed"], run.task_counts()["succeeded"]) == (120, 280)


def large_and_small(is_large, small_dies_after):
    def script(batch_job, position):
        if is_large(original_index(batch_job, position)):
            return TaskEnd(137, 10)
        return TaskEnd(0, 600) if memory_mib(batch_job) >= 8192 else TaskEnd(137, small_dies_after)

    return script


@pytest.mark.parametrize("small_dies_after", [2 * MINUTE, HOUR])
def test_large_inputs_that_die_first_do_not_speak_for_the_small_ones(world, small_dies_after):
    run = play(world, large_and_small(lambda index: index < 125, small_dies_after), quiet_job(tasks=400), 4 * HOUR)
    assert states(run) == {"failed": "0-124", "succeeded": "125-399"}


@pytest.mark.parametrize("tasks", [191, 229])
def test_scouts_are_drawn_from_both_kinds_of_alternating_rows(world, tasks):
    run = play(world, large_and_small(lambda index: index % 2 == 0, 10), quiet_job(tasks=tasks), 3 * HOUR)
    assert list(run.in_state(State.SUCCEEDED)) == list(range(1, tasks, 2))


def test_tasks_that_fail_after_a_limit_was_raised_get_the_benefit(make_world):
    world = make_world("defaults: {limits: {memory: 8GiB}}")

    def script(batch_job, position):
        late = original_index(batch_job, position) >= 150 and try_number(batch_job) == 1
        return TaskEnd(137, 2 * HOUR) if late else needing(16384)(batch_job, position)

    assert play(world, script, job(tasks=200)).task_counts()["failed"] == 150
    world.set_policy("")
    world.wait(3 * HOUR, sweep_every=5 * MINUTE)
    assert states(world.run()) == {"failed": "0-149", "succeeded": "150-199"}


def test_an_array_gets_scouts_though_its_first_wave_has_taken_some_of_the_failures(world):
    def script(batch_job, position):
        early = original_index(batch_job, position) < 25 and try_number(batch_job) == 1
        return TaskEnd(137, 10 if early else 5 * MINUTE)

    run = play(world, script, job(tasks=120), 3 * HOUR)
    assert run.state == "failed"
    assert len(world.batch.executions) <= 120 + 3 * (25 + 20)


def test_the_cost_limit_uses_the_scouts_real_duration(make_world):
    world = make_world("defaults: {limits: {retry_usd_per_run: 20}}")
    run = play(world, needing(8192, seconds=4 * HOUR), job(tasks=200), 8.5 * HOUR)
    assert run.state == "held"
    assert 19 < sum(attempt.cost_usd for attempt in run.attempts[1:]) <= 20


def test_the_rest_are_held_while_their_scouts_are(make_world):
    world = make_world("defaults: {limits: {retry_usd_per_run: 0}}")
    run = play(world, needing(8192), job(tasks=200))
    assert (run.state, run.task_counts()["held"]) == ("held", 200)
    assert world.command({"action": "replay", "run": "work"}).accepted
    world.wait(10 * MINUTE)
    assert world.run().state == "succeeded"


def test_when_a_person_cancels_the_scouts_others_are_chosen(world):
    run = play(world, needing(8192, seconds=2 * HOUR), job(tasks=200))
    assert world.command({"action": "cancel", "run": "work", "indices": attempts(run)[1]}).accepted
    world.wait(6 * HOUR, sweep_every=5 * MINUTE)
    assert (sizes(world.run()), world.run().task_counts()["succeeded"]) == ([200, 20, 20, 160], 180)


def test_scouts_take_away_no_retry_that_the_job_asked_for(world):
    def script(batch_job, position):  # only task 1, which is no scout, ever succeeds
        return TaskEnd(0 if (original_index(batch_job, position), try_number(batch_job)) == (1, 3) else 137, 10)

    run = play(world, script, job(tasks=120, variables={"REBATCH_RETRIES": '{"count": 2}'}), 3 * HOUR)
    assert (run.state, run.task_counts()["succeeded"]) == ("failed", 1)
    assert min(sum(index in attempt.indices for attempt in run.attempts) for index in range(120)) == 3


@pytest.mark.parametrize(
    ("policy", "spec", "script", "retried"),
    [
        ("defaults: {scouts: 0}", job(tasks=200), needing(8192), 200),
        ("", job(tasks=99), needing(8192), 99),
        ("", job(tasks=201), needing(lambda index: 8192 if index < 100 else 0, seconds=10), 100),
        ("", job(tasks=200), first_try({}, others=TaskEnd(50001)), 200),
        ("", job(tasks=200, requireHostsFile=True), needing(8192), 200),
    ],
    ids=["turned off", "too few", "less than half", "preempted", "a gang"],
)
def test_there_are_no_scouts(make_world, policy, spec, script, retried):
    run = play(make_world(policy), script, spec)
    assert (run.state, sizes(run)[1:]) == ("succeeded", [retried])
