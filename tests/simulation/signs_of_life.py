"""Seeds whose tasks save checkpoints, and seeds whose tasks hang under an `idle_timeout`."""

import random
from dataclasses import replace

from msgspec import structs

from tests.simulation.kernel import MINUTE
from tests.simulation.scenario import FAILURES, with_settings

SHARE_THAT_SAVE, SHARE_THAT_HANG = 0.08, 0.06
CUT_OFF = [failure for failure in FAILURES if failure[0] > 50000]


def add_checkpoints(scenario, seed):
    """It draws from a source of its own, and so changes no other seed."""
    rng = random.Random(f"{seed} checkpoints")
    if rng.random() >= SHARE_THAT_SAVE or _has_many_tasks(scenario):
        return
    saves = rng.choice((0.5, 0.9))
    scenario.works = [work if work.outputs else replace(work, saves=saves) for work in scenario.works]
    scenario.failures = [*rng.sample(CUT_OFF, 2), scenario.failures[0]]
    scenario.odds = replace(scenario.odds, task_fails=max(scenario.odds.task_fails, 0.7))
    limits = structs.replace(scenario.policy.profiles[0].limits, resumes=rng.choice((1, 1, 2, 100)))
    scenario.policy = with_settings(scenario.policy, limits=limits)


def add_hangs(scenario, seed):
    """It draws from a source of its own, and so changes no other seed."""
    rng = random.Random(f"{seed} hangs")
    if rng.random() >= SHARE_THAT_HANG or _has_many_tasks(scenario):
        return
    idle_s, hangs = rng.choice((5, 10)) * MINUTE, rng.choice((0.2, 0.5))
    scenario.works = [replace(work, hangs=hangs) for work in scenario.works]
    scenario.odds = replace(scenario.odds, task_fails=rng.choice((0, 0.3)))
    if rng.random() < 0.7:
        scenario.policy = with_settings(scenario.policy, idle_timeout_s=idle_s)
    else:
        scenario.works = [replace(work, settings={"idle_timeout": f"{idle_s}s"}) for work in scenario.works]


def _has_many_tasks(scenario):
    return scenario.works[0].tasks > 100
