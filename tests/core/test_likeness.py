import pytest

from rebatch.core.build.probe import place_probe
from rebatch.core.job.view import Job
from rebatch.core.sizing.likeness import image_tags_digest_of, sizing_key_of
from rebatch.files.sheets import read_sheet
from tests.core.specs import with_sheet
from tests.world import job


def script(text, **more):
    return job(task_spec={"runnables": [{"script": {"text": text}}]}, **more)


def container(*commands, image="python:3.12", **more):
    return job(task_spec={"runnables": [{"container": {"imageUri": image, "commands": list(commands)}}]}, **more)


def cromwell(task, workflow):
    labels = {"cromwell-workflow-id": workflow, "wdl-task-name": task}
    return container("-c", f"/bin/bash /mnt/{workflow}/script", labels=labels)


ALIKE = {
    "samples": [script(f"bwa mem -t 8 ref.fa gs://b/{s}_1.fq \\\n {s}_2.fq > {s}.sam") for s in ("S1", "liver")],
    "named samples": [container("python", "qc.py", f"--sample={name}") for name in ("alice", "bob")],
    "more inputs": [script("merge a.bam b.bam"), script("merge a.bam b.bam c.bam")],
    "dated folders": [container("python", f"/runs/{day}/qc.py") for day in ("2026-01-01", "2026-01-02")],
    "variables": [script("qc", variables={"SAMPLE": name}) for name in ("alice", "bob")],
    "tags": [container("qc", image=f"lab/qc{version}") for version in (":1", ":2", "@sha256:abc")],
    "counts": [script("qc", tasks=1), script("qc", tasks=500, spot=True)],
    "close requests": [script("qc", memory=4096), script("qc", memory=3600)],
    "workflows": [cromwell("align", "aaaa"), cromwell("align", "bbbb")],
}
DIFFERENT = {
    "files": [container("python", name) for name in ("step1.py", "step2.py", "/a/main.py", "/b/main.py")],
    "modules": [container("python", "-m", name) for name in ("lab.train", "lab.tidy")],
    "subcommands": [script(f"samtools {name} a.bam") for name in ("sort", "index")],
    "modes": [container("python", "run.py", "--mode", mode) for mode in ("train", "score")],
    "programs with digits": [container("sh", "-c", f"{name} a.fq") for name in ("bowtie2", "hisat2")],
    "commands in variables": [script("$COMMAND", variables={"COMMAND": name}) for name in ("sort", "count")],
    "images": [container("run", image=name) for name in ("lab/a:1", "lab/b:1")],
    "requests": [script("qc"), script("qc", memory=2048), script("qc", cpus=1)],
    "steps of a workflow": [cromwell("align", "aaaa"), cromwell("call", "aaaa")],
}


@pytest.mark.parametrize("jobs", ALIKE.values(), ids=ALIKE)
def test_alike(jobs):
    (likeness,) = {sizing_key_of(Job(each), "default") for each in jobs}
    assert likeness


@pytest.mark.parametrize("jobs", DIFFERENT.values(), ids=DIFFERENT)
def test_different(jobs):
    assert len({sizing_key_of(Job(each), "default") for each in jobs}) == len(jobs)


def test_a_new_tag_is_a_new_version():
    assert len({image_tags_digest_of(Job(each)) for each in ALIKE["tags"]}) == 3


def test_a_job_that_hides_its_program_is_like_no_other():
    assert sizing_key_of(Job(container("bash", "/mnt/work/ab/cdef/.command.run")), "default") == ""


@pytest.mark.parametrize("make", [script, container])
def test_neither_a_sheets_rows_nor_the_probe_count(make, tmp_path):
    def likeness(program, rows, probed):
        (tmp_path / "sheet.csv").write_text(f"sample\n{rows}\n")
        spec = with_sheet(make(program), read_sheet(tmp_path / "sheet.csv", columns="sample"))
        place_probe(spec, measure=probed)
        return sizing_key_of(Job(spec), "default")

    assert likeness("align", "a\nb", False) == likeness("align", "c", True) != likeness("count", "c", True)
