"""Scripts really run, once on Batch alone and once under rebatch, and must leave the same files."""

import sys

import pytest

from rebatch.cloud.batch import from_json
from rebatch.core.job.view import Job
from rebatch.core.model.job import JobName
from rebatch.core.protocol.hints import run_hint
from rebatch.core.submit.shaping import Request
from rebatch.emulators.stack import PROJECT, REGION, Stack
from rebatch.service.client.submit import submit
from tests.end_to_end.running import until
from tests.world import job

pytestmark = pytest.mark.xdist_group("same-results")

PREEMPT = "{ kill -USR1 $BATCH_EMULATOR_VM; sleep 60; }"


@pytest.fixture(scope="module")
def stack():
    with Stack() as running:
        running.cloud.storage.create_bucket("results")
        yield running


def scripted(text, *, container=False, retries=10, **options):
    runnable = {"container": {"imageUri": "tool:1", "entrypoint": "/bin/bash", "commands": ["-c", text]}}
    task_spec = {"runnables": [runnable if container else {"script": {"text": text}}], "maxRetryCount": retries}
    return job(spot=True, task_spec=task_spec, **options) | {"notifications": []}


def working_in(folder, spec):
    folder.mkdir(exist_ok=True)
    spec["taskGroups"][0]["taskSpec"]["environment"]["variables"] |= {"OUT": str(folder), "PYTHON": sys.executable}
    return spec


def on_batch_alone(stack, folder, **jobs):
    """The files that the jobs leave, if all succeed."""
    parent, uids = f"projects/{PROJECT}/locations/{REGION}", {}
    for name, spec in jobs.items():
        uids[name] = stack.cloud.batch.create(parent, name, from_json(working_in(folder, spec))).uid
    for name in jobs:
        until(lambda name=name: state_of(stack, name) in ("SUCCEEDED", "FAILED"))
    assert {state_of(stack, name) for name in jobs} == {"SUCCEEDED"}
    return files_in(folder, uids)


def under_rebatch(stack, folder, **jobs):
    """The files that the jobs leave, and their runs."""
    requests = {
        name: Request(job=Job(working_in(folder, spec)), region=REGION, gpus=None) for name, spec in jobs.items()
    }
    uids = {name: submit(stack.deployment, request, name).first.job.uid for name, request in requests.items()}
    runs = [until(lambda uid=uid: looked_at_early(stack, uid)) for uid in uids.values()]
    return files_in(folder, uids), runs


def looked_at_early(stack, uid):
    """The run, if it has ended. One that waits for another is otherwise looked at only once a minute."""
    run = (entry := stack.deployment.ledger.get(uid)) and entry.run
    if run and run.waits_for:
        stack.deployment.topics.publish("events", [run_hint(uid)])
    return run and run.ended_at and run


def state_of(stack, name):
    return stack.deployment.batch.get(JobName(REGION, name)).json["status"]["state"]


def files_in(folder, uids):
    """With the first job's id and uid, which differ between the two sides, replaced by words."""
    name, uid = next(iter(uids.items()))

    def neutral(text):
        return text.replace(uid, "UID").replace(name, "ID")

    return {neutral(str(p.relative_to(folder))): neutral(p.read_text()) for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("container", [False, True], ids=["script", "container"])
def test_an_array_writes_all_its_parts_to_one_jobs_folder(stack, tmp_path, container):
    script = f"""
        [ $BATCH_TASK_INDEX = 1 ] && mkdir "$OUT/preempted" 2>/dev/null && {PREEMPT}
        mkdir -p "$OUT/$BATCH_JOB_ID"
        echo "$BATCH_JOB_UID $BATCH_TASK_RETRY_ATTEMPT" > "$OUT/$BATCH_JOB_ID/part-$BATCH_TASK_INDEX"
    """
    spec, n = {"text": script, "container": container, "tasks": 3}, int(container)
    alone = on_batch_alone(stack, tmp_path / "alone", **{f"parts-alone-{n}": scripted(**spec)})
    files, [run] = under_rebatch(stack, tmp_path / "rebatch", **{f"parts-{n}": scripted(**spec)})
    assert files == alone == {"ID/part-0": "UID 0\n", "ID/part-1": "UID 1\n", "ID/part-2": "UID 0\n"}
    assert (run.state, len(run.attempts)) == ("succeeded", 2)


@pytest.mark.parametrize("container", [False, True], ids=["script", "container"])
def test_a_trainer_resumes_from_its_checkpoint(stack, tmp_path, container):
    script = f"""
        [ "$BATCH_TASK_RETRY_ATTEMPT" -gt 0 ] || : > "$OUT/checkpoint"
        echo "an epoch of $BATCH_JOB_ID, in try $BATCH_TASK_RETRY_ATTEMPT" >> "$OUT/checkpoint"
        [ $(wc -l < "$OUT/checkpoint") -ge 3 ] || {PREEMPT}
    """
    spec, n = {"text": script, "container": container, "retries": 3}, int(container)
    alone = on_batch_alone(stack, tmp_path / "alone", **{f"train-alone-{n}": scripted(**spec)})
    files, [run] = under_rebatch(stack, tmp_path / "rebatch", **{f"train-{n}": scripted(**spec)})
    assert files == alone == {"checkpoint": "".join(f"an epoch of ID, in try {each}\n" for each in range(3))}
    assert (run.state, len(run.attempts)) == ("succeeded", 3)


UPLOAD = """"$PYTHON" -c 'import sys, urllib.request as web; web.urlopen(sys.argv[1], b"x")' """
# The retry is slow, so that a merge that does not wait for it is sure to miss its part.
SCATTER = f"""
    if [ $BATCH_TASK_INDEX = 1 ]; then
      if mkdir "$OUT/tried" 2>/dev/null; then eval "$MISHAP"; else sleep 2; fi
    fi
    echo "part $BATCH_TASK_INDEX" > "$OUT/part-$BATCH_TASK_INDEX"
    {UPLOAD} "$STORAGE_EMULATOR_HOST/upload/storage/v1/b/results/o?uploadType=media&name=$NAME/$BATCH_TASK_INDEX"
"""


def pipeline(name, required, mishap):
    variables = {"MISHAP": mishap, "NAME": name, "REBATCH_OUTPUTS": "gs://results/${NAME}/{index}"}
    merge = scripted('cat "$OUT"/part-* > "$OUT/merged"') | {"dependencies": [{"items": {name: required}}]}
    return {name: scripted(SCATTER, tasks=3, variables=variables), f"{name}-merge": merge}


@pytest.mark.parametrize(
    ("required", "mishap", "alone_with"),
    [("SUCCEEDED", "exit 0", "exit 1"), ("FINISHED", PREEMPT, PREEMPT)],
    ids=["a missing output", "FINISHED, and a retry"],
)
def test_a_merge_reads_every_part(stack, tmp_path, required, mishap, alone_with):
    """Batch alone knows nothing of outputs, so there the task owns up to its failure."""
    name = required.lower()
    alone = on_batch_alone(stack, tmp_path / "alone", **pipeline(f"{name}-alone", required, alone_with))
    files, runs = under_rebatch(stack, tmp_path / "rebatch", **pipeline(name, required, mishap))
    assert files == alone
    assert files["merged"] == "part 0\npart 1\npart 2\n"
    assert [run.state for run in runs] == ["succeeded", "succeeded"]
