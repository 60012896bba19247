"""Learns sizes from what similar tasks needed, for first attempts and for retries.

A task shows what it needs in two ways: it succeeds after it ran out of memory at a smaller size, or the probe measures
it. The size of a machine on which it merely succeeded shows nothing. Each attempt leaves one stat of its tasks' needs.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from rebatch.core.machines.machine_types import memory_share_mib
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Cohort, Stage, count_of
from rebatch.core.model.indices import Indices, union
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.model.shared_stats import SharedState, Stat, needs_series, percentile
from rebatch.core.model.use import counts_among
from rebatch.core.model.verdict import LOST_VM_CODES, Cause, CauseKind, Memory, Verdict
from rebatch.core.policy import Profile
from rebatch.core.sizing.first_shape import Learned
from rebatch.core.sizing.shrinking import Enough, is_shrunk
from rebatch.core.units import size_class

SEVERAL = 3
"""Nothing is learned from fewer tasks."""
MOST_GROWTH = 4
"""What is learned gives a task at most this many times the memory that it had or asked for."""

LEAST_TO_SHRINK = 5
WELL_KNOWN = 20
"""With fewer measured tasks than this on the job's own image tags, the wide margin applies."""
MEMORY_MARGIN, CPU_MARGIN, WIDE_MARGIN = 1.25, 1.15, 1.5
KERNEL_MIB = 256
"""The kernel keeps some of a VM's memory for itself, which the probe does not see as used."""
DISK_MARGIN, DISK_SPARE_GB = 1.5, 5


class Needs(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What tasks that succeeded showed. The maps count tasks by an amount."""

    version: str = ""
    fitted: int = 0
    """How many were not measured, and needed no more than their job asked for."""
    sufficed_mib: dict[int, int] = {}
    """For the others that were not measured: the memory at which they succeeded, having run out of less."""
    used_mib: dict[int, int] = {}
    used_cpu_milli: dict[int, int] = {}
    disks_mib: dict[str, int] = {}
    unshrinkable: int = 0
    """How many succeeded only once their shrinking was undone, for a reason that measuring does not explain."""

    @property
    def measured(self) -> int:
        return sum(self.used_mib.values())


# What an attempt teaches


def stats_of_needs(run: Run, attempt: Attempt, now: float) -> Iterator[Stat]:
    """One if there is anything to tell, which replaces the attempt's last. Ask whenever more tasks have succeeded."""
    if run.sizing_key and (needs := _needs_in(run, attempt)) != Needs(version=run.image_tags_digest):
        key, text = f"{run.id} {attempt.number}", msgspec.json.encode(needs).decode()
        yield Stat(series=needs_series(run.sizing_key), key=key, at=now, text=text)


def may_be_from_shrinking(shape: Shape, verdict: Verdict) -> bool:
    """Whether having less could explain the failure. Even a bug may be a program's way of running short."""
    elsewhere = verdict.cause in (Cause.PREEMPTED, Cause.INFRASTRUCTURE) and verdict.exit_code not in LOST_VM_CODES
    old_output = verdict.cause is Cause.MISSING_OUTPUT and verdict.hopeless
    return is_shrunk(shape) and not (elsewhere or old_output) and verdict.cause.kind is not CauseKind.QUEUE


def _needs_in(run: Run, attempt: Attempt) -> Needs:
    use, shape = attempt.use, attempt.shape
    rerun = union(later.indices for later in run.attempts_from(attempt.number + 1))
    done = (attempt.indices & run.tasks(Stage.SUCCEEDED)) - rerun - use.killed
    measured = union(use.memory_mib.values()) & done
    earlier = [(a.shape, f) for a in run.attempts if a.number < attempt.number for f in a.findings]
    share_mib = memory_share_mib(shape)
    starved = union(f.indices for had, f in earlier if _ran_out(f.verdict) and memory_share_mib(had) < share_mib)
    undone = union(f.indices for had, f in earlier if may_be_from_shrinking(had, f.verdict) and not _ran_out(f.verdict))
    climbed = (starved & done) - measured
    as_asked = shape.memory_mib <= run.attempt(1).shape.as_asked().memory_mib
    return Needs(
        version=run.image_tags_digest,
        fitted=len(done - measured - climbed) if as_asked else 0,
        sufficed_mib={shape.memory_mib: len(climbed)} if climbed else {},
        used_mib=counts_among(use.memory_mib, measured),
        used_cpu_milli=_cpu_used(attempt, measured),
        disks_mib=use.disks_mib if measured else {},
        unshrinkable=len(undone & done),
    )


def _ran_out(verdict: Verdict) -> bool:
    return verdict.full_memory is Memory.VM


def _cpu_used(attempt: Attempt, measured: Indices) -> dict[int, int]:
    """A task with bursts uses less on average once its vCPUs are cut, which must not get them cut again and again."""
    shape, counts = attempt.shape, Counter[int]()
    was_cut = shape.asked is not None and shape.cpu_milli < shape.asked.cpu_milli
    least = int(shape.cpu_milli / WIDE_MARGIN) if was_cut else 0
    for amount, tasks in counts_among(attempt.use.cpu_milli, measured).items():
        counts[max(amount, least)] += tasks
    return dict(counts)


# What is made of it


def learned_memory_mib(run: Run, profile: Profile, shared: SharedState, cohort: Cohort, had_mib: int) -> int:
    """The least memory for the retry of tasks that have just run out of `had_mib`; 0 if nothing is known.

    That is what most of the tasks that needed more came to need. And the steps are made steep enough for the last
    retry to reach the largest need.
    """
    if not (profile.learn.retries and run.sizing_key):
        return 0
    needs = _total(_read(shared.series(needs_series(run.sizing_key))))
    if needs.measured + sum(needs.sufficed_mib.values()) < SEVERAL:
        return 0
    larger = _sizes_above(needs, had_mib)
    usual = percentile(larger, 0.5) if larger.total() >= SEVERAL else 0
    later_retries = min(
        profile.causes[Cause.OUT_OF_MEMORY].retries - count_of(cohort.failures_since_replay, Cause.OUT_OF_MEMORY),
        profile.limits.attempts_per_task - cohort.attempts_used - 1,
        10,
    )
    reach: int = MOST_GROWTH ** max(later_retries, 0)
    return min(max(usual, math.ceil(max(larger, default=0) / reach)), MOST_GROWTH * had_mib)


def for_first_attempt(stats: Sequence[Stat], version: str, shape: Shape) -> Learned:
    """For a job on the image tags `version`, which would otherwise get this shape."""
    known = _read(stats)
    own = _total([each for each in known if each.version == version])
    well_known = own.measured >= WELL_KNOWN
    needs, had_mib = own if well_known else _total(known), memory_share_mib(shape)
    tasks = needs.fitted + needs.measured + sum(needs.sufficed_mib.values())
    larger = _sizes_above(needs, had_mib)
    if larger.total() >= max(SEVERAL, tasks / 2):
        return Learned(tasks=tasks, more_mib=min(percentile(larger, 0.5), MOST_GROWTH * had_mib))
    if needs.measured < LEAST_TO_SHRINK or needs.unshrinkable > needs.measured / 100:
        return Learned()
    memory_margin, cpu_margin = (MEMORY_MARGIN, CPU_MARGIN) if well_known else (WIDE_MARGIN, WIDE_MARGIN)
    enough = Enough(
        memory_mib=_rounded_up(percentile(needs.used_mib, 0.99) * memory_margin + KERNEL_MIB, 256),
        cpu_milli=_rounded_up(percentile(needs.used_cpu_milli, 0.95) * cpu_margin, 1000),
        disks_gb={name: math.ceil(mib / 1024 * DISK_MARGIN) + DISK_SPARE_GB for name, mib in needs.disks_mib.items()},
    )
    return Learned(tasks=needs.measured, enough=enough)


def _sizes_above(needs: Needs, had_mib: int) -> Counter[int]:
    """The tasks that needed more than `had_mib`, by the size to give such a task."""
    sizes = Counter({mib: tasks for mib, tasks in needs.sufficed_mib.items() if mib > had_mib})
    for mib, tasks in needs.used_mib.items():
        if mib + KERNEL_MIB > had_mib:
            sizes[size_class(math.ceil(mib * MEMORY_MARGIN) + KERNEL_MIB)] += tasks
    return sizes


def _read(stats: Sequence[Stat]) -> list[Needs]:
    known = []
    for stat in stats:
        with suppress(msgspec.DecodeError):  # a later release's, perhaps
            known.append(msgspec.json.decode(stat.text, type=Needs))
    return known


def _total(parts: Sequence[Needs]) -> Needs:
    def added(maps: Iterable[dict[int, int]]) -> dict[int, int]:
        return sum(map(Counter, maps), Counter[int]())

    return Needs(
        fitted=sum(each.fitted for each in parts),
        sufficed_mib=added(each.sufficed_mib for each in parts),
        used_mib=added(each.used_mib for each in parts),
        used_cpu_milli=added(each.used_cpu_milli for each in parts),
        disks_mib=dict(sorted(pair for each in parts for pair in each.disks_mib.items())),  # a name's last pair stands
        unshrinkable=sum(each.unshrinkable for each in parts),
    )


def _rounded_up(amount: float, step: int) -> int:
    return max(math.ceil(amount / step), 1) * step
