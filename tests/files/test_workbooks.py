"""A workbook gives what the same table in CSV does, or is refused by the cell's address."""

import csv
import datetime
import io
import re
import zipfile

import pytest
from msgspec.structs import replace
from openpyxl import Workbook
from openpyxl.styles import Font

from rebatch.core.errors import BadInput
from rebatch.core.units import MIB
from rebatch.files.sheets import read_sheet

pytestmark = pytest.mark.filterwarnings("error")

TABLE = [["id", "value"], ["S1", "a"], ["S2", "b"], ["S3", "c"]]
SHEET_XML = "xl/worksheets/sheet1.xml"


def book_of(rows=TABLE):
    book = Workbook()
    book.active.title = "Samples"
    for row in rows:
        book.active.append(row)
    return book


def bytes_of(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(book, pattern, replacement, part=SHEET_XML):
    """The workbook as another program might have written it."""
    before, after = zipfile.ZipFile(io.BytesIO(bytes_of(book))), io.BytesIO()
    with zipfile.ZipFile(after, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in before.namelist():
            text = before.read(name).decode()
            if name == part:
                text, count = re.subn(pattern, replacement, text, count=1)
                assert count
            archive.writestr(name, text)
    return after.getvalue()


def with_b3(xml):
    return edited(book_of(), '<c r="B3".*?</c>', xml)


def with_value(value, number_format="General"):
    book = book_of()
    book.active["B3"] = value
    book.active["B3"].number_format = number_format
    return book


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, file="s.xlsx"):
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else bytes_of(content))
        return read_sheet(file, "id")

    return read


@pytest.fixture
def refusal(read):
    def refusal(*args):
        with pytest.raises(BadInput) as refused:
            read(*args)
        return str(refused.value)

    return refusal


@pytest.mark.parametrize(
    "rows",
    [
        [["id", "value"], ["007", 'say "hi",\nagain'], ["SEPT2", None], ["é", " 1.50"], ["tile_x0001_y2", "TRUE"]],
        [["March"], [], [None, "id", "value"], [None, "S1", 1], [], [None, "S2", 0.5]],
        [["[Header]"], ["Version", 4], ["[Data]"], ["id", "n", "kit"], ["S1", 1], ["# S2", 2]],
        [["--env ID", "--input READS"], ["S1", "gs://b/1.fq"]],
        [*TABLE, ["S1", "d"]],
        [*TABLE, ["S4", "d", "stray"]],
        [*TABLE, ["Total", 3]],
        [["id", "value"]],
        [],
    ],
)
def test_a_workbook_gives_what_the_same_table_in_csv_does(read, rows):
    def outcome(content):
        try:
            return read(content, "s")
        except BadInput as error:
            return str(error)

    text, width = io.StringIO(), max(map(len, rows), default=0)
    csv.writer(text, lineterminator="\n").writerows(row + [None] * (width - len(row)) for row in rows)
    assert outcome(book_of(rows)) == outcome(text.getvalue().encode())


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0, "General", "0"),
        (-12, "General", "-12"),
        (123456789012345, "General", "123456789012345"),
        (0.00001, "General", "0.00001"),
        (7, "@", "7"),
        (7, "0", "7"),
        (7, "0_);[Red]\\(0\\)", "7"),
        (123, "000", "123"),
        (999, "#,##0", "999"),
        (1.25, "0.00", "1.25"),
        (1.5, "0.0#", "1.5"),
        ("1-2", "d-mmm", "1-2"),
    ],
)
def test_a_value_that_is_shown_plainly_is_taken(read, value, number_format, text):
    assert read(with_value(value, number_format)).rows[1] == ["S2", text]


@pytest.mark.parametrize(
    ("value", "number_format", "why"),
    [
        (datetime.date(2026, 9, 2), "d-mmm", "a date or a time"),
        (datetime.time(1, 2), "h:mm", "a date or a time"),
        (10**12, "yyyy-mm-dd", "a date or a time"),
        (7, "000", "holds 7, but its format (000)"),
        (1.5, "0.00", "its format"),
        (1.256, "0.00", "its format"),
        (1.5, "0", "its format"),
        (0.5, "#.0", "its format"),
        (0.05, "0%", "its format"),
        (100000, "0.00E+00", "its format"),
        (1000, "#,##0", "its format"),
        (0.5, "# ?/?", "its format"),
        (7, '"S"0', "its format"),
        (-7, "0;(0)", "its format"),
        (0, "0;-0;", "its format"),
        (7, ";;;", "its format"),
        (1234567890123456, "0", "over 15 digits"),
        (2.31e19, "General", "over 15 digits"),
        (1 / 3, "General", "over 15 digits"),
        (True, "General", "the logical value TRUE"),
        ("#N/A", "General", "the error #N/A"),
        ("=A3", "General", "no saved value"),
    ],
)
def test_a_value_that_cannot_be_had_as_typed_is_refused_by_its_address(refusal, value, number_format, why):
    message = refusal(with_value(value, number_format))
    assert message.startswith("s.xlsx: Samples!B3 ") and why in message


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        ('<c r="B3"><v>1.1000000000000001</v></c>', "1.1"),
        ('<c r="B3"><v>30.0</v></c>', "30"),
        ('<c r="B3"><f>1+1</f><v>2</v></c>', "2"),
        ('<c r="B3" t="str"><f>A3&amp;".fq"</f><v>S2.fq</v></c>', "S2.fq"),
        ('<c r="B3" t="str"><f>""</f><v></v></c>', ""),
        ('<c t="inlineStr"><is><r><t>a_x000D_</t></r><r><t>_x005F_x0041_</t></r></is></c>', "a\r_x0041_"),
    ],
)
def test_cells_as_other_programs_write_them(read, xml, text):
    assert read(with_b3(xml)).rows[1] == ["S2", text]


def test_a_formulas_zero_counts_only_once_the_workbook_has_been_calculated(read, refusal):
    zero = '<c r="B3"><f>1-1</f><v>0</v></c>'
    assert "Samples!B3 is a formula with no saved value" in refusal(with_b3(zero))
    book = book_of()
    book.calculation.fullCalcOnLoad = None
    assert read(edited(book, '<c r="B3".*?</c>', zero)).rows[1] == ["S2", "0"]


def test_a_date_in_a_format_that_openpyxl_does_not_know(refusal):
    data = edited(with_value(46267, "d-mmm"), 'numFmtId="16"', 'numFmtId="58"', "xl/styles.xml")
    assert "Samples!B3 holds a date" in refusal(data)


def test_a_heading_is_checked_too_and_further_rows_are_counted(refusal):
    message = refusal(book_of([["id", datetime.date(2026, 3, 1)], ["S1", True], ["S2", False]]))
    assert "Samples!B1 holds a date" in message and "2 more rows must be corrected" in message


def test_a_title_or_a_comment_may_hold_anything(read):
    book = book_of([["Samples of March"], [datetime.date(2026, 3, 1)], [], *TABLE, ["# lost", "=1/0"]])
    book.active.merge_cells("A1:B1")
    assert read(book).rows == TABLE[1:]


@pytest.mark.parametrize("span", ["B3:B4", "B3:XFD1048576"])
def test_merged_cells_are_refused(refusal, span):
    data = edited(book_of(), "</sheetData>", f'</sheetData><mergeCells><mergeCell ref="{span}"/></mergeCells>')
    assert f"Samples!B3 is merged with other cells ({span})" in refusal(data)


def test_a_hidden_row_is_refused_and_a_hidden_column_is_read(read, refusal):
    book = book_of()
    book.active.column_dimensions["B"].hidden = book.active.row_dimensions[9].hidden = True
    assert read(book).rows == TABLE[1:]
    book.active.row_dimensions[3].hidden = True
    assert "Samples!A3 is in a row that is hidden or filtered out" in refusal(book)


def test_only_one_visible_worksheet_may_hold_anything(read, refusal):
    book = book_of()
    other = book.create_sheet("Plate 2", 0)
    assert (read(book).rows, read(book).warnings) == (TABLE[1:], ())
    other.append(["S4", "d"])
    assert "any of the worksheets 'Plate 2', 'Samples' may list tasks" in refusal(book)
    other.sheet_state = "hidden"
    sheet = read(book)
    assert sheet.rows == TABLE[1:] and "was left out: 'Plate 2'" in sheet.warnings[0]
    book["Samples"].delete_rows(1, 4)
    assert "only hidden worksheets hold anything ('Plate 2')" in refusal(book)


@pytest.mark.parametrize("stated", ["A1", "A1:B2", "A1:XFD1048576"])
def test_neither_the_stated_size_nor_empty_formatted_cells_count(read, stated):
    book = book_of()
    book.active["XFD1048576"].font = book.active["A5"].font = Font(bold=True)
    assert read(edited(book, '<dimension ref=".*?"', f'<dimension ref="{stated}"')).rows == TABLE[1:]


def test_an_apostrophe_marks_a_task_as_quotes_do(read, refusal):
    book = book_of([*TABLE, ["#4", "d"]])
    assert "for a task, type an apostrophe" in refusal(book)
    book.active["A5"].quotePrefix = True
    assert read(book).names[-1] == "#4"


def test_the_librarys_warnings_are_not_shown(read):
    assert read(edited(book_of(), "<cellStyles.*</cellStyles>", "", "xl/styles.xml")).rows == TABLE[1:]


def test_a_workbook_is_known_by_its_content(read, monkeypatch):
    data = bytes_of(book_of())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    for sheet in (read(data, "s.csv"), read(data, "s.xlsm"), read_sheet("-", "id")):
        assert replace(sheet, source="s.xlsx") == read(data)


def test_what_is_no_readable_workbook_is_refused(refusal):
    assert "end its name with .csv" in refusal(b"id\nS1\n")
    assert "an .xls workbook, or one with a password" in refusal(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")
    for damaged in (
        bytes_of(book_of())[:-100],
        edited(book_of(), '<row r="4".*', ""),
        edited(book_of(), "sheet1", "absent", "xl/_rels/workbook.xml.rels"),
        with_b3('<c r="B3" t="s"><v>99</v></c>'),
        with_b3('<c r="A2"><v>7</v></c>'),
    ):
        assert "s.xlsx: cannot be read as an .xlsx workbook" in refusal(damaged)


def test_a_small_file_may_not_unpack_to_a_great_deal(refusal):
    assert "limit of 64 MiB for a workbook once unpacked" in refusal(with_b3(" " * 64 * MIB))
    assert "limit of 1,000,000 XML elements" in refusal(with_b3("<c/>" * 1_000_000))
    assert "limit of 8 MiB for a sample sheet" in refusal(book_of([["x" * 30_000] * 300]))
    assert "600 rows and 16,384 columns" in refusal(book_of([{1: "id", 16_384: "far"}] * 600))
