"""When many of an array's tasks fail alike, a few scouts are retried first, and the rest follow their example.

That saves the rest from climbing the same ladder of sizes, or from retries that cannot succeed at all. The scouts'
failure speaks only for the tasks from which they were drawn: those that fail later may be quite different.
"""

from collections import Counter
from contextlib import suppress

from msgspec.structs import replace

from rebatch.core.decide.allowance import Allowance, enlarged
from rebatch.core.decide.context import Decision
from rebatch.core.decide.dead_ends import give_up_waiting
from rebatch.core.machines.machine_types import memory_share_mib
from rebatch.core.model import reasons, transitions
from rebatch.core.model.cohort import UNFINISHED, Cohort, Stage
from rebatch.core.model.indices import Indices, sample, union
from rebatch.core.model.run import Run, Scouting
from rebatch.core.model.verdict import VM_SUPPLY_CAUSES, Cause
from rebatch.core.sizing.fit import fit
from rebatch.core.sizing.picking import NoFit

LEAST_TASKS = 100
LEAST_TO_SPEAK = 10
"""If the allowance pays for fewer scouts than this, their failure may be chance, and stops no other task."""


def direct_scouts(decision: Decision, allowance: Allowance) -> None:
    """Acts on what scouts have found, and chooses new ones if a failure has become common or costly."""
    run = decision.run
    if not decision.profile.scouts or not run.has_independent_tasks:
        run.scoutings = ()
        return
    advanced = filter(None, [_advanced(decision, scouting, allowance) for scouting in run.scoutings])
    latest = {(each.cause, each.worked is None, each.under_way and each.scouts): each for each in advanced}
    run.scoutings = tuple(latest.values())
    for cause in dict.fromkeys(cohort.waits_on for cohort in run.cohorts if cohort.waits_on):
        spoken_for = union(each.scouts | followers(run, each) for each in run.scoutings if each.cause is cause)
        scouting_now = union(each.scouts for each in run.scoutings if each.under_way)
        alike = _waiting_on(run, cause) - spoken_for - scouting_now
        if cause not in VM_SUPPLY_CAUSES and (count := _how_many(decision, allowance, cause, alike)) < len(alike):
            run.scoutings += (Scouting(cause=cause, scouts=sample(alike, count), drawn_from=alike),)


def _how_many(decision: Decision, allowance: Allowance, cause: Cause, alike: Indices) -> int:
    """How many of these waiting tasks go first. It is all of them if there is no call for scouts."""
    cohorts = list(decision.run.among(alike))
    if not any(allowance.room(cohort) for cohort in cohorts):
        return len(alike)
    affordable = allowance.scouts_for(cohorts, cause)
    if affordable < len(alike) or _is_common(decision.run, cause, min(c.budget_used(cause) for c in cohorts)):
        return int(min(affordable, decision.profile.scouts))
    return len(alike)


def _is_common(run: Run, cause: Cause, failures: int) -> bool:
    """Whether many tasks, and at least half of those that have ended, failed so this often and have not recovered."""
    own = run.among(run.tasks_attempted) if run.predecessor else run.cohorts
    ended = [c for c in own if c.attempts_used or c.stage in (Stage.UNCHECKED, Stage.SUCCEEDED, Stage.FAILED)]
    alike = (c for c in ended if c.cause is cause and c.stage is not Stage.SUCCEEDED)
    count = sum(len(cohort.indices) for cohort in alike if cohort.budget_used(cause) >= failures)
    return count >= LEAST_TASKS and 2 * count >= sum(len(cohort.indices) for cohort in ended)


def followers(run: Run, scouting: Scouting) -> Indices:
    """The waiting tasks that these scouts stand for. Once a task has followed them, it goes on by itself."""
    before = scouting.ended_before_attempt or run.next_number
    waiting = run.among(_waiting_on(run, scouting.cause))
    tasks = union(c.indices for c in waiting if c.retry.previous_attempt < before and not c.retry.without_remedy)
    failed = scouting.unaffordable or not (scouting.under_way or scouting.worked)
    if failed:
        tasks &= scouting.drawn_from
    else:
        tasks -= union(each.drawn_from for each in run.scoutings if each.unaffordable)
    return tasks - union(each.scouts for each in run.scoutings)


def awaiting_scouts(run: Run) -> Indices:
    """The tasks that must not be retried yet."""
    return union(followers(run, scouting) for scouting in run.scoutings if scouting.under_way)


def hold_with_their_scouts(run: Run) -> None:
    """Tasks whose remaining scouts are all held are held too, or the run would look active for ever."""
    for scouting in run.scoutings:
        holds = [cohort.hold for cohort in run.among(scouting.scouts) if cohort.stage in UNFINISHED]
        if scouting.under_way and holds and all(holds):
            unheld = union(cohort.indices for cohort in run.among(followers(run, scouting)) if not cohort.hold)
            run.update(unheld, transitions.hold, holds[0])


def _waiting_on(run: Run, cause: Cause) -> Indices:
    return union(cohort.indices for cohort in run.cohorts if cohort.waits_on is cause)


def _advanced(decision: Decision, scouting: Scouting, allowance: Allowance) -> Scouting | None:
    """The scouting as it now stands, with its followers dealt with. None if it has nothing more to tell."""
    run, scouts = decision.run, scouting.scouts
    if scouting.under_way:
        succeeded, failed = scouts & run.tasks(Stage.SUCCEEDED), scouts & run.tasks(Stage.FAILED)
        unfinished = list(run.among(scouts & run.tasks(*UNFINISHED)))
        going_on = any(cohort.stage is not Stage.WAITING or allowance.room(cohort) for cohort in unfinished)
        if 2 * len(succeeded) < len(scouts) and going_on:
            return replace(scouting, unaffordable=False)
        if not succeeded and scouts & run.tasks(Stage.CANCELLED):  # so that others are chosen
            return None
        speaks = len(scouts) >= min(LEAST_TO_SPEAK, decision.profile.scouts)
        if not succeeded and unfinished and speaks:
            return replace(scouting, unaffordable=True)
        scouting = replace(scouting, ended_before_attempt=run.next_number, unaffordable=False)
        if succeeded:
            scouting = _with_what_worked(run, scouting, succeeded)
        elif speaks:
            _give_up_followers(decision, scouting, failed)
    if scouting.worked:
        run.update(followers(run, scouting), _following, decision, scouting)
    return scouting


def _with_what_worked(run: Run, scouting: Scouting, succeeded: Indices) -> Scouting:
    """Records the smallest shape that was enough for half of the scouts, or else for all those that succeeded."""
    enough = 0
    for model in sorted(run.among(succeeded), key=lambda cohort: (cohort.steps_up, cohort.shape.memory_mib)):
        enough += len(model.indices)
        if 2 * enough >= len(scouting.scouts):
            break
    seconds = max(attempt.mean_success_seconds for attempt in run.attempts[1:] if attempt.indices & succeeded)
    return replace(scouting, worked=model.shape, steps_up=model.steps_up, seconds=seconds)


def _following(cohort: Cohort, decision: Decision, scouting: Scouting) -> Cohort:
    """Gives the tasks the scouts' duration and, if the scouts had to grow further, their size."""
    own, worked, retry = cohort.shape, scouting.worked, replace(cohort.retry, expected_s=scouting.seconds)
    if worked and scouting.steps_up > cohort.steps_up and memory_share_mib(worked) >= memory_share_mib(own):
        with suppress(NoFit):
            shape = fit(worked.placed_like(own), decision.profile)
            noted = replace(retry, note="at the size that worked for the scouts")
            return enlarged(cohort, shape, noted, scouting.cause)
    return transitions.replan(cohort, own, retry)


def _give_up_followers(decision: Decision, scouting: Scouting, failed: Indices) -> None:
    """Retries that the job's own maxRetryCount asks for are made all the same, as are those that undo a shrinking."""
    run, words = decision.run, Counter[str]()
    for cohort in run.among(failed):
        words[cohort.reason] += len(cohort.indices)
    following = run.among(followers(run, scouting))
    rest = union(c.indices for c in following if not (c.batch_might_retry or c.retry.undoes_shrinking))
    give_up_waiting(decision, rest, reasons.ScoutsGivenUp(len(scouting.scouts), words.most_common(1)[0][0]))
