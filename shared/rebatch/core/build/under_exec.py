"""What is done to a job that a client creates through `rebatch exec`, before it is shaped as any other."""

from collections.abc import Iterator, Mapping, Sequence

from rebatch.core.digests import digest
from rebatch.core.engines import engine_of, retrying_engine
from rebatch.core.engines.protocol import Engine
from rebatch.core.job.marks import CALL_LABEL, EXEC_LABEL, add_labels_that_fit, drop_labels, set_labels
from rebatch.core.job.view import Job


def marked(job: Job, job_id: str, labels: Mapping[str, str]) -> Job:
    """The job with the user's labels, and the label that says that it came through `exec` and from which engine."""
    engine = _engine(job, job_id)
    return job.edited(set_labels, {**labels, EXEC_LABEL: engine.name.lower() if engine else "client"})


def script_urls(job: Job, job_id: str) -> list[str]:
    engine = _engine(job, job_id)
    return engine.script_urls(job) if engine else []


def adapted(job: Job, job_id: str, labels: Mapping[str, str], scripts: Sequence[str] = ()) -> Job:
    """`marked`, and with what its engine needs. In observe mode a job is only marked.

    `scripts` are the texts at `script_urls`, if they could all be read.
    """
    job = marked(job, job_id, labels).edited(drop_labels, CALL_LABEL)
    engine = engine_of(job)
    if call := engine.call(job, scripts):
        job = job.edited(add_labels_that_fit, {CALL_LABEL: digest(engine.name, call)[:32]})
    if scripts:
        job = job.edited(engine.add_from_scripts, scripts)
    job = job.edited(engine.adapt)
    # Batch may keep these retries. rebatch's own are seen to as they are built.
    return job.edited(engine.ready_for_rerun) if job.native_retries else job


def engine_warnings(job: Job, job_id: str) -> Iterator[str]:
    """Says what rebatch cannot retry or cannot see in the engine's job."""
    if not (engine := _engine(job, job_id)):
        return
    if why := engine.why_starts_only_once(marked(job, job_id, {})):
        yield f"{why}, so it reruns no task that has started: to have {engine.name} do so, use {engine.own_retries}"
    elif blind_spot := engine.blind_spot(job):
        yield blind_spot


def _engine(job: Job, job_id: str) -> Engine | None:
    return retrying_engine(Job(job.json | {"name": job_id}))
