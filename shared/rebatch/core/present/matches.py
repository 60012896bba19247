"""The tasks of a run that a search by name finds. Field names of views are public, as the keys of the CLI's JSON."""

from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from rebatch.core.model.cohort import State
from rebatch.core.model.indices import Indices, format_indices
from rebatch.core.model.names import TaskNames, folded
from rebatch.core.model.run import Run
from rebatch.core.present.views import BY_URGENCY

MOST_NAMED = 100


class MatchedTask(Struct, frozen=True):
    index: int
    name: str
    state: State


class MatchView(Struct, frozen=True, kw_only=True):
    indices: str
    count: int
    task_counts: dict[State, int]
    tasks: list[MatchedTask]
    """At most MOST_NAMED: first those whose whole name was given, and then those that need a person."""


class Match(NamedTuple):
    run: Run
    view: MatchView


def match_of(run: Run, names: TaskNames, text: str) -> Match:
    found, wanted = names.containing(text) & run.all_tasks, folded(text)
    exact = Indices(index for index in found if folded(names.in_order[index]) == wanted)
    by_state = {state: found & run.in_state(state) for state in BY_URGENCY}
    in_order = (
        MatchedTask(index, names.in_order[index], state)
        for part in (exact, found - exact)
        for state, tasks in by_state.items()
        for index in part & tasks
    )
    view = MatchView(
        indices=format_indices(found),
        count=len(found),
        task_counts={state: len(by_state[state]) for state in State},
        tasks=list(islice(in_order, MOST_NAMED)),
    )
    return Match(run, view)
