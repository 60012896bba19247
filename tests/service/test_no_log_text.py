"""People who may read the ledger, the topics or the functions' logs need not be allowed to read tasks' logs."""

import re
import zlib

import pytest

from rebatch.core.build.under_exec import adapted
from rebatch.core.engines.cromwell import COMMAND_FAILED
from rebatch.core.job.view import Job
from rebatch.emulators.batch import TaskEnd, Wait
from tests.cli.on_call import rebatch, rebatch_json
from tests.cromwell.test_exit_codes import cromwell_job
from tests.service.scenes import end_unnoticed
from tests.world import HOUR, PROJECT, job

PLANTED = re.compile("zebra|73519", re.IGNORECASE)
POLICY = """
defaults:
  rules:
    - {cause: preempted, log: evicted}
    - {cause: timeout, log: too slow}
    - {cause: missing_output, log: wrote nothing}
    - {cause: disk_full, log: is brimming}
"""
LOGS = {
    "a bug": ("application", "KeyError: 'zebra'"),
    "a name that is spelt like a class": ("application", "ZebraError: no consent"),
    "a class in a private package": ("application", "zebra.errors.ParseError: row 73519"),
    "a bug with no class": ("application", "cat: /zebra/reads.fq: No such file or directory"),
    "a server's memory": ("application", "psycopg.errors.OutOfMemory: out of memory on zebra"),
    "memory": ("out_of_memory", "zebra: cannot allocate memory"),
    "a GPU's memory": ("out_of_memory", "zebra: CUDA out of memory"),
    "a heap's option": ("out_of_memory", "+ java -Xmx73519m zebra\njava.lang.OutOfMemoryError: Java heap space"),
    "a disk": ("disk_full", "write /mnt/zebra/a.bam: No space left on device"),
    "shared memory's disk": ("disk_full", "write /dev/shm/zebra: disk full"),
    "a remote service": ("infrastructure", "GET https://zebra.example.org: connection reset by peer"),
    "an image": ("misconfigured", "docker: pull access denied for zebra"),
    "a rule for preemption": ("preempted", "zebra was evicted"),
    "a rule for a timeout": ("timeout", "zebra is too slow"),
    "a rule for an output": ("missing_output", "zebra wrote nothing"),
    "a rule for a disk": ("disk_full", "/zebra is brimming"),
}


@pytest.fixture
def world(make_world):
    """Its `sent` has every request that Firestore or Pub/Sub got, and each run's body uncompressed."""
    world = make_world(POLICY)
    world.sent = []

    def record(_, request):
        world.sent.append(str(request))
        for write in getattr(request, "writes", ()):
            if "body" in write.update.fields:
                world.sent.append(zlib.decompress(write.update.fields["body"].bytes_value).decode("latin-1"))

    world.cloud.firestore.faults.hook = world.cloud.pubsub.faults.hook = record
    return world


def check(world, cause):
    """The run failed for this cause, its owner can see the planted words, and nothing that rebatch wrote has them."""
    world.wait(2 * HOUR, sweep_every=HOUR / 6)
    world.command({"action": "pause", "run": "work"})
    run, (outcome,) = world.run(), world.outcomes()
    assert (run.state, outcome["causes"]) == ("failed", [cause])
    assert any(run.cohorts[0].verdict.evidence in each for each in world.sent)
    kept = [*world.sent, outcome, world.log, world.deployment.storage.spec(run.id).json, world.jobs()]
    kept += [rebatch("list").output, rebatch("tasks", "work").output]
    assert [found for each in kept for found in PLANTED.findall(str(each))] == []
    assert PLANTED.search(" ".join(rebatch_json("show", "work")["errors"][0]["lines"]))


@pytest.mark.parametrize(("cause", "log"), LOGS.values(), ids=LOGS)
def test_a_tasks_log(world, cause, log):
    world.batch.script = lambda *_: TaskEnd(1, log=log)
    world.submit(job(task_spec={"maxRunDuration": "600s"}))
    check(world, cause)


def test_the_reason_of_scouts(world):
    world.batch.script = lambda *_: TaskEnd(1, log="zebra wrote nothing")
    world.submit(job(tasks=120))
    check(world, "missing_output")
    assert any("scouts" in cohort.reason for cohort in world.run().cohorts)


def test_a_gang_whose_last_member_has_the_cause(world):
    world.batch.script = lambda _, at: TaskEnd(1, log="zebra: CUDA out of memory" if at == 2 else "error: lost a peer")
    world.submit(job(tasks=3, requireHostsFile=True))
    check(world, "out_of_memory")


def test_the_log_of_batchs_agent(world):
    world.batch.queue = lambda _: Wait(30, fatal="No VM has agent reporting correctly within the time window.")
    uid = world.submit(job())
    world.cloud.logging.write(PROJECT, "batch_agent_logs", {"job_uid": uid}, "gcsfuse: bucket zebra does not exist")
    end_unnoticed(world)
    check(world, "misconfigured")
    assert "From the log of Batch's agent, attempt 1:" in rebatch("show", "work").output


@pytest.mark.parametrize(
    ("cause", "code", "log", "report"),
    [
        ("missing_output", 1, "Required file output '/mnt/zebra.vcf' does not exist.", "0"),
        ("out_of_memory", COMMAND_FAILED, "java.lang.OutOfMemoryError: Java heap space", "1; it sets -Xmx73519m"),
    ],
)
def test_what_cromwells_scripts_print(world, cause, code, log, report):
    world.batch.script = lambda *_: TaskEnd(code, log=f"{log}\nrebatch: the command exited with code {report}")
    spec = adapted(Job(cromwell_job()), "work", {}).json
    world.submit(spec | {"labels": {}, "notifications": job()["notifications"]})
    check(world, cause)
