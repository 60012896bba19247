"""Finds the columns that name a sheet's tasks, and sees that each row has a name of its own."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, combinations
from typing import NamedTuple

from rebatch.core.errors import BadInput
from rebatch.core.model.names import parse_names
from rebatch.core.model.sheet import name_from, variable_for
from rebatch.files.sheet_header import Kind, kind_of, listed
from rebatch.files.sheet_rows import Row
from rebatch.files.sheet_tools import without_prefix

NameBy = str | Sequence[str] | None
"""A heading, several with commas between them, or a sequence of them."""

_PAIRED_COLUMNS = 20  # among which every pair is tried for a suggestion


class _Column(NamedTuple):
    variable: str
    heading: str
    position: int


def readings_of(name_by: NameBy) -> list[tuple[str, ...]]:
    """The headings that may be meant: "size, GB" is either two or one."""
    if name_by is None:
        return []
    if isinstance(name_by, str):
        with suppress(BadInput):  # what is no list may still be a heading
            return list(dict.fromkeys([parse_names(name_by), (name_by,)]))
        return [(name_by,)]
    if not isinstance(name_by, Sequence) or not name_by or not all(isinstance(each, str) for each in name_by):
        raise BadInput("`name_by` needs a heading, or a list of them such as ['sample', 'lane']")
    return [tuple(name_by)]


def name_variables(
    readings: Sequence[Sequence[str]], header: Row, body: Sequence[Row], positions: Mapping[str, int], source: str
) -> tuple[str, ...]:
    """The variables whose cells name the tasks."""
    if not readings:
        return ()
    columns = [_Column(variable, header.cells[at].strip(), at) for variable, at in positions.items()]
    chosen = _chosen(readings, columns, source)
    if len(set(chosen)) < len(chosen):
        raise BadInput(f"{source}: one column is given twice to name the tasks by: give each once")
    if empty := _empty(body, chosen):
        row, column = empty
        raise BadInput(
            f"{source}, {row.place}: its {column.heading[:60]!r} is empty, so its task has no name: fill it in"
        )
    if repeat := _repeat(body, chosen):
        name, first, row = repeat
        better = next((each for each in _others(chosen, columns, body[0]) if _names_every_row(body, each)), None)
        how = f"with --name-by {_option(better, columns)}" if better else "by a column in which every row differs"
        raise BadInput(
            f"{source}, {row.place}: the name {name[:60]!r} is repeated from {first.place}: "
            f"change one, or name the tasks {how}"
        )
    return tuple(column.variable for column in chosen)


def _chosen(readings: Sequence[Sequence[str]], columns: Sequence[_Column], source: str) -> list[_Column]:
    """Commas part the headings, unless the whole text is a heading that has a comma too."""
    whole = _find(readings[-1][0], columns)
    for reading in reversed(readings) if whole and "," in whole.heading else readings:
        if len(found := [column for given in reading if (column := _find(given, columns))]) == len(reading):
            return found
    unknown = next(given for given in readings[0] if not _find(given, columns))
    headings = ", ".join(repr(column.heading[:40]) for column in columns[:30])
    raise BadInput(f"{source} has no column {unknown[:60]!r} to name the tasks by: choose one of {headings}")


def _find(given: str, columns: Sequence[_Column]) -> _Column | None:
    """A column may be given as its heading, however it is spelt and with or without its prefix, or as its variable."""
    matches = (
        column
        for variable in (variable_for(given), given)
        for column in chain(
            (each for each in columns if variable in (each.variable, variable_for(each.heading))),
            (each for each in columns if variable == variable_for(without_prefix(each.heading))),
        )
    )
    return next(matches, None)


def _empty(body: Sequence[Row], columns: Sequence[_Column]) -> tuple[Row, _Column] | None:
    return next(((row, each) for row in body for each in columns if not row.cells[each.position].strip()), None)


def _repeat(body: Sequence[Row], columns: Sequence[_Column]) -> tuple[str, Row, Row] | None:
    """The first name that two rows share, with those rows."""
    named: dict[str, Row] = {}
    for row in body:
        name = name_from(row.cells[column.position] for column in columns)
        if (first := named.setdefault(name, row)) is not row:
            return name, first, row
    return None


def _names_every_row(body: Sequence[Row], columns: Sequence[_Column]) -> bool:
    return not _repeat(body, columns) and not _empty(body, columns)


def _others(chosen: Sequence[_Column], columns: Sequence[_Column], row: Row) -> Iterator[Sequence[_Column]]:
    """What else might name the tasks, best first. Files make long names, so they come last."""
    columns = sorted(columns, key=lambda column: kind_of(row.cells[column.position]) in (Kind.ADDRESS, Kind.FILE))
    for column in columns:
        if column not in chosen:
            yield chosen[0], column
            yield *chosen, column
    yield from combinations(columns[:_PAIRED_COLUMNS], 2)


def _option(chosen: Sequence[_Column], columns: Sequence[_Column]) -> str:
    """The columns as they would be typed in a shell."""
    short = {column: without_prefix(column.heading) for column in chosen}
    return shlex.quote(
        listed([text if _find(text, columns) == each else each.variable for each, text in short.items()])
    )
