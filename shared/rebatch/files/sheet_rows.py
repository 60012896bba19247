"""Splits a sample sheet's text into rows, by the separator that suits it. Cells are never converted."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

from rebatch.core.errors import BadInput

MAX_COLUMNS = 1_000
MAX_LINES = 300_000  # more than a job can hold, even if every row is followed by an empty one

_FIRST_ROWS, _FIRST_CELLS = 200, 20_000
_SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
_SEPARATOR_LINE = re.compile(r'"?sep=([\t,;|])"?(?=[\r\n])', re.IGNORECASE)  # Excel's way to state it
_FENCED = re.compile(r"```\w*(\r?\n.*\n)```\s*", re.DOTALL)  # as copied from a page of Markdown
_SECTION = re.compile(r"\[[A-Za-z][\w -]{0,60}\]")

Table = Sequence[Sequence[str]]
"""Each task's cells, without those of columns that have no heading."""


@dataclass
class Row:
    place: str
    """Such as "row 7", counted as a spreadsheet does: from 1, with the header and empty rows."""
    cells: list[str]
    after_gap: bool = False
    quoted: bool = False
    """Whether its first cell is in quotes, or came from a program. Either says that it is a task."""
    how_to_quote: str = "put its first cell in double quotes"
    fault: str = ""
    """Why a workbook's row can be neither the header nor a task. It does no harm in a title or a comment."""
    joins_rows: bool = False
    """Whether it spans several lines, each of which could be a whole row."""

    @cached_property
    def texts(self) -> list[str]:
        """The cells that hold anything, without spaces around them."""
        return list(filter(None, map(str.strip, filter(None, self.cells))))

    @property
    def starts_with_hash(self) -> bool:
        return self.cells[0].lstrip().startswith("#")

    @property
    def section(self) -> str:
        """The section that it begins, such as "[Data]", if it begins one."""
        name = self.cells[0].strip()
        return name if _SECTION.fullmatch(name) and len(self.texts) == 1 else ""


class _Merit(NamedTuple):
    """How well a separator splits a sheet. Earlier fields count for more."""

    finds_expected_row: bool
    rows_alike: int
    """How many rows it splits into one number of cells; 0 if it leaves the sheet as one column."""
    splits_header: bool


def split_rows(text: str, source: str, expected: Callable[[Row], bool]) -> list[Row]:
    """The rows that hold anything. A separator that gives an `expected` row is preferred."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadInput(f"{source}, line {line}: a NUL character, as in a UTF-16 file: save the file as UTF-8")
    text = text.replace("\n\ufeff", "\n").removesuffix("\x1a")  # what `cat` and `copy` leave when they join files
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    if "\n" not in text.replace("\r\n", ""):  # every line ends in CRLF, so those inside cells were converted too
        text = text.replace("\r\n", "\n")
    if stated := _SEPARATOR_LINE.match(text):
        text = text[stated.end() :]
    lines = _lines(text, source)
    separator = stated[1] if stated else _separator(lines, source, expected)
    return list(_rows(lines, separator, source, padded=_is_padded(_first_rows(lines, separator))))


def first_of(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows in which the separator and the header are looked for: fewer if they are wide."""
    cells = 0
    for row in islice(rows, _FIRST_ROWS):
        yield row
        if (cells := cells + min(len(row.cells), MAX_COLUMNS)) > _FIRST_CELLS:
            return


def _lines(text: str, source: str) -> list[str]:
    """Without the empty rows at the end, of which a spreadsheet may save a million."""
    end = len(text.rstrip("".join(_SEPARATORS) + " \r\n"))
    last_line_to_end = io.StringIO(text[end:], newline="").readline()
    lines = list(islice(io.StringIO(text[:end] + last_line_to_end, newline=""), MAX_LINES + 1))
    if len(lines) > MAX_LINES:
        raise BadInput(f"{source}: more than the limit of {MAX_LINES:,} lines: remove empty ones, or split the sheet")
    return lines


def _rows(lines: list[str], separator: str, source: str, *, padded: bool = False, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)
    number, start, after_gap = 0, 0, False
    try:
        for number, cells in enumerate(reader, 1):
            if filled := "".join(cells).strip():
                own = lines[start : reader.line_num]
                row = Row(
                    f"row {number}",
                    [cell.strip(" ") for cell in cells] if padded else cells,
                    after_gap,
                    quoted=own[0].lstrip().startswith('"'),
                    joins_rows=len(own) > 1 and all(line.count(separator) == len(cells) - 1 for line in own),
                )
                if len(cells) > MAX_COLUMNS and len(row.texts) > MAX_COLUMNS:
                    raise BadInput(f"{source}, {row.place}: more than the limit of {MAX_COLUMNS:,} cells: use fewer")
                yield row
            start, after_gap = reader.line_num, not filled
    except csv.Error as error:
        raise BadInput(
            f"{source}, row {number + 1}: a cell is too long, or its quotes do not pair up ({error}): "
            'put the whole cell in quotes, and write each quote inside it as ""'
        ) from None


def _first_rows(lines: list[str], separator: str) -> list[Row]:
    """A fault only ends them: it may come of the wrong separator, and is reported once the right one is known."""
    rows: list[Row] = []
    with suppress(BadInput):
        rows.extend(first_of(_rows(lines, separator, "", strict=False)))
    return [row for row in rows if not row.section]


def _separator(lines: list[str], source: str, expected: Callable[[Row], bool]) -> str:
    """Tabs win a tie and bars lose it, since cells seldom hold the first and often the second."""
    usual = "\t" if source.lower().endswith((".tsv", ".tab")) else ","
    merits = {separator: _merit(_first_rows(lines, separator), expected) for separator in _SEPARATORS}
    best = [separator for separator in _SEPARATORS if merits[separator] == max(merits.values())]
    if not merits[best[0]].rows_alike:
        return usual if usual in best else best[0]
    if len(best) > 1 and best[0] != "\t" and best[1] != "|":
        raise BadInput(
            f"{source}: both {_SEPARATORS[best[0]]} and {_SEPARATORS[best[1]]} could separate its cells: "
            f"say which in a first line, as sep={best[0]} or sep={best[1]}"
        )
    return best[0]


def _merit(rows: Sequence[Row], expected: Callable[[Row], bool]) -> _Merit:
    rows = [row for row in rows if not row.starts_with_hash] or rows
    header = next(filter(expected, rows), None)
    alike = max(Counter(len(row.cells) for row in rows if len(row.cells) > 1).values(), default=0)
    splits_first = bool(rows) and len((header or rows[0]).cells) > 1
    under_a_title = alike > len(rows) / 2 or (alike > 1 and any(row.after_gap for row in rows))
    return _Merit(bool(header), alike if splits_first or (under_a_title and not header) else 0, splits_first)


def _is_padded(rows: Sequence[Row]) -> bool:
    """Whether the table was typed with spaces around its separators, which are then no part of its cells."""
    wide = [row for row in rows if len(row.texts) > 1 and not row.starts_with_hash]
    first = next((row for row, below in pairwise(wide) if not below.after_gap), wide[0] if wide else None)
    inner = [(left, right) for left, right in pairwise(first.cells if first else ()) if right.strip()]
    return bool(inner) and all(left.endswith(" ") or right.startswith(" ") for left, right in inner)
