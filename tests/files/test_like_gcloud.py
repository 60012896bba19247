"""What `gcloud batch jobs submit` takes, rebatch reads to the same job.

Each expected job is the request that gcloud 528 sent to a local server for that file.
"""

import pytest

from rebatch.files import parse_job

GROUP = {"taskGroups": [{"taskCount": "1"}]}
YAML = "taskGroups: [{taskCount: 1}]\n"


def script(text):
    return {"taskGroups": [{"taskSpec": {"runnables": [{"script": {"text": text}}]}}]}


CASES = {
    "repeated.yaml": (
        YAML + "labels: {a: one}\nlabels: {b: two}",
        GROUP | {"labels": {"a": "one"}},
        ["line 3: the key 'labels' is repeated, and only the first is used"],
    ),
    "repeated-beside-a-merge.yaml": (
        YAML + "labels: {<<: {b: c}, a: one, a: two}",
        GROUP | {"labels": {"a": "two", "b": "c"}},
        ["only the last is used"],
    ),
    "repeated.json": (
        '{"taskGroups": [{"taskCount": 1}],\n "labels": {"a": "\\ud83d\\ude00",\n "a": "two"}}',
        GROUP | {"labels": {"a": "😀"}},
        ["line 3: the key 'a' is repeated, and only the first is used"],
    ),
    "repeated-with-tabs.json": (
        '{\n\t"taskGroups": [{"taskCount": 1}],\n\t"labels": {"a": "one",\n\t"a": "two"}\n}',
        GROUP | {"labels": {"a": "two"}},
        ["line 4: the key 'a' is repeated, and only the last is used"],
    ),
    "line-break.json": (
        '{"taskGroups": [{"taskSpec": {"runnables": [{"script": {"text": "cd x\nls"}}]}}]}',
        script("cd x ls"),
        ["line 1: not valid JSON (Invalid control character"],
    ),
    "comma-and-comment.json": ('{"taskGroups": [{"taskCount":1,}] # one\n}', GROUP, ["It was read as YAML"]),
    "block-style.json": (YAML, GROUP, ["It was read as YAML"]),
    "flow-style.yaml": ("{taskGroups: [{taskCount: 1}]}", GROUP, []),
    "octal.yaml": ("taskGroups: [{taskCount: 010}]", {"taskGroups": [{"taskCount": "8"}]}, ["010 is 8 in YAML"]),
    "numbers.yaml": (
        "taskGroups: [{taskCount: 2_000, parallelism: 08, taskCountPerNode: '010'}]",
        {"taskGroups": [{"taskCount": "2000", "parallelism": "8", "taskCountPerNode": "10"}]},
        [],
    ),
    "one-letter.yaml": ("taskGroups: [{permissiveSsh: y}]", {"taskGroups": [{"permissiveSsh": True}]}, []),
    "tags.yaml": ("taskGroups: [{taskCount: !!int '1', parallelism: !!null ''}]", GROUP, []),
    "anchor-used-again.yaml": (
        YAML + "labels: {a: &x b, c: &x d, e: *x}",
        GROUP | {"labels": {"a": "b", "c": "d", "e": "d"}},
        [],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_same_job_with_a_warning_where_it_is_doubtful(name):
    text, job, expected = CASES[name]
    warnings = []
    assert parse_job(text, name, strict=True, warn=warnings.append).json == job
    for warning, part in zip(warnings, expected, strict=True):
        assert warning.startswith(f"{name}, line ") and part in warning
