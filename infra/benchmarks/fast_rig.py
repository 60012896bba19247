"""A rig for thousands of runs and months of waiting, where only what Batch ran is measured.

The service's handlers run in this process. They use the adapters of `infra.in_memory`.
"""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from infra.benchmarks.rig import DAY, MINUTE, Rig
from infra.in_memory import MemoryLedger, direct_batch, direct_storage
from rebatch.cloud.ledger import Entry
from rebatch.cloud.settings import Topic
from rebatch.cloud.topics import Topics
from rebatch.core.model.shared_stats import Stat
from rebatch.core.protocol.commands import Receipt
from rebatch.core.protocol.hints import Message, run_hint
from rebatch.emulators.stack import REGION
from rebatch.service.handlers.event import on_event
from rebatch.service.handlers.resubmit import resubmit

IDLE_LOOKS = 3
"""Once so many looks in a row have changed nothing, a sweep leaves the runs that stand likewise to the next one."""


class Standing(NamedTuple):
    state: str
    attempts: int
    live_attempts: int


class StandingLedger(MemoryLedger):
    """Knows how each run stands without reading it."""

    def __init__(self) -> None:
        super().__init__()
        self.standing: dict[str, Standing] = {}
        self.checks = defaultdict[Standing, dict[str, float]](dict)
        """When each open run is next due."""

    def commit(self, entry: Entry, stats: Iterable[Stat] = (), receipt: Receipt | None = None) -> Entry:
        committed, run = super().commit(entry, stats, receipt), entry.run
        if run.id in self.standing:
            self.checks[self.standing[run.id]].pop(run.id, None)
        self.standing[run.id] = Standing(run.state.value, len(run.attempts), len(run.live_attempts))
        if run.check_at is not None:
            self.checks[self.standing[run.id]][run.id] = run.check_at
        return committed


class MemoryTopics(Topics):
    def __init__(self) -> None:
        self.waiting: dict[tuple[object, ...], tuple[Topic, Message]] = {}

    def publish(self, topic: Topic, messages: Sequence[Message]) -> list[str]:
        """Of the messages of one kind that wait about one job or run, only the last is kept."""
        for message in messages if topic in ("events", "resubmit") else ():
            self.waiting[topic, *map(message.attributes.get, ("run", "JobUID", "Type"))] = topic, message
        return []


class FastRig(Rig):
    def __init__(self, policy: str = "", *, regions: str = REGION, supervised: bool = True) -> None:
        super().__init__(policy, regions=regions)
        self._ledger, self._topics = StandingLedger(), MemoryTopics()
        self._deployment = replace(
            self.observer,
            batch=direct_batch(self.settings, self.batch),
            ledger=self._ledger,
            records=self._ledger,
            topics=self._topics,
            storage=direct_storage(self.settings, self.cloud.storage),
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
