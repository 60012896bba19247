"""Finds each task of an earlier run among the rows of a corrected sheet, so that it keeps its index."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rebatch.core.errors import BadInput
from rebatch.core.model.indices import Indices
from rebatch.core.model.sheet import Sheet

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


def match_rows(old: Sheet, new: Sheet) -> Match:
    """By name if either sheet has names, and otherwise by content and place. Raises BadInput rather than guess."""
    old = _with_new_headings(old, new)
    shared = [variable for variable in new.variables if variable in old.variables]
    new = replace(new, name_by=new.name_by or old.name_by)
    found = _by_name(old, new) if new.name_by else _by_place(_cells(old, shared), _cells(new, shared), new.source)
    matched = set(found)
    positions = [*found, *(position for position in range(len(new.rows)) if position not in matched)]

    uncompared = [each for each in new.variables if each not in shared and all(_column(new, each))]
    compared = [each for each in new.variables if each not in uncompared]
    before, after = _cells(old, compared), _cells(new, compared)
    changed = Indices(index for index, at in enumerate(found) if at is not None and before[index] != after[at])
    carried = _cells(old, new.variables)
    rows = [list(carried[index]) if at is None else new.rows[at] for index, at in enumerate(positions)]
    return Match(positions, replace(new, rows=rows), changed, uncompared)


def _with_new_headings(old: Sheet, new: Sheet) -> Sheet:
    """A column that has gone was only renamed, if a new one has most of its values."""
    added = {each: set(_column(new, each)) - {""} for each in new.variables if each not in old.variables}
    renamed: dict[str, str] = {}
    for gone in (each for each in old.variables if each not in new.variables and added):
        values = set(_column(old, gone)) - {""}
        if heir := next((each for each, theirs in added.items() if 2 * len(values & theirs) > len(values)), None):
            renamed[gone] = heir
            del added[heir]
    variables, name_by = (tuple(renamed.get(each, each) for each in names) for names in (old.variables, old.name_by))
    return replace(old, variables=variables, name_by=name_by)


def _by_name(old: Sheet, new: Sheet) -> list[int | None]:
    columns = " and ".join(new.name_by)
    for sheet, whose in ((old, "the run's sheet"), (new, new.source)):
        if not set(new.name_by) <= set(sheet.variables):
            raise BadInput(f"rows cannot be matched by {columns}, which {whose} lacks: --name-by a column of both")
        names = Counter(replace(sheet, name_by=new.name_by).names)
        if unfit := [name for name, uses in names.items() if uses > 1 or not name]:
            raise BadInput(
                f"rows cannot be matched by {columns}, as {whose} has {names[unfit[0]]} named {unfit[0][:60]!r}: "
                "--name-by columns in which every row differs"
            )
    positions = {name: position for position, name in enumerate(new.names)}
    found = [positions.get(name) for name in replace(old, name_by=new.name_by).names]
    if all(position is None for position in found):
        raise BadInput(f"no row of {new.source} has the name of one of the run's tasks: check the run and the sheet")
    return found


def _by_place(old: Sequence[tuple[str, ...]], new: Sequence[tuple[str, ...]], source: str) -> list[int | None]:
    """A row that is the same is known anywhere. One that has changed is known only if nothing has moved."""
    in_place = {index for index, (before, after) in enumerate(zip(old, new, strict=False)) if before == after}
    others = {row: position for position, row in enumerate(new) if position not in in_place}
    found = [index if index in in_place else others.pop(row, None) for index, row in enumerate(old)]
    unmatched = [index for index, position in enumerate(found) if position is None]
    if not unmatched or len(old) - len(unmatched) == len(new):
        return found
    moved = len(new) < len(old) or any(position not in (index, None) for index, position in enumerate(found))
    if moved or _has_moved_cell(old, new, unmatched):
        raise BadInput(
            f"the rows of {source} cannot be matched to the run's tasks, which have no names: some have changed, "
            f"and some have moved or gone. {_NAME_THEM}"
        )
    return list(range(len(old)))


def _has_moved_cell(old: Sequence[tuple[str, ...]], new: Sequence[tuple[str, ...]], changed: Sequence[int]) -> bool:
    """Whether a changed row's own value, in a column where every row had one, now stands in another row."""
    for before, after in zip(zip(*old, strict=True), zip(*new, strict=True), strict=True):
        if len(set(before)) == len(before):
            now = set(after)
            if any(before[index] != after[index] and before[index] in now for index in changed):
                return True
    return False


def _column(sheet: Sheet, variable: str) -> list[str]:
    """Empty cells if the sheet has no such column."""
    at = sheet.variables.index(variable) if variable in sheet.variables else None
    return [row[at] for row in sheet.rows] if at is not None else [""] * len(sheet.rows)


def _cells(sheet: Sheet, variables: Sequence[str]) -> list[tuple[str, ...]]:
    columns = [_column(sheet, variable) for variable in variables]
    if not columns:
        raise BadInput(f"{sheet.source} and the corrected sheet have no column in common: check the run and the sheet")
    return list(zip(*columns, strict=True))
