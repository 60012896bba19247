"""Rows keep their indices, however a sheet was sorted, cut or corrected."""

import random

import pytest

from rebatch.core.errors import BadInput
from rebatch.core.model.indices import Indices
from rebatch.core.model.names import TaskNames
from rebatch.core.model.sheet import Sheet
from rebatch.core.submit.matching import match_rows


def sheet(text, columns="id path", name_by=""):
    rows = [row.split(",") for row in text.split()]
    return Sheet(variables=tuple(columns.split()), rows=rows, name_by=tuple(name_by.split()))


OLD = "a,1 b,2 c,3"


@pytest.mark.parametrize(
    ("old_names", "new", "rows", "changed", "missing"),
    [
        ("id", sheet("c,3 d,4 b,9 a,1", name_by="id"), "a,1 b,9 c,3 d,4", [1], []),
        ("id", sheet("b,9"), "a,1 b,9 c,3", [1], [0, 2]),
        ("", sheet("c,9 a,1 b,2", name_by="id"), "a,1 b,2 c,9", [2], []),
        ("", sheet("a,1 b,9 c,3 d,4"), "a,1 b,9 c,3 d,4", [1], []),
        ("", sheet("d,4 c,3 b,2 a,1"), "a,1 b,2 c,3 d,4", [], []),
        ("", sheet("c,3 a,1"), "a,1 b,2 c,3", [], [1]),
        ("id", sheet("3,c 2,b 1,a", "path id"), "1,a 2,b 3,c", [], []),
        ("id", sheet("a,1 b,9 c,3", "sample reads", name_by="sample"), "a,1 b,9 c,3", [1], []),
        ("id", sheet("a,1,x b,2,y c,3,z", "id path flag"), "a,1,x b,2,y c,3,z", [], []),
        ("id", sheet("a,1, b,2,y c,3,", "id path flag"), "a,1, b,2,y c,3,", [1], []),
    ],
    ids=[
        *("sorted", "only the bad row", "named now", "corrected in place", "sorted and not corrected", "cut"),
        *("columns in another order", "columns renamed", "a column for all", "a column for one"),
    ],
)
def test_rows_are_matched(old_names, new, rows, changed, missing):
    match = match_rows(sheet(OLD, name_by=old_names), new)
    assert (match.sheet.rows, list(match.changed), list(match.missing)) == (sheet(rows).rows, changed, missing)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (sheet(OLD), sheet("c,3 b,9 a,1"), "--name-by"),
        (sheet(OLD), sheet("b,9"), "--name-by"),
        (sheet(OLD), sheet("a,1 x,7 b,9 c,3"), "--name-by"),
        (sheet(OLD), sheet("c,7 b,8 a,9"), "--name-by"),
        (sheet(OLD, name_by="id"), sheet("x,1 y,2"), "no row"),
        (sheet("a,1 a,2"), sheet("a,1", name_by="id"), "2 named 'a'"),
        (sheet(OLD), sheet("a,1,x", "id path lane", name_by="lane"), "lacks"),
        (sheet(OLD), sheet("x y z", "other"), "no column in common"),
        (sheet(OLD, name_by="id"), sheet(OLD, "entity_id path"), "by id, which the sheet lacks"),
    ],
    ids=[
        "sorted",
        "cut",
        "a row put in",
        "all changed and sorted",
        "strangers",
        "namesakes",
        "no such column",
        "another table",
        "the names' variable has changed",
    ],
)
def test_rows_are_never_matched_by_a_guess(old, new, message):
    with pytest.raises(BadInput, match=message):
        match_rows(old, new)


@pytest.mark.parametrize("name_by", ["id", ""])
def test_accents_that_are_saved_another_way_change_nothing(name_by):
    match = match_rows(sheet("Jos\u00e9,Z\u00fcrich b,2", name_by=name_by), sheet("b,2 Jose\u0301,Zu\u0308rich"))
    assert (match.positions, list(match.changed)) == ([1, 0], [])


def test_a_name_is_found_however_its_accent_is_typed():
    assert TaskNames(["a", "Zo\u00eb"]).indices(["Zoe\u0308"]) == Indices([1])


def test_a_result_is_not_given_to_a_stranger_in_its_place():
    assert list(match_rows(sheet(OLD), sheet("a,1 b,2 x,9"), Indices([0, 1])).changed) == [2]
    with pytest.raises(BadInput, match="--name-by"):
        match_rows(sheet(OLD), sheet("a,1 b,2 x,9"), Indices([2]))


@pytest.mark.parametrize("name_by", ["id", ""])
def test_whatever_is_done_to_a_sheet_no_sample_gets_another_index(name_by):
    matched = 0
    for seed in range(500):
        rng = random.Random(seed)
        old = [[f"s{n}", f"path{n}"] for n in range(rng.randint(1, 6))]
        new = [[name, path + "x" * (rng.random() < 0.2)] for name, path in old if rng.random() < 0.9]
        new += [[f"new{n}", f"other{n}"] for n in range(rng.randint(not new, 2))]
        if rng.random() < 0.5:
            rng.shuffle(new)
        before, after = (
            Sheet(variables=("id", "path"), rows=rows, name_by=tuple(name_by.split())) for rows in (old, new)
        )
        try:
            match = match_rows(before, after)
        except BadInput:
            continue
        matched += 1
        indices = {row[0]: index for index, row in enumerate(match.sheet.rows)}
        assert all(indices.get(row[0], index) == index for index, row in enumerate(old)), seed
        assert all(row in match.sheet.rows for row in new), seed
    assert matched > 200
