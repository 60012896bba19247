"""rebatch's production service and four modelled strategies, each on the same workload with the same luck."""

from collections.abc import Callable
from functools import cache, partial

from msgspec.structs import replace

from infra.benchmarks.fast_rig import FastRig
from infra.benchmarks.figures import Bar, Baseline, Figure, Panel, Result, Target, quantity, require
from infra.benchmarks.rig import DAY, KILLED, MINUTE, OTHER_REGION, PREEMPTED, TICK_S, Rig, job_spec
from infra.benchmarks.scenario import ARRAY_EVERY_MINUTES, ARRAYS, Bill, Scenario, Task, draw_tasks
from rebatch.core.job.fields import JobJson
from rebatch.core.job.shapes import shape_of
from rebatch.core.machines.machine_types import memory_share_mib
from rebatch.core.model.shape import Shape
from rebatch.core.policy import Profile, Step
from rebatch.core.sizing.steps import apply_step
from rebatch.emulators.stack import REGION

MOST_RETRIES = 10  # Batch allows no more
USUAL = shape_of(job_spec(), region=REGION)
SPOT_POLICY = f"""
version: 1
defaults:
  patience: 30m
  causes:
    preempted: {{retries: {MOST_RETRIES}, on_demand_after: null}}
sites:
  - {{name: iowa, region: {REGION}, usual_wait: 2m}}
  - {{name: carolina, region: {OTHER_REGION}, usual_wait: 5m}}
"""

Rule = Callable[[Shape, int, int], Shape | None]
"""From a task's last shape, its exit code and its number of attempts, to the shape of its retry."""


def run(quick: bool) -> Result:
    tasks = draw_tasks(200 if quick else 5000)
    recoverable = sum(not task.buggy for task in tasks)
    policies = {"rebatch, built-in policy": "", "rebatch, Spot policy": SPOT_POLICY}
    ours = {name: supervised(tasks, policy) for name, policy in policies.items()}
    peers = {f"{name} (modelled)": bill for name, bill in modelled(tasks).items()}
    native = next(Baseline(name, bill.finished) for name, bill in peers.items())
    everything = Target("at least", recoverable)
    figures = [
        Figure(f"Tasks finished of {len(tasks):,}: {name}", bill.finished, "", native, everything, detail=True)
        for name, bill in ours.items()
    ]
    bills = ours | peers
    bars = [Bar(name, bill.usd, _ending(bill, recoverable), name in ours) for name, bill in bills.items()]
    table = [["Strategy", f"Finished, of {recoverable:,} recoverable", "Cost", "Elapsed", "Attempts"]] + [
        [name, quantity(b.finished), quantity(b.usd, "USD"), f"{b.hours:.1f} h", quantity(b.attempts)]
        for name, b in bills.items()
    ]
    return Result(figures=figures, panels=[Panel(f"Cost of {len(tasks):,} Spot tasks", "USD", bars)], table=table)


def supervised(tasks: list[Task], policy: str) -> Bill:
    with FastRig(policy, regions=f"{REGION},{OTHER_REGION}") as rig:
        scenario = Scenario(rig, tasks)
        _submit_arrays(rig, len(tasks), partial(_spec, USUAL), lambda minutes: rig.play(minutes * MINUTE))
        rig.play(3 * DAY)
        require(rig.states().keys() <= {"succeeded", "failed"}, f"after three days the runs are {rig.states()}")
        return scenario.bill()


def modelled(tasks: list[Task]) -> dict[str, Bill]:
    largest = _with_memory(USUAL, max(task.memory_mib for task in tasks))
    return {
        "Batch's own retry": _driven(tasks, USUAL, None),
        "dsub's policy": _driven(tasks, USUAL, dsub_rule),
        "plain doubling": _driven(tasks, USUAL, doubling_rule),
        "sized for the worst case": _driven(tasks, largest, None),
    }


def dsub_rule(shape: Shape, exit_code: int, attempts: int) -> Shape | None:
    """`--retries 3 --preemptible 3`: any failure is retried at the same size, the last time on demand."""
    if attempts > 3:
        return None
    return shape if attempts < 3 else replace(shape, provisioning="STANDARD")


def doubling_rule(shape: Shape, exit_code: int, attempts: int) -> Shape | None:
    """Always on Spot: twice the memory after exit 137, the same after a preemption, and no retry for anything else."""
    if attempts > MOST_RETRIES or exit_code not in (KILLED, PREEMPTED):
        return None
    return _with_memory(shape, 2 * memory_share_mib(shape)) if exit_code == KILLED else shape


def _driven(tasks: list[Task], first: Shape, rule: Rule | None) -> Bill:
    """Polls for failures and gives each a job of its own. With no rule, Batch itself retries the preempted."""
    with Rig() as rig:
        scenario, failed = Scenario(rig, tasks), list[tuple[int, Shape, int]]()
        scenario.on_failure = lambda *failure: failed.append(failure)

        def wait(minutes: int) -> None:
            for _ in range(minutes * MINUTE // TICK_S):
                rig.advance(TICK_S)
                for task, shape, exit_code in failed:
                    if rule and (retry := rule(shape, exit_code, scenario.attempts[task])):
                        rig.submit(f"task-{task}-{scenario.attempts[task]}", _spec(retry, task, 1))
                failed.clear()

        _submit_arrays(rig, len(tasks), partial(_spec, first, native_retry=rule is None), wait)
        while rig.batch.next_event_at() is not None:
            wait(10)
        return scenario.bill()


def _submit_arrays(rig: Rig, tasks: int, spec: Callable[[int, int], JobJson], wait: Callable[[int], None]) -> None:
    size = tasks // ARRAYS
    for first_task in range(0, tasks, size):
        rig.submit(f"array-{first_task}", spec(first_task, size))
        wait(ARRAY_EVERY_MINUTES)


def _spec(shape: Shape, first_task: int, tasks: int, *, native_retry: bool = False) -> JobJson:
    spec = job_spec(
        tasks, machine=shape.machine_type, memory_mib=shape.memory_mib, spot=shape.spot, FIRST_TASK=str(first_task)
    )
    if native_retry:
        when_preempted = {"action": "RETRY_TASK", "actionCondition": {"exitCodes": [PREEMPTED]}}
        spec["taskGroups"][0]["taskSpec"] |= {"maxRetryCount": MOST_RETRIES, "lifecyclePolicies": [when_preempted]}
    return spec


@cache
def _with_memory(shape: Shape, memory_mib: int) -> Shape:
    """Peers pick machines as well as rebatch does, so that no strategy wins on the choice of a type."""
    return apply_step(shape, Step(memory_mib=memory_mib), Profile())


def _ending(bill: Bill, recoverable: int) -> str:
    lost = recoverable - bill.finished
    return f"{f'loses {lost:,} tasks' if lost else 'finishes'}, {bill.hours:.1f} h"
