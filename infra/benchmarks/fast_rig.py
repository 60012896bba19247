"""A rig for thousands of runs and months of waiting, where only what Batch ran is measured.

The service's handlers run in this process. Its ledger, messages and specs are kept in memory, since Google's clients
take far longer over a call than rebatch takes to decide.
"""

import heapq
import itertools
import math
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from google.api_core.exceptions import NotFound

from infra.benchmarks.rig import DAY, MINUTE, Rig
from rebatch.cloud.batch import Batch, from_json, to_json
from rebatch.cloud.errors import Conflict
from rebatch.cloud.ledger import Entry, Ledger
from rebatch.cloud.ledger_format import from_document, to_document
from rebatch.cloud.records import Records
from rebatch.cloud.settings import Topic
from rebatch.cloud.storage import Storage, decode_spec, encode_spec
from rebatch.cloud.topics import Topics
from rebatch.core.job.view import Job
from rebatch.core.model.job import JobName
from rebatch.core.model.shared_stats import Stat
from rebatch.core.protocol.hints import Message, run_hint
from rebatch.emulators.stack import PROJECT, REGION
from rebatch.service.handlers.event import on_event
from rebatch.service.handlers.resubmit import resubmit

IDLE_LOOKS = 3
"""Once so many looks in a row have changed nothing, a sweep leaves the runs that stand likewise to the next one."""


class Standing(NamedTuple):
    state: str
    attempts: int
    live_attempts: int


class MemoryLedger(Ledger, Records):
    def __init__(self) -> None:
        self.standing: dict[str, Standing] = {}
        self.checks = defaultdict[Standing, dict[str, float]](dict)
        """When each open run is next due."""
        self._documents: dict[str, tuple[dict[str, Any], int]] = {}
        self._stats: dict[tuple[str, str], Stat] = {}
        self._series = defaultdict[str, list[Stat]](list)

    def get(self, run_id: str) -> Entry | None:
        document, version = self._documents.get(run_id, (None, None))
        return Entry(from_document(document), version) if document else None

    def commit(self, entry: Entry, stats: Iterable[Stat] = (), receipt: object = None) -> Entry:
        run = entry.run
        self._add(stats)
        if run.id in self.standing:
            self.checks[self.standing[run.id]].pop(run.id, None)
        self.standing[run.id] = Standing(run.state.value, len(run.attempts), len(run.live_attempts))
        if run.check_at is not None:
            self.checks[self.standing[run.id]][run.id] = run.check_at
        self._documents[run.id] = to_document(run), (version := (entry.version or 0) + 1)
        return Entry(run, version)

    def put_stat(self, stat: Stat) -> None:
        self._add([stat])

    def _add(self, stats: Iterable[Stat]) -> None:
        new = {(stat.series, stat.key): stat for stat in stats}
        if any(stat.once and key in self._stats for key, stat in new.items()):
            raise Conflict("a stat that may be written only once exists")
        for key, stat in new.items():
            if key in self._stats:
                self._series[stat.series].remove(self._stats[key])
            insort(self._series[stat.series], stat, key=attrgetter("at"))
        self._stats |= new

    def stats(self, series: str, limit: int) -> list[Stat]:
        return self._series[series][: -limit - 1 : -1]

    def tally(self, *counts: object) -> None:
        """Only the console reads these."""

    def _get(self, collection: str, ids: Sequence[str], kind: type) -> list[Any]:
        """Nobody pauses anything here, or sends any other command."""
        return []


class MemoryTopics(Topics):
    def __init__(self) -> None:
        self.waiting: dict[tuple[object, ...], tuple[Topic, Message]] = {}

    def publish(self, topic: Topic, messages: Sequence[Message]) -> list[str]:
        """Of the messages of one kind that wait about one job or run, only the last is kept."""
        for message in messages if topic in ("events", "resubmit") else ():
            self.waiting[topic, *map(message.attributes.get, ("run", "JobUID", "Type"))] = topic, message
        return []


class MemorySpecs(Storage):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig.settings)
        self._specs: dict[str, bytes] = {}

    def put_spec(self, run_id: str, job: Job) -> None:
        self._specs.setdefault(run_id, encode_spec(job))

    def spec(self, run_id: str) -> Job | None:
        return decode_spec(self._specs[run_id]) if run_id in self._specs else None


class DirectBatch(Batch):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig.settings)
        self._emulator = rig.batch

    def get(self, name: JobName) -> Job | None:
        with suppress(NotFound):
            return Job(to_json(self._emulator.job(name.path(PROJECT))))
        return None

    def create(self, name: JobName, job: Job, request_id: str) -> Job:
        return Job(to_json(self._emulator.create(self._parent(name.region), name.id, from_json(job.json), request_id)))


class FastRig(Rig):
    def __init__(self, policy: str = "", *, regions: str = REGION, supervised: bool = True) -> None:
        super().__init__(policy, regions=regions)
        self._ledger, self._topics = MemoryLedger(), MemoryTopics()
        self._deployment = replace(
            self.observer,
            batch=DirectBatch(self),
            ledger=self._ledger,
            records=self._ledger,
            topics=self._topics,
            storage=MemorySpecs(self),
            clock=lambda: self.now,
            write_log=lambda line: None,
        )
        self.cloud.publish = self._notify if supervised else lambda *message: None
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))

    def states(self) -> dict[str, int]:
        """How many runs are in each state."""
        return Counter(standing.state for standing in self._ledger.standing.values())

    def play(self, seconds: float) -> None:
        """Jumps from one thing that is due to the next, for so long, or until nothing has run for a day."""
        end, busy_at, sweep_at = self.now + seconds, self.now, self.now
        while True:
            work_at = min(self.batch.next_event_at() or math.inf, self._agenda[0][0] if self._agenda else math.inf)
            check_at = min((min(due.values()) for due in self._ledger.checks.values() if due), default=math.inf)
            at = max(self.now, min(work_at, max(check_at, sweep_at)))
            if at > (end if work_at < math.inf else min(end, busy_at + DAY)):
                self.now = end
                return
            self.now, busy_at = at, at if work_at <= at else busy_at
            while self._agenda and self._agenda[0][0] <= at:
                heapq.heappop(self._agenda)[2]()
            self._settle()
            if at >= sweep_at:
                sweep_at = at + MINUTE
                self._sweep()

    def _sweep(self) -> None:
        for standing, checks in list(self._ledger.checks.items()):
            idle = 0
            for run_id in sorted((key for key, at in checks.items() if at <= self.now), key=checks.__getitem__):
                self._topics.publish("events", [run_hint(run_id)])
                self._settle()
                if (idle := idle + 1 if self._ledger.standing[run_id] == standing else 0) == IDLE_LOOKS:
                    break

    def _settle(self) -> None:
        self.batch.advance()
        while waiting := self._topics.waiting:
            self._topics.waiting = {}
            for topic, message in waiting.values():
                (on_event if topic == "events" else resubmit)(self._deployment, message)
            self.batch.advance()

    def _notify(self, topic: str, data: bytes, attributes: Mapping[str, str]) -> None:
        self._topics.publish("events", [Message(data=data, attributes=attributes)])
