"""A command that was previewed takes only the tasks that the preview counted, in the try and shape it showed."""

import pytest
from google.api_core.exceptions import PermissionDenied
from msgspec.structs import replace

from rebatch.core.model.cohort import Stage
from rebatch.core.model.indices import Indices
from rebatch.core.model.reasons import Refusal
from rebatch.core.present.search import Search
from rebatch.core.protocol.commands import Command
from rebatch.emulators.batch import TaskEnd
from rebatch.service.client.operator_client import in_bulk, preview
from tests.cli.on_call import ended
from tests.service.consent import H100S, ONLY_C3, one_failed_one_cancelled, one_failed_one_will
from tests.service.scenes import attempts, exits, states
from tests.world import HOUR, MINUTE, job, original_index


def previewed(world, **fields):
    (command,) = preview(world.deployment, [world.run()], Command(**fields)).commands
    return command.encode().decode()


@pytest.fixture
def array(world):
    return one_failed_one_will(world)


def test_a_replay_leaves_the_tasks_that_failed_after_its_preview(array):
    command = previewed(array, action="replay")
    array.wait(40 * MINUTE, sweep_every=10 * MINUTE)
    assert states(array.run())["failed"] == "0-1"
    assert array.command(command).message == "replaying task 0"
    assert attempts(array.run()) == ["0-3", "0"]


@pytest.mark.parametrize("indices", ["", "0"])
def test_a_replay_is_refused_if_a_counted_task_has_succeeded_since(array, indices):
    command = previewed(array, action="replay", indices=indices)
    array.command("work")
    array.wait(2 * HOUR, sweep_every=HOUR)
    receipt = array.command(command)
    assert receipt.refusal is Refusal.CHANGED
    assert "task 0 changed after the preview" in receipt.message
    assert attempts(array.run()) == ["0-3", "0"]


@pytest.mark.parametrize("theirs", [H100S, "work"], ids=["in another shape", "in the same shape"])
def test_a_replay_is_refused_if_its_tasks_were_replayed_since_and_have_failed_again(world, theirs):
    ended(world, "work", 1)
    command = previewed(world, action="replay")
    world.command(theirs)
    world.wait(10 * MINUTE)
    assert (world.run().state, world.command(command).refusal) == ("failed", Refusal.CHANGED)
    assert len(world.jobs()) == 2


@pytest.mark.parametrize("code", [137, 50001], ids=["in another shape", "in the same shape"])
def test_a_replay_is_refused_if_its_tasks_were_retried_since_and_are_held_again(make_world, code):
    world = make_world("defaults: {causes: {preempted: {retries: 5}}}")
    world.batch.script = exits(code, code)
    world.command({"action": "pause", "all": True})
    world.submit(job())
    world.wait(5 * MINUTE)
    command = previewed(world, action="replay")
    world.command({"action": "resume", "all": True})
    world.command({"action": "pause", "all": True})
    world.wait(5 * MINUTE)
    assert (world.run().state, world.command(command).refusal) == ("held", Refusal.CHANGED)
    assert len(world.jobs()) == 2


def test_a_new_policy_refuses_only_the_replay_whose_shape_it_would_change(world):
    ended(world, "work", 1)
    larger, plain = previewed(world, action="replay", memory="64GiB"), previewed(world, action="replay")
    world.set_policy(ONLY_C3)
    assert world.command(larger).refusal is Refusal.CHANGED
    assert world.command(plain).accepted


def test_a_replay_of_other_tasks_refuses_no_replay(array):
    array.wait(40 * MINUTE, sweep_every=10 * MINUTE)
    command = previewed(array, action="replay", indices="1")
    array.command(H100S | {"indices": "0"})
    assert array.command(command).message == "replaying task 1"


@pytest.mark.parametrize(
    "options",
    [{"variables": {"REBATCH_REINDEX": "yes"}}, {"machine": "n2-standard-8", "taskCountPerNode": 4}],
    ids=["rerun whole", "packed"],
)
def test_tasks_that_ended_in_different_shapes_run_in_those_that_the_preview_shows(make_world, options):
    world = make_world("defaults: {causes: {out_of_memory: {retries: 1}}}")
    world.batch.script = lambda each, position: TaskEnd(137 if original_index(each, position) < 4 else 1)
    world.submit(job(tasks=5, **options))
    world.wait(30 * MINUTE)
    (item,) = preview(world.deployment, [world.run()], Command(action="replay")).accepted
    assert len({rerun.before for rerun in item.reruns}) == 2
    first_replayed = world.run().next_number
    assert world.command(item.command.encode().decode()).accepted
    started = {index: each.shape for each in world.run().attempts_from(first_replayed) for index in each.indices}
    assert started == {index: rerun.after for rerun in item.reruns for index in rerun.indices}


@pytest.mark.parametrize("action", ["cancel", "pause", "resume"])
def test_a_stale_command_does_not_touch_a_later_replay(world, action):
    world.batch.script = exits(1, seconds=10 * MINUTE)
    world.submit(job())
    world.wait(MINUTE)
    world.command({"action": "pause", "run": "work"})
    command = previewed(world, action=action)
    world.wait(15 * MINUTE)
    world.command("work")
    if action == "resume":
        world.command({"action": "pause", "run": "work"})
    before = world.run()
    assert (world.command(command).refusal, world.run()) == (Refusal.CHANGED, before)


def test_a_cancel_follows_its_tasks_into_an_automatic_retry(world):
    world.batch.script = exits(137, seconds=10 * MINUTE)
    world.submit(job())
    world.wait(MINUTE)
    command = previewed(world, action="cancel")
    world.wait(12 * MINUTE)
    assert world.command(command).accepted
    world.wait(5 * MINUTE)
    assert (world.run().state, len(world.jobs())) == ("cancelled", 2)


def test_a_cancel_stops_a_replay_that_its_preview_showed(array):
    array.command("work")
    assert array.command(previewed(array, action="cancel")).message == "cancelling tasks 0-3"


def test_a_cancel_stands_though_a_replay_of_other_tasks_overtakes_it(array):
    receipt = array.publish_command(previewed(array, action="cancel"))
    (late,) = array.take("commands")
    array.command("work")
    array.push("commands", late)
    assert array.deployment.records.receipt(receipt).message == "cancelling tasks 1-3"
    array.wait(10 * MINUTE)
    assert states(array.run()) == {"succeeded": "0", "cancelled": "1-3"}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, "tasks 0-1"),
        ({"previewed": {"cancelled": "1"}}, "task 1"),
        ({"skip_cancelled": True}, "task 0"),
        ({"epoch": 1}, "tasks 0-1"),
    ],
    ids=str,
)
def test_a_message_that_names_its_run_needs_no_preview(world, fields, said):
    one_failed_one_cancelled(world)
    assert world.command({"action": "replay", "run": "work", **fields}).message == f"replaying {said}"


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"run": "work", "epoch": 0}, "epoch"),
        ({"run": "work", "epoch": 2}, "the run's epoch is 1"),
        ({"all": True, "epoch": 1}, '"epoch" goes with a "run"'),
        ({"run": "work", "skip_cancelled": True}, "only a replay"),
        ({"run": "work", "fingerprint": "abc"}, "only a replay"),
    ],
    ids=str,
)
def test_a_binding_that_no_preview_gave_is_refused(array, fields, why):
    receipt = array.command({"action": "pause", **fields})
    assert receipt.refusal is Refusal.INVALID
    assert why in receipt.message


def test_a_cancel_passes_over_tasks_that_ended_and_spares_those_that_were_replayed(array):
    command = previewed(array, action="cancel")
    array.wait(40 * MINUTE, sweep_every=10 * MINUTE)
    array.command({"action": "replay", "run": "work", "indices": "0"})
    assert array.command(command).message == "cancelling tasks 2-3"
    array.wait(2 * HOUR, sweep_every=HOUR)
    assert states(array.run()) == {"succeeded": "0", "failed": "1", "cancelled": "2-3"}


def test_a_previewed_cancel_of_a_whole_run_cancels_the_run(array):
    assert not array.command(previewed(array, action="cancel")).warning
    array.wait(10 * MINUTE)
    assert array.run().state == "cancelled"


def test_a_gang_that_a_filter_found_is_refused_if_one_of_its_tasks_is_cancelled(world):
    run = world.run(ended(world, "work", 1, tasks=2, requireHostsFile=True, taskCountPerNode=1))
    run.update(Indices([1]), replace, stage=Stage.CANCELLED)
    (refused,) = preview(world.deployment, [run], in_bulk(Command(action="replay"), Search())).refused
    assert refused.refusal == "cancelled"
    assert preview(world.deployment, [run], Command(action="replay")).tasks == 2


def test_a_task_that_is_cancelled_just_after_batch_refused_its_retry_is_not_left_for_a_filter_to_find(world):
    world.batch.script = exits(137)
    world.submit(job())
    world.batch.faults.fail("CreateJob", PermissionDenied("it may not act as the account"))
    world.wait(2 * MINUTE)
    assert world.run().state == "failed"
    assert world.command({"action": "cancel", "run": "work", "indices": "0"}).accepted
    world.wait(10 * MINUTE)
    assert states(world.run()) == {"cancelled": "0"}


def test_a_gang_is_never_taken_in_part(world):
    world.batch.script = lambda *_: TaskEnd(1, log="bug")
    world.submit(job(tasks=2, requireHostsFile=True, taskCountPerNode=1))
    world.wait(5 * MINUTE)
    assert world.run().traits.gang
    assert not world.command({"action": "replay", "run": "work", "previewed": {"failed": "0"}}).accepted
    assert world.command(previewed(world, action="replay", indices="1")).message == "replaying tasks 0-1"


@pytest.mark.parametrize(("value", "why"), [({}, "by state"), ({"failed": "9"}, "no task 9"), ({"odd": "0"}, "odd")])
def test_a_malformed_count_is_refused_and_never_means_every_task(array, value, why):
    receipt = array.command({"action": "cancel", "run": "work", "previewed": value})
    assert receipt.refusal is Refusal.INVALID
    assert why in receipt.message


def test_cancelling_one_running_task_warns_and_blocks_only_its_own_replay(array):
    assert "task 2 of work may run on" in array.command({"action": "cancel", "run": "work", "indices": "2"}).warning
    assert array.command({"action": "replay", "run": "work", "indices": "0,2"}).refusal is Refusal.STOPPING
    assert array.command("work").message == "replaying task 0"
    array.wait(3 * HOUR, sweep_every=HOUR)
    assert states(array.run()) == {"succeeded": "0,2-3", "failed": "1"}


def test_a_cancel_that_is_sent_again_under_its_key_does_not_undo_a_replay(array):
    cancel = {"action": "cancel", "run": "work", "key": "click"}
    array.command(cancel)
    array.wait(10 * MINUTE)
    assert array.command({"action": "replay", "run": "work", "key": "click"}).accepted
    assert array.command(cancel).refusal is Refusal.REPEATED
    assert array.run().state == "active"


def test_a_resume_says_which_other_pause_still_holds(array):
    targets = [{"run": "work"}, {"workload": array.run().workload}, {"all": True}]
    for target in targets:
        array.command({"action": "pause", **target})
    run, workload, everything = (array.command({"action": "resume", **target}).warning for target in targets)
    assert "resume --all" in run and "resume --workload" in run
    assert "resume --all" in workload and "resume --workload" not in workload
    assert not everything
