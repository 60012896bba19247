"""The second night of modelled pipelines through the production service, once the first has been measured."""

import math
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

from google.cloud import batch_v1
from msgspec.structs import replace

from infra.benchmarks.figures import Baseline, Figure, Result, Target, quantity, require
from infra.benchmarks.pipelines import Step, Task, Try, draw_night, try_on
from infra.benchmarks.rig import HOUR, KILLED, Originals, Rig, variables_of
from rebatch.cloud.batch import to_json
from rebatch.core.job.shapes import shape_of
from rebatch.core.job.view import Job
from rebatch.core.machines.machine_types import memory_share_mib
from rebatch.core.model.shape import Shape
from rebatch.core.policy import Profile
from rebatch.core.policy import Step as Change
from rebatch.core.sizing.fit import fit, resize
from rebatch.core.sizing.steps import apply_step
from rebatch.core.submit.shaping import Request
from rebatch.emulators.batch import TaskEnd
from rebatch.emulators.stack import REGION
from rebatch.service.client.submit import submit

LOOK_EVERY_S = 6 * HOUR
"""No cost depends on how soon a retry starts, so the clock moves in long strides."""


class Case(NamedTuple):
    name: str
    shrink: str
    growth: float
    target: Target | None


CASES = (
    Case("memory", "memory", 1, Target("times", 0.85)),
    Case("memory and vCPUs", "memory, cpus", 1, Target("times", 0.78)),
    Case("both, when every task needs 25% more memory", "memory, cpus", 1.25, None),
    Case("both, when every task needs 50% more memory", "memory, cpus", 1.5, None),
)


@dataclass
class Bill:
    usd: float = 0
    attempts: int = 0
    failed: int = 0
    hours: float = 0

    def add(self, one: Try) -> Try:
        self.usd += one.usd
        self.attempts += 1
        self.failed += one.killed
        self.hours += one.seconds / HOUR
        return one

    @property
    def failed_percent(self) -> float:
        return 100 * self.failed / self.attempts


def run(quick: bool) -> Result:
    most_tasks = 20 if quick else 10_000
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:  # nothing here is timed, so cores can be shared
        bills = list(pool.map(partial(supervised, most_tasks=most_tasks), CASES))
    figures = []
    table = [["Second night, shrinking", "Cost", "Own requests", "Ratio", "Perfect", "Failed", "Run time"]]
    for case, bill in zip(CASES, bills, strict=True):
        night = draw_night(2, most_tasks=most_tasks, growth=case.growth)
        own, perfect = doubling(night), perfect_knowledge(night, cpus="cpus" in case.shrink)
        ratios = (f"{usd / own.usd:.2f}" for usd in (bill.usd, perfect.usd))
        costs = (quantity(usd, "USD") for usd in (bill.usd, own.usd))
        table.append([case.name, *costs, *ratios, f"{bill.failed_percent:.2f}%", f"{bill.hours / own.hours:.2f}"])
        if case.target:
            peer = Baseline("their own requests with doubling (modelled)", round(own.usd, 2))
            ideal = Baseline("perfect knowledge (modelled)", round(perfect.usd, 2))
            night_of = f"Second night of six modelled pipelines, shrinking {case.name}"
            figures += [
                Figure(night_of, round(bill.usd, 2), "USD", peer, case.target, ideal, detail=case is CASES[0]),
                Figure(f"{night_of}: attempts failed", bill.failed_percent, "%", None, Target("under", 1), detail=True),
            ]
    return Result(figures=figures, table=table)


def supervised(case: Case, *, most_tasks: int) -> Bill:
    with Rig(f"defaults: {{measure: true, learn: {{first_attempt: true, shrink: [{case.shrink}]}}}}") as rig:
        _night(rig, "first", draw_night(1, most_tasks=most_tasks))
        return _night(rig, "second", draw_night(2, most_tasks=most_tasks, growth=case.growth))


def doubling(steps: list[Step]) -> Bill:
    """Each step on the machine that rebatch would pick for its request, and twice the memory after each kill."""
    bill = Bill()
    for step in steps:
        first = _as_asked(step)
        for task in step.tasks:
            shape = first
            while bill.add(try_on(shape, task)).killed:
                shape = apply_step(shape, Change(memory_mib=2 * memory_share_mib(shape)), Profile())
    return bill


def perfect_knowledge(steps: list[Step], *, cpus: bool) -> Bill:
    """Each task on the machine that rebatch would pick for exactly what that task will use."""

    def shape(step: Step, asked: Shape, task: Task) -> Shape:
        cpu_count = math.ceil(task.cpu_milli / 1000) if cpus else step.cpus
        exact = replace(asked, cpu_milli=cpu_count * 1000, memory_mib=math.ceil(task.vm_mib / 256) * 256)
        return resize(exact, Profile(), lowered=True)

    bill = Bill()
    for step in steps:
        asked = _as_asked(step)
        for task in step.tasks:
            bill.add(try_on(shape(step, asked, task), task))
    return bill


def _as_asked(step: Step) -> Shape:
    return fit(shape_of(step.job(), region=REGION), Profile())


def _night(rig: Rig, night: str, steps: list[Step]) -> Bill:
    bill, originals, shapes = Bill(), Originals(), dict[str, Shape]()
    tasks = {step.name: step.tasks for step in steps}

    def script(job: batch_v1.Job, position: int) -> TaskEnd:
        if job.uid not in shapes:
            shapes[job.uid] = shape_of(to_json(job))
        one = bill.add(try_on(shapes[job.uid], tasks[variables_of(job)["STEP"]][originals.index(job, position)]))
        return TaskEnd(KILLED if one.killed else 0, one.seconds, report=one.report)

    rig.batch.script = script
    for step in steps:
        submit(rig.observer, Request(job=Job(step.job()), region=REGION, gpus=None), f"{night}-{step.name}")
    ended, give_up_at = 0, rig.now + 400 * LOOK_EVERY_S
    while (ended := ended + len(rig.take("outcomes"))) < len(steps):
        require(rig.now < give_up_at, "the runs did not end")
        rig.advance(LOOK_EVERY_S)
        rig.deliver()
        rig.sweep()
        rig.deliver()
    require(bill.attempts - bill.failed == sum(map(len, tasks.values())), "some tasks did not succeed exactly once")
    return bill
