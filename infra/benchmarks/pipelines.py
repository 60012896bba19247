"""A model of six real pipelines' tasks, and of what each costs on a given VM.

pipeline_use.csv gives what their 30 costliest steps asked for and used. Its figures were worked out from the Nextflow
traces of dos-group/sizey at ae61efb (Bader and others, "Sizey", 2024). The tasks here are drawn from those figures.
"""

import csv
import math
import random
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rebatch.core.job.fields import JobJson
from rebatch.core.machines.machine_types import cpu_share_milli, memory_share_mib, usd_per_task_hour
from rebatch.core.model.shape import Shape
from rebatch.core.model.use import Report

START_UP_S = 90
SYSTEM_MIB = 512
"""What the operating system and Batch's agent use."""
USABLE = 0.97
"""The part of a VM's memory that the kernel does not keep for itself."""
_Z_95 = 1.645


class Task(NamedTuple):
    memory_mib: int
    """At its peak, with the system's."""
    cpu_milli: int
    seconds: float

    @property
    def vm_mib(self) -> int:
        return math.ceil(self.memory_mib / USABLE)


class Step(NamedTuple):
    name: str
    cpus: int
    memory_mib: int
    tasks: list[Task]

    def job(self) -> JobJson:
        """An array on Spot, with a VM for each task and no machine named."""
        task = {
            "runnables": [{"script": {"text": self.name}}],
            "computeResource": {"cpuMilli": str(self.cpus * 1000), "memoryMib": str(self.memory_mib)},
            "environment": {"variables": {"STEP": self.name}},
        }
        return {
            "taskGroups": [{"taskCount": str(len(self.tasks)), "taskCountPerNode": "1", "taskSpec": task}],
            "allocationPolicy": {"instances": [{"policy": {"provisioningModel": "SPOT"}}]},
        }


class Try(NamedTuple):
    killed: bool
    seconds: float
    usd: float
    report: Report


def draw_night(seed: int, *, most_tasks: int, growth: float = 1) -> list[Step]:
    """`growth` multiplies every task's memory, which can take it past anything that the traces saw."""
    rng = random.Random(seed)
    with Path(__file__).with_name("pipeline_use.csv").open(encoding="utf-8") as file:
        return [
            Step(
                f"{row['pipeline']}-{row['step']}-{number}".replace("_", "-"),
                int(row["cpus_asked"]),
                round(float(row["gib_asked"]) * 1024),
                [_draw_task(rng, row, growth) for _ in range(min(int(row["tasks"]), most_tasks))],
            )
            for number, row in enumerate(csv.DictReader(file))
        ]


def try_on(shape: Shape, task: Task) -> Try:
    """A task with too few vCPUs takes longer in proportion. One with too little memory is killed half way."""
    had_mib, cpu_milli = memory_share_mib(shape), min(task.cpu_milli, cpu_share_milli(shape))
    killed = task.vm_mib > had_mib
    seconds = task.seconds * task.cpu_milli / cpu_milli / (2 if killed else 1)
    report = Report(memory_mib=min(task.memory_mib, had_mib), cpu_milli=cpu_milli, kills=int(killed))
    return Try(killed, seconds, usd_per_task_hour(shape) * (START_UP_S + seconds) / 3600, report)


def _draw_task(rng: random.Random, row: Mapping[str, str], growth: float) -> Task:
    def log_normal(column: str, least: float) -> float:
        median, p95 = (max(float(row[f"{column}_{each}"]), least) for each in ("median", "p95"))
        return rng.lognormvariate(math.log(median), math.log(p95 / median) / _Z_95)

    gib = min(log_normal("peak_gib", 0.01), max(float(row["peak_gib_max"]), 0.01))
    cpus = min(log_normal("cpus_used", 0.1), int(row["cpus_asked"]))
    seconds = min(log_normal("seconds", 0.5), max(2 * float(row["seconds_p95"]), 1))  # the widest tail passes 14 days
    return Task(round(gib * growth * 1024) + SYSTEM_MIB, round(cpus * 1000), seconds)
