"""Firestore's queries. As in the real service each is a walk along a sorted index, so it costs what it returns.

The first query of a shape builds its index, and every later write keeps that index up to date.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, product
from typing import Any, NamedTuple, TypeAlias

from google.api_core.exceptions import MethodNotImplemented
from google.cloud.firestore_v1.types import StructuredQuery

from rebatch.emulators.firestore_values import NAME, Document, Key, Rank, key_at, sort_key
from rebatch.emulators.wire import implement_only

Operator = StructuredQuery.FieldFilter.Operator

Row: TypeAlias = tuple[Any, ...]
"""An index entry: the keys that order it, then those of the summed fields, then the document."""


class Match(NamedTuple):
    path: str
    in_array: bool = False


class Range(NamedTuple):
    """From `low` up to but not including `high`."""

    path: str
    low: Key
    high: Key


class Shape(NamedTuple):
    """What the queries that one index serves have in common."""

    matches: tuple[Match, ...]
    columns: tuple[str, ...]
    """The paths of a row's keys."""


class Query:
    """A StructuredQuery, parsed.

    For an aggregation, `summed` names the fields to add up, if any: only documents that have them all are selected.
    """

    def __init__(self, message: Any, summed: tuple[str, ...] = ()) -> None:
        implement_only(message, "select", "from_", "where", "order_by", "start_at", "limit")
        self._limit = message.limit.value if message.HasField("limit") else None
        self._after = tuple(map(sort_key, message.start_at.values))
        self._wanted: list[tuple[Match, set[Key]]] = []
        self._ranges: list[Range] = []
        if message.HasField("where"):
            self._add_filter(message.where)
        # Firestore goes on, in the last direction given, by the field with a range and then by name.
        ranged = [limits.path for limits in self._ranges]
        order = list(dict.fromkeys([*(by.field.field_path for by in message.order_by), *ranged, NAME]))
        downwards = {by.direction == StructuredQuery.Direction.DESCENDING for by in message.order_by}
        if len(downwards) > 1 or set(ranged) - {order[0]} or message.start_at.before:
            raise MethodNotImplemented("The emulator walks one way, within a range of one field, from after a cursor.")
        self._descending = any(downwards)
        self.shape = Shape(tuple(match for match, _ in self._wanted), (*order, *summed))

    def _add_filter(self, where: Any) -> None:
        if where.composite_filter.op == StructuredQuery.CompositeFilter.Operator.AND:
            for part in where.composite_filter.filters:
                self._add_filter(part)
        elif where.HasField("field_filter"):
            test = where.field_filter
            self._add_comparison(test.field.field_path, Operator(test.op), sort_key(test.value))
        else:
            raise MethodNotImplemented(f"The emulator does not know this filter: {where}")

    def _add_comparison(self, path: str, operator: Operator, key: Key) -> None:
        rank, content = key
        first_of_type, just_after, past_type = (rank,), (*key, 0), (rank + 1,)
        match operator:
            case Operator.EQUAL | Operator.ARRAY_CONTAINS:
                self._wanted.append((Match(path, in_array=operator == Operator.ARRAY_CONTAINS), {key}))
            case Operator.ARRAY_CONTAINS_ANY:
                self._wanted.append((Match(path, in_array=True), set(content)))
            case Operator.LESS_THAN:
                self._ranges.append(Range(path, first_of_type, key))
            case Operator.LESS_THAN_OR_EQUAL:
                self._ranges.append(Range(path, first_of_type, just_after))
            case Operator.GREATER_THAN:
                self._ranges.append(Range(path, just_after, past_type))
            case Operator.GREATER_THAN_OR_EQUAL:
                self._ranges.append(Range(path, key, past_type))
            case _:
                raise MethodNotImplemented(f"The emulator does not know the operator {operator.name}.")

    def select(self, groups: dict[Key, list[Row]]) -> list[Row]:
        keys = product(*(keys for _, keys in self._wanted))
        walks = [self._walk(groups[key]) for key in keys if key in groups]
        if len(walks) == 1:
            return walks[0]
        once = {id(row[-1]): row for row in chain.from_iterable(walks)}  # an array may hold several of the values
        return sorted(once.values(), reverse=self._descending)[: self._limit]

    def _walk(self, rows: list[Row]) -> list[Row]:
        start, stop = 0, len(rows)
        for _, low, high in self._ranges:
            start, stop = bisect_left(rows, (low,), start, stop), bisect_left(rows, (high,), start, stop)
        if self._after and self._descending:
            stop = bisect_left(rows, self._after, start, stop)
        elif self._after:
            start = bisect_right(rows, self._after, start, stop, key=lambda row: row[: len(self._after)])
        count = stop - start if self._limit is None else min(stop - start, self._limit)
        return rows[stop - count : stop][::-1] if self._descending else rows[start : start + count]


class _Index:
    """Sorted rows, grouped by the values of the fields that a shape matches exactly."""

    def __init__(self, shape: Shape, documents: dict[str, Document]) -> None:
        self._shape = shape
        self._entries = {name: list(self._entries_of(document)) for name, document in documents.items()}
        self.groups: defaultdict[Key, list[Row]] = defaultdict(list)
        for group, row in chain.from_iterable(self._entries.values()):
            self.groups[group].append(row)
        for rows in self.groups.values():
            rows.sort()

    def put(self, name: str, document: Document | None) -> None:
        for group, row in self._entries.pop(name, ()):
            rows = self.groups[group]
            del rows[bisect_left(rows, row)]
        if document is not None:
            self._entries[name] = list(self._entries_of(document))
            for group, row in self._entries[name]:
                insort(self.groups[group], row)

    def _entries_of(self, document: Document) -> Iterator[tuple[Key, Row]]:
        keys = [key_at(document, path) for path in self._shape.columns]
        if None not in keys:
            for group in product(*(_matching_keys(document, match) for match in self._shape.matches)):
                yield group, (*keys, document)


def _matching_keys(document: Document, match: Match) -> set[Key]:
    if (key := key_at(document, match.path)) is None:
        return set()
    if match.in_array:
        return set(key[1]) if key[0] == Rank.ARRAY else set()
    return {key}


class Collection:
    """Documents by full name. A stored document is never changed, only replaced."""

    def __init__(self) -> None:
        self.documents: dict[str, Document] = {}
        self._indexes: dict[Shape, _Index] = {}

    def put(self, name: str, document: Document | None) -> None:
        for index in self._indexes.values():
            index.put(name, document)
        if document is None:
            self.documents.pop(name, None)
        else:
            self.documents[name] = document

    def select(self, query: Query) -> list[Row]:
        if query.shape not in self._indexes:
            self._indexes[query.shape] = _Index(query.shape, self.documents)
        return query.select(self._indexes[query.shape].groups)
