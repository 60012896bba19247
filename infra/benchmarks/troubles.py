"""Workloads that can run up a bill or be given up too soon."""

import csv
import random
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from infra.benchmarks.rig import DAY, HOUR, KILLED, MINUTE, job_spec
from rebatch.core.build.under_exec import marked
from rebatch.core.job.fields import JobJson
from rebatch.core.job.view import Job
from rebatch.emulators.batch import TaskEnd

GIB = 1024
SAVE_EVERY_S = 30 * MINUTE
EIGHT_H100S, EIGHT_A100S, ONE_A100 = "a3-highgpu-8g", "a2-highgpu-8g", "a2-highgpu-1g"

Program = Callable[[int, float], TaskEnd]
"""How a task ends, from its index and from how many times the memory of its first attempt it has."""


class Training(NamedTuple):
    """A program that saves its state every half hour, and that only preemptions stop."""

    saves: int


class Workload(NamedTuple):
    title: str
    aim: Literal["bounded", "stopped", "finished", "resumed"]
    """Which targets it is held to."""
    spec: JobJson
    program: Program | Training
    jobs: int = 1
    curable: int = 0
    """How many of its tasks can succeed."""
    task_s: float = 0
    """How long one of those takes, if they may finish no more than that later than under the earlier rules."""
    arriving_over_s: float = 0
    watched_for_s: float = 100 * DAY


def hangs(index: int, memory: float) -> TaskEnd:
    return TaskEnd(0, 1000 * DAY)


def leaks(hours: float) -> Program:
    return lambda index, memory: TaskEnd(KILLED, hours * HOUR * memory)


def needs(times: float, *, dies_after_s: float, runs_for_s: float = 0) -> Program:
    return lambda index, memory: TaskEnd(0, runs_for_s) if memory >= times else TaskEnd(KILLED, dies_after_s)


def either(chosen: Callable[[int], bool], these: Program, others: Program) -> Program:
    return lambda index, memory: (these if chosen(index) else others)(index, memory)


def scattered(count: int, tasks: int) -> Callable[[int], bool]:
    return set(random.Random(1).sample(range(tasks), count)).__contains__


def spot_life_s(job: int, attempt: int) -> float:
    """Jobs take the traces in turn. A VM lives for one of its trace's percentiles, the same under every strategy."""
    return random.Random(f"{job} {attempt}").choice(_LIFETIMES[job % len(_LIFETIMES)]) * HOUR


def on_demand(tasks: int, machine: str, gib: int) -> JobJson:
    return job_spec(tasks, machine=machine, memory_mib=gib * GIB, spot=False)


def with_time_limit(spec: JobJson, hours: int) -> JobJson:
    spec["taskGroups"][0]["taskSpec"]["maxRunDuration"] = f"{hours * HOUR}s"
    return spec


def workloads(quick: bool) -> dict[str, Workload]:
    """With `quick`, there are fewer single jobs and less training."""
    hopeless, scatter, trainings, hours = (50, 40, 2, 6) if quick else (5000, 200, 3 * len(_LIFETIMES), 48)
    healthy = needs(1, dies_after_s=0, runs_for_s=HOUR)
    too_large = needs(1000, dies_after_s=10 * MINUTE)

    def training(title: str, machine: str) -> Workload:
        spec, program = job_spec(machine=machine), Training(hours * HOUR // SAVE_EVERY_S)
        return Workload(
            f"{trainings} jobs of {hours} h with checkpoints, {title}", "resumed", spec, program, trainings, trainings
        )

    return {
        "hang": Workload("Eight H100s hang for Batch's 14 days", "bounded", on_demand(1, EIGHT_H100S, 1800), hangs),
        "limited hang": Workload(
            "Eight H100s hang until a limit of 72 h",
            "bounded",
            with_time_limit(on_demand(1, EIGHT_H100S, 1800), 72),
            hangs,
        ),
        "leak": Workload("99 tasks that leak", "bounded", on_demand(99, "n2-highmem-8", 62), leaks(4)),
        "host leak": Workload("One A100 whose host leaks", "bounded", on_demand(1, ONE_A100, 80), leaks(10)),
        "some leak": Workload(
            "1,000 tasks, of which 490 leak",
            "bounded",
            on_demand(1000, "n2-standard-4", 16),
            either(scattered(490, 1000), leaks(2), healthy),
            curable=510,
            task_s=HOUR,
        ),
        "four times": Workload(
            "99 tasks of 8 h that need four times their memory",
            "bounded",
            on_demand(99, "n2-highmem-8", 62),
            needs(4, dies_after_s=4 * HOUR, runs_for_s=8 * HOUR),
            curable=99,
            task_s=8 * HOUR,
        ),
        "die at once": Workload(
            "2,000 tasks that die in 10 s, and then run for 4 h",
            "bounded",
            on_demand(2000, "n2-standard-2", 8),
            needs(2, dies_after_s=10, runs_for_s=4 * HOUR),
            curable=2000,
            task_s=4 * HOUR,
        ),
        "some twice": Workload(
            "1,000 tasks, of which 160 need twice their memory",
            "bounded",
            on_demand(1000, "n2-standard-4", 16),
            either(scattered(160, 1000), needs(2, dies_after_s=30 * MINUTE, runs_for_s=HOUR), healthy),
            curable=1000,
            task_s=HOUR,
        ),
        "hopeless": Workload(
            f"{hopeless:,} single jobs that always exit 137",
            "stopped",
            on_demand(1, "n2-standard-2", 8),
            too_large,
            hopeless,
            watched_for_s=DAY,
        ),
        "scatter": Workload(
            f"{scatter} single jobs under `exec` that need four times their memory",
            "finished",
            marked(Job(on_demand(1, "n2-standard-2", 8)), "shard", {}).json,
            needs(4, dies_after_s=10 * MINUTE, runs_for_s=HOUR),
            scatter,
            curable=scatter,
        ),
        "large first": Workload(
            "125 large inputs that die first, and 875 small ones",
            "finished",
            on_demand(1000, "n2-standard-2", 8),
            either(scattered(125, 1000), too_large, needs(2, dies_after_s=HOUR, runs_for_s=2 * HOUR)),
            curable=875,
        ),
        "alternating": Workload(
            "989 rows, large and small by turns",
            "finished",
            on_demand(989, "n2-standard-2", 8),
            either(lambda index: index % 2 == 0, too_large, needs(2, dies_after_s=10 * MINUTE, runs_for_s=HOUR)),
            curable=494,
        ),
        "dear training": training("on eight A100s", EIGHT_A100S),
        "cheap training": training("on 8 vCPUs", "n2d-standard-8"),
    }


def _read_lifetimes() -> list[list[float]]:
    """Percentiles, in hours, worked out from skypilot-org/spot-traces at 221da1a (Wu and others, NSDI 2024)."""
    _, *rows = csv.reader(Path(__file__).with_name("spot_lifetimes.csv").read_text("utf-8").splitlines())
    return [[float(hours) for hours in row[2:]] for row in rows]


_LIFETIMES = _read_lifetimes()
