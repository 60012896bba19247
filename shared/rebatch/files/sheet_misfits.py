"""Rows that are unlike the rest of their sheet. A note or a row of units is refused, and an unusual sample is not."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from rebatch.core.errors import BadInput
from rebatch.core.parsing import Warn
from rebatch.files.sheet_header import USUAL_HEADING, Kind, is_stand_in, kind_of, spelling
from rebatch.files.sheet_rows import Row, Table

_PHRASE = "several words"
_FILE = re.compile(r"\w/\w|\w\.[A-Za-z]")
_CONTROL = re.compile(r"control|ctrl|blank|mock|baseline|untreated|negative|positive|ntc|wild.?type", re.IGNORECASE)


class _Misfit(NamedTuple):
    position: int
    mostly_empty: bool
    is_stray: bool
    """Nothing in it is like a task's cells, and it does more than name a sample."""


def check_misfits(body: Sequence[Row], table: Table, source: str, warn: Warn) -> None:
    """Quotes around its first cell say that a row is a task, as they do for one that begins with #."""
    misfits = list(_misfits(table))
    if stray := next((body[m.position] for m in misfits if m.is_stray and not body[m.position].quoted), None):
        raise BadInput(
            f"{source}, {stray.place}: {stray.texts[0][:60]!r} looks like a note, headings or units, not a task: "
            f"remove the row, or begin it with # and a space. If it is a task, {stray.how_to_quote}"
        )
    if misfits:
        row, how = body[misfits[0].position], "mostly empty" if misfits[0].mostly_empty else "unlike the other rows"
        warn(f"{source}, {row.place} is {how}, and becomes a task: remove it if it is a note, headings or units")


def _misfits(table: Table) -> Iterator[_Misfit]:
    """The rows that break the pattern of at least half of the columns, or of one if they hold only signs."""
    empty, different, kind = Counter[int](), Counter[int](), cache(_kind_or_phrase)
    for column in zip(*table, strict=True) if len(table) > 2 else ():
        kinds = list(map(kind, column))
        ((usual, count),) = Counter(kinds).most_common(1)
        if len(table) - count > max(1, len(table) // 10) or usual is Kind.EMPTY:
            continue
        for at, found in enumerate(kinds):
            if found is Kind.EMPTY:
                empty[at] += 1
            elif found is not usual and found in (Kind.WORD, _PHRASE) and not is_stand_in(column[at]):
                different[at] += 1
    for at, count in sorted((empty + different).items()):
        cells = table[at]
        only_signs = len(cells) > 1 and not any(map(str.isalnum, "".join(cells)))  # such as a "-" for no unit
        if 2 * count >= len(cells) or only_signs:
            texts = [cell for cell in cells if cell.strip() and not is_stand_in(cell)]
            nothing_fits = 0 < different[at] == len(texts)
            is_text = nothing_fits and _is_text(cells, texts)
            is_stray = only_signs or (is_text and not _names_a_sample(cells, texts, above=table[at - 1]))
            yield _Misfit(at, 2 * empty[at] >= len(cells), is_stray)


def _is_text(cells: Sequence[str], texts: Sequence[str]) -> bool:
    """Whether it names no file, and is a line by itself, has gaps, or is all headings. A full row is a sample's."""
    if any(_FILE.search(text) for text in texts):
        return False
    return len(cells) == 1 or len(texts) < len(cells) or all(USUAL_HEADING.fullmatch(spelling(text)) for text in texts)


def _names_a_sample(cells: Sequence[str], texts: Sequence[str], above: Sequence[str]) -> bool:
    """Whether the row is a control's, or holds only a name: one word, or in a list of one column, more."""
    if any(map(_CONTROL.search, cells)):
        return True
    words = len(cells[0].split())
    if len(cells) == 1:  # "Patient 3" among S1 and S2, or "Rio de Janeiro" among other words
        return words <= 2 or kind_of(above[0]) is Kind.WORD
    return words == 1 and list(texts) == [cells[0]]


def _kind_or_phrase(cell: str) -> Kind | str:
    kind = kind_of(cell)
    return _PHRASE if kind in (Kind.WORD, Kind.CODE) and " " in cell.strip() else kind
