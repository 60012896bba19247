"""What the pages tell the person on call: logs, names, causes and what tasks wait for."""

import re
from html import unescape

import pytest
from google.api_core.exceptions import PermissionDenied, ResourceExhausted
from msgspec.structs import replace

from rebatch.cloud import lists
from rebatch.cloud.ledger import Entry
from rebatch.core.model.reasons import Fault, Work
from rebatch.emulators.batch import TaskEnd
from rebatch.service.lookup import find_run
from tests.console.seeding import copies, submit_sheet
from tests.world import HOUR, MINUTE, job, original_index, try_number

TRACEBACK = "Traceback (most recent call last):\n  File \"a.py\", line 3, in <module>\n\x1b[31mKeyError: '<b>'\x1b[0m"


def mixed(batch_job, position):
    """Tasks 1 and 3 are preempted once, and then 3 has a bug."""
    index, number = original_index(batch_job, position), try_number(batch_job)
    said = f"this is task {index}, try {number}"
    if index in (1, 3) and number == 1:
        return TaskEnd(50001, log=said)
    return TaskEnd(1, log=f"{said}\n{TRACEBACK}") if index == 3 else TaskEnd(log=said)


@pytest.fixture
def shards(world):
    world.batch.script = mixed
    submit_sheet(world, "shards", ["ant", "bee", "cat", "<dog>", "eel"], job(spot=True))
    world.wait(15 * MINUTE)
    return world.run("shards")


def log_reads(world):
    return world.cloud.logging.faults.calls["ListLogEntries"]


def banner(page):
    return re.search(r'id="banner">.*?<span>(.*?)</span>', page.text)[1]


def listed(page):
    return re.findall(r'class="name" href="/runs/[^"]*" title="([^"]*)"', page.text)


def test_a_failed_task_s_log_is_on_the_page_as_text_under_its_index_and_name(operator, shards):
    page = operator.get("/runs/shards")
    assert "Task 3 (<dog>), attempt 2" in operator.words(page)
    assert "this is task 3, try 2\nTraceback (most recent call last):\n  File" in page.text
    assert "\nKeyError: &#39;&lt;b&gt;&#39;</pre>" in page.text
    assert page.headers["Cache-Control"] == "no-store"


def test_an_error_s_line_is_on_the_page_though_the_end_of_the_log_lacks_it(world, operator):
    log = "cat: /reads/<b>\x07.fq: No such file or directory\n" + "cleaning up\n" * 60
    world.batch.script = lambda *_: TaskEnd(1, log=log)
    world.submit(job(tasks=2, variables={"READS": "/reads/<b>\x07.fq"}))
    world.wait(5 * MINUTE)
    before = log_reads(world)
    assert "<pre>cat: /reads/&lt;b&gt;\\x07.fq: No such file or directory</pre>" in operator.get("/runs/work").text
    assert "No such file" not in operator.read("/") + operator.read("/runs")
    assert log_reads(world) == before + 1


@pytest.mark.parametrize(
    ("query", "shown"),
    [
        ("tasks=1", "this is task 1, try 2"),
        ("names=bee&attempt=1", "this is task 1, try 1"),
        ("names=cat&attempt=2", "Attempt 2 did not run task 2"),
    ],
)
def test_a_log_is_chosen_by_index_or_name_and_attempt(operator, shards, query, shown):
    assert shown in operator.read(f"/runs/shards?{query}")


def test_logs_are_read_neither_by_a_refresh_nor_unasked_for_a_run_with_no_failure(world, operator, shards):
    world.batch.script = lambda *_: TaskEnd(log="all is well")
    world.submit(job(), "fine")
    world.wait(2 * MINUTE)
    before = log_reads(world)
    operator.get("/runs/shards", headers={"X-Refresh": "1"})
    page = operator.get("/runs/fine")
    assert log_reads(world) == before
    assert "all is well" in operator.read(re.search(r'href="([^"]*)">Read it', page.text)[1])


def test_without_the_right_to_read_logs_the_page_gives_the_role_and_the_link(world, operator, shards):
    world.cloud.logging.faults.fail("ListLogEntries", PermissionDenied("no"))
    page = operator.get("/runs/shards")
    assert (page.status_code, "roles/logging.viewer" in page.text) == (200, True)
    assert f"labels.task_id%3D%22{shards.attempt(2).uid}-group0-1%22" in page.text


def test_a_spent_logging_quota_hides_nothing_else(world, operator, shards):
    world.cloud.logging.faults.fail("ListLogEntries", ResourceExhausted("60 a minute"))
    assert re.search("quota is spent.* Attempt 1 failed", operator.read("/runs/shards"))


def test_names_stand_wherever_indices_do(operator, shards):
    page = operator.get("/runs/shards")
    assert 'title="3 (&lt;dog&gt;): 1 failed"' in page.text
    assert re.search(r"failed 3 \(<dog>\) .* Attempt 2 failed tasks 1 \(bee\), 3 \(<dog>\)", operator.words(page))
    assert "For tasks 0 (ant), 2 (cat)" in operator.read("/runs/shards?tasks=0&names=cat")
    unknown = operator.get("/runs/shards?names=Bee")
    assert (unknown.status_code, "did you mean 'bee'? " in operator.words(unknown)) == (400, True)


def test_the_banner_of_a_chosen_task_gives_its_own_cause(operator, shards):
    assert "KeyError" in banner(operator.get("/runs/shards"))
    assert banner(operator.get("/runs/shards?tasks=1")) == "Recovered from preempted."
    assert 'id="banner"' not in operator.get("/runs/shards?tasks=0").text


def test_a_cause_that_a_failed_run_got_over_leads_to_that_run(world, operator):
    world.batch.script = lambda batch_job, at: TaskEnd(1, log="bug") if at == 2 else mixed(batch_job, at)
    world.submit(job(tasks=3), "shards")
    world.wait(15 * MINUTE)
    found = operator.get(unescape(re.search(r'href="(/runs\?cause=preempted[^"]*)"', operator.get("/").text)[1]))
    assert listed(found) == ["shards"]
    assert "preempted · recovered" in operator.words(found)
    assert listed(operator.get(unescape(re.search(r'href="(/runs\?state=failed[^"]*)"', found.text)[1]))) == ["shards"]
    assert listed(operator.get("/runs?state=failed&cause=preempted")) == []


def test_groups_with_given_up_runs_come_first_however_small_and_name_their_jobs(world, operator):
    def script(batch_job, position):
        if "/bug" in batch_job.name:
            return TaskEnd(1, log="bug")
        return TaskEnd(50001 if try_number(batch_job) == 1 else 0)

    world.batch.script = script
    bugs = [f"bug-{number}" for number in range(9)]
    for name in (*bugs, "lucky-0", "lucky-1"):
        world.submit(job(tasks=1 if name in bugs else 3, task_spec={"runnables": [{"script": {"text": name}}]}), name)
    world.wait(10 * MINUTE, sweep_every=5 * MINUTE)
    words = operator.read("/")
    assert sorted(re.findall(r"1 given up (\S+)", words)) == bugs
    assert re.search("2 more groups( preempted in \\S+ 3 task failures){2}", words)


def test_every_failed_index_can_be_read(world, operator):
    world.batch.script = lambda _, position: TaskEnd(position % 2, log="bug")
    world.submit(job(tasks=90))
    world.wait(5 * MINUTE)
    assert ", ".join(map(str, range(1, 90, 2))) in operator.read("/runs/work")


def test_find_takes_a_part_of_an_id_in_any_case(operator, fail_runs):
    first, _ = fail_runs("align-s1", "align-s2")
    for typed in ("ALIGN-S1", " s1 ", first[:-2].upper()):
        assert operator.get("/find", params={"name": typed}).url.endswith(f"/runs/{first}"), typed
    assert sorted(listed(operator.get("/find?name=Align"))) == ["align-s1", "align-s2"]


def test_counts_under_two_labels_are_exact_or_say_that_they_are_not(world, operator, fail_runs, monkeypatch):
    fail_runs("both", labels={"a": "1", "b": "2"})
    for name, labels in (("common", {"a": "1"}), ("other", {"b": "2"})):
        fail_runs(name, labels=labels)
    copies(world, world.run("common"), 600)
    page = operator.get("/runs?label=a=1+b=2")
    assert (listed(page), "all 1 failed 1 held 0" in operator.words(page)) == (["both"], True)
    monkeypatch.setattr(lists, "MOST_SCANNED", 2)
    assert "all ≥ 1 failed ≥ 1" in operator.read("/runs?label=a=1+b=2")


def test_lists_and_pages_say_that_tasks_wait_for_scouts(world, operator):
    world.batch.script = lambda batch_job, _: TaskEnd(50003) if try_number(batch_job) == 1 else TaskEnd(0, HOUR)
    world.submit(job(tasks=120))
    world.wait(10 * MINUTE, sweep_every=5 * MINUTE)
    for path in ("/", "/runs", "/runs/work"):
        assert "It waits for the scouts: tasks" in operator.read(path), path


def test_a_lasting_fault_shows_on_every_page(world, operator):
    world.batch.script = lambda *_: TaskEnd(0, HOUR)
    world.submit(job())
    world.wait(MINUTE)
    run, version = find_run(world.deployment, "work")
    fault = Fault(Work.LOOK, "Batch answered 403", since=world.now - HOUR, at=world.now)
    world.deployment.ledger.commit(Entry(replace(run, fault=fault), version))
    assert f"work is stuck. {fault}" in operator.read("/")
    assert str(fault) in operator.read("/runs")
    assert unescape(banner(operator.get("/runs/work"))) == str(fault)


def test_rebatch_s_own_labels_are_not_shown(operator, fail_runs):
    fail_runs("work", labels={"step": "align", "rebatch": "rebatch"})
    words = operator.read("/runs/work")
    assert "step=align" in words
    assert not re.search('rebatch=|"rebatch":|batch-job-id', words)


def test_a_task_that_was_retried_and_then_given_up_with_its_scouts_says_so(world, operator):
    world.set_policy("version: 1")
    world.batch.script = lambda batch_job, _: TaskEnd(50001 if try_number(batch_job) < 3 else 137, 10)
    world.submit(job(tasks=200))
    world.wait(HOUR, sweep_every=5 * MINUTE)
    run = world.run()
    words = operator.read(f"/runs/work?tasks={(run.all_tasks - run.attempts[-1].indices).min()}")
    assert re.search("given up with retries left: 20 tasks .* went first as scouts.* preempted . 2", words)
    assert "not retried" not in words
