"""What holds a retry that is decided: a pause, the workload's breaker, `max_active_retries` or the cost limit."""

import math
from collections.abc import Iterator
from operator import itemgetter

from rebatch.core.decide.context import Decision
from rebatch.core.machines.cost import expected_usd
from rebatch.core.model import reasons
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Cohort
from rebatch.core.model.indices import NONE, Indices, first
from rebatch.core.model.reasons import Hold
from rebatch.core.model.shared_stats import Stat, retries_series, trials_series
from rebatch.core.model.verdict import Cause

BREAKER_MEMORY_S = 24 * 3600


def pause_on(decision: Decision) -> tuple[Indices, Hold]:
    """The tasks that are paused, and which pause holds them."""
    run = decision.run
    if decision.shared.is_paused(""):
        return run.all_tasks, reasons.AllPaused()
    if decision.shared.is_paused(run.workload):
        return run.all_tasks, reasons.WorkloadPaused(run.workload)
    return run.paused, reasons.RunPaused(run.id)


def _expected_s(attempt: Attempt) -> float:
    return max(attempt.retry.expected_s, attempt.mean_success_seconds)


class Allowance:
    """What one decision may still start. Each cohort that it admits uses some of it up."""

    def __init__(self, decision: Decision) -> None:
        self._decision = decision
        run, limits = decision.run, decision.profile.limits
        self._tasks = math.inf
        if limits.max_active_retries is not None:
            self._tasks = limits.max_active_retries - decision.shared.active_elsewhere() - run.active_retries
        self._spent_usd = sum(
            attempt.cost_usd + expected_usd(attempt.shape, len(attempt.open_tasks), _expected_s(attempt))
            for attempt in run.attempts_from(run.first_since_replay)
            if not attempt.retry.never_started
        )
        self._tripped_by, self._next_trial = _breaker(decision)
        self.trial: tuple[Indices, Stat] | None = None
        """The tasks that were let through an open breaker, and the stat that must be left if they start."""

    def admit(self, cohort: Cohort, *, whole: bool) -> tuple[Indices, Hold | None]:
        """The tasks that may start, and what holds the rest. With `whole`, either all may start or none."""
        if cohort.retry.never_started:
            return cohort.indices, None
        wanted = len(cohort.indices)
        usd = expected_usd(cohort.shape, 1, cohort.retry.expected_s)
        room, hold = min(self._brakes(cohort, usd, whole=whole), key=itemgetter(0), default=(wanted, None))
        count = int(max(min(room, wanted), 0))
        if not count or (whole and count < wanted):
            return NONE, hold
        admitted = first(cohort.indices, count)
        self._tasks -= count
        self._spent_usd += count * usd
        if cohort.cause is self._tripped_by and self._next_trial:
            self.trial, self._next_trial = (admitted, self._next_trial), None
        return admitted, hold

    def _brakes(self, cohort: Cohort, task_usd: float, *, whole: bool) -> Iterator[tuple[float, Hold]]:
        """For each brake that applies: how many of the tasks it lets through, and the hold for the rest."""
        run, breaker, limits = self._decision.run, self._decision.profile.breaker, self._decision.profile.limits
        if self._tripped_by and cohort.cause is self._tripped_by:
            trials = (len(cohort.indices) if whole else 1) if self._next_trial else 0
            yield trials, reasons.BreakerOpen(run.workload, self._tripped_by, breaker.after, breaker.cooldown_s)
        if (most := limits.max_active_retries) is not None:
            if whole and len(cohort.indices) > most:
                yield -math.inf, reasons.LargerThanActiveLimit(run.id, most, len(cohort.indices))
            yield self._tasks, reasons.TooManyActive(run.id, most)
        if (limit := limits.retry_usd_per_run) is not None and (task_usd or self._spent_usd >= limit):
            yield (limit - self._spent_usd) // task_usd if task_usd else 0, reasons.TooCostly(run.id, limit, task_usd)


def _breaker(decision: Decision) -> tuple[Cause | None, Stat | None]:
    """The cause that has opened the workload's breaker, if any; and the stat for a trial, if one is due."""
    breaker, workload, now = decision.profile.breaker, decision.run.workload, decision.now
    if not breaker.enabled:
        return None, None
    own = [stat for stat in decision.stats if stat.series == retries_series(workload)][-1:]
    others = [stat for stat in decision.shared.series(retries_series(workload)) if not own or stat.key != own[0].key]
    results = (own + others)[: breaker.after]
    alike = len(results) == breaker.after and len({stat.text for stat in results}) == 1
    cause = next((cause for cause in Cause if alike and cause == results[0].text), None)
    if cause is None or now - results[0].at > BREAKER_MEMORY_S:
        return None, None
    trials = decision.shared.series(trials_series(workload))
    last_trial_at = trials[0].at if trials else 0
    if now < max(results[0].at, last_trial_at) + breaker.cooldown_s:
        return cause, None
    # Every run that follows the same trial writes the same stat, so only one of them can commit.
    return cause, Stat(series=trials_series(workload), key=f"after {last_trial_at:.3f}", at=now, once=True)
