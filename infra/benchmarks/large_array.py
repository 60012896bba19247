"""Repairs a very large array: in each of four rounds, half of the tasks that run fail, for one of three causes."""

import random
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

from google.cloud import batch_v1

from infra.benchmarks import instance
from infra.benchmarks.figures import Baseline, Figure, Result, Target, require
from infra.benchmarks.instance import Cost
from infra.benchmarks.rig import DAY, KILLED, MINUTE, PREEMPTED, VM_RECREATED, Originals, Push, Rig, job_spec
from rebatch.emulators.batch import TaskEnd

ROUNDS = 4
TASK_MINUTES = 5, 15
POLICY = f"{{version: 1, defaults: {{causes: {{out_of_memory: {{retries: {ROUNDS}}}}}}}}}"


class Repair(NamedTuple):
    decisions: list[Cost]
    listing: Cost
    """Of the first job's tasks, by Google's client alone."""
    peak_mb: float
    idle_mb: float
    jobs: int
    failures: int
    document_bytes: int

    @property
    def cpu_s(self) -> float:
        return sum(cost.cpu_s for cost in self.decisions)

    @property
    def most_cpu_s(self) -> float:
        return max(cost.cpu_s for cost in self.decisions)


def run(quick: bool) -> Result:
    few, many = (100, 1000) if quick else (10_000, 100_000)
    small, large = repair(few), repair(many)
    smaller, linear = f"{few:,} tasks", Target("times", many / few)
    return Result(
        figures=[
            Figure(
                f"Jobs to repair an array of {many:,}",
                large.jobs,
                "",
                Baseline("a job per failure (counted)", large.failures),
                Target("under", 100),
            ),
            Figure(
                "Its ledger document, at its largest",
                large.document_bytes / 1024,
                "KiB",
                Baseline(smaller, small.document_bytes / 1024),
                Target("under", 1024),
                detail=True,
            ),
            Figure(
                f"The slowest of its {len(large.decisions):,} decisions",
                max(cost.wall_s for cost in large.decisions),
                "s",
                Baseline("only listing its tasks", large.listing.wall_s),
                Target("under", 15),
                detail=True,
            ),
            Figure(
                "Peak memory over all its decisions",
                large.peak_mb,
                "MB",
                Baseline("before the first", large.idle_mb),
                Target("under", 400),
                detail=True,
            ),
            Figure(
                "CPU time of its largest decision",
                large.most_cpu_s,
                "s",
                Baseline(smaller, small.most_cpu_s),
                linear,
                detail=True,
            ),
            Figure(
                "CPU time of all its decisions", large.cpu_s, "s", Baseline(smaller, small.cpu_s), linear, detail=True
            ),
        ]
    )


def repair(tasks: int) -> Repair:
    with Rig(POLICY) as rig:
        _warm_up(rig)
        idle_mb, fates, sizes = rig.peak_mb(), Fates(tasks), list[int]()
        rig.batch.script = fates.outcome
        rig.cloud.firestore.faults.hook = partial(_note_sizes, sizes)

        array = rig.submit("array", job_spec(tasks))
        while rig.batch.job(array.name).status.state != batch_v1.JobStatus.State.FAILED:
            rig.advance(MINUTE)
            messages = rig.take("events")
        decisions, give_up_at = [rig.push("events", messages[-1])], rig.now + 2 * DAY
        while not rig.take("outcomes"):
            require(rig.now < give_up_at, "the array was not repaired in two days")
            decisions += rig.deliver(_one_per_job)
            rig.advance(MINUTE)
            rig.sweep()

        ran = [each for each in rig.batch.jobs() if not each.uid.startswith("warm-up")]
        require(fates.all_played_out, "some task ran more or less often than its failures called for")
        peak_mb, listing = rig.peak_mb(), rig.timed(partial(instance.list_tasks, array.name))
        return Repair(decisions, listing, peak_mb, idle_mb, len(ran), fates.failures, max(sizes))


class Fates:
    """The exit codes that each task has in store, drawn beforehand."""

    def __init__(self, tasks: int) -> None:
        chance = self._chance = random.Random(1)
        self._codes: list[list[int]] = [[] for _ in range(tasks)]
        failing = list(range(tasks))
        for _ in range(ROUNDS):
            failing = chance.sample(failing, len(failing) // 2)
            for task in failing:
                self._codes[task].append(chance.choice((PREEMPTED, KILLED, VM_RECREATED)))
        self.failures = sum(map(len, self._codes))
        self._runs, self._originals = Counter[int](), Originals()

    def outcome(self, job: batch_v1.Job, position: int) -> TaskEnd:
        task = self._originals.index(job, position)
        self._runs[task] += 1
        left = self._codes[task][self._runs[task] - 1 :]
        return TaskEnd(left[0] if left else 0, self._chance.uniform(*TASK_MINUTES) * MINUTE)

    @property
    def all_played_out(self) -> bool:
        return all(self._runs[task] == len(codes) + 1 for task, codes in enumerate(self._codes))


def _warm_up(rig: Rig) -> None:
    """One small run to its end, so that no import or connection counts as part of a decision."""
    codes = iter((KILLED, 0))
    rig.batch.script = lambda job, index: TaskEnd(next(codes), 1)
    rig.submit("warm-up", job_spec())
    rig.wait(minutes=1)
    rig.take("outcomes")


def _note_sizes(sizes: list[int], method: str, request: Any) -> None:
    if method == "Commit":
        sizes += [write.update.ByteSize() for write in request.writes if "/runs/" in write.update.name]


def _one_per_job(bodies: list[Push]) -> list[Push]:
    """The others would be coalesced with it, at the cost of one read each."""
    about = [body["message"]["attributes"] for body in bodies]
    return list(
        {(each.get("JobUID"), each.get("Type")): body for each, body in zip(about, bodies, strict=True)}.values()
    )
