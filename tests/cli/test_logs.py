"""`rebatch logs`."""

import pytest
from google.api_core.exceptions import PermissionDenied

from rebatch.emulators.batch import TaskEnd, Wait
from tests.cli.on_call import rebatch, rebatch_json
from tests.world import MINUTE, job, original_index, try_number

BUG = "Traceback (most recent call last):\n  File \"a.py\", line 3, in <module>\n\nKeyError: 'sample_id'"


def script(batch_job, position):
    """Tasks 2 and 5 are preempted, and then 5 has a bug. So has 7."""
    index, number = original_index(batch_job, position), try_number(batch_job)
    said = f"task {index}, try {number}"
    if index in (2, 5) and number == 1:
        return TaskEnd(50001, log=said)
    return TaskEnd(1, log=f"{said}\n{BUG}") if index in (5, 7) else TaskEnd(log=said)


@pytest.fixture
def night(world):
    world.batch.script = script
    world.submit(job(tasks=8))
    world.wait(15 * MINUTE)
    return world


def shown(*options):
    return [(log["index"], log["attempt"], log["lines"][:1]) for log in rebatch_json("logs", "work", *options)["logs"]]


def test_the_last_attempt_of_each_failed_task_under_its_original_index(night):
    assert shown() == [(5, 2, ["task 5, try 2"]), (7, 1, ["task 7, try 1"])]
    assert rebatch("logs", "work").output == (
        f"Task 5, attempt 2\ntask 5, try 2\n{BUG}\n\nTask 7, attempt 1\ntask 7, try 1\n{BUG}\n"
    )


def test_choosing_tasks_an_attempt_and_how_many_lines(night):
    assert shown("--indices", "0,2") == [(0, 1, ["task 0, try 1"]), (2, 2, ["task 2, try 2"])]
    assert shown("--indices", "5", "--attempt", "1") == [(5, 1, ["task 5, try 1"])]
    assert shown("--attempt", "2", "--tail", "1") == [(5, 2, ["KeyError: 'sample_id'"])]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--indices", "8"], "there is no task 8"),
        (["--attempt", "3"], "the run's attempts are 1, 2"),
        (["--attempt", "2", "--indices", "7"], "attempt 2 did not run task 7: it ran tasks 2,5"),
        (["--tail", "0"], "--tail"),
    ],
)
def test_bad_choices(night, options, message):
    assert message in rebatch("logs", "work", *options, status=2).stderr


def test_without_the_right_to_read_logs_it_gives_the_role_and_the_link(night):
    night.cloud.logging.faults.fail("ListLogEntries", PermissionDenied("no"))
    error = rebatch("logs", "work", "--indices", "5", status=3).stderr
    assert "roles/logging.viewer" in error
    assert f"/logs/query;query=labels.task_id%3D%22{night.run().attempt(2).uid}-group0-1%22" in error


def test_only_the_first_few_are_shown_and_as_plain_text(world):
    world.batch.script = lambda *_: TaskEnd(1, log="\x1b[31mred\x1b[0m \x1b]0;title\x07")
    world.submit(job(tasks=20))
    world.wait(5 * MINUTE)
    result = rebatch("logs", "work")
    assert result.stdout.count("red \\x1b]0;title\\x07\n") == 5
    assert "Not shown: tasks 5-19" in result.stderr


def test_a_queued_retry_does_not_hide_the_log_of_the_failure(world):
    world.batch.script = lambda *_: TaskEnd(137, log="first")
    world.batch.queue = lambda batch_job: Wait(3600 if try_number(batch_job) > 1 else 0)
    world.submit(job())
    world.wait(5 * MINUTE)
    assert len(world.jobs()) == 2
    assert shown() == [(0, 1, ["first"])]


def test_a_task_with_no_log_says_why_that_may_be(world):
    world.batch.script = lambda *_: TaskEnd(1)
    world.submit(job())
    world.wait(5 * MINUTE)
    result = rebatch("logs", "work")
    assert result.stdout == "Task 0, attempt 1: no log\n"
    assert "logsPolicy.destination" in result.stderr


def test_tasks_are_chosen_and_shown_by_name(world, tmp_path):
    world.batch.script = lambda _, position: TaskEnd(log=f"row {position}")
    (tmp_path / "rows.csv").write_text("sample\nA\nB\n")
    (tmp_path / "job.yaml").write_text("taskGroups: [{taskSpec: {runnables: [{script: {text: work}}]}}]")
    world.sweep()
    rebatch("submit", f"{tmp_path}/job.yaml", "--id", "work", "--tasks", f"{tmp_path}/rows.csv", "--name-by", "sample")
    world.wait(5 * MINUTE)
    assert rebatch("logs", "work", "--names", "B").output == "Task 1 (B), attempt 1\nrow 1\n"
