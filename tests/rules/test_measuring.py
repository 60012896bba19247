"""The probe's reports as evidence, and first attempts that are sized from them."""

import pytest

from rebatch.cloud.batch import to_json
from rebatch.core.job.fields import instance_policy, runnables_of
from rebatch.core.job.probe_report import report_line
from rebatch.core.job.shapes import shape_of
from rebatch.core.job.view import Job
from rebatch.core.model.cohort import State
from rebatch.core.model.use import DiskUse, Report
from rebatch.core.model.verdict import Cause
from rebatch.core.submit.shaping import Request
from rebatch.emulators.batch import TaskEnd, Unknowns
from rebatch.service.client.submit import submit
from tests.world import MINUTE, job, memory_mib, original_index, try_number

GIB = 1024
MEASURE = "defaults: {measure: true}"
SHRINK = """
defaults:
  measure: true
  learn: {first_attempt: true, shrink: [memory, cpus, disk]}
  limits: {attempts_per_task: 1, retry_usd_per_run: 0.0001}
"""
WORK = "/mnt/disks/work"
MODEST = Report(memory_mib=3000, cpu_milli=1500, disks=(DiskUse("/", 9000, 80_000), DiskUse(WORK, 20 * GIB, 400_000)))


def roomy(tasks=1, *, tag="1", machine="", **task_spec):
    program = {"container": {"imageUri": f"lab/align:{tag}", "entrypoint": "sh", "options": "--memory=60g"}}
    task_spec = {"runnables": [program], "volumes": [{"deviceName": "work", "mountPath": WORK}], **task_spec}
    spec = job(tasks=tasks, memory=64 * GIB, cpus=16, machine=machine, task_spec=task_spec)
    disk = {"deviceName": "work", "newDisk": {"type": "pd-balanced", "sizeGb": "500"}}
    instance_policy(spec).update(bootDisk={"sizeGb": "100"}, disks=[disk])
    return spec


def send(world, spec, job_id="work"):
    sent = submit(world.deployment, Request(job=Job(spec), region=None, gpus=None), job_id).first
    world.wait(5 * MINUTE)
    return sent


def sizes(shape):
    return shape.cpu_milli // 1000, shape.memory_mib, shape.boot_disk_gb, shape.disks[0].size_gb


ASKED, SHRUNK = (16, 64 * GIB, 100, 500), (2, 4096, 30, 35)


def first_try(outcome):
    return lambda batch_job, _: outcome if try_number(batch_job) == 1 else TaskEnd(report=MODEST)


@pytest.fixture
def taught(make_world):
    world = make_world(SHRINK)
    world.batch.script = lambda *_: TaskEnd(report=MODEST)
    assert sizes(send(world, roomy(20), "first-night").job.shape) == ASKED
    return world


@pytest.mark.parametrize(
    ("report", "cause", "after"),
    [
        (Report(memory_mib=65_000, cpu_milli=1, kills=1), Cause.OUT_OF_MEMORY, (16, 128 * GIB, 100, 500)),
        (Report(memory_mib=9, cpu_milli=1, disks=(DiskUse(WORK, 9, 0),)), Cause.DISK_FULL, (16, 64 * GIB, 100, 1000)),
        (Report(memory_mib=9, cpu_milli=1, disks=(DiskUse("/var", 9, 3),)), Cause.DISK_FULL, (16, 64 * GIB, 200, 500)),
        (Report(memory_mib=9, cpu_milli=1, kills=1, disks=(DiskUse("/", 9, 0),), shared=True), Cause.APPLICATION, None),
        (MODEST, Cause.APPLICATION, None),
        (None, Cause.APPLICATION, None),
    ],
)
def test_a_report_is_evidence_whatever_the_program_printed(make_world, report, cause, after):
    world = make_world(MEASURE)
    world.batch.script = first_try(TaskEnd(2, log="KeyError: 'x'", report=report))
    send(world, roomy())
    first, *retries = world.run().attempts
    assert first.findings[0].verdict.cause is cause
    assert [sizes(retry.shape) for retry in retries] == [after] * bool(after)
    assert after or first.findings[0].verdict.evidence.startswith("exit code 2: KeyError (error ")


def test_a_disk_that_was_full_already_hides_no_cause(make_world):
    world = make_world(MEASURE)
    report = Report(memory_mib=9, cpu_milli=1, disks=(DiskUse("/", 9, 900), DiskUse(WORK, 9, 0, full_before=True)))
    world.batch.script = first_try(TaskEnd(1, log="MemoryError", report=report))
    send(world, roomy())
    assert sizes(world.run().attempt(2).shape) == (16, 128 * GIB, 100, 500)


def test_a_report_needs_no_log(make_world):
    world = make_world(MEASURE)
    world.deployment.logs.tails = None
    world.batch.script = first_try(TaskEnd(2, report=Report(memory_mib=65_000, cpu_milli=1, kills=1)))
    send(world, roomy())
    assert world.run().state is State.SUCCEEDED


def test_the_probe_fails_no_task_and_outranks_a_programs_own_events(make_world):
    world = make_world(MEASURE)
    killed = Report(memory_mib=65_000, cpu_milli=1, kills=1)
    noise = [report_line(killed), '{"batch/custom/event": "rebatch measured: \\ud800"}', '{"batch/custom/event": 1}']
    outcomes = [TaskEnd(0, report=killed), TaskEnd(2, log="\n".join(noise), report=MODEST)]
    world.batch.script = lambda _, position: outcomes[position]
    send(world, roomy(2))
    assert [(c.state, c.cause) for c in world.run().cohorts] == [(State.SUCCEEDED, None), ("failed", "application")]


def test_an_earlier_trys_report_is_not_the_last_trys(make_world):
    world = make_world(MEASURE)
    outcomes = iter([TaskEnd(2, report=Report(memory_mib=9, cpu_milli=1, kills=1)), TaskEnd(2)])
    world.batch.script = lambda *_: next(outcomes)
    send(world, roomy(maxRetryCount=1) | {"labels": {f"l{n}": "x" for n in range(61)}})
    assert world.run().attempt(1).findings[0].verdict.cause is Cause.APPLICATION


def test_a_retry_gains_the_probe_and_nothing_else_moves(make_world):
    world = make_world(MEASURE)
    runnables = [{"script": {"text": "fetch"}, "timeout": "9000s"}, {"script": {"text": "work"}, "timeout": "100s"}]
    spec = job(tasks=2, task_spec={"runnables": runnables})
    world.batch.script = lambda j, position: TaskEnd(50005 if (try_number(j), position) == (1, 1) else 0, 100)
    world.submit(spec, "plain")
    sent = send(world, spec)

    assert sent.job.has_probe
    assert runnables_of(sent.job.json) == runnables
    assert world.run().workload == world.run("plain").workload
    for retry in world.jobs()[2:]:
        watcher, fetch, work, reporter = retry["taskGroups"][0]["taskSpec"]["runnables"]
        assert (fetch["timeout"], work["timeout"]) == ("9000s", "200s")
        assert (watcher, reporter) == tuple(sent.job.json["taskGroups"][0]["taskSpec"]["runnables"][::3])
    assert len(world.jobs()) == 4


def test_a_job_of_containers_keeps_its_operating_system(make_world):
    world = make_world(MEASURE)
    assert instance_policy(send(world, roomy()).job.json)["bootDisk"]["image"] == "batch-cos"
    assert "bootDisk" not in instance_policy(send(world, job(), "script").job.json)


def offline(*, machine="g2-standard-4", private=True, runnable=None):
    runnable = runnable or {"container": {"imageUri": "lab/train:1", "entrypoint": "sh"}}
    spec = job(machine=machine, task_spec={"runnables": [runnable]})
    spec["allocationPolicy"]["network"] = {"networkInterfaces": [{"network": "n", "noExternalIpAddress": private}]}
    return spec


def on_a_template(**fields):
    return offline() | {"allocationPolicy": {"instances": [{"instanceTemplate": "trainer", **fields}]}}


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (offline(), "its VMs have no external address"),
        (on_a_template(installGpuDrivers=True), "its instance template may give the VMs no external address"),
        (on_a_template(), ""),
        (offline(private=False), ""),
        (offline(machine="n2-standard-2"), ""),
        (offline(runnable={"script": {"text": "train"}}), ""),
    ],
)
def test_containers_on_gpus_with_no_internet_get_no_probe(make_world, spec, reason):
    world = make_world(MEASURE)
    world.batch.script = first_try(TaskEnd(50001))
    sent = send(world, spec)
    assert [Job(each).has_probe for each in world.jobs()] == [not reason] * 2
    assert [reason in each for each in sent.warnings if "not be measured" in each] == [True] * bool(reason)


@pytest.mark.parametrize("policy_by_then", [MEASURE, ""])
def test_a_job_with_no_internet_loses_its_probe_when_it_gets_gpus(make_world, policy_by_then):
    world = make_world(MEASURE)
    world.batch.script = first_try(TaskEnd(2))
    probed = send(world, offline(machine="n1-standard-4")).job
    world.set_policy(policy_by_then)
    world.command({"action": "replay", "run": world.run().id, "gpus": 1, "gpu_type": "nvidia-tesla-t4"})
    world.wait(5 * MINUTE)
    assert [(Job(each).has_probe, shape_of(each).gpus) for each in world.jobs()] == [(True, 0), (False, 1)]
    copy = submit(world.deployment, Request(job=probed, region=None, gpus=1), "copy").first
    assert not copy.job.has_probe
    assert any("no external address" in warning for warning in copy.warnings)


def test_a_shrunk_task_is_not_run_again_for_an_old_output(taught):
    taught.cloud.storage.put("results", "done", b"x")
    taught.set_policy(SHRINK + "  outputs: {paths: ['gs://results/done']}")
    taught.wait(1)
    send(taught, roomy())
    assert (taught.run().state, [sizes(each.shape) for each in taught.run().attempts]) == (State.FAILED, [SHRUNK])


def test_a_first_attempt_is_shrunk_and_says_so(taught):
    sent = send(taught, roomy())
    assert sizes(sent.job.shape) == SHRUNK
    assert any("learned from what 20 similar tasks used" in change for change in sent.changes)
    assert taught.run().sizing_key == taught.run("first-night").sizing_key
    assert sizes(send(taught, roomy(tag="2"), "new-tag").job.shape) == (3, 4864, 30, 35)


def test_only_what_the_policy_lists_is_shrunk_and_a_named_machine_stays(taught):
    assert sizes(send(taught, roomy(machine="n2-standard-16"), "named").job.shape) == (16, 64 * GIB, 30, 35)
    taught.set_policy(SHRINK.replace("memory, cpus, disk", "memory"))
    assert sizes(send(taught, roomy()).job.shape) == (16, 4096, 100, 500)


def test_nothing_is_shrunk_that_rebatch_might_not_retry(taught):
    taught.set_policy(f"mode: observe\n{SHRINK}")
    assert sizes(send(taught, roomy()).job.shape) == ASKED


def test_nothing_is_learned_from_shared_vms(make_world):
    world = make_world(SHRINK)
    world.batch.script = lambda *_: TaskEnd(report=Report(memory_mib=3000, cpu_milli=1500, shared=True))
    send(world, roomy(20), "first-night")
    assert sizes(send(world, roomy()).job.shape) == ASKED


@pytest.mark.parametrize(
    "failure",
    [
        TaskEnd(137),
        TaskEnd(50005),
        TaskEnd(50002),
        TaskEnd(1, log="No space left on device"),
        TaskEnd(1, log="java.lang.OutOfMemoryError: Java heap space -Xmx4g"),
        TaskEnd(2, log="KeyError: 'x'"),
        TaskEnd(0, report=Report(memory_mib=3800, cpu_milli=1, kills=1)),
    ],
    ids=lambda failure: f"{failure.exit_code} {failure.log}",
)
def test_a_shrunk_task_that_fails_goes_back_free_of_charge(taught, failure):
    taught.batch.script = first_try(failure)
    send(taught, roomy())
    run, retry = taught.run(), to_json(taught.batch.jobs()[-1])
    assert (run.state, run.cohorts[0].attempts_used) == (State.SUCCEEDED, 0)
    assert shape_of(retry) == taught.run("first-night").attempt(1).shape
    assert runnables_of(retry)[0]["container"]["options"] == "--memory=60g"


@pytest.mark.parametrize(("code", "then"), [(137, ASKED), (50001, SHRUNK)])
def test_tasks_that_batch_stops_for_such_a_failure_go_back_too(make_world, code, then):
    """Or each would be stopped again by the next to fail, until its attempts were spent."""
    unknowns = Unknowns(failure_stops_siblings=True, stopped_task_state="UNEXECUTED")
    world = make_world(SHRINK.partition("  limits")[0], unknowns=unknowns)
    world.batch.script = lambda *_: TaskEnd(report=MODEST)
    send(world, roomy(20), "first-night")
    ends = TaskEnd(code, 5), TaskEnd(0, 60, report=MODEST)
    world.batch.script = lambda each, at: ends[at] if each.name.endswith("/work") else TaskEnd(report=MODEST)
    send(world, roomy(2))
    assert [sizes(each.shape) for each in world.run().attempts if 1 in each.indices] == [SHRUNK, then]


def test_it_goes_back_only_once_and_not_for_a_preemption(taught):
    taught.set_policy(SHRINK.partition("  limits")[0])
    taught.batch.script = lambda batch_job, _: TaskEnd(50001 if try_number(batch_job) == 1 else 2, seconds=5)
    send(taught, roomy())
    assert [sizes(attempt.shape) for attempt in taught.run().attempts] == [SHRUNK, SHRUNK, ASKED]
    assert taught.run().state is State.FAILED


def test_a_program_that_cannot_be_shrunk_is_not_shrunk_again(taught):
    taught.batch.script = lambda batch_job, _: TaskEnd(0 if memory_mib(batch_job) == 64 * GIB else 2, report=MODEST)
    send(taught, roomy())
    assert sizes(send(taught, roomy(), "next").job.shape) == ASKED


def test_scouts_do_not_keep_a_shrunk_task_from_going_back(taught):
    def script(batch_job, position):
        lucky = original_index(batch_job, position) == 1 and memory_mib(batch_job) == 64 * GIB
        return TaskEnd(0 if lucky else 2, seconds=5)

    taught.batch.script = script
    send(taught, roomy(120))
    assert [len(attempt.indices) for attempt in taught.run().attempts] == [120, 120]
    assert taught.run().task_counts()[State.SUCCEEDED] == 1
