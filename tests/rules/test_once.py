"""Whatever is duplicated, reordered or lost, a failed task gets one successor, and is never forgotten."""

import pytest
from google.api_core import exceptions

from rebatch.cloud.batch import from_json
from rebatch.core.build.cleaning import clean
from rebatch.core.job.view import Job
from rebatch.emulators.batch import TaskEnd, Unknowns
from tests.service.scenes import attempts, end_unnoticed, exits, plan_only, reason
from tests.world import HOUR, MINUTE, PROJECT, REGION, job

UNAVAILABLE = exceptions.InternalServerError("try again")


@pytest.fixture
def failing(world):
    world.batch.script = exits(137)
    world.submit(job())
    return world


def test_the_watermark_waits_for_a_job_whose_hints_are_lost_too(failing):
    for _ in range(3):
        end_unnoticed(failing, 10 * MINUTE)
        failing.sweep()
        failing.take("events")
    failing.wait(5 * MINUTE)
    assert failing.run().state == "succeeded"


def test_a_stranger_under_the_planned_name_is_not_adopted(failing):
    messages = plan_only(failing)
    squatter = job(labels={"rebatch": "someone-else"})
    failing.submit(squatter, failing.run().attempt(2).job.id)
    failing.push("resubmit", messages[0])
    failing.wait(15 * MINUTE)
    run = failing.run()
    assert [attempt.seen for attempt in run.attempts] == [True, False, True]
    assert (run.state, run.failure_counts()) == ("succeeded", {"out_of_memory": 1})


def test_a_copy_of_a_retry_starts_no_run_and_is_not_retried(failing):
    failing.wait(5 * MINUTE)
    failing.batch.script = lambda *_: TaskEnd(137)
    copy = failing.submit(clean(Job(failing.jobs()[1])), "copy")
    failing.wait(5 * MINUTE)
    assert failing.deployment.ledger.get(copy) is None
    assert (len(failing.jobs()), failing.run().state) == (3, "succeeded")


def test_a_reused_job_id_is_a_new_run(failing):
    failing.wait(5 * MINUTE)
    old = failing.run().id
    failing.batch.delete(failing.jobs()[0]["name"])
    failing.wait(MINUTE)
    new = failing.submit(job())
    failing.wait(5 * MINUTE)
    assert failing.run("work").id == new != old
    assert attempts(failing.run(old)) == attempts(failing.run(new)) == ["0", "0"]


def test_a_retry_that_was_seen_is_never_created_again(failing):
    [message] = plan_only(failing)[:1]
    failing.push("resubmit", message)
    failing.batch.delete(failing.jobs()[1]["name"])
    failing.wait(2 * HOUR, sweep_every=10 * MINUTE)
    failing.push("resubmit", message)
    assert (failing.batch.faults.calls["CreateJob"], failing.run().state) == (1, "cancelled")


def test_past_the_life_of_its_request_id_an_attempt_is_planned_anew_free_of_charge(failing):
    failing.batch.faults.fail("CreateJob", UNAVAILABLE, times=10_000)
    failing.wait(70 * MINUTE, sweep_every=5 * MINUTE)
    failing.batch.faults.clear()
    failing.wait(10 * MINUTE)
    run = failing.run()
    assert [attempt.seen for attempt in run.attempts] == [True, False, True]
    assert (run.state, run.failure_counts()) == ("succeeded", {"out_of_memory": 1})


class TestHandsOff:
    @pytest.mark.parametrize(
        ("labels", "notifies", "retried"),
        [
            ({}, True, True),
            ({"rebatch": "rebatch"}, False, True),
            ({}, False, False),
            ({"rebatch": "another"}, True, False),
            ({"rebatch": "rebatch", "submitter": "cromwell"}, True, False),
        ],
    )
    def test_only_jobs_that_opted_in_are_retried(self, world, labels, notifies, retried):
        world.batch.script = exits(137)
        spec = job(labels=labels) | ({} if notifies else {"notifications": []})
        world.batch.create(f"projects/{PROJECT}/locations/{REGION}", "work", from_json(spec))
        world.wait(10 * MINUTE)
        assert len(world.jobs()) == 1 + retried

    def test_observe_mode_records_the_decision_and_creates_nothing_even_later(self, make_world):
        world = make_world("mode: observe")
        world.batch.script = exits(137)
        world.submit(job())
        world.wait(5 * MINUTE)
        assert "would retry with" in reason(world.run())
        assert "8 GiB" in reason(world.run())
        assert not world.command("work").accepted
        world.set_policy("mode: act")
        world.wait(HOUR, sweep_every=10 * MINUTE)
        assert len(world.jobs()) == 1

    @pytest.mark.parametrize("stop", ["cancel", "delete"])
    @pytest.mark.parametrize("announced", [True, False])
    def test_stopping_one_live_job_stops_the_whole_run(self, make_world, stop, announced):
        world = make_world(unknowns=Unknowns(announce_cancelled=announced, stopped_exit_code=137))
        world.batch.script = lambda j, i: (
            TaskEnd(137, 10) if (len(j.labels), i) == (0, 0) else TaskEnd(seconds=9 * HOUR)
        )
        world.submit(job(tasks=2))
        world.wait(2 * MINUTE)
        getattr(world.batch, stop)(world.jobs()[1]["name"])
        world.wait(10 * MINUTE)
        assert all(execution.end for execution in world.batch.executions)
        assert (len(world.batch.executions), world.run().state) == (3, "cancelled")

    def test_deleting_an_ended_job_changes_nothing(self, failing):
        messages = plan_only(failing)
        failing.batch.delete(failing.jobs()[0]["name"])
        end_unnoticed(failing, 10)
        failing.push("resubmit", messages[0])
        failing.wait(5 * MINUTE)
        assert failing.run().state == "succeeded"

    def test_a_job_that_vanishes_unseen_leaves_its_outcome_unknown(self, failing):
        failing.wait(10)
        failing.batch.delete(failing.jobs()[0]["name"])
        end_unnoticed(failing)
        failing.wait(5 * MINUTE)
        assert failing.run().state == "cancelled"
        assert "outcome is unknown" in reason(failing.run())
