"""Gives a workbook's rows as the same table in CSV would. Where that could lose or invent a task, it is refused."""

from collections.abc import Iterator, Sequence

from openpyxl.utils import get_column_letter

from rebatch.core.errors import BadInput
from rebatch.core.limits import SHEET
from rebatch.core.parsing import Warn
from rebatch.files.sheet_rows import Row
from rebatch.files.workbook_file import Worksheet, read_worksheets


def workbook_rows(data: bytes, source: str, warn: Warn) -> list[Row]:
    """The rows that hold anything, of the only visible worksheet that has any."""
    filled = [sheet for sheet in read_worksheets(data, source) if sheet.cells]
    visible, hidden = ([sheet for sheet in filled if sheet.hidden is each] for each in (False, True))
    if len(visible) > 1:
        raise BadInput(
            f"{source}: any of the worksheets {_titles(visible)} may list tasks: "
            "hide or delete all but one, or save that one as CSV"
        )
    if hidden and not visible:
        raise BadInput(f"{source}: only hidden worksheets hold anything ({_titles(hidden)}): unhide the one with tasks")
    if hidden:
        warn(f"{source}: the tasks are those of {_titles(visible)}, and what is hidden was left out: {_titles(hidden)}")
    return list(_rows(visible[0], source)) if visible else []


def _titles(sheets: Sequence[Worksheet]) -> str:
    return ", ".join(repr(sheet.title[:40]) for sheet in sheets[:10]) + ", …" * (len(sheets) > 10)


def _rows(sheet: Worksheet, source: str) -> Iterator[Row]:
    width = max(max(cells) for cells in sheet.cells.values())
    if len(sheet.cells) * width > SHEET.most_bytes:  # as CSV it would be past the limit in commas alone
        raise BadInput(
            f"{source}: {sheet.title} has {len(sheet.cells):,} rows and {width:,} columns, which is too many cells: "
            "delete what stands to the right of the table, or split it"
        )
    last = 0
    for number, cells in sorted(sheet.cells.items()):
        texts = [""] * width
        for column, cell in cells.items():
            texts[column - 1] = cell.text
        if "".join(texts).strip():
            yield Row(
                f"row {number}",
                texts,
                after_gap=number > last + 1,
                quoted=(number, min(cells)) in sheet.marked,
                how_to_quote="type an apostrophe (') at the start of its first cell",
                fault=next(_faults(sheet, number), ""),
            )
            last = number


def _faults(sheet: Worksheet, number: int) -> Iterator[str]:
    def address(column: int) -> str:
        return f"{sheet.title}!{get_column_letter(column)}{number}"

    if number in sheet.hidden_rows:
        yield (
            f"{address(min(sheet.cells[number]))} is in a row that is hidden or filtered out (row {number}): "
            "show the row if it is to be read, or else delete it"
        )
    yield from (f"{address(column)} {cell.fault}" for column, cell in sheet.cells[number].items() if cell.fault)
