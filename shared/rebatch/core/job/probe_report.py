"""How the probe is known in a job, and the line in which it reports what a task used."""

import re
from collections.abc import Mapping
from typing import Any

from rebatch.core.model.use import DiskUse, Report

PREFIX = "rebatch measured: "

# Jobs outlive releases, and their probes are known by these first lines, so they must never change.
PROBE_SIGNATURE = """#!/bin/sh
# rebatch probe: measures what this task uses. The task does not depend on it.
"""
_AMOUNT = "([0-9]{1,9})"
_MOUNT = r"(/[\w/.-]{0,255})"
_DISK = re.compile(f" {_MOUNT}:{_AMOUNT}:{_AMOUNT}", re.ASCII)
_FULL_BEFORE = re.compile(f" full_before={_MOUNT}", re.ASCII)
_LINE = re.compile(
    f"{PREFIX}memory_mib={_AMOUNT} cpu_milli={_AMOUNT} kills={_AMOUNT} shared=([01])"
    f"(?:{_DISK.pattern}){{0,64}}(?:{_FULL_BEFORE.pattern}){{0,64}}",
    re.ASCII,
)


def is_probe(runnable: Mapping[str, Any]) -> bool:
    return str((runnable.get("script") or {}).get("text")).startswith(PROBE_SIGNATURE)


def parse_report(description: str) -> Report | None:
    """None for any other text. A task's own program can print events too."""
    if not (match := _LINE.fullmatch(description)) or not int(match[1]):
        return None
    disks, full_before = _DISK.findall(description), _FULL_BEFORE.findall(description)
    return Report(
        memory_mib=int(match[1]),
        cpu_milli=int(match[2]),
        kills=int(match[3]),
        shared=match[4] == "1",
        disks=tuple(DiskUse(mount, int(used), int(free), mount in full_before) for mount, used, free in disks),
    )


def report_line(report: Report) -> str:
    """The line that the reporter would print, for emulated tasks that run nothing."""
    amounts = f"memory_mib={report.memory_mib} cpu_milli={report.cpu_milli} kills={report.kills}"
    disks = "".join(f" {disk.mount}:{disk.used_mib}:{disk.free_mib}" for disk in report.disks)
    disks += "".join(f" full_before={disk.mount}" for disk in report.disks if disk.full_before)
    return f'{{"batch/custom/event": "{PREFIX}{amounts} shared={report.shared:d}{disks}"}}'
