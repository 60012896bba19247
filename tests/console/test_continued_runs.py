"""The pages of a run with a bug, of a run that was continued, and of the run that continues it."""

import re

import pytest

from rebatch.emulators.batch import TaskEnd, Unknowns
from tests.continuing import samples
from tests.world import HOUR, MINUTE, job, original_index

PRIMARY_REPLAY = '<button class="primary">Replay'


def test_a_bug_gets_the_command_that_helps_and_replay_steps_back(lab, operator):
    run = lab.submit(samples(3, S1="bad", S2="needs 8192"))
    page = operator.get("/runs/monday")
    assert f"rebatch submit JOB.yaml --tasks SHEET.csv --continue {run.id} Copy" in operator.words(page)
    assert re.search("Replace JOB.yaml with your job.s file, and SHEET.csv with", operator.words(page))
    assert PRIMARY_REPLAY not in page.text
    hungry = operator.get("/runs/monday?names=S2").text
    assert PRIMARY_REPLAY in hungry and "continue-command" not in hungry


def test_no_replay_of_a_bug_is_offered_without_what_really_helps(operator, fail_runs):
    bug, _ = fail_runs("bug", "hungry")
    overview = operator.get("/").text
    assert f'href="/runs/{bug}">Correct…' in overview and overview.count(">Replay…") == 1
    warning = "A replay does not mend a bug"
    assert warning in operator.read("/replay?scope=filter")
    for path in ("/replay?run=hungry", "/cancel?run=bug&indices=0"):
        assert warning not in operator.read(path)


def test_a_continued_run_points_on_and_asks_for_nobody(world, lab, operator):
    old = lab.submit(samples(2, S1="bad"))
    lab.finish(samples(2))
    new = world.run("tuesday")
    page = operator.get("/runs/monday?tasks=1")
    assert f'href="/runs/{new.id}?tasks=1">Open the new run' in page.text
    assert "monday continued Continued by tuesday" in operator.words(page)
    assert not re.search('id="banner"|id="ways-on"|action="/replay"|submit it again', page.text.partition("as JSON")[0])
    for path in ("/", "/runs"):
        listed = operator.get(path).text
        assert f'continued by <a href="/runs/{new.id}">tuesday' in listed
        assert not re.search('<td><span class="state failed|Correct…|class="alarm"|class="card failed', listed)
    assert f'continues <a href="/runs/{old.id}"' in operator.get("/runs/tuesday").text


def test_a_task_with_no_attempt_in_the_run_has_its_history_error_and_log_from_before(world, lab, operator):
    lab.submit(samples(3, S1="bad", S2="bad"))
    lab.finish(samples(3, S2="bad"), names=("S1",))
    words = operator.read("/runs/tuesday?names=S2")
    assert re.search("Attempts in the earlier run monday Attempt 1 failed .* in this run None in this run", words)
    assert "from task 2, attempt 1 of monday ValueError: bad input" in words
    assert re.search(r"Task 2 \(S2\), attempt 1 of monday Whole log ↗ ValueError: bad input", words)
    assert "attempt 1 of monday ValueError: bad input" in operator.read("/runs/tuesday")
    assert "monday Attempt 1 succeeded" in operator.read("/runs/tuesday?names=S0")


def test_an_attempt_is_linked_in_the_run_that_it_belongs_to(world, lab, operator):
    old = lab.submit(samples(2, S1="bad"))
    lab.finish(samples(2))
    page = operator.get("/runs/tuesday?names=S1")
    assert re.findall(r'href="([^"]*attempt=\d+)">([^<]*)', page.text) == [
        (f"/runs/{old.id}?tasks=1&amp;attempt=1", "Attempt 1 of monday")
    ]
    words = operator.words(page)
    assert "attempt 1 of monday ValueError: bad input" in words
    assert re.search("monday Attempt 1 failed .* in this run Attempt 1 succeeded", words)
    assert "Attempt 1 did not run task 0" in operator.read("/runs/tuesday?tasks=0&attempt=1")


def test_a_run_that_succeeded_with_tasks_left_out_asks_for_nothing(lab, operator):
    lab.submit(samples(3, S1="bad", S2="bad"))
    lab.finish(samples(2))
    page = operator.get("/runs/tuesday")
    assert "tuesday succeeded" in operator.words(page) and "cancelled 1 succeeded 2" in operator.words(page)
    assert PRIMARY_REPLAY not in page.text and "ways-on" not in page.text
    assert "Correct the row of S2" in operator.read("/runs/tuesday?names=S2")
    assert "tuesday" in operator.read("/runs?state=succeeded")


def test_one_task_ran_for_its_own_time(world, operator):
    world.batch.script = lambda _, position: TaskEnd(seconds=HOUR if position else 2 * MINUTE)
    world.submit(job(tasks=2))
    world.wait(2 * HOUR, sweep_every=10 * MINUTE)
    assert "ran 1h" in operator.read("/runs/work")
    assert "ran 2m" in operator.read("/runs/work?tasks=0")


def test_an_attempt_that_only_waited_is_marked_as_neither_failed_nor_active(world, lab, operator):
    world.set_policy("")
    world.batch.script = lambda each, _: TaskEnd(137 if each.name.endswith("/monday") else 0)
    world.submit(job(), "monday")
    lab.submit(None, "merge", after=("monday",))
    assert '<span class="state cancelled">waited' in operator.get("/runs/merge").text


class TestWhereAFailureStopsItsSiblings:
    @pytest.fixture
    def world(self, make_world):
        return make_world(unknowns=Unknowns(failure_stops_siblings=True))

    def test_a_stopped_attempt_is_marked_as_neither_failed_nor_active(self, world, operator):
        world.batch.script = lambda each, at: TaskEnd(0, HOUR) if original_index(each, at) else TaskEnd(3)
        world.submit(job(tasks=2))
        world.wait(4 * HOUR, sweep_every=HOUR / 2)
        assert '<span class="state cancelled">stopped' in operator.get("/runs/work?tasks=1").text


def test_a_log_with_no_word_of_an_error_still_gives_its_last_lines(world, operator):
    world.batch.script = lambda *_: TaskEnd(1, log="reading the sheet\nsample S1 has 0 reads")
    world.submit(job())
    world.wait(10 * MINUTE)
    assert re.search("from attempt 1 .*sample S1 has 0 reads Attempt 1", operator.read("/runs/work"))
