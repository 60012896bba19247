"""The seeded workload that every strategy faces, and what it cost each. README.md states these parameters."""

import math
import random
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from google.cloud import batch_v1

from infra.benchmarks.figures import require
from infra.benchmarks.rig import HOUR, KILLED, MINUTE, PREEMPTED, Originals, Rig, variables_of
from rebatch.cloud.batch import to_json
from rebatch.core.job.shapes import shape_of
from rebatch.core.machines.machine_types import family_of, memory_share_mib, usd_per_task_hour
from rebatch.core.model.shape import Shape
from rebatch.emulators.batch import TaskEnd, Wait
from rebatch.emulators.stack import REGION

SEED = 1
ARRAYS, ARRAY_EVERY_MINUTES = 10, 30
START_UP_S = 90
PREEMPTIONS_PER_HOUR = 0.1
BUGGY = 0.005
STOCKOUT_HOURS = 3, 7
STOCKOUT_FAMILY = "n2d"


class Task(NamedTuple):
    seconds: float
    memory_mib: int
    buggy: bool
    fails_after: float
    """The part of its time after which its bug, or a lack of memory, shows."""


class Bill(NamedTuple):
    finished: int
    usd: float
    hours: float
    attempts: int


def draw_tasks(count: int) -> list[Task]:
    chance = random.Random(SEED)
    return [
        Task(
            seconds=min(chance.lognormvariate(math.log(40 * MINUTE), 0.5), 4 * HOUR),
            memory_mib=round(min(chance.lognormvariate(math.log(4), 0.7), 60) * 1024),
            buggy=chance.random() < BUGGY,
            fails_after=chance.uniform(0.1, 0.9),
        )
        for _ in range(count)
    ]


def spot_life_s(task: int, attempt: int) -> float:
    """How long the VM of a task's nth attempt lasts if it is Spot: the same luck for every strategy."""
    return random.Random(f"{SEED} {task} {attempt}").expovariate(PREEMPTIONS_PER_HOUR / HOUR)


class Scenario:
    """Scripts the rig's Batch. A job's variable FIRST_TASK says which tasks it holds."""

    def __init__(self, rig: Rig, tasks: list[Task]) -> None:
        self.on_failure: Callable[[int, Shape, int], object] = lambda task, shape, exit_code: None
        self.attempts = Counter[int]()
        self._rig, self._tasks, self._began = rig, tasks, rig.now
        self._shapes: dict[str, Shape] = {}
        self._originals = Originals()
        self._successes = Counter[int]()
        rig.batch.script, rig.batch.queue = self._outcome, self._wait

    def bill(self) -> Bill:
        """From the attempts that Batch ran, each at the list price of its VM."""
        require(set(self._successes.values()) <= {1}, "a task succeeded twice")
        ran = [(each.uid, each.start, each.end) for each in self._rig.batch.executions if each.end is not None]
        require(len(ran) == self.attempts.total(), "a task is still running")
        usd = sum(usd_per_task_hour(self._shapes[uid]) * (end - start) / HOUR for uid, start, end in ran)
        return Bill(len(self._successes), usd, (max(end for *_, end in ran) - self._began) / HOUR, len(ran))

    def _shape(self, job: batch_v1.Job) -> Shape:
        if (uid := job.uid) not in self._shapes:
            self._shapes[uid] = shape_of(to_json(job))
        return self._shapes[uid]

    def _wait(self, job: batch_v1.Job) -> Wait:
        shape, created = self._shape(job), batch_v1.Job.pb(job).create_time.seconds
        begins, ends = (self._began + hours * HOUR for hours in STOCKOUT_HOURS)
        wants_it = shape.spot and shape.region == REGION and family_of(shape.machine_type) == STOCKOUT_FAMILY
        return Wait(ends - created, "stockout") if wants_it and begins <= created < ends else Wait()

    def _outcome(self, job: batch_v1.Job, position: int) -> TaskEnd:
        number = int(variables_of(job)["FIRST_TASK"]) + self._originals.index(job, position)
        task, shape = self._tasks[number], self._shape(job)
        self.attempts[number] += 1

        exit_code = KILLED if task.memory_mib > memory_share_mib(shape) else int(task.buggy)
        seconds = START_UP_S + task.seconds * (task.fails_after if exit_code else 1)
        if shape.spot and (life_s := spot_life_s(number, self.attempts[number])) < seconds:
            exit_code, seconds = PREEMPTED, life_s
        return TaskEnd(exit_code, seconds, on_end=partial(self._ended, number, shape, exit_code))

    def _ended(self, number: int, shape: Shape, exit_code: int) -> None:
        if exit_code:
            self.on_failure(number, shape, exit_code)
        else:
            self._successes[number] += 1
