"""The outcomes topic, and the log lines that Terraform's alerts match."""

import json
import math

import pytest
from google.api_core.exceptions import InternalServerError

from rebatch.emulators.batch import TaskEnd, Wait
from tests.service.scenes import exits, first_try
from tests.world import DAY, HOUR, MINUTE, job

TRACEBACK = "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\nKeyError: 'patient-jones'"


def logged(world, event):
    return [line for line in world.log if line["event"] == event]


def test_a_failed_run_is_announced_with_its_job_cause_and_fix(world):
    bug = TaskEnd(1, log=TRACEBACK)
    world.batch.script = first_try({0: TaskEnd(50001), 1: TaskEnd(1, log="exec format error"), 2: bug, 3: bug})
    run = world.submit(job(tasks=5, labels={"team": "genomics"}))
    world.wait(20 * MINUTE)

    (outcome,) = world.outcomes()
    assert (outcome["labels"], outcome["causes"]) == ({"team": "genomics"}, ["application", "misconfigured"])
    assert outcome["reason"].startswith("application: ") and "Correct the job" in outcome["reason"]
    (line,) = logged(world, "run_ended")
    assert (line["run"], line["job"], line["cause"], line["tasks"]) == (run, "work", "application", 3)
    assert line["fix"] and line["fix"] in outcome["reason"]


def test_a_cancelled_run_gives_its_reason(world):
    world.submit(job())
    world.command({"action": "cancel", "run": "work", "reason": "wrong input"})
    world.wait(5 * MINUTE)
    (outcome,) = world.outcomes()
    assert outcome["state"] == "cancelled" and "wrong input" in outcome["reason"]


def test_an_outcome_that_a_replay_overtook_does_not_borrow_the_replays_reason(world):
    def lose_outcomes(method, request):
        if method == "Publish" and request.topic.endswith("outcomes"):
            raise InternalServerError("for a while")

    world.batch.script, world.cloud.pubsub.faults.hook = exits(3, 4), lose_outcomes
    world.submit(job())
    world.wait(5 * MINUTE)
    world.command("work")
    world.wait(5 * MINUTE)
    world.cloud.pubsub.faults.hook = lambda method, request: None
    world.wait(5 * MINUTE)
    reasons = {outcome["epoch"]: outcome["reason"] for outcome in world.outcomes()}
    assert "replayed" in reasons[1] and "exit code 4" in reasons[2]


@pytest.mark.parametrize(
    ("ending", "variables"),
    [
        (TaskEnd(1, log=TRACEBACK), {}),
        (TaskEnd(1, log="patient-jones: MemoryError"), {}),
        (TaskEnd(), {"REBATCH_OUTPUTS": "gs://results/${WHO}.txt", "WHO": "patient-jones"}),
        (TaskEnd(), {"REBATCH_OUTPUTS": "/results/patient-jones.txt"}),
    ],
)
def test_the_functions_log_no_variable_and_no_line_of_a_tasks_log(world, ending, variables):
    world.batch.script = lambda *_: ending
    world.submit(job(variables=variables))
    world.wait(HOUR)
    assert [line["state"] for line in logged(world, "run_ended")] == ["failed"]
    assert "jones" not in json.dumps(world.log)


def test_a_held_run_is_logged_once_for_each_kind_of_hold(make_world):
    world = make_world("defaults: {limits: {retry_usd_per_run: 0.0001}}")
    world.batch.script = exits(137)
    world.command({"action": "pause", "all": True})
    run = world.submit(job())
    world.wait(2 * HOUR, sweep_every=5 * MINUTE)
    world.command({"action": "resume", "all": True})
    world.wait(2 * HOUR, sweep_every=5 * MINUTE)

    paused, too_costly = logged(world, "run_stuck")
    assert (paused["run"], paused["job"], paused["state"], paused["cause"]) == (run, "work", "held", "out_of_memory")
    assert "rebatch resume --all" in paused["fix"] and "retry_usd_per_run" in too_costly["fix"]
    assert (paused["hold"], too_costly["hold"]) == ("AllPaused", "TooCostly")


STAYS = "defaults: {patience: 1h, causes: {capacity: {retries: 0}}}"


def test_a_job_that_cannot_move_is_logged_once_at_twice_its_patience_however_often_it_is_requeued(make_world):
    world = make_world(STAYS)
    world.batch.queue = lambda _: Wait(math.inf, "stockout")
    world.submit(job())
    world.wait(115 * MINUTE, sweep_every=5 * MINUTE)
    assert logged(world, "run_stuck") == []
    world.wait(25 * MINUTE, sweep_every=5 * MINUTE)
    (line,) = logged(world, "run_stuck")
    assert (line["job"], line["state"], line["cause"]) == ("work", "queued", "capacity") and "site" in line["fix"]
    world.wait(5 * DAY, sweep_every=6 * HOUR)
    assert len(world.jobs()) == 3 and logged(world, "run_stuck") == [line]


def test_a_job_that_moves_is_not_stuck(make_world):
    world = make_world("defaults: {patience: 1h}")
    world.batch.queue = lambda batch_job: Wait(math.inf, "stockout") if batch_job.name.endswith("/work") else Wait()
    world.submit(job())
    world.wait(6 * HOUR, sweep_every=3 * HOUR)
    assert (world.run().state, logged(world, "run_stuck")) == ("succeeded", [])
