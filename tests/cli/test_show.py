import math

import pytest

from rebatch.emulators.batch import TaskEnd, Wait
from tests.cli.on_call import ESCAPE, SHOWN, ended, mixed, mixed_array, rebatch, rebatch_json, said
from tests.world import HOUR, MINUTE, PROJECT, REGION, job, memory_mib

JOBS = f"projects/{PROJECT}/locations/{REGION}/jobs"


def standing(*args):
    return [(task["indices"], task["state"], task["reason"]) for task in rebatch_json("show", *args)["tasks"]]


def test_json_has_the_fixed_keys_and_tasks_merged_by_how_they_stand(world):
    run = mixed_array(world)

    shown = rebatch_json("show", "work")

    assert (shown["run"], shown["state"]) == (run, "failed")
    assert [(attempt["job"], attempt["indices"], attempt["status"]) for attempt in shown["attempts"]] == [
        (f"{JOBS}/work", "0-5", "failed"),
        (f"{JOBS}/{run}-r2", "1", "succeeded"),
        (f"{JOBS}/{run}-r3", "2", "succeeded"),
    ]
    assert [(task["indices"], task["state"], task["failures"]) for task in shown["tasks"]] == [
        ("0,4-5", "succeeded", {}),
        ("1", "succeeded", {"preempted": 1}),
        ("2", "succeeded", {"out_of_memory": 1}),
        ("3", "failed", {"application": 1}),
    ]
    assert "exit code 3" in shown["tasks"][3]["reason"]
    first = shown["attempts"][0]
    assert shown["wasted_usd"] == pytest.approx(first["cost_usd"] / 2)
    assert shown["cost_usd"] == pytest.approx(sum(attempt["cost_usd"] for attempt in shown["attempts"]))
    for name in (run, f"{run}-r3", f"{JOBS}/work"):
        assert rebatch_json("show", name) == shown


def test_a_person_is_told_the_cause_the_evidence_and_what_changed_but_no_variables(world):
    run = mixed_array(world, variables={"TOKEN": "hunter2"})

    shown = said(rebatch("show", "work"))

    assert shown.startswith("work failed: 5 succeeded, 1 failed")
    assert "cause out_of_memory in task 2 → retry evidence exit code 137" in shown
    assert "cause application in task 3 → give up" in shown
    assert "changed memory 4 GiB → 8 GiB" in shown
    assert shown.index("Task 3 failed") < shown.index(f"rebatch replay {run}") < shown.index("Attempt 1")
    assert shown.count("exit code 3") == shown.count("exit code 137") == shown.count("Correct the job") == 1
    assert "hunter2" not in shown + rebatch("show", "work", "--json").output


def test_changes_are_from_the_attempt_that_the_tasks_came_from(world):
    mixed_array(world)
    world.command({"action": "replay", "run": "work", "indices": "1", "spot": False})

    last = rebatch_json("show", "work")["attempts"][-1]

    assert (last["number"], last["after"], last["changes"]) == (4, [2], ["Spot → on demand"])


def test_indices_keep_only_what_concerns_those_tasks(world):
    mixed_array(world)

    shown = rebatch_json("show", "work", "--indices", "2,4")

    assert [attempt["number"] for attempt in shown["attempts"]] == [1, 3]
    assert [finding["cause"] for finding in shown["attempts"][0]["findings"]] == ["out_of_memory"]
    assert [task["indices"] for task in shown["tasks"]] == ["2", "4"]
    assert "indices end at 5" in said(rebatch("show", "work", "--indices", "6", status=2))


def test_unfinished_tasks_say_what_they_wait_for_or_what_holds_them(world):
    world.batch.script = lambda batch_job, at: TaskEnd(137, MINUTE) if at == 0 else TaskEnd(0, HOUR)
    run = world.submit(job(tasks=3))
    world.wait(1)
    world.command({"action": "pause", "run": "work", "indices": "0-1"})
    world.wait(3 * MINUTE)

    held, paused, running = standing("work")

    assert held[:2] == ("0", "held")
    assert held[2].startswith("out_of_memory: ") and held[2].endswith(f"Release it with: rebatch resume {run}")
    assert running == ("2", "active", "In attempt 1, which is running.")
    assert paused == ("1", "active", f"{running[2]} Retries are paused until: rebatch resume {run}")

    world.command({"action": "cancel", "run": "work", "indices": "2"})
    assert standing("work", "--indices", "2")[0][2].startswith("Stopping, once its job has ended")


def test_a_queued_job_says_why(world):
    world.batch.queue = lambda _: Wait(math.inf, "stockout")
    world.submit(job())
    world.wait(20 * MINUTE, sweep_every=5 * MINUTE)

    shown = rebatch_json("show", "work")

    assert shown["attempts"][0]["queued_because"].startswith("capacity: ")
    assert shown["tasks"][0]["reason"].startswith("Queued in attempt 1, for capacity: ")


def test_a_planned_attempt_is_shown_but_not_one_whose_job_never_came_to_be(world):
    ended(world, "work", 1)
    world.publish_command("work")
    world.push("commands", *world.take("commands"))

    assert [attempt["status"] for attempt in rebatch_json("show", "work")["attempts"]] == ["failed", "planned"]
    assert standing("work") == [("0", "active", "Waiting for the job of attempt 2 to be created.")]

    world.take("resubmit")
    world.command({"action": "cancel", "run": "work"})
    shown = rebatch_json("show", "work")
    assert (shown["state"], len(shown["attempts"]), shown["attempt_count"]) == ("cancelled", 1, 1)


def test_a_learned_size_is_named(world):
    world.batch.script = lambda batch_job, _: TaskEnd(137 if memory_mib(batch_job) < 16384 else 0)
    world.submit(job(tasks=3), "pioneers")
    world.wait(5 * MINUTE)
    world.submit(job())
    world.wait(5 * MINUTE)

    retry = rebatch_json("show", "work")["attempts"][1]

    assert "memory 4 GiB → 16 GiB" in retry["changes"]
    assert "learned" in retry["note"]
    assert f"note {retry['note']}" in said(rebatch("show", "work"))


def test_commands_are_listed_in_order_and_their_words_stay_text(world):
    ended(world, "work", 1)
    world.command({"action": "cancel", "run": "work", "by": ESCAPE})
    world.command({"action": "replay", "run": "work", "reason": ESCAPE})

    shown = said(rebatch("show", "work"))

    assert "\x1b" not in shown
    assert f"by {SHOWN} refused: there is nothing to cancel" in shown
    assert f"UTC: {SHOWN} accepted: replaying task 0" in shown
    assert f"note replayed: {SHOWN}" in shown
    commands = rebatch_json("show", "work")["commands"]
    assert [(each["action"], each["accepted"]) for each in commands] == [("cancel", False), ("replay", True)]


def test_a_log_line_stays_text(world):
    ended(world, "work", 1, log="[red]x[/red] \x07 No space left on device")
    shown = said(rebatch("show", "work"))
    assert "[red]x[/red]" in shown and "\x07" not in shown


def test_a_run_with_many_kinds_of_failure_stays_readable(world):
    world.batch.script = lambda batch_job, at: TaskEnd(at + 3) if at < 20 else mixed(batch_job, at)
    world.submit(job(tasks=21))
    world.wait(2 * HOUR, sweep_every=HOUR)

    shown = said(rebatch("show", "work"))

    assert "and 8 more findings" in shown and "and 8 more groups of tasks" in shown
    assert shown.count("Correct the job") == 1
    assert len(standing("work")) == 21


def test_an_unknown_run_is_bad_input(world):
    assert "no run is known as 'nothing'" in said(rebatch("show", "nothing", status=2))
