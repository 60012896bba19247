"""Shapes and profiles, in few words."""

from rebatch.core.model.shape import Disk, Shape
from rebatch.core.model.verdict import Cause
from rebatch.core.policy import Limits, Machines, Profile
from rebatch.core.policy.keys import CausePolicy

GIB = 1024


def shape(machine_type="", cpus=2, gib=4, **fields):
    request = {"cpu_milli": int(cpus * 1000), "memory_mib": int(gib * GIB)}
    return Shape(machine_type=machine_type, **{"region": "us-central1", **request, **fields})


def ssd(count):
    return (Disk("scratch", "local-ssd", 375 * count),)


def profile(*, limit_gib=512, factor=2, steps=(), **machines):
    policy = CausePolicy(retries=5, factor=factor, on_demand_after=2, steps=tuple(steps))
    return Profile(
        machines=Machines(**machines), limits=Limits(memory_mib=limit_gib * GIB), causes=dict.fromkeys(Cause, policy)
    )
