"""Which tasks go back to Nextflow, because they have started and their work directory cannot be emptied."""

from msgspec.structs import replace

from rebatch.core.model import transitions
from rebatch.core.model.attempt import AttemptState
from rebatch.core.model.indices import NONE, Indices, union
from rebatch.core.model.reasons import Abandonment
from rebatch.core.model.run import Run


def to_hand_back(run: Run) -> Indices:
    """Of the tasks that wait for a retry. One that the job asked Batch for is still owed, as Batch would make it."""
    if not run.traits.why_starts_only_once:
        return NONE
    return union(each.indices for each in run.waiting if each.times_run and not each.retry.asked_by_job)


def with_obstacle(run: Run, why: str) -> Run:
    """For a run that an earlier release began. The jobs that were planned without knowing this are planned again."""
    if run.traits.why_starts_only_once:
        return run
    run = replace(run.draft(), traits=replace(run.traits, why_starts_only_once=why))
    for attempt in run.attempts:
        if attempt.state in (AttemptState.PLANNED, AttemptState.CLAIMED):
            transitions.abandon(attempt, Abandonment.UNWANTED)
    return run
