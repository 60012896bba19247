"""Which rows of a sheet become tasks: none is lost or invented in silence."""

import re
import shlex
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict
from openpyxl import Workbook

from rebatch import api
from rebatch.core.job.rows import names_in, with_row
from tests.cli.job_parts import variables
from tests.cli.on_call import rebatch, rebatch_json, said
from tests.core.specs import container, script, spec

IN_IMAGE = spec(script("/opt/run"))
"""A job that mentions no column."""


def rows_of(job):
    seen = (with_row(variables(job), index) for index in range(int(job["taskGroups"][0]["taskCount"])))
    return [{name[4:]: cell for name, cell in row.items() if name.startswith("ROW_")} for row in seen]


@pytest.fixture
def arguments(save):
    def arguments(sheet, *options, job=IN_IMAGE):
        files = save("job.json", job), "--tasks", save("s.txt", sheet), "--policy", save("p.yaml", "mode: act")
        return "submit", *files, "--dry-run", *options

    return arguments


@pytest.fixture
def submit(arguments):
    """The tasks' rows, and the warnings about the sheet."""

    def submit(*args, **job):
        answer = rebatch_json(*arguments(*args, **job))
        return rows_of(answer["job"]), " ".join(each for each in answer["warnings"] if each.startswith("s.txt"))

    return submit


@pytest.fixture
def refusal(arguments):
    return lambda *args, **job: said(rebatch(*arguments(*args, **job), status=2))


def cells(rows):
    return [",".join(row.values()) for row in rows]


HEADERLESS = [
    "RUN0001 RUN0002 RUN0003",
    "gs://b/a.bam gs://b/b.bam gs://b/c.bam",
    "README a.txt b.txt",
    "1 2 3",
    "auto 0.1 1e-3",
    "alice bob carol",
    "input chip",
    "HeLa K562 A549",
    "chrX chr1 chr2",
    "sample_a sample_b",
    "sample1,file1 sample2,file2",
    "张三 李四",
    "S1",
    "S1,gs://b/1.fq S2,gs://b/2.fq",
    "control,untreated S1,drug1 S2,drug2",
    "alice,NA bob,3 carol,4",
    "NA12878,pending HG002,30",
    "alice,paris bob,rome",
]


@pytest.mark.parametrize("listed", HEADERLESS)
def test_a_list_without_a_header_is_refused_until_its_columns_are_named(submit, refusal, listed):
    sheet, columns = listed.replace(" ", "\n"), "first,second" if "," in listed else "first"
    assert "--columns" in refusal(sheet)
    assert "--columns" in refusal(sheet, job=spec(script("echo $ROW_FIRST")))
    rows, _ = submit(sheet, "--columns", columns, "--name-by", "first")
    assert cells(rows) == listed.split() and list(rows[0]) == columns.upper().split(",")


@pytest.mark.parametrize(
    ("sheet", "name"), [("RUN1\nRUN2\n", "RUN1"), ("1\n2\n", "1"), ("张三\n李四\n", "样本"), ("S1\nid\nS2\n", "id")]
)
def test_a_name_that_only_happens_to_match_is_no_evidence(refusal, sheet, name):
    assert "--columns" in refusal(sheet, "--name-by", name, job=spec(script("echo $ROW_RUN1 $ROW_1 $ROW__")))


@pytest.mark.parametrize(
    "listed",
    [
        "sample S1 S2",
        "accession SRR000001",
        "seed 1 NA 3",
        "alignment gs://b/a.bam",
        "R1,R2 a_R1.fq.gz,a_R2.fq.gz",
        "sample,fastq_1,fastq_2 ctl,gs://b/1.fq,",
        "sample,condition alice,treated bob,untreated",
        "cultivar,ploidy gala,2",
        "#SampleID,site,day S1,leaf,0",
        "entity:sample_id,cram S1,gs://b/1.cram",
    ],
)
def test_a_header_that_is_unlike_its_rows_needs_no_other_evidence(submit, listed):
    rows, warnings = submit(listed.replace(" ", "\n"))
    assert (cells(rows), warnings) == (listed.split()[1:], "")


PLAIN = "colour,animal\nred,fox\ngrey,wolf\n"
PLAIN_ROWS = [{"COLOUR": "red", "ANIMAL": "fox"}, {"COLOUR": "grey", "ANIMAL": "wolf"}]


@pytest.mark.parametrize(
    "job",
    [
        spec(script('echo "${ROW_ANIMAL}"')),
        spec(script("#!/usr/bin/env python3\nimport os\nprint(os.environ['ROW_ANIMAL'])")),
        spec(container(commands=["printenv", "ROW_COLOUR"])),
        spec(script("/opt/run"), variables={"REBATCH_OUTPUTS": "gs://b/${ROW_ANIMAL}.txt"}),
    ],
)
def test_a_header_of_plain_words_is_shown_by_the_job(submit, job):
    assert submit(PLAIN, job=job) == (PLAIN_ROWS, "")


def test_a_header_of_plain_words_is_shown_by_the_options(submit, refusal):
    suggested = re.search(r"repeat it: (--columns \S+)\.", refusal(PLAIN))[1]
    for options in (shlex.split(suggested), ["--columns", "Colour, ANIMAL"], ["--name-by", "animal"]):
        assert submit(PLAIN, *options) == (PLAIN_ROWS, "")
    assert submit("#" + PLAIN, "--columns", "colour,animal") == (PLAIN_ROWS, "")
    assert cells(submit("# by the lab\n" + PLAIN, "--columns", "colour,animal")[0]) == ["red,fox", "grey,wolf"]


@pytest.mark.parametrize(
    ("sheet", "columns", "message"),
    [
        (PLAIN, "animal,colour", "looks like a header, but differs from --columns"),
        (PLAIN, "colour,beast", "looks like a header, but differs from --columns"),
        ("sample,path\nS1,gs://b/1\n", "a,b", "looks like a header, but differs from --columns"),
        ("S1\nid\nS2\n", "id", "row 2 repeats the headings"),
        ("S1,1\nS2,2\n", "a,b,c", "row 1 has 2 cells, and the header (--columns) has 3"),
        ("S1,1\nS2,2\n", "a", "row 1 has 2 cells, and the header (--columns) has 1"),
        ("S1,1\nS2,2\n", "a,A", "both give the variable ROW_A"),
    ],
)
def test_columns_that_do_not_suit_the_file_are_refused(refusal, sheet, columns, message):
    assert message in refusal(sheet, "--columns", columns)


def test_columns_need_a_sheet_and_settle_its_separator(save, submit):
    assert "give the sheet with --tasks" in said(
        rebatch("submit", save("j.json", IN_IMAGE), "--columns", "a", status=2)
    )
    assert submit("S1;1,5;2\n", "--columns", "a,b,c")[0] == [{"A": "S1", "B": "1,5", "C": "2"}]


@pytest.mark.parametrize("columns", ["colour,animal", ["colour", "animal"]])
def test_python_takes_columns(world, tmp_path, columns):
    (sheet := Path(tmp_path, "s.csv")).write_text(PLAIN.partition("\n")[2])
    with pytest.raises(ValueError, match="--columns"):
        api.submit(IN_IMAGE, tasks=sheet)
    for done in (
        api.prepare(IN_IMAGE, tasks=sheet, columns=columns),
        api.submit(IN_IMAGE, tasks=sheet, columns=columns),
    ):
        assert rows_of(MessageToDict(type(done.job).pb(done.job))) == PLAIN_ROWS
    with pytest.raises(ValueError, match="give its path"):
        api.prepare(IN_IMAGE, tasks=PLAIN_ROWS, columns=columns)


SECTIONS = "[Header],,\nFileVersion,4,\n,,\n[Reads],,\n100,,\n,,\n[Data],,\nSample_ID,index,\nS1,AC,\nS2,TG,\n"
CLOUD = ",,\n[Cloud_Settings],,\nVersion,1,\n,,\n[Cloud_Data],,\nSample_ID,Project,Library\nS1,p,l1\nS2,p,l2\n"


@pytest.mark.parametrize("options", [[], ["--name-by", "sample_id"]])
@pytest.mark.parametrize(
    ("sheet", "warning"),
    [
        ("sample-id\tindex\n#q2:types\tcategorical\nS1\tAC\nS2\tTG\n", "row 2: '#q2:types' begins a comment"),
        (
            "sample_id,index\nS1,AC\n# S9,GG\n#lost\nS2,TG\n",
            "row 3: '# S9' begins a comment, which was left out, like 1",
        ),
        ("# run 7, March\nsample_id,index\nS1,AC\nS2,TG\n", "the headings are in row 2"),
        ("| sample_id | index |\n|---|---|\n| S1 | AC |\n| S2 | TG |\n", ""),
        ("sample_id,index\nS1,AC\nS2,TG\n\x1a", ""),
        (SECTIONS, "the tasks are those of [Data] (row 7)"),
        (SECTIONS.replace(",", "\t"), "the tasks are those of [Data] (row 7)"),
        (SECTIONS.replace("[Data]", "[BCLConvert_Data]") + CLOUD, "such as [Cloud_Data] (row 15), were left out"),
    ],
)
def test_what_is_no_sample_is_left_out(submit, sheet, warning, options):
    rows, warnings = submit(sheet, *options)
    assert rows == [{"SAMPLE_ID": "S1", "INDEX": "AC"}, {"SAMPLE_ID": "S2", "INDEX": "TG"}]
    assert warning in warnings and bool(warning) == bool(warnings)


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("id\nS1\nid\nS2\n", "row 3 repeats the headings"),
        ('\ufeff"id","n"\nS1,1\n\ufeff"id","n"\nS2,2\n', "row 3 repeats the headings"),
        ("id,n\nS1,1\nN,ID\n2,S2\n", "row 3 repeats the headings"),
        ("id\nS1\nS2\n(2 rows)\n", "row 4: '(2 rows)' looks like a row of totals"),
        ("id\nS1\nS2\nTotal: 2\n", "row 4: 'Total: 2' looks like a row of totals"),
        ("id,n\nS1,1\n#S2,2\n", "row 3: '#S2' may begin a comment or a task"),
        ("[First]\nid\nS1\n[Second]\nS2\n", "both [First] (row 1) and [Second] (row 4) may list tasks"),
        ("[Data]\nid\nS1\n[More_Data]\nid\nS2\n", "both [Data] (row 1) and [More_Data] (row 4) may list tasks"),
    ],
)
def test_a_row_that_may_or_may_not_be_a_sample_is_refused(refusal, sheet, message):
    assert message in refusal(sheet, "--name-by", "id")


def test_a_name_may_begin_with_a_hash(submit):
    assert submit('id,n\nS1,1\n"#2",2\n') == ([{"ID": "S1", "N": "1"}, {"ID": "#2", "N": "2"}], "")
    rows, warnings = submit("id,n\n#1,1\n#2,2\n")
    assert cells(rows) == ["#1,1", "#2,2"] and "every row begins with #" in warnings


def test_no_variable_reaches_60000_bytes(arguments, refusal):
    longest = "".join(f"{number:02}{'é' * 29_988}\n" for number in range(12))
    job = rebatch_json(*arguments("id\n" + longest, "--name-by", "id"))["job"]
    assert 59_990 < max(len(f"{name}={value}".encode()) for name, value in variables(job).items()) < 60_000
    assert "row 2 takes 59981 bytes" in refusal("id\nx" + longest, "--name-by", "id")
    headings = ",".join(f"h{number}{'x' * 100}" for number in range(600))
    assert "the headings take more than" in refusal(f"{headings}\n{'1,' * 599}1", "--columns", headings)


def test_two_joined_runs_that_share_their_lanes_are_not_cut_to_one(refusal):
    sheet = "[Data]\nLane,Sample_ID\n1,S1\n2,S2\n[Data]\nLane,Sample_ID\n1,S3\n2,S4\n"
    assert "both [Data] (row 1) and [Data] (row 5)" in refusal(sheet, "--name-by", "Sample_ID")


@pytest.mark.parametrize("listed", [["CCO", "[He]", "c1ccccc1", "[Fe]"], ["+++", "---", "+-+", "abc"]])
def test_cells_that_look_like_sections_or_ruled_lines_are_tasks(submit, listed):
    rows, _ = submit("\n".join(["item", *listed]), "--name-by", "item")
    assert rows == [{"ITEM": each} for each in listed]


def test_a_first_row_that_the_job_does_not_expect_is_no_header(submit, refusal):
    sheet, job = "latest\n3.11\n3.12\n", spec(script("test $ROW_VERSION"))
    assert "--columns version" in refusal(sheet, job=job)
    assert submit(sheet, "--columns", "version", job=job)[0] == [{"VERSION": each} for each in sheet.split()]


def test_a_workbook_is_submitted_with_names_from_two_columns(arguments):
    book = Workbook()
    for row in (["sample", "lane"], ["007", 1], ["007", 2]):
        book.active.append(row)
    command = arguments("", "--name-by", "sample,lane")
    book.save("s.txt")
    job = rebatch_json(*command)["job"]
    assert cells(rows_of(job)) == ["007,1", "007,2"] and names_in(variables(job)) == ["007/1", "007/2"]
