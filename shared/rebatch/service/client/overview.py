"""The state of a whole deployment, from a bounded number of calls that read only the runs to be shown."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from rebatch.cloud.lists import Page, Recovered, StateCounts
from rebatch.cloud.records import Heartbeat, Pause, Tally
from rebatch.core.model.cohort import State
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Cause
from rebatch.core.present.search import Search
from rebatch.service.deployment import Deployment

GROUPS = 8
"""How many failure groups are shown in full, unless more have runs that were given up."""
MOST_GROUPS_SHOWN = 30
MOST_GROUPS_COUNTED = 200
EXAMPLE_RUNS = 3
STUCK_RUNS = 3
HELD_RUNS = 4
NEWEST_RUNS = 10
PAGE_RUNS = 50
_CALLS_AT_ONCE = 12


class Group(NamedTuple):
    """The failures of one workload with one cause."""

    cause: Cause
    workload: str
    failures: int
    """Of tasks, whether or not a retry has made them good."""
    failed_runs: int = 0
    """That were given up, and have not been replayed."""
    examples: Sequence[Run] = ()
    """The newest of those; or if there are none, of the runs that met the cause."""


class Overview(NamedTuple):
    counts: dict[State, int]
    """Every open run, however quiet; of the ended ones, those with news in the period."""
    groups: list[Group]
    """Those with runs that were given up come first."""
    smaller_groups: list[Group]
    """They have no examples."""
    tallies: list[Tally]
    recovered: Recovered
    held: list[Run]
    stuck: list[Run]
    """Runs on which the functions keep failing."""
    pauses: list[Pause]
    heartbeat: Heartbeat | None
    newest: list[Run]


class Listing(NamedTuple):
    page: Page
    counts: StateCounts
    """What the search would find with each state in place of its own."""
    pauses: list[Pause]


def overview(deployment: Deployment, since: float) -> Overview:
    lists, records = deployment.lists, deployment.records
    heartbeat = records.heartbeat()  # alone, so that an outage costs one call
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        counts = pool.map(lists.count, [Search(state=state, since=since if state.ended else None) for state in State])
        recovered, pauses = pool.submit(lists.recovered, since), pool.submit(records.pauses)
        held = pool.submit(lists.page, Search(state=State.HELD), HELD_RUNS)
        newest = pool.submit(lists.page, Search(), NEWEST_RUNS)
        stuck = pool.submit(lists.stuck, STUCK_RUNS)
        tallies = records.tallies(since)
        by_state, groups = dict(zip(State, counts, strict=True)), _grouped(tallies)
        if by_state[State.FAILED]:
            groups[:MOST_GROUPS_COUNTED] = pool.map(partial(_counted, deployment, since), groups[:MOST_GROUPS_COUNTED])
            groups.sort(key=lambda group: -group.failed_runs)
        in_full = min(max(sum(bool(group.failed_runs) for group in groups), GROUPS), MOST_GROUPS_SHOWN)
        shown = pool.map(partial(_with_examples, deployment, since), groups[:in_full])
    return Overview(
        counts=by_state,
        groups=sorted(shown, key=lambda group: (-group.failed_runs, -group.failures)),
        smaller_groups=groups[in_full:],
        tallies=tallies,
        recovered=recovered.result(),
        held=held.result().runs,
        stuck=stuck.result(),
        pauses=pauses.result(),
        heartbeat=heartbeat,
        newest=newest.result().runs,
    )


def listing(deployment: Deployment, search: Search, after: str) -> Listing:
    page = deployment.lists.page(search, PAGE_RUNS, after)
    return Listing(page, _count_by_state(deployment, replace(search, state=None)), deployment.records.pauses())


def _count_by_state(deployment: Deployment, search: Search) -> StateCounts:
    if len(search.labels) > 1:
        return deployment.lists.count_by_reading(search)
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        total, *counts = pool.map(deployment.lists.count, [replace(search, state=state) for state in (None, *State)])
    return StateCounts(dict(zip(State, counts, strict=True)), total)


def _grouped(tallies: list[Tally]) -> list[Group]:
    """The largest first, but each cause's largest before any second: routine preemptions must not crowd out a bug."""
    failures = Counter[tuple[Cause, str]]()
    for tally in tallies:
        failures[tally.cause, tally.workload] += tally.tasks
    groups = [Group(cause, workload, count) for (cause, workload), count in failures.most_common()]
    largest_of = {group.cause: group for group in reversed(groups)}
    return sorted(groups, key=lambda group: group is not largest_of[group.cause])


def _given_up(group: Group, since: float) -> Search:
    return Search(state=State.FAILED, cause=group.cause, workload=group.workload, since=since)


def _counted(deployment: Deployment, since: float, group: Group) -> Group:
    return group._replace(failed_runs=deployment.lists.count(_given_up(group, since)))


def _with_examples(deployment: Deployment, since: float, group: Group) -> Group:
    search = _given_up(group, since) if group.failed_runs else replace(_given_up(group, since), state=None, met=True)
    return group._replace(examples=deployment.lists.page(search, EXAMPLE_RUNS).runs)
