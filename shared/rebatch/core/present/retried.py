"""What `rebatch exec` says at its end. An engine's own records keep only each task's first size and attempt."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rebatch.core.engines import engine_in
from rebatch.core.engines.protocol import Knobs
from rebatch.core.job.marks import CALL_LABEL
from rebatch.core.machines.machine_types import memory_share_mib
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Stage
from rebatch.core.model.indices import union
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.model.use import BOOT_DISK
from rebatch.core.model.verdict import Cause
from rebatch.core.text import counted
from rebatch.core.units import format_duration, format_mib, format_usd

MOST_STEPS = 20


class Need(NamedTuple):
    """More of one resource than was asked for, with which some tasks ended."""

    cause: Cause
    """The failure that a lack of this resource causes."""
    amount: int
    """In MiB, GB or seconds."""
    sufficed: bool
    tasks: int


class Account(NamedTuple):
    """What the summary needs to know of one run."""

    step: str
    knobs: Knobs
    call: str
    """What an engine's tries of one call share."""
    is_next_try: bool
    created_at: float
    tasks: int
    retried: int
    causes: Counter[Cause]
    usd: float
    needs: tuple[Need, ...]
    ended: bool


def account_of(run: Run) -> Account:
    engine = engine_in(run.labels)
    task = engine.task(run.labels)
    attempts = [each for each in run.attempts_to_first_ending if each.uid]
    retries = [each for each in attempts if each.is_extra]
    causes = Counter[Cause]()
    for finding in (finding for each in attempts for finding in each.findings if finding.action == "retry"):
        causes[finding.verdict.cause] += len(finding.indices)
    retried = union(each.indices for each in retries)
    return Account(
        step=task.name if task else run.workload,
        knobs=engine.knobs,
        call=run.labels.get(CALL_LABEL, run.id),
        is_next_try=run.earlier_tries is not None,
        created_at=run.created_at,
        tasks=run.traits.task_count,
        retried=len(retried),
        causes=causes,
        usd=sum(each.cost_usd for each in retries),
        needs=tuple(_needs(run, retries)),
        ended=run.first_ending is not None,
    )


def closing_lines(accounts: Iterable[Account]) -> list[str]:
    """A headline, and then each step that had retries, the dearest first. Empty if nothing was retried."""
    accounts = list(_told_apart(accounts))
    by_step = defaultdict(list)
    for account in accounts:
        by_step[account.step].append(account)
    steps = sorted((step for step in by_step.values() if any(each.retried for each in step)), key=_usd, reverse=True)
    if not steps:
        return []
    lines = [f"retried {_share(accounts)}, which cost {format_usd(_usd(accounts))} at list prices:"]
    lines += [line for step in steps[:MOST_STEPS] for line in _step_lines(step)]
    if rest := steps[MOST_STEPS:]:
        lines.append(f"  and {counted(len(rest), 'cheaper step')}: `rebatch list` has every run")
    if going := sum(not each.ended for each in accounts if each.retried):
        lines.append(f"  {counted(going, 'run')} had not ended, and may cost more: see `rebatch list`")
    return lines


def _told_apart(accounts: Iterable[Account]) -> Iterator[Account]:
    """The oldest first. Only the tries of one task keep the same `call`, even where two tasks look alike."""
    tasks = Counter[str]()
    for account in sorted(accounts, key=lambda each: each.created_at):
        tasks[account.call] += not account.is_next_try
        yield account._replace(call=f"{account.call} {tasks[account.call]}")


def _step_lines(step: Sequence[Account]) -> Iterator[str]:
    causes = sum((each.causes for each in step), Counter[Cause]())
    why = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
    yield f"  {step[0].step}: {_share(step)}{f' ({why})' if why else ''}, {format_usd(_usd(step))}"
    last_tries = {each.call: each for each in step}.values()
    knobs = step[0].knobs
    for cause, knob in {
        Cause.OUT_OF_MEMORY: knobs.memory,
        Cause.DISK_FULL: knobs.disk,
        Cause.TIMEOUT: knobs.time_limit,
    }.items():
        needs = [need for each in last_tries for need in each.needs if need.cause is cause]
        if enough := [need for need in needs if need.sufficed]:
            most, tasks = max(need.amount for need in enough), counted(sum(need.tasks for need in enough), "task")
            yield f"    next time ask for {_amount(cause, most)}, since {tasks} needed more than was asked: set {knob}"
        if short := [need for need in needs if not need.sufficed]:
            least, tasks = min(need.amount for need in short), counted(sum(need.tasks for need in short), "task")
            yield f"    {tasks} failed even with {_amount(cause, least)}"


def _needs(run: Run, retries: Sequence[Attempt]) -> Iterator[Need]:
    """Of the sizes that tasks really ran at. One that was only planned for them shows nothing."""
    for cohort in run.among(union(each.indices for each in retries) & run.tasks(Stage.SUCCEEDED)):
        for cause, amount in _gained(cohort.shape, run.asked).items():
            yield Need(cause, amount, True, len(cohort.indices))
    for attempt in retries:
        gained = _gained(attempt.shape, run.asked)
        for finding in attempt.findings:
            if finding.action == "fail" and not finding.verdict.hopeless and (cause := finding.verdict.cause) in gained:
                yield Need(cause, gained[cause], False, len(finding.indices))


def _gained(shape: Shape, asked: Shape) -> dict[Cause, int]:
    disks = [BOOT_DISK, *(disk.name for disk in shape.disks)]
    runnables = [None, *range(len(shape.timeouts_s))]
    gained = {
        Cause.OUT_OF_MEMORY: [shape.memory_mib] if shape.memory_mib > memory_share_mib(asked) else [],
        Cause.DISK_FULL: [shape.disk_gb(name) for name in disks if shape.disk_gb(name) > asked.disk_gb(name)],
        Cause.TIMEOUT: [shape.time_s(each) for each in runnables if shape.time_s(each) > asked.time_s(each)],
    }
    return {cause: max(amounts) for cause, amounts in gained.items() if amounts}


def _amount(cause: Cause, amount: int) -> str:
    if cause is Cause.OUT_OF_MEMORY:
        return f"{format_mib(amount)} of memory"
    return f"{amount:,} GB of disk" if cause is Cause.DISK_FULL else f"a time limit of {format_duration(amount)}"


def _share(accounts: Sequence[Account]) -> str:
    retried = {each.call: each.retried for each in accounts if each.retried}
    tasks = {each.call: each.tasks for each in accounts}
    return f"{sum(retried.values()):,} of {counted(sum(tasks.values()), 'task')}"


def _usd(accounts: Sequence[Account]) -> float:
    return sum(each.usd for each in accounts)
