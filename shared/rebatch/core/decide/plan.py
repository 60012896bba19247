"""Turns waiting tasks into attempts: regrouped by shape, in waves, and only into the job's free slots."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

from msgspec.structs import replace

from rebatch.core.build.identity import MOST_LISTED
from rebatch.core.decide.allowance import Allowance
from rebatch.core.decide.brakes import Brakes, pause_on
from rebatch.core.decide.breaker import Breaker
from rebatch.core.decide.claims import retry_id
from rebatch.core.decide.context import Decision
from rebatch.core.decide.dead_ends import end_impossible_retries, give_up_waiting
from rebatch.core.decide.observe_mode import is_owed
from rebatch.core.decide.retries import at_own_size
from rebatch.core.decide.scouts import awaiting_scouts, direct_scouts, hold_with_their_scouts
from rebatch.core.digests import digest
from rebatch.core.job.marks import EXEC_LABEL
from rebatch.core.model import transitions
from rebatch.core.model.cohort import UNFINISHED, Cohort, Retry, Stage, by_shape, together
from rebatch.core.model.indices import NONE, Indices, every, first, union
from rebatch.core.model.job import JobName
from rebatch.core.model.reasons import BreakerOpen, CostHold, HandedBack, OverAllowance
from rebatch.core.model.run import Run
from rebatch.core.model.shared_stats import Stat, after, turns_series
from rebatch.core.sizing.fit import packed_for
from rebatch.core.sizing.sites import choose_site

JOBS_BEFORE_SLOWER_WAVES = 25
"""A run with this many jobs gathers its failures for longer, so that it cannot splinter into thousands."""
MOST_PARTS = 32


def plan(decision: Decision) -> None:
    """Plans jobs for the waiting tasks that may start now, and records what holds the others."""
    run = decision.run
    end_impossible_retries(decision)
    if not (run.waiting or run.scoutings):
        return
    allowance = Allowance(decision.run, decision.profile, decision.now)
    direct_scouts(decision, allowance)
    if not run.tasks(Stage.WAITING):
        return
    if run.waits_for:
        return
    breaker = Breaker(decision)
    breaker.lead_to_success()
    started = _start(decision, breaker, allowance)
    unaffordable = union(c.indices for c in run.waiting if isinstance(c.hold, OverAllowance) and c.batch_might_retry)
    if unaffordable and not run.tasks_in_jobs:
        run.update(unaffordable, at_own_size, decision.profile)
        started = _start(decision, breaker, allowance)
    breaker.report_start(started)
    if started and decision.profile.limits.max_active_retries is not None:
        decision.stats.append(_next_turn(decision))
    if EXEC_LABEL in run.labels and not run.first_ending and not run.tasks_in_jobs:
        _hand_back(decision, breaker)


def _start(decision: Decision, breaker: Breaker, allowance: Allowance) -> list[Cohort]:
    """Holds the waiting tasks that a brake stops, and plans jobs for those that are ready. Returns the latter."""
    run = decision.run
    run.update(run.tasks(Stage.WAITING), transitions.hold, None)
    paused, pause = pause_on(decision)
    run.update(union(c.indices for c in run.waiting if not c.retry.replay) & paused, transitions.hold, pause)
    breaker.apply()
    if not run.has_independent_tasks:  # tasks that the breaker gave up take others with them
        end_impossible_retries(decision)
    admitted = _admit(decision, Brakes(decision, allowance), _ready(decision))
    _launch(decision, admitted)
    _hold_the_blocked(run)
    hold_with_their_scouts(run)
    in_jobs = run.tasks_in_jobs
    return [replace(cohort, indices=cohort.indices & in_jobs) for cohort in admitted if cohort.indices & in_jobs]


def _admit(decision: Decision, brakes: Brakes, ready: list[Cohort]) -> list[Cohort]:
    """The ready tasks that the brakes let through, each cohort in the place where it will run. The rest are held."""
    run = decision.run
    alike = {shape: sum(len(cohort.indices) for cohort in members) for shape, members in by_shape(ready).items()}
    slots = max(run.traits.parallelism - _slots_in_use(run), 1)
    admitted, held = [], defaultdict(list)
    for cohort in sorted(ready, key=lambda cohort: cohort.steps_up if cohort.bet else 0):
        if not cohort.retry.replay:
            at_once = min(alike[cohort.shape], slots)
            cohort = replace(cohort, shape=choose_site(decision.outlook, cohort.shape))
            allowed, hold = brakes.admit(cohort, at_once)
            held[hold].append(cohort.indices - allowed)
            cohort = replace(cohort, indices=allowed)
        if cohort.indices:
            admitted.append(cohort)
    for hold, parts in held.items():
        run.update(union(parts), transitions.hold, hold)
    return admitted


def _hand_back(decision: Decision, breaker: Breaker) -> None:
    """An engine would wait for ever for a task that only a person can release, so it is told that the task failed."""
    for cohort in decision.run.waiting:
        hold = cohort.hold
        if isinstance(hold, CostHold) or (isinstance(hold, BreakerOpen) and not breaker.trials_under_way):
            give_up_waiting(decision, cohort.indices, HandedBack(hold))


def ready_at(decision: Decision, cohort: Cohort) -> float:
    """When waiting tasks may start: at once if all of their last job is accounted for, else with the next wave."""
    run, retry = decision.run, cohort.retry
    if retry.replay:
        return 0
    slowdown = max(run.attempts[-1].number / JOBS_BEFORE_SLOWER_WAVES, 1)
    more_may_fail = retry.previous_attempt and run.attempt(retry.previous_attempt).live
    if more_may_fail or (slowdown > 1 and any(attempt.open_tasks for attempt in run.attempts)):
        return max(retry.not_before, run.wave_at + decision.profile.wave_s * slowdown)
    return retry.not_before


def _next_turn(decision: Decision) -> Stat:
    """Keeps racing runs within `max_active_retries`.

    Runs that counted the active retries at the same moment all try to create this same stat. Only one commit can, so
    the others start over and count again.
    """
    series = turns_series(decision.run.workload)
    last = next(iter(decision.shared.series(series)), Stat(series=series, key="", at=0))
    at = after([last], decision.now)
    return Stat(series=series, key=f"{last.value + 1:.0f}", at=at, value=last.value + 1, once=True)


def _hold_the_blocked(run: Run) -> None:
    """Tasks that cannot start before a held one does are held too, or the run would look active for ever."""
    held = next((cohort for cohort in run.cohorts if cohort.hold), None)
    if held and not run.has_independent_tasks:
        ahead = every(0 if run.all_or_nothing else held.indices.min())
        run.update(union(c.indices for c in run.waiting if not c.hold) - ahead, transitions.hold, held.hold)


def _ready(decision: Decision) -> list[Cohort]:
    """The waiting tasks that are not paused and whose time has come, in so far as the job's kind lets them start."""
    run = decision.run
    handed_over = run.successor.handed_over if run.successor else NONE
    free = run.among(run.tasks(Stage.WAITING) - run.tasks_in_jobs - awaiting_scouts(run) - handed_over)
    ready = [cohort for cohort in free if not cohort.hold and ready_at(decision, cohort) <= decision.now]
    indices = union(cohort.indices for cohort in ready)
    if run.all_or_nothing:
        return [together(max(ready, key=demand), ready)] if indices == run.all_tasks else []
    if run.traits.in_order and ready:
        alike = union(cohort.indices for cohort in ready if cohort.shape == ready[0].shape)
        next_up = Indices(takewhile(alike.__contains__, run.tasks(*UNFINISHED)))
        return [together(ready[0], list(run.among(next_up)))] if next_up else []
    return ready


def demand(cohort: Cohort) -> tuple[object, ...]:
    """Tasks that can only be rerun together all get the shape of those for which this is highest."""
    shape = cohort.shape
    return shape.memory_mib, shape.boot_disk_gb, shape.time_limit_s, not shape.spot


def _launch(decision: Decision, cohorts: list[Cohort]) -> None:
    """Plans jobs for these tasks. A run has as many slots as its job's parallelism, and all its jobs share them."""
    run = decision.run
    capacity, slots_in_use = run.traits.parallelism, _slots_in_use(run)
    if run.all_or_nothing and slots_in_use:
        return
    groups = sorted(_groups(run, cohorts), key=lambda group: len(group.indices))
    # A job's parallelism is fixed, so one that gets only a few slots must not be given a long backlog.
    tasks_per_slot = 2 * math.ceil(len(run.tasks(*UNFINISHED)) / capacity) if slots_in_use else run.traits.task_count
    free, remaining = capacity - slots_in_use, sum(len(group.indices) for group in groups)
    # If no job is running, each group gets slots in proportion to its size, so that all finish together. Otherwise the
    # largest group is served first; small ones wait and gather more failures, rather than become many small jobs.
    for group in reversed(groups) if slots_in_use else groups:
        if free <= 0:
            break
        slots = min(len(group.indices), free if slots_in_use else max(free * len(group.indices) // remaining, 1))
        _add_attempt(decision, replace(group, indices=first(group.indices, slots * tasks_per_slot)), slots)
        free -= slots
        remaining -= len(group.indices)


def _slots_in_use(run: Run) -> int:
    return sum(min(a.parallelism, len(a.open_tasks)) for a in run.attempts if not a.ended)


def _groups(run: Run, cohorts: list[Cohort]) -> Iterator[Cohort]:
    """One cohort for each job to be: the tasks with the same next shape, as many as a job can hold."""
    alike = defaultdict(list)
    for cohort in cohorts:
        alike[cohort.shape, cohort.retry.as_first_run, cohort.bet is None].append(cohort)
    for members in alike.values():
        indices = union(member.indices for member in members)
        retry = Retry(
            expected_s=sum(m.retry.expected_s * len(m.indices) for m in members) / len(indices),
            queued_since=min(member.retry.queued_since for member in members),
            replay=all(member.retry.replay for member in members),
            names_machine=any(member.retry.names_machine for member in members),
            asked_by_job=all(member.retry.asked_by_job for member in members),
            as_first_run=members[0].retry.as_first_run,
            left_to_batch=members[0].retry.as_first_run and run.traits.retries_natively,
            owed_in_observe_mode=any(is_owed(run, member) for member in members),
            note="; ".join(sorted({member.retry.note for member in members} - {""})),
        )
        highest = max(members, key=lambda member: member.steps_up)
        group = replace(highest, task_try=max(member.task_try for member in members), retry=retry)
        most = _most_in_one_job(run, indices, members)
        while part := first(indices, most):
            yield replace(group, indices=part)
            indices -= part


def _most_in_one_job(run: Run, indices: Indices, members: list[Cohort]) -> int:
    """Where one task's failure stops the others, they are parted further each time, until the healthy ones finish."""
    fitting, interruptions = max(run.traits.tasks_per_retry, 1), max(member.interruptions for member in members)
    if interruptions and run.has_independent_tasks:
        return min(fitting, math.ceil(len(indices) / min(4**interruptions, MOST_PARTS)))
    too_many_counts = len(indices) > MOST_LISTED and len({member.times_run for member in members}) > 1
    return len(indices) if indices == run.all_tasks and (run.all_or_nothing or not too_many_counts) else fitting


def _add_attempt(decision: Decision, group: Cohort, slots: int) -> None:
    """Fixes the job's region, id and nonce (and with that its request id) before anything can be created."""
    run, now = decision.run, decision.now
    number, shape = run.next_number, packed_for(run, decision.profile, group, slots)
    job, nonce = JobName(shape.region, retry_id(run.id, number)), digest(run.id, number, now)[:16]
    run.add_attempt(transitions.plan_attempt(number, job, replace(group, shape=shape), slots, nonce=nonce, now=now))
    run.update(group.indices, transitions.launch, shape)
    if group.bet:  # some of them may have been drawn into it, since they can only run with the others
        run.update(group.indices - run.betting, transitions.set_bet, group.bet)
