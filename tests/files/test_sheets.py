"""Sample sheets as spreadsheets and people save them."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.files.sheets import read_sheet, sheet_of

CLEAN = 'Sample ID,path,depth\n007,gs://b/a.fq,"1,5"\n1e5,gs://b/é.fq,\nSEPT2,"say ""hi""\nagain",NA\n'
ROWS = [["007", "gs://b/a.fq", "1,5"], ["1e5", "gs://b/é.fq", ""], ["SEPT2", 'say "hi"\nagain', "NA"]]
USES_ID = {"taskGroups": [{"taskSpec": {"runnables": [{"script": {"text": "echo $ROW_ID"}}]}}]}
HEADER = ["Sample ID", "path", "depth"]


def written(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name_by=None, file="s.csv", **hints):
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_sheet(file, name_by, **hints)

    return read


SAVED_OTHERWISE = {
    "clean": CLEAN,
    "tabs": written([HEADER, *ROWS], delimiter="\t"),
    "semicolons": written([HEADER, *ROWS], delimiter=";"),
    "stated separator": "sep=;\n" + written([HEADER, *ROWS], delimiter=";"),
    "all quoted": written([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": written([HEADER, *ROWS], lineterminator="\r", quoting=csv.QUOTE_ALL),
    "no last line feed": CLEAN.rstrip(),
    "empty rows": written([[], HEADER, ["", "", ""], ROWS[0], [" "], *ROWS[1:], [], ["", ""]]),
    "empty columns": written([["", *row, "", ""] for row in [HEADER, *ROWS]]),
    "other case": CLEAN.replace("Sample ID,path", "sample_id,PATH"),
    "title": "Samples of March\n\n" + CLEAN,
    "title from a spreadsheet": written([["Samples, March", "", ""], ["", "", ""], HEADER, *ROWS], delimiter=";"),
    "comments": "# made by the lab\n# v2\n" + CLEAN,
    "typed with spaces": 'Sample ID, path, depth\n007, gs://b/a.fq, "1,5"\n1e5 , gs://b/é.fq,\n'
    'SEPT2, "say ""hi""\nagain", NA\n',
    "markdown": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("name_by", [None, "sample id", "ROW_SAMPLE_ID"])
@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_a_sheet_saved_another_way_is_the_same_sheet(read, way, name_by):
    sheet = read(SAVED_OTHERWISE[way], name_by)
    assert (sheet.variables, sheet.rows) == (("ROW_SAMPLE_ID", "ROW_PATH", "ROW_DEPTH"), ROWS)
    assert sheet.name_by == (("ROW_SAMPLE_ID",) if name_by else ())


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text(',;\t|"\n $#a0', max_size=6), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_cells_come_back_as_they_were_written(read, cells, separator):
    rows = [[f"S{index}", cell] for index, cell in enumerate(cells)]
    assert read(written([["id", "text"], *rows], delimiter=separator), "id").rows == rows


@pytest.mark.parametrize(
    ("content", "name_by", "rows"),
    [
        ("Samples\nid,n\na,1\n", "id", [["a", "1"]]),
        ("[Header]\nDate,2026\n[Data]\nid,tag,kit\na,b,ACGT\n", "id", [["a", "b", "ACGT"]]),
        ("Samples\n\nid\na\nb\n", "id", [["a"], ["b"]]),
        ("command\ncd a; make\ncd b; make\n", "command", [["cd a; make"], ["cd b; make"]]),
        ("id;size, GB\na;1,5\n", "id", [["a", "1,5"]]),
    ],
)
def test_the_name_column_settles_a_doubt(read, content, name_by, rows):
    with pytest.raises(BadInput):
        read(content)
    assert read(content, name_by).rows == rows


@pytest.mark.parametrize(
    ("content", "name_by", "message"),
    [
        ("id,n\na,1\n\nb\nc,3\n", None, "s.csv, row 4 has 1 cell, and the header (row 1) has 2"),
        ("id,n\na,1\nb,2,3\n", None, "s.csv, row 3 has 3 cells"),
        ("id\na\nb,2\nc\n", "id", "s.csv, row 3 has 2 cells"),
        ("Sample ID,sample_id\na,b\n", None, "(columns 1 and 2) both give the variable ROW_SAMPLE_ID"),
        ("id,n\na,1\nb,2\na ,3\n", "id", "row 4: the name 'a' is repeated from row 2"),
        ("id,n\na,1\n,2\n", "id", "row 3: its 'id' is empty"),
        ("id,n\na,1\nb,2\n", "name", "no column 'name' to name the tasks by: choose one of 'id', 'n'"),
        ("id,n\na,1\nb,2\n", "a", "no column 'a'"),
        (",id,n\n0,a,1\n", None, "row 2: column 1 holds '0', but has no heading"),
        ("id,n\na,1\nid,n\nb,2\n", None, "row 3 repeats the headings"),
        ("id,n\na,1\nb,2\nTotal,3\n", None, "row 4: 'Total' looks like a row of totals"),
        ('id,n\na,"1\nb,2\n', None, "row 2: a cell is too long, or its quotes do not pair up"),
        (f"id,n\na,{'$' * 15_000}\n", "id", "row 2 takes 60004 bytes, and a row may take 59980"),
        ("Samples\nid,n\na,1\n", None, "the header may be row 1 (one cell) or, if that is a title, row 2"),
        ("id;size, GB\na;1,5\n", None, "both commas and semicolons could separate its cells"),
        ("id\n" + "a\n" * 100_001, "id", "at most 100000 tasks"),
        ("id,n\n", None, "has only the headings"),
        ("\n\n", "id", "is empty"),
        ("id\né\n".encode("cp1252"), None, "UTF-8"),
        ("id\na\n".encode("utf-16"), None, "UTF-8"),
        ("id\na\n".encode("utf-16-le"), None, "UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_faulty_or_doubtful_sheet_is_refused_with_the_place_and_the_cause(read, content, name_by, message):
    with pytest.raises(BadInput) as refusal:
        read(content, name_by)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("Samples\n\nid,n\na,1\n", "the headings are in row 3"),
        ("id,n\na, 1\n", "row 2: ' 1' begins or ends with a space"),
        ("id,n\na,1\nb,2\nc,\n", "row 4 is mostly empty"),
        ("id\nS1\nS2\nHeLa\n", "row 4 is unlike the other rows"),
        ('id\tn\tkit\nS1\t1\t"\nS2\t2\t"\n', "row 2: quotes join several lines into one task"),
    ],
)
def test_what_may_not_be_meant_gets_a_warning(read, content, warning):
    assert [warning in each for each in read(content, job=Job(USES_ID)).warnings] == [True]
    assert read(CLEAN).warnings == ()


@pytest.mark.parametrize(
    ("records", "message"),
    [([], "is empty"), ([{"a": "1"}, {"b": "2"}], r"tasks\[1\] must be"), ([{"a": 7}], r"tasks\[0\] holds 7")],
)
def test_rows_from_a_program_must_be_text_under_the_same_headings(records, message):
    with pytest.raises(BadInput, match=message):
        sheet_of(records)
