"""A run that a release stored, in whatever state, opens whole in every later one and goes on to the same ending."""

import json
import re
from pathlib import Path

import pytest

from rebatch.cloud.ledger_format import from_document, to_document
from tests.stored_runs.samples import FILE_NAME, as_stored, carry_on, restore, samples_in, view_of

FOLDERS = sorted(path.parent for path in (Path(__file__).parents[1] / "data").glob(f"format-*/{FILE_NAME}"))
SAMPLES = [
    pytest.param(sample, id=f"{folder.name}: {sample['name']}") for folder in FOLDERS for sample in samples_in(folder)
]
BREAKER_WORDS = r"(?<=The breaker is open: ).*?(?=To release them now)"
ADVICE = (
    r"[Cc]orrect (the cause, then replay (or resubmit|it)|that, (then replay|and continue the run)"
    r"|the job or its sheet, and submit it again with --continue)"
)
"""It is not stored, and may be reworded."""


def document_of(sample):
    return as_stored(sample["documents"][f"runs/{sample['run']}"])


def without_new_keys(value, old):
    """The value, less the keys that views have gained since `old` was made. Counts by cause or state are kept whole."""
    if isinstance(value, dict) and isinstance(old, dict) and not all(isinstance(each, int) for each in old.values()):
        return {key: without_new_keys(value[key], old[key]) for key in value if key in old}
    if isinstance(value, list) and isinstance(old, list) and len(value) == len(old):
        return [without_new_keys(*pair) for pair in zip(value, old, strict=True)]
    return value


def test_the_samples_show_every_state_of_a_task_and_of_an_attempt():
    views = [sample["view"] for sample in samples_in(FOLDERS[0])]
    tasks = {group["state"] for view in views for group in view["tasks"]}
    attempts = {attempt["status"] for view in views for attempt in view["attempts"]}
    assert tasks == {"active", "held", "succeeded", "failed", "cancelled"}
    live = {"planned", "queued", "running", "moving", "cancelling"}
    assert attempts == live | {"moved", "deleted", "succeeded", "failed", "cancelled"}


@pytest.mark.parametrize("sample", SAMPLES)
def test_it_opens_whole(sample):
    view = view_of(from_document(document_of(sample)))
    old = sample["view"]
    if sample["name"] == "stopping one task of two":  # the run was called "Stopping", though one task goes on
        old = old | {"headline": "In attempt 1, which is running."}
    if sample["name"] == "held by the breaker":  # its words describe the breaker as it works now
        view, old = (json.loads(re.sub(BREAKER_WORDS, "", json.dumps(each))) for each in (view, old))
    view, old = (json.loads(re.sub(ADVICE, "", json.dumps(each))) for each in (view, old))
    assert without_new_keys(view, old) == old


@pytest.mark.parametrize("sample", SAMPLES)
def test_it_survives_being_written_and_read_again(sample):
    stored = document_of(sample)
    run = from_document(stored)
    written = to_document(run)
    assert from_document(written) == run
    readable = stored.keys() - {"format", "body", "facets"}  # queries and Workflows read these
    assert {key: written[key] for key in readable} == {key: stored[key] for key in readable}
    gained = {facet for facet in written["facets"] if facet.startswith("met:")} - set(stored["facets"])
    assert [facet for facet in written["facets"] if facet not in gained] == stored["facets"]


@pytest.mark.parametrize("sample", SAMPLES)
def test_it_goes_on_to_the_same_ending_with_no_task_run_more_often(make_world, monkeypatch, sample):
    assert carry_on(restore(make_world, monkeypatch, sample), sample) == sample["ending"]
