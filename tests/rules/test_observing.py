"""After a switch to observe mode, what rebatch has already taken from a job is still made up for, and nothing else."""

import pytest

from rebatch.core.job.view import Job
from rebatch.core.submit.shaping import Request
from rebatch.emulators.batch import TaskEnd, Unknowns, Wait
from rebatch.service.client.submit import submit
from tests.service.scenes import attempts, exits, first_try, memories, plan_only, reason
from tests.world import HOUR, MINUTE, REGION, job

OBSERVE = "mode: observe"


def submit_with_retries(world, count, name="work", **options):
    spec = job(task_spec={"maxRetryCount": count}, **options)
    submit(world.deployment, Request(job=Job(spec), region=REGION, gpus=None), name)


def test_retries_that_submit_took_are_made_as_batch_would_have_made_them(world):
    world.batch.script = exits(50001, 137)
    submit_with_retries(world, 2)
    world.set_policy(OBSERVE)
    world.wait(20 * MINUTE)
    assert (world.run().state, memories(world)) == ("succeeded", [4096] * 3)


def test_no_more_are_made_than_the_job_asked_for(world):
    world.batch.script = exits(50001, 50001)
    submit_with_retries(world, 1)
    world.set_policy(OBSERVE)
    world.wait(20 * MINUTE)
    assert (world.run().state, len(world.jobs())) == ("failed", 2)
    assert "observe mode" in reason(world.run())


def test_one_that_was_planned_before_the_switch_is_created(world):
    world.batch.script = exits(50001)
    submit_with_retries(world, 1)
    plan_only(world)
    world.set_policy(OBSERVE)
    world.wait(20 * MINUTE)
    assert (world.run().state, attempts(world.run())) == ("succeeded", ["0", "0"])


def test_siblings_that_the_failure_stopped_are_run_too(make_world):
    world = make_world(unknowns=Unknowns(failure_stops_siblings=True, stopped_task_state="UNEXECUTED"))
    world.batch.script = first_try({0: TaskEnd(50001, 20)}, others=TaskEnd(0, 10 * MINUTE))
    submit_with_retries(world, 1, tasks=3, parallelism="2")
    world.set_policy(OBSERVE)
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert world.run().state == "succeeded"


def test_a_job_that_was_cancelled_for_a_move_gets_its_new_place(make_world):
    world = make_world("defaults: {patience: 1h}", stop_seconds=10 * MINUTE)
    world.batch.queue = lambda each: Wait(3 * HOUR, "stockout") if each.name.endswith("/work") else Wait()
    world.submit(job())
    world.wait(HOUR + 5 * MINUTE, sweep_every=5 * MINUTE)
    assert world.jobs()[0]["status"]["state"] == "CANCELLATION_IN_PROGRESS"
    world.set_policy(OBSERVE)
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert world.run().state == "succeeded"


@pytest.mark.parametrize("required", ["SUCCEEDED", "FINISHED"])
def test_a_job_that_waits_for_such_a_retry_runs_after_it(world, required):
    world.batch.script = lambda each, _: TaskEnd(50001 if each.name.endswith("/first") else 0, 5 * MINUTE)
    submit_with_retries(world, 1, "first")
    world.submit(job() | {"dependencies": [{"items": {"first": required}}]})
    world.set_policy(OBSERVE)
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert world.run().state == "succeeded" and not world.batch.faults.calls["CancelJob"]
    assert world.run().attempts[-1].started_at >= world.run("first").ended_at


@pytest.mark.parametrize("retries", [0, 1])
def test_a_job_that_kept_batchs_retries_gets_none_from_rebatch(make_world, retries):
    world = make_world(OBSERVE)
    world.batch.script = exits(50001)
    submit_with_retries(world, retries, tasks=2)
    world.wait(20 * MINUTE)
    assert (world.run().state, len(world.jobs())) == ("failed", 1)


def test_a_run_that_is_still_owed_retries_can_be_cancelled(world):
    world.batch.script = exits(50001, 50001, seconds=10 * MINUTE)
    submit_with_retries(world, 3)
    world.set_policy(OBSERVE)
    world.wait(15 * MINUTE)
    assert world.command({"action": "cancel", "run": "work"}).accepted
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert [each["status"]["state"] for each in world.jobs()] == ["FAILED", "CANCELLED"]
