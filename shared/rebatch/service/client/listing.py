"""Lists of runs that take more than one query: a full page, the runs that have a task, and totals by label."""

from collections.abc import Iterator
from typing import NamedTuple

from rebatch.cloud.lists import MOST_SCANNED, Page, Place
from rebatch.core.model.names import NO_NAMES, TaskNames
from rebatch.core.model.run import Run
from rebatch.core.present.groups import CostGroup, cost_groups
from rebatch.core.present.matches import Match, match_of
from rebatch.core.present.search import Search
from rebatch.service.deployment import Deployment

MOST_NAMES = 2_000_000
"""A search for a task stops once it has been through this many names, or through MOST_SCANNED runs."""

_RUNS_AT_ONCE = 100


class Found(NamedTuple):
    matches: list[Match]
    next: str
    """The cursor from which to go on, or "" once every run has been searched."""
    searched: int
    """How many runs."""
    stopped_short: bool = False
    """It has read as much as one search may, and the page is not full. Older runs may match too."""


def full_page(deployment: Deployment, search: Search, limit: int, after: str = "") -> Page:
    """A search by several labels comes in short pages, which are joined here."""
    runs: list[Run] = []
    size = limit
    while True:
        page = deployment.lists.page(search, size, after)
        if len(runs) + len(page.runs) > limit:  # a cursor cannot point into a page, so read a shorter one
            size = limit - len(runs)
            continue
        runs, after = runs + page.runs, page.next
        if len(runs) == limit or not after:
            return Page(runs, after)


def find_tasks(deployment: Deployment, text: str, search: Search, limit: int, after: str = "") -> Found:
    """A page of the search's runs that have a task with this text in its name. Raises BadInput.

    No index finds part of a name, so this reads the names of the runs with the latest news, and then those that match.
    """
    matched: dict[str, TaskNames] = {}
    searched = names_read = 0
    cursor = ""
    for place, names in _with_names(deployment, search, after):
        searched, names_read, cursor = searched + 1, names_read + len(names.in_order), place.next
        if names.containing(text):
            matched[place.run] = names
        if len(matched) == limit or searched >= MOST_SCANNED or names_read >= MOST_NAMES:
            break
    matches = [match_of(run, matched[run.id], text) for run in deployment.lists.runs(list(matched))]
    return Found(matches, cursor, searched, stopped_short=bool(cursor) and len(matched) < limit)


def group_runs(deployment: Deployment, label: str, search: Search, task: str | None = None) -> list[CostGroup]:
    """What all the search's runs cost, by their value of the label. With `task`, only those that have such a task."""

    def runs() -> Iterator[Run]:
        for page in deployment.lists.pages(search, _RUNS_AT_ONCE):
            if task:
                named = deployment.records.names_of([run.id for run in page])
                yield from (run for run, names in zip(page, named, strict=True) if names and names.containing(task))
            else:
                yield from page

    return cost_groups(runs(), label, deployment.clock())


def _with_names(deployment: Deployment, search: Search, after: str) -> Iterator[tuple[Place, TaskNames]]:
    """Each run that the query passes, with its tasks' names if it matches the search."""
    for places in deployment.lists.places(search, _RUNS_AT_ONCE, after):
        named = deployment.records.names_of([place.run for place in places if place.matches])
        yield from ((place, (next(named) if place.matches else None) or NO_NAMES) for place in places)
