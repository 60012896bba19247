"""A cancelled task restarts only when a person names it or its run, and a command does what its preview showed."""

import pytest

import rebatch as api
from rebatch.emulators.batch import TaskEnd
from tests.cli.on_call import ended, functions_running, rebatch, rebatch_json, said
from tests.service.consent import H100S, ONLY_C3, held_and_cancelled, one_failed_one_cancelled
from tests.service.scenes import attempts, instances, states
from tests.world import HOUR, MINUTE, job, try_number


def answered(world, *args, status=0):
    with functions_running(world):
        result = rebatch(*args, status=status)
    world.deliver()
    return said(result)


@pytest.fixture
def while_asked(monkeypatch):
    """Something happens after the preview, and then the person says yes."""
    return lambda event: monkeypatch.setattr("rebatch.cli.sending._confirm", lambda *_: event())


@pytest.mark.parametrize(
    "chosen",
    [
        ["--state", "failed"],
        ["--cause", "application"],
        ["--label", "step=align"],
        ["--workload", "{workload}"],
        ["--since", "3650d"],
        ["--label", "step=align", "--indices", "0-1"],
    ],
    ids=" ".join,
)
def test_no_filter_restarts_a_cancelled_task(world, chosen):
    one_failed_one_cancelled(world)
    answered(world, "replay", *(word.format(workload=world.run().workload) for word in chosen), "--yes")
    assert attempts(world.run()) == ["0-1", "0"]


def test_a_filter_whose_indices_are_all_cancelled_says_how_to_restart_them(world):
    run = one_failed_one_cancelled(world)
    shown = answered(world, "replay", "--state", "failed", "--indices", "1", "--yes", status=1)
    assert f"rebatch replay {run} --indices 1" in shown
    assert attempts(world.run()) == ["0-1"]


def test_the_cancelled_state_is_refused_with_what_to_do(world):
    world.submit(job())
    world.command({"action": "cancel", "run": "work"})
    world.wait(5 * MINUTE)
    assert "rebatch replay RUN" in answered(world, "replay", "--state", "cancelled", "--yes", status=2)
    assert attempts(world.run()) == ["0"]


def test_a_job_that_is_rerun_whole_is_left_out_if_one_of_its_tasks_was_cancelled(world):
    run = one_failed_one_cancelled(world, variables={"REBATCH_REINDEX": "yes"})
    shown = answered(world, "replay", "--state", "failed", "--yes", status=1)
    assert "cancelled task 1" in shown and f"rebatch replay {run} --indices 0-1" in shown
    assert attempts(world.run()) == ["0-1"]
    assert "cancelled task 1" in rebatch_json("show", "work")["replays"][0]["purpose"]
    answered(world, "replay", run, "--indices", "0-1")
    assert attempts(world.run()) == ["0-1", "0-1"]


@pytest.mark.parametrize("indices", [[], ["--indices", "0-2"]])
def test_the_held_state_replays_the_held_tasks_and_no_others(world, indices):
    held_and_cancelled(world)
    answered(world, "replay", "--state", "held", *indices, "--yes")
    assert attempts(world.run()) == ["0-2", "2"]


def test_a_cause_takes_no_task_that_met_it_and_was_then_cancelled(make_world):
    world = make_world("defaults: {causes: {out_of_memory: {retries: 1}}}")
    world.batch.script = lambda each, position: TaskEnd(137, HOUR if position and try_number(each) > 1 else 10)
    world.submit(job(tasks=2))
    world.wait(10 * MINUTE)
    world.command({"action": "cancel", "run": "work", "indices": "1"})
    world.wait(10 * MINUTE)
    assert states(world.run()) == {"failed": "0", "cancelled": "1"}
    assert "replaying task 0 of" in answered(world, "replay", "work", "--cause", "out_of_memory")


def test_a_cancelled_task_that_runs_on_and_leaves_no_output_does_not_pass_for_failed(make_world):
    world = make_world("defaults: {causes: {missing_output: {retries: 0}}}")
    world.batch.script = lambda *_: TaskEnd(0, 10 * MINUTE)
    world.submit(job(tasks=2, variables={"REBATCH_OUTPUTS": "gs://results/{index}.txt"}))
    world.wait(MINUTE)
    world.command({"action": "cancel", "run": "work", "indices": "1"})
    world.wait(20 * MINUTE)
    assert states(world.run()) == {"failed": "0", "cancelled": "1"}


@pytest.mark.parametrize("named", [["work"], ["work", "--indices", "0-1"], ["work", "other", "--yes"]], ids=" ".join)
def test_naming_the_run_restarts_a_cancelled_task_and_says_so(world, named):
    ended(world, "other", 1)
    one_failed_one_cancelled(world)
    assert "task 1 of work (cancelled by command: consent withdrawn)" in answered(world, "replay", *named)
    assert attempts(world.run()) == ["0-1", "0-1"]


@pytest.mark.parametrize(("options", "said"), [({}, "tasks 0-1"), ({"skip_cancelled": True}, "task 0")])
def test_a_program_that_loops_over_runs_can_skip_the_cancelled_tasks(world, options, said):
    one_failed_one_cancelled(world)
    with functions_running(world):
        assert api.replay("work", **options).message == f"replaying {said}"


def test_a_preview_gives_each_tasks_own_state_and_its_shape(world):
    one_failed_one_cancelled(world)
    asked = ["replay", "work", "--machine-type", "n2-highmem-8", "--dry-run"]
    shown, (result,) = said(rebatch(*asked)), rebatch_json(*asked)["results"]
    assert "failed 0 " in shown and "cancelled 1 " in shown
    assert "2 tasks will run on n2-highmem-8" in shown
    assert result["states"] == {"failed": "0", "cancelled": "1"}
    assert [(each["indices"], each["shape"].split(",")[0]) for each in result["shapes"]] == [("0-1", "n2-highmem-8")]


def test_a_preview_of_a_cancel_tells_held_tasks_from_running_ones(world):
    world.command({"action": "pause", "all": True})
    world.batch.script = lambda _, position: TaskEnd(0, HOUR) if position else TaskEnd(137)
    world.submit(job(tasks=2))
    world.wait(5 * MINUTE)
    assert "held 0" in said(rebatch("cancel", "work", "--dry-run"))
    assert rebatch_json("cancel", "work", "--dry-run")["results"][0]["states"] == {"active": "1", "held": "0"}


def test_a_yes_after_someone_elses_replay_starts_nothing(world, while_asked):
    ended(world, "work", 1)
    while_asked(lambda: (world.command(H100S), world.wait(10 * MINUTE)))
    rebatch("replay", "--state", "failed", "--timeout", "0s", status=3)
    world.deliver()
    assert [each["machineType"] for each in instances(world)] == ["n2-custom-2-4096", "a3-highgpu-8g"]
    assert rebatch_json("show", "work")["commands"][-1]["refusal"] == "changed"


def test_a_cancel_says_which_tasks_it_left_to_a_later_replay(world, while_asked):
    world.command({"action": "pause", "all": True})
    world.batch.script = lambda each, position: TaskEnd(0, HOUR) if position or try_number(each) > 1 else TaskEnd(137)
    world.submit(job(tasks=2))
    world.wait(5 * MINUTE)

    def replay_the_held_one():
        world.publish_command({"action": "replay", "run": "work", "held": True})
        world.now += 1

    while_asked(replay_the_held_one)
    assert "task 0 of work, replayed after the preview" in answered(world, "cancel", "--state", "active")
    world.wait(2 * HOUR, sweep_every=HOUR)
    assert states(world.run()) == {"succeeded": "0", "cancelled": "1"}


def test_a_preview_follows_the_deployed_policy_and_not_a_local_file(world, monkeypatch, tmp_path):
    ended(world, "work", 1)
    (tmp_path / "policy.yaml").write_text(ONLY_C3)
    monkeypatch.setenv("REBATCH_POLICY", str(tmp_path / "policy.yaml"))
    shown = answered(world, "replay", "--state", "failed", "--memory", "64GiB", "--yes")
    assert f"will run on {instances(world)[1]['machineType']}," in shown
