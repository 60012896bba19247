"""A retry of Nextflow's task leaves what Batch alone leaves in a new work directory, or is not made."""

import os
import shutil
import subprocess
from functools import partial

import pytest
from msgspec.structs import replace

from rebatch.cloud.ledger import Entry
from rebatch.core.build.under_exec import adapted
from rebatch.core.job.fields import containers_of
from rebatch.core.job.view import Job
from rebatch.emulators.batch import TaskEnd, Wait
from tests.gateway.clients import KILLED, PREEMPTED, exit_codes, plain_job, tries
from tests.gateway.nextflow import (
    JOB_ID,
    Nextflow,
    array_line,
    files_in,
    fusion_job,
    gcsfuse_job,
    launch_line,
    really_run,
)
from tests.service.scenes import attempts, reason
from tests.world import HOUR, MINUTE, REGION

APPEND = "echo 1 >>out.txt; echo 2 >>out.txt; preemption_point; echo 3 >>out.txt"
PARTIAL = "echo half >part.$$.tmp; touch .hidden ./-rf 'a b'; preemption_point; mv part.$$.tmp sorted; rm .hidden"
MKDIR = "mkdir results; cat >results/stdin; preemption_point; echo done"
SITES = "defaults: {patience: 1h}\nsites: [{name: a, region: us-central1}, {name: b, region: us-east5}]"


@pytest.fixture
def nextflow(world, tmp_path):
    really_run(world, tmp_path / "disks")
    return Nextflow(tmp_path)


@pytest.fixture
def alone(world, nextflow):
    """The files that a script leaves on Batch alone, in a new directory and undisturbed."""

    def run(script, **options):
        name = f"alone-{len(world.jobs())}"
        work = nextflow.task(name, script, **options)
        world.submit(gcsfuse_job(launch_line(work)), name)
        world.wait(2 * MINUTE)
        assert (work / ".exitcode").read_text() == "0"
        return files_in(work)

    return run


def run_to_the_end(world, engine, spec, job_id=JOB_ID):
    engine.create(spec, job_id)
    world.wait(15 * MINUTE, sweep_every=5 * MINUTE)
    return engine.state(job_id)


@pytest.mark.parametrize("script", [APPEND, PARTIAL, MKDIR], ids=["append", "partial file", "mkdir"])
def test_a_retry_in_the_work_directory_itself_starts_clean(world, engine, nextflow, alone, script):
    work = nextflow.task("task", script, preempted=True, stdin="given")
    assert run_to_the_end(world, engine, gcsfuse_job(launch_line(work))) == "SUCCEEDED"
    assert attempts(world.run(JOB_ID)) == ["0", "0"]
    assert files_in(work) == alone(script, stdin="given")


def test_outputs_that_a_lost_attempt_copied_from_scratch_are_gone(world, engine, nextflow, alone):
    script = f"if [ -e {nextflow.root}/task.doomed ]; then touch chunk.tmp; fi; echo done >out.txt"
    work = nextflow.task("task", script, preempted=True, scratch=True)
    assert run_to_the_end(world, engine, gcsfuse_job(launch_line(work))) == "SUCCEEDED"
    assert len(world.jobs()) == 2 and files_in(work) == alone(script, scratch=True)


def test_staged_inputs_are_unlinked_and_never_followed(world, engine, nextflow, alone, tmp_path):
    inputs = [tmp_path / "data" / name for name in ("reference", "reads.txt")]
    inputs[0].mkdir(parents=True)
    for path in (inputs[0] / "genome", inputs[1]):
        path.write_text("ACGT")
    script = f"mkdir sub; ln -s {inputs[0]} sub/link; cat reference/genome reads.txt >>out.txt; preemption_point"
    work = nextflow.task("task", script, preempted=True, inputs=inputs)
    assert run_to_the_end(world, engine, gcsfuse_job(launch_line(work))) == "SUCCEEDED"
    assert files_in(tmp_path / "data") == {"reference": True, "reference/genome": "ACGT", "reads.txt": "ACGT"}
    assert files_in(work) == alone(script, inputs=inputs)


@pytest.mark.parametrize("line", [array_line, partial(launch_line, on="ERR")], ids=["today's", "version 24's"])
@pytest.mark.parametrize("spot_attempts", [0, 2], ids=["retried by rebatch", "retried by Batch"])
def test_in_an_array_only_the_tasks_own_directory_is_emptied(world, engine, nextflow, alone, line, spot_attempts):
    works = [nextflow.task(f"task-{n}", APPEND, preempted=n in (1, 3)) for n in range(4)]
    own = nextflow.array(works)
    (own / "shared").touch()
    spec = gcsfuse_job(line(own), tasks=4, spot_attempts=spot_attempts)
    assert run_to_the_end(world, engine, spec, "named-by-the-user") == "SUCCEEDED"
    assert attempts(world.run("named-by-the-user")) == ["0-3", "1,3"][: 1 if spot_attempts else 2]
    assert [files_in(work) for work in works] == [alone(APPEND)] * 4
    assert (own / "shared").exists()


def test_a_replay_starts_clean(world, engine, nextflow, alone, tmp_path):
    script = f"echo 1 >>out.txt; test -e {tmp_path}/corrected"
    work = nextflow.task("task", script)
    assert run_to_the_end(world, engine, gcsfuse_job(launch_line(work))) == "FAILED"
    (tmp_path / "corrected").touch()
    assert world.command(JOB_ID).accepted
    world.wait(5 * MINUTE)
    assert files_in(work) == alone(script)


def test_a_first_job_without_batchs_retries_keeps_its_command(engine, nextflow):
    spec = gcsfuse_job(launch_line(nextflow.task("task", "true")))
    assert containers_of(engine.create(spec))[0]["commands"] == containers_of(spec)[0]["commands"]


def start(line, tmp_path, tasks=1, **env):
    """Runs the command of a job that has Batch's retries."""
    job = adapted(Job(gcsfuse_job(line, tasks=tasks, spot_attempts=1)), JOB_ID, {}).json
    env = {"PATH": os.defpath, "BATCH_TASK_INDEX": "0", "BATCH_TASK_RETRY_ATTEMPT": "0"} | env
    return subprocess.run(containers_of(job)[0]["commands"], cwd=tmp_path, env=env, capture_output=True, text=True)


def test_a_first_run_deletes_nothing_and_one_that_was_not_counted_still_cleans(nextflow, tmp_path):
    work = nextflow.task("task", APPEND)
    (work / "put-there-first").touch()
    assert start(launch_line(work), tmp_path).returncode == 0 and (work / "put-there-first").exists()
    assert start(launch_line(work), tmp_path).returncode == 0 and (work / "out.txt").read_text() == "1\n2\n3\n"


def test_if_a_file_cannot_be_removed_the_script_does_not_run(nextflow, tmp_path):
    work = nextflow.task("task", "touch ran")
    (work / "left").touch()
    (tmp_path / "rm").symlink_to(shutil.which("false"))
    done = start(launch_line(work), tmp_path, PATH=f"{tmp_path}:{os.defpath}", BATCH_TASK_RETRY_ATTEMPT="1")
    assert (done.returncode, "could not be emptied" in done.stderr, (work / "ran").exists()) == (78, True, False)


def test_a_cleaning_that_is_cut_short_leaves_no_exit_code_to_vouch_for_the_outputs(nextflow, tmp_path):
    work = nextflow.task("task", "true")
    for name in ("+first", ".exitcode"):
        (work / name).write_text("0")
    (tmp_path / "rm").write_text(f'#!/bin/sh\n{shutil.which("rm")} "$@"; exit 1')
    (tmp_path / "rm").chmod(0o755)
    start(launch_line(work), tmp_path, PATH=f"{tmp_path}:{os.defpath}", BATCH_TASK_RETRY_ATTEMPT="1")
    assert sorted(files_in(work)) == ["+first", ".command.sh"]


@pytest.mark.parametrize(
    ("listed", "index"),
    [
        ("{work}", "1"),
        ("{work}", ""),
        ("{work}", "-1"),
        ("", "0"),
        ("{root}", "0"),
        ("{work}/..", "0"),
        ("{work}/../{work.name}", "0"),
        ("{work.parent}/*", "0"),
        ("{link}", "0"),
        ("{stranger}", "0"),
        (r"a\ {work}", "1"),
    ],
)
def test_nothing_is_deleted_or_run_on_an_odd_path_or_index(nextflow, tmp_path, listed, index):
    work, stranger = nextflow.task("task", "touch ran"), nextflow.new_dir("no launcher here")
    link = work.with_name("f" * 30)
    link.symlink_to(work)
    for folder in (work, stranger, nextflow.root):
        (folder / "kept").touch()
    own = nextflow.array([listed.format(work=work, root=nextflow.root, link=link, stranger=stranger)])
    before = files_in(tmp_path)
    done = start(array_line(own), tmp_path, tasks=2, BATCH_TASK_INDEX=index, BATCH_TASK_RETRY_ATTEMPT="1")
    assert (done.returncode, files_in(tmp_path)) == (78, before)


UNSURE = {
    "Fusion": fusion_job(),
    "another launcher": plain_job(spot=True, task_spec={"runnables": [{"script": {"text": "bash w/.command.run"}}]}),
    "not a work directory": gcsfuse_job(launch_line("/mnt/disks/bucket")),
    "a path that needs quoting": gcsfuse_job(launch_line(f"/mnt/disks/my work/0a/{'1' * 30}")),
}


@pytest.mark.parametrize("layout", UNSURE)
@pytest.mark.parametrize("outcome", [PREEMPTED, KILLED], ids=["preempted", "killed"])
def test_where_cleaning_is_unsure_the_failure_goes_back_to_nextflow(world, engine, layout, outcome):
    world.batch.script = tries(outcome)
    assert run_to_the_end(world, engine, UNSURE[layout]) == "FAILED"
    assert exit_codes(engine.task(0, JOB_ID)) == [outcome.exit_code]
    said = reason(world.run(JOB_ID), 0)
    assert "goes back to Nextflow" in said and ("Fusion" in said) == (layout == "Fusion")
    assert sum("reruns no task that has started" in line for line in engine.told) == 1
    assert not world.command(JOB_ID).accepted and len(world.jobs()) == 1


def test_the_retries_that_such_a_job_asks_of_batch_stay_with_batch(world, engine):
    outcomes = iter([PREEMPTED, PREEMPTED, TaskEnd()])
    world.batch.script = lambda *_: next(outcomes)
    assert run_to_the_end(world, engine, fusion_job(spot_attempts=2)) == "SUCCEEDED"
    assert len(world.jobs()) == 1


def test_such_a_job_still_moves_if_it_has_only_queued(make_world, launch):
    world = make_world(SITES)
    engine = launch(world)
    world.batch.queue = lambda job: Wait(9 * HOUR * (f"/{REGION}/" in job.name), "stockout")
    engine.create(fusion_job(spot_attempts=2), JOB_ID)
    world.wait(2 * HOUR, sweep_every=10 * MINUTE)
    assert engine.state(JOB_ID) == "SUCCEEDED"
    assert [job["taskGroups"][0]["taskSpec"]["maxRetryCount"] for job in world.jobs()] == [2, 2]


@pytest.mark.parametrize("cancel_was_sent", [False, True])
def test_one_that_starts_as_it_is_moved_is_not_run_a_second_time(make_world, launch, cancel_was_sent):
    world = make_world(SITES)
    engine = launch(world)
    world.batch.queue = lambda job: Wait((HOUR + 0.2) * (f"/{REGION}/" in job.name))
    world.batch.script = lambda *_: TaskEnd(seconds=10 * MINUTE)
    engine.create(fusion_job(), JOB_ID)
    world.wait(HOUR - 2, sweep_every=20 * MINUTE)
    world.now += 2
    world.sweep()
    for body in world.take("events"):
        world.push("events", body)
    assert world.run(JOB_ID).attempt(1).move
    world.now += 0.4
    world.batch.advance()
    if cancel_was_sent:
        world.batch.cancel(world.jobs()[0]["name"])
    world.wait(20 * MINUTE, sweep_every=2 * MINUTE)
    assert (engine.state(JOB_ID), len(world.batch.executions)) == ("FAILED" if cancel_was_sent else "SUCCEEDED", 1)


def begun_by_the_last_release(world, spec):
    """Its gateway only labelled a job and took Batch's retries, and its ledger knew nothing of work directories."""
    run_id = world.submit(spec | {"labels": {"rebatch": "rebatch", "rebatch-exec": "nextflow"}}, JOB_ID)
    world.sweep()
    world.deliver()
    entry = world.deployment.ledger.get(run_id)
    run = replace(entry.run, traits=replace(entry.run.traits, why_starts_only_once=""))
    world.deployment.ledger.commit(Entry(run, entry.version))
    world.wait(HOUR, sweep_every=2 * MINUTE)


def test_a_run_that_was_open_during_the_upgrade_is_cleaned_too(world, nextflow, alone):
    work = nextflow.task("task", APPEND, preempted=True)
    begun_by_the_last_release(world, gcsfuse_job(launch_line(work)))
    assert files_in(work) == alone(APPEND)


@pytest.mark.parametrize("asked", [0, 1])
def test_or_is_handed_back_after_the_retries_that_were_taken_from_batch(world, engine, asked):
    world.batch.script = lambda *_: PREEMPTED
    taken = {"REBATCH_RETRIES": '{"count":1,"only":[50001]}'} if asked else {}
    begun_by_the_last_release(world, fusion_job(variables=taken))
    assert (engine.state(JOB_ID), exit_codes(engine.task(0, JOB_ID))) == ("FAILED", [50001])
    assert len(world.jobs()) == 1 + asked and "goes back to Nextflow" in reason(world.run(JOB_ID), 0)
