"""One task, each cause, from its failure to its end."""

import json

import pytest
from google.api_core import exceptions

from rebatch.emulators.batch import TaskEnd, Wait
from tests.service.scenes import JAVA_OOM, exits, first_try, instances, memories, reason
from tests.world import HOUR, MINUTE, PROJECT, job, try_number


def test_out_of_memory_doubles_memory_until_it_fits(world):
    world.batch.script = exits(137, 137)
    run_id = world.submit(job())
    world.wait(10 * MINUTE)
    assert memories(world) == [4096, 8192, 16384]
    assert world.run().failure_counts() == {"out_of_memory": 2}
    tasks = {"active": 0, "held": 0, "succeeded": 1, "failed": 0, "cancelled": 0}
    assert world.outcomes() == [
        {"run": run_id, "job": "work", "project": PROJECT, "state": "succeeded", "epoch": 1, "tasks": tasks}
        | {"labels": {}, "causes": ["out_of_memory"], "reason": ""}
    ]


def test_preemption_keeps_the_size_and_goes_on_demand_after_the_second(world):
    world.batch.script = exits(50001, 50001)
    world.submit(job(spot=True))
    world.wait(10 * MINUTE)
    assert [each["provisioningModel"] for each in instances(world)] == ["SPOT", "SPOT", "STANDARD"]
    assert memories(world) == [4096] * 3


@pytest.mark.parametrize(
    ("code", "log", "cause", "retries"),
    [
        (50001, "", "preempted", 10),
        (50003, "", "infrastructure", 5),
        (137, "", "out_of_memory", 3),
        (1, JAVA_OOM, "out_of_memory", 3),
        (1, "OSError: [Errno 28] No space left on device", "disk_full", 2),
        (50005, "", "timeout", 1),
        (3, "KeyError: 'sample'", "application", 0),
    ],
)
def test_each_cause_has_its_budget_and_then_names_itself(world, code, log, cause, retries):
    world.batch.script = lambda *_: TaskEnd(code, log=log)
    world.submit(job(task_spec={"maxRunDuration": "600s"}))
    world.wait(HOUR)
    run = world.run()
    assert (run.state, len(world.jobs()), run.failure_counts()) == ("failed", retries + 1, {cause: retries + 1})
    assert reason(run).startswith(f"{cause}: ")
    assert run.check_at is None


def test_budgets_are_separate_but_attempts_are_limited_in_all(make_world):
    world = make_world("defaults: {limits: {attempts_per_task: 4}}")
    world.batch.script = exits(50001, 137, 50003, 50001, 137)
    world.submit(job())
    world.wait(HOUR)
    assert len(world.jobs()) == 4
    assert "attempts_per_task" in reason(world.run())


def test_memory_stops_at_its_limit(make_world):
    world = make_world("defaults: {limits: {memory: 12GiB}}")
    world.batch.script = lambda *_: TaskEnd(137)
    world.submit(job())
    world.wait(HOUR)
    assert memories(world) == [4096, 8192, 12288]
    assert "limits.memory" in reason(world.run())


def test_infrastructure_backs_off_from_the_second_and_a_second_silent_vm_gets_more_memory(world):
    world.batch.script = exits(50002, 50002)
    world.submit(job())
    world.wait(20 * MINUTE)
    first, second, third = world.batch.executions
    assert second.start - first.end < 15 <= third.start - second.end
    assert memories(world) == [4096, 4096, 8192]


def test_a_machine_that_batch_chose_is_named_and_is_never_e2(world):
    world.batch.script = exits(137)
    spec = job()
    del spec["allocationPolicy"]
    world.submit(spec)
    world.wait(10 * MINUTE)
    first = world.run().attempt(1)
    assert world.jobs()[0]["status"]["taskGroups"]["group0"]["instances"][0]["machineType"].startswith("e2-")
    assert not instances_of_retry(world)["machineType"].startswith("e2-")
    assert memories(world)[1] == 2 * first.memory_had_mib


def instances_of_retry(world):
    return world.jobs()[1]["allocationPolicy"]["instances"][0]["policy"]


def test_many_climb_the_same_steps_at_once(make_world):
    step = "{machine_type: c2d-highmem-56, cpus: 56, memory: 448GiB, boot_disk: 150GB}"
    world = make_world(f"defaults: {{causes: {{out_of_memory: {{steps: [{step}]}}}}}}")
    world.batch.script = exits(137)
    spec = job(machine="c2-standard-60", cpus=60, memory=240 * 1024)
    spec["allocationPolicy"]["instances"][0]["policy"]["bootDisk"] = {"sizeGb": "100"}
    for number in range(10):
        world.submit(spec, f"work-{number}")
    world.wait(5 * MINUTE)
    assert [(i["machineType"], i["bootDisk"]["sizeGb"]) for i in instances(world)[10:]] == [
        ("c2d-highmem-56", "150")
    ] * 10
    assert memories(world)[10:] == [448 * 1024] * 10


def test_a_retry_jumps_to_the_size_at_which_the_workload_succeeds(make_world):
    world = make_world()
    world.batch.script = exits(137, 137)
    world.submit(job(tasks=3), "pioneers")
    world.wait(10 * MINUTE)
    world.batch.script = exits(137)
    world.submit(job())
    world.wait(10 * MINUTE)
    assert memories(world)[3:] == [4096, 16384]
    assert "learned" in world.run().attempt(2).retry.note

    world.set_policy("defaults: {learn: {retries: false}}")
    world.submit(job(), "unlearned")
    world.wait(10 * MINUTE)
    assert memories(world)[5:] == [4096, 8192]


def test_retries_that_the_job_asked_for_are_made_by_rebatch(world):
    world.batch.script = lambda *_: TaskEnd(42)
    world.submit(job(variables={"REBATCH_RETRIES": json.dumps({"count": 2})}))
    world.wait(HOUR)
    assert len(world.batch.executions) == len(world.jobs()) == 3


def test_retries_that_batch_has_made_are_not_made_again(world):
    world.batch.script = lambda *_: TaskEnd(42)
    world.submit(job(task_spec={"maxRetryCount": 2}))
    world.wait(HOUR)
    assert (len(world.batch.executions), len(world.jobs())) == (3, 1)


def test_a_request_for_retries_outlives_the_first_job(world):
    world.batch.script = lambda batch_job, _: TaskEnd(137 if try_number(batch_job) == 1 else 42)
    policies = [{"action": "RETRY_TASK", "actionCondition": {"exitCodes": [42]}}]
    world.submit(job(task_spec={"maxRetryCount": 2, "lifecyclePolicies": policies}))
    world.wait(HOUR)
    assert [execution.exit_code for execution in world.batch.executions] == [137, 42, 42, 42]
    assert all("maxRetryCount" not in each["taskGroups"][0]["taskSpec"] for each in world.jobs()[1:])


def test_a_job_that_fails_with_no_tasks_fails_with_googles_words(world):
    world.batch.queue = lambda _: Wait(30, fatal="Disk cannot be smaller than the chosen image (30.0 GB).")
    world.submit(job())
    world.wait(5 * MINUTE)
    assert reason(world.run()).startswith("misconfigured: ")
    assert "smaller than the chosen image" in reason(world.run())


class TestLogs:
    def test_a_plain_exit_code_reads_no_log(self, world):
        world.batch.script = exits(137, 50001)
        world.submit(job())
        world.wait(10 * MINUTE)
        assert world.cloud.logging.faults.calls["ListLogEntries"] == 0

    def test_a_running_arrays_last_lines_are_given_time_to_arrive(self, world):
        world.batch.script = first_try({0: TaskEnd(1, log="starting")}, others=TaskEnd(seconds=HOUR))
        run_id = world.submit(job(tasks=2))
        world.wait(70)
        labels = {"job_uid": run_id, "task_id": f"{run_id}-group0-0"}
        world.cloud.logging.write(PROJECT, "batch_task_logs", labels, JAVA_OOM)
        world.wait(5 * MINUTE)
        assert world.run().failure_counts() == {"out_of_memory": 1}

    def test_after_an_hour_it_says_that_it_had_no_log(self, world):
        world.cloud.logging.faults.fail("ListLogEntries", exceptions.ResourceExhausted("quota"), times=1000)
        world.batch.script = exits(1, log=JAVA_OOM)
        world.submit(job())
        world.wait(55 * MINUTE)
        assert world.run().state == "active"
        world.wait(10 * MINUTE)
        assert "no log" in reason(world.run())

    def test_neither_the_ledger_nor_our_log_holds_variables_or_commands(self, world):
        world.batch.script = exits(1, log=f"{JAVA_OOM} with hunter2-hunter2")
        world.submit(job(variables={"TOKEN": "hunter2-hunter2"}))
        world.wait(10 * MINUTE)
        assert world.run().failure_counts() == {"out_of_memory": 1}
        for secret in ("hunter2", "run-the-work"):
            assert secret not in repr(world.run()) + repr(world.log)
        assert "Java" not in repr(world.log)


class TestOutputs:
    SPEC = job(variables={"REBATCH_OUTPUTS": "gs://results/${SAMPLE}/{index}.txt", "SAMPLE": "s1"})

    def write(self, world):
        world.cloud.storage.put("results", "s1/0.txt", b"done")

    def test_a_missing_output_is_retried_once_and_then_named(self, world):
        world.submit(self.SPEC)
        world.wait(10 * MINUTE)
        assert (world.run().state, len(world.jobs())) == ("failed", 2)
        assert "gs://results/s1/0.txt" in reason(world.run())

    def test_max_retry_count_does_not_cover_it(self, world):
        world.submit(job(variables={"REBATCH_OUTPUTS": "gs://results/x"}, task_spec={"maxRetryCount": 4}))
        world.wait(20 * MINUTE)
        assert len(world.jobs()) == 2

    def test_a_path_that_names_no_bucket_fails_the_task_with_the_fix(self, world):
        world.submit(job(variables={"REBATCH_OUTPUTS": "gs://out-${ENV}/x", "ENV": ""}))
        world.wait(5 * MINUTE)
        assert reason(world.run()).startswith("misconfigured: ")

    @pytest.mark.parametrize(("since", "state"), [("attempt", "failed"), ("ever", "succeeded")])
    def test_an_older_object_counts_only_if_the_profile_says_so(self, make_world, since, state):
        world = make_world(f"defaults: {{outputs: {{written_since: {since}}}}}")
        self.write(world)
        world.wait(1)
        world.submit(self.SPEC)
        world.wait(10 * MINUTE)
        assert world.run().state == state


def test_cost_is_list_price_for_the_time_that_tasks_ran(world):
    world.batch.script = exits(50001, seconds=HOUR)
    world.submit(job(machine="n2-standard-2"))
    world.wait(3 * HOUR, sweep_every=HOUR)
    hourly = 2 * 0.031611 + 8 * 0.004237
    assert [a.cost_usd for a in world.run().attempts] == pytest.approx([hourly, hourly], rel=0.01)
    assert [a.wasted_usd for a in world.run().attempts] == pytest.approx([hourly, 0], rel=0.01)


def test_a_reason_gives_its_evidence_once(world):
    world.batch.script = exits(1, log="RuntimeError: CUDA out of memory")
    world.submit(job())
    world.wait(5 * MINUTE)
    assert reason(world.run()).count("out_of_memory") == reason(world.run()).count("a lack of GPU memory") == 1
