"""What a run may lose on retries that get more than its job asked for. Such a retry is a bet: it may fail too."""

import math
from collections import Counter, defaultdict

from msgspec.structs import replace

from rebatch.core.machines.cost import accrued_usd, expected_usd
from rebatch.core.machines.machine_types import memory_share_mib
from rebatch.core.model import transitions
from rebatch.core.model.attempt import Attempt, AttemptState
from rebatch.core.model.cohort import Bet, Cohort, Retry
from rebatch.core.model.indices import union
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import GOOGLES_FAULTS, Cause, CauseKind
from rebatch.core.policy import Profile


class Allowance:
    """A run's account, for one decision. A bet must pass two tests.

    What the run has spent on its first attempt and on its successes counts as earned. A bet's likely loss must fit
    within that plus `limits.waste_usd`. And even if every open bet fails, after running twice as long as its last
    attempt, all losses must stay within three times that plus twice `waste_usd`. This is "No surprise bill".
    """

    def __init__(self, run: Run, profile: Profile, now: float) -> None:
        self._profile, self._earned_usd = profile, sum(map(_earned_usd, run.attempts))
        waste_usd = math.inf if profile.limits.waste_usd is None else profile.limits.waste_usd
        accruing_usd = sum(accrued_usd(a, now) - a.cost_usd for a in run.live_attempts if _is_first_try(a))
        lost_before_usd = run.earlier_tries.lost_usd if run.earlier_tries else 0
        self._allowed_usd = waste_usd + self._earned_usd + accruing_usd
        self._headroom_usd = 2 * waste_usd + 3 * self._earned_usd - lost_before_usd
        self._used_usd = defaultdict[int, float](float, {0: lost_before_usd})
        self._failed, self._ended = Counter[object](), Counter[object]()
        for attempt in run.attempts:
            if attempt.steps_up:
                self._count(attempt)
        for cohort in run.among(run.tasks_in_jobs):
            self.take(cohort, len(cohort.indices))

    @property
    def net_loss_usd(self) -> float:
        """What the run has lost or staked, beyond what it has earned."""
        return max(sum(self._used_usd.values()) - self._earned_usd, 0)

    def room(self, cohort: Cohort) -> float:
        """How many such tasks may start. A retry after a fault of Google's is held only to keep the promise."""
        if not cohort.bet:
            return math.inf
        within_promise = _how_many_fit(self._headroom_usd, _worst_usd(cohort))
        if not cohort.retry.own_fault:
            return math.inf if cohort.bet.outlasted else within_promise
        return min(within_promise, _how_many_fit(self.left_usd(cohort), self.stake_usd(cohort)))

    def take(self, cohort: Cohort, count: int) -> None:
        self._used_usd[cohort.steps_up] += count * self.stake_usd(cohort)
        self._headroom_usd -= count * _worst_usd(cohort)

    def left_usd(self, cohort: Cohort) -> float:
        """What higher steps have lost is left out, or a few hopeless tasks could take the others' first step."""
        return self._allowed_usd - sum(usd for steps, usd in self._used_usd.items() if steps <= cohort.steps_up)

    def stake_usd(self, cohort: Cohort) -> float:
        """What one task is likely to lose. It shrinks as retries of the same size succeed."""
        size = _size(cohort.shape)
        return price_usd(cohort) * (self._failed[size] + 1) / (self._ended[size] + 1)

    def scouts_for(self, waiting: list[Cohort], cause: Cause) -> float:
        """How many of these tasks should go ahead of the rest; infinite if all may go at once.

        What is left must pay for all the scouts to climb to the last step but one, and for one to take the last.
        """
        bets = [cohort for cohort in waiting if cohort.bet and cohort.retry.own_fault]
        stakes_usd = sum(len(cohort.indices) * self.stake_usd(cohort) for cohort in bets)
        lowest = min(bets, key=lambda cohort: cohort.steps_up, default=None)
        if not lowest or not stakes_usd or 4 * stakes_usd <= self.left_usd(lowest):
            return math.inf
        policy, stake_usd = self._profile.causes[cause], stakes_usd / sum(len(c.indices) for c in bets)
        later_steps = min(max(policy.retries - lowest.budget_used(cause), 0), 10)
        *lower, last = (stake_usd * policy.factor**step for step in range(later_steps + 1))
        left_usd = self.left_usd(lowest)
        return max(_how_many_fit(left_usd - last, sum(lower)) if lower else _how_many_fit(left_usd, last), 1)

    def _count(self, attempt: Attempt) -> None:
        failed = union(f.indices for f in attempt.findings if f.verdict.cause not in GOOGLES_FAULTS) - attempt.resumed
        self._failed[_size(attempt.shape)] += len(failed)
        self._ended[_size(attempt.shape)] += len(failed) + attempt.succeeded
        self._used_usd[attempt.steps_up] += attempt.wasted_usd
        self._headroom_usd -= attempt.wasted_usd


def _is_first_try(attempt: Attempt) -> bool:
    """An engine's try that starts at the size which an earlier one reached is a bet instead."""
    return attempt.task_try == 1 and not attempt.steps_up


def _earned_usd(attempt: Attempt) -> float:
    """A deleted job is costed until it was missed, which may be far too much. So only its successes count."""
    counts_whole = _is_first_try(attempt) and attempt.state is not AttemptState.DELETED
    return attempt.cost_usd - (0 if counts_whole else attempt.wasted_usd)


def price_usd(cohort: Cohort) -> float:
    """What one task's bet costs if it runs as long as its last attempt did, or to its new time limit."""
    return expected_usd(cohort.shape, 1, max(cohort.bet.ran_s, cohort.bet.limit_s)) if cohort.bet else 0


def _worst_usd(cohort: Cohort) -> float:
    return expected_usd(cohort.shape, 1, 2 * cohort.bet.ran_s) if cohort.bet else 0


def _how_many_fit(usd: float, each_usd: float) -> float:
    """How often the second amount fits into the first."""
    return max(usd // each_usd, 0) if each_usd and usd < math.inf else math.inf


def _size(shape: Shape) -> object:
    return shape.memory_mib, shape.boot_disk_gb, shape.disks, shape.time_limit_s, shape.timeouts_s, shape.gpu_type


def bet_for(cohort: Cohort, shape: Shape, cause: Cause) -> Bet | None:
    """The tasks' bet, once they go from the shape that they have to this one."""
    had = cohort.shape
    more_memory = shape.memory_mib > had.memory_mib and memory_share_mib(shape) > memory_share_mib(had)
    if not (more_memory or (cause.kind is CauseKind.RESOURCE and shape != had)):
        return cohort.bet
    limits = zip((shape.time_limit_s, *shape.timeouts_s), (had.time_limit_s, *had.timeouts_s), strict=False)
    limit_s = max((new for new, old in limits if new > old and cause is Cause.TIMEOUT), default=0)
    return replace(cohort.bet or Bet(own=had), limit_s=limit_s)


def enlarged(cohort: Cohort, shape: Shape, retry: Retry, cause: Cause) -> Cohort:
    """The waiting tasks with a larger shape, which has worked for others."""
    return transitions.replan(transitions.set_bet(cohort, bet_for(cohort, shape, cause)), shape, retry)
