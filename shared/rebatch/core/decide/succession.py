"""One run continuing another, so that no task ever runs in both.

Whoever continues a run first claims it, by a command. That takes the tasks which are to run again, and closes the run
to replays and to other claims. They then create the job themselves, within the claim's lease. The claim lapses if no
job comes. The new run has every task: those that it does not run stay with the earlier run until they end there.
"""

from msgspec.structs import replace

from rebatch.core.decide.charges import Failure, run_again
from rebatch.core.decide.claims import LEASE_S
from rebatch.core.decide.context import Decision, Snapshot
from rebatch.core.decide.dead_ends import give_up_waiting
from rebatch.core.decide.schedule import reopened
from rebatch.core.errors import BadInput
from rebatch.core.job.continued import continues_of
from rebatch.core.job.names import name_of
from rebatch.core.model import reasons, transitions
from rebatch.core.model.cohort import UNFINISHED, Cohort, Retry, Stage
from rebatch.core.model.indices import NONE, Indices, name_tasks, parse_indices, union
from rebatch.core.model.names import NO_NAMES, TaskNames
from rebatch.core.model.reasons import Refusal, Refused
from rebatch.core.model.run import Run
from rebatch.core.model.succession import Successor
from rebatch.core.protocol.commands import Command, changed
from rebatch.core.sizing.carrying import sizes_reached

_FIRST_TRY = Retry(as_first_run=True, owed_in_observe_mode=True, note="it continues at the size that it had reached")


def in_progress(run: Run) -> Indices:
    """The tasks that no other run may take. It may take those that a brake holds, since they are in no job."""
    return (run.tasks(*UNFINISHED) - _braked(run)) | run.tasks_in_jobs


def _braked(run: Run) -> Indices:
    return union(cohort.indices for cohort in run.waiting if cohort.hold and not run.waits_for) - run.tasks_in_jobs


def check_can_take(run: Run, indices: Indices, names: TaskNames = NO_NAMES) -> None:
    """Raises Refused if no new run may take these tasks now."""
    if run.is_placeholder:
        raise Refused(Refusal.JOB_UNREAD)
    if run.successor:
        raise reasons.already_continued(run.successor)
    if active := in_progress(run) & (indices if run.has_independent_tasks else run.all_tasks):
        raise Refused(Refusal.STILL_ACTIVE, tasks=names.describe(active))


def claim(run: Run, command: Command, now: float) -> str:
    """Applies a `continue` command to a draft, and says what it did. One that names no job withdraws its claim."""
    if not command.job:
        if not run.successor or run.successor.key != command.key or run.successor.run:
            raise BadInput("the run has no such claim to withdraw")
        job_id, run.successor = run.successor.job.id, None
        return f"not continued after all, as job {job_id} could not be created"
    taken, left_out = command.confirmed or NONE, parse_indices(command.left_out) if command.left_out else NONE
    run.check_has(taken | left_out)
    check_can_take(run, taken)
    moved_on = union(parse_indices(text) - run.in_state(state) for state, text in (command.previewed or {}).items())
    if moved_on := moved_on | (taken & command.replayed_since(run)):
        raise changed(run, name_tasks(moved_on))
    job = name_of(command.job)
    assert job  # `Command.check` has seen to that
    run.successor = Successor(
        job=job, key=command.key, taken=taken, held=_braked(run), left_out=left_out - taken, lease_until=now + LEASE_S
    )
    run.lapsed_claim = None
    return f"handing over to job {job.id}"


def with_successor_begun(run: Run, later: Run, now: float) -> Run:
    """The run, told that the job of its claim exists. A caller that was suspended may have created it late."""
    lapsed = run.lapsed_claim if run.lapsed_claim and not run.lapsed_claim.taken & in_progress(run) else None
    claimed = run.successor or lapsed
    if not (claimed and later.predecessor and claimed.key == later.predecessor.key) or claimed.run:
        return run
    return replace(reopened(run, now), successor=replace(claimed, run=later.id), lapsed_claim=None)


def follow_successor(decision: Decision, snapshot: Snapshot) -> None:
    """Settles the claim, hands its held tasks over, and stops those that its run wants stopped."""
    run, seen = decision.run, snapshot.successor
    if not (run.successor and seen):
        return
    claimed = run.successor
    if seen.run:
        run.successor = replace(claimed, run=seen.run.id, lease_until=None)
        give_up_waiting(decision, claimed.taken, reasons.HandedOver(seen.run.id))
        dear = union(cohort.indices for cohort in run.waiting if isinstance(cohort.hold, reasons.CostHold))
        stranded = claimed.held | (claimed.left_out & _braked(run)) | (NONE if run.tasks_in_jobs else dear)
        give_up_waiting(decision, stranded, reasons.NeverReleased())
        unwanted = seen.run.stopping & seen.run.with_predecessor & run.tasks(*UNFINISHED)
        if seen.run.stopped_by and (unwanted := unwanted - run.stopping):
            run.stop(unwanted, seen.run.stopped_by, decision.now)
    elif seen.job and (mark := continues_of(seen.job)) and mark.key == claimed.key:
        run.successor = replace(claimed, run=seen.job.uid)
    elif claimed.lease_until is not None and seen.at > claimed.lease_until:
        run.successor, run.lapsed_claim = None, claimed


def follow_predecessor(decision: Decision, snapshot: Snapshot) -> None:
    """Takes over the tasks that are to run here, and those that have ended in the earlier run."""
    run, seen = decision.run, snapshot.predecessor
    if not (run.predecessor and run.with_predecessor and seen):
        return
    link, earlier = run.predecessor, seen.run
    if not (earlier and earlier.successor and earlier.successor.key == link.key):
        run.update(link.tasks, transitions.cancel, reasons.NotHandedOver(link.run))
        run.predecessor = replace(link, tasks=NONE)
        return
    to_run = (link.tasks & earlier.successor.taken) | (link.tasks - earlier.all_tasks)
    ended = link.tasks - to_run - earlier.tasks(*UNFINISHED) - earlier.tasks_in_jobs
    base = next(run.among(link.tasks)).shape
    for shape, tasks in sizes_reached(earlier, to_run | ended, base, link.asked, decision.profile).items():
        run.update(tasks & to_run, run_again, Failure.TAKEN_OVER, None, shape, _FIRST_TRY)
        run.update(tasks & ended, transitions.reshape, shape)
    for theirs in earlier.among(ended):
        _inherit(run, earlier, theirs, earlier.successor.left_out)
    still_there = link.tasks - to_run - ended
    for theirs in earlier.among(still_there):
        run.update(theirs.indices, transitions.hold, theirs.hold)
    overlapped = ended and (earlier.ended_at or decision.now) > run.created_at
    run.predecessor = replace(link, tasks=still_there, ran_until=decision.now if overlapped else link.ran_until)


def _inherit(run: Run, earlier: Run, theirs: Cohort, left_out: Indices) -> None:
    """Gives the tasks the result that they had. Their failures stay counted in the run where they happened."""
    tasks = theirs.indices
    if theirs.stage is Stage.SUCCEEDED:
        run.update(tasks, transitions.inherit, theirs)
        return
    singled_out, no_row = tasks & earlier.singled_out, (tasks & left_out) - earlier.singled_out
    run.update(tasks - singled_out - no_row, transitions.inherit, theirs)
    run.update(singled_out, transitions.cancel, reasons.LeftOut(earlier.id, cancelled=True))
    run.update(no_row, transitions.cancel, reasons.LeftOut(earlier.id))
    run.single_out(singled_out)
