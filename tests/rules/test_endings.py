"""A run ends as it should, and says why: whatever Batch does to siblings, and however late a log or a message is."""

import json
from collections import Counter

import pytest

from rebatch.emulators.batch import TaskEnd, Unknowns
from tests.service.scenes import JAVA_OOM, exits, first_try, memories, reason, states
from tests.world import DAY, HOUR, MINUTE, PROJECT, job, original_index

STOPPED_SIBLINGS = [("UNEXECUTED", None), ("RUNNING", None), ("FAILED", None), ("FAILED", 143)]


def executions(world):
    jobs = {each.uid: each for each in world.batch.jobs()}
    return Counter(original_index(jobs[each.uid], each.index) for each in world.batch.executions)


def with_stopped_siblings(make_world, state, exit_code, tasks, policy=""):
    """Tasks of two hours, of which every fifth meets a bug after half an hour, each at a moment of its own."""
    unknowns = Unknowns(failure_stops_siblings=True, stopped_task_state=state, stopped_exit_code=exit_code)
    world = make_world(policy, unknowns=unknowns)

    def script(batch_job, position):
        index = original_index(batch_job, position)
        return TaskEnd(1, 30 * MINUTE + index) if index % 5 == 0 else TaskEnd(0, 2 * HOUR)

    world.batch.script = script
    world.submit(job(tasks=tasks) | {"logsPolicy": {}})
    world.wait(DAY, sweep_every=HOUR)
    return world


@pytest.mark.parametrize(("state", "exit_code"), STOPPED_SIBLINGS)
def test_tasks_that_a_siblings_failure_stops_spend_an_attempt_each_time(make_world, state, exit_code):
    world = with_stopped_siblings(make_world, state, exit_code, 25, "defaults: {limits: {attempts_per_task: 2}}")
    assert (world.run().state, max(executions(world).values())) == ("failed", 2)
    assert "another task of its job failed" in reason(world.run(), 1)
    assert "limits.attempts_per_task" in reason(world.run(), 1)
    assert world.run().failure_counts().keys() == {"application"}


def test_tasks_that_siblings_keep_stopping_are_parted_until_the_healthy_ones_finish(make_world, scaled):
    tasks = scaled(200, to=25)
    world = with_stopped_siblings(make_world, "UNEXECUTED", None, tasks)
    assert max(executions(world).values()) <= 6
    assert [world.run().task_counts()[state] for state in ("succeeded", "failed")] == [tasks * 0.8, tasks * 0.2]


def test_tasks_that_all_exit_143_together_have_failed_of_their_own_accord(world):
    world.batch.script = lambda *_: TaskEnd(143)
    world.submit(job(tasks=5))
    world.wait(10 * MINUTE)
    assert (len(world.jobs()), world.run().failure_counts()) == (1, {"application": 5})


def test_a_job_that_ended_during_a_weeks_outage_is_still_retried(world):
    world.batch.script = exits(137)
    world.submit(job())
    world.now += 7 * DAY
    world.wait(10 * MINUTE)
    assert world.run().state == "succeeded"


@pytest.mark.parametrize("tasks", [1, 3])
def test_a_last_log_line_that_arrives_late_still_decides_the_cause(world, tasks):
    world.batch.script = exits(1, log="loading the model")
    run_id = world.submit(job(tasks=tasks))
    while not world.batch.executions or world.batch.executions[-1].end is None:
        world.wait(1)
    world.wait(8)
    for index in range(tasks):
        labels = {"job_uid": run_id, "task_id": f"{run_id}-group0-{index}"}
        world.cloud.logging.write(PROJECT, "batch_task_logs", labels, JAVA_OOM)
    world.wait(10 * MINUTE)
    assert (world.run().state, memories(world)) == ("succeeded", [4096, 8192])


def test_the_grace_for_a_log_is_counted_from_the_tasks_end(world):
    world.batch.script = exits(1, log="KeyError: 'sample'")
    world.submit(job())
    world.now += 10 * MINUTE
    world.wait(0)
    assert world.run().state == "failed"


def test_a_run_in_which_one_task_was_cancelled_and_the_rest_failed_has_failed(world):
    world.batch.script = lambda *_: TaskEnd(1, 10 * MINUTE)
    world.submit(job(tasks=100))
    world.wait(2 * MINUTE)
    assert world.command({"action": "cancel", "run": "work", "indices": "7"}).accepted
    world.wait(20 * MINUTE)
    assert (world.run().state, states(world.run())) == ("failed", {"failed": "0-6,8-99", "cancelled": "7"})
    assert [outcome["state"] for outcome in world.outcomes()] == ["failed"]
    assert [line["state"] for line in world.log if line["event"] == "run_ended"] == ["failed"]


@pytest.mark.parametrize("how", ["command", "batch"])
def test_a_run_that_a_person_stopped_whole_is_cancelled_though_a_task_had_failed(world, how):
    world.batch.script = first_try({0: TaskEnd(1)}, others=TaskEnd(0, 5 * HOUR))
    world.submit(job(tasks=3))
    world.wait(10 * MINUTE)
    if how == "command":
        world.command({"action": "cancel", "run": "work"})
    else:
        world.batch.cancel(world.jobs()[0]["name"])
    world.wait(10 * MINUTE)
    assert (world.run().state, states(world.run())) == ("cancelled", {"failed": "0", "cancelled": "1-2"})


def test_a_profile_that_matches_on_the_opt_in_label_is_applied(make_world):
    profile = {"name": "ours", "match": {"labels": {"rebatch": "rebatch"}}, "causes": {"out_of_memory": {"factor": 4}}}
    world = make_world(json.dumps({"profiles": [profile]}))
    world.batch.script = exits(137)
    world.submit(job(labels={"rebatch": "rebatch"}))
    world.wait(10 * MINUTE)
    assert (world.run().profile, memories(world)) == ("ours", [4096, 16384])


def test_a_gang_that_is_larger_than_the_limit_on_active_retries_is_not_promised_a_start(make_world):
    world = make_world("defaults: {limits: {max_active_retries: 2}}")
    world.batch.script = exits(50001)
    run_id = world.submit(job(tasks=4, requireHostsFile=True))
    world.wait(10 * MINUTE)
    assert world.run().state == "held"
    assert "when the limit has room" not in reason(world.run())
    assert "Raise that limit to 4" in reason(world.run())
    assert world.command({"action": "replay", "run": run_id}).accepted
    world.wait(10 * MINUTE)
    assert world.run().state == "succeeded"
