"""Which lines of a growing log to show next. Cloud Logging may have a line only after some that were written later."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

LATE_S = 120
"""A line is looked for until this long after a later one was first read."""


class LogEntry(NamedTuple):
    at_ns: int
    id: str
    text: str


class LogCursor:
    """Takes overlapping readings of one log, and gives each entry once.

    An entry is kept back for one reading, so that one which is a little late can still go before it.
    """

    def __init__(self, since_ns: int) -> None:
        self.since_ns = since_ns
        """Where the next reading must begin."""
        self.kept_back: list[LogEntry] = []
        self._shown = Counter[LogEntry]()
        self._newest_by_reading = deque[tuple[float, int]]()

    def take(self, reading: Sequence[LogEntry], now: float, *, at_once: bool = False) -> list[LogEntry]:
        """The entries to show now, given all that the log has from `since_ns` on, oldest first."""
        new, waited = self._unshown(reading), set(self.kept_back)
        ready = len(new) if at_once else max((n for n, entry in enumerate(new, 1) if entry in waited), default=0)
        self.kept_back = new[ready:]
        self._shown.update(new[:ready])
        if reading:
            self._newest_by_reading.append((now, reading[-1].at_ns))
        while self._newest_by_reading and self._newest_by_reading[0][0] < now - LATE_S and not self._passes_unshown():
            self._move_to(self._newest_by_reading.popleft()[1])
        return new[:ready]

    def take_part(self, reading: Sequence[LogEntry], now: float) -> list[LogEntry]:
        """For a reading that was cut short. The next goes on from its end, or a busy log would never be caught up."""
        new = self.take(reading, now, at_once=True)
        if reading:
            all_of_one_instant = reading[-1].at_ns == self.since_ns and not new
            self._move_to(reading[-1].at_ns + all_of_one_instant)
        return new

    def _unshown(self, reading: Sequence[LogEntry]) -> list[LogEntry]:
        """Entries are counted, since two may be alike in every way."""
        met, new = Counter[LogEntry](), []
        for entry in reading:
            met[entry] += 1
            if met[entry] > self._shown[entry]:
                new.append(entry)
        return new

    def _passes_unshown(self) -> bool:
        return bool(self.kept_back) and self.kept_back[0].at_ns < self._newest_by_reading[0][1]

    def _move_to(self, since_ns: int) -> None:
        self.since_ns = max(self.since_ns, since_ns)
        self._shown = Counter({entry: count for entry, count in self._shown.items() if entry.at_ns >= self.since_ns})
