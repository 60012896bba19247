"""Arrays are repaired task by task."""

from collections import Counter
from itertools import pairwise

import pytest

from rebatch.cloud.ledger_format import to_document
from rebatch.emulators.batch import TaskEnd, Unknowns
from tests.service.scenes import (
    attempts,
    end_unnoticed,
    first_try,
    instances,
    memories,
    most_at_once,
    quiet_job,
    reason,
    states,
)
from tests.world import HOUR, MINUTE, job, original_index, try_number, variable

LONG = TaskEnd(seconds=HOUR)


def test_only_failed_tasks_are_rerun_grouped_by_remedy(world):
    world.batch.script = first_try({1: TaskEnd(50001), 7: TaskEnd(50003), 3: TaskEnd(137), 5: TaskEnd(1)})
    world.submit(job(tasks=10))
    end_unnoticed(world)
    world.wait(10 * MINUTE)
    run = world.run()
    assert dict(zip(attempts(run), memories(world), strict=True)) == {"0-9": 4096, "1,7": 4096, "3": 8192}
    assert states(run) == {"succeeded": "0-4,6-9", "failed": "5"}


def test_a_retrys_own_failures_are_charged_to_the_original_indices(world):
    def script(batch_job, position):
        return TaskEnd(137 if try_number(batch_job) <= {3: 1, 8: 2}.get(original_index(batch_job, position), 0) else 0)

    world.batch.script = script
    world.submit(job(tasks=10))
    world.wait(30 * MINUTE)
    assert attempts(world.run()) == ["0-9", "3,8", "8"]
    assert [cohort.failures for cohort in world.run().cohorts if 8 in cohort.indices] == [(("out_of_memory", 2),)]


def test_while_siblings_run_failures_are_retried_in_waves(world):
    world.batch.script = first_try({i: TaskEnd(137, 100 * (i + 1)) for i in range(9)}, others=LONG)
    world.submit(job(tasks=12))
    world.wait(2 * HOUR)
    run = world.run()
    starts = [attempt.planned_at for attempt in run.attempts[1:]]
    assert len(starts) == 3
    assert all(later - earlier >= 10 * MINUTE for earlier, later in pairwise(starts))
    assert starts[-1] < run.attempt(1).ended_at
    assert run.state == "succeeded"


def test_a_large_job_whose_failures_wait_for_its_slots_is_listed_once_a_wave(world):
    world.batch.script = first_try({index: TaskEnd(137) for index in range(0, 600, 20)})
    world.submit(job(tasks=600, parallelism="20"))
    world.wait(25 * MINUTE)
    assert world.batch.faults.calls["ListTasks"] <= 2 * 4
    assert world.run().failure_counts()["out_of_memory"] >= 15  # at most a wave behind
    world.wait(20 * MINUTE)
    assert (world.run().state, len(world.batch.executions)) == ("succeeded", 630)


class TestALargeJobBetweenWaves:
    """Task 0 has had its wave, task 1 has succeeded since, and the rest run on."""

    def begin(self, world):
        world.batch.script = first_try({0: TaskEnd(137, 10), 1: TaskEnd(0, 3 * MINUTE)}, others=LONG)
        world.submit(job(tasks=501))
        world.wait(4 * MINUTE)
        assert (attempts(world.run()), 1 in world.run().tasks_in_jobs) == (["0-500", "0"], True)

    def test_deleting_it_loses_no_success(self, make_world):
        world = make_world(stop_seconds=MINUTE)
        self.begin(world)
        world.batch.delete(world.jobs()[0]["name"])
        world.wait(5 * MINUTE)
        assert states(world.run()) == {"succeeded": "0-1", "cancelled": "2-500"}

    def test_it_is_cancelled_as_soon_as_none_of_its_tasks_is_wanted(self, world):
        self.begin(world)
        world.command({"action": "cancel", "run": "work", "indices": "2-500"})
        world.wait(3 * MINUTE)
        assert world.jobs()[0]["status"]["state"] == "CANCELLED"


@pytest.mark.parametrize("parallelism", [1, 3, 10])
def test_the_jobs_parallelism_caps_the_whole_run(world, parallelism):
    world.batch.script = first_try({i: TaskEnd((137, 50001)[i % 2], 200 + i) for i in range(0, 30, 3)})
    world.submit(job(tasks=30, parallelism=str(parallelism)))
    world.wait(2 * HOUR, sweep_every=5 * MINUTE)
    assert (world.run().state, most_at_once(world)) == ("succeeded", parallelism)


def test_a_task_that_lost_its_vm_waits_for_its_job_to_end(make_world):
    world = make_world(unknowns=Unknowns(lost_tasks_run_on=True))
    world.batch.script = first_try({0: TaskEnd(50002)}, others=LONG)
    world.submit(job(tasks=2))
    world.wait(50 * MINUTE)
    assert len(world.jobs()) == 1
    world.wait(20 * MINUTE)
    assert attempts(world.run()) == ["0-1", "0"]


def test_tasks_that_never_ran_are_requeued_free_of_charge(make_world):
    world = make_world(unknowns=Unknowns(failure_stops_siblings=True, stopped_task_state="UNEXECUTED"))
    world.batch.script = first_try({1: TaskEnd(137)})
    world.submit(job(tasks=6, parallelism="1"))
    world.wait(HOUR)
    assert (world.run().state, world.run().failure_counts()) == ("succeeded", {"out_of_memory": 1})
    assert sorted(attempts(world.run())) == ["0-5", "1", "2-5"]


def test_a_gang_gets_one_verdict_and_is_rerun_whole_after_it_has_ended(world):
    world.batch.script = first_try({0: TaskEnd(1, 70), 1: TaskEnd(50001, 60), 2: TaskEnd(0, 600)})
    world.submit(job(tasks=3, requireHostsFile=True))
    world.wait(9 * MINUTE)
    assert len(world.jobs()) == 1
    world.wait(10 * MINUTE)
    assert (attempts(world.run()), world.run().failure_counts()) == (["0-2", "0-2"], {"preempted": 3})


@pytest.mark.parametrize("gang", [False, True])
def test_a_cancel_that_comes_too_late_does_not_excuse_a_missing_output(world, gang):
    world.submit(job(tasks=2, requireHostsFile=gang, variables={"REBATCH_OUTPUTS": "gs://results/{index}.txt"}))
    world.wait(10)
    end_unnoticed(world)
    world.take("events")
    assert world.command({"action": "cancel", "run": "work"}).accepted
    world.wait(10 * MINUTE)
    assert (states(world.run()), len(world.jobs())) == ({"cancelled": "0-1"}, 1)


class TestInOrder:
    SPEC = job(tasks=4, schedulingPolicy="IN_ORDER", parallelism="1")

    def test_it_goes_on_in_order_from_the_task_that_failed(self, make_world):
        world = make_world(unknowns=Unknowns(failure_stops_siblings=True))
        world.batch.script = first_try({1: TaskEnd(137)})
        world.submit(self.SPEC)
        world.wait(HOUR)
        assert (attempts(world.run()), world.run().state) == (["0-3", "1", "2-3"], "succeeded")

    def test_it_is_not_retried_once_a_later_task_has_succeeded(self, world):
        world.batch.script = first_try({1: TaskEnd(137)})
        world.submit(self.SPEC)
        world.wait(HOUR)
        assert states(world.run()) == {"succeeded": "0,2-3", "failed": "1"}
        assert "IN_ORDER" in reason(world.run(), 1)


def test_evidence_that_differs_for_every_task_keeps_the_document_small(make_world):
    world = make_world("defaults: {scouts: 0}")
    world.submit(job(tasks=3000, variables={"REBATCH_OUTPUTS": "gs://results/{index}.txt"}))
    world.wait(10 * MINUTE)
    assert states(world.run()) == {"failed": "0-2999"}
    assert len(world.run().cohorts) < 20


def test_half_of_a_huge_array_failing_for_three_causes_over_four_rounds(make_world, scaled):
    world = make_world("defaults: {causes: {out_of_memory: {retries: 4}}}")
    count, durations, listed, tries = scaled(100_000, to=300), scaled(97, to=3), {}, Counter()

    def script(batch_job, position):
        if batch_job.uid not in listed:
            listed[batch_job.uid] = variable(batch_job, "REBATCH_TASK_INDICES", "").split() or range(count)
        index = int(listed[batch_job.uid][position])
        tries[index] += 1
        code = (137, 50001, 50003)[index // 2 // 3 ** tries[index] % 3] if index % 2 and tries[index] <= 4 else 0
        return TaskEnd(code, 300 + index % durations)

    world.batch.script = script
    world.submit(quiet_job(tasks=count, spot=True, parallelism=str(count // 20)))
    world.wait(16 * HOUR, sweep_every=10 * MINUTE)
    run = world.run()
    size = len(to_document(run)["body"])
    print(f"{count} tasks: {len(world.jobs())} jobs, {size} bytes")
    assert run.state == "succeeded"
    assert len(world.batch.executions) == count + 4 * count // 2
    assert len(world.jobs()) < 100
    assert size < 1 << 20


class TestAPackedArray:
    SPEC = job(tasks=16, memory=8192, machine="n2-standard-32")

    def test_one_task_that_needs_more_memory_gets_a_machine_for_one(self, world):
        world.batch.script = first_try({3: TaskEnd(137)})
        world.submit(self.SPEC)
        world.wait(10 * MINUTE)
        assert (instances(world)[1]["machineType"], memories(world)[1]) == ("n2-highmem-2", 16384)

    def test_a_machine_that_its_user_named_stays_and_is_priced_whole(self, world):
        world.batch.script = first_try({3: TaskEnd(50001)})
        world.submit(self.SPEC)
        world.wait(10 * MINUTE)
        first, retry = world.run().attempts
        assert instances(world)[1]["machineType"] == "n2-standard-32"
        assert retry.cost_usd == pytest.approx(first.cost_usd, rel=0.05)


def test_a_program_that_looks_its_index_up_is_never_wrapped_as_well(world):
    runnable = {"script": {"text": "work"}, "environment": {"variables": {"REBATCH_REINDEX": "program"}}}
    world.batch.script = first_try({1: TaskEnd(137)})
    world.submit(job(tasks=3, task_spec={"runnables": [runnable]}))
    world.wait(10 * MINUTE)
    assert len(world.jobs()) == 1
    assert "taskSpec.environment" in reason(world.run(), 1)
