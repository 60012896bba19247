import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.api_core.exceptions import InternalServerError

from rebatch.emulators.batch import TaskEnd
from tests.cli.on_call import functions_running, rebatch
from tests.console.seeding import copies
from tests.world import HOUR, MINUTE, job, memory_mib, variable


def attempts(world, *names):
    return [len(world.run(name).attempts) for name in names]


def test_a_preview_gives_the_count_and_a_cost_that_follows_the_shape(world, operator):
    world.batch.script = lambda batch_job, position: TaskEnd(137, HOUR)
    world.submit(job(tasks=3))
    world.wait(4 * HOUR, sweep_every=HOUR)
    plain, larger = (operator.read(f"/replay?run=work&memory={memory}") for memory in ("", "64GiB"))
    assert "1 run to replay 3 tasks 3 failed" in plain
    costs = [float(re.search(r"\$([\d.]+) estimated", words)[1]) for words in (plain, larger)]
    assert costs[0] == pytest.approx(world.run().attempt(1).cost_usd, abs=0.01)
    assert costs[1] > 2 * costs[0]
    assert not world.take("commands")


def test_confirming_many_times_at_once_sends_one_command_and_gives_one_result(world, operator, fail_runs):
    fail_runs("work")
    preview = operator.get("/replay?run=work&memory=16GiB")
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: operator.confirm(preview, reason="more memory"), range(4)))
    assert len({result.url for result in results}) == 1
    assert "Replay sent" in operator.words(results[0])
    assert "Replay accepted" in operator.answer(world, results[0])
    assert [memory_mib(each) for each in world.batch.jobs()] == [4096, 16384]
    assert [receipt.reason for receipt in world.deployment.records.receipts_of(world.run().id)] == ["more memory"]


def test_a_filter_acts_on_no_run_that_was_not_counted(world, operator, fail_runs):
    fail_runs("first", "second", "bug")
    preview = operator.get("/replay?scope=filter&state=failed&cause=out_of_memory")
    assert "Replay 2 runs" in operator.words(preview)
    fail_runs("later")
    assert "2 accepted" in operator.answer(world, operator.confirm(preview, reason="again"))
    assert attempts(world, "first", "second", "bug", "later") == [2, 2, 1, 1]


def test_a_large_filter_sends_each_run_one_command_despite_an_outage(world, operator, fail_runs):
    def outage(method, request):
        if world.cloud.pubsub.faults.calls[method] == before + 2:
            raise InternalServerError("down")

    fail_runs("work")
    copies(world, world.run(), 449)
    preview = operator.get("/replay?scope=filter&state=failed")
    assert "the first 20 of 450" in operator.words(preview)
    before, world.cloud.pubsub.faults.hook = world.cloud.pubsub.faults.calls["Publish"], outage
    assert operator.confirm(preview, reason="again").status_code == 503
    assert "450 waiting" in operator.words(operator.confirm(preview, reason="again"))
    bodies = [body["message"]["data"] for body in world.take("commands")]
    assert len(bodies) == len(set(bodies)) == 450


def test_the_result_says_what_was_refused_and_why(world, operator, fail_runs):
    fail_runs("first", "second", "third")
    preview = operator.get("/replay?run=first&run=second")
    world.command("second")
    words = operator.answer(world, operator.confirm(preview, reason="again"))
    assert "1 accepted 1 refused" in words
    assert "second The run is active" in words
    assert attempts(world, "first", "second", "third") == [2, 2, 1]
    assert re.search("nothing to replay.* Left out second", operator.read("/replay?run=second"))


def test_sending_again_after_a_lost_reply_replays_once(world, operator, fail_runs):
    fail_runs("work")
    preview = operator.get("/replay?run=work")
    world.cloud.pubsub.faults.fail("Publish", InternalServerError("lost"), after=True)
    outage = operator.confirm(preview, reason="again")
    assert outage.status_code == 503
    world.wait(HOUR, sweep_every=HOUR)
    assert world.run().state == "failed"

    result = operator.post("/replay", re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', outage.text))
    assert "Replayed once" in operator.answer(world, result)
    assert attempts(world, "work") == [2]


@pytest.mark.parametrize("query", ["run=first", "run=first&run=second", "scope=filter"])
def test_runs_that_the_cli_replayed_together_can_be_replayed_again(world, operator, fail_runs, query):
    fail_runs("first", "second")
    with functions_running(world):
        rebatch("replay", "first", "second", "--yes")
    world.wait(5 * MINUTE)
    assert '<button class="primary">Replay…' in operator.get("/runs/first").text
    for count in (3, 4):  # nor does the console's own replay, with the same reason, stand in the way
        result = operator.confirm(operator.get(f"/replay?{query}"), reason="again")
        assert "Replay accepted" in operator.answer(world, result)
        world.wait(5 * MINUTE)
        assert attempts(world, "first") == [count]


def test_chosen_tasks_are_replayed_with_a_warning_if_they_had_succeeded(world, operator):
    world.batch.script = lambda batch_job, position: TaskEnd(int(position < 2))
    world.submit(job(tasks=4))
    world.wait(10 * MINUTE)
    preview = operator.get("/replay?run=work&indices=1-2")
    assert "1 task that succeeded will run again" in operator.words(preview)
    operator.answer(world, operator.confirm(preview, reason="check"))
    assert variable(world.batch.jobs()[-1], "REBATCH_TASK_INDICES") == "1 2"


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ({"reason": " "}, "needs a reason"),
        ({"reason": "r" * 501}, "at most 500"),
        ({"key": "forgotten"}, "no longer holds that preview"),
        ({"memory": "64"}, "has no unit"),
        ({"cpus": "many"}, "many"),
        ({"gpus": "one"}, "whole number"),
        ({"image_tag": "other/image:1"}, "cannot name another image"),
        ({"indices": "5-1"}, "runs backwards"),
    ],
)
def test_a_form_that_cannot_be_sent_is_explained_and_kept(world, operator, fail_runs, typed, advice):
    fail_runs("work")
    typed = {"reason": "again", **typed}
    page = operator.confirm(operator.get("/replay?run=work"), **typed)
    assert page.status_code == 400
    assert advice in operator.words(page)
    assert all(f'name="{name}" value="{value}"' in page.text for name, value in typed.items() if name != "key")
    assert not world.take("commands")


def test_an_old_preview_is_made_afresh(world, operator, fail_runs):
    fail_runs("work")
    preview = operator.get("/replay?run=work")
    world.now += HOUR
    fresh = operator.confirm(preview, reason="again")
    assert "minutes old" in operator.words(fresh)
    assert "Replay accepted" in operator.answer(world, operator.confirm(fresh))


@pytest.mark.parametrize("path", ["/replay", "/cancel?scope=all", "/pause?scope=workload", "/cancel?scope=other"])
def test_a_command_with_nothing_to_act_on_cannot_be_confirmed(operator, path):
    page = operator.get(path)
    assert page.status_code == 400
    assert re.search(r'name="send"[^>]* disabled', page.text)


def test_a_selection_is_cancelled(world, operator):
    world.batch.script = lambda batch_job, position: TaskEnd(0, HOUR)
    for name in ("first", "second", "third"):
        world.submit(job(), name)
    world.wait(MINUTE)
    operator.confirm(operator.get("/cancel?run=first&run=third"))
    world.wait(MINUTE)
    assert [world.run(name).state for name in ("first", "second", "third")] == ["cancelled", "active", "cancelled"]


@pytest.mark.parametrize("scope", ["all", "workload"])
def test_everything_or_a_workload_is_paused_and_resumed(world, operator, fail_runs, scope):
    fail_runs("work")
    workload = world.run().workload if scope == "workload" else ""
    for action, paused in (("pause", [workload]), ("resume", [])):
        world.now += 1
        preview = operator.get(f"/{action}", params={"scope": scope, "workload": workload})
        assert "1 accepted" in operator.answer(world, operator.confirm(preview))
        assert [pause.workload for pause in world.deployment.records.pauses()] == paused
        assert ("are paused" in operator.read("/runs")) == bool(paused)


def test_a_command_that_nobody_answers_is_said_to_be_queued(world, operator):
    result = operator.confirm(operator.get("/pause?scope=all"))
    world.now += 2 * MINUTE
    assert "may still be applied" in operator.words(operator.session.get(result.url))


def test_a_preview_warns_of_a_replay_that_an_engine_will_not_see(world, operator):
    world.batch.script = lambda batch_job, position: TaskEnd(3)
    world.submit(job(labels={"rebatch-exec": "cromwell"}), "engines")
    world.submit(job())
    world.wait(5 * MINUTE)
    assert ["moved on" in operator.read(f"/replay?run={name}") for name in ("engines", "work")] == [True, False]
