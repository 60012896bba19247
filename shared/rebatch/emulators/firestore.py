"""Firestore over gRPC: Commit, BatchGetDocuments, RunQuery and RunAggregationQuery, in any named database.

It serves rebatch's ledger, and answers UNIMPLEMENTED to what that has no need of.

Gaps: no transactions, listeners, ListDocuments, collection groups or reads at a past time; no OR, !=, in, not-in or
null filter; no offset, cursor but `start_after`, orders in two directions, or range but on the first field of the
order; no comparing of NaN, bytes or maps; no average or count with a bound; no transform but Increment, and no
deleting of a field; no TTL. Like Google's emulator it serves a query whether or not an index was declared for it:
`faults.hook` sees every request, so a test can check that.
"""

import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import grpc
from google.api_core.exceptions import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    MethodNotImplemented,
    NotFound,
)
from google.cloud.firestore_v1 import types
from google.protobuf.timestamp_pb2 import Timestamp

from rebatch.emulators.firestore_query import Collection, Query, Row
from rebatch.emulators.firestore_values import (
    Document,
    Rank,
    Value,
    check_document,
    get_field,
    masked,
    new_document,
    new_value,
    set_field,
)
from rebatch.emulators.wire import Faults, Method, RisingClock, grpc_handler, implement_only

ENTRIES_PER_BILLED_READ = 1000


class Firestore:
    """`reads` and `writes` count documents by collection id, as Google bills them: even an empty query is a read."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.faults = Faults()
        self.reads: Counter[str] = Counter()
        self.writes: Counter[str] = Counter()
        self._now = RisingClock(clock)
        self._collections: defaultdict[str, Collection] = defaultdict(Collection)
        self._lock = threading.Lock()

    def grpc_handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Method] = {
            "Commit": (types.CommitRequest.pb(), self._commit),
            "BatchGetDocuments": (types.BatchGetDocumentsRequest.pb(), self._batch_get),
            "RunQuery": (types.RunQueryRequest.pb(), self._run_query),
            "RunAggregationQuery": (types.RunAggregationQueryRequest.pb(), self._run_aggregation),
        }
        return grpc_handler("google.firestore.v1.Firestore", methods, self.faults)

    def _commit(self, request: Any) -> Any:
        with self._lock:
            reply = types.CommitResponse.pb()(commit_time=self._now())
            staged: dict[str, Document | None] = {}
            for write in request.writes:
                name = write.delete or write.update.name
                before = staged[name] if name in staged else self._stored(name)
                _check_precondition(name, write.current_document, before)
                result = reply.write_results.add()
                staged[name] = None if write.delete else _updated(before, write, reply.commit_time, result)
            for name, document in staged.items():
                self._collections[_collection_of(name)].put(name, document)
                self.writes[name.split("/")[-2]] += 1
        return reply

    def _stored(self, name: str) -> Document | None:
        return self._collections[_collection_of(name)].documents.get(name)

    def _batch_get(self, request: Any) -> Iterator[Any]:
        implement_only(request, "database", "documents", "mask")
        with self._lock:
            found = {name: self._stored(name) for name in request.documents}
            self.reads.update(name.split("/")[-2] for name in found)
            now = self._now()
        reply = types.BatchGetDocumentsResponse.pb()
        for name, document in found.items():
            if document is None:
                yield reply(missing=name, read_time=now)
            elif request.HasField("mask"):
                yield reply(found=masked(document, request.mask.field_paths), read_time=now)
            else:
                yield reply(found=document, read_time=now)

    def _run_query(self, request: Any) -> Iterator[Any]:
        implement_only(request, "parent", "structured_query")
        query = request.structured_query
        rows, now = self._select(request.parent, query)
        paths = [field.field_path for field in query.select.fields]
        reply = types.RunQueryResponse.pb()
        for *_, document in rows:
            yield reply(document=masked(document, paths) if query.HasField("select") else document, read_time=now)
        if not rows:
            yield reply(read_time=now)

    def _run_aggregation(self, request: Any) -> Iterator[Any]:
        implement_only(request, "parent", "structured_aggregation_query")
        query = request.structured_aggregation_query
        summed = tuple(each.sum.field.field_path for each in query.aggregations if each.HasField("sum"))
        rows, now = self._select(request.parent, query.structured_query, summed)
        reply = types.RunAggregationQueryResponse.pb()(read_time=now)
        unnamed = (f"field_{number}" for number in range(1, len(query.aggregations) + 1))
        for each in query.aggregations:
            reply.result.aggregate_fields[each.alias or next(unnamed)].CopyFrom(_aggregate(each, rows, summed))
        yield reply

    def _select(self, parent: str, query: Any, summed: tuple[str, ...] | None = None) -> tuple[list[Row], Timestamp]:
        (source,) = query.from_
        implement_only(source, "collection_id")
        with self._lock:
            rows = self._collections[f"{parent}/{source.collection_id}"].select(Query(query, summed or ()))
            rows_per_read = 1 if summed is None else ENTRIES_PER_BILLED_READ
            self.reads[source.collection_id] += max(1, math.ceil(len(rows) / rows_per_read))
            return rows, self._now()


def _collection_of(name: str) -> str:
    path = name.split("/")[5:]
    if not path or len(path) % 2 or {"", ".", ".."}.intersection(path):
        raise InvalidArgument(f"{name!r} is not a document's name.")
    return name.rpartition("/")[0]


def _check_precondition(name: str, condition: Any, document: Document | None) -> None:
    match condition.WhichOneof("condition_type"):
        case "exists" if condition.exists and document is None:
            raise NotFound(f"No document to update: {name}")
        case "exists" if not condition.exists and document is not None:
            raise AlreadyExists(f"Document already exists: {name}")
        case "update_time" if document is None or document.update_time != condition.update_time:
            raise FailedPrecondition(f"The stored version of {name} does not match the required base version.")


def _updated(before: Document | None, write: Any, now: Timestamp, result: Any) -> Document:
    """The document after a write, whose `result` is filled in. A write that changes nothing keeps the update time."""
    after = new_document(name=write.update.name, create_time=now)
    if before is not None:
        after.CopyFrom(before)
    if write.HasField("update_mask"):
        for path in write.update_mask.field_paths:
            if (value := get_field(write.update, path)) is None:
                raise MethodNotImplemented("The emulator does not delete a field.")
            set_field(after, path, value)
    else:
        after.ClearField("fields")
        after.MergeFrom(write.update)
    for transform in write.update_transforms:
        implement_only(transform, "field_path", "increment")
        value = _number_value(_number(get_field(after, transform.field_path)) + _number(transform.increment))
        set_field(after, transform.field_path, value)
        result.transform_results.append(value)
    check_document(after)
    if after != before:
        after.update_time.CopyFrom(now)
    result.update_time.CopyFrom(after.update_time)
    return new_document.FromString(after.SerializeToString())  # Sheds the memory of the values that were replaced.


def _aggregate(aggregation: Any, rows: list[Row], summed: tuple[str, ...]) -> Value:
    implement_only(aggregation, "alias", "count", "sum")
    implement_only(aggregation.count)
    if aggregation.HasField("count"):
        return _number_value(len(rows))
    column = summed.index(aggregation.sum.field.field_path) - len(summed) - 1
    return _number_value(sum(row[column][1] for row in rows if row[column][0] is Rank.NUMBER))


def _number(value: Value | None) -> float:
    """What is absent or not a number counts as 0."""
    if value is None:
        return 0
    number: float = value.double_value if value.HasField("double_value") else value.integer_value
    return number


def _number_value(number: float) -> Value:
    return new_value(integer_value=number) if isinstance(number, int) else new_value(double_value=number)
