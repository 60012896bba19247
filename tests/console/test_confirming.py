"""A confirmation does what its preview said, and no more."""

import re
from html import unescape

import pytest
from google.api_core.exceptions import InternalServerError

from rebatch.emulators.batch import TaskEnd, Wait
from tests.console.seeding import submit_sheet
from tests.service.consent import H100S, held_and_cancelled, one_failed_one_cancelled
from tests.service.scenes import attempts, first_try, instances, states
from tests.world import HOUR, MINUTE, job, memory_mib


def marked(page):
    """The reason that stands beside each field that is marked as wrong."""
    names = re.findall(r'name="(\w+)"[^>]* aria-invalid="true"', page.text)
    return {name: unescape(re.search(rf'id="{name}-error"[^>]*>(.*?)</p>', page.text)[1]) for name in names}


@pytest.fixture
def running(world):
    """Task 0 has failed, and tasks 1 and 2 run for an hour."""
    world.batch.script = first_try({0: TaskEnd(1, log="bug")}, others=TaskEnd(0, HOUR))
    world.submit(job(tasks=3))
    world.wait(5 * MINUTE)


def test_chosen_tasks_that_succeed_before_the_confirmation_get_a_new_preview(world, operator, fail_runs):
    fail_runs("work", tasks=3)
    preview = operator.get("/replay?run=work&indices=1")
    world.command({"action": "replay", "run": "work", "memory": "16GiB"})
    world.wait(2 * MINUTE)
    words = operator.words(operator.confirm(preview, reason="again"))
    assert "The run has changed since your preview" in words
    assert "1 task that succeeded will run again" in words
    assert not world.take("commands")


def test_tasks_that_succeed_while_the_command_is_on_its_way_are_not_run_again(world, operator, fail_runs):
    fail_runs("work", tasks=3)
    preview = operator.get("/replay?run=work&indices=1")
    world.publish_command({"action": "replay", "run": "work", "memory": "16GiB"})
    world.now += 1
    result = operator.confirm(preview, reason="again")
    earlier, ours = world.take("commands")
    world.push("commands", earlier)
    world.wait(2 * MINUTE)
    world.push("commands", ours)
    assert re.search("Replay refused.*Preview it again.*task 1 changed", operator.answer(world, result))
    assert attempts(world.run()) == ["0-2", "0-2"]


def test_tasks_that_fail_after_the_preview_are_not_replayed(world, operator):
    world.batch.script = lambda _, position: TaskEnd(1, 15 * MINUTE if position else 10, "bug")
    world.submit(job(tasks=10))
    world.wait(5 * MINUTE)
    preview = operator.get("/replay?run=work")
    assert "Replay 1 task" in operator.words(preview)
    world.wait(20 * MINUTE, sweep_every=5 * MINUTE)
    assert states(world.run()) == {"failed": "0-9"}
    assert "Replaying task 0." in operator.answer(world, operator.confirm(preview, reason="again"))
    assert attempts(world.run()) == ["0-9", "0"]


def test_replay_all_with_no_state_takes_only_failed_runs(world, operator, fail_runs):
    fail_runs("failed")
    world.batch.script = lambda *_: TaskEnd(50001, 5 * MINUTE)
    for name, action in (("cancelled", "cancel"), ("paused", "pause")):
        world.submit(job(spot=True), name)
        world.wait(10)
        world.command({"action": action, "run": name})
    world.wait(10 * MINUTE)
    assert [world.run(name).state for name in ("cancelled", "paused")] == ["cancelled", "held"]

    preview = operator.get("/replay?scope=filter")
    assert "Replay every failed run that matches" in operator.words(preview)
    assert "1 accepted" in operator.answer(world, operator.confirm(preview, reason="again"))
    assert [len(world.run(name).attempts) for name in ("failed", "cancelled", "paused")] == [2, 1, 1]


@pytest.mark.parametrize(
    "query",
    [
        "scope=filter",
        "scope=filter&state=failed",
        "scope=filter&cause=application",
        "scope=filter&label=step%3Dalign",
        "run=work&state=failed",
    ],
)
def test_no_replay_from_a_list_of_failed_runs_restarts_a_cancelled_task(world, operator, query):
    one_failed_one_cancelled(world)
    operator.answer(world, operator.confirm(operator.get(f"/replay?{query}"), reason="fixed"))
    assert attempts(world.run()) == ["0-1", "0"]


@pytest.mark.parametrize("query", ["scope=filter", "run=work"])
def test_the_held_tab_replays_the_held_tasks_and_no_others(world, operator, query):
    held_and_cancelled(world)
    operator.answer(world, operator.confirm(operator.get(f"/replay?state=held&{query}"), reason="go on"))
    assert attempts(world.run()) == ["0-2", "2"]


def test_the_cancelled_tab_replays_only_the_runs_that_are_selected(world, operator, running):
    world.command({"action": "cancel", "run": "work"})
    world.wait(5 * MINUTE)
    assert re.search(r'"/replay" name="scope" value="filter" disabled', operator.get("/runs?state=cancelled").text)
    refused = operator.get("/replay?scope=filter&state=cancelled")
    assert refused.status_code == 400 and "select them" in operator.words(refused)
    operator.answer(world, operator.confirm(operator.get("/replay?run=work&state=cancelled"), reason="after all"))
    assert attempts(world.run()) == ["0-2", "0-2"]


def test_a_preview_gives_each_tasks_own_state(world, operator):
    one_failed_one_cancelled(world)
    words = operator.read("/replay?run=work")
    assert "2 tasks 1 failed, 1 cancelled" in words
    assert "failed task 0 cancelled task 1" in words
    assert "consent withdrawn" in words


def test_a_preview_of_a_small_machine_does_not_start_the_gpus_of_someone_elses_replay(world, operator, fail_runs):
    fail_runs("bug")
    preview = operator.get("/replay?run=bug")
    world.command(H100S | {"run": "bug"})
    world.wait(10 * MINUTE)
    assert world.run("bug").state == "failed"
    words = operator.answer(world, operator.confirm(preview, reason="again"))
    assert [each["machineType"] for each in instances(world)] == ["n2-custom-2-4096", "a3-highgpu-8g"]
    assert re.search("The run has changed since your preview.* will run on a3-highgpu-8g", words)


def test_a_stale_cancel_does_not_stop_a_later_replay(world, operator):
    world.batch.script = first_try({0: TaskEnd(1, 5 * MINUTE, "bug")})
    world.submit(job())
    world.wait(MINUTE)
    preview = operator.get("/cancel?run=work")
    world.wait(10 * MINUTE)
    world.command("work")
    world.now += 1
    words = operator.answer(world, operator.confirm(preview))
    world.wait(10 * MINUTE)
    assert world.run().state == "succeeded"
    assert "The run has changed since your preview" in words


@pytest.mark.parametrize(
    ("field", "value", "why"),
    [
        ("memory", "999 TiB", "machine"),
        ("memory", "64", "has no unit"),
        ("machine_type", "N2 big!", "machine type"),
        ("machine_type", "n2-huge-9", "n2-huge-9"),
        ("gpus", "one", "whole number"),
        ("time_limit", "90d", ""),
        ("image_tag", "v2", "exactly one image"),
        ("indices", "7", "indices end at 2"),
        ("names", "S1", "have no names"),
    ],
)
def test_an_impossible_value_marks_its_field_and_can_be_corrected(world, operator, fail_runs, field, value, why):
    fail_runs("work", tasks=3)
    page = operator.confirm(operator.get("/replay?run=work"), reason="again", boot_disk="50GB", **{field: value})
    assert (page.status_code, list(marked(page))) == (400, [field])
    assert why in marked(page)[field]
    assert not marked(page)[field].lower().startswith(f"{field}:")
    assert not re.search(r'name="send"[^>]* disabled', page.text)

    corrected = operator.confirm(page, **{field: ""})
    assert (corrected.status_code, marked(corrected), world.take("commands")) == (200, {}, [])
    assert "Replay accepted" in operator.answer(world, operator.confirm(corrected))


def test_an_impossible_value_is_marked_for_several_runs_too(operator, fail_runs):
    fail_runs("first", "second")
    assert list(marked(operator.get("/replay?scope=filter&memory=999TiB&cpus=4"))) == ["memory"]


def test_a_change_leads_to_a_calm_second_step_with_the_new_shape_and_cost(world, operator, fail_runs):
    fail_runs("work")
    second = operator.confirm(operator.get("/replay?run=work"), reason="more", memory="64GiB")
    assert (second.status_code, second.request.method, world.take("commands")) == (200, "GET", [])
    assert "notice failed" not in second.text
    shown = re.search(r"\$[\d.]+ estimated.* will run on (\S+), .* memory 4 GiB → 64 GiB", operator.words(second))
    operator.answer(world, operator.confirm(second))
    assert (world.run().attempt(2).shape.machine_type, memory_mib(world.batch.jobs()[-1])) == (shown[1], 65536)


def test_a_total_says_how_many_runs_it_leaves_out(world, operator, fail_runs):
    fail_runs("priced")
    world.batch.queue = lambda _: Wait(HOUR)
    world.submit(job(), "never-ran")
    world.command({"action": "cancel", "run": "never-ran"})
    world.wait(2 * MINUTE)
    assert "The estimate leaves out 1 run" in operator.read("/replay?run=priced&run=never-ran")
    assert "leaves out" not in operator.read("/replay?run=priced")


def test_cancelling_one_running_task_says_that_it_runs_on_and_affects_no_other(world, operator, running):
    assert "may run on" not in operator.read("/cancel?run=work")
    preview = operator.get("/cancel?run=work&indices=1")
    assert "task 1 of work may run on" in operator.words(preview)
    assert "may run on" in operator.answer(world, operator.confirm(preview))
    assert re.search(r'id="banner">.*?<span>In attempt 1, which is running', operator.get("/runs/work").text)
    assert "Stopping" not in operator.read("/runs")
    assert "Replaying task 0." in operator.answer(world, operator.confirm(operator.get("/replay?run=work"), reason="a"))


def test_a_cancel_that_is_sent_again_after_a_lost_reply_reads_as_accepted(world, operator, running):
    preview = operator.get("/cancel?run=work")
    world.cloud.pubsub.faults.fail("Publish", InternalServerError("lost"), after=True)
    assert operator.confirm(preview).status_code == 503
    world.wait(5 * MINUTE)
    assert re.search("Cancel accepted.*Cancelled once", operator.answer(world, operator.confirm(preview)))
    assert "refused" not in operator.read("/runs/work").partition("The run as JSON")[0]


def test_resuming_a_workload_names_the_pause_that_still_holds_it(world, operator, running):
    workload = world.run().workload
    world.command({"action": "pause", "workload": workload})
    world.command({"action": "pause", "all": True})
    world.now += 1
    preview = operator.get("/resume", params={"scope": "workload", "workload": workload})
    result = operator.confirm(preview)
    world.deliver()
    for page in (preview, operator.session.get(result.url)):
        assert "still held by another pause. All retries are paused" in operator.words(page)
        assert 'href="/resume?scope=all"' in page.text


def test_without_a_user_somebody_is_still_recorded(world, operator, running, monkeypatch):
    monkeypatch.delenv("USER", raising=False)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    monkeypatch.setenv("LOGNAME", "login")
    operator.answer(world, operator.confirm(operator.get("/pause?run=work")))
    assert [receipt.by for receipt in world.deployment.records.receipts_of(world.run().id)] == ["login"]


def test_names_choose_tasks_for_a_replay_and_a_cancel(world, operator):
    world.batch.script = first_try({0: TaskEnd(1, log="bug"), 1: TaskEnd(1, log="bug")}, others=TaskEnd(0, HOUR))
    submit_sheet(world, "work", ["1", "0", "Smith, J", "d"])
    world.wait(5 * MINUTE)
    assert "tasks 0 (1), 1 (0)" in operator.read("/replay?run=work")
    assert "did you mean 'Smith, J'" in marked(operator.get("/cancel?run=work&names=%22smith, j%22"))["names"]
    for path, said in (("/replay?names=0", "Replaying task 1 (0)"), ("/cancel?names=d", "Cancelling task 3 (d)")):
        world.now += 1
        assert said in operator.answer(world, operator.confirm(operator.get(f"{path}&run=work"), reason="by name"))
