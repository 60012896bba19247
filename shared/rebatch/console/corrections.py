"""A corrected row that awaits a yes. What is sent is what was kept here, whatever the confirming form holds."""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from rebatch.cloud.errors import CloudError, Conflict, Denied, NotCreated, Throttled
from rebatch.console.plans import FRESH_S, Unsent
from rebatch.console.rows import Cell
from rebatch.core.submit.shaping import FINGERPRINT, Request
from rebatch.service.client.continuing import Continued, continue_run
from rebatch.service.deployment import Deployment


class InDoubt(CloudError):
    """The new run's job may have been created."""


@dataclass(kw_only=True)
class Correction:
    index: int
    row: list[Cell]
    edits: dict[str, str]
    request: Request
    preview: Continued
    made_at: float
    key: str = field(default_factory=lambda: secrets.token_hex(16))
    _new_run: str = ""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def new_run(self) -> str:
        """The id of the run that has this correction, once there is one. Another preview of it may have made that."""
        return self._new_run or _run_of(self.preview)

    def confirm(self, deployment: Deployment, *, by: str, sleep: Callable[[float], None]) -> Unsent | None:
        """Creates the new run, once, or says why it needs another preview. Raises BadInput and CloudError."""
        with self._lock:
            if self.new_run:
                return None
            now = continue_run(deployment, self.request, dry_run=True)
            if not _run_of(now) and _terms(now) != _terms(self.preview):
                return Unsent.RUN_CHANGED
            if not _run_of(now) and deployment.clock() - self.made_at > FRESH_S:
                return Unsent.EXPIRED
            self._new_run = _run_of(now) or _run_of(self._create(deployment, by, sleep))
            return None

    def _create(self, deployment: Deployment, by: str, sleep: Callable[[float], None]) -> Continued:
        try:
            return continue_run(deployment, self.request, by=by, sleep=sleep)
        except (Conflict, Denied, NotCreated, Throttled):
            raise
        except CloudError as error:
            raise InDoubt(str(error)) from error


def _run_of(continued: Continued) -> str:
    """Empty for a job that is only planned."""
    return continued.first.job.uid if continued.first else ""


def _terms(continued: Continued) -> object:
    """What a person agrees to. Tasks that are kept may go on meanwhile, or a busy run could never be corrected."""
    plan, first = continued.plan, continued.first
    if not (plan and first):
        return None
    running = {fate: tasks for fate, tasks in plan.fates.items() if fate.runs}
    return plan.earlier.epoch, running, first.job.shape_in(first.region), first.job.variables[FINGERPRINT]
