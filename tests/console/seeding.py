"""Runs written straight into the ledger, for sizes that would take too long to play."""

from msgspec.structs import replace

from rebatch.cloud.ledger import Entry
from rebatch.cloud.ledger_format import to_document
from rebatch.core.job.view import Job
from rebatch.core.model.cohort import Stage
from rebatch.core.model.indices import NONE, Indices, every
from rebatch.core.model.job import JobName
from rebatch.core.model.reasons import Worded
from rebatch.core.model.verdict import Cause
from rebatch.core.submit.shaping import Request
from rebatch.files.sheets import sheet_of
from rebatch.service.client.submit import submit
from tests.world import job


def _renamed(run, name):
    run = run.draft()
    run.id, run.attempts[0].job = f"{name}-uid", JobName(run.job.region, name)
    return run


def copies(world, run, count):
    """Copies of a real run, each a millisecond older than the last."""
    client = world.deployment.ledger._db.client
    for start in range(0, count, 500):
        batch = client.batch()
        for number in range(start, min(start + 500, count)):
            copy = replace(_renamed(run, f"copy-{number}"), changed_at=run.changed_at - number / 1000)
            batch.set(client.document("runs", copy.id), to_document(copy))
        batch.commit()


def submit_sheet(world, name, samples, spec=None):
    """A job with a task for each sample, named by it."""
    sheet = sheet_of([{"sample": sample} for sample in samples], "sample")
    submit(world.deployment, Request(job=Job(spec or job()), region=None, gpus=None, sheet=sheet), name)


def huge_array(world, like):
    """100,000 tasks, of which 61,234 alone has failed, and every third below 30,000 was recovered."""
    run, tasks = _renamed(like, "huge"), every(100_000)
    run.traits = replace(run.traits, task_count=len(tasks))
    run.attempts = [replace(run.attempts[0], indices=tasks, open_tasks=NONE)]
    run.cohorts = [
        replace(
            run.cohorts[0], indices=tasks, stage=Stage.SUCCEEDED, failures=(), cause=None, verdict=None, ending=None
        )
    ]
    run.update(Indices(range(0, 30_000, 3)), replace, failures=((Cause.PREEMPTED, 1),), cause=Cause.PREEMPTED)
    bug = {"failures": ((Cause.APPLICATION, 1),), "cause": Cause.APPLICATION, "ending": Worded("It exited 1.")}
    run.update(Indices([61_234]), replace, stage=Stage.FAILED, **bug)
    return world.deployment.ledger.commit(Entry(run)).run
