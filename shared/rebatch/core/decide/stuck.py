"""What to tell a person of tasks that rebatch takes no further: how far they got, and the price of going on."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from rebatch.core.decide.context import Decision
from rebatch.core.job.marks import EXEC_LABEL
from rebatch.core.machines.machine_types import memory_share_mib, size_of, usd_per_task_hour
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Cohort, count_of
from rebatch.core.model.indices import format_indices
from rebatch.core.model.reasons import DeadEnd, RetriesSpent, WayOn
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import GOOGLES_FAULTS, VM_SUPPLY_CAUSES, Cause, Memory, Verdict
from rebatch.core.policy import Profile, Step
from rebatch.core.sizing.fit import packed_for, with_own_gpus
from rebatch.core.sizing.gpus import gpu_gib, most_memory_mib, own_gpu_gib
from rebatch.core.sizing.picking import NoFit
from rebatch.core.sizing.steps import apply_step


def retries_spent(run: Run, cohort: Cohort, verdict: Verdict, budget: int) -> RetriesSpent:
    """For tasks whose last failure is counted. The job's own maxRetryCount may have taken them past the budget."""
    made = count_of(cohort.failures_since_replay, verdict.cause) - 1
    if run.traits.retries_natively and cohort.epoch == 1:  # `times_run` does not have the last try yet
        made += cohort.job_retries_used if cohort.task_try == 1 else max(cohort.times_run - (cohort.task_try - 1), 0)
    fix = verdict.fix
    if not fix and EXEC_LABEL in run.labels:  # no engine would use a replay
        fix = (
            "Run the workflow again"
            if verdict.cause in GOOGLES_FAULTS
            else "Correct the cause, and run the workflow again"
        )
    by_job = made > budget and cohort.job_retries_used > 0
    by_engine = bool(run.earlier_tries and count_of(run.earlier_tries.failures, verdict.cause))
    return RetriesSpent(verdict.cause, budget, fix, made, by_job, by_engine)


def with_way_on(cohort: Cohort, decision: Decision) -> Cohort:
    """Tasks that have just been given up, with the dearer replay that would take them further, if there is one."""
    run, ending, verdict = decision.run, cohort.ending, cohort.verdict
    if not (isinstance(ending, DeadEnd) and verdict and (way_on := _way_on(decision, cohort, verdict))):
        return cohort
    tasks = ("--indices", format_indices(run.all_tasks)) if run.all_or_nothing else ("--cause", str(verdict.cause))
    options = way_on.options if run.traits.task_count == 1 else (*tasks, *way_on.options)
    return replace(cohort, ending=replace(ending, way_on=replace(way_on, options=options)))


def way_out_of_queue(decision: Decision, attempt: Attempt, verdict: Verdict) -> WayOn | None:
    """For a job that has waited long enough, and has nowhere to move."""
    cohort = next(decision.run.among(attempt.open_tasks))
    return _way_on(decision, replace(cohort, indices=attempt.open_tasks), verdict)


def _way_on(decision: Decision, cohort: Cohort, verdict: Verdict) -> WayOn | None:
    run, profile, shape = decision.run, decision.profile, with_own_gpus(cohort.shape)
    if decision.observing or run.traits.why_not_copied or run.traits.why_starts_only_once or shape.template:
        return None
    at_once = run.traits.parallelism if run.all_or_nothing else min(len(cohort.indices), run.traits.parallelism)
    for step, options in _dearer_steps(shape, verdict, profile):
        with suppress(NoFit):
            dearer = apply_step(shape, step, profile)
            now, then = (packed_for(run, profile, replace(cohort, shape=each), at_once) for each in (shape, dearer))
            if size_of(then.machine_type):  # or else its price is not known
                return WayOn(run.id, options, then.machine_type, usd_per_task_hour(then), usd_per_task_hour(now))
    return None


def _dearer_steps(shape: Shape, verdict: Verdict, profile: Profile) -> Iterator[tuple[Step, tuple[str, ...]]]:
    """What would help but takes a person's word, the cheapest first. Each comes with the options of its replay."""
    if verdict.cause in VM_SUPPLY_CAUSES and shape.spot and profile.machines.on_demand and not verdict.all_regions:
        yield Step(spot=False), ("--on-demand",)
    if verdict.cause is not Cause.OUT_OF_MEMORY or not shape.gpus:
        return
    if verdict.full_memory is Memory.GPU:
        larger = (model for model in profile.machines.gpus if gpu_gib(model) > own_gpu_gib(shape))
        yield from ((Step(gpu_type=model), ("--gpu-type", model)) for model in larger)
        return
    had_mib = memory_share_mib(shape)
    if verdict.hopeless or most_memory_mib(shape) > (too_little := max(had_mib, verdict.wanted_mib)):
        return
    for gpus in (shape.gpus << doublings for doublings in range(4)):
        most_mib = most_memory_mib(replace(shape, machine_type="", gpus=gpus, tasks_per_vm=1))
        if most_mib > too_little:
            mib = min(had_mib + too_little, most_mib)
            memory = f"{mib}MiB" if mib % 1024 else f"{mib // 1024}GiB"
            yield Step(gpus=gpus, memory_mib=mib), ("--gpus", str(gpus), "--memory", memory)
