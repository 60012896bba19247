"""What holds for every kind of file."""

import io
import json
from functools import partial

import pytest

from rebatch.core.errors import BadInput
from rebatch.core.policy import Policy
from rebatch.core.units import MIB
from rebatch.files import read_job, read_log, read_policy, read_tasks
from rebatch.files.dicts import job_from_dict
from rebatch.files.job_lists import read_job_list
from rebatch.files.sheets import read_sheet

PARSERS = [read_policy, partial(read_job, strict=False), read_tasks]
READERS = [*PARSERS, read_log]


def doubling(link):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {link.replace('@', f'*a{n}')}\n" for n in range(60))


UNBOUNDED = {
    "json arrays": ("[" * 200_000 + "]" * 200_000, "nests more than 64|maximum nesting depth"),
    "json objects": ('{"a":' * 100_000, "nests more than 64"),
    "yaml flow": ("a: " + "[" * 200_000, "nests more than 64|maximum nesting depth"),
    "yaml block": ("- " * 200_000, "nests more than 64"),
    "aliases": (doubling("[@, @]"), "aliases expand"),
    "merges": (doubling("{<<: [@, @]}"), "aliases expand"),
    "a long text, often": (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 100}]", "aliases expand"),
    "a cycle": ("a: &a [*a]", "no finished anchor"),
    "a tag": ("a: !!python/name:os.getcwd ''", "means nothing here"),
    "a template": ("a: {{ value }}", "cannot be a key"),
    "a control character": ("a: b\nc: \0", "line 2: it holds a control character"),
}


@pytest.mark.parametrize("read", PARSERS)
@pytest.mark.parametrize("case", UNBOUNDED)
def test_text_that_is_not_plain_data_is_refused(saved, read, case):
    text, message = UNBOUNDED[case]
    with pytest.raises(BadInput, match=message):
        read(saved(text))


@pytest.mark.parametrize("read", READERS)
def test_a_file_that_cannot_be_read(read, saved, tmp_path):
    with pytest.raises(BadInput, match="absent: cannot be read"):
        read(tmp_path / "absent")
    with pytest.raises(BadInput, match="cannot be read"):
        read(tmp_path)


@pytest.mark.parametrize("read", PARSERS)
def test_a_file_that_is_not_utf_8(read, saved):
    with pytest.raises(BadInput, match="input, line 1: not UTF-8"):
        read(saved("a: b".encode("utf-16")))
    with pytest.raises(BadInput, match="input, line 2: not UTF-8"):
        read(saved("a: b\nc: é".encode("latin-1")))


@pytest.mark.parametrize(
    ("read", "most", "words"),
    [
        (read_policy, 1_000_000, "1,000,000 bytes for a policy"),
        (PARSERS[1], 8 * MIB, "8 MiB for a job"),
        (read_sheet, 8 * MIB, "8 MiB for a sample sheet"),
        (read_tasks, 16 * MIB, "16 MiB for a list of tasks"),
        (read_log, 64 * MIB, "64 MiB for a log"),
    ],
)
def test_a_large_input_is_not_read_to_its_end(saved, monkeypatch, read, most, words):
    with saved("").open("r+") as large:
        large.truncate(4 * most)
        monkeypatch.setattr("sys.stdin", large)
        with pytest.raises(BadInput, match=f"standard input: larger than the limit of {words}"):
            read("-")
        assert large.buffer.tell() == most + 1


def test_what_a_program_gives_has_the_same_limits_in_bytes():
    largest = "mode: observe #".ljust(500_000) + "é" * 250_000
    assert Policy.parse(largest).mode == "observe"
    with pytest.raises(ValueError, match="policy: larger than the limit of 1,000,000 bytes"):
        Policy.parse(largest + "\n")
    with pytest.raises(ValueError, match="the job: larger than the limit of 8 MiB"):
        job_from_dict({"taskGroups": [{}], "labels": {"a": "x" * 8 * MIB}}, strict=True)


@pytest.mark.parametrize(
    ("read", "text"),
    [
        *((read, json.dumps({"a": [0] * 300_000}, separators=",:")) for read in PARSERS[:2]),
        (read_tasks, json.dumps([[]] * 500_000)),
        (lambda path: list(read_job_list(path, int)), json.dumps({"a": [0] * 300_000})),
        (read_policy, "a: &a 1\nb: [" + "*a," * 230_000 + "1," * 20_000 + "]"),
    ],
    ids=["policy", "job", "tasks", "jobs", "yaml"],
)
def test_a_short_text_may_not_hold_very_many_values(saved, read, text):
    with pytest.raises(BadInput, match=r"more than the limit of \d+,000 keys and values"):
        read(saved(text))


def test_what_a_json_string_holds_is_one_value(saved):
    variables = {"A": '[{"a", ' * 130_000}
    job = {"taskGroups": [{"taskSpec": {"environment": {"variables": variables}}}]}
    assert read_job(saved(json.dumps(job)), strict=True).json == job


def test_a_sheet_may_end_in_any_number_of_empty_rows_but_not_hold_them(saved):
    assert read_sheet(saved("id,n,m\r\na,1,\r\n" + ",,\r\n" * 1_048_574)).rows == [["a", "1", ""]]
    with pytest.raises(BadInput, match="more than the limit of 300,000 lines"):
        read_sheet(saved("id,n\n" + "\n" * 300_000 + "a,1\n"))


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"mode: observe")))
    assert read_policy("-").mode == "observe"


def test_a_log_may_hold_any_bytes(saved):
    assert read_log(saved(b"\xff\xfe\x00 caf\xe9\nKilled\n\xe2\x82")).splitlines()[1] == "Killed"


def test_a_log_saved_on_windows(saved):
    assert read_log(saved("\ufeffone\r\ntwo\r\n")) == "one\ntwo\n"
