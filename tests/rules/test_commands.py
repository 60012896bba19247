"""Commands are each applied once, or refused with the reason."""

import pytest

from rebatch.emulators.batch import TaskEnd
from tests.service.consent import one_failed_one_cancelled
from tests.service.scenes import attempts, exits, first_try, memories, plan_only, states
from tests.world import HOUR, MINUTE, PROJECT, REGION, job

IMAGE = {"runnables": [{"container": {"imageUri": "registry.example:5000/worker:1", "entrypoint": "work"}}]}


@pytest.fixture
def failed(world):
    world.batch.script = lambda *_: TaskEnd(1)
    world.submit(job(task_spec=IMAGE))
    world.wait(5 * MINUTE)
    return world


@pytest.mark.parametrize(
    "typed", ["work", " work\r\n", '"work"', "\ufeffwork", f"projects/{PROJECT}/locations/{REGION}/jobs/work"]
)
def test_a_typed_job_name_replays_its_run(failed, typed):
    assert failed.command(typed).accepted
    assert len(failed.jobs()) == 2


def test_a_replay_published_before_a_stop_is_ignored(world):
    world.batch.script = lambda *_: TaskEnd(seconds=HOUR)
    world.submit(job())
    world.wait(10)
    receipt = world.publish_command("work")
    [late] = world.take("commands")
    world.now += 1
    world.batch.cancel(world.jobs()[0]["name"])
    world.wait(5 * MINUTE)
    world.push("commands", late)
    assert not world.deployment.records.receipt(receipt).accepted
    assert world.command("work").accepted


def test_a_replay_renews_budgets_and_keeps_the_history(world):
    world.batch.script = lambda *_: TaskEnd(137)
    world.submit(job())
    world.wait(10 * MINUTE)
    world.command({"action": "replay", "run": "work", "memory": "6GiB"})
    world.wait(10 * MINUTE)
    assert memories(world) == [4096, 8192, 16384, 32768, 6144, 12288, 24576, 49152]
    assert world.run().failure_counts() == {"out_of_memory": 8}


def test_a_replay_may_change_the_images_tag(failed):
    failed.command({"action": "replay", "run": "work", "image_tag": "2"})
    [runnable] = failed.jobs()[1]["taskGroups"][0]["taskSpec"]["runnables"]
    assert runnable["container"]["imageUri"] == "registry.example:5000/worker:2"


def test_tasks_that_succeeded_are_replayed_only_when_named(world):
    world.submit(job(tasks=5))
    world.wait(5 * MINUTE)
    assert not world.command("work").accepted
    assert world.command({"action": "replay", "run": "work", "indices": "1,3"}).accepted
    assert attempts(world.run()) == ["0-4", "1,3"]


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("nobody", "no run"),
        ("projects/another/locations/us-central1/jobs/work", "no run"),
        (" ", "send a run"),
        ("please replay work", "send a run"),
        ("{", "not a command"),
        ('{"a":' * 50_000, "not a command"),
        ('{"action": "replay", "run": "work", "run": "work"}', "repeated"),
        ({"action": "replay", "run": "work", "reason": "\ud83d"}, "not a command"),
        ({"action": "explode", "run": "work"}, "actions are"),
        ({"action": "replay"}, 'needs a "run"'),
        ({"action": "replay", "all": True}, 'needs a "run"'),
        ({"action": "replay", "run": "work", "memroy": "8GiB"}, "memroy"),
        ({"action": "replay", "run": "work", "service_account": "admin"}, "service_account"),
        ({"action": "replay", "run": "work", "memory": 8}, "GiB"),
        ({"action": "replay", "run": "work", "memory": "60TiB"}, "machine"),
        ({"action": "replay", "run": "work", "machine_type": "n2-huge-9"}, "n2-huge-9"),
        ({"action": "replay", "run": "work", "indices": "1"}, "no task 1"),
        ({"action": "replay", "run": "work", "indices": "x"}, "0-3,7"),
        ({"action": "replay", "run": "work", "image_tag": "evil.example/x:1"}, "another image"),
        ({"action": "cancel", "run": "work"}, "nothing to cancel"),
        ({"action": "cancel", "run": "work", "memory": "8GiB"}, "only a replay"),
        ({"action": "resume", "run": "work"}, "not paused"),
        ({"action": "pause", "workload": "typo"}, "no run has the workload"),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_bad_command_is_refused_with_the_reason_and_changes_nothing(failed, command, why):
    before = failed.run()
    receipt = failed.command(command)
    assert not receipt.accepted
    assert why in receipt.message
    assert (failed.run(), len(failed.jobs())) == (before, 1)


def test_active_tasks_cannot_be_replayed_but_their_failed_siblings_can(world):
    world.batch.script = first_try({0: TaskEnd(1, log="bug")}, others=TaskEnd(seconds=HOUR))
    world.submit(job(tasks=2))
    world.wait(5 * MINUTE)
    assert "still active" in world.command({"action": "replay", "run": "work", "indices": "0-1"}).message
    assert world.command("work").accepted
    assert attempts(world.run()) == ["0-1", "0"]


def test_a_run_that_is_still_stopping_cannot_be_replayed(make_world):
    world = make_world(stop_seconds=5 * MINUTE)
    world.batch.script = lambda *_: TaskEnd(seconds=HOUR)
    world.submit(job())
    world.wait(10)
    assert world.command({"action": "cancel", "run": "work"}).accepted
    assert "still stopping" in world.command("work").message
    world.wait(10 * MINUTE)
    assert world.run().state == "cancelled"
    assert world.command("work").accepted


def test_a_cancel_stops_a_planned_retry_from_being_created(world):
    world.batch.script = exits(137)
    world.submit(job())
    messages = plan_only(world)
    world.command({"action": "cancel", "run": "work"})
    world.push("resubmit", messages[0])
    assert (len(world.jobs()), world.run().state) == (1, "cancelled")


def test_cancelling_chosen_tasks_leaves_the_others_running(world):
    world.batch.script = exits(137, seconds=10 * MINUTE)
    world.submit(job(tasks=3))
    world.wait(10)
    world.command({"action": "cancel", "run": "work", "indices": "1"})
    world.wait(30 * MINUTE)
    assert states(world.run()) == {"succeeded": "0,2", "cancelled": "1"}


@pytest.mark.parametrize("sibling_s", [10, HOUR], ids=["the run has ended", "it goes on"])
def test_a_task_that_has_failed_is_cancelled_by_name_and_then_no_filter_replays_it(world, sibling_s):
    world.batch.script = lambda _, index: TaskEnd(3, 10) if index < 2 else TaskEnd(0, sibling_s)
    world.submit(job(tasks=3))
    world.wait(5 * MINUTE)
    ending = world.run().first_ending
    assert world.command({"action": "cancel", "run": "work", "indices": "0"}).message == "cancelling task 0"
    assert world.run().first_ending == ending
    world.wait(HOUR)
    assert states(world.run()) == {"cancelled": "0", "failed": "1", "succeeded": "2"}
    assert len(world.outcomes()) == 1
    assert world.command({"action": "replay", "run": "work", "skip_cancelled": True}).message == "replaying task 1"


@pytest.mark.parametrize("indices", ["0", "0-1"])
def test_how_a_run_ended_stands_whichever_tasks_are_then_cancelled(world, indices):
    one_failed_one_cancelled(world)
    ending = world.run().first_ending
    assert world.command({"action": "cancel", "run": "work", "indices": indices}).accepted
    assert (world.run().first_ending, ending.state, world.run().had_failed) == (ending, "failed", True)
