"""Previews that await a yes. What is sent is what was kept here, so it reaches no run that was not counted."""

import secrets
import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Generic, TypeVar

from msgspec.structs import replace

from rebatch.console.forms import Asked
from rebatch.core.protocol.commands import Command, Receipt
from rebatch.service.client.operator_client import publish
from rebatch.service.deployment import Deployment

FRESH_S = 30 * 60
MOST_PLANS = 100
_PUBLISHED_AT_ONCE = 200
_MOST_RECEIPTS_READ = 2500

Kept = TypeVar("Kept")


class Unsent(StrEnum):
    """Why a confirmation leads to another preview."""

    EDITED = "edited"
    RUN_CHANGED = "run_changed"
    EXPIRED = "expired"
    FORGOTTEN = "forgotten"
    BAD_REASON = "bad_reason"


NOTES: dict[str, str] = {
    Unsent.EDITED: "This preview includes your changes.",
    Unsent.RUN_CHANGED: "The run has changed since your preview, or its policy has, so this is a new one.",
    Unsent.EXPIRED: f"Your preview was over {FRESH_S // 60} minutes old, so this is a new one.",
    Unsent.FORGOTTEN: "The console no longer holds that preview, so this is a new one.",
}


@dataclass(kw_only=True)
class Plan:
    asked: Asked
    """Everything in the form that bears on the count or the cost."""
    made_at: float
    commands: list[Command] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    """What people call each run."""
    workloads: set[str] = field(default_factory=set)
    """Those of its runs."""
    key: str = field(default_factory=lambda: secrets.token_hex(16))
    confirmed: bool = False
    sent_at: float | None = None
    """When the last of its commands was published."""
    _receipt_ids: list[str] = field(default_factory=list)
    _receipts: dict[str, Receipt] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def send(self, deployment: Deployment, *, reason: str, by: str) -> None:
        """Publishes what has not been. If a reply is lost and a command goes twice, its key stops the second."""
        with self._lock:
            self.confirmed = True
            while unsent := self.commands[len(self._receipt_ids) :][:_PUBLISHED_AT_ONCE]:
                signed = [replace(command, reason=reason, by=by, key=self.key) for command in unsent]
                self._receipt_ids += publish(deployment, signed)
            self.sent_at = self.sent_at or deployment.clock()

    def receipts(self, deployment: Deployment) -> list[Receipt | None]:
        """One for each command, or None while it has no answer."""
        with self._lock:
            if awaited := [each for each in self._receipt_ids if each not in self._receipts][:_MOST_RECEIPTS_READ]:
                self._receipts |= {receipt.id: receipt for receipt in deployment.records.receipts(awaited)}
            return [self._receipts.get(each) for each in self._receipt_ids]


class Previews(Generic[Kept]):
    """The latest few, in this process's memory."""

    def __init__(self) -> None:
        self._kept = OrderedDict[str, Kept]()
        self._lock = threading.Lock()

    def keep(self, key: str, preview: Kept) -> None:
        with self._lock:
            self._kept[key] = preview
            if len(self._kept) > MOST_PLANS:
                self._kept.popitem(last=False)

    def get(self, key: str) -> Kept | None:
        return self._kept.get(key)
