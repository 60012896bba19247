"""How each try of each task ends, and how each job queues.

Each answer is drawn from the seed and the question alone, so it does not depend on what rebatch did before. That makes
it possible to say what Batch alone would have done with the same luck.
"""

import heapq
import math
import random
from typing import NamedTuple

from rebatch.core.model.verdict import Cause
from rebatch.emulators.batch import Wait
from tests.simulation.kernel import DAY, HOUR, MINUTE, span
from tests.simulation.shrinking import WITH_TOO_LITTLE

LONGEST_TRY_S, LONGEST_JOB_S = 6 * DAY, 14 * DAY


class Try(NamedTuple):
    exit_code: int
    log: str
    cause: Cause | None
    """What really goes wrong, if anything does."""
    seconds: float
    saves_after_s: float = math.inf
    """When it writes a checkpoint."""
    silent_after_s: float = math.inf
    """When it hangs. Until then it logs all the time."""

    def within(self, limit_s):
        """What becomes of it under a time limit; 0 is none."""
        if not 0 < limit_s < self.seconds:
            return self
        cause = Cause.HUNG if self.silent_after_s < limit_s else Cause.TIMEOUT
        return self._replace(exit_code=50005, log="", cause=cause, seconds=limit_s)


class Luck:
    def __init__(self, seed, scenario):
        self._seed, self._scenario = seed, scenario

    def next_try(self, work, index, failures, replay=0):
        """The task's try after so many failures of its own. A try that Batch stops is simply made again."""
        drawn = self._long_try(work, index, failures) if work.course else self._try(work, index, failures, replay)
        if not (work.saves or work.hangs):
            return drawn
        rng = random.Random(f"{self._seed} {work.number} {index} {failures} {replay} signs of life")
        if rng.random() < work.saves:
            drawn = drawn._replace(saves_after_s=drawn.seconds * rng.uniform(0.1, 0.9))
        if rng.random() < work.hangs:
            return Try(50005, "", Cause.HUNG, math.inf, drawn.saves_after_s, silent_after_s=drawn.seconds)
        return drawn

    def _long_try(self, work, index, failures):
        course, rng = work.course, random.Random(f"{self._seed} {work.number} {index} course")
        seconds, tries = rng.choice(course.hours) * HOUR, rng.choice(course.tries)
        *earlier, preempted = [nth and rng.random() < course.preempted for nth in range(failures + 1)]
        failed = failures - sum(earlier)
        seconds = min(seconds * course.growth**failed, LONGEST_TRY_S)
        if preempted:
            return Try(50001, "", Cause.PREEMPTED, seconds * 0.9)
        return Try(*course.failure, seconds) if failed < tries else Try(0, "", None, seconds / 2)

    def _try(self, work, index, failures, replay):
        if work.common and not replay and failures < random.Random(f"{self._seed} {index}").choice(work.common.tries):
            return Try(*work.common.failure, seconds=10)
        rng = random.Random(f"{self._seed} {work.number} {index} {failures} {replay}")
        code, log, cause = 0, "", None
        if rng.random() < self._scenario.odds.task_fails:
            code, log, cause = rng.choice(self._scenario.failures)
        if cause is Cause.MISSING_OUTPUT and not work.outputs:
            cause = None
        if work.common and not cause:  # tasks that end together are cheap to simulate
            return Try(code, log, cause, seconds=rng.choice((1, 5)) * MINUTE)
        return Try(code, log, cause, span(rng, 5, 5 * MINUTE) if cause else span(rng, 30, 15 * MINUTE))

    def with_too_little(self, work, index):
        """How the task fails whenever it has less than it asked for; None if it does not mind."""
        rng = random.Random(f"{self._seed} {work.number} {index} shrunk")
        return Try(*rng.choice(WITH_TOO_LITTLE), span(rng, 5, 5 * MINUTE)) if rng.random() < work.greedy else None

    def wait(self, work, nth_job, *, stormy):
        rng = random.Random(f"{self._seed} {work.number} job {nth_job}")
        if not stormy or rng.random() >= self._scenario.odds.job_waits:
            return Wait(rng.choice((0, 10)))
        if rng.random() < 0.1:
            return Wait(30, fatal="googleapi: Error 400: bad request")
        reason = rng.choice((None, "stockout", "busy_quota", "zero_quota"))
        endless = reason in (None, "busy_quota") and rng.random() < 0.05
        return Wait(math.inf if endless else span(rng, 4 * MINUTE, 40 * MINUTE), reason)

    def succeeds_on_batch_alone(self, work):
        """Had the user's job gone straight to Batch with only its own maxRetryCount, and got its VMs."""
        slots_free_at = [0] * work.parallelism
        for index in range(work.tasks):
            tries = list(self._on_batch_alone(work, index))
            if tries[-1].cause:
                return False
            heapq.heapreplace(slots_free_at, slots_free_at[0] + sum(each.seconds for each in tries))
        return max(slots_free_at) < LONGEST_JOB_S

    def _on_batch_alone(self, work, index):
        for failures in range(work.native_retries + 1):
            yield (last := self.next_try(work, index, failures).within(work.time_limit_s))
            if not last.exit_code or (work.retry_only and last.exit_code not in work.retry_only):
                break
