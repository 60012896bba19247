"""Cromwell takes long to start, so these share two workflow runs."""

import json
import signal
from types import SimpleNamespace

import psutil
import pytest

from rebatch.cloud.batch import to_json
from rebatch.core.diagnosis.output_listing import Listing
from rebatch.core.job.fields import containers_of
from rebatch.core.job.shapes import shape_of
from rebatch.core.machines.machine_types import machine
from rebatch.core.model.cohort import State
from rebatch.core.model.verdict import Cause
from rebatch.core.present.views import engine_task
from rebatch.core.protocol.hints import job_hint
from tests.cromwell.harness import BUCKET, cromwell_run, deployment
from tests.end_to_end.running import PATIENCE_S, ended, rebatch_json, until

pytestmark = pytest.mark.xdist_group("cromwell")

POLICY = """
defaults:
  machines: {deny: [e2, n1]}
  causes: {out_of_memory: {retries: 1}}
"""


def jobs_of(stack):
    return [to_json(job) for job in stack.cloud.batch.jobs()]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """What Cromwell, Batch and the ledger know once failures.wdl has run."""
    folder = tmp_path_factory.mktemp("cromwell")
    with deployment(folder, POLICY) as stack:
        stack.cloud.storage.put(BUCKET, "reads.txt", b"ACGT")
        with cromwell_run(stack, folder, "failures.wdl") as process:
            until(lambda: (folder / "unwanted").exists() or process.poll() is not None)
            rebatch_json("cancel", (folder / "unwanted").read_text().strip(), "--reason", "wrong sample")
            assert process.wait(2 * PATIENCE_S) == 1
        jobs = jobs_of(stack)
        objects = [each.name for each in stack.deployment.storage.objects(Listing(BUCKET, ""))]
        runs = [ended(stack, job["uid"]) for job in jobs if "rebatch-run" not in job["labels"]]
    calls = json.loads((folder / "metadata.json").read_text())["calls"]
    return SimpleNamespace(
        folder=folder,
        told=(folder / "rebatch.log").read_text(),
        calls={name.removeprefix("failures."): tries for name, tries in calls.items()},
        jobs=jobs,
        objects=objects,
        jobs_of=lambda task: [job for job in jobs if job["labels"]["wdl-task-name"] == task],
        shapes=lambda task: [shape_of(job) for job in jobs if job["labels"]["wdl-task-name"] == task],
        runs={engine_task(run): run for run in runs},
    )


def only_try(ran, call):
    """Cromwell's status, return code and outputs for a call, which it must have tried just once."""
    [seen] = ran.calls[call]
    return seen["executionStatus"], seen.get("returnCode"), seen.get("outputs")


def test_ten_shards_killed_at_once_succeed_with_more_memory_and_cromwell_sees_one_attempt_of_each(ran):
    assert [(seen["shardIndex"], seen["attempt"], seen["executionStatus"]) for seen in ran.calls["align"]] == [
        (shard, 1, "Done") for shard in range(10)
    ]
    assert {(seen["outputs"]["memory"], seen["outputs"]["aligned"]) for seen in ran.calls["align"]} == {
        ("8.0 GB", "ACGT")
    }
    assert sorted(shape.memory_mib for shape in ran.shapes("align")) == [4096] * 10 + [8192] * 10
    assert all(f"retrying align[{shard}] " in ran.told for shard in range(10))


def test_a_task_that_omits_its_output_is_retried_once_on_a_fresh_disk_and_fails_with_the_outputs_name(ran):
    assert (ran.folder / "disks").read_text().split() == ["fresh", "fresh"]
    assert [shape.spot for shape in ran.shapes("forgetful")] == [True, True]
    assert only_try(ran, "forgetful")[0] == "Failed"
    [line] = [line for line in ran.told.splitlines() if "gave up on forgetful" in line]
    assert "missing_output" in line and "calls.vcf" in line


def test_no_task_gets_a_family_that_the_policy_denies(ran):
    families = {shape_of(job).machine_type.partition("-")[0] for job in ran.jobs}
    assert families and not families & {"e2", "n1", "custom", ""}  # Cromwell asks for custom-2-4096, an N1


def test_an_input_gives_some_shards_a_gpu_and_others_none(ran):
    def vm(job):
        [instance], shape = job["allocationPolicy"]["instances"], shape_of(job)
        listed = [each["type"] for each in instance["policy"].get("accelerators", ())]
        return shape.gpus, machine(shape.machine_type).gpus, listed, instance.get("installGpuDrivers", False)

    shards = {job["labels"]["wdl-shard-index"]: vm(job) for job in ran.jobs_of("may_use_gpus")}
    without = (0, 0, [], False)
    assert shards == {"0": (1, 1, ["nvidia-l4"], True), "1": without, "2": (2, 2, ["nvidia-l4"], True), "3": without}
    assert [(seen["attempt"], seen["executionStatus"]) for seen in ran.calls["may_use_gpus"]] == [(1, "Done")] * 4


def test_shared_memory_grows_from_what_cromwell_gave(ran):
    options = {each.get("options") for job in ran.jobs_of("align") for each in containers_of(job)}
    assert options == {None, "--shm-size=2096m", "--shm-size=6192m"}


def test_retries_resume_from_the_last_whole_checkpoint_and_only_a_new_one_is_progress(ran):
    assert only_try(ran, "resumes") == ("Done", 0, {"steps": "ab"})
    verdicts = [finding.verdict for attempt in ran.runs["resumes"].attempts for finding in attempt.findings]
    assert [(each.cause, each.resumed) for each in verdicts] == [
        (Cause.OUT_OF_MEMORY, False),
        (Cause.PREEMPTED, True),
        (Cause.PREEMPTED, False),
    ]
    left = [name for name in ran.objects if "/call-resumes/" in name]
    assert left and not [name for name in left if "checkpoint" in name]


def test_continue_on_return_code_takes_a_code_that_is_not_retried_and_one_that_is_given_up_on(ran):
    assert only_try(ran, "tolerated") == ("Done", 3, {"report": "nothing to do"})
    assert only_try(ran, "insatiable") == ("Done", 134, {"memory": "8.0"})
    assert (len(ran.shapes("tolerated")), len(ran.shapes("insatiable"))) == (1, 2)


def test_max_retries_and_the_policy_make_no_more_jobs_than_the_larger_budget_allows(ran):
    """The policy allows two and maxRetries three. rebatch's retry stands in for Cromwell's second try."""
    jobs = [(job["labels"]["wdl-attempt"], shape_of(job).memory_mib) for job in ran.jobs_of("stubborn")]
    assert sorted(jobs) == [("1", 4096), ("1", 8192), ("3", 8192)]
    assert [seen["executionStatus"] for seen in ran.calls["stubborn"]] == [*["RetryableFailure"] * 2, "Failed"]


@pytest.mark.parametrize(("call", "code", "words"), [("bug", 4, "KeyError: 'sample'"), ("fixed_heap", 1, "-Xmx3g")])
def test_what_no_larger_vm_can_cure_goes_straight_back_to_cromwell(ran, call, code, words):
    assert only_try(ran, call)[:2] == ("Failed", code) and len(ran.shapes(call)) == 1
    assert f"exited with return code {code}" in ran.calls[call][0]["failures"][0]["message"]
    assert any(f" {call} (" in line and words in line for line in ran.told.splitlines())
    assert words not in ran.runs[call].cohorts[0].reason


def test_a_full_disk_grows_and_the_failed_attempts_optional_output_is_not_taken_for_the_retrys(ran):
    first, retry = ran.shapes("fills_disk")
    assert (retry.disks[0].size_gb, retry.boot_disk_gb) == (2 * first.disks[0].size_gb, first.boot_disk_gb)
    assert only_try(ran, "fills_disk") == ("Done", 0, {"rejects": None})


def test_a_passing_fault_is_retried(ran):
    assert only_try(ran, "flaky")[:2] == ("Done", 0) and len(ran.shapes("flaky")) == 2


def test_a_cancelled_run_fails_its_call_and_no_further_try_of_cromwells_is_run(ran):
    assert (ran.runs["unwanted"].state, len(ran.shapes("unwanted"))) == (State.CANCELLED, 2)
    assert [seen["executionStatus"] for seen in ran.calls["unwanted"]] == ["RetryableFailure", "Failed"]
    assert any("shown as FAILED" in line and "wrong sample" in line for line in ran.told.splitlines())


def test_each_wdl_task_is_a_workload(ran):
    workloads = {run.workload for run in ran.runs.values()}
    assert sorted(name.rpartition("-")[0] for name in workloads) == sorted(f"default/{call}" for call in ran.calls)


def test_an_abort_stops_a_retry_that_is_running(tmp_path):
    sleep = ["sleep", "3601"]  # the id that the task knows it by means nothing outside its namespace
    with deployment(tmp_path) as stack:
        with cromwell_run(stack, tmp_path, "abort.wdl", "--gpus", "0") as process:
            until(lambda: (tmp_path / "retrying").exists() or process.poll() is not None)
            until(lambda: "job id:" in (tmp_path / "cromwell.log").read_text())  # it now knows what to cancel
            first, retry = jobs_of(stack)
            assert (shape_of(first).gpus, shape_of(retry).gpus) == (0, 0)
            sleeping = until(lambda: [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == sleep])
            process.send_signal(signal.SIGINT)
            until(lambda: not jobs_of(stack))  # this Cromwell aborts a job by deleting it
            # Batch announces no deletion, and rebatch would look again only after a minute.
            stack.deployment.topics.publish("events", [job_hint(first["name"], first["uid"])])
            process.wait(PATIENCE_S)
        assert ended(stack, first["uid"]).state is State.CANCELLED
        until(lambda: not any(each.is_running() for each in sleeping))
    said = (tmp_path / "cromwell.log").read_text()
    assert "All workflows are aborted" in said and "Get operation failed" not in said
