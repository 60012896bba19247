"""What is particular to each workflow engine when its jobs come through `rebatch exec`."""

from collections.abc import Iterator, Mapping
from copy import deepcopy

from rebatch.core.batch import cromwell, nextflow
from rebatch.core.batch.fields import get_path, number
from rebatch.core.batch.ownership import EXEC_LABEL, engine_of
from rebatch.core.batch.status import Job, task_spec_of

# For each engine, its own retries and how to turn them off.
_OWN_RETRIES = {
    "Cromwell": ("maxRetries and preemptible", "leave maxRetries at 0, and preemptible at 1 or less"),
    "Nextflow": ("errorStrategy 'retry'", "use another errorStrategy"),
    "Snakemake": ("--retries", "leave --retries at 0"),
    "dsub": ("--retries", "leave out --retries"),
}
_ATTEMPT_LABELS = ("wdl-attempt", "task-attempt")


def adapt(job: Job, job_id: str, labels: Mapping[str, str]) -> Job:
    """The job that a client asked for, ready to be shaped. In observe mode a job is only `marked`."""
    job = marked(job, job_id, labels)
    if _engine(job, job_id) == "Cromwell":
        cromwell.bring_out_exit_code(job)
    if number(task_spec_of(job), "maxRetryCount"):  # Batch may keep these. rebatch's own are seen to as they are built
        nextflow.start_clean(job)
    return job


def marked(job: Job, job_id: str, labels: Mapping[str, str]) -> Job:
    """A copy of the job, with the user's labels and the label that says that it came through `exec`."""
    engine = _engine(job, job_id)
    job = deepcopy(job)
    job["labels"] = get_path(job, "labels") | dict(labels) | {EXEC_LABEL: (engine or "client").lower()}
    return job


def retry_warnings(job: Job, job_id: str) -> Iterator[str]:
    """Says where the engine's own retries may multiply with rebatch's or just have, and what rebatch cannot see."""
    if not (engine := _engine(job, job_id)):
        return
    if why := nextflow.why_not_rerun(marked(job, job_id, {})):
        yield f"{why}, so it reruns no task that has started: to have Nextflow do so, use errorStrategy 'retry'"
        return
    setting, fix = _OWN_RETRIES[engine]
    yield (
        f"if {engine} retries a task that rebatch has given up on ({setting}), each of its tries gets all of "
        f"rebatch's retries again: to avoid that, {fix}"
    )
    if engine == "Cromwell" and cromwell.hides_exit_code(job):
        yield (
            "rebatch does not know how this version of Cromwell lays out a job, so it cannot see a command's exit "
            "code: preemptions and faults of the VM are retried, but a lack of memory or disk may not be"
        )
    labels = get_path(job, "labels")
    if tries := next((labels[key] for key in _ATTEMPT_LABELS if labels.get(key, "1") not in ("0", "1")), None):
        yield f"{job_id} is {engine}'s own try {tries} of a task: it starts a new run, with all its budgets unspent"


def _engine(job: Job, job_id: str) -> str | None:
    return engine_of(job | {"name": job_id})
