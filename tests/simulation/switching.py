"""Seeds in which the policy goes over to observe mode while jobs whose retries `submit` took away are live."""

import random
from dataclasses import replace

from msgspec import structs

SHARE_OF_SEEDS = 0.04


def add_switch_to_observing(scenario, seed):
    """It draws from a source of its own, and so changes no other seed."""
    rng = random.Random(f"{seed} switching")
    if rng.random() >= SHARE_OF_SEEDS:
        return
    scenario.next_policy = structs.replace(scenario.policy, mode="observe")
    scenario.odds = replace(scenario.odds, task_fails=min(scenario.odds.task_fails, 0.5))
    scenario.works = [
        work if work.stranger or work.common else replace(work, through_submit=True, native_retries=3)
        for work in scenario.works
    ]
