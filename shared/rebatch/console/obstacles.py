"""The different things that have stopped a run's tasks, so that no page lets one stand for all."""

from collections import defaultdict
from typing import NamedTuple

from rebatch.core.model.cohort import Cohort, State
from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Cause


class Obstacle(NamedTuple):
    """An error on which tasks were given up, or a hold."""

    cause: Cause | None
    words: str
    indices: Indices


def obstacles(run: Run, state: State, cause: Cause | None = None) -> list[Obstacle]:
    """Those of the tasks in this state, the commonest first. Only failed and held tasks have any."""
    if state not in (State.FAILED, State.HELD):
        return []
    tasks = defaultdict[tuple[Cause | None, str], Indices](Indices)
    for cohort in run.cohorts:
        if cohort.state is state and cause in (None, cohort.cause):
            tasks[_what_stopped(cohort)] |= cohort.indices
    found = (Obstacle(*what, indices) for what, indices in tasks.items())
    return sorted(found, key=lambda each: (-len(each.indices), each.indices.min()))


def _what_stopped(cohort: Cohort) -> tuple[Cause | None, str]:
    if cohort.state is State.HELD:
        return None, str(cohort.hold)
    return (cohort.verdict.cause, cohort.verdict.evidence) if cohort.verdict else (None, cohort.reason)
