"""Reads a sample sheet: CSV, TSV or a workbook, as spreadsheets and people save them."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike

from rebatch.core.errors import BadInput
from rebatch.core.job.fields import MAX_JOB_BYTES
from rebatch.core.job.rows import MAX_ROW_BYTES, row_bytes
from rebatch.core.job.view import Job
from rebatch.core.limits import SHEET
from rebatch.core.model.indices import MAX_TASKS
from rebatch.core.model.names import parse_names
from rebatch.core.model.sheet import Sheet
from rebatch.core.parsing import Warn
from rebatch.core.text import counted
from rebatch.files import sheet_body
from rebatch.files.sheet_header import Hints, find_header
from rebatch.files.sheet_misfits import check_misfits
from rebatch.files.sheet_names import NameBy, name_variables, readings_of
from rebatch.files.sheet_rows import MAX_COLUMNS, Row, split_rows
from rebatch.files.sheet_tools import variables_for, warn_of_files
from rebatch.files.text import decoded, name_of, read_bytes

_MENTION = re.compile(r"\bROW_[A-Z0-9_]+")  # with no $, since a script may be in any language
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"  # how an .xls file begins, and any workbook that has a password
_WORKBOOK_NAMES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")


def read_sheet(
    path: str | PathLike[str],
    name_by: NameBy = None,
    *,
    columns: str | Iterable[str] | None = None,
    job: Job | None = None,
) -> Sheet:
    """`columns` gives the headings, whether the file has them or not. The variables that `job` uses show a header."""
    source, warnings = name_of(path), list[str]()
    hints = Hints(readings_of(name_by), [] if columns is None else _headings(columns), _used_by(job))
    rows = sheet_body.table_in(_rows(read_bytes(path, SHEET), source, hints, warnings.append), source, warnings.append)
    if not rows:
        raise BadInput(f"{source} is empty: give it a row of headings, and then a row for each task")
    if (at := find_header(rows, source, hints)) is None:
        header, below = Row("--columns", list(hints.columns)), rows
    else:
        header, below = _respelt(rows[at], hints.columns), rows[at + 1 :]
    if at:
        warnings.append(f"{source}: the headings are in {header.place}, and what is above them was left out")
    body = sheet_body.without_comments(below, header, source, warnings.append)
    return _sheet(header, body, source, hints, warnings)


def sheet_of(records: Iterable[Mapping[str, str]], name_by: NameBy = None, *, job: Job | None = None) -> Sheet:
    """The sheet whose rows are these mappings from headings to cells."""
    records = list(records)
    if not records:
        raise BadInput("tasks is empty: give a row for each task")
    for index, record in enumerate(records):
        if not isinstance(record, Mapping) or record.keys() != records[0].keys():
            raise BadInput(f"tasks[{index}] must be a mapping from headings to cells, with the same keys in every row")
        for text in (*record.keys(), *record.values()):
            if not isinstance(text, str) or re.search("[\0\ud800-\udfff]", text):
                raise BadInput(f"tasks[{index}] holds {repr(text)[:60]}: give text (str), without NUL characters")
    headings = list(records[0])
    rows = [Row(f"row {at}", [record[each] for each in headings], quoted=True) for at, record in enumerate(records)]
    return _sheet(Row("row 0", headings), rows, "tasks", Hints(readings_of(name_by), used=_used_by(job)), [])


def _used_by(job: Job | None) -> frozenset[str]:
    """JSON writes a line end or a tab as a backslash and a letter, which is no part of the word after it."""
    return frozenset(_MENTION.findall(re.sub(r"\\[nrt]", " ", json.dumps(job.json)))) if job else frozenset()


def _rows(data: bytes, source: str, hints: Hints, warn: Warn) -> list[Row]:
    """A workbook is known by its first bytes, since standard input has no name."""
    if data.startswith(_ZIP):
        from rebatch.files.workbook import workbook_rows  # openpyxl is slow to import

        return workbook_rows(data, source, warn)
    if data.startswith(_OLD_OFFICE):
        raise BadInput(
            f"{source}: an .xls workbook, or one with a password, cannot be read: "
            "save it as .xlsx with no password, or as CSV (UTF-8)"
        )
    if source.lower().endswith(_WORKBOOK_NAMES):
        raise BadInput(
            f"{source}: not an .xlsx workbook, despite its name: if it is CSV or TSV, end its name with .csv or .tsv. "
            "Otherwise open it in a spreadsheet, and save it as .xlsx"
        )
    return split_rows(decoded(data, source), source, hints.expect)


def _headings(columns: str | Iterable[str]) -> list[str]:
    headings = list(parse_names(columns) if isinstance(columns, str) else columns)
    if not headings or not all(isinstance(heading, str) and heading.strip() for heading in headings):
        raise BadInput("`columns` needs a heading for each column, such as ['sample', 'reads']")
    return headings


def _respelt(header: Row, headings: Sequence[str]) -> Row:
    """The header as the user spelt it, if they did: the file's `#id` may be their `id`."""
    given = iter(headings)
    return replace(header, cells=[next(given, cell) if cell.strip() else cell for cell in header.cells])


def _sheet(header: Row, body: Sequence[Row], source: str, hints: Hints, warnings: list[str]) -> Sheet:
    sheet_body.refuse_faults([header, *body], source)
    columns = _columns(header, source, hints, warnings.append)
    if not body:
        raise BadInput(
            f"{source} has only the headings in {header.place}: add a row for each task. "
            "If that row is a task, name its columns with --columns"
        )
    if len(body) > MAX_TASKS:
        raise BadInput(f"{source} has too many rows: a Batch job takes at most {MAX_TASKS} tasks, so split the sheet")
    if len(body) * len(columns) > MAX_JOB_BYTES:
        raise BadInput(f"{source} has more cells than a Batch job's 1 MB can hold: split it, or leave out columns")
    sheet_body.refuse_repeated_header(body, header, source)
    sheet_body.refuse_total(body[-1], header, source)
    positions = list(columns.values())
    table = [_cells(row, header, positions, source) for row in body]
    named = name_variables(hints.name_by, header, body, columns, source)
    sheet_body.refuse_repeated_row(body, table, source)
    check_misfits(body, table, source, warnings.append)
    sheet_body.warn_of_odd_cells(body, table, source, warnings.append)
    warn_of_files(header, columns, source, warnings.append)
    return Sheet(variables=tuple(columns), rows=table, name_by=named, source=source, warnings=tuple(warnings))


def _columns(header: Row, source: str, hints: Hints, warn: Warn) -> dict[str, int]:
    """Each variable, with the position of its column. A column with no heading has none."""
    if not 0 < len(header.texts) <= MAX_COLUMNS:
        raise BadInput(f"{source}, {header.place}: {len(header.texts)} headings: give from 1 to {MAX_COLUMNS}")
    headings = {position: heading for position, heading in enumerate(header.cells) if heading.strip()}
    columns: dict[str, int] = {}
    for position, variable in variables_for(headings, hints.used, set().union(*hints.name_by), source, warn).items():
        if (first := columns.setdefault(variable, position)) != position:
            raise BadInput(
                f"{source}, {header.place}: the headings {headings[first][:60]!r} and {headings[position][:60]!r} "
                f"(columns {first + 1} and {position + 1}) both give the variable {variable[:70]}: rename one"
            )
    if row_bytes(columns) > MAX_ROW_BYTES:
        raise BadInput(f"{source}, {header.place}: the headings take more than {MAX_ROW_BYTES} bytes: shorten them")
    return columns


def _cells(row: Row, header: Row, positions: Sequence[int], source: str) -> list[str]:
    where = f"{source}, {row.place}"
    if len(row.cells) <= positions[-1] or "".join(row.cells[len(header.cells) :]).strip():
        raise BadInput(
            f"{where} has {counted(len(row.cells), 'cell')}, and the header ({header.place}) has {len(header.cells)}: "
            "give every row a cell for each heading, and put quotes around a cell that holds the separator"
        )
    cells = [row.cells[position] for position in positions]
    if len(row.texts) > sum(map(bool, map(str.strip, cells))):
        at = next(at for at, cell in enumerate(row.cells) if cell.strip() and not header.cells[at].strip())
        raise BadInput(f"{where}: column {at + 1} holds {row.cells[at][:60]!r}, but has no heading: give it one")
    if (size := row_bytes(cells)) > MAX_ROW_BYTES:
        raise BadInput(f"{where} takes {size} bytes, and a row may take {MAX_ROW_BYTES}: put its long text in a file")
    return cells
