"""A row is corrected from the console: what was previewed is run once, or a page says why not."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from google.api_core.exceptions import InternalServerError, PermissionDenied

from rebatch.console import plans
from rebatch.console.rows import Cell
from tests.continuing import samples, spelt_states
from tests.world import HOUR, MINUTE, job

NOTHING_DONE = "This request created no job"


@pytest.fixture
def monday(lab):
    run = lab.submit(samples(4, S1="bad", S2="bad"))
    lab.started.clear()
    return run


def preview(operator, run, index=1, text="good"):
    return operator.post(f"/runs/{run.id}/rows/{index}", {"ROW_INPUT": text})


def run_of(page):
    assert page.status_code == 200 and 'id="continues"' in page.text, page.text
    return page.url.rpartition("/")[2]


def test_a_preview_tells_all_and_does_nothing(world, operator, monday):
    words = operator.words(preview(operator, monday, text="<b>good "))
    assert "1 cell changes ROW_INPUT From bad To '<b>good '" in words
    assert "Runs 1 failed: 1 (S1) Keeps 2 done: 0,3 (S0, S3) 1 not done, and not named: 2 (S2)" in words
    assert "Size n2-custom-2-4096" in words
    assert "Make the same correction in your own sheet" in words
    assert (len(world.jobs()), world.take("commands")) == (1, [])


def test_only_what_was_previewed_is_sent(lab, operator, monday):
    new = lab.settle(run_of(operator.confirm(preview(operator, monday), ROW_INPUT="bad again")))
    assert spelt_states(new) == {"succeeded": "0-1,3", "failed": "2"}
    assert [each[1:3] for each in lab.started] == [(1, "S1")]


def test_a_previews_key_serves_for_no_other_row(world, operator, monday):
    form = [*operator.fields(preview(operator, monday).text), ("send", "")]
    assert "No job has been created" in operator.words(operator.post(f"/runs/{monday.id}/rows/2", form))
    assert len(world.jobs()) == 1


def test_a_double_click_back_and_a_second_tab_make_one_run(world, operator, monday):
    first, second = preview(operator, monday), preview(operator, monday)
    with ThreadPoolExecutor(2) as pool:
        pages = list(pool.map(operator.confirm, [first, first]))
    pages += [operator.confirm(second), preview(operator, monday)]
    assert len({run_of(page) for page in pages}) == 1
    assert "This correction has been made" in operator.words(operator.session.get(first.url))
    assert len(world.jobs()) == 2


def test_a_run_that_was_continued_meanwhile_leads_to_the_task_in_the_new_one(world, lab, operator, monday):
    shown = preview(operator, monday, text="mine")
    lab.finish(samples(4))
    for page in (operator.confirm(shown), operator.get(f"/runs/{monday.id}/rows/1")):
        assert (page.status_code, NOTHING_DONE in page.text) == (409, True)
        assert "Its tasks are now in tuesday" in page.text
        assert f'href="/runs/{world.run("tuesday").id}?tasks=1"' in page.text
    assert "What you typed ROW_INPUT mine" in operator.words(operator.confirm(shown))
    assert len(world.jobs()) == 2


def test_a_run_that_changed_meanwhile_is_previewed_again(world, lab, operator, monday):
    shown = preview(operator, monday)
    world.command({"action": "replay", "run": monday.id, "names": "S1", "memory": "16GiB"})
    busy = operator.words(operator.confirm(shown))
    assert NOTHING_DONE in busy and "S1" in busy
    lab.settle("monday")
    again = operator.confirm(shown)
    assert "The run has changed since your preview" in again.text and "16 GiB" in again.text
    assert not world.run("monday").successor
    lab.settle(run_of(operator.confirm(again)))
    assert lab.started[-1][1:] == (1, "S1", 16384)


def test_other_tasks_may_end_between_a_preview_and_its_confirmation(world, lab, operator):
    run = lab.submit(samples(2, S0="slow", S1="bad"))
    world.wait(4 * HOUR - 5 * MINUTE, sweep_every=HOUR)
    shown = preview(operator, run)
    assert "1 still active" in shown.text
    world.wait(15 * MINUTE)
    assert spelt_states(lab.settle(run_of(operator.confirm(shown)))) == {"succeeded": "0-1"}


def test_an_old_or_forgotten_preview_is_made_again(world, operator, monday, monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 1)
    first = preview(operator, monday)
    world.now += HOUR
    assert "over 30 minutes old" in operator.confirm(first).text
    assert "no longer holds that preview" in operator.session.get(first.url).text
    words = operator.words(operator.confirm(first))
    assert "no longer holds that preview" in words and "From bad To good" in words
    assert len(world.jobs()) == 1


def test_a_previewed_row_can_be_edited_again(operator, monday):
    form = operator.session.get(preview(operator, monday, text="better").url + "&edit")
    assert ("ROW_INPUT", "better") in operator.fields(form.text)


def test_a_held_and_a_cancelled_task_can_be_corrected(world, lab, operator):
    world.set_policy("")
    world.command({"action": "pause", "all": True})
    run = lab.submit(samples(2, S0="bad", S1="needs 8192"))
    world.command({"action": "cancel", "run": run.id, "names": "S0"})
    assert spelt_states(world.run("monday")) == {"cancelled": "0", "held": "1"}
    for index in (1, 0):
        assert f"/rows/{index}" in operator.get(f"/runs/{run.id}?tasks={index}").text
        run = lab.settle(run_of(operator.confirm(preview(operator, run, index))))
    assert spelt_states(run) == {"succeeded": "0-1"}


def test_the_deployed_policy_shapes_the_job(world, operator, monday):
    world.set_policy("version: 1\ndefaults: {measure: true}")
    world.sweep()
    run_of(operator.confirm(preview(operator, monday)))
    assert ["probe" in str(each) for each in world.jobs()] == [False, True]


@pytest.mark.parametrize(
    ("form", "problem"),
    [
        ({"ROW_INPUT": "bad"}, "No cell was changed"),
        ({"ROW_SAMPLE": "S9", "ROW_INPUT": "good"}, "name cannot be changed"),
        ({"ROW_INPUT": "x" * 60_000}, "shorten or retype it"),
    ],
)
def test_a_mistake_brings_the_form_back_with_what_was_typed(operator, monday, form, problem):
    page = operator.post(f"/runs/{monday.id}/rows/1", form)
    assert (page.status_code, problem in page.text) == (400, True)
    assert operator.fields(page.text) == [("ROW_SAMPLE", "S1"), ("ROW_INPUT", form["ROW_INPUT"])]


@pytest.mark.parametrize(("index", "why"), [(0, "Task 0 is now succeeded"), (4, "There is no task 4")])
def test_a_task_that_needs_no_correction_gets_none(operator, monday, index, why):
    for page in (operator.get(f"/runs/{monday.id}/rows/{index}"), preview(operator, monday, index)):
        assert (page.status_code, why in page.text) == (409, True)


def test_a_run_without_a_sheet_has_no_rows(operator, lab, fail_runs):
    fail_runs("bug")
    assert "/rows/" not in operator.get("/runs/bug").text
    assert "has no sample sheet" in operator.get("/runs/bug/rows/0").text


def test_a_sheet_without_names_is_corrected_too(lab, operator):
    run = lab.submit(samples(2, S1="bad"), name_by=None, spec=job())
    assert "Correct the row of task 1" in operator.read("/runs/monday")
    assert spelt_states(lab.settle(run_of(operator.confirm(preview(operator, run))))) == {"succeeded": "0-1"}


def test_a_job_that_is_gone_is_said_to_be(world, operator, monday):
    world.batch.delete(world.jobs()[0]["name"])
    world.wait(10 * MINUTE)
    world.cloud.storage.faults.hook = refuse
    words = operator.words(operator.get(f"/runs/{monday.id}/rows/1"))
    assert "first job is gone" in words and "your own files" in words and NOTHING_DONE in words


def refuse(method, request):
    raise PermissionDenied("no")


@pytest.mark.parametrize("method", ["GetJob", "CreateJob"])
def test_a_missing_permission_is_named_and_leaves_the_run_as_it_was(world, operator, monday, method):
    shown = preview(operator, monday)
    world.batch.faults.fail(method, PermissionDenied("no"), times=10)
    page = operator.confirm(shown)
    world.batch.faults.clear()
    assert NOTHING_DONE in page.text and "roles/batch.jobsEditor" in page.text
    assert (len(world.jobs()), world.run("monday").successor) == (1, None)
    assert run_of(operator.post(f"/runs/{monday.id}/rows/1", operator.fields(page.text)))


def test_a_lost_reply_is_not_called_a_failure_and_trying_again_finds_the_run(world, operator, monday):
    shown = preview(operator, monday)

    def lose_every_reply(method, request):
        if method == "CreateJob":
            world.batch.faults.fail(method, InternalServerError("lost"), after=True)

    world.batch.faults.hook = lose_every_reply
    page = operator.confirm(shown)
    assert "The new run is not confirmed" in page.text and NOTHING_DONE not in page.text
    assert run_of(operator.post(f"/runs/{monday.id}/rows/1", operator.fields(page.text)))
    assert len(world.jobs()) == 2


@pytest.mark.parametrize("lacking", ["Origin", "token"])
def test_a_confirmation_that_the_guard_refuses_creates_nothing(world, operator, monday, lacking):
    form = [*operator.fields(preview(operator, monday).text), ("send", "")]
    headers = {} if lacking == "Origin" else {"Origin": operator.root}
    if lacking == "token":
        operator.session.cookies.clear()
    assert operator.session.post(f"{operator.root}/runs/{monday.id}/rows/1", form, headers=headers).status_code == 403
    assert (len(world.jobs()), world.take("commands")) == (1, [])


@pytest.mark.parametrize(
    ("cell", "typed", "result"),
    [
        ("a\nb\r\nc\r", "a\r\nb\r\nc\r\n", "a\nb\r\nc\r"),
        ("a\nb", "a\r\nc", "a\nc"),
        ("a\r\nb", "a\r\nc", "a\r\nc"),
        ("a\x1bb", "a\\x1bc", "a\x1bc"),
        ("a\\x1bb", "a\\x1bc", "a\\x1bc"),
    ],
)
def test_a_cell_changes_only_where_it_was_edited(cell, typed, result):
    assert Cell("ROW_A", cell, False).after(typed) == result
