import re
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from rebatch.cli.main import main
from rebatch.cloud.ledger import Entry
from rebatch.core.model.cohort import State
from rebatch.core.model.job import JobName
from rebatch.core.model.reasons import Refusal
from rebatch.core.present import views
from rebatch.core.present.search import Search
from rebatch.core.protocol.commands import Command, Receipt
from rebatch.service.client.operator_client import MOST_UNANSWERED, in_bulk, select, send_all
from tests.cli.on_call import (
    ESCAPE,
    SHOWN,
    ended,
    functions_running,
    mixed_array,
    on_a_terminal,
    rebatch,
    rebatch_json,
    said,
)
from tests.world import HOUR, MINUTE, job

DOCS = Path(__file__).parents[2] / "docs"
CONTAINER = {"runnables": [{"container": {"imageUri": "example.com/tools/align:v1", "entrypoint": "align"}}]}


def answered(world, *args, status=0):
    with functions_running(world):
        return said(rebatch(*args, status=status))


def results(world, *args, status=0):
    with functions_running(world):
        return Counter(each["result"] for each in rebatch_json(*args, status=status)["results"])


def attempts(world, *names):
    return [len(world.run(name).attempts) for name in names]


def seed_failed(world, count):
    """One run that really failed, and copies of it in the ledger."""
    model = world.run(ended(world, "model", 1, labels={"step": "align"}))
    for number in range(1, count):
        first = replace(model.attempts[0], job=JobName(model.job.region, f"copy-{number}"), uid=f"copy-{number}-uid")
        world.deployment.ledger.commit(Entry(replace(model, id=first.uid, attempts=[first])))


def test_one_run_is_replayed_with_no_question_in_the_shape_and_image_asked_for(world):
    run = ended(world, "work", 1, task_spec=CONTAINER)
    changes = ["--memory", "16GiB", "--cpus", "4", "--machine-type", "n2-standard-4", "--boot-disk", "200GB"]
    changes += ["--time-limit", "2h", "--spot", "--image-tag", "v2"]

    assert answered(world, "replay", "work", *changes) == f"Accepted: replaying task 0 of run {run}."

    world.deliver()
    retry = world.jobs()[-1]
    spec, machine = retry["taskGroups"][0]["taskSpec"], retry["allocationPolicy"]["instances"][0]["policy"]
    assert spec["runnables"][0]["container"]["imageUri"] == "example.com/tools/align:v2"
    assert (spec["computeResource"]["memoryMib"], spec["maxRunDuration"]) == ("16384", "7200s")
    assert (machine["machineType"], machine["provisioningModel"]) == ("n2-standard-4", "SPOT")
    assert world.run().attempts[1].shape.boot_disk_gb == 200


def test_indices_or_a_cause_choose_the_tasks(world):
    mixed_array(world)
    assert "no task that ended on timeout" in answered(world, "replay", "work", "--cause", "timeout", status=1)
    assert "replaying tasks 0,4-5" in answered(world, "replay", "work", "--indices", "0,4-5")


def test_a_refusal_gives_its_reason_and_changes_nothing(world):
    ended(world, "work", 1)
    before = world.run()

    assert "replay refused: no machine" in answered(world, "replay", "work", "--memory", "900TiB", status=1)
    assert results(world, "cancel", "work", status=1) == {"refused": 1}
    assert world.run() == before


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["replay", "nothing"], "no run is known"),
        (["pause", "nothing"], "no run is known"),
        (["replay", "work", "nothing", "--yes"], "no run is known"),
        (["replay", "--yes"], "takes RUNs or filters"),
        (["cancel", "work", "--cause", "timeout"], "not both"),
        (["replay", "work", "--indices", ""], "it is empty"),
        (["replay", "work", "--indices", "5-2"], "write 2-5"),
        (["replay", "--workload", "", "--since", "1h", "--yes"], "it is empty"),
        (["replay", "work", "--memory", "64"], "as in 64GiB"),
        (["replay", "work", "--image-tag", "other/image:v1"], "cannot name another image"),
        (["replay", "--state", "failed"], "no terminal to ask on: add --yes to replay 1 task of 1 run"),
        (["pause"], "one of RUN, --workload and --all"),
        (["resume", "work", "--all"], "one of RUN, --workload and --all"),
        (["pause", "--all", "--indices", "1"], "goes with a RUN"),
    ],
)
def test_bad_input_sends_nothing(world, args, complaint):
    ended(world, "work", 1)
    assert complaint in said(rebatch(*args, status=2))
    assert world.take("commands") == []


def test_silence_is_not_taken_for_a_refusal(world):
    ended(world, "work", 1)
    assert "may still be applied" in said(rebatch("replay", "work", "--timeout", "50ms", status=3))
    world.deliver()
    assert attempts(world, "work") == [2]


def test_few_commands_are_left_with_functions_that_are_down(world):
    seed_failed(world, MOST_UNANSWERED + 3)
    shown = said(rebatch("replay", "--label", "step=align", "--yes", "--timeout", "50ms", status=3))
    assert f"{MOST_UNANSWERED} sent may still be applied, and 3 were not sent" in shown
    assert len(world.take("commands")) == MOST_UNANSWERED


def test_a_dry_run_gives_the_count_the_cost_and_the_refusals_and_sends_nothing(world):
    array, fine = mixed_array(world), ended(world, "fine", 0)
    an_hour_of_one_task = world.run().attempts[0].cost_usd / 6

    plan = rebatch_json("replay", "work", "fine", "--dry-run", status=1)
    shown = said(rebatch("replay", "work", "fine", "--dry-run", status=1))

    assert [(each["run"], each["result"]) for each in plan["results"]] == [(array, "accepted"), (fine, "refused")]
    assert (plan["tasks"], plan["estimated_usd"]) == (1, pytest.approx(an_hour_of_one_task))
    assert "To replay: 1 task of 1 run. Estimated cost: $0.04" in shown
    assert f"Left out: {fine} the run is succeeded" in shown
    assert rebatch_json("replay", "work", "--memory", "64GiB", "--dry-run")["estimated_usd"] > plan["estimated_usd"]
    assert world.take("commands") == []


def test_a_dry_run_knows_the_deployed_policy(make_world):
    ended(make_world("version: 1\nmode: observe"), "work", 1)
    assert "mode is observe" in said(rebatch("replay", "work", "--dry-run", status=1))


def test_filters_replay_failed_runs_and_cancel_unfinished_ones(world):
    for name, code, step in [("bug", 1, "align"), ("fine", 0, "align"), ("other", 1, "call")]:
        ended(world, name, code, labels={"step": step})
    world.command({"action": "pause", "all": True})
    ended(world, "held", 137, labels={"step": "align"})
    world.submit(job(labels={"step": "align"}), "running")
    world.wait(1)

    assert results(world, "cancel", "--label", "step=align", "--yes") == {"accepted": 2}
    world.wait(5 * MINUTE)
    assert [world.run(name).state for name in ("held", "running")] == ["cancelled", "cancelled"]

    assert "Accepted for 1 run." in answered(world, "replay", "--label", "step=align", "--yes")
    assert attempts(world, "bug", "fine", "other", "held", "running") == [2, 1, 1, 1, 1]
    assert "No runs match" in answered(world, "replay", "--label", "step=none")


def test_a_replay_by_cause_takes_only_the_tasks_that_ended_on_it(make_world):
    world = make_world("version: 1\ndefaults: {causes: {out_of_memory: {retries: 0}}}")
    mixed_array(world)
    answered(world, "replay", "--cause", "out_of_memory", "--memory", "8GiB", "--yes")
    assert list(world.run().attempts[-1].indices) == [2]


def test_a_repeated_bulk_replay_passes_over_a_run_that_has_failed_again(world):
    ended(world, "work", 1)
    command = ["replay", "--cause", "application", "--yes", "--reason"]

    assert results(world, *command, "fixed", "--since", "3650d") == {"accepted": 1}
    world.wait(HOUR, sweep_every=HOUR)
    assert results(world, *command, "fixed", "--since", "3649d", "--state", "failed") == {"repeated": 1}
    assert attempts(world, "work") == [2]
    assert results(world, *command, "really fixed") == {"accepted": 1}


def test_a_repeat_is_known_when_the_first_was_still_on_its_way(world):
    command = in_bulk(Command(action="replay", run=ended(world, "work", 1)), Search())
    send_all(world.deployment, [command], timeout_s=0)
    world.now += 1

    (answer,) = send_all(world.deployment, [command], sleep=world.wait)

    assert answer.receipt.refusal is Refusal.REPEATED
    assert attempts(world, "work") == [2]


def test_a_terminal_is_asked_first(world):
    seed_failed(world, 2)
    status, shown = on_a_terminal("replay", "--state", "failed", typed="\n")
    assert (status, world.take("commands")) == (1, [])
    assert "Replay 2 runs? [y/N]" in shown

    with functions_running(world):
        status, shown = on_a_terminal("replay", "--state", "failed", typed="y\n")
    assert status == 0
    assert "2/2" in shown and "Accepted for 2 runs." in shown


@pytest.mark.parametrize("target", [["work"], ["--workload", "{workload}"], ["--all"]])
def test_pause_holds_retries_until_resume(world, target):
    mixed_array(world, "earlier")
    world.submit(job(tasks=3, spot=True))
    world.wait(1)
    target = [word.format(workload=world.run().workload) for word in target]

    assert answered(world, "pause", *target).startswith("Accepted: paused")
    world.wait(2 * HOUR, sweep_every=HOUR)
    assert world.run().state == "held"
    assert answered(world, "resume", *target).startswith("Accepted: resumed")
    world.wait(2 * HOUR, sweep_every=HOUR)
    assert world.run().state == "succeeded"


def test_a_reason_is_recorded_with_who_gave_it_as_text(world, monkeypatch):
    monkeypatch.setenv("USER", "on-call")
    ended(world, "work", 1)
    answered(world, "replay", "work", "--reason", f"{ESCAPE}\udcff")
    (receipt,) = rebatch_json("show", "work")["commands"]
    assert (receipt["by"], receipt["reason"]) == ("on-call", f"{SHOWN}\\udcff")


def replay_everything(world, interrupt_after=None):
    """Runs the command in a process of its own, while this one is `on_command`."""
    program = "import rebatch.__main__"
    command = [sys.executable, "-c", program, "replay", "--cause", "application", "--reason", "fixed", "--yes"]
    handled = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        while process.poll() is None:
            world.now += 0.001
            for body in world.take("commands"):
                if interrupt_after is not None and handled == interrupt_after:
                    process.send_signal(signal.SIGINT)
                    process.wait()
                assert world.push("commands", body) < 300
                handled += 1
            time.sleep(0.02)
        return process.returncode, process.stdout.read()


def test_failed_runs_are_each_replayed_once_by_a_command_that_is_interrupted_and_repeated(make_world, scaled):
    count, interrupt_after, unanswered = scaled(2000, to=260), scaled(700, to=20), 200
    world = make_world("defaults: {breaker: {enabled: false}}")  # it holds no replay, and reading it is slow
    seed_failed(world, count)

    status, shown = replay_everything(world, interrupt_after)
    assert status == 130
    assert f"To replay: {count:,} tasks of {count:,} runs." in shown and "repeat the same command" in shown
    replayed = count - world.deployment.lists.count(Search(state=State.FAILED))
    assert interrupt_after < replayed <= interrupt_after + unanswered

    status, shown = replay_everything(world)
    assert status == 0, shown
    runs = select(world.deployment, Search())
    assert Counter((len(run.attempts), run.epoch) for run in runs) == {(2, 2): count}


def test_the_manual_s_examples_are_valid(world):
    ended(world, "align-42", 1, tasks=10, labels={"step": "align"}, task_spec=CONTAINER)
    page = (DOCS / "replaying.md").read_text()
    (message,) = re.findall(r"^\{.*\}$", page, re.MULTILINE)
    assert world.command(message).accepted

    with functions_running(world):
        for line in re.findall(r"^rebatch ((?:replay|cancel|pause|resume) .*)$", page, re.MULTILINE):
            result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
            assert result.exit_code == 0 or " refused: " in result.output or "Left out" in result.output, line


def test_the_reference_names_every_command_and_key():
    named = set(re.findall(r"`([\w-]+)", (DOCS / "cli.md").read_text()))
    structs = (Command, Receipt, views.RunView, views.AttemptView, views.FindingView, views.TaskView)
    assert {*main.list_commands(None), *(key for struct in structs for key in struct.__struct_fields__)} <= named
