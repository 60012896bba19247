"""The console in headless Chromium."""

import csv
import os
import re
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from rebatch.console import serve
from rebatch.core.submit.correcting import sheet_of_run
from rebatch.emulators.batch import TaskEnd
from rebatch.service.client.continuing import rows_job
from tests.cli.on_call import rebatch
from tests.console.browser import chromium
from tests.console.seeding import submit_sheet
from tests.continuing import samples
from tests.service.scenes import first_try
from tests.world import MINUTE, job, memory_mib

pytestmark = pytest.mark.xdist_group("browser")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("REBATCH_REQUIRE_TOOLS") else pytest.skip)("chromium is not on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, operator):
    """Fails the test on any script error, breach of the content security policy, or request to another host."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(operator.root) or faults.append(request.url))
        yield page
    assert not faults


def test_filter_open_replay_with_more_memory_and_see_it_succeed(world, operator, fail_runs, page):
    fail_runs("hungry", "bug")
    page.goto(operator.address)
    assert "token" not in page.url
    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_label("Cause").select_option("out_of_memory")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody .name")).to_have_text(["hungry"])
    page.get_by_role("link", name="hungry").click()
    page.get_by_role("button", name="Replay").click()
    page.get_by_label("Memory").fill("16GiB")
    page.get_by_role("button", name="Update the estimate").click()
    page.get_by_label("Reason").fill("It needs more")
    page.get_by_role("button", name="Replay 1 task").dblclick(delay=20)

    expect(page.locator("h1")).to_have_text("Replay sent")
    world.deliver()
    expect(page.locator("h1")).to_have_text("Replay accepted")
    page.get_by_role("link", name="Open the run").click()
    expect(page.locator(".heading .state")).to_have_text("active")
    world.wait(2 * MINUTE)
    expect(page.locator(".heading .state")).to_have_text("succeeded")
    assert [memory_mib(each) for each in world.batch.jobs() if "hungry" in each.name] == [4096, 16384]
    assert len(world.deployment.records.receipts_of(world.run("hungry").id)) == 1

    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == world.run("hungry").id


def test_one_bad_row_of_300_is_corrected_from_the_console_alone(world, lab, operator, page):
    monday = lab.submit(samples(300, S217="bad"))
    lab.started.clear()
    page.goto(operator.address)
    page.get_by_role("link", name="Correct…").click()
    page.locator("#ways-on").get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").endswith(f"SHEET.csv --continue {monday.id}")
    page.get_by_role("link", name="Correct the row of S217").click()
    expect(page.get_by_label("ROW_SAMPLE")).not_to_be_editable()
    page.get_by_label("ROW_INPUT").fill("good")
    page.get_by_role("button", name="Preview the correction").click()
    expect(page.locator("main")).to_contain_text("299 done")
    page.get_by_role("button", name="Run 1 task").dblclick(delay=20)

    expect(page.locator("#continues")).to_contain_text(monday.id)
    new = page.locator("#run-id").inner_text()
    lab.settle(new)
    expect(page.locator(".heading .state")).to_have_text("succeeded")
    assert [(index, sample) for _, index, sample, _ in lab.started] == [(217, "S217")]
    rows = list(csv.DictReader(rebatch("tasks", new, "--format", "csv").stdout.splitlines()))
    assert [(row["name"], row["state"]) for row in rows] == [(f"S{n}", "succeeded") for n in range(300)]
    assert all(float(row["cost_usd"]) > 0 for row in rows)

    page.go_back()
    expect(page.get_by_role("link", name="Open the new run")).to_be_visible()
    assert len(world.jobs()) == 2


def test_awkward_cells_survive_a_browser_and_a_restart_with_no_mouse_or_javascript(world, lab, browser):
    awkward = ["a\nb", "\na\r\nb\rc\n", "  a\tb ", "</textarea>\n<b>&amp;\"'", "\x1b[0m\u202e\\x1b", "", "é\u2028😀"]
    row = {"sample": "S0", "input": "bad\r\nline"} | {f"c{n}": cell for n, cell in enumerate(awkward)}
    run = lab.submit([row])
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()

        def press(name):
            with page.expect_navigation():
                page.get_by_role("button", name=name).press("Enter")

        with serve(world.deployment) as address:
            page.goto(address)
            page.goto(f"{page.url}runs/{run.id}/rows/0")
            page.get_by_label("ROW_INPUT").fill("good\nline")
            press("Preview the correction")
            expect(page.locator("h2")).to_have_text("1 cell changes")
        with serve(world.deployment, port=urlsplit(address).port, sleep=world.wait) as restarted:
            press("Run 1 task")
            expect(page.locator("h1")).to_have_text("Nothing was sent")
            context.new_page().goto(restarted)
            press("Preview it again")
            assert len(world.jobs()) == 1
            press("Run 1 task")
            new = lab.settle(page.locator("#run-id").inner_text())
    assert sheet_of_run(new, rows_job(world.deployment, new)).rows == [["S0", "good\r\nline", *awkward]]


def test_a_replay_needs_neither_a_mouse_nor_javascript(world, operator, fail_runs, browser):
    def reach(target):
        for _ in range(60):
            page.keyboard.press("Tab")
            if target.and_(page.locator(":focus-visible")).count():
                return
        pytest.fail(f"Tab never reaches {target}")

    def press(role, name):
        reach(page.get_by_role(role, name=name, exact=True))
        with page.expect_navigation():
            page.keyboard.press("Enter")

    fail_runs("first", "second")
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(operator.address)
        press("link", "Skip to the content")
        press("link", "Replay…")
        reach(page.get_by_label("Reason"))
        page.keyboard.type("Once more")
        press("button", "Replay 2 runs")
        world.deliver()
        expect(page.locator("h1")).to_have_text("Replay accepted")
    assert len(world.batch.jobs()) == 4


def test_refresh_waits_for_a_selection_and_for_typing(operator, fail_runs, page):
    def refreshed():
        page.clock.run_for(15_000)
        return page.locator("#refresh [role=status]")

    fail_runs("first", "second")
    page.clock.install()
    page.goto(operator.address)
    page.goto(f"{operator.root}/runs")
    replay, everything = page.get_by_role("button", name="Replay…"), page.get_by_label("Select every run")
    expect(replay).to_be_disabled()
    everything.check()
    expect(replay).to_be_enabled()
    fail_runs("third")
    expect(refreshed()).to_have_text("waits while you select")
    expect(page.get_by_text("2 selected")).to_be_visible()

    everything.uncheck()
    page.get_by_role("link", name="first").focus()
    expect(refreshed()).to_have_text("")
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.get_by_role("link", name="first")).to_be_focused()

    page.get_by_label("Labels").fill("step=al")
    expect(refreshed()).to_have_text("waits while you type")
    expect(page.get_by_label("Labels")).to_have_value("step=al")


def test_no_page_is_wider_than_a_phone(operator, fail_runs, page):
    (run,) = fail_runs("w" * 60, tasks=3, labels={"k" * 60: "v" * 60})
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(operator.address)
    for path in ("/", "/runs", f"/runs/{run}", f"/replay?run={run}"):
        page.goto(operator.root + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_enter_confirms_in_the_reason_and_only_updates_in_a_change_and_back_works(world, operator, fail_runs, page):
    fail_runs("work")
    page.goto(operator.address)
    page.goto(f"{operator.root}/replay?run=work")
    page.get_by_label("Reason").fill("It needs more")
    with page.expect_navigation():
        page.get_by_label("Memory").press("Enter")
    assert not world.take("commands")
    page.get_by_label("Memory").fill("16GiB")
    page.get_by_role("button", name="Update the estimate").click()
    expect(page.get_by_text("memory 4 GiB → 16 GiB")).to_be_visible()
    page.get_by_role("link", name="Go back").click()
    page.go_back()
    expect(page.get_by_text("memory 4 GiB → 16 GiB")).to_be_visible()
    page.get_by_label("Reason").press("Enter")
    expect(page.locator("h1")).to_have_text("Replay sent")


def test_back_shows_the_filter_that_is_applied(operator, fail_runs, page):
    fail_runs("hungry", "bug")
    page.goto(operator.address)
    page.goto(f"{operator.root}/runs")
    page.get_by_label("Cause").select_option("out_of_memory")
    page.get_by_label("News within").fill("1h")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.get_by_label("Cause")).to_have_value("")
    expect(page.get_by_label("News within")).to_have_value("")


@pytest.mark.parametrize("obstacle", ["waits while you select", "waits while details are open", "does not answer"])
def test_old_figures_give_their_age_and_a_warning(world, operator, fail_runs, page, obstacle):
    fail_runs("work")
    page.clock.install()
    page.goto(operator.address)
    expect(page.locator(".pulse")).to_have_text("Swept 0s ago")
    if "select" in obstacle:
        page.locator("h1").select_text()
    elif "details" in obstacle:
        page.goto(f"{operator.root}/runs/work")
        page.get_by_text("The run as JSON").click()
    else:
        page.route("**/*", lambda route: None)  # as with a suspended console, no answer ever comes
    expect(page.locator("#stale")).to_be_hidden()
    page.clock.fast_forward(5 * MINUTE * 1000)
    expect(page.locator("#stale")).to_contain_text(re.compile(f"read 5 minutes ago, and .*{obstacle}"))
    expect(page.locator("main").get_by_text(re.compile(r"\d ago|[smh] ago"))).to_have_count(0)
    expect(page.locator(".pulse .mark")).to_be_hidden()


def test_a_refresh_keeps_the_log_and_does_not_read_it_again(world, operator, page):
    world.batch.script = lambda *_: TaskEnd(1, log="the last line\nKeyError: 'x'")
    world.submit(job())
    world.wait(2 * MINUTE)
    page.clock.install()
    page.goto(operator.address)
    page.goto(f"{operator.root}/runs/work")
    reads = world.cloud.logging.faults.calls["ListLogEntries"]
    world.command({"action": "cancel", "run": "work", "reason": "too late"})
    page.clock.fast_forward(16_000)
    expect(page.locator(".entry").get_by_text("too late")).to_be_visible()
    expect(page.locator("#log")).to_contain_text("the last line")
    expect(page.locator("#log .notice")).to_be_hidden()
    assert world.cloud.logging.faults.calls["ListLogEntries"] == reads


@pytest.mark.parametrize("query", ["", "?tasks=1", "?tasks=1&attempt=1"])
def test_a_log_says_that_it_is_old_once_its_task_has_moved_on(world, operator, page, query):
    world.batch.script = first_try({1: TaskEnd(1, log="KeyError: 'x'")}, others=TaskEnd(log="all is well"))
    world.submit(job(tasks=2))
    world.wait(5 * MINUTE)
    page.clock.install()
    page.goto(operator.address)
    page.goto(f"{operator.root}/runs/work{query}")
    world.batch.script = lambda *_: TaskEnd(log="cured")
    world.command("work")
    world.wait(5 * MINUTE)
    reads = world.cloud.logging.faults.calls["ListLogEntries"]
    page.clock.fast_forward(16_000)
    expect(page.locator(".heading .state")).to_have_text("succeeded")
    expect(page.get_by_text("This log is old")).to_be_visible()
    assert world.cloud.logging.faults.calls["ListLogEntries"] == reads

    page.get_by_role("link", name="Read the new one").click()
    expect(page.locator("#log")).to_contain_text("cured")
    expect(page.get_by_text("This log is old")).to_be_hidden()


@pytest.mark.parametrize("scripts", [True, False])
def test_a_typed_name_replaces_the_square_that_was_opened_and_the_reverse(world, operator, browser, scripts):
    world.batch.script = lambda _, at: TaskEnd(1, log=("KeyError: 0", "ValueError: 1", "TypeError: 2")[at])
    submit_sheet(world, "work", ["ant", "bee", "cat"])
    world.wait(5 * MINUTE)
    with browser.new_context(java_script_enabled=scripts) as context:
        page = context.new_page()
        page.goto(operator.address)
        page.goto(f"{operator.root}/runs/work")
        page.get_by_title("0 (ant)").click()
        for label, typed, task, error in (("names", "bee", "1 (bee)", "Value"), ("indices", "2", "2 (cat)", "Type")):
            page.get_by_label(f"Task {label}").fill(typed)
            page.keyboard.press("Enter")
            expect(page.get_by_label("Actions")).to_contain_text(f"For task {task}")
            expect(page.locator("#banner")).to_contain_text(f"{error}Error")


@pytest.mark.parametrize("scripts", [True, False])
def test_a_confirmation_after_a_restart_says_so_and_keeps_what_was_typed(world, fail_runs, browser, scripts):
    fail_runs("work")
    with browser.new_context(java_script_enabled=scripts) as context:
        page = context.new_page()
        with serve(world.deployment) as address:
            page.goto(address)
            page.goto(f"{page.url}replay?run=work&memory=16GiB")
        with serve(world.deployment, port=urlsplit(address).port) as restarted:
            page.get_by_label("Reason").fill("It needs more")
            page.get_by_role("button", name="Replay 1 task").click()
            expect(page.locator("h1")).to_have_text("Nothing was sent")
            expect(page.locator("main")).to_contain_text("The console has restarted")
            context.new_page().goto(restarted)
            page.get_by_role("button", name="Preview it again").click()
            expect(page.get_by_label("Reason")).to_have_value("It needs more")
            assert not world.take("commands")
            page.get_by_role("button", name="Replay 1 task").click()
            expect(page.locator("h1")).to_have_text("Replay sent")
    world.deliver()
    assert [memory_mib(each) for each in world.batch.jobs()] == [4096, 16384]


def test_an_open_page_says_that_the_console_has_restarted(world, browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.clock.install()
        with serve(world.deployment) as address:
            page.goto(address)
        with serve(world.deployment, port=urlsplit(address).port):
            page.clock.fast_forward(16_000)
            expect(page.locator("#stale")).to_contain_text("the console has restarted")
            page.get_by_role("link", name="Reload it").click()
            expect(page.locator("h1")).to_have_text("The console has restarted")
