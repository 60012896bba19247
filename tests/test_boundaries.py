"""Batch's JSON, and each engine's ways, are known in few places."""

import ast
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.cloud import batch_v1alpha

import rebatch
from rebatch.core.engines import ENGINES
from tests.world import job

SOURCE = Path(rebatch.__file__).parent
MAY_SPELL_KEYS = ("core/job/", "core/build/", "core/engines/", "cloud/", "files/", "emulators/")
# The gateway is an adapter too: it answers as Batch does.
MAY_SPELL_KEYS += ("gateway/one_job.py", "gateway/jobs.py", "gateway/tasks.py")


def keys_under(message, seen):
    for field in message.fields:
        yield field.json_name
        if field.message_type and field.message_type not in seen:
            seen.add(field.message_type)
            yield from keys_under(field.message_type, seen)


KEYS = set(keys_under(batch_v1alpha.Job.pb().DESCRIPTOR, set()))


def modules(*, outside):
    paths = (path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.py"))
    return {path: (SOURCE / path).read_text("utf-8") for path in paths if not path.startswith(outside)}


def keys_in(source):
    """Batch's keys in camel case, and any key that is looked up in a job's JSON."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in KEYS and not node.value.islower():
            yield node.value
        if isinstance(node, ast.Subscript | ast.Attribute) and re.search(
            r"(?<!msgspec)\.json$", ast.unparse(node.value)
        ):
            yield ast.unparse(node)
        if isinstance(node, ast.ImportFrom) and node.module == "rebatch.core.job.fields":
            yield from {"get_path", "ensure_path"} & {alias.name for alias in node.names}


def engines_in(source):
    """Imports of an engine's own file, and comparisons or tables that hold an engine's name."""
    names = {engine.name.lower() for engine in ENGINES}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            yield from names & {*node.module.split("."), *(alias.name for alias in node.names)}
        if isinstance(node, ast.Compare | ast.Dict | ast.MatchValue | ast.Tuple):
            texts = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
            yield from (text for text in texts if re.split(r"[-_]", str(text).lower())[0] in names)


@pytest.mark.parametrize(("find", "allowed"), [(keys_in, MAY_SPELL_KEYS), (engines_in, ("core/engines/",))])
def test_the_rest_of_the_source_knows_neither(find, allowed):
    assert {path: found for path, source in modules(outside=allowed).items() if (found := [*find(source)])} == {}


@pytest.mark.parametrize(
    ("find", "source"),
    [
        (keys_in, 'job["taskGroups"]'),
        (keys_in, 'job.json["uid"]'),
        (keys_in, 'job.json.get("labels")'),
        (engines_in, 'engine.name == "Cromwell"'),
        (engines_in, '"dsub-version" in labels'),
        (engines_in, "from rebatch.core.engines.nextflow import Nextflow"),
    ],
)
def test_the_search_finds_them(find, source):
    assert [*find(source)]


TOIL = """
from rebatch.core.engines.protocol import Engine, EngineTask, Knobs


class Toil(Engine):
    name = "Toil"
    knobs = Knobs(memory="the job's `memory`")

    def has_labelled(self, labels):
        return "toil-job" in labels

    def task(self, labels):
        return EngineTask(labels["toil-job"])
"""


def test_a_new_engine_is_one_file(tmp_path):
    shutil.copytree(SOURCE, tmp_path / "rebatch")
    (tmp_path / "rebatch/core/engines/toil.py").write_text(TOIL)
    event = "task with index 0 failed due to the following task event: exit code 137"
    failed = job(labels={"toil-job": "align"}) | {
        "status": {"state": "FAILED", "statusEvents": [{"description": event}]}
    }
    (tmp_path / "job.json").write_text(json.dumps(failed))

    def rebatch_says(command):
        words = [sys.executable, "-m", "rebatch", command, "job.json", "--json"]
        return json.loads(subprocess.run(words, cwd=tmp_path, capture_output=True, check=True).stdout)

    assert rebatch_says("explain")["left_alone"] == "Toil drives the job"
    (workload,) = rebatch_says("audit")["workloads"]
    assert (workload["workload"], workload["engine"]) == ("align", "Toil")
    assert "Raise the job's `memory`" in str(workload["settings"])
