"""What a release stored, every later one must open. Add a sample for each new format; never change an old one."""

import base64
import json
import zlib
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from rebatch.cloud.ledger_format import FORMAT, from_document, timestamp, to_document
from rebatch.cloud.storage import SPEC_FORMAT, decode_spec
from rebatch.core.present.views import run_view
from rebatch.emulators.batch import TaskEnd
from tests.service.scenes import attempts, exits, memories, plan_only, states
from tests.world import HOUR, MINUTE, PROJECT, job, variable

SAMPLES = sorted((Path(__file__).parents[1] / "data").glob("format-*"))


def document_in(folder):
    document = json.loads((folder / "run.json").read_text("utf-8"))
    times = {key: timestamp(value) for key, value in document.items() if key.endswith("_at")}
    return document | times | {"body": base64.b64decode(document["body"])}


def unpacked(document):
    return msgspec.msgpack.decode(zlib.decompress(document["body"]))


def values_in(value):
    """Every value in a decoded body, however its keys are named and nested."""
    if isinstance(value, dict | list):
        return sum(map(values_in, value.values() if isinstance(value, dict) else value), Counter())
    return Counter([value])


def reference(world, run_id):
    return world.deployment.ledger._db.client.document("runs", run_id)


def test_the_current_formats_have_a_sample():
    assert document_in(SAMPLES[-1])["format"] == FORMAT
    assert json.loads((SAMPLES[-1] / "spec.json").read_bytes())["format"] == SPEC_FORMAT


@pytest.mark.parametrize("folder", SAMPLES, ids=lambda folder: folder.name)
def test_a_stored_run_opens_whole(folder):
    """A field that is renamed or dropped would be passed over in silence, so what was read is written and compared."""
    stored = document_in(folder)
    run = from_document(stored)
    if stored["format"] == FORMAT:
        assert unpacked(to_document(run)) == unpacked(stored)
    kept = values_in(unpacked(to_document(run))) + Counter(cohort.reason for cohort in run.cohorts)
    assert values_in(unpacked(stored)) - kept == {}
    assert states(run) == {"succeeded": "0,2,4-5", "failed": "3", "held": "1"}
    assert run.failure_counts() == {"out_of_memory": 2, "preempted": 1, "application": 1, "capacity": 6}
    assert len(run_view(run, PROJECT).attempts) == 4


@pytest.mark.parametrize("folder", SAMPLES, ids=lambda folder: folder.name)
def test_a_stored_run_is_carried_on_from_its_stored_spec(world, folder):
    stored, spec = document_in(folder), (folder / "spec.json").read_bytes()
    run = from_document(stored)
    reference(world, run.id).set(stored)
    world.cloud.storage.put(world.settings.bucket, f"specs/{run.id}.json", spec)
    world.now = run.changed_at + HOUR

    assert world.command({"action": "resume", "run": "sample"}).accepted
    world.wait(5 * MINUTE)
    [retry] = world.batch.jobs()
    assert (variable(retry, "REBATCH_TASK_INDICES"), variable(retry, "SAMPLE"), memories(world)) == ("1", "s1", [16384])
    assert states(world.run("sample")) == {"succeeded": "0-2,4-5", "failed": "3"}
    assert decode_spec(spec).json["taskGroups"][0]["taskCount"] == "6"


def test_a_run_of_a_newer_format_is_left_untouched(world):
    world.batch.script = lambda *_: TaskEnd(137)
    run_id = world.submit(job())
    world.wait(10)
    reference(world, run_id).update({"format": FORMAT + 1, "body": b"as yet unknown"})
    before = reference(world, run_id).get()
    world.wait(5 * MINUTE)
    assert "upgrade" in world.command(run_id).message
    assert (reference(world, run_id).get().update_time, len(world.jobs())) == (before.update_time, 1)


def test_a_spec_of_a_newer_format_starts_no_job_and_fails_no_task(world):
    world.batch.script = exits(137)
    run_id = world.submit(job())
    messages = plan_only(world)
    world.cloud.storage.put(world.settings.bucket, f"specs/{run_id}.json", b'{"format": 99}')
    assert world.push("resubmit", messages[0]) == 204
    assert (attempts(world.run()), world.run().state) == (["0"], "active")
