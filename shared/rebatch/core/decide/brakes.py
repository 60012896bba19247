"""What holds a retry that is decided: a pause, `max_active_retries`, the cost limit or the allowance."""

import math
from collections.abc import Iterator
from operator import itemgetter

from msgspec.structs import replace

from rebatch.core.decide.allowance import Allowance, price_usd
from rebatch.core.decide.context import Decision
from rebatch.core.decide.halts import was_stopped_at
from rebatch.core.machines.cost import expected_usd
from rebatch.core.model import reasons
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Cohort
from rebatch.core.model.indices import Indices, first
from rebatch.core.model.reasons import Hold
from rebatch.core.sizing.fit import packed_for


def pause_on(decision: Decision) -> tuple[Indices, Hold]:
    """The tasks that are paused, and which pause holds them."""
    run = decision.run
    if decision.shared.is_paused(""):
        return run.all_tasks, reasons.AllPaused()
    if decision.shared.is_paused(run.workload):
        return run.all_tasks, reasons.WorkloadPaused(run.workload)
    return run.paused, reasons.RunPaused(run.id)


def _usd_by_its_end(attempt: Attempt) -> float:
    expected_s = max(attempt.retry.expected_s, attempt.mean_success_seconds)
    return attempt.cost_usd + expected_usd(attempt.shape, len(attempt.open_tasks), expected_s)


class Brakes:
    """What one decision may still start. Each cohort that it admits uses some of that up."""

    def __init__(self, decision: Decision, allowance: Allowance) -> None:
        self._decision, self._allowance = decision, allowance
        run, limits = decision.run, decision.profile.limits
        self._tasks = math.inf
        if limits.max_active_retries is not None:
            self._tasks = limits.max_active_retries - decision.shared.active_elsewhere() - run.active_retries
        self._spent_usd = run.earlier_retries_usd + sum(map(_usd_by_its_end, run.costed_retries))

    def admit(self, cohort: Cohort, at_once: int) -> tuple[Indices, Hold | None]:
        """The tasks that may start, and what holds the rest. `at_once` is how many are to share their job."""
        run, wanted = self._decision.run, len(cohort.indices)
        if cohort.retry.as_first_run:
            return cohort.indices, None
        count, hold = wanted, None
        while count:  # the fewer go, the fewer may share a VM, and the more each costs
            packed = replace(cohort, shape=packed_for(run, self._decision.profile, cohort, at_once))
            room, why = min(self._brakes(packed), key=itemgetter(0))
            if room >= count:
                self._tasks -= count
                self._spent_usd += expected_usd(packed.shape, count, cohort.retry.expected_s)
                self._allowance.take(packed, count)
                break
            count, hold = 0 if run.all_or_nothing else int(max(room, 0)), why
            at_once = min(at_once, count)
        return first(cohort.indices, count), hold

    def _brakes(self, cohort: Cohort) -> Iterator[tuple[float, Hold]]:
        """For each brake that applies: how many of the tasks it lets through, and the hold for the rest."""
        run, limits = self._decision.run, self._decision.profile.limits
        if (most := limits.max_active_retries) is not None:
            if run.all_or_nothing and len(cohort.indices) > most:
                yield -math.inf, reasons.LargerThanActiveLimit(run.id, most, len(cohort.indices))
            yield self._tasks, reasons.TooManyActive(run.id, most)
        task_usd = expected_usd(cohort.shape, 1, cohort.retry.expected_s)
        if (limit := limits.retry_usd_per_run) is not None and was_stopped_at(run, limit):
            yield -math.inf, reasons.TooCostly(run.id, limit, task_usd)
        if limit is not None and (task_usd or self._spent_usd >= limit):
            yield (limit - self._spent_usd) // task_usd if task_usd else 0, reasons.TooCostly(run.id, limit, task_usd)
        yield self._allowance.room(cohort), reasons.OverAllowance(run.id, price_usd(cohort))
