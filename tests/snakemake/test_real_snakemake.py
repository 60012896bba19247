"""Each job starts Snakemake anew, which is slow, so these share one run of a short workflow."""

from types import SimpleNamespace

import pytest

from rebatch.cloud.batch import to_json
from rebatch.core.job.shapes import shape_of
from tests.end_to_end.running import PATIENCE_S
from tests.snakemake.harness import BUCKET, CONDA, HERE, deployment, snakemake_run

pytestmark = pytest.mark.xdist_group("snakemake")


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """What Snakemake, Batch and the bucket show once the Snakefile has run."""
    folder = tmp_path_factory.mktemp("snakemake")
    with deployment(folder) as stack:
        stack.cloud.storage.put(BUCKET, "reads/a.txt", b"T\nG\nA\nC\n")
        with snakemake_run(stack, folder, HERE / "Snakefile", "--preemptible-rules=split", "--retries=1") as process:
            assert process.wait(PATIENCE_S) == 0, (folder / "snakemake.log").read_text()[-5000:]
        jobs = sorted(map(to_json, stack.cloud.batch.jobs()), key=lambda job: job["createTime"])
        rules = {job["name"]: job["labels"]["snakemake-job"] for job in jobs}
        executions = stack.cloud.batch.executions
        files = {name: found.data.decode() for name, found in stack.cloud.storage.bucket(BUCKET).objects.items()}
    return SimpleNamespace(
        said=(folder / "snakemake.log").read_text(),
        installs=(folder / "installs").read_text().splitlines(),
        files=files,
        shapes=lambda rule: [shape_of(job) for job in jobs if rules[job["name"]] == rule],
        exit_codes=lambda rule: [each.exit_code for each in executions if rules[each.job] == rule],
    )


def test_a_preempted_rule_runs_again_and_snakemake_sees_no_failure(ran):
    assert ran.exit_codes("split") == [50001, 0]
    first, retry = ran.shapes("split")
    assert first.spot and retry.machine_type == first.machine_type
    assert "rebatch: retrying split " in ran.said and "Error in rule split" not in ran.said


def test_what_the_preempted_attempt_uploaded_is_neither_taken_for_the_output_nor_left_in_it(ran):
    parts = {name: text for name, text in ran.files.items() if name.startswith("parts/") and text}
    assert parts == {"parts/a/aa": "T\nG\n", "parts/a/ab": "A\nC\n"}


def test_a_program_killed_inside_a_pipe_gets_twice_the_machines_memory(ran):
    assert ran.exit_codes("sort-parts") == [1, 0]  # the Snakemake on the VM turns 137 into 1
    assert ran.shapes("sort-parts")[0].machine_type == "c2-standard-4"  # with 16 GiB
    assert ran.files["sorted/a.txt"] == "A\nC\nG\nT\n32768 MiB\n"
    [told] = [line for line in ran.said.splitlines() if "rebatch: retrying sort-parts " in line]
    assert "exit code 137" in told and "Error in rule sort_parts" not in ran.said


def test_a_full_heap_goes_back_after_one_job_and_snakemakes_own_retry_cures_it(ran):
    assert ran.exit_codes("heap") == [1, 0]
    assert [shape.machine_type for shape in ran.shapes("heap")] == ["c2-standard-4"] * 2
    assert ran.files["heaps/a.txt"] == "-Xmx1000m\n"
    assert ran.said.count("Error in rule heap:") == 1 and "rebatch: retrying heap " not in ran.said


def test_what_the_jobs_would_install_goes_to_the_stand_ins(ran):
    assert {line.split()[0] for line in ran.installs} == {"sudo", "miniconda.sh", "conda", "install-snek.sh", "pip"}
    assert not CONDA.exists()
