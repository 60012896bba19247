"""What people read of the ledger: pages of runs, and counts that read no run at all."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from rebatch.cloud.database import Database, fetch, newest_first
from rebatch.cloud.errors import NewerFormat
from rebatch.cloud.ledger_format import from_document, timestamp
from rebatch.core.errors import BadInput
from rebatch.core.model.cohort import State
from rebatch.core.model.run import Run
from rebatch.core.present.search import RETRIED, Search

MOST_SCANNED = 2000
"""For what no index can answer, a field or two of this many runs are read."""

_READ_FOR_LABELS = 500
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class Page(NamedTuple):
    runs: list[Run]
    next: str
    """The cursor for the page after this one, or "" at the end. A page may be short before the end."""


class Place(NamedTuple):
    """Where a run stands in a list."""

    run: str
    matches: bool
    """False if it lacks one of the search's labels, of which the query can ask for only one."""
    next: str
    """The cursor for the runs after it, or "" if there are none."""


class StateCounts(NamedTuple):
    of: dict[State, int]
    total: int
    """With the runs that have been continued, which count as neither failed nor cancelled."""
    complete: bool = True
    """If not, each count is a lower bound."""


class Recovered(NamedTuple):
    runs: int
    """That were retried."""
    tasks: int
    """That failed, and then succeeded."""
    retry_usd: float


class Lists:
    def __init__(self, database: Database) -> None:
        self._db = database

    def page(self, search: Search, limit: int, after: str = "") -> Page:
        """The runs with the latest news first. Those that a later release wrote are passed over."""
        to_read = limit if len(search.labels) < 2 else max(limit, _READ_FOR_LABELS)
        query = newest_first(self._narrowest(search), "__name__").limit(to_read)
        found = fetch(query.start_after(_position(after)) if after else query)
        kept = [each for each in found if not search.labels or search.covers(each.get("labels"))]
        last = kept[limit - 1] if len(kept) > limit else found[-1] if len(found) == to_read else None
        return Page(_readable(kept[:limit]), _cursor(last) if last else "")

    def pages(self, search: Search, size: int) -> Iterator[list[Run]]:
        """Every run that matches. One that has news meanwhile moves to the front, so it comes, or comes again, last."""
        first = self.page(search, size)
        yield from self._from(first, search, size)
        if first.next and first.runs:
            news = replace(search, since=first.runs[0].changed_at)
            yield from self._from(self.page(news, size), news, size)

    def places(self, search: Search, size: int, after: str = "") -> Iterator[list[Place]]:
        """The list's order, so many at a time, without reading any run's body."""
        query = newest_first(self._narrowest(search), "__name__").select(["changed_at", "labels"]).limit(size + 1)
        while found := fetch(query.start_after(_position(after)) if after else query):
            places = [
                Place(each.id, search.covers(each.get("labels")), "" if each is found[-1] else _cursor(each))
                for each in found[:size]
            ]
            yield places
            if not (after := places[-1].next):
                return

    def runs(self, ids: Sequence[str]) -> list[Run]:
        """In that order, without those that are gone or that a later release wrote."""
        found = {run.id: run for run in _readable(self._db.documents("runs", ids))} if ids else {}
        return [found[run_id] for run_id in ids if run_id in found]

    def count(self, search: Search) -> int:
        """Exact with one label or none; with more, it counts by the rarest alone."""
        return _count(self._narrowest(search))

    def count_by_reading(self, search: Search) -> StateCounts:
        """For several labels, which no index can count. It reads those of the newest runs that have the rarest."""
        found = fetch(self._narrowest(search).select(["labels", "state"]).limit(MOST_SCANNED))
        counts = Counter(each.get("state") for each in found if search.covers(each.get("labels")))
        by_state = {state: counts[state.value] for state in State}
        return StateCounts(by_state, counts.total(), complete=len(found) < MOST_SCANNED)

    def named_like(self, text: str, limit: int) -> list[Run]:
        """Runs whose first job's id begins with the text; of the newest, also those with it anywhere in either id."""
        begun = self._db.where("runs", ("job", ">=", text), ("job", "<", f"{text}\uffff")).order_by("job")
        found = {each.id: each for each in fetch(begun.limit(limit))}
        newest = fetch(self._query(Search(), []).select(["job"]).limit(MOST_SCANNED))
        holding = [each.id for each in newest if text in each.get("job") or text in each.id]
        if unread := [run_id for run_id in holding[:limit] if run_id not in found]:
            found |= {each.id: each for each in self._db.documents("runs", unread)}
        return sorted(_readable(found.values()), key=lambda run: -run.changed_at)[:limit]

    def stuck(self, limit: int) -> list[Run]:
        """The runs with a lasting fault, the oldest fault first."""
        query = self._db.where("runs", ("stuck_since", ">", _EPOCH)).order_by("stuck_since")
        return [from_document(found.to_dict()) for found in fetch(query.limit(limit))]

    def recovered(self, since: float) -> Recovered:
        query = self._query(Search(since=since), [RETRIED])
        totals = fetch(query.count("runs").sum("recovered", "tasks").sum("retry_usd", "usd"))[0]
        by_name = {total.alias: total.value for total in totals}
        return Recovered(int(by_name["runs"]), int(by_name["tasks"]), float(by_name["usd"]))

    def _from(self, page: Page, search: Search, size: int) -> Iterator[list[Run]]:
        yield page.runs
        while page.next:
            page = self.page(search, size, page.next)
            yield page.runs

    def _narrowest(self, search: Search) -> Any:
        """The query by the search's rarest label."""
        if len(search.labels) < 2:
            return self._query(search, search.facets(min(search.labels.items(), default=None)))
        return min((self._query(search, search.facets(label)) for label in search.labels.items()), key=_count)

    def _query(self, search: Search, facets: list[str]) -> Any:
        conditions = (
            ("state", "==", search.state and search.state.value),
            ("workload", "==", search.workload),
            ("facets", "array_contains", facets[0]) if len(facets) == 1 else ("facets", "array_contains_any", facets),
            ("changed_at", ">=", timestamp(search.since)),
        )
        return newest_first(self._db.where("runs", *(each for each in conditions if each[2])), "changed_at")


def _count(query: Any) -> int:
    return int(fetch(query.count())[0][0].value)


def _readable(documents: Iterable[Any]) -> list[Run]:
    runs = []
    for document in documents:
        with suppress(NewerFormat):
            runs.append(from_document(document.to_dict()))
    return runs


def _cursor(document: Any) -> str:
    return f"{(document.get('changed_at') - _EPOCH) // _MICROSECOND}.{document.id}"


def _position(cursor: str) -> dict[str, object]:
    match = re.fullmatch(r"([0-9]{1,17})\.([A-Za-z0-9][\w-]*)", cursor, re.ASCII)
    if not match:
        raise BadInput("that is not a page of this list: start again from the first")
    return {"changed_at": _EPOCH + int(match[1]) * _MICROSECOND, "__name__": match[2]}
