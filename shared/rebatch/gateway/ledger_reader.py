"""Reads runs for the gateway, and rides out a ledger that cannot be reached."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from rebatch.cloud.calls import SHORT_RETRY
from rebatch.cloud.errors import CloudError, NewerFormat
from rebatch.cloud.ledger import Entry
from rebatch.core.model.job import JobName
from rebatch.core.model.run import Run
from rebatch.gateway.notices import Notices
from rebatch.gateway.one_job import first_ending
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import recorded_run

REMEMBERED = 10_000
REST_S = 2
"""How long a ledger that failed is left alone, so that a thousand polls do not each wait for it."""

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """The values that were last used, by key."""

    def __init__(self, most: int = REMEMBERED) -> None:
        self._values: OrderedDict[str, Value] = OrderedDict()
        self._most, self._lock = most, threading.RLock()

    def get(self, key: str) -> Value | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def put(self, key: str, value: Value) -> None:
        with self._lock:
            self._values[key] = value
            if len(self._values) > self._most:
                self._values.popitem(last=False)

    def setdefault(self, key: str, value: Value) -> Value:
        with self._lock:
            if key not in self._values:
                self.put(key, value)
            return self._values[key]


class Unreachable(Exception):
    """The ledger cannot be read. The user has been warned."""


class LedgerReader:
    def __init__(self, deployment: Deployment, notices: Notices) -> None:
        self._deployment, self._notices = deployment, notices
        self._last_read = Recent[Run]()
        self._id_by_name = Recent[str]()
        self._lock = threading.Lock()
        self._try_again_at: float | None = None

    @property
    def is_down(self) -> bool:
        return self._try_again_at is not None

    def run(self, run_id: str) -> Run | None:
        """Enough of the run to show its job. Once it has ended that cannot change, so it is not read again.

        While the ledger cannot be reached this is the run as it was last read, and Unreachable if it never was.
        """
        known = self._last_read.get(run_id)
        try:
            return known if first_ending(known) else self._read(lambda: self._deployment.ledger.get(run_id))
        except Unreachable:
            if known is None:
                raise
            return known

    def begun_by(self, name: JobName) -> Run | None:
        """The newest run whose first job had this name. In an outage, one that was open when that job had ended."""
        path = name.path(self._deployment.settings.project)
        try:
            run = self._read(lambda: recorded_run(self._deployment, path))
        except Unreachable:
            run = self._last_read.get(self._id_by_name.get(path) or "")
            if not run or run.first_ending or not run.attempt(1).ended:
                raise
        return run if run and run.job == name else None

    def _read(self, read: Callable[[], Entry | None]) -> Run | None:
        with self._lock:
            if self._try_again_at is not None:
                if time.monotonic() < self._try_again_at:
                    raise Unreachable
                self._try_again_at = time.monotonic() + SHORT_RETRY["timeout"]  # this call alone tries
        try:
            entry = read()
        except NewerFormat as error:
            self._set_outage(None)
            self._notices.warn(f"some jobs will show as RUNNING for ever: {error}")
            raise Unreachable from error
        except CloudError as error:
            self._set_outage(error)
            raise Unreachable from error
        self._set_outage(None)
        if entry and not first_ending(self._last_read.get(entry.run.id)):
            self._last_read.put(entry.run.id, entry.run)
            self._id_by_name.put(entry.run.job.path(self._deployment.settings.project), entry.run.id)
        return entry.run if entry else None

    def _set_outage(self, error: CloudError | None) -> None:
        with self._lock:
            was_down = self._try_again_at is not None
            self._try_again_at = time.monotonic() + REST_S if error else None
        if error and not was_down:
            self._notices.say(f"warning: the ledger cannot be read, so jobs show as RUNNING until it can. {error}")
        elif was_down and not error:
            self._notices.say("the ledger can be read again")
