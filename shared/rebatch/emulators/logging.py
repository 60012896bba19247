"""Cloud Logging over gRPC: ListLogEntries and WriteLogEntries.

Filters take AND, OR, NOT, parentheses, lists such as `logName=("a" OR "b")`, and the operators =, !=, <, <=, >, >=, :,
=~ and !~, on logName, labels, resource, textPayload, severity and timestamp; and `jsonPayload:*`.

Gaps: no other field, no bare search terms and no functions in filters; no default limit of 24 hours; an entry can be
read at once, where Google's take some seconds to arrive; a page is never empty while more follow; no quota.
"""

import heapq
import operator
import threading
import time
from bisect import insort
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import grpc
import re2
from google.api_core.exceptions import InvalidArgument
from google.cloud.logging_v2 import types
from google.logging.type.log_severity_pb2 import LogSeverity  # type: ignore[import-untyped]
from google.protobuf.timestamp_pb2 import Timestamp

from rebatch.core.job.filters import COMPARISONS
from rebatch.emulators.wire import Faults, Method, RisingClock, grpc_handler

Entry: TypeAlias = Any
Test: TypeAlias = Callable[[Entry], bool]
Condition: TypeAlias = Callable[[Entry], bool | Test]
"""Given any entry of a stream: whether all of the stream matches, or none, or else a test for each of its entries."""

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 1000
MAX_FILTER_CHARACTERS = 20_000
INDEXED_LABEL = "job_uid"


class _Stored(NamedTuple):
    nanoseconds: int
    serial: int
    entry: Entry


Stream: TypeAlias = list[_Stored]
"""The entries that share a log and labels, such as one task's output, in order of time."""


class Logging:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.faults = Faults()
        self._now = RisingClock(clock)
        self._stored = 0
        self._streams_by_job: defaultdict[str, dict[object, Stream]] = defaultdict(dict)
        self._lock = threading.Lock()

    def write(self, project: str, log_id: str, labels: Mapping[str, str], text: str) -> None:
        """Write one line from this process, as Batch's agent would."""
        entry = types.LogEntry.pb()(log_name=f"projects/{project}/logs/{log_id}", labels=labels, text_payload=text)
        entry.resource.type = "batch.googleapis.com/Job"
        self._store(entry)

    def grpc_handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Method] = {
            "ListLogEntries": (types.ListLogEntriesRequest.pb(), self._list),
            "WriteLogEntries": (types.WriteLogEntriesRequest.pb(), self._write),
        }
        return grpc_handler("google.logging.v2.LoggingServiceV2", methods, self.faults)

    def _store(self, entry: Entry) -> None:
        with self._lock:
            entry.receive_timestamp.CopyFrom(self._now())
            if not entry.HasField("timestamp"):
                entry.timestamp.CopyFrom(entry.receive_timestamp)
            streams = self._streams_by_job[entry.labels.get(INDEXED_LABEL, "")]
            stream = streams.setdefault((entry.log_name, frozenset(entry.labels.items())), [])
            insort(stream, _Stored(entry.timestamp.ToNanoseconds(), self._stored, entry))
            self._stored += 1

    def _write(self, request: Any) -> Any:
        for given in request.entries:
            entry = types.LogEntry.pb()(log_name=request.log_name, resource=request.resource, labels=request.labels)
            entry.MergeFrom(given)
            self._store(entry)
        return types.WriteLogEntriesResponse.pb()()

    def _list(self, request: Any) -> Any:
        if request.order_by not in ("", "timestamp", "timestamp asc", "timestamp desc"):
            raise InvalidArgument(f"Entries cannot be ordered by {request.order_by!r}.")
        if not request.resource_names or not 0 <= request.page_size <= MAX_PAGE_SIZE:
            raise InvalidArgument(f"A request needs resource_names, and a page_size of at most {MAX_PAGE_SIZE}.")
        wanted = _Filter(request.filter)
        parents = tuple(f"{name}/logs/" for name in request.resource_names)
        descending = request.order_by.endswith("desc")
        with self._lock:
            # The token pins how many entries there were, so that new ones do not shift the pages.
            start, known = map(int, request.page_token.split(":")) if request.page_token else (0, self._stored)
            jobs = self._streams_by_job.values() if wanted.job is None else [self._streams_by_job[wanted.job]]
            matches = [
                _passing(stream[::-1] if descending else stream[:], test, known)
                for streams in jobs
                for stream in streams.values()
                if stream[0].entry.log_name.startswith(parents) and (test := wanted.condition(stream[0].entry))
            ]
        size = request.page_size or DEFAULT_PAGE_SIZE
        found = [stored.entry for stored in islice(heapq.merge(*matches, reverse=descending), start, start + size + 1)]
        token = f"{start + size}:{known}" if len(found) > size else ""
        return types.ListLogEntriesResponse.pb()(entries=found[:size], next_page_token=token)


def _passing(stream: Stream, test: bool | Test, known: int) -> Iterator[_Stored]:
    return (each for each in stream if each.serial < known and (isinstance(test, bool) or test(each.entry)))


_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re2.compile(rf"(?:[\w.*/-]|{_QUOTED})+|=~|!~|[<>!]=|\S")
_ESCAPE = re2.compile(r'\\(["\\])')
_TEXT_FIELDS = {"logName": "log_name", "textPayload": "text_payload", "resource.type": "resource.type"}


class _Filter:
    """Compiles a filter to `condition`. In Logging's language OR binds tighter than AND, and a space means AND.

    `job` is the job uid that every match must have, if the filter names one: only that job's entries are then read.
    """

    def __init__(self, text: str) -> None:
        if len(text) > MAX_FILTER_CHARACTERS:
            raise InvalidArgument(f"A filter may have at most {MAX_FILTER_CHARACTERS} characters.")
        self._tokens: deque[str] = deque(_TOKEN.findall(text))
        self._jobs: dict[Condition, str] = {}
        self.condition = self._all(self._comparison) if self._tokens else lambda entry: True
        if self._tokens:
            raise InvalidArgument(f"Unparseable filter: unexpected {self._tokens[0]!r}.")
        self.job = self._jobs.get(self.condition)

    def _take(self) -> str:
        if not self._tokens:
            raise InvalidArgument("Unparseable filter: it ends too soon.")
        return self._tokens.popleft()

    def _accept(self, token: str) -> bool:
        return bool(self._tokens and self._tokens[0] == token and self._take())

    def _all(self, leaf: Callable[[], Condition]) -> Condition:
        parts = [self._any(leaf)]
        while self._tokens and self._tokens[0] != ")":
            self._accept("AND")
            parts.append(self._any(leaf))
        condition = _combined(parts, all)
        if jobs := [self._jobs[part] for part in parts if part in self._jobs]:
            self._jobs[condition] = jobs[0]
        return condition

    def _any(self, leaf: Callable[[], Condition]) -> Condition:
        parts = [self._term(leaf)]
        while self._accept("OR"):
            parts.append(self._term(leaf))
        return _combined(parts, any)

    def _term(self, leaf: Callable[[], Condition]) -> Condition:
        if self._accept("NOT"):
            return _negated(self._term(leaf))
        if not self._accept("("):
            return leaf()
        condition = self._all(leaf)
        self._take()
        return condition

    def _comparison(self) -> Condition:
        field, sign = self._take().replace('"', ""), self._take()
        return self._term(lambda: self._value(field, sign))

    def _value(self, field: str, sign: str) -> Condition:
        token = self._take()
        if token in ('"', ")"):
            raise InvalidArgument(f"Unparseable filter: {field} is compared with {token!r}.")
        text = _ESCAPE.sub(r"\1", token[1:-1]) if token.startswith('"') else token
        try:
            read, parse = _field(field)
            holds = (lambda _: True) if (sign, token) == (":", "*") else _operator(sign, parse(text))
        except (ValueError, KeyError, re2.error):
            raise InvalidArgument(f"Unparseable filter, or one beyond the emulator: {field} {sign} {token}") from None

        def test(entry: Entry) -> bool:
            return (value := read(entry)) is not None and bool(holds(value))

        if (field, sign) == (f"labels.{INDEXED_LABEL}", "="):
            self._jobs[test] = text
        return test if field == "logName" or field.startswith("labels.") else lambda _: test


def _combined(parts: list[Condition], combine: Callable[[Iterable[bool]], bool]) -> Condition:
    """`combine` is `all` or `any`."""
    neutral = combine(())

    def condition(sample: Entry) -> bool | Test:
        tests = []
        for part in parts:
            result = part(sample)
            if not isinstance(result, bool):
                tests.append(result)
            elif result is not neutral:
                return result
        if len(tests) <= 1:
            return tests[0] if tests else neutral
        return lambda entry: combine(test(entry) for test in tests)

    return parts[0] if len(parts) == 1 else condition


def _negated(part: Condition) -> Condition:
    def condition(sample: Entry) -> bool | Test:
        result = part(sample)
        return not result if isinstance(result, bool) else lambda entry: not result(entry)

    return condition


def _field(name: str) -> tuple[Callable[[Entry], Any], Callable[[str], Any]]:
    """How to read a field from an entry, and how to read a filter's text as a value of that field."""
    match name.split("."):
        case ["timestamp"]:
            return lambda entry: entry.timestamp.ToNanoseconds(), _nanoseconds
        case ["severity"]:
            return operator.attrgetter("severity"), LogSeverity.Value
        case ["jsonPayload"]:
            return lambda entry: "" if entry.HasField("json_payload") else None, str
        case ["labels", key]:
            return lambda entry: entry.labels.get(key), str
        case ["resource", "labels", key]:
            return lambda entry: entry.resource.labels.get(key), str
    return operator.attrgetter(_TEXT_FIELDS[name]), str


def _nanoseconds(text: str) -> int:
    timestamp = Timestamp()
    timestamp.FromJsonString(text.replace("+0000", "Z"))  # The official client writes UTC without the colon.
    return timestamp.ToNanoseconds()


def _operator(sign: str, wanted: Any) -> Callable[[Any], Any]:
    if sign == ":":
        return lambda value: wanted.lower() in value.lower()
    if sign in ("=~", "!~"):
        pattern = re2.compile(wanted)
        return lru_cache(maxsize=4096)(lambda value: bool(pattern.search(value)) == (sign == "=~"))
    compare = COMPARISONS[sign]
    return lambda value: compare(value, wanted)
