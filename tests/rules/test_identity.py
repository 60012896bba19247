"""What a retry is told of the first job and of its task's count, and what happens where it cannot be told."""

import pytest

from rebatch.core.build.cleaning import clean
from rebatch.core.job.view import Job
from rebatch.core.present.views import run_view
from rebatch.emulators.batch import TaskEnd, Wait
from tests.service.scenes import attempts, exits, first_try, reason, states
from tests.service.test_entrypoints import NO_SHELL
from tests.world import HOUR, MINUTE, PROJECT, job, original_index, variable


def counts(world):
    return [variable(each, "REBATCH_TIMES_RUN") for each in world.batch.jobs()[1:]]


def in_container(tasks=1, **fields):
    return job(tasks=tasks, task_spec={"runnables": [{"container": {"imageUri": "tool:1", **fields}}]})


def is_wrapped(batch_job):
    return batch_job.task_groups[0].task_spec.runnables[0].container.entrypoint == "/bin/sh"


def last_note(world):
    return run_view(world.run(), PROJECT).attempts[-1].note


def test_tasks_that_share_a_retry_keep_their_own_counts_with_batchs_retries_in_them(world):
    codes = {0: [50001, 50001, 137], 1: [], 2: [137]}
    world.batch.script = lambda each, position: TaskEnd((codes[original_index(each, position)] or [0]).pop(0))
    lifecycle = [{"action": "RETRY_TASK", "actionCondition": {"exitCodes": [50001]}}]
    world.submit(job(tasks=3, parallelism="1", task_spec={"maxRetryCount": 2, "lifecyclePolicies": lifecycle}))
    world.wait(20 * MINUTE)
    assert (attempts(world.run()), counts(world)) == (["0-2", "0,2"], ["3 1"])


def test_a_wait_in_the_queue_is_no_run(make_world):
    world = make_world("defaults: {patience: 1h}")
    world.batch.queue = lambda each: Wait(2 * HOUR, "stockout") if each.name.endswith("/work") else Wait()
    world.submit(job())
    world.wait(2 * HOUR, sweep_every=10 * MINUTE)
    assert (world.run().state, counts(world)) == ("succeeded", ["0"])


def test_a_retry_that_was_cancelled_before_it_ran_is_no_run(world):
    world.batch.script = exits(50001)
    world.batch.queue = lambda each: Wait(HOUR) if each.name.endswith("-r2") else Wait()
    world.submit(job())
    world.wait(5 * MINUTE)
    assert world.command({"action": "cancel", "run": "work"}).accepted
    world.wait(5 * MINUTE)
    assert world.command("work").accepted
    assert counts(world) == ["1", "1"]


NO_TOOLS = "rebatch: the job's variables cannot be kept without /proc, so the task's program was not run"


@pytest.mark.parametrize("tasks", [1, 3])
@pytest.mark.parametrize("no_start", [TaskEnd(127, 1, NO_SHELL), TaskEnd(78, 1, NO_TOOLS)], ids=["shell", "tools"])
def test_an_image_that_cannot_run_the_wrapper_costs_one_job_and_no_retry(make_world, tasks, no_start):
    world = make_world("defaults: {causes: {preempted: {retries: 2}}}")
    world.batch.script = lambda each, position: no_start if is_wrapped(each) else exits(50001, 50001)(each, position)
    world.submit(in_container(tasks, entrypoint="tool"))
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert world.run().state == "succeeded" and "BATCH_JOB_ID" in last_note(world)
    assert [is_wrapped(each) for each in world.batch.jobs()] == [False, True, False, False]
    assert counts(world) == ["1", "1", "2"]


def test_a_copy_of_a_retry_is_a_job_with_an_identity_of_its_own(world):
    world.batch.script = exits(50001)
    world.submit(job())
    world.wait(5 * MINUTE)
    first, copy = (clean(Job(each))["taskGroups"][0]["taskSpec"] for each in world.jobs())
    assert copy["runnables"] == first["runnables"]
    assert not [name for name in copy["environment"]["variables"] if "JOB" in name or "TIMES" in name]


@pytest.mark.parametrize("wait", [Wait(), Wait(3 * HOUR, "stockout")], ids=["retried", "moved"])
def test_a_job_that_runs_as_its_creator_is_left_to_batch(make_world, wait):
    world = make_world("defaults: {patience: 1h}")
    world.batch.script, world.batch.queue = exits(50001), lambda each: wait
    world.submit(job(runAsNonRoot=True))
    world.wait(4 * HOUR, sweep_every=20 * MINUTE)
    assert ([each["status"]["state"] for each in world.jobs()], world.run().state) == (["FAILED"], "failed")
    assert all(words in reason(world.run()) for words in ("preempted", "runAsNonRoot", "maxRetryCount"))
    refused = world.command("work")
    assert not refused.accepted and "runAsNonRoot" in refused.message


def with_runnables(*runnables, tasks=1):
    return job(tasks=tasks, task_spec={"runnables": list(runnables)})


def entrypoints(batch_job):
    return [each.container.entrypoint for each in batch_job.task_groups[0].task_spec.runnables]


TOOL = {"container": {"imageUri": "tool:1", "entrypoint": "tool"}}
BASH = {"container": {"imageUri": "debian", "entrypoint": "/bin/bash"}}


def test_a_container_whose_failure_batch_ignores_is_not_wrapped_on_trust(world):
    world.batch.script = exits(50001)
    world.submit(with_runnables(BASH, TOOL | {"ignoreExitStatus": True}))
    world.wait(5 * MINUTE)
    assert entrypoints(world.batch.jobs()[-1]) == ["/bin/sh", "tool"] and "ignoreExitStatus" in last_note(world)


def test_one_image_with_no_shell_leaves_the_others_their_identity(world):
    def script(batch_job, position):
        no_start = entrypoints(batch_job)[1] == "/bin/sh"
        return TaskEnd(127, 1, NO_SHELL) if no_start else exits(50001)(batch_job, position)

    world.batch.script = script
    world.submit(with_runnables(BASH, TOOL))
    world.wait(10 * MINUTE)
    assert (world.run().state, entrypoints(world.batch.jobs()[-1])) == ("succeeded", ["/bin/sh", "tool"])


@pytest.mark.parametrize(("runnable", "failed"), [(BASH, {"failed": "0"}), (TOOL, {})], ids=["a shell", "a tool"])
def test_a_programs_own_127_with_no_log_costs_no_other_task_its_retry(world, runnable, failed):
    tries = {0: [50001, 127], 1: [50001, 50001], 2: [50001]}
    world.batch.script = lambda each, at: TaskEnd((tries[original_index(each, at)] or [0]).pop(0))
    world.submit(with_runnables(runnable, tasks=3) | {"logsPolicy": {}})
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert states(world.run()) == {"succeeded": "1-2" if failed else "0-2", **failed}
    assert all(map(is_wrapped, world.batch.jobs()[1:]))


def test_a_variable_that_only_looks_like_batchs_is_no_obstacle(world):
    world.batch.script = first_try({1: TaskEnd(50001)})
    world.submit(in_container(3, entrypoint="tool", options="-e MY_BATCH_JOB_ID=$MY_BATCH_JOB_ID -e BATCH_JOB_UID"))
    world.wait(5 * MINUTE)
    assert (world.run().state, last_note(world)) == ("succeeded", "")


def test_a_success_after_batchs_own_retry_was_two_runs(world):
    codes = [50001]
    world.batch.script = lambda *_: TaskEnd(codes.pop() if codes else 0)
    world.submit(job(task_spec={"maxRetryCount": 1}))
    world.wait(5 * MINUTE)
    assert world.command({"action": "replay", "run": "work", "indices": "0"}).accepted
    assert counts(world) == ["2"]
