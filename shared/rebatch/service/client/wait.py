"""Waiting for a run to end."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rebatch.cloud.errors import Absent, CloudError, Denied, NewerFormat
from rebatch.core.errors import BadInput
from rebatch.core.model.cohort import Stage
from rebatch.core.model.job import JobName
from rebatch.core.model.run import Run
from rebatch.core.units import format_duration
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import find_run

LONGEST_OUTAGE_S = 900


class Patience:
    """Paces a polling loop: briskly at first, then less and less often, until a deadline."""

    def __init__(
        self, clock: Callable[[], float], sleep: Callable[[float], None], timeout_s: float, *, longest_pause_s: float
    ) -> None:
        self._clock, self._sleep, self._timeout_s, self._longest_pause_s = clock, sleep, timeout_s, longest_pause_s
        self._began = self._last_heard = clock()

    def renew(self) -> None:
        self._began = self._clock()

    def pause(self) -> bool:
        """Sleeps until the next look; False, at once, if the time is up."""
        waited_s = self._clock() - self._began
        if waited_s >= self._timeout_s:
            return False
        self._sleep(min(0.1 + waited_s / 10, self._longest_pause_s, max(self._timeout_s - waited_s, 0.001)))
        return True

    @contextmanager
    def riding_out(self) -> Iterator[None]:
        """Passes over a fault that may pass, unless it has lasted too long."""
        try:
            yield
            self._last_heard = self._clock()
        except CloudError as error:
            lasting = isinstance(error, Absent | Denied | NewerFormat)
            if lasting or self._clock() - self._last_heard > LONGEST_OUTAGE_S:
                raise


def wait(
    deployment: Deployment,
    run: str,
    *,
    timeout_s: float | None = None,
    on_progress: Callable[[Run], None] | None = None,
    sleep: Callable[[float], None] = time.sleep,
) -> Run:
    """The run, once it has ended and none of its jobs is live. Raises TimeoutError, or UnknownRun at once.

    `on_progress` is given the run at every look, from when the ledger has it.
    """
    patience = Patience(deployment.clock, sleep, math.inf if timeout_s is None else timeout_s, longest_pause_s=15)
    found = find_run(deployment, run).run
    latest = None
    while True:
        with patience.riding_out():
            latest = look(deployment, found.id, found.job)
        if latest and on_progress:
            on_progress(latest)
        if latest and latest.ended_at is not None:
            return latest
        if not patience.pause():
            state = f"is still {latest.state}" if latest else "is not yet in the ledger"
            raise TimeoutError(f"run {found.id} {state} after {format_duration(timeout_s or 0)}")


def reasons_of(run: Run) -> tuple[str, ...]:
    """Why its tasks are held, failed or were cancelled."""
    stopped = (Stage.FAILED, Stage.CANCELLED)
    reasons = (cohort.reason if cohort.stage in stopped else str(cohort.hold or "") for cohort in run.cohorts)
    return tuple(dict.fromkeys(filter(None, reasons)))


def look(deployment: Deployment, run_id: str, name: JobName) -> Run | None:
    """None while Batch has the run's job, but the ledger does not know of it yet."""
    if entry := deployment.ledger.get(run_id):
        return entry.run
    if (job := deployment.batch.get(name)) and job.uid == run_id:
        return None
    if entry := deployment.ledger.get(run_id):  # it may have been seen just before it went
        return entry.run
    raise BadInput(f"job {name.id} was deleted before rebatch saw it, so it has no run")
