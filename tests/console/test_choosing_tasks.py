"""A choice of tasks takes those that were typed, and not those that the page had filled in before."""

import pytest

from rebatch.emulators.batch import TaskEnd
from tests.console.seeding import submit_sheet
from tests.service.scenes import attempts, first_try
from tests.world import HOUR, MINUTE


@pytest.fixture(autouse=True)
def animals(world):
    """The first three have failed, and the others run for an hour."""
    world.batch.script = first_try(dict.fromkeys(range(3), TaskEnd(1, log="bug")), others=TaskEnd(0, HOUR))
    submit_sheet(world, "work", ["ant", "bee", "cat, wild", "dog", "eel"])
    world.wait(5 * MINUTE)


def press(operator, page, action):
    """Presses one of the buttons at the top of a run's page."""
    form = page.text.partition(f'<form action="/{action}"')[2].partition("</form>")[0]
    return operator.get(f"/{action}", params=operator.fields(form))


@pytest.mark.parametrize(
    ("chosen", "typed", "replayed"),
    [
        ("names=ant,bee", {}, "0-1"),
        ("names=ant,bee", {"names": "bee"}, "1"),
        ("names=ant,bee", {"indices": "1"}, "1"),
        ("tasks=0-2", {"names": "bee"}, "1"),
        ("tasks=0-2", {"indices": "0", "names": "bee"}, "0-1"),
        ("", {"indices": "0", "names": "bee"}, "0-1"),
    ],
)
def test_a_preview_is_narrowed_to_what_is_typed(world, operator, chosen, typed, replayed):
    page = operator.confirm(press(operator, operator.get(f"/runs/work?{chosen}"), "replay"), reason="again", **typed)
    if typed:
        assert "This preview includes your changes" in operator.words(page)
        page = operator.confirm(page)
    assert "Replay accepted" in operator.answer(world, page)
    assert attempts(world.run()) == ["0-4", replayed]


@pytest.mark.parametrize("action", ["cancel", "pause"])
def test_so_is_that_of_another_command(operator, action):
    page = operator.confirm(press(operator, operator.get("/runs/work?tasks=3-4"), action), names="eel")
    assert "Included work active task 4 (eel)" in operator.words(page)


def test_names_reach_the_preview_as_names_without_those_that_need_no_replay(operator):
    preview = press(operator, operator.get('/runs/work?names=ant,"cat, wild",dog'), "replay")
    fields = dict(operator.fields(preview.text))
    assert (fields["indices"], fields["names"]) == ("", 'ant,"cat, wild"')
    assert "Replay 2 tasks" in operator.words(preview)


def test_correcting_one_of_two_typed_fields_keeps_the_other(operator):
    misspelt = operator.confirm(operator.get("/replay?run=work"), indices="0", names="bea")
    assert misspelt.status_code == 400
    assert "tasks 0 (ant), 1 (bee)" in operator.words(operator.confirm(misspelt, names="bee"))
