"""Reads the cells of an .xlsx file with openpyxl, within limits.

`load_workbook` will not do. In one mode it trusts a worksheet's stated size and tells nothing of merged cells or hidden
rows; in the other it builds every cell of a merged range. Neither gives a formula together with its saved value. So
its own steps are called here, which is why pyproject.toml keeps openpyxl to one minor version.
"""

import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._reader import FORMULA_TAG, ROW_TAG, VALUE_TAG, WorkSheetParser
from openpyxl.xml.constants import SHEET_MAIN_NS

from rebatch.core.errors import BadInput
from rebatch.core.limits import SHEET, WORKBOOK
from rebatch.files.workbook_cells import UNSAVED, Cell, cell_of

_MERGE_TAG = f"{{{SHEET_MAIN_NS}}}mergeCell"
_LOCAL_DATE = "yyyy-mm-dd"  # for the built-in formats that openpyxl lacks, which are East Asian and Thai dates
_NOT_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


@dataclass
class Worksheet:
    title: str
    hidden: bool
    cells: dict[int, dict[int, Cell]] = field(default_factory=dict)
    """Those that hold anything, by row and then by column, both counted from 1."""
    hidden_rows: set[int] = field(default_factory=set)
    marked: set[tuple[int, int]] = field(default_factory=set)
    """The row and column of each cell that was typed with an apostrophe before it."""


def read_worksheets(data: bytes, source: str) -> list[Worksheet]:
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about what openpyxl could not save again
            _check_size(ZipFile(io.BytesIO(data)), source)
            return list(_Workbook(data, source).worksheets())
    except BadInput:
        raise
    except Exception:  # a damaged file can raise nearly anything, in zipfile, zlib, the XML parser or openpyxl
        raise BadInput(
            f"{source}: cannot be read as an .xlsx workbook, so it is damaged or of another kind: "
            "open it in a spreadsheet, and save it as an Excel Workbook (.xlsx) or as CSV (UTF-8)"
        ) from None


def _check_size(archive: ZipFile, source: str) -> None:
    """Before any XML is parsed, since a small file can unpack to a great deal."""
    WORKBOOK.check(sum(part.file_size for part in archive.infolist()), source)
    elements = 0
    for part in archive.infolist():
        with archive.open(part) as file:
            content = file.read(part.file_size + 1)  # with no size, all is unpacked before the stated size is checked
        elements += content.count(b"<") - content.count(b"</")
    if elements > WORKBOOK.most_values:
        raise BadInput(
            f"{source}: more than the limit of {WORKBOOK.most_values:,} XML elements in a workbook: {WORKBOOK.fix}"
        )


class _Workbook:
    def __init__(self, data: bytes, source: str) -> None:
        self._source = source
        self._reader = ExcelReader(io.BytesIO(data), read_only=True, keep_links=False)
        self._reader.read_manifest()
        self._reader.read_strings()
        self._reader.read_workbook()
        book: Any = self._reader.wb
        apply_stylesheet(self._reader.archive, book)
        self._styles = book._cell_styles
        self._formats = BUILTIN_FORMATS | dict(enumerate(book._number_formats, BUILTIN_FORMATS_MAX_SIZE))
        about = self._reader.archive.read(self._reader.parser.workbook_part_name)
        self._calculated = not _NOT_CALCULATED.search(about)
        self._characters = 0

    def worksheets(self) -> Iterator[Worksheet]:
        for listed in self._reader.parser.sheets:
            part = self._reader.parser.rels[listed.id]
            if part.Type.endswith("/worksheet"):
                sheet = Worksheet(listed.name, hidden=listed.state in ("hidden", "veryHidden"))
                self._fill(sheet, part.target)
                yield sheet

    def _fill(self, sheet: Worksheet, path: str) -> None:
        with self._reader.archive.open(path) as xml:
            parser = WorkSheetParser(xml, self._reader.shared_strings, data_only=True)
            for _, element in iterparse(xml):
                if element.tag == ROW_TAG:
                    number, cells = parser.parse_row(element)  # type: ignore[arg-type]
                    if element.get("hidden") in ("1", "true"):
                        sheet.hidden_rows.add(number)
                    for parsed, own in zip(cells, element, strict=True):
                        self._add(sheet, parsed, own)
                    element.clear()
                elif element.tag == _MERGE_TAG:
                    _mark_merged(sheet, element.attrib["ref"])

    def _add(self, sheet: Worksheet, parsed: dict[str, Any], element: Element) -> None:
        style = self._styles[parsed["style_id"] or 0]
        if element.find(FORMULA_TAG) is not None and self._is_unsaved(parsed["value"], element):
            cell = Cell("formula", UNSAVED)
        else:
            cell = cell_of(parsed["value"], parsed["data_type"], self._formats.get(style.numFmtId, _LOCAL_DATE))
        if cell.text:
            self._characters += len(cell.text)  # a long text is stored once, however many cells hold it
            SHEET.check(self._characters, self._source)
            if sheet.cells.setdefault(parsed["row"], {}).setdefault(parsed["column"], cell) is not cell:
                raise ValueError("two cells have one address")
            if style.quotePrefix:
                sheet.marked.add((parsed["row"], parsed["column"]))

    def _is_unsaved(self, value: object, formula: Element) -> bool:
        """A program that writes a formula saves nothing, or saves 0 and asks for the workbook to be calculated."""
        if value is None:
            return formula.get("t") != "str" or formula.find(VALUE_TAG) is None
        return value == 0 and not self._calculated


def _mark_merged(sheet: Worksheet, span: str) -> None:
    """Only the first cell holds the value, though it may be meant for each row or column."""
    column, row, _, _ = range_boundaries(span)
    if (cells := sheet.cells.get(row or 1, {})) and (cell := cells.get(column or 1)):
        cells[column or 1] = Cell(cell.text, f"is merged with other cells ({span}): unmerge them, and fill in each")
