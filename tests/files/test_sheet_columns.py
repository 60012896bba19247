"""Names from several columns, and the headings of dsub and Terra."""

import re
import shlex

import pytest

from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.files.sheets import read_sheet, sheet_of
from tests.core.specs import script, spec

LANES = "sample,reads,lane\nS1,gs://b/1a.fq,1\nS1,gs://b/1b.fq,2\nS2,gs://b/2a.fq,1\n"
DSUB = "--env SAMPLE\t--input READS\t--output RESULT\nS1\tgs://b/1.fq\tgs://b/1.out\nS2\tgs://b/2.fq\tgs://b/2.out\n"
TERRA = 'entity:sample_id\tcrams\nS1\t["gs://b/1a","gs://b/1b"]\nS2\t["gs://b/2a","gs://b/2b"]\n'


@pytest.fixture
def read(saved):
    def read(content, name_by=None, program="/opt/run", **options):
        return read_sheet(saved(content), name_by, job=Job(spec(script(program))), **options)

    return read


@pytest.mark.parametrize("name_by", ["sample,lane", "Sample, LANE", '"sample",ROW_LANE', ["sample", "lane"]])
def test_two_columns_name_the_tasks(read, name_by):
    assert read(LANES, name_by).names == ["S1/1", "S1/2", "S2/1"]
    assert sheet_of([{"lane": "1", "sample": "S1"}], name_by).names == ["S1/1"]


def test_two_columns_show_a_header_of_plain_words(read):
    assert read("Animals\ncolour;animal\nred;fox\nred;deer\n", "animal,colour").names == ["fox/red", "deer/red"]


@pytest.mark.parametrize(
    ("content", "name_by", "names"),
    [
        ('"Last, First",last,first\nAB,a,b\n', "Last, First", ["AB"]),
        ('"Last, First",last,first\nAB,a,b\n', ["last", "first"], ["a/b"]),
        ('"Last, First",day\nAB,1\n', '"Last, First",day', ["AB/1"]),
        ("id;size, GB\na;1,5\n", "size, GB", ["1,5"]),
        ("sample,lane,sample_lane\nS1,1,x\n", "sample,lane", ["S1/1"]),
        ("last_first,n\nAB,1\n", "Last, First", ["AB"]),
    ],
)
def test_a_comma_may_belong_to_a_heading(read, content, name_by, names):
    assert read(content, name_by).names == names


@pytest.mark.parametrize(
    ("content", "name_by", "suggested"),
    [
        (LANES, "sample", "sample,lane"),
        ('Sample ID,"Lane, no"\nS1,1\nS1,2\n', "sample_id", 'Sample ID,"Lane, no"'),
        ("id,note,lane\nS1,,1\nS1,b,2\n", "id", "id,lane"),
        ("id,plate,well\nS1,1,A\nS1,1,B\nS1,2,A\n", "id", "plate,well"),
        ("id,run,lane\nS1,1,1\nS1,1,2\nS1,2,1\nS2,1,1\n", "id,run", "id,run,lane"),
        ("--env ID\t--env LANE\nS1\t1\nS1\t2\n", "ID", "ID,LANE"),
    ],
)
def test_a_repeated_name_is_answered_with_columns_that_would_do(read, content, name_by, suggested):
    with pytest.raises(BadInput, match=re.escape(f"name the tasks with --name-by {shlex.quote(suggested)}") + "$"):
        read(content, name_by)
    assert len(set(read(content, suggested).names)) == content.count("\n") - 1


@pytest.mark.parametrize(
    ("content", "name_by", "message"),
    [
        (LANES, "sample,lnae", "no column 'lnae'"),
        (LANES, "sample,Sample", "one column is given twice"),
        (LANES, "", "no column ''"),
        (LANES, [], "needs a heading"),
        (LANES, 7, "needs a heading"),
        ("id,lane\nS1,1\nS2,\n", "id,lane", "row 3: its 'lane' is empty"),
        ("a,b\nx/y,z\nx,y/z\n", "a,b", "row 3: the name 'x/y/z' is repeated from row 2"),
        ("id,n\nS1,1\nS1,1\n", "id", "by a column in which every row differs"),
        ("--env A\t--env A\n1\t2\n", None, "both give the variable ROW_A"),
    ],
)
def test_columns_that_cannot_serve_are_refused(read, content, name_by, message):
    with pytest.raises(BadInput, match=message):
        read(content, name_by)


@pytest.mark.parametrize(
    ("header", "variables"),
    [
        ("--env COLOUR", "COLOUR"),
        ("--env R1\t--input-recursive IN\t--output-recursive OUT\t--label my-batch", "R1 IN OUT MY_BATCH"),
        ("SAMPLE\t--input\t--input\t--output", "SAMPLE INPUT_0 INPUT_1 OUTPUT_0"),
        ("--label sample\t--env SAMPLE", "_LABEL_SAMPLE SAMPLE"),
        ("membership:sample_set_id\tsample", "SAMPLE_SET_ID SAMPLE"),
        ("entity:sample_id\tsample_id\tpfb:age", "ENTITY_SAMPLE_ID SAMPLE_ID PFB_AGE"),
    ],
)
def test_a_tools_prefix_shows_the_header_and_is_no_part_of_the_variable(read, header, variables):
    rows = [[cell] * len(variables.split()) for cell in ("A1", "B2")]
    sheet = read("\n".join([header, *map("\t".join, rows)]), program="echo $ROW_SAMPLE_SET_ID")
    assert (sheet.variables, sheet.rows) == (tuple(f"ROW_{each}" for each in variables.split()), rows)


@pytest.mark.parametrize(
    ("listed", "columns"), [("--input a\n--input b\n", "flags"), ("S1,--label a\nS2,fast\n", "id,flags")]
)
def test_a_list_of_arguments_is_no_dsub_table(read, listed, columns):
    with pytest.raises(BadInput, match="--columns"):
        read(listed)
    assert read(listed, columns=columns).rows == [line.split(",") for line in listed.splitlines()]


def test_a_tools_header_is_never_a_task(read):
    assert read("--env COLOUR\nred\n", columns="colour").rows == [["red"]]
    with pytest.raises(BadInput, match="looks like a header, but differs from --columns"):
        read("--env COLOUR\nred\n", columns="shade")


@pytest.mark.parametrize(
    ("content", "name_by"),
    [
        *((DSUB, each) for each in ("SAMPLE", "--env SAMPLE", "ROW_SAMPLE", "ROW__ENV_SAMPLE")),
        *((TERRA, each) for each in ("sample_id", "entity:sample_id", "ROW_SAMPLE_ID", "ROW_ENTITY_SAMPLE_ID")),
        (TERRA.replace("entity:sample_id", "Entity:Sample ID"), "sample_id"),
    ],
)
def test_a_column_is_named_with_or_without_its_prefix(read, content, name_by):
    assert read(content, name_by).names == ["S1", "S2"]


def test_files_are_not_copied_as_dsub_copies_them(read):
    (warning,) = read(DSUB, program="echo $ROW_SAMPLE").warnings
    assert "not copied as dsub copies them" in warning and "ROW_READS, ROW_RESULT" in warning
    assert read("--env SAMPLE\nS1\n", program="echo $ROW_SAMPLE").warnings == ()


def test_a_job_that_uses_a_prefix_keeps_them_all(read):
    sheet = read(DSUB, "SAMPLE", "cat $ROW__INPUT_READS")
    assert sheet.variables == ("ROW__ENV_SAMPLE", "ROW__INPUT_READS", "ROW__OUTPUT_RESULT")
    assert sheet.names == ["S1", "S2"]
    job = Job(spec(script("printenv \\\nROW_ENTITY_SAMPLE_ID")))
    assert sheet_of([{"entity:sample_id": "S1"}], job=job).variables == ("ROW_ENTITY_SAMPLE_ID",)


def test_a_job_that_uses_both_forms_is_refused(read):
    with pytest.raises(BadInput, match=r"change ROW__INPUT_READS to ROW_READS$"):
        read(DSUB, program="align $ROW_SAMPLE $ROW__INPUT_READS")


@pytest.mark.parametrize(
    ("content", "name_by", "variable", "other"),
    [(DSUB, None, "ROW_SAMPLE", "ROW__ENV_SAMPLE"), (TERRA, "sample_id", "ROW_SAMPLE_ID", "ROW_ENTITY_SAMPLE_ID")],
)
def test_a_job_that_mentions_neither_form_is_told_if_a_prefix_is_dropped(read, content, name_by, variable, other):
    sheet = read(content, name_by)
    assert sheet.variables[0] == variable
    assert f"gives {variable}. If your program reads {other}" in sheet.warnings[0]


@pytest.mark.parametrize("name_by", [None, "entity:sample_id"])
def test_terras_prefix_is_kept_unless_the_user_leaves_it_out(read, name_by):
    sheet = read(TERRA, name_by)
    assert (sheet.variables[0], sheet.warnings) == ("ROW_ENTITY_SAMPLE_ID", ())
    assert read(TERRA, name_by, "echo $ROW_SAMPLE_ID").variables[0] == "ROW_SAMPLE_ID"
