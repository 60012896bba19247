"""Seeds whose jobs carry REBATCH_SETTINGS, which may tighten the deployed policy but not loosen what it states."""

import json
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
    if rng.random() >= SHARE_OF_SEEDS or scenario.works[0].tasks > 100:
        return
    scenario.works = [replace(work, settings=rng.choice(SETTINGS), spot=True) for work in scenario.works]
    scenario.policy, scenario.next_policy = (
        each and _stating(each) for each in (scenario.policy, scenario.next_policy)
    )


def _stating(policy):
    """What a policy states is read from its text, which the simulator's otherwise lack."""
    limits = {key: value for key in ("attempts_per_task", "retry_usd_per_run") if (value := _stated(policy, key))}
    return structs.replace(policy, text=json.dumps({"defaults": {"limits": limits}}))


def _stated(policy, key):
    value = getattr(policy.profiles[0].limits, key)
    return None if value == getattr(Limits(), key) else value


def governing(work, policy):
    """The profile that the work is to be held to."""
    profile, settings = policy.profiles[0], work.settings
    if not settings:
        return profile
    limits = {key: min(own, _stated(policy, key) or own) for key, own in settings.get("limits", {}).items()}
    idle_s = int(settings.get("idle_timeout", "0s").removesuffix("s"))
    return structs.replace(
        profile,
        limits=structs.replace(profile.limits, **limits),
        machines=structs.replace(profile.machines, **settings.get("machines", {})),
        idle_timeout_s=idle_s or profile.idle_timeout_s,
    )
