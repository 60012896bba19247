"""The replays that `wait` and `show` suggest are run as they are printed."""

import shlex

import pytest

from rebatch.emulators.batch import TaskEnd
from tests.cli.on_call import ended, functions_running, on_a_terminal, rebatch, rebatch_json
from tests.service.scenes import first_try, reason, states
from tests.world import HOUR, MINUTE, job, memory_mib, original_index

NO_RETRIES = "defaults: {causes: {out_of_memory: {retries: 0}, disk_full: {retries: 0}, timeout: {retries: 0}}}"


def suggested(*args, status=1):
    lines = rebatch(*args, status=status).stdout.splitlines()
    return [line.strip() for line in lines if line.strip().startswith("rebatch replay")]


def follow(world, commands):
    for command in commands:
        with functions_running(world):
            rebatch(*shlex.split(command)[1:])
    world.wait(3 * HOUR, sweep_every=HOUR)


def disk_gb(batch_job):
    return batch_job.allocation_policy.instances[0].policy.boot_disk.size_gb


def test_each_task_is_given_what_it_lacked(world):
    world.set_policy(NO_RETRIES)
    fixed = []

    def script(batch_job, position):
        return [
            TaskEnd(0),
            TaskEnd(137 if memory_mib(batch_job) < 8192 else 0),
            TaskEnd(1 if disk_gb(batch_job) < 60 else 0, log="No space left on device"),
            TaskEnd(0, 15 * MINUTE, "still working"),
            TaskEnd(0 if fixed else 3),
        ][original_index(batch_job, position)]

    world.batch.script = script
    run = world.submit(job(tasks=5, task_spec={"maxRunDuration": "600s"}))
    world.wait(HOUR, sweep_every=10 * MINUTE)

    commands = suggested("wait", "work")

    options = ["1 --memory 8GiB", "2 --boot-disk 60GB", "3 --time-limit 20m", "4"]
    assert commands == [f"rebatch replay {run} --indices {each}" for each in options]
    assert commands == suggested("show", "work", status=0)
    assert commands == [each["command"] for each in rebatch_json("wait", "work", status=1)["replays"]]
    assert suggested("show", "work", "--indices", "0,2", status=0) == commands[1:2]
    fixed.append(True)
    follow(world, commands)
    assert world.run().state == "succeeded"


def test_memory_may_pass_the_limit_that_stopped_the_retries(world):
    world.set_policy("defaults: {limits: {memory: 8GiB}}")
    world.batch.script = lambda batch_job, _: TaskEnd(137 if memory_mib(batch_job) < 16384 else 0)
    run = world.submit(job())
    world.wait(10 * MINUTE)

    assert suggested("wait", "work") == [f"rebatch replay {run} --memory 16GiB"]
    follow(world, suggested("wait", "work"))
    assert world.run().state == "succeeded"


@pytest.mark.parametrize("group", [{"variables": {"REBATCH_REINDEX": "yes"}}, {"requireHostsFile": True}])
def test_a_job_that_cannot_be_divided_is_replayed_whole(world, group):
    world.batch.script = lambda _, position: TaskEnd(3 * (position == 1))
    world.submit(job(tasks=3, **group))
    world.wait(10 * MINUTE)
    world.batch.script = lambda *_: TaskEnd(0)

    follow(world, suggested("wait", "work"))

    assert (world.run().state, len(world.run().attempts[-1].indices)) == ("succeeded", 3)


def test_cancelled_tasks_are_not_replayed_with_the_failed_ones(world):
    world.batch.script = lambda _, position: TaskEnd(3) if position else TaskEnd(0, HOUR)
    run = world.submit(job(tasks=2))
    world.wait(5 * MINUTE)
    world.command({"action": "cancel", "run": "work"})
    world.wait(5 * MINUTE)
    assert suggested("wait", "work") == [f"rebatch replay {run} --indices 1"]


def test_no_replay_is_suggested_that_would_be_refused_or_could_not_help(world):
    on_template = job() | {"allocationPolicy": {"instances": [{"instanceTemplate": "fixed"}]}}
    world.batch.script = lambda *_: TaskEnd(137)
    world.submit(on_template, "template")
    world.wait(10 * MINUTE)
    assert suggested("wait", "template") == []

    ended(world, "bug", 3)
    assert suggested("wait", "bug")
    world.set_policy("mode: observe")
    world.sweep()
    assert suggested("wait", "bug") == []


def test_a_narrow_terminal_does_not_break_the_command(world):
    world.set_policy(NO_RETRIES)
    run = ended(world, "work", 137)
    assert f"rebatch replay {run} --memory 8GiB" in on_a_terminal("wait", "work", columns=40)[1]


def test_the_replay_that_a_hold_names_releases_the_held_tasks_and_no_others(world):
    world.set_policy("defaults: {limits: {retry_usd_per_run: 0}}")
    world.batch.script = first_try({0: TaskEnd(1), 1: TaskEnd(137)})
    world.submit(job(tasks=2))
    world.wait(5 * MINUTE)
    follow(world, [reason(world.run(), 1).partition("with: ")[2]])
    assert states(world.run()) == {"failed": "0", "succeeded": "1"}
