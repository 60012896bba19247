"""Jobs that wait for other jobs never run too early, and are not lost when rebatch retries or moves those jobs."""

import math

import pytest

from rebatch.core.present.views import run_view
from rebatch.emulators.batch import TaskEnd, Unknowns, Wait
from tests.service.scenes import attempts, end_unnoticed, reason
from tests.world import DAY, HOUR, MINUTE, PROJECT, job, try_number, variable


def submit_both(world, first_tries, *, required="SUCCEEDED", first=None, tries=()):
    """Submits `first`, and `work`, which waits for it. Each has these outcomes, and then succeeds."""

    def script(batch_job, _):
        outcomes = tries if variable(batch_job, "DEPENDENT") else first_tries
        return (*outcomes, TaskEnd())[min(try_number(batch_job) - 1, len(outcomes))]

    world.batch.script = script
    world.submit(first or job(), "first")
    world.submit(job(variables={"DEPENDENT": "1"}) | {"dependencies": [{"items": {"first": required}}]})


def executions(world, name):
    return [each for each in world.batch.executions if each.job.rpartition("/")[2].startswith(name)]


def ran_once_after_the_first(world):
    [dependent] = executions(world, "work")
    return world.run().state == "succeeded" and dependent.start >= executions(world, "first")[-1].end


@pytest.mark.parametrize("v1alpha", [True, False])
def test_a_job_that_waits_for_another_is_not_moved(world, v1alpha):
    submit_both(world, [TaskEnd(seconds=9 * HOUR)], first=job(task_spec={"maxRunDuration": "86400s"}))
    world.batch.serves_v1alpha = v1alpha
    world.wait(8 * HOUR, sweep_every=HOUR)
    assert ("first" in run_view(world.run(), PROJECT).tasks[0].reason) == v1alpha
    world.wait(2 * HOUR, sweep_every=HOUR)
    assert ran_once_after_the_first(world)
    assert (attempts(world.run()), world.batch.faults.calls["CancelJob"]) == (["0"], 0)


def test_its_patience_begins_when_that_wait_ends(make_world):
    world = make_world("defaults: {patience: 1h}")
    world.batch.queue = lambda batch_job: Wait(math.inf, "stockout") if batch_job.name.endswith("/work") else Wait()
    submit_both(world, [TaskEnd(seconds=3 * HOUR)])
    world.wait(3 * HOUR + 50 * MINUTE, sweep_every=10 * MINUTE)
    assert attempts(world.run()) == ["0"]
    world.wait(30 * MINUTE, sweep_every=5 * MINUTE)
    assert ran_once_after_the_first(world)


@pytest.mark.parametrize("tasks_while_queued", [False, True])
def test_it_runs_once_the_retry_of_its_prerequisite_has_succeeded(make_world, tasks_while_queued):
    world = make_world(unknowns=Unknowns(tasks_while_queued=tasks_while_queued))
    submit_both(world, [TaskEnd(50001), TaskEnd(seconds=HOUR)])
    world.wait(30 * MINUTE, sweep_every=10 * MINUTE)
    assert (world.run().state, world.jobs()[1]["status"]["state"]) == ("active", "FAILED")
    assert run_view(world.run(), PROJECT).headline == "It waits for job first to end."
    world.wait(HOUR, sweep_every=10 * MINUTE)
    assert ran_once_after_the_first(world)
    assert world.run().failure_counts() == {}


def test_it_runs_after_a_prerequisite_that_was_moved(make_world):
    world = make_world("defaults: {patience: 1h}")
    world.batch.queue = lambda batch_job: Wait(2 * HOUR, "stockout") if batch_job.name.endswith("/first") else Wait()
    submit_both(world, [])
    world.wait(2 * HOUR, sweep_every=10 * MINUTE)
    assert world.jobs()[0]["status"]["state"] == "CANCELLED"
    assert ran_once_after_the_first(world)


def test_it_fails_with_its_prerequisite_and_can_be_replayed_behind_it(world):
    submit_both(world, [TaskEnd(3), TaskEnd(seconds=HOUR)])
    world.wait(20 * MINUTE, sweep_every=5 * MINUTE)
    assert (world.run().state, world.run().failure_counts()) == ("failed", {})
    assert "needs job first to succeed, and that job failed" in reason(world.run())
    assert world.command("first").accepted and world.command("work").accepted
    world.wait(2 * HOUR, sweep_every=10 * MINUTE)
    assert ran_once_after_the_first(world)


def test_a_replay_of_a_job_that_was_cancelled_while_it_waited_waits_again(world):
    submit_both(world, [TaskEnd(seconds=HOUR)])
    world.wait(MINUTE)
    world.command({"action": "cancel", "run": "work"})
    world.wait(5 * MINUTE)
    assert world.command("work").accepted
    world.wait(2 * HOUR, sweep_every=10 * MINUTE)
    assert ran_once_after_the_first(world)


@pytest.mark.parametrize(("required", "exit_code"), [("SUCCEEDED", 1), ("FAILED", 0)])
def test_it_fails_if_a_prerequisite_that_is_no_run_ends_the_wrong_way(world, required, exit_code):
    submit_both(world, [TaskEnd(exit_code)], required=required, first=job() | {"notifications": []})
    world.wait(5 * MINUTE)
    assert (world.run().state, executions(world, "work")) == ("failed", [])


@pytest.mark.parametrize("supervised", [True, False])
def test_a_later_job_with_the_prerequisites_id_does_not_count(world, supervised):
    submit_both(world, [TaskEnd(3)], first=job() if supervised else job() | {"notifications": []})
    world.wait(20 * MINUTE, sweep_every=5 * MINUTE)
    world.batch.delete(world.jobs()[0]["name"])
    world.wait(MINUTE)
    world.batch.script = lambda *_: TaskEnd()
    world.submit(job(), "first")
    world.wait(5 * MINUTE)
    assert world.command("work").accepted
    world.wait(20 * MINUTE, sweep_every=5 * MINUTE)
    assert (world.run().state, executions(world, "work")) == ("failed", [])


def test_a_retry_does_not_need_its_prerequisite_to_exist_still(world):
    submit_both(world, [], tries=[TaskEnd(50001, 10 * MINUTE)])
    world.wait(5 * MINUTE)
    world.batch.delete(world.jobs()[0]["name"])
    world.wait(20 * MINUTE, sweep_every=5 * MINUTE)
    assert (world.run().state, attempts(world.run())) == ("succeeded", ["0", "0"])


@pytest.mark.parametrize(("v1alpha", "state"), [(True, "succeeded"), (False, "failed")])
def test_a_wait_of_more_than_two_days_never_ends_in_running_too_early(world, v1alpha, state):
    submit_both(world, [TaskEnd(seconds=3 * DAY)])
    world.batch.serves_v1alpha = v1alpha
    world.wait(3 * DAY + 12 * HOUR, sweep_every=6 * HOUR)
    assert world.run().state == state
    assert ran_once_after_the_first(world) if v1alpha else "v1alpha" in reason(world.run())


def with_output(world, *, written_in_try):
    """A first job that exits 0 every time, and takes 20 minutes to write its output in this try."""
    world.cloud.storage.create_bucket("results")
    written = TaskEnd(seconds=20 * MINUTE, on_end=lambda: world.cloud.storage.put("results", "part", b"x"))
    tries = [written if number == written_in_try else TaskEnd() for number in (1, 2)]
    return {"first_tries": tries, "first": job(variables={"REBATCH_OUTPUTS": "gs://results/part"})}


def counted_after_the_first(world):
    last_start, first_end = executions(world, "work")[-1].start, executions(world, "first")[-1].end
    return world.run().state == "succeeded" and last_start >= first_end and not world.run().failure_counts()


def test_a_job_that_batch_lets_go_early_is_stopped_and_run_later(world):
    submit_both(world, **with_output(world, written_in_try=2), tries=[TaskEnd(seconds=HOUR)])
    world.wait(10 * MINUTE)
    assert (world.run().state, world.jobs()[1]["status"]["state"]) == ("active", "CANCELLED")
    assert "before the run of job first had ended" in run_view(world.run(), PROJECT).tasks[0].reason
    world.wait(2 * HOUR, sweep_every=5 * MINUTE)
    assert counted_after_the_first(world)
    assert variable(world.batch.jobs()[-1], "REBATCH_TIMES_RUN") == "0"  # so that it resumes from nothing of that start


@pytest.mark.parametrize("exit_code", [0, 1])
def test_an_early_start_that_ends_before_anyone_sees_it_does_not_count(world, exit_code):
    submit_both(world, **with_output(world, written_in_try=2))
    script = world.batch.script
    world.batch.script = lambda each, at: TaskEnd(exit_code) if each.name.endswith("/work") else script(each, at)
    end_unnoticed(world, 10 * MINUTE)
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert counted_after_the_first(world) and len(executions(world, "work")) == 2


def test_it_fails_if_the_output_never_comes(world):
    submit_both(world, **with_output(world, written_in_try=None))
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert world.run().state == "failed" and "needs job first to succeed" in reason(world.run())


def test_a_job_for_failures_does_not_count_if_a_retry_mends_the_failure(world):
    submit_both(world, [TaskEnd(50001)], required="FAILED")
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert world.run().state == "failed" and "needs job first to fail" in reason(world.run())


def test_a_start_is_not_early_just_because_rebatch_is_late(world):
    submit_both(world, **with_output(world, written_in_try=1))
    end_unnoticed(world, 30 * MINUTE)
    for body in reversed(world.take("events")):  # it hears of the dependent first
        world.push("events", body)
    world.wait(5 * MINUTE)
    assert ran_once_after_the_first(world) and not world.batch.faults.calls["CancelJob"]


def test_an_early_start_spoils_the_jobs_that_wait_for_it_in_turn(world):
    submit_both(world, **with_output(world, written_in_try=2))
    world.submit(job(variables={"DEPENDENT": "1"}) | {"dependencies": [{"items": {"work": "SUCCEEDED"}}]}, "last")
    end_unnoticed(world, 10 * MINUTE)
    world.wait(2 * HOUR, sweep_every=5 * MINUTE)
    assert counted_after_the_first(world) and world.run("last").state == "succeeded"
    assert executions(world, "last")[-1].start >= executions(world, "work")[-1].end


def test_while_outputs_cannot_be_checked_it_runs_on_and_its_result_is_held(world):
    submit_both(world, **with_output(world, written_in_try=1), tries=[TaskEnd(seconds=10 * MINUTE)])
    world.cloud.storage.deny("results")
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert (world.run().state, world.jobs()[1]["status"]["state"]) == ("held", "SUCCEEDED")
    assert world.command({"action": "replay", "run": "work", "held": True}).refusal == "still_active"
    world.cloud.storage.allow("results")
    world.wait(30 * MINUTE, sweep_every=5 * MINUTE)
    assert ran_once_after_the_first(world)


def test_a_prerequisite_that_was_met_and_deleted_does_not_fail_an_early_start(world):
    world.batch.script = lambda each, _: TaskEnd(50001 if each.name.endswith("/first") else 0, 5 * MINUTE)
    world.submit(job() | {"notifications": []}, "prep")
    world.submit(job(), "first")
    world.submit(job() | {"dependencies": [{"items": {"prep": "SUCCEEDED", "first": "FINISHED"}}]})
    end_unnoticed(world, 6 * MINUTE)
    world.batch.delete(world.jobs()[0]["name"])
    end_unnoticed(world, MINUTE)
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert counted_after_the_first(world)


def test_a_file_from_an_early_start_is_not_the_output_of_the_run(make_world):
    world = make_world("defaults: {outputs: {written_since: run}}")
    scene = with_output(world, written_in_try=2)

    def script(batch_job, _):
        if batch_job.name.endswith("/work"):
            world.cloud.storage.put("results", "merged", b"x")
        return scene["first_tries"][try_number(batch_job) - 1] if "/first" in batch_job.name else TaskEnd()

    world.batch.script = script
    world.submit(scene["first"], "first")
    merge = job(variables={"REBATCH_OUTPUTS": "gs://results/merged"})
    world.submit(merge | {"dependencies": [{"items": {"first": "SUCCEEDED"}}]})
    world.wait(2 * HOUR, sweep_every=5 * MINUTE)
    assert (world.run("first").state, world.run().state) == ("succeeded", "failed")


def test_a_success_that_is_held_outlives_its_job(world):
    submit_both(world, **with_output(world, written_in_try=1))
    world.cloud.storage.deny("results")
    world.wait(30 * MINUTE, sweep_every=5 * MINUTE)
    world.batch.delete(world.jobs()[1]["name"])
    world.cloud.storage.allow("results")
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert ran_once_after_the_first(world)


@pytest.mark.parametrize("required", ["FAILED", "FINISHED"])
def test_a_run_that_failed_still_counts_as_failed_once_its_task_is_cancelled(world, required):
    ends = {"first": TaskEnd(3, 10), "other": TaskEnd(0, HOUR), "work": TaskEnd()}
    world.batch.script = lambda batch_job, _: ends[batch_job.name.rpartition("/")[2].partition("-")[0]]
    world.submit(job(), "first")
    world.submit(job(), "other")
    world.submit(job() | {"dependencies": [{"items": {"first": required, "other": "SUCCEEDED"}}]})
    world.wait(10 * MINUTE)
    assert world.command({"action": "cancel", "run": "first", "indices": "0"}).accepted
    world.wait(2 * HOUR, sweep_every=20 * MINUTE)
    assert (world.run("first").state, world.run().state) == ("cancelled", "succeeded")
