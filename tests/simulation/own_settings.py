"""Seeds whose jobs carry REBATCH_SETTINGS, which may tighten the deployed policy but not loosen what it states."""

import random
from dataclasses import replace

from msgspec import structs

from rebatch.core.policy import Limits

SHARE_OF_SEEDS = 0.08
SETTINGS = (
    {"limits": {"attempts_per_task": 2}},
    {"limits": {"attempts_per_task": 30, "retry_usd_per_run": 100}},
    {"limits": {"retry_usd_per_run": 0.01}},
    {"machines": {"on_demand": False}},
)


def add_own_settings(scenario, seed):
    """It draws from a source of its own, and so changes no other seed."""
    rng = random.Random(f"{seed} settings")
    if rng.random() < SHARE_OF_SEEDS:
        scenario.works = [
            work if work.common else replace(work, settings=rng.choice(SETTINGS), spot=True) for work in scenario.works
        ]


def governing(work, policy):
    """The profile that the work is to be held to."""
    profile, settings = policy.profiles[0], work.settings or {}
    limits = {
        key: own if (stated := getattr(profile.limits, key)) == getattr(Limits(), key) else min(own, stated)
        for key, own in settings.get("limits", {}).items()
    }
    return structs.replace(
        profile,
        limits=structs.replace(profile.limits, **limits),
        machines=structs.replace(profile.machines, **settings.get("machines", {})),
        idle_timeout_s=settings.get("idle_timeout", profile.idle_timeout_s),
    )
