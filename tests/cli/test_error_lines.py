"""The lines of a run's errors, which `show`, `wait` and `explain` read from its logs when they are asked."""

import pytest
from google.api_core import exceptions
from google.cloud import batch_v1

import rebatch as api
from rebatch.emulators.batch import TaskEnd
from tests.cli.on_call import ended, rebatch, rebatch_json, said
from tests.service.scenes import first_try
from tests.world import HOUR, MINUTE, job, original_index, try_number

NO_FILE = "cat: /mnt/reads/{}.fq: No such file or directory"


def reads(world):
    return world.cloud.logging.faults.calls["ListLogEntries"]


def errors(*options):
    return [(each["indices"], each["lines"]) for each in rebatch_json("show", "work", *options)["errors"]]


@pytest.fixture
def night(world):
    """Tasks 0-2 lack their files, 3 and 4 have a bug each, and 5 gets over a full disk."""
    logs = [*map(NO_FILE.format, "abc"), "KeyError: 'lane'", "KeyError: 'depth'", "No space left on device"]
    world.batch.script = first_try({index: TaskEnd(1, log=f"starting\n{log}") for index, log in enumerate(logs)})
    world.submit(job(tasks=7, variables={"READS": "/mnt/reads/a.fq"}))
    world.wait(10 * MINUTE)
    return world


def test_each_error_has_its_tasks_and_its_unmasked_line_for_one_read(night):
    before = reads(night)
    assert errors() == [("0-2", [NO_FILE.format("a")]), ("3", ["KeyError: 'lane'"]), ("4", ["KeyError: 'depth'"])]
    assert reads(night) == before + 1
    assert rebatch_json("wait", "work", status=1)["errors"] == rebatch_json("show", "work")["errors"]


@pytest.mark.parametrize(("command", "status"), [("show", 0), ("wait", 1)])
def test_a_line_follows_the_reason_of_its_tasks(night, command, status):
    shown = said(rebatch(command, "work", status=status))
    assert f"From the log of task 0, attempt 1: {NO_FILE.format('a')} Task 3 failed application: exit code 1:" in shown
    assert "From the log of task 4, attempt 1: KeyError: 'depth'" in shown


def test_a_chosen_task_gives_its_own_line_even_if_it_has_recovered(night):
    assert errors("--indices", "2,5-6") == [("2", [NO_FILE.format("c")]), ("5", ["No space left on device"])]


def test_reasons_tell_errors_apart_without_their_lines(night):
    reasons = [task["reason"] for task in rebatch_json("tasks", "work")["tasks"][:5]]
    assert reasons[0] == reasons[1] == reasons[2] and len(set(reasons)) == 3
    assert reasons[0].startswith("application: exit code 1: a missing file (error ")
    assert set(api.wait("work").reasons) == set(reasons)


def test_the_line_is_from_the_last_attempt_under_the_original_index(world):
    def script(batch_job, position):
        index, first = original_index(batch_job, position), try_number(batch_job) == 1
        if index < 2:
            return TaskEnd()
        return TaskEnd(1, log="MemoryError" if first else f"ValueError: in {index}")

    world.batch.script = script
    world.submit(job(tasks=4))
    world.wait(10 * MINUTE)
    assert errors("--indices", "3") == [("3", ["ValueError: in 3"])]


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        (exceptions.PermissionDenied("no"), "ask for roles/logging.viewer"),
        (exceptions.ResourceExhausted("60 a minute"), "Logging's quota is spent"),
        (exceptions.ServiceUnavailable("down"), "Logging cannot be reached"),
    ],
)
def test_logs_that_cannot_be_read_are_tried_once_and_hide_nothing_else(night, fault, why):
    night.cloud.logging.faults.fail("ListLogEntries", fault, times=100)
    before, shown = reads(night), rebatch_json("show", "work")
    assert reads(night) == before + 1
    assert [(each["indices"], each["lines"]) for each in shown["errors"]] == [("0-2", []), ("3", []), ("4", [])]
    assert why in shown["notes"][0]
    told = said(rebatch("wait", "work", status=1))
    assert why in told and "exit code 1: KeyError" in told and "rebatch replay" in told


def test_a_log_that_has_expired_is_said_to_be_gone(night):
    def look_later(_, request):
        request.filter += ' AND timestamp>="2100-01-01T00:00:00Z"'

    night.cloud.logging.faults.hook = look_later
    assert "no longer has the error of tasks 0-4" in said(rebatch("show", "work"))


def test_no_log_is_read_where_none_decided(world):
    ended(world, "work", 137, log="ValueError: unrelated")
    assert (errors(), reads(world)) == ([], 0)


@pytest.mark.parametrize(
    ("log", "lines"),
    [
        ("Error: bad sheet\n  row 3 is short\nERROR: Pipeline aborted", ["Error: bad sheet", "row 3 is short"]),
        ("Traceback (most recent call last):\n  File 'a', line 1\nOdd: S1", ["Odd: S1"]),
    ],
)
def test_show_and_explain_choose_the_same_lines(world, log, lines):
    ended(world, "work", 1, log=log)
    assert errors() == [("0", lines)]
    assert rebatch_json("explain", "work")["findings"][0]["error_lines"] == lines


def test_errors_in_many_jobs_take_few_reads(world):
    def script(batch_job, position):
        index = original_index(batch_job, position)
        return TaskEnd(50001, 600 * (index + 1)) if try_number(batch_job) == 1 else TaskEnd(index + 1, log="KeyError")

    world.batch.script = script
    world.submit(job(tasks=8))
    world.wait(2 * HOUR, sweep_every=5 * MINUTE)
    before, shown = reads(world), rebatch_json("show", "work")
    assert (reads(world) - before, [len(each["lines"]) for each in shown["errors"]]) == (6, [1] * 6 + [0] * 2)
    assert "no lines were read for tasks 6-7" in shown["notes"][0]
    assert errors("--indices", "7") == [("7", ["KeyError"])]


def test_a_line_is_cut_around_its_error_and_stays_text(world):
    ended(world, "work", 1, log=f"{'x' * 500} \x1b]0;title\x07\u202e ValueError: [red]bad {'y' * 500}")
    ((_, (line,)),) = errors()
    assert len(line) == 300 and "\\x1b]0;title\\x07\\u202e ValueError: [red]bad" in line
    assert line in rebatch("show", "work").output


def test_explain_gives_a_line_for_each_error_of_a_finding(night):
    bugs, disk = rebatch_json("explain", "work")["findings"]
    assert bugs["error_lines"] == [NO_FILE.format("a"), "KeyError: 'lane'", "KeyError: 'depth'"]
    assert disk["error_lines"] == ["No space left on device"]
    assert f"Log {NO_FILE.format('a')} KeyError: 'lane'" in said(rebatch("explain", "work"))
    spec = batch_v1.Job(task_groups=[{"task_spec": {"runnables": [{"script": {"text": "work"}}]}}])
    assert api.explain(spec, exit_code=1, log="a\nKeyError: 'x'\nb")[0].error_lines == ("KeyError: 'x'",)


def test_the_policy_can_have_masked_lines_stored(make_world):
    world = make_world("defaults: {quote_logs: true}")
    ended(world, "work", 1, log=NO_FILE.format("a"), variables={"READS": "/mnt/reads/a.fq"})
    assert "exit code 1: cat: ${READS}: No such file or directory." in world.outcomes()[0]["reason"]
    assert errors() == [("0", [NO_FILE.format("a")])]
