"""Seeds in which tasks are measured and `submit` shrinks their jobs, though some of the tasks need all they ask for."""

import random
from dataclasses import replace

import msgspec
from msgspec import structs

from rebatch.core.model.shared_stats import Stat
from rebatch.core.model.use import DiskUse, Report
from rebatch.core.model.verdict import Cause
from rebatch.core.policy.keys import Learning
from rebatch.core.sizing.learning import Needs

SHARE_OF_SEEDS = 0.15
ASKED = {"cpuMilli": "8000", "memoryMib": "8192", "bootDiskMib": "92160"}
MODEST = Report(memory_mib=1500, cpu_milli=1000, disks=(DiskUse("/", 9000, 20_000),))
SILENT_KILL = (3, "ValueError: the pipe was closed", Cause.OUT_OF_MEMORY)

# How a task that needs all it asked for fails with less: the exit code, the log, and the cause that it shows.
WITH_TOO_LITTLE = (
    (137, "", Cause.OUT_OF_MEMORY),
    SILENT_KILL,
    (50002, "", Cause.INFRASTRUCTURE),
    (50005, "", Cause.TIMEOUT),
    (1, "cp: error writing '/tmp/x': No space left on device", Cause.DISK_FULL),
    (2, "ValueError: 8 threads need 8 cores", Cause.APPLICATION),
)


def add_shrinking(scenario, seed):
    """It draws from a source of its own, and so changes no other seed."""
    rng = random.Random(f"{seed} shrinking")
    if rng.random() >= SHARE_OF_SEEDS:
        return
    shrink = rng.choice((("memory",), ("memory", "cpus"), ("cpus",), ("disk",), ("memory", "cpus", "disk")))
    profile = structs.replace(scenario.policy.profiles[0], measure=True, learn=Learning(True, True, shrink))
    scenario.policy = structs.replace(scenario.policy, profiles=(profile,))
    scenario.odds = replace(scenario.odds, task_fails=rng.choice((0, 0.1, scenario.odds.task_fails)))
    greedy = rng.choice((0.2, 0.6, 1))
    scenario.works = [
        work if work.stranger else replace(work, through_submit=True, machine="", greedy=greedy)
        for work in scenario.works
    ]


def earlier_stats(series, limit):
    """What `submit` finds: every similar task so far was modest."""
    needs = Needs(used_mib={1500: 50}, used_cpu_milli={1000: 50}, disks_mib={"boot": 9000})
    return [Stat(series=series, key="", at=0, text=msgspec.json.encode(needs).decode())] * series.startswith("needs ")


def has_less_than_asked(record, work):
    request = record.group.task_spec.compute_resource
    boot_gb = record.spec.allocation_policy.instances[0].policy.boot_disk.size_gb or 100
    return bool(work.greedy) and (request.cpu_milli < 8000 or request.memory_mib < 8192 or boot_gb < 100)


def report_of(code, log, cause):
    """A task that loses its VM, or passes its time limit, has none."""
    return None if code > 50000 else structs.replace(MODEST, kills=int((code, log, cause) == SILENT_KILL))
