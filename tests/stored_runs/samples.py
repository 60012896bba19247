"""A sample is a whole deployment at one moment, as JSON. This module puts one back into a `World` and carries it on.

Its keys:

    name, at    What it shows, and the time at which it was taken.
    policy      The policy's text.
    batch       How the Batch emulator behaves: see `set_up_batch`.
    calls       Every job that was created, cancelled or deleted, with the time. Repeating them rebuilds Batch's state.
    documents   Firestore, by path. Times are in seconds, and a run's `body` is in base64.
    specs       The stored specs, by run.
    denied      The buckets that rebatch may not list. Each holds the outputs that its tasks wrote.
    run, view   The id of the run that the sample is about, and what `run_view` said of it.
    then        The commands that a person sends when it is carried on.
    ending      How it ended: see `ending_of`.
"""

import base64
import gzip
import json
from collections import Counter

import msgspec

from rebatch.cloud.batch import from_json
from rebatch.cloud.ledger_format import timestamp
from rebatch.core.model.indices import parse_indices
from rebatch.core.present.views import run_view
from rebatch.emulators.batch import TaskEnd, Unknowns, Wait, wording
from tests.world import DAY, MINUTE, PROJECT, original_index, try_number

FILE_NAME = "runs.jsonl.gz"


def samples_in(folder):
    return [json.loads(line) for line in gzip.decompress((folder / FILE_NAME).read_bytes()).splitlines()]


def set_up_batch(make_world, monkeypatch, sample):
    """A world whose Batch behaves as `sample["batch"]` says.

    Its `tries` gives each task's outcomes in order, under its index or "*", and every later try succeeds. `waits` gives
    how each job queues, in the order of their creation. `quota_error` replaces the words of a quota error.
    """
    batch = sample["batch"]
    unknowns = Unknowns(**batch.get("unknowns", {}))
    world = make_world(sample["policy"], unknowns=unknowns, stop_seconds=batch.get("stop_seconds", 1))
    tries, waits = batch.get("tries", {}), iter(batch.get("waits", ()))

    def script(job, position):
        index = original_index(job, position)
        outcomes = tries.get(str(index), tries.get("*", ()))[try_number(job) - 1 :]

        def write_output():
            for bucket in sample["denied"]:
                world.cloud.storage.put(bucket, f"{index}.txt", b"done")

        return TaskEnd(*(outcomes[0] if outcomes else ()), on_end=write_output)

    world.batch.script, world.batch.queue = script, lambda _: Wait(*next(waits, ()))
    if error := batch.get("quota_error"):
        monkeypatch.setattr(
            wording, "zero_quota", lambda uid, *_: wording._no_vm("CODE_GCE_QUOTA_EXCEEDED", uid, error)
        )
    for bucket in sample["denied"]:
        world.cloud.storage.deny(bucket)
    return world


def restore(make_world, monkeypatch, sample):
    world = set_up_batch(make_world, monkeypatch, sample)
    for world.now, method, *arguments in sample["calls"]:
        if method == "create":
            parent, job_id, job, request_id = arguments
            world.batch.create(parent, job_id, from_json(job), request_id)
        else:
            getattr(world.batch, method)(*arguments)
    world.now = sample["at"]
    world.batch.advance()
    world.take("events")
    for path, document in sample["documents"].items():
        firestore(world).document(path).set(as_stored(document))
    for run_id, spec in sample["specs"].items():
        world.cloud.storage.put(world.settings.bucket, f"specs/{run_id}.json", spec.encode())
    return world


def firestore(world):
    return world.deployment.ledger._db.client


def as_stored(document):
    """A document as Firestore holds it, from its JSON."""
    timed = {key for key in document if key.endswith(("_at", "_since"))} - {"published_at"}
    times = {key: timestamp(document[key]) for key in timed}
    return document | times | ({"body": base64.b64decode(document["body"])} if "body" in document else {})


def view_of(run):
    return json.loads(msgspec.json.encode(run_view(run, PROJECT)))


def carry_on(world, sample):
    """Lets the run go on to its end, with no message in flight, and returns its ending."""
    for bucket in sample["denied"]:
        world.cloud.storage.allow(bucket)
    for command in sample["then"]:
        receipt = world.command(command)
        assert receipt.accepted, receipt.message
    step = MINUTE
    while world.run(sample["run"]).check_at is not None and world.now < sample["at"] + DAY:
        world.wait(step, sweep_every=step)
        step *= 2
    return ending_of(world, world.run(sample["run"]))


def ending_of(world, run):
    """The run's state, the outcomes that it published, and each task's state, failures and executions in Batch."""
    view = view_of(run)
    jobs = {attempt["uid"]: list(parse_indices(attempt["indices"])) for attempt in view["attempts"]}
    ran = Counter(jobs[each.uid][each.index] for each in world.batch.executions if each.uid in jobs)
    tasks = {index: group for group in view["tasks"] for index in parse_indices(group["indices"])}
    return {
        "state": view["state"],
        "published": [outcome["state"] for outcome in world.outcomes() if outcome["run"] == run.id],
        "tasks": [[group["state"], group["failures"], ran[index]] for index, group in sorted(tasks.items())],
        "executions": len(world.batch.executions),
    }
