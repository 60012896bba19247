"""An engine's own tries of one call share the budgets and the size reached, and a heap that it sized goes back."""

import json
import math
from itertools import count

import pytest
from google.api_core import exceptions

from rebatch.core.job.tries import EARLIER_TRIES
from rebatch.core.model.reasons import HandedBack
from rebatch.emulators.batch import TaskEnd, Wait
from tests.gateway.clients import BUG, FINE, KILLED, PREEMPTED, engine_behind_gateway, plain_job
from tests.gateway.nextflow import IMAGE, array_line, gcsfuse_job, launch_line
from tests.service.scenes import reason
from tests.world import HOUR, MINUTE, memory_mib

HEAP_FULL = TaskEnd(1, log='Exception in thread "main" java.lang.OutOfMemoryError: Java heap space')
LADDER = [4, 8, 16, 32]
job_numbers = count()


def cromwell_try(number, *, folder="call-align/shard-0", shard="0", **options):
    labels = {
        "cromwell-workflow-id": "w",
        "wdl-task-name": "align",
        "wdl-shard-index": shard,
        "wdl-attempt": f"{number}",
    }
    attempt = f"/attempt-{number}" if number > 1 else ""
    copy = {"script": {"text": f"gsutil cp gs://b/w/{folder}{attempt}/gcs_delocalization.sh ."}}
    return plain_job(labels=labels, task_spec={"runnables": [copy]}, **options)


def snakemake_try(number, sample="a"):
    snakefile = 'rule other:\n    shell: "java -Xmx4g"\n\ninclude: "my_rule.smk"'
    command = f"python -m snakemake --target-jobs 'my_rule:sample={sample}' --cores all --attempt {number} --force"
    runnables = [{"script": {"text": f"cat <<EOF >Snakefile\n{snakefile}\nEOF"}}, {"script": {"text": command}}]
    return plain_job(labels={"snakemake-job": "my-rule"}, task_spec={"runnables": runnables})


def nextflow_try(world, name="QC:ALIGN (Sample 1)", script="align in.fq", stage="/mnt/disks/b/1.fq", line=launch_line):
    folder = f"work/0a/{next(job_numbers):030x}"
    staging = f"    ln -s {stage} in.fq\n    ln -s /mnt/disks/b/{folder}/.command.sh .command.sh\n"
    world.cloud.storage.put("b", f"{folder}/.command.run", f"#!/bin/bash\n### name: '{name}'\n{staging}".encode())
    world.cloud.storage.put("b", f"{folder}/.command.sh", script.encode())
    world.cloud.registry.add(IMAGE)
    return gcsfuse_job(line(f"/mnt/disks/b/{folder}"))


def play(world, engine, spec, outcome, wait_s=12 * MINUTE):
    """Creates the job and waits for its end. Gives that, and the GiB of each job that Batch has had for it."""
    before, job_id = len(world.jobs()), f"job-{next(job_numbers)}"
    world.batch.script = outcome if callable(outcome) else lambda job, position: outcome
    engine.create(spec, job_id)
    world.wait(wait_s, sweep_every=wait_s / 4)
    tasks = [each["taskGroups"][0]["taskSpec"] for each in world.jobs()[before:]]
    engine.last = job_id
    return engine.state(job_id), [int(task["computeResource"]["memoryMib"]) // 1024 for task in tasks]


def needs_gib(gib, then=FINE):
    return lambda job, position: KILLED if memory_mib(job) < gib * 1024 else then


def test_a_call_that_always_fails_makes_as_many_jobs_as_the_larger_budget_allows(world, engine):
    played = [play(world, engine, cromwell_try(number), KILLED) for number in range(1, 7)]
    assert [sizes for _, sizes in played] == [LADDER, [], [], [], [32], [32]]
    assert {state for state, _ in played} == {"FAILED"}
    assert not any("retries again" in line or "maxRetries" in line for line in engine.told)


def test_a_try_that_is_not_run_is_a_failed_job_that_says_why_to_whoever_may_list_jobs(world, engine):
    play(world, engine, cromwell_try(1), KILLED)
    first = engine.last
    play(world, engine, cromwell_try(2), KILLED)
    (event,) = engine.job(engine.last)["status"]["statusEvents"]
    why = "Cromwell's try 2 is not run, since the task has already failed 4 times with out_of_memory"
    assert why in event["description"] and world.run(first).id in event["description"]
    assert engine.told[-1].startswith(f"align[0]: {why}")
    assert engine.listed(page_size=1) == {engine.last: "FAILED", first: "FAILED"}
    assert engine.listed(filter='labels.wdl-attempt="1"') == {first: "FAILED"}
    assert engine.listed(filter='status.state="RUNNING"') == {}
    world.batch.faults.fail("ListJobs", exceptions.PermissionDenied("no"))
    with pytest.raises(exceptions.PermissionDenied):
        engine.job(engine.last)


def test_a_try_that_asks_for_something_else_is_run_at_no_less_than_was_reached(world, engine):
    play(world, engine, cromwell_try(1), KILLED)
    assert play(world, engine, cromwell_try(2, memory=8192, machine="n2-standard-2"), KILLED) == ("FAILED", [32])
    larger = cromwell_try(3, memory=65536, machine="n2-highmem-8")
    assert play(world, engine, larger, needs_gib(64)) == ("SUCCEEDED", [64])


def test_a_try_after_a_bug_starts_at_the_size_reached_with_the_rest_of_the_budget(world, engine):
    assert play(world, engine, cromwell_try(1), needs_gib(16, then=BUG)) == ("FAILED", [4, 8, 16])
    assert engine.told[-1].startswith("left align[0] (job-") and "for Cromwell to judge: exit code 3" in engine.told[-1]
    assert play(world, engine, cromwell_try(2), KILLED) == ("FAILED", [16, 32])
    assert "Gave up after 3 retries" in reason(world.run(engine.last))
    assert play(world, engine, cromwell_try(5), BUG) == ("FAILED", [32])
    assert reason(world.run(engine.last)).endswith(
        "Gave up after 1 retry (the engine's own tries). Correct the cause, and run the workflow again."
    )


@pytest.mark.parametrize("spec_of", [cromwell_try, snakemake_try])
def test_a_task_that_a_person_cancelled_does_not_come_back_as_the_engines_next_try(world, engine, spec_of):
    assert play(world, engine, spec_of(1), TaskEnd(seconds=HOUR)) == ("RUNNING", [4])
    world.command({"action": "cancel", "run": world.run(engine.last).id})
    world.wait(5 * MINUTE)
    assert engine.state(engine.last) == "FAILED"
    assert [play(world, engine, spec_of(number), FINE) for number in (2, 3)] == [("FAILED", [])] * 2
    assert "try 3 is not run, since the task was cancelled" in engine.told[-1]
    assert play(world, engine, spec_of(1), FINE) == ("SUCCEEDED", [4])


def test_a_size_that_never_got_a_vm_is_not_kept(world, engine):
    world.batch.queue = lambda job: Wait(math.inf, "zero_quota") if memory_mib(job) > 4096 else Wait()
    assert play(world, engine, cromwell_try(1), KILLED, HOUR)[0] == "FAILED"
    assert play(world, engine, cromwell_try(2), FINE) == ("SUCCEEDED", [4])


def test_each_try_gets_the_retries_that_its_job_asks_batch_for(make_world, launch):
    world = make_world("defaults: {limits: {attempts_per_task: 3}}")
    engine, played = launch(world), []
    for number in (1, 2):
        spec = snakemake_try(number)
        spec["taskGroups"][0]["taskSpec"]["maxRetryCount"] = 2
        played.append(play(world, engine, spec, PREEMPTED)[1])
    assert played == [[4, 4, 4]] * 2


def test_batch_is_asked_once_whether_the_caller_may_list_jobs_and_a_refusal_is_warned_of(world, engine):
    world.batch.faults.fail("ListJobs", exceptions.ServiceUnavailable("busy"))
    engine.create(nextflow_try(world), "first")
    assert "did not let the command list jobs (503)" in engine.told[0]
    assert "nextflow-process" in engine.create(nextflow_try(world), "second")["labels"]
    asked = world.batch.faults.calls["ListJobs"]
    assert "nextflow-process" in engine.create(nextflow_try(world), "third")["labels"]
    assert world.batch.faults.calls["ListJobs"] == asked


def test_a_try_after_googles_faults_is_always_run(make_world, launch):
    world = make_world("defaults: {causes: {preempted: {retries: 2}}}")
    engine = launch(world)
    assert play(world, engine, cromwell_try(1, spot=True), PREEMPTED) == ("FAILED", [4, 4, 4])
    assert play(world, engine, cromwell_try(2, spot=True), PREEMPTED) == ("FAILED", [4])


@pytest.mark.parametrize("other", [{"shard": "1"}, {"folder": "call-sub/shard-1/call-align/shard-0"}])
def test_another_call_has_its_own_budgets(world, engine, other):
    play(world, engine, cromwell_try(1), KILLED)
    assert play(world, engine, cromwell_try(2, **other), KILLED) == ("FAILED", LADDER)


def test_a_new_exec_goes_on_from_the_try_that_it_shows_as_failed(world, engine, launch):
    play(world, engine, cromwell_try(1), needs_gib(8, then=BUG))
    later = launch(world)
    assert later.state(engine.last) == "FAILED"
    assert play(world, later, cromwell_try(2), needs_gib(8)) == ("SUCCEEDED", [8])


def test_the_tries_of_a_dear_call_share_one_allowance(world, engine):
    def dear_try(number):
        return cromwell_try(number, memory=65536, cpus=8, machine="n2-highmem-8")

    played = [play(world, engine, dear_try(n), TaskEnd(137, seconds=40 * HOUR), 200 * HOUR)[1] for n in range(1, 9)]
    runs = [world.run(each["uid"]) for each in world.jobs() if "rebatch-run" not in each["labels"]]
    lost, paid_anyway = (
        sum(a.cost_usd for run in runs for a in run.attempts if (a.shape.memory_mib > 65536) is larger)
        for larger in (True, False)
    )
    assert isinstance(runs[0].cohorts[0].ending, HandedBack) and played[0] == [64, 128]
    assert 0 < lost <= 200 + 3 * paid_anyway and sum(map(len, played)) == 8, played
    assert [64] in played


def test_and_one_cost_limit(make_world, launch):
    world = make_world("defaults: {limits: {retry_usd_per_run: 0.5}, causes: {out_of_memory: {retries: 9}}}")
    engine = launch(world)
    played = [play(world, engine, snakemake_try(n), TaskEnd(137, seconds=HOUR), 8 * HOUR)[1] for n in (1, 2, 3)]
    runs = [world.run(each["uid"]) for each in world.jobs() if "rebatch-run" not in each["labels"]]
    assert 0.3 < sum(a.cost_usd for run in runs for a in run.attempts if a.shape.memory_mib > 4096) <= 0.5, played
    assert played[2] == [4]


@pytest.mark.parametrize("forged", [{"lost_usd": -1e6}, {"failures": [["out_of_memory", -5]]}, {"failures": 3}])
def test_a_variable_that_would_loosen_a_budget_says_nothing(world, forged):
    earlier = {"asked": {"cpu_milli": 2000, "memory_mib": 4096, "region": "us-central1"}} | forged
    labels = {"rebatch": "rebatch", "rebatch-exec": "client"}
    world.batch.script = lambda job, position: KILLED
    world.submit(plain_job(labels=labels, variables={EARLIER_TRIES: json.dumps(earlier)}))
    world.wait(20 * MINUTE)
    assert (world.run().earlier_tries, len(world.jobs())) == (None, 4)


def test_snakemakes_tries_are_all_run_since_its_command_may_change_with_them(world, engine):
    assert [play(world, engine, snakemake_try(n), KILLED)[1] for n in (1, 2, 3)] == [LADDER, [32], [32]]
    assert play(world, engine, snakemake_try(2, sample="b"), KILLED)[1] == LADDER
    assert play(world, engine, snakemake_try(1), KILLED)[1] == LADDER  # a new invocation


def test_nextflows_scripts_name_a_task_and_tell_its_tries_from_other_tasks(world, engine):
    assert play(world, engine, nextflow_try(world), KILLED)[1] == LADDER
    assert engine.told[0].startswith("retrying qc-align[sample-1] (job-")
    assert play(world, engine, nextflow_try(world, stage="/mnt/disks/b/2.fq"), needs_gib(8))[1] == [4, 8]
    assert play(world, engine, nextflow_try(world, name="QC:ALIGN (Sample 2)"), needs_gib(8))[1] == [4, 8]
    assert play(world, engine, nextflow_try(world, script="align --more in.fq"), needs_gib(32)) == ("SUCCEEDED", [32])
    assert play(world, engine, nextflow_try(world), FINE)[1] == [4]


def test_scripts_that_cannot_be_read_cost_a_warning_and_not_the_job(world, engine):
    spec = nextflow_try(world)
    world.cloud.storage.deny("b")
    assert play(world, engine, spec, needs_gib(8)) == ("SUCCEEDED", [4, 8])
    assert "scripts in gs://b/work cannot be read" in engine.told[0]
    assert play(world, engine, spec, HEAP_FULL) == ("FAILED", [4])


@pytest.mark.parametrize(
    ("script", "sizes"),
    [
        ('gatk --java-options "-Xmx3276M -XX:-UsePerfData" HaplotypeCaller', [4]),
        ("qualimap --java-mem-size=3G bamqc", [4]),
        ("avail_mem=3276\npicard -Xmx${avail_mem}M SortSam", [4]),
        ("java -Xmx$((8192 * 8 / 10))m -jar tool.jar", [4]),
        ("bwa-mem2 mem -t 4 ref member1.fq | java -XX:MaxRAMPercentage=75 -jar tool.jar", LADDER),
        ("java -Xmx${REBATCH_MEMORY_MIB}m -jar tool.jar", LADDER),
    ],
)
def test_a_heap_that_nextflow_sized_goes_back_at_once(world, engine, script, sizes):
    assert play(world, engine, nextflow_try(world, script=script), HEAP_FULL) == ("FAILED", sizes)
    assert ("errorStrategy 'retry'" in engine.told[-1]) is (sizes == [4]) and "--continue" not in engine.told[-1]


def test_so_does_one_in_an_array_whose_tasks_scripts_are_not_read(world, engine):
    spec = nextflow_try(world, script="export nxf_array_task_dir=${array[BATCH_TASK_INDEX]}", line=array_line)
    assert play(world, engine, spec, HEAP_FULL) == ("FAILED", [4])
    assert engine.told[-1].startswith("gave up on qc-align (job-")


@pytest.mark.parametrize(
    ("command", "retry_count", "sizes"),
    [("java -Xmx900m -jar x.jar", 1, [4]), ("", 1, [4]), ("java -Xmx900m x", 2, [4] * 3), ("java x", 1, LADDER)],
    ids=["sized", "not quoted", "with retries that a person asked for", "not sized"],
)
def test_and_one_that_snakemake_sized(world, engine, command, retry_count, sizes):
    spec = snakemake_try(1)
    spec["taskGroups"][0]["taskSpec"]["maxRetryCount"] = retry_count
    quoted = f"\nCommand 'set -euo pipefail;  {command}' returned non-zero exit status 1.\n" if command else ""
    assert play(world, engine, spec, TaskEnd(1, log=HEAP_FULL.log + quoted)) == ("FAILED", sizes)


def test_a_process_that_is_killed_gets_a_larger_machine_whatever_its_heap(world, engine):
    assert play(world, engine, nextflow_try(world, script="java -Xmx3g x"), needs_gib(8)) == ("SUCCEEDED", [4, 8])


def test_at_its_end_exec_says_what_it_retried_what_that_cost_and_what_to_ask_for(world):
    def hourly(script):
        return lambda job, position: TaskEnd(script(job, position).exit_code, seconds=HOUR)

    world.sweep()
    with engine_behind_gateway(world.deployment) as engine:
        for shard, gib in enumerate([4, 8, 16, 99]):
            play(world, engine, cromwell_try(1, shard=f"{shard}"), hourly(needs_gib(gib)), 8 * HOUR)
        play(world, engine, cromwell_try(5, shard="3"), hourly(needs_gib(99)), 8 * HOUR)
        play(world, engine, snakemake_try(1), FINE)
        engine.told.clear()
    runs = [world.run(each["uid"]) for each in world.jobs() if "rebatch-run" not in each["labels"]]
    usd = sum(a.cost_usd for run in runs for a in run.attempts if a.shape.memory_mib > 4096)
    assert usd > 1 and engine.told == [
        f"retried 3 of 5 tasks, which cost ${usd:.2f} at list prices:",
        f"  align: 3 of 4 tasks (6 out_of_memory), ${usd:.2f}",
        "    next time ask for 16 GiB of memory, since 2 tasks needed more than was asked: "
        "set `memory` in the task's runtime",
        "    1 task failed even with 32 GiB of memory",
    ]
