import pytest

from rebatch.core.engines import engine_task_of
from rebatch.core.job.marks import EXEC_LABEL
from rebatch.core.job.view import Job
from rebatch.core.sizing.likeness import workload_of
from tests.world import job

CROMWELL = {"submitter": "cromwell", "wdl-task-name": "align"}
DSUB = {"dsub-version": "v0-5-6", "job-name": "align"}


def running(image, labels):
    return job(labels=labels, task_spec={"runnables": [{"container": {"imageUri": image}}]})


@pytest.mark.parametrize(
    ("labels", "name", "shown"),
    [
        (CROMWELL, "align", "align"),
        (CROMWELL | {"wdl-call-alias": "tumour", "wdl-shard-index": "0"}, "align", "tumour[0]"),
        (DSUB | {"task-id": "task-7"}, "align", "align[7]"),
        ({"snakemake-job": "align"}, "align", "align"),
        ({EXEC_LABEL: "nextflow", "pipeline": "rnaseq", "process": "align"}, "align", "align"),
        ({EXEC_LABEL: "nextflow", "nextflow-process-name": "align"}, "align", "align"),
    ],
)
def test_an_engines_labels_name_its_task(labels, name, shown):
    task = engine_task_of(Job(job(labels=labels)))
    assert (task.name, str(task)) == (name, shown)


def test_a_job_of_nextflows_is_known_without_exec_and_other_jobs_labels_name_no_task():
    labelled = job(labels={"process": "align", "job-name": "x"})
    assert engine_task_of(Job(labelled | {"name": "nf-0123abcd-1800000000000"})).name == "align"
    assert engine_task_of(Job(labelled)) is None


def test_shards_share_a_workload_and_other_tasks_or_images_do_not():
    first, shard, other_task, other_image = (
        workload_of(Job(running(image, CROMWELL | labels)), "default")
        for image, labels in [
            ("bwa:1", {}),
            ("bwa:1", {"wdl-shard-index": "3", "cromwell-workflow-id": "another"}),
            ("bwa:1", {"wdl-task-name": "sort"}),
            ("bwa:2", {}),
        ]
    )
    assert first == shard and first.startswith("default/align-") and len({first, other_task, other_image}) == 3


def test_a_dsub_job_that_opted_in_by_itself_keeps_the_workload_of_its_image():
    assert workload_of(Job(running("bwa:1", DSUB)), "default") == "default/bwa:1"
    assert workload_of(Job(running("bwa:1", DSUB | {EXEC_LABEL: "client"})), "default").startswith("default/align-")
