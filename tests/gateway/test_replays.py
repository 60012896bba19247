"""A replay runs, but the engine goes on seeing the run as it first ended."""

import pytest
from msgspec.structs import replace

from rebatch.core.job.view import Job
from rebatch.gateway import one_job
from tests.cli.on_call import functions_running, rebatch
from tests.gateway.clients import BUG, PREEMPTED, exit_codes, plain_job, tries
from tests.world import MINUTE, job


def test_no_replay_changes_what_a_new_gateway_shows(world, engine, launch):
    world.batch.script = tries(t1=[PREEMPTED, BUG])
    engine.create(plain_job(tasks=2, spot=True))
    world.wait(10 * MINUTE)
    shown = engine.job(), engine.tasks()
    assert engine.state() == "FAILED" and exit_codes(engine.task(1)) == [3]
    for command in ({}, {"indices": "0"}):
        assert world.command({"action": "replay", "run": "work", **command}).accepted
        for _ in ("while it runs", "after it has succeeded"):
            new = launch(world)
            assert (new.job(), new.tasks()) == shown
            world.wait(3 * MINUTE)
        assert world.run().state == "succeeded"


@pytest.mark.parametrize("call", ["cancel", "delete"])
def test_an_engine_that_cleans_up_an_ended_job_does_not_stop_its_replay(world, engine, call):
    world.batch.script = tries(PREEMPTED, BUG)
    engine.create(plain_job(spot=True))
    world.wait(10 * MINUTE)
    assert world.command("work").accepted
    world.now += 1
    operation = getattr(engine, call)()
    world.wait(10 * MINUTE)
    assert world.run().state == "succeeded"
    operation.result(timeout=30)
    assert len(world.jobs()) == {"cancel": 3, "delete": 1}[call]


def test_a_replay_warns_only_if_an_engine_has_been_shown_the_end(world, engine):
    world.batch.script = tries(BUG)
    engine.create()
    world.submit(job(), "plain")
    world.wait(5 * MINUTE)
    assert "moved on" in rebatch("replay", "--state", "failed", "--dry-run").stderr
    assert not rebatch("replay", "plain", "--dry-run").stderr
    with functions_running(world):
        assert "moved on" in rebatch("replay", "work").stderr
        assert not rebatch("replay", "plain").stderr


def test_releasing_a_held_task_by_a_replay_needs_no_warning_and_the_engine_sees_it_succeed(world, engine):
    world.batch.script = tries(PREEMPTED)
    world.command({"action": "pause", "all": True})
    engine.create(plain_job(spot=True))
    world.wait(5 * MINUTE)
    assert engine.state() == "RUNNING" and engine.told[-1].startswith("holding work: ")
    assert not world.command({"action": "replay", "run": "work"}).warning
    world.wait(5 * MINUTE)
    assert engine.state() == "SUCCEEDED"


def test_a_task_whose_last_attempt_the_ledger_has_forgotten_is_not_shown_with_an_earlier_exit_code(world, engine):
    world.batch.script = tries(t0=[PREEMPTED, BUG], t1=[PREEMPTED, PREEMPTED])
    engine.create(plain_job(tasks=2, spot=True))
    world.wait(10 * MINUTE)
    run = world.run()
    first, _, third = run.attempts
    tasks = one_job.Tasks(Job(world.jobs()[0]), replace(run, attempts=[first, third]), trust_success=True)
    preempted = {"status": {"state": "FAILED", "statusEvents": [{"taskExecution": {"exitCode": 50001}}]}}
    assert [each["taskExecution"] for each in tasks.status(0, preempted, {})["statusEvents"]] == [{"exitCode": 3}]
