"""Scouts for runs. While one program's retries keep failing, a few runs go on as trials, and the rest wait for them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.decide.allowance import enlarged, price_usd
from rebatch.core.decide.context import Decision
from rebatch.core.decide.dead_ends import give_up_waiting
from rebatch.core.decide.retries import at_own_size
from rebatch.core.digests import digest
from rebatch.core.job.marks import EXEC_LABEL
from rebatch.core.model import reasons, transitions
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Cohort, Stage, State
from rebatch.core.model.indices import NONE, Indices, union
from rebatch.core.model.run import Run
from rebatch.core.model.shared_stats import SUCCESS, Stat, after, bets_series, retries_series, trials_series
from rebatch.core.model.verdict import GOOGLES_FAULTS, VM_SUPPLY_CAUSES, Cause
from rebatch.core.policy import Profile
from rebatch.core.sizing.picking import NoFit
from rebatch.core.sizing.remedies import with_more_memory

TRIALS = 5
FORGETS_AFTER_S = 24 * 3600


class Trial(Struct, frozen=True, kw_only=True):
    cause: Cause
    failures: int
    """How often its tasks had failed for that cause when it began."""
    began_at: float
    result: Literal["under way", "given up", "ended otherwise"] = "under way"
    ending: str = ""
    """Why it was given up, for people."""


def program_of(run: Run, profile: Profile) -> str:
    """What the runs share that have one breaker: the program, its images' tags, and the ladder that it may climb."""
    ladder = profile.causes, profile.limits, profile.machines
    return digest(run.sizing_key or run.workload, run.image_tags_digest, *ladder)[:24]


def series_of(run: Run, profile: Profile) -> dict[str, int]:
    """The series that the breaker reads, and how many of each one's newest stats."""
    program = program_of(run, profile)
    return {
        retries_series(program): profile.breaker.after,
        bets_series(program): TRIALS,
        trials_series(program): 4 * TRIALS,
    }


def report_retry(decision: Decision, attempt: Attempt) -> None:
    """Tells the breaker how a retry ended."""
    telling = [f for f in attempt.findings if f.verdict.cause not in VM_SUPPLY_CAUSES and not f.verdict.resumed]
    telling = [f for f in telling if not (f.verdict.machine_rejected and f.action == "retry")]
    if attempt.number > 1 and (attempt.succeeded or telling):
        result = SUCCESS if attempt.succeeded else max(telling, key=lambda f: len(f.indices)).verdict.cause.value
        series = retries_series(program_of(decision.run, decision.profile))
        stat = Stat(series=series, key=decision.run.id, at=decision.now, text=result, value=attempt.shape.memory_mib)
        decision.stats.append(stat)


def report_trial(decision: Decision) -> None:
    """Tells the breaker how the run's trial ended, once the run can go no further by itself."""
    run = decision.run
    holds = {type(cohort.hold) for cohort in run.cohorts}
    if not run.trial or run.state is State.ACTIVE or reasons.TooManyActive in holds:
        return
    trial = msgspec.json.decode(run.trial.text, type=Trial)
    stuck = (c for c in run.cohorts if c.stage is Stage.FAILED or isinstance(c.hold, reasons.CostHold))
    if cohort := next((cohort for cohort in stuck if cohort.cause is trial.cause), None):
        trial = replace(trial, result="given up", ending=_why_stuck(cohort))
    else:
        trial = replace(trial, result="ended otherwise")
    decision.stats.append(replace(run.trial, at=decision.now, text=msgspec.json.encode(trial).decode(), once=False))
    run.trial = None


def _why_stuck(cohort: Cohort) -> str:
    """For other runs' reasons, and so without a command, which would name this run."""
    if isinstance(cohort.hold, reasons.CostHold):
        return cohort.hold.problem
    return str(replace(cohort.ending, way_on=None) if isinstance(cohort.ending, reasons.DeadEnd) else cohort.ending)


class Breaker:
    """The breaker of a run's program, as one decision finds it."""

    def __init__(self, decision: Decision) -> None:
        self._decision, self._program = decision, program_of(decision.run, decision.profile)
        own = [stat for stat in decision.stats if stat.series == retries_series(self._program)][-1:]
        others = [stat for stat in self._read(retries_series(self._program)) if not own or stat.key != own[0].key]
        self._results = (own + others)[: decision.profile.breaker.after]
        self._successes = [stat for stat in self._results if stat.text == SUCCESS]
        self._bets = self._read(bets_series(self._program))
        trials = self._read(trials_series(self._program))
        self._trials = [(stat, msgspec.json.decode(stat.text, type=Trial)) for stat in trials]
        self._to_try: tuple[Indices, Trial] | None = None

    @property
    def trials_under_way(self) -> int:
        return sum(trial.result == "under way" for _, trial in self._trials)

    def lead_to_success(self) -> None:
        """Gives the tasks that it has held the least memory with which another run's retry has since succeeded."""
        decision, memory_mib = self._decision, int(min((stat.value for stat in self._successes), default=0))
        for cohort in decision.run.waiting:
            starved = isinstance(cohort.hold, reasons.BreakerOpen) and cohort.cause is Cause.OUT_OF_MEMORY
            if starved and cohort.shape.memory_mib < memory_mib:
                with suppress(NoFit):
                    shape = with_more_memory(cohort.shape, memory_mib, decision.profile)
                    retry = replace(cohort.retry, note="at the size that worked for another run")
                    decision.run.update(cohort.indices, enlarged, shape, retry, Cause.OUT_OF_MEMORY)

    def apply(self) -> None:
        """If it is open, the waiting tasks become a trial, are held for the trials, or are given up with them."""
        decision, run, cause = self._decision, self._decision.run, self._opened_by()
        if not cause or run.trial or any(a.succeeded for a in run.attempts_from(run.first_since_replay)):
            return
        alike = [c for c in run.cohorts if c.waits_on is cause and not (c.hold or c.retry.undoes_shrinking)]
        if not (tasks := union(cohort.indices for cohort in alike)):
            return
        given_up = [(stat, trial) for stat, trial in self._trials if trial.result == "given up"]
        like_it = [trial for _, trial in given_up if self._speaks_for_run(trial, cause)]
        engine_waits = EXEC_LABEL in run.labels and cause not in GOOGLES_FAULTS
        cooldown_s = 0 if engine_waits else decision.profile.breaker.cooldown_s
        cooling = sum(decision.now < stat.at + cooldown_s for stat, _ in given_up)
        if self.trials_under_way + max(len(like_it), cooling) < TRIALS:
            failures = max(min(cohort.budget_used(cause) for cohort in alike), 1)
            self._to_try = tasks, Trial(cause=cause, failures=failures, began_at=decision.now)
            return
        asked = union(cohort.indices for cohort in alike if cohort.retry.asked_by_job)
        # Retries at the job's own size must leave enough attempts for the ladder.
        spare = decision.profile.limits.attempts_per_task - decision.profile.causes[cause].retries
        run.update(asked & union(c.indices for c in alike if c.attempts_used < spare), at_own_size, decision.profile)
        if len(like_it) >= TRIALS:
            give_up_waiting(decision, tasks - asked, reasons.TrialsGivenUp(len(like_it), like_it[0].ending))
        else:
            run.update(tasks - asked, transitions.hold, reasons.BreakerOpen(run.workload, cause))

    def report_start(self, started: Sequence[Cohort]) -> None:
        """Records a trial that has begun, and bets that no success yet speaks for."""
        decision, run = self._decision, self._decision.run
        tasks, trial = self._to_try or (NONE, None)
        if tasks & run.tasks_in_jobs:
            # Runs that take the same free place at once write the same stat, so only one of them can commit.
            series = trials_series(self._program)
            known = decision.shared.series(series)
            number = max((stat.value for stat in known), default=0) + 1
            at, text = after(known, decision.now), msgspec.json.encode(trial).decode()
            run.trial = Stat(series=series, key=f"{number:.0f}", at=at, text=text, value=number, once=True)
            decision.stats.append(run.trial)
        bets = [cohort for cohort in started if cohort.bet and cohort.retry.own_fault]
        if bets and decision.profile.breaker.enabled and not self._successes:
            usd = max((stat.value for stat in self._bets), default=0) + sum(len(c.indices) * price_usd(c) for c in bets)
            series, at = bets_series(self._program), after(self._bets, decision.now)
            decision.stats.append(Stat(series=series, key=run.id, at=at, text=str(bets[0].cause), value=usd))

    def _opened_by(self) -> Cause | None:
        """The cause of the latest retries, if they all failed alike, or much is at stake and none has yet succeeded."""
        profile = self._decision.profile
        waste_usd = profile.limits.waste_usd
        costly = waste_usd is not None and not self._successes and any(stat.value > waste_usd for stat in self._bets)
        failing = _common_cause(self._results, profile.breaker.after)
        return failing or (_common_cause(self._bets, TRIALS) if costly else None)

    def _speaks_for_run(self, trial: Trial, cause: Cause) -> bool:
        """Whether the run had got as far when the trial began. Never for a fault of Google's, which may pass."""
        run = self._decision.run
        attempts = run.attempts_from(run.first_since_replay if run.epoch > 1 else 1)
        ended = (each for each in attempts if each.ended_at is not None and each.ended_at <= trial.began_at)
        failures = sum(any(finding.verdict.cause is cause for finding in each.findings) for each in ended)
        return trial.cause is cause and cause not in GOOGLES_FAULTS and failures >= trial.failures

    def _read(self, series: str) -> list[Stat]:
        decision = self._decision
        stats = decision.shared.series(series) if decision.profile.breaker.enabled else ()
        since = max(decision.now - FORGETS_AFTER_S, decision.shared.resumed_at)
        return [stat for stat in stats if stat.at > since]


def _common_cause(stats: Sequence[Stat], least: int) -> Cause | None:
    texts = {stat.text for stat in stats}
    return next((cause for cause in Cause if len(stats) >= least and texts == {cause.value}), None)
