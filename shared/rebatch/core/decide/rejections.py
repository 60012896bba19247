"""What follows when Batch rejects a machine type. If rebatch chose it, the tasks get the next family for nothing."""

from rebatch.core.model.attempt import Attempt
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import Verdict
from rebatch.core.policy import Profile
from rebatch.core.sizing.alternatives import after_rejection


def replacement(run: Run, attempt: Attempt, verdict: Verdict, profile: Profile) -> Shape | None:
    """The shape on which the attempt's tasks try again, if the verdict rejects a machine that rebatch chose."""
    if not verdict.machine_rejected or _named_by_a_person(run, attempt, profile):
        return None
    return after_rejection(attempt.shape, profile, run.traits.picked_by_submit)


def _named_by_a_person(run: Run, attempt: Attempt, profile: Profile) -> bool:
    """In the job, a replay or the policy's steps. Once rebatch takes a job elsewhere, the choice is rebatch's."""
    shape = attempt.shape
    by_hand = [each.shape for each in run.attempts if each.retry.names_machine]
    if not run.traits.picked_by_submit:
        by_hand.append(run.attempt(1).shape)
    steps = (step for cause in profile.causes.values() for step in cause.steps)
    return any(step.machine_type == shape.machine_type for step in steps) or any(
        (each.machine_type, each.region, each.zones) == (shape.machine_type, shape.region, shape.zones)
        for each in by_hand
    )
