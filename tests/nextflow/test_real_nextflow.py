"""Nextflow takes long to start, so most of these share one workflow run and its `-resume`."""

import signal
import time
from collections import Counter
from types import SimpleNamespace

import psutil
import pytest

from rebatch.core.job.fields import containers_of, task_spec_of
from rebatch.core.job.shapes import shape_of
from rebatch.core.model.cohort import State
from rebatch.core.protocol.hints import job_hint
from rebatch.emulators.batch import Wait
from tests.end_to_end.running import PATIENCE_S, REBATCH, ended, run, until
from tests.gateway.nextflow import array_line, array_script, gcsfuse_job, launch_line
from tests.nextflow.harness import BUCKET, deployment, jobs_of, nextflow_run, trace_of

pytestmark = pytest.mark.xdist_group("nextflow")

POLICY = """
defaults:
  causes: {out_of_memory: {retries: 2}}
profiles:
  - name: left-to-nextflow
    match: {labels: {nextflow-process: realign}}
    causes: {out_of_memory: {retries: 0}}
"""
SAMPLES = "abcdef"
ALL_WAIT = [f"waiting-{name}-{number}" for name in ("arrayed", "single") for number in (0, 1)]


def texts_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def seen(folder, name, jobs):
    """What Nextflow, Batch and the tasks themselves recorded, once a run has ended."""
    trace = trace_of(folder / name)
    return SimpleNamespace(
        folder=folder,
        told=(folder / name / "rebatch.log").read_text(),
        said=(folder / name / "nextflow.log").read_text(),
        trace=trace,
        tries=lambda task: [(row["status"], row["exit"]) for row in trace[task]],
        jobs=jobs,
        jobs_of=lambda process: [job for job in jobs if job["labels"]["nextflow-process"] == process],
        machines={task: text.split() for task, text in texts_in(folder / "shared").items()},
        results=texts_in(folder / "home/results"),
    )


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nextflow")
    with deployment(folder, POLICY) as stack:
        stack.cloud.storage.put(BUCKET, "data/reads.txt", b"ACGT")
        with nextflow_run(stack, folder, "failures.nf") as process:
            assert process.wait(PATIENCE_S) == 0
        first = seen(folder, "run", jobs_of(stack))
        (folder / "shared/corrected").touch()
        with nextflow_run(stack, folder, "failures.nf", "-resume", name="again") as process:
            assert process.wait(PATIENCE_S) == 0
        return first, seen(folder, "again", [job for job in jobs_of(stack) if job not in first.jobs])


@pytest.fixture
def ran(both):
    return both[0]


def sizes(jobs):
    """A boot disk has 10 GB for its image, besides the process's `disk`."""
    return Counter((shape.memory_mib // 1024, shape.boot_disk_gb, shape.machine_type) for shape in map(shape_of, jobs))


def test_six_samples_killed_at_once_succeed_with_more_memory_and_nextflow_sees_one_try_of_each(ran):
    assert [ran.tries(f"align ({sample})") for sample in SAMPLES] == [[("COMPLETED", "0")]] * 6
    assert sizes(ran.jobs_of("align")) == {(8, 60, "n2-standard-2"): 6, (16, 60, "n2-highmem-2"): 6}
    assert ran.results["all.txt"] == "".join(f"{sample} ACGT\n" for sample in SAMPLES)
    assert all(f"retrying align[{sample}] " in ran.told for sample in SAMPLES)


def test_where_the_policy_allows_no_retry_nextflows_own_gets_its_memory_disk_and_machine(ran):
    assert [ran.tries(f"realign ({sample})") for sample in SAMPLES] == [[("FAILED", "137"), ("COMPLETED", "0")]] * 6
    assert sizes(ran.jobs_of("realign")) == {(8, 60, "n2-standard-2"): 6, (16, 110, "n2-highmem-4"): 6}


def test_a_preempted_task_runs_again_unseen_by_nextflow(ran):
    assert ran.tries("gather") == [("COMPLETED", "0")]
    assert [shape_of(job).spot for job in ran.jobs_of("gather")] == [True, True]


def test_outputs_that_a_lost_attempt_left_in_the_bucket_are_not_taken_for_the_retrys(ran):
    assert [name for name in ran.results if name.startswith("unstaged/")] == ["unstaged/part.2"]


def test_a_retry_in_the_work_directory_itself_starts_clean(ran):
    found = {name: text for name, text in ran.results.items() if name.startswith("in_place/")}
    assert found == {"in_place/part.2": "", "in_place/part.all": "once\n"}


def test_nextflows_own_fault_without_a_scratch_folder_goes_straight_back_to_it(ran):
    assert (ran.tries("no_scratch"), len(ran.jobs_of("no_scratch"))) == ([("FAILED", "126")], 1)


def test_in_an_array_only_the_tasks_that_can_be_repaired_run_again(ran):
    small, large = "n2-standard-2", "n2-highmem-2"
    assert [ran.machines[f"shard-{n}"] for n in range(5)] == [[small], [small] * 2, [small], [small, large], [small]]
    assert [ran.tries(f"shard ({n})") for n in range(5)] == [
        [("FAILED", "4") if n == 2 else ("COMPLETED", "0")] for n in range(5)
    ]
    assert [ran.results.get(f"shard-{n}") for n in range(5)] == ["0\n", "1\n", None, "3\n", "4\n"]
    assert len(ran.jobs_of("shard")) == 3


def test_a_full_heap_that_the_script_sizes_goes_back_at_once_and_nextflows_retry_cures_it(ran):
    assert (ran.tries("heap"), ran.results["heap"]) == ([("FAILED", "1"), ("COMPLETED", "0")], "-Xmx7g\n")
    assert len(ran.jobs_of("heap")) == 2


def test_nextflows_tries_share_one_budget(ran):
    assert ran.tries("insatiable") == [("FAILED", "137")] * 3
    assert [shape_of(job).memory_mib // 1024 for job in ran.jobs_of("insatiable")] == [4, 16, 32, 32, 32]


def test_the_stand_in_writes_jobs_and_arrays_as_nextflow_does(ran):
    def work_dir(task):
        return ran.trace[task][0]["workdir"].replace("gs://", "/mnt/disks/")

    def first(process, **labels):
        jobs = (job for job in ran.jobs_of(process) if labels.items() <= job["labels"].items())
        return next(job for job in jobs if "rebatch-run" not in job["labels"])

    real, stand_in = first("align", **{"nextflow-tag": "a"}), gcsfuse_job(launch_line(work_dir("align (a)")), BUCKET)
    assert task_spec_of(real)["volumes"] == task_spec_of(stand_in)["volumes"]
    assert containers_of(real)[0] | {"imageUri": ""} == containers_of(stand_in)[0] | {"imageUri": ""}

    line = containers_of(first("shard"))[0]["commands"][-1]
    own = line.split()[-1].removesuffix("/.command.sh")
    script = (ran.folder / own.replace("/mnt/disks", "buckets") / ".command.sh").read_text()
    works = sorted((work_dir(f"shard ({n})") for n in range(5)), key=script.index)
    assert (line, script) == (array_line(own), array_script(works))


def test_a_resume_takes_what_retries_made_from_the_cache_and_runs_only_what_failed(both):
    first, again = both
    fresh = {task: again.tries(task) for task in again.trace if again.tries(task) != [("CACHED", "0")]}
    done = [("COMPLETED", "0")]
    assert fresh == {"shard (2)": done, "insatiable": done, "no_scratch": [("FAILED", "126")]}
    assert again.trace.keys() == first.trace.keys() and len(again.jobs) == 3
    assert again.results == first.results | {"shard-2": "2\n"}


def wait_for_every_task(process, folder):
    """Returns the processes that sleep in them. Two of the four are in retries."""
    until(lambda: all((folder / "shared" / name).exists() for name in ALL_WAIT) or process.poll() is not None)
    assert process.poll() is None

    def sleeping():
        return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "3602"]]

    return until(lambda: len(found := sleeping()) == 4 and found)


def first_jobs(stack):
    return [job for job in jobs_of(stack) if "rebatch-run" not in job["labels"]]


def runs_after_deletion(stack, firsts):
    """Batch announces no deletion, and rebatch would look again only after a minute."""

    def have_ended():
        stack.deployment.topics.publish("events", [job_hint(job["name"], job["uid"]) for job in firsts])
        time.sleep(1)
        return all(stack.deployment.ledger.get(job["uid"]).run.ended_at for job in firsts)

    until(have_ended)
    return [ended(stack, job["uid"]) for job in firsts]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_an_abort_stops_first_jobs_and_retries(tmp_path, number):
    created = []
    with deployment(tmp_path) as stack:
        stack.cloud.batch.faults.hook = lambda method, request: method == "CreateJob" and created.append(request.job_id)
        with nextflow_run(stack, tmp_path, "waits.nf") as process:
            sleeping, firsts = wait_for_every_task(process, tmp_path), first_jobs(stack)
            process.send_signal(number)
            assert process.wait(PATIENCE_S) != 0
        runs = runs_after_deletion(stack, firsts)
        until(lambda: not any(each.is_running() for each in sleeping))
    assert [each.state for each in runs] == [State.CANCELLED] * 3 and len(set(created)) == 5
    assert sorted(len(each.attempts) for each in runs) == [1, 2, 2]


def test_an_abort_deletes_every_job_though_nextflow_does_not_wait_for_a_slow_batch(tmp_path):
    with deployment(tmp_path) as stack:
        stack.cloud.batch.queue = lambda job: Wait(3600)
        with nextflow_run(stack, tmp_path, "many.nf") as process:
            until(lambda: (tmp_path / "run/nextflow.log").read_text().count("Submitted") == 150 or process.poll())
            stack.cloud.batch.faults.hook = lambda method, request: time.sleep(3 * (method == "DeleteJob"))
            process.send_signal(signal.SIGTERM)
            process.wait(PATIENCE_S)
        left = [job for job in jobs_of(stack) if job["status"]["state"] != "DELETION_IN_PROGRESS"]
        assert (stack.cloud.batch.faults.calls["CreateJob"], len(left)) == (150, 0)


def test_after_a_cancel_nextflow_fails_and_stops_its_other_jobs(tmp_path):
    with deployment(tmp_path) as stack:
        with nextflow_run(stack, tmp_path, "waits.nf") as process:
            sleeping, firsts = wait_for_every_task(process, tmp_path), first_jobs(stack)
            [retried] = [job["uid"] for job in firsts if job["labels"].get("nextflow-tag") == "0"]
            run(*REBATCH, "cancel", retried, "--reason", "wrong genome", "--yes")
            assert process.wait(PATIENCE_S) == 1
        assert [each.state for each in runs_after_deletion(stack, firsts)] == [State.CANCELLED] * 3
        until(lambda: not any(each.is_running() for each in sleeping))
    after = seen(tmp_path, "run", [])
    assert "Error executing process > 'single (0)'" in after.said and "wrong genome" in after.told
    assert not after.results


def test_in_the_background_nextflow_is_served_to_its_end(tmp_path):
    with deployment(tmp_path) as stack:
        (tmp_path / "shared/go").touch()
        with nextflow_run(stack, tmp_path, "waits.nf", "-bg") as process:
            assert process.wait(PATIENCE_S) == 0
        after = seen(tmp_path, "run", jobs_of(stack))
    assert after.results == {f"{name}-{n}": f"{n}\n" for name in ("arrayed", "single") for n in (0, 1)}
    assert len(after.jobs) == 5
