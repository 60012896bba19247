"""No page lets one task's error stand for those of the others."""

import re
from html import unescape

import pytest
from msgspec.structs import replace

from rebatch.cloud.ledger import Entry
from rebatch.core.model.indices import Indices
from rebatch.core.model.reasons import TooManyActive
from rebatch.emulators.batch import TaskEnd
from rebatch.service.lookup import find_run
from tests.console.seeding import submit_sheet
from tests.world import MINUTE, job

KINDS = [f"{kind}Error" for kind in ("Key", "Value", "Type", "Index", "Name", "Attribute", "Assertion")]


@pytest.fixture
def samples(world):
    """S0 to S6 each have another error, S7 has that of S0, and S8 succeeds."""
    world.batch.script = lambda _, at: TaskEnd(1, log=f"{KINDS[at % 7]}: oops") if at < 8 else TaskEnd()
    submit_sheet(world, "work", [f"S{row}" for row in range(9)])
    world.wait(5 * MINUTE)


def banner(page):
    return re.search(r'id="banner">(.*?)</div>', page.text, re.DOTALL)[1]


def test_the_banner_gives_each_error_with_its_samples(operator, samples):
    page = operator.get("/runs/work")
    assert "8 tasks failed, with 7 different errors." in banner(page)
    listed = re.findall(r'<li><a href="([^"]*)">([^<]*)</a>.*?(\w+Error)', banner(page))
    named = ["0 (S0), 7 (S7)", *(f"{row} (S{row})" for row in range(1, 7))]
    assert [(tasks, kind) for _, tasks, kind in listed] == list(zip(named, KINDS, strict=True))
    assert all(f"<pre>{kind}: oops</pre>" in page.text for kind in KINDS)
    assert re.findall(r"\w+Error", banner(operator.get(unescape(listed[2][0])))) == ["TypeError"]


def test_one_error_among_chosen_tasks_says_whose_it_is(operator, samples):
    assert re.search(r">1 \(S1\)</a>.*ValueError", banner(operator.get("/runs/work?names=S1,S8")), re.DOTALL)


@pytest.mark.parametrize(("path", "rows"), [("/runs", 1), ("/runs?cause=application", 1), ("/", 2)])
def test_a_row_counts_the_errors_and_gives_each(operator, samples, path, rows):
    assert len(re.findall("7 different errors: [^;]*" + "[^;]*; [^;]*".join(KINDS), operator.read(path))) == rows


def test_a_row_has_each_cause_unless_the_list_is_about_one(world, operator):
    world.batch.script = lambda _, at: TaskEnd(1, log="KeyError: 1") if at else TaskEnd(137)
    world.submit(job(tasks=3))
    world.wait(5 * MINUTE)
    assert "application out of memory 2 different errors" in operator.read("/runs")
    assert "KeyError" not in operator.read("/runs?cause=out_of_memory")


def test_tasks_that_are_held_for_different_reasons_each_have_theirs(world, operator):
    world.batch.script = lambda *_: TaskEnd(50001, 5 * MINUTE)
    world.submit(job(tasks=2, spot=True))
    world.wait(MINUTE)
    world.command({"action": "pause", "run": "work"})
    world.wait(10 * MINUTE)
    run, version = find_run(world.deployment, "work")
    run = run.draft()
    run.update(Indices([1]), replace, hold=TooManyActive(run.id, 5))
    world.deployment.ledger.commit(Entry(run, version))
    shown = banner(operator.get("/runs/work"))
    assert re.search(r"2 tasks are held, for 2 different reasons.*>0<.*is paused.*>1<.*5 tasks at a", shown, re.DOTALL)


def test_a_banner_counts_the_errors_that_it_has_no_room_for(world, operator):
    world.batch.script = lambda _, at: TaskEnd(at + 1, log="bug")
    world.submit(job(tasks=13))
    world.wait(5 * MINUTE)
    shown = banner(operator.get("/runs/work"))
    assert (shown.count("<li><a"), "And 3 more" in shown) == (10, True)
