"""Finds each task of an earlier run among the rows of a corrected sheet, so that it keeps its index."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rebatch.core.errors import BadInput
from rebatch.core.model.indices import NONE, Indices, every
from rebatch.core.model.sheet import Sheet

Cells = Sequence[tuple[str, ...]]

_NAME_THEM = "Give --name-by a column that tells the rows apart, or keep every row in its place and add new ones last"


class Match(NamedTuple):
    positions: list[int | None]
    """For each index of the new run, where its row stands in the new sheet. None if it no longer has one."""
    sheet: Sheet
    """The new rows at their indices. A row that has gone keeps its place, with the cells that it had."""
    changed: Indices
    uncompared: list[str]
    """The new columns that every row fills. They are part of the correction, as a new script is, and change no row."""

    @property
    def missing(self) -> Indices:
        return Indices(index for index, position in enumerate(self.positions) if position is None)


def match_rows(old: Sheet, new: Sheet, done: Indices = NONE) -> Match:
    """By name if either sheet has names, and otherwise by content and place. Raises BadInput rather than guess.

    `done` are the tasks that have results, which another sample must not write over.
    """
    new = replace(new, name_by=new.name_by or old.name_by)
    old = _with_new_headings(old, new)
    shared = [variable for variable in new.variables if variable in old.variables]
    before, after = _composed(old), _composed(new)
    if new.name_by:
        found = _by_name(before, after)
    else:
        found = _by_place(_cells(before, shared), _cells(after, shared), done, new.source)
    matched = set(found)
    positions = [*found, *(position for position in range(len(new.rows)) if position not in matched)]

    carried = _cells(old, new.variables)
    rows = [list(carried[index]) if at is None else new.rows[at] for index, at in enumerate(positions)]

    changed, uncompared, unknown = NONE, [], {}
    for column, variable in enumerate(new.variables):
        ran_without = old.unknown.get(variable, NONE) if variable in shared else every(len(old.rows))
        had, has = _column(before, variable), _column(after, variable)
        differing = Indices(index for index, at in enumerate(found) if at is not None and had[index] != has[at])
        if differing & ran_without and all(has):
            uncompared.append(variable)
            differing -= ran_without
        changed |= differing
        if empty := Indices(index for index in ran_without if index < len(carried) and not rows[index][column]):
            unknown[variable] = empty
    return Match(positions, replace(new, rows=rows, unknown=unknown), changed, uncompared)


def _composed(sheet: Sheet) -> Sheet:
    """A program that saves "é" as "e" and an accent has changed no cell."""
    return replace(sheet, rows=[[unicodedata.normalize("NFC", cell) for cell in row] for row in sheet.rows])


def _with_new_headings(old: Sheet, new: Sheet) -> Sheet:
    """A column that has gone was only renamed, if a new one has most of its values."""
    added = {each: set(_column(new, each)) - {""} for each in new.variables if each not in old.variables}
    renamed: dict[str, str] = {}
    for gone in (each for each in old.variables if each not in new.variables and added):
        values = set(_column(old, gone)) - {""}
        half = min(len(values), len(new.rows)) / 2
        if heir := next((each for each, theirs in added.items() if len(values & theirs) > half), None):
            renamed[gone] = heir
            del added[heir]
    variables = tuple(renamed.get(each, each) for each in old.variables)
    unknown = {renamed.get(each, each): rows for each, rows in old.unknown.items()}
    return replace(old, variables=variables, unknown=unknown)


def _by_name(old: Sheet, new: Sheet) -> list[int | None]:
    columns = " and ".join(new.name_by)
    for sheet, whose in ((new, new.source), (old, "the run's sheet")):
        if not set(new.name_by) <= set(sheet.variables):
            raise BadInput(
                f"rows cannot be matched by {columns}, which {whose} lacks: choose the column with --name-by"
            )
        names = Counter(replace(sheet, name_by=new.name_by).names)
        if unfit := [name for name, uses in names.items() if uses > 1 or not name]:
            raise BadInput(
                f"rows cannot be matched by {columns}, as {whose} has {names[unfit[0]]} named {unfit[0][:60]!r}: "
                "give --name-by columns that tell every row apart"
            )
    positions = {name: position for position, name in enumerate(new.names)}
    found = [positions.get(name) for name in replace(old, name_by=new.name_by).names]
    if all(position is None for position in found):
        raise BadInput(f"no row of {new.source} has the name of one of the run's tasks: check the run and the sheet")
    return found


def _by_place(old: Cells, new: Cells, done: Indices, source: str) -> list[int | None]:
    """A row that is the same is known anywhere. One that has changed is known only if nothing has moved."""
    in_place = {index for index, (before, after) in enumerate(zip(old, new, strict=False)) if before == after}
    others = {row: position for position, row in enumerate(new) if position not in in_place}
    found = [index if index in in_place else others.pop(row, None) for index, row in enumerate(old)]
    unmatched = [index for index, position in enumerate(found) if position is None]
    if not unmatched or len(old) - len(unmatched) == len(new):
        return found
    moved = len(new) < len(old) or any(position not in (index, None) for index, position in enumerate(found))
    if moved or _is_another_row(old, new, Indices(unmatched), done):
        raise BadInput(
            f"the rows of {source} cannot be matched to the run's tasks, which have no names: some have changed, "
            f"and some have moved or gone. {_NAME_THEM}"
        )
    return list(range(len(old)))


def _is_another_row(old: Cells, new: Cells, changed: Indices, done: Indices) -> bool:
    """Goes by the columns in which every row had a value of its own.

    A changed row is taken for another if such a value now stands elsewhere, or if it was done and keeps none of
    several.
    """
    columns = zip(zip(*old, strict=True), zip(*new, strict=True), strict=True)
    own = [(before, after, set(after)) for before, after in columns if len(set(before)) == len(before)]
    for index in changed:
        elsewhere = [before[index] in now for before, after, now in own if before[index] != after[index]]
        if any(elsewhere) or (index in done and len(elsewhere) == len(own) > 1):
            return True
    return False


def _column(sheet: Sheet, variable: str) -> list[str]:
    """Empty cells if the sheet has no such column."""
    at = sheet.variables.index(variable) if variable in sheet.variables else None
    return [row[at] for row in sheet.rows] if at is not None else [""] * len(sheet.rows)


def _cells(sheet: Sheet, variables: Sequence[str]) -> Cells:
    columns = [_column(sheet, variable) for variable in variables]
    if not columns:
        raise BadInput(f"{sheet.source} and the corrected sheet have no column in common: check the run and the sheet")
    return list(zip(*columns, strict=True))
