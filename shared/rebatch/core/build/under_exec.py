"""What is done to a job that a client creates through `rebatch exec`, before it is shaped as any other."""

from collections.abc import Iterator, Mapping

from rebatch.core.engines import engine_of, retrying_engine
from rebatch.core.engines.protocol import Engine
from rebatch.core.job.marks import EXEC_LABEL, set_labels
from rebatch.core.job.view import Job


def marked(job: Job, job_id: str, labels: Mapping[str, str]) -> Job:
    """The job with the user's labels, and the label that says that it came through `exec` and from which engine."""
    engine = _engine(job, job_id)
    return job.edited(set_labels, {**labels, EXEC_LABEL: engine.name.lower() if engine else "client"})


def adapted(job: Job, job_id: str, labels: Mapping[str, str]) -> Job:
    """`marked`, and with what its engine needs. In observe mode a job is only marked."""
    job = marked(job, job_id, labels)
    engine = engine_of(job)
    job = job.edited(engine.adapt)
    # Batch may keep these retries. rebatch's own are seen to as they are built.
    return job.edited(engine.ready_for_rerun) if job.native_retries else job


def engine_warnings(job: Job, job_id: str) -> Iterator[str]:
    """Says where the engine's own retries may multiply with rebatch's or just have, and what rebatch cannot see."""
    if not (engine := _engine(job, job_id)):
        return
    if why := engine.why_starts_only_once(marked(job, job_id, {})):
        yield f"{why}, so it reruns no task that has started: to have {engine.name} do so, use {engine.own_retries}"
        return
    yield (
        f"if {engine.name} retries a task that rebatch has given up on ({engine.own_retries}), each of its tries gets "
        f"all of rebatch's retries again: to avoid that, {engine.how_to_stop_retries}"
    )
    if blind_spot := engine.blind_spot(job):
        yield blind_spot
    if (tries := job.labels.get(engine.try_label, "1")) not in ("", "0", "1"):
        yield (
            f"{job_id} is {engine.name}'s own try {tries} of a task: it starts a new run, with all its budgets unspent"
        )


def _engine(job: Job, job_id: str) -> Engine | None:
    return retrying_engine(Job(job.json | {"name": job_id}))
