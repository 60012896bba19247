"""Seeds whose tasks run for hours on dear machines, under the default policy, so that a careless retry costs a lot."""

import math
import random
from dataclasses import replace
from typing import NamedTuple

from rebatch.core.model.verdict import Cause
from rebatch.core.policy import Limits, Policy
from rebatch.core.policy.keys import Breaker
from tests.simulation.kernel import DAY, HOUR
from tests.simulation.scenario import Course, draw_work, with_settings

ONE_SEED_IN = 10
NEVER = math.inf
LEAK = (137, "", Cause.OUT_OF_MEMORY)
FULL_DISK = (1, "cp: error writing '/tmp/x': No space left on device", Cause.DISK_FULL)
PREEMPTION = (50001, "", Cause.PREEMPTED)
TOO_SLOW = (50005, "", Cause.TIMEOUT)

CPUS = ("n2-highmem-8", "n2-highmem-16", "n2-standard-32")
GPUS = ("a2-highgpu-1g", "a2-highgpu-8g", "a3-highgpu-8g", "g2-standard-4", "g2-standard-32")


class Plot(NamedTuple):
    """Each seed draws one value from each tuple."""

    course: Course
    growth: tuple[float, ...] = (1, 1.5, 2, 2)
    machines: tuple[str, ...] = CPUS
    tasks: tuple[int, ...] = (1, 3, 6, 6)
    spot: tuple[bool, ...] = (False, False, True)
    native_retries: tuple[int, ...] = (0, 0, 0, 1)
    time_limit_h: tuple[int, ...] = (0,)
    saves: float = 0
    hangs: float = 0
    like_runs: int = 1
    retry_usd_per_run: tuple[float | None, ...] = (None,)


# They are taken in turn, so that a few seeds meet them all.
PLOTS = (
    # Leaks: in tasks of one length, of very unequal lengths, on Spot, and on a GPU's host.
    Plot(Course(LEAK, hours=(8,), tries=(NEVER,))),
    Plot(Course(LEAK, hours=(0.02, 0.02, 0.5, 30), tries=(1, NEVER, NEVER)), tasks=(6, 10), growth=(2,)),
    Plot(Course(LEAK, hours=(10,), tries=(NEVER,), preempted=0.6), spot=(True,), machines=CPUS[1:]),
    Plot(Course(LEAK, hours=(10,), tries=(2, NEVER), preempted=0.3), machines=GPUS, tasks=(1, 2), spot=(False, True)),
    # The first retries succeed, and mislead.
    Plot(Course(LEAK, hours=(12,), tries=(NEVER,), lucky_scouts=True), tasks=(24,), growth=(2,), native_retries=(0,)),
    # More of something is the cure.
    Plot(Course(LEAK, hours=(0.01, 4), tries=(0, 1, 2)), growth=(1, 2, 5)),
    Plot(Course(FULL_DISK, hours=(20,), tries=(1, NEVER)), machines=GPUS, tasks=(1, 2)),
    # Batch alone would get through at the job's own size, though a larger one cannot be afforded.
    Plot(Course(LEAK, hours=(100,), tries=(1, 2)), (1,), CPUS[1:], spot=(False,), native_retries=(2, 3)),
    # Time limits, which are met by slow tasks and by hung ones.
    Plot(Course(TOO_SLOW, hours=(24,), tries=(0, 1, NEVER)), growth=(2,), machines=GPUS, time_limit_h=(24,)),
    Plot(Course(LEAK, hours=(1,), tries=(0,)), hangs=0.6, machines=GPUS, tasks=(1, 4), time_limit_h=(0, 72, 72)),
    # Training on Spot, with checkpoints and without.
    Plot(Course(PREEMPTION, hours=(3,), tries=(3, 14)), (1,), GPUS, tasks=(1,), spot=(True,), saves=0.9),
    Plot(Course(PREEMPTION, hours=(3,), tries=(2, 3)), (1,), GPUS + CPUS, tasks=(1, 2), spot=(True,)),
    # A retry that lasts far longer than was expected, under a cost limit.
    Plot(Course(LEAK, hours=(0.1,), tries=(1, 2)), growth=(200,), retry_usd_per_run=(1, 5)),
    # Like runs that open the breaker, and that its trials cure or do not.
    Plot(Course(LEAK, hours=(2,), tries=(NEVER,)), tasks=(1,), growth=(2,), native_retries=(0,), like_runs=10),
    Plot(Course(LEAK, hours=(0.2, 0.3), tries=(2, 3)), tasks=(1,), native_retries=(0, 3), like_runs=7),
)


def add_long_work(scenario, seed):
    """It draws from a source of its own, and so changes no other seed."""
    turn, place = divmod(seed, ONE_SEED_IN)
    if place != 2:
        return
    plot, rng = PLOTS[turn % len(PLOTS)], random.Random(f"{seed} long work")
    pick, tasks = rng.choice, rng.choice(plot.tasks)
    work = replace(
        draw_work(rng, 0),
        kind="single" if tasks == 1 else pick(("array",) * 6 + ("gang",)) if tasks < 10 else "array",
        tasks=tasks,
        parallelism=tasks,
        native_retries=pick(plot.native_retries),
        retry_only=(),
        outputs=False,
        machine=pick(plot.machines),
        spot=pick(plot.spot),
        through_submit=rng.random() < 0.8,
        time_limit_s=pick(plot.time_limit_h) * HOUR,
        tasks_per_vm=1,
        saves=plot.saves,
        hangs=plot.hangs,
        course=replace(plot.course, growth=pick(plot.growth)),
    )
    if work.kind == "array":
        in_two_lots, in_order = {"parallelism": (tasks + 1) // 2}, {"kind": "in order", "parallelism": 1}
        packed = {"tasks_per_vm": 3} if work.machine in CPUS else {}
        work = replace(work, **rng.choices((in_two_lots, {}, packed, in_order), (2, 5, 2, 1))[0])
    scenario.works = [replace(work, number=number) for number in range(plot.like_runs)]
    limits = Limits(retry_usd_per_run=pick(plot.retry_usd_per_run))
    breaker = Breaker(after=pick((1, 2))) if plot.like_runs > 1 else Breaker()
    scenario.policy = with_settings(Policy(sites=scenario.policy.sites), limits=limits, breaker=breaker)
    scenario.next_policy, scenario.storm_s = None, pick((HOUR, 12 * HOUR, 2 * DAY))
    scenario.odds = replace(scenario.odds, task_fails=0)
    if rng.random() < 0.7:  # a run that a person stops shows little of what it would have cost
        scenario.meddling, scenario.actions = {}, 0
    if tasks >= 10:
        scenario.unknowns = replace(scenario.unknowns, failure_stops_siblings=False)
