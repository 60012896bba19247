"""Which tasks a replay takes, and the shapes that it gives them. Its preview and the replay itself both ask here."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rebatch.core.build.reshaping import set_images
from rebatch.core.decide.plan import demand
from rebatch.core.digests import digest
from rebatch.core.engines import engine_in
from rebatch.core.job.view import Job
from rebatch.core.machines.cost import expected_usd
from rebatch.core.model import transitions
from rebatch.core.model.attempt import UNSEEN
from rebatch.core.model.cohort import Cohort, Retry, Stage, State, by_shape
from rebatch.core.model.indices import NONE, Indices, format_indices, name_tasks, parse_indices, union
from rebatch.core.model.reasons import Refusal, Refused, already_continued
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.policy import Policy
from rebatch.core.protocol.commands import Command, changed
from rebatch.core.sizing.fit import packed_for
from rebatch.core.sizing.steps import apply_step


class Rerun(NamedTuple):
    """What a replay would do with some tasks that have the same shape."""

    indices: Indices
    before: Shape
    after: Shape
    usd: float
    """At list price, if each runs as long as it last did. 0 if no price or running time is known."""


def tasks_to_replay(run: Run, command: Command, policy: Policy) -> Indices:
    """Raises BadInput if there are none, if they cannot be replayed now, or if they are not as its preview showed."""
    if run.traits.why_not_copied and not run.successor:
        raise Refused(Refusal.NOT_COPIED, why=run.traits.why_not_copied)
    indices = _still_as_confirmed(run, command) or _asked_for(run, command)
    if run.successor and not (indices and indices <= run.tasks(Stage.WAITING) - run.successor.handed_over):
        raise already_continued(run.successor)  # only a hold on a task that is still its own can be lifted
    if replayed := indices & command.replayed_since(run):
        raise changed(run, name_tasks(replayed))
    if run.stopping and (run.stopped_whole or not indices or indices & run.stopping):
        raise Refused(Refusal.STOPPING, tasks=name_tasks(indices & run.stopping or run.stopping))
    if not indices:
        raise _nothing_to_replay(run, command)
    if run.traits.gang and not command.previewed:
        indices = run.all_tasks
    if active := indices & (run.in_state(State.ACTIVE) | run.tasks(Stage.LAUNCHED)):
        raise Refused(Refusal.STILL_ACTIVE, tasks=name_tasks(active))
    needed = run.all_tasks if run.all_or_nothing else indices
    if command.skip_cancelled and (cancelled := needed & run.in_state(State.CANCELLED)):
        by_name = f"rebatch replay {run.id} --indices {format_indices(needed)}"
        raise Refused(Refusal.CANCELLED, tasks=name_tasks(cancelled), by_name=by_name)
    if indices != needed:
        raise Refused(Refusal.INDIVISIBLE, obstacle=run.why_all_or_nothing)
    if run.traits.why_starts_only_once and any(cohort.times_run for cohort in run.among(indices)):
        engine = engine_in(run.labels)
        way_on = f"Run {engine.name} again, with {engine.how_to_resume}"
        raise Refused(Refusal.NOT_COPIED, why=f"{run.traits.why_starts_only_once}. {way_on}")
    if command.image_tag and run.traits.image_count != 1:
        raise Refused(Refusal.NOT_ONE_IMAGE, images=run.traits.image_count)
    if command.fingerprint and command.fingerprint != fingerprint(run, reruns(run, indices, command, policy)):
        raise changed(run, f"the attempt or shape of {name_tasks(indices)}")
    return indices


def replay(run: Run, indices: Indices, command: Command, policy: Policy) -> None:
    note = f"replayed{f': {command.reason[:200]}' if command.reason else ''}"
    expected_s = _mean_seconds(run, indices)
    retry = Retry(replay=True, names_machine=bool(command.machine_type), note=note, expected_s=expected_s)
    run.begin_replay(indices)
    run.update(indices, lambda cohort: transitions.replay(cohort, _shape_for(cohort, run, command, policy), retry))


def reruns(run: Run, indices: Indices, command: Command, policy: Policy) -> list[Rerun]:
    """The shapes and costs of a replay of these tasks, grouped into jobs as `plan` will group them. Raises BadInput."""
    profile, retry = policy.profile_of(run), Retry(names_machine=bool(command.machine_type))
    replayed: dict[Shape, Cohort] = {}
    for before, alike in by_shape(run.among(indices)).items():
        shape = _shape_for(alike[0], run, command, policy)
        replayed[before] = replace(alike[0], indices=union(c.indices for c in alike), shape=shape, retry=retry)
    if run.all_or_nothing:
        largest = max(replayed.values(), key=demand).shape
        replayed = {before: replace(cohort, shape=largest) for before, cohort in replayed.items()}
    jobs, seconds, found = by_shape(replayed.values()), _mean_seconds(run, indices), []
    for before, cohort in replayed.items():
        at_once = min(sum(len(each.indices) for each in jobs[cohort.shape]), run.traits.parallelism)
        after = packed_for(run, profile, cohort, at_once)
        found.append(Rerun(cohort.indices, before, after, expected_usd(after, len(cohort.indices), seconds)))
    return found


def fingerprint(run: Run, shown: Iterable[Rerun]) -> str:
    """It differs once any of the tasks has had another try, or would be given another shape."""
    tasks = defaultdict[tuple[int, Shape], Indices](Indices)
    for rerun in shown:
        for cohort in run.among(rerun.indices):
            tasks[cohort.task_try, rerun.after] |= cohort.indices
    return digest(*sorted(msgspec.json.encode((key, format_indices(each))) for key, each in tasks.items()))[:32]


def tags_to_read(spec: Job, shape: Shape) -> list[str]:
    """The tags whose digests a job in this shape awaits. A run that was never pinned stays so.

    A replay takes its images' tags as they now stand. Their digests are read once, and its retries keep them.
    """
    if shape.image_digests != () or not spec.names_a_digest:
        return []
    return spec.edited(set_images, shape).tags


def with_digests(run: Run, version: str, digests: Mapping[str, str]) -> Run:
    """Gives the digests to every task and planned job that awaits this version: a replay may take several jobs."""
    run = run.draft()

    def pinned(shape: Shape) -> Shape:
        awaits = shape.image_digests == () and shape.image_version == version
        return replace(shape, image_digests=tuple(digests.items())) if awaits else shape

    run.update(run.all_tasks, lambda cohort: transitions.reshape(cohort, pinned(cohort.shape)))
    for attempt in run.attempts:
        if attempt.state in UNSEEN:
            transitions.reshape_attempt(attempt, pinned(attempt.shape))
    return run


def _asked_for(run: Run, command: Command) -> Indices:
    """The tasks that were chosen; if none were, the failed and cancelled ones; if there are none, the held ones."""
    chosen, cancelled = command.chosen_in(run), run.in_state(State.CANCELLED)
    if command.held:
        return _in_state(run, command, State.HELD) & (chosen or run.all_tasks)
    if chosen:  # if all of them are to be skipped, they stay, for the refusal to name
        return (chosen - cancelled or chosen) if command.skip_cancelled else chosen
    restarted = NONE if command.skip_cancelled or command.cause else cancelled - run.left_out  # no cause ended those
    return (_in_state(run, command, State.FAILED) | restarted) or _in_state(run, command, State.HELD)


def _still_as_confirmed(run: Run, command: Command) -> Indices | None:
    """The tasks that its preview counted, if it had one. Raises BadInput if any is now in another state."""
    chosen = command.chosen_in(run)
    for state, text in (command.previewed or {}).items():
        still = run.in_state(state) if chosen or run.traits.gang else _in_state(run, command, state)
        if others := parse_indices(text) - (still & (chosen or run.all_tasks)):
            raise changed(run, name_tasks(others))
    return command.confirmed


def _in_state(run: Run, command: Command, state: State) -> Indices:
    return union(c.indices for c in run.cohorts if c.state is state and command.cause in (None, c.cause))


def _nothing_to_replay(run: Run, command: Command) -> Refused:
    refusal = Refusal.ALL_SUCCEEDED if run.state is State.SUCCEEDED else Refusal.NOTHING_TO_REPLAY
    task = f"task that ended on {command.cause}" if command.cause else "held task" if command.held else "failed task"
    return Refused(refusal, state=run.state, task=task)


def _shape_for(cohort: Cohort, run: Run, command: Command, policy: Policy) -> Shape:
    shape = apply_step(cohort.shape, command.step, policy.profile_of(run))
    if not run.traits.image_count or (cohort.state is State.HELD and not command.image_tag):
        return shape  # releasing a brake corrects nothing, so it keeps the image that the rest of the run has
    return replace(shape, image_version=command.image_tag or shape.image_version, image_digests=())


def _mean_seconds(run: Run, indices: Indices) -> float:
    return next((a.mean_seconds for a in reversed(run.attempts) if a.indices & indices and a.task_seconds), 0)
