"""From a task's failure to the creation of its retry, in real time: the real functions beside the real dsub."""

import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from google.cloud import batch_v1

from infra.benchmarks.figures import Bar, Baseline, Figure, Panel, Result, Target, require
from infra.benchmarks.rig import HOUR, PARENT, is_retry, job_spec
from rebatch.cloud.batch import from_json, to_json
from rebatch.core.job.view import Job
from rebatch.emulators.batch import Batch, TaskEnd
from rebatch.emulators.stack import PROJECT, REGION, Stack

DSUB_PYTHON = Path(__file__).parents[2] / ".tools/dsub/bin/python"
DSUB_OPTIONS = f"""
    --provider google-batch --project {PROJECT} --location {REGION} --regions {REGION} --machine-type n2d-standard-2
    --user bench --logging gs://logs/dsub --image ubuntu --command align --retries 1 --wait
"""
DSUB_POLL_S = 10
PATIENCE_S = 120


def run(quick: bool) -> Result:
    require(DSUB_PYTHON.exists(), "dsub is not installed: run infra/scripts/install-dsub")
    ours, dsub = (1000 * median(delays) for delays in measure(polls=1 if quick else 3))
    figure = Figure("Failure to resubmission, median", ours, "ms", Baseline("dsub", dsub), Target("times quicker", 50))
    bars = [Bar("rebatch", ours, "without real Pub/Sub delivery", ours=True), Bar("dsub", dsub)]
    return Result(figures=[figure], panels=[Panel(figure.measure, "ms", bars)])


def moments(count: int, chance: random.Random) -> list[float]:
    """One at random in each of so many seconds, so that every phase of a poll gets its share."""
    return [second + chance.random() for second in range(count)]


def measure(polls: int) -> tuple[list[float], list[float]]:
    """rebatch's delays and dsub's, for one failure a second each, over so many of dsub's polls."""
    count, chance = polls * DSUB_POLL_S, random.Random(1)
    with Stack(execute=False, sweep_every_s=60) as stack:
        batch = stack.cloud.batch
        batch.script = lambda job, index: TaskEnd(0, 1 if _is_retry(job) else HOUR)
        with _dsub(count + 1) as dsub:
            _until(lambda: len(batch.executions) > count or dsub.poll() is not None, "dsub submitted too few jobs")
            theirs = batch.jobs()
            require(len(theirs) == count + 1, "dsub stopped before it had submitted its jobs")
            ours = [_submit(batch, number) for number in range(count + 1)]
            _until(lambda: len(batch.executions) == 2 * (count + 1), "the jobs did not start")

            _fail(batch, [(1, ours.pop()), (1, theirs.pop())])  # to warm both up
            _until(lambda: len(batch.executions) == 2 * (count + 2), "the first failures got no retries")
            plan = [pair for jobs in (ours, theirs) for pair in zip(moments(count, chance), jobs, strict=True)]
            _fail(batch, plan)
            _until(lambda: len(batch.executions) == 4 * (count + 1), "not every failure got one retry")
        return _delays(batch, ours), _delays(batch, theirs)


def _submit(batch: Batch, number: int) -> batch_v1.Job:
    spec = job_spec()
    spec["labels"]["task-id"] = f"ours-{number}"
    return batch.create(PARENT, f"job-{number}", from_json(spec))


@contextmanager
def _dsub(tasks: int) -> Iterator["subprocess.Popen[bytes]"]:
    with TemporaryDirectory() as directory:
        table = Path(directory, "tasks.tsv")
        table.write_text("--env TASK\n" + "".join(f"{number}\n" for number in range(tasks)))
        launcher = Path(__file__).with_name("dsub_launcher.py")
        command = [str(DSUB_PYTHON), "-I", str(launcher), *DSUB_OPTIONS.split(), "--tasks", str(table)]
        with Path(directory, "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                yield process
            except Exception as error:
                error.add_note(f"dsub's last words: {Path(log.name).read_text()[-2000:]}")
                raise
            finally:
                process.kill()


def _is_retry(job: batch_v1.Job) -> bool:
    return is_retry(job) or job.labels.get("task-attempt", "1") != "1"


def _fail(batch: Batch, plan: list[tuple[float, batch_v1.Job]]) -> None:
    began = time.monotonic()
    for after_s, job in sorted(plan, key=lambda pair: pair[0]):
        time.sleep(max(began + after_s - time.monotonic(), 0))
        batch.preempt(job.name, 0)


def _delays(batch: Batch, jobs: list[batch_v1.Job]) -> list[float]:
    """Both times are the Batch emulator's. A retry has its job's `task-id` label, in either tool."""
    failed_at = {each.uid: each.end or 0 for each in batch.executions}
    retried_at = {job.labels["task-id"]: Job(to_json(job)).status.created_at for job in batch.jobs() if _is_retry(job)}
    return [retried_at[job.labels["task-id"]] - failed_at[job.uid] for job in jobs]


def _until(condition: Callable[[], bool], otherwise: str) -> None:
    give_up_at = time.monotonic() + PATIENCE_S
    while not condition():
        require(time.monotonic() < give_up_at, otherwise)
        time.sleep(0.05)
