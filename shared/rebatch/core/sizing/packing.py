"""A retry of a few tasks of a packed array must not rent, or be priced as a share of, a VM sized for many."""

from contextlib import suppress

from msgspec.structs import replace

from rebatch.core.model.cohort import Cohort
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.policy import Profile
from rebatch.core.sizing.fit import requesting_its_vm_share, resize
from rebatch.core.sizing.picking import NoFit
from rebatch.core.sizing.spot import within_spot_rule


def packed_for(run: Run, profile: Profile, cohort: Cohort, at_once: int) -> Shape:
    """The cohort's shape for a job that runs this many tasks at once. A machine that a person named stays.

    Every job's shape is last changed here, so this is where its price decides whether it may stay off Spot.
    """
    return within_spot_rule(_repacked(run, profile, cohort, at_once), profile)


def _repacked(run: Run, profile: Profile, cohort: Cohort, at_once: int) -> Shape:
    shape = cohort.shape
    if at_once >= shape.tasks_per_vm:
        return shape
    steps = (step for cause in profile.causes.values() for step in cause.steps)
    named = {run.attempt(1).shape.machine_type, *(step.machine_type for step in steps)}
    if not (shape.template or cohort.retry.names_machine or shape.machine_type in named):
        with suppress(NoFit):
            smaller = resize(replace(requesting_its_vm_share(shape), tasks_per_vm=at_once), profile, lowered=True)
            return replace(smaller, cpu_milli=shape.cpu_milli, memory_mib=shape.memory_mib)
    return replace(shape, tasks_per_vm=at_once)
