"""A repeated row or a note would be a task that is paid for, so it is refused. An unusual sample is not."""

import pytest

from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.files.sheets import read_sheet, sheet_of

USES_ID = {"taskGroups": [{"taskSpec": {"runnables": [{"script": {"text": "echo $ROW_ID"}}]}}]}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(*lines):
        (tmp_path / "s.csv").write_text("\n".join(lines))
        return read_sheet("s.csv", job=Job(USES_ID))

    return read


def test_a_repeated_row_is_refused_until_a_column_tells_the_two_apart(read):
    with pytest.raises(BadInput, match=r"s\.csv, row 4 is the same as row 2.*add a column"):
        read("id,n", "a,1", "b,2", "a,1")
    assert len(read("id,n,copy", "a,1,1", "b,2,1", "a,1,2").rows) == 3


def test_a_program_s_rows_may_be_odd_but_not_repeated():
    assert len(sheet_of({"id": name} for name in ("S1", "S2", "Saved on 3 March")).rows) == 3
    with pytest.raises(BadInput, match="row 2 is the same as row 0"):
        sheet_of({"id": name} for name in ("S1", "S2", "S1"))


@pytest.mark.parametrize(
    ("above", "row", "below"),
    [
        (["id,n"], ",GB", ["a,1", "b,2"]),
        (["id,n,path"], ",-,", ["S1,1,/a", "S2,2,/b", "water,3,/c"]),
        (["id,n", "a,1", "b,2"], "Saved in March,", []),
        (["id,n,m", "a,1,1"], "Second batch,,", ["b,2,2"]),
        (["id", "S1", "S2"], "Saved on 3 March", []),
        (["id,path", "S1,gs://b/1", "S2,gs://b/2"], "name,bam", ["S3,gs://b/3"]),
        (["id,n", "NTC,", *(f"S{n},{n}" for n in range(30))], "Saved in March,", []),
    ],
)
def test_a_note_is_refused_until_it_is_a_comment_or_is_quoted(read, above, row, below):
    with pytest.raises(BadInput, match=rf"s\.csv, row {len(above) + 1}: .* looks like a note.*double quotes"):
        read(*above, row, *below)
    tasks = len(above) - 1 + len(below)
    assert len(read(*above, f"# {row}", *below).rows) == tasks
    first, comma, rest = row.partition(",")
    assert row.split(",") in read(*above, f'"{first}"{comma}{rest}', *below).rows


@pytest.mark.parametrize(
    "lines",
    [
        ("id", "S1", "S2", "control"),
        ("id", "S1", "S2", "HeLa"),
        ("id", "S1", "S2", "Patient 3"),
        ("id", "1", "2", "no template control"),
        ("id", "Paris", "Rome", "Rio de Janeiro"),
        ("id,reads", "S1,gs://b/1", "S2,gs://b/2", "water,gs://b/3"),
        ("id,reads", "S1,gs://b/1", "S2,gs://b/2", "pooled library,gs://b/3"),
        ("id", "data/a.csv", "data/b.csv", "data/My Big File.csv"),
        ("id", "a.pdf", "b.pdf", "Annual report 2024.pdf"),
        ("id,arm", "1,p1", "2,p2", "X,PAR"),
        ("id,genome", "S1,hg38", "S2,hg38", "yeast,sacCer"),
        ("id,country", "Paris,France", "Rome,Italy", "New York,United States"),
        ("id,dose", "S1,1", "S2,2", "water,"),
        ("id,dose", "S1,1", "S2,2", "vehicle,NA"),
        ("id,dose", "S1,1", "S2,2", "negative control,"),
        ("id,dose", "S1,1", "S2,2", "S3,high"),
        ("id,a,b", "S1,a.fq,b.fq", "S2,c.fq,d.fq", "S3,,"),
    ],
    ids=lambda lines: lines[-1],
)
def test_an_unusual_sample_is_a_task(read, lines):
    assert read(*lines).rows == [line.split(",") for line in lines[1:]]
