"""The setting that remedies each cause without rebatch, in each workflow engine and in a plain Batch job."""

from collections.abc import Sequence
from typing import NamedTuple

from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import Cause, CauseKind, Memory, Verdict
from rebatch.core.units import format_duration, format_mib


class _Settings(NamedTuple):
    memory: str
    disk: str
    time_limit: str
    spot_retries: str
    retries: str
    place: str
    machine: str
    """Unlike the others, a whole instruction."""


_BY_ENGINE = {
    None: _Settings(
        memory="`computeResource.memoryMib`",
        disk="the disk's `sizeGb`",
        time_limit="`maxRunDuration` or the runnable's `timeout`",
        spot_retries="`maxRetryCount`",
        retries="`maxRetryCount`",
        place="`allowedLocations`",
        machine="name another family in `machineType`",
    ),
    "Cromwell": _Settings(
        memory="`memory` in the task's runtime",
        disk="`disks` or `bootDiskSizeGb` in the task's runtime",
        time_limit="`batch-timeout` in the backend's configuration",
        spot_retries="`preemptible` in the task's runtime",
        retries="`maxRetries` in the task's runtime",
        place="`zones` in the task's runtime",
        machine="set `cpuPlatform` in the task's runtime",
    ),
    "Nextflow": _Settings(
        memory="the process's `memory`",
        disk="the process's `disk`",
        time_limit="the process's `time`",
        spot_retries="`google.batch.maxSpotAttempts`",
        retries="the process's `maxRetries`, with `errorStrategy 'retry'`",
        place="`google.location` or `google.batch.allowedLocations`",
        machine="name other families in the process's `machineType`",
    ),
    "Snakemake": _Settings(
        memory="the rule's `googlebatch_memory` and `googlebatch_machine_type`",
        disk="the rule's `googlebatch_boot_disk_gb`",
        time_limit="the rule's `googlebatch_max_run_duration`",
        spot_retries="`--preemptible-retries`",
        retries="`--retries`",
        place="`--googlebatch-region`",
        machine="name another family in the rule's `googlebatch_machine_type`",
    ),
    "dsub": _Settings(
        memory="`--min-ram`",
        disk="`--disk-size` or `--boot-disk-size`",
        time_limit="`--timeout`",
        spot_retries="`--retries`, with `--preemptible N` and `--wait`",
        retries="`--retries`, with `--wait`",
        place="`--regions` or `--zones`",
        machine="name another family in `--machine-type`",
    ),
}


def setting_for(engine: str | None, cause: Cause, retries: Sequence[tuple[Verdict, Shape]]) -> str:
    """What to change for failures that rebatch would have retried in these shapes. It gives the largest size."""
    settings = _BY_ENGINE[engine]
    match cause:
        case Cause.OUT_OF_MEMORY:
            if all(verdict.full_memory is Memory.GPU for verdict, _ in retries):
                return f"Choose a GPU with more memory: rebatch would have tried {retries[0][1].gpu_type}."
            return _raise(settings.memory, format_mib(max(shape.memory_mib for _, shape in retries)))
        case Cause.DISK_FULL:
            largest_gb = max(shape.disk_gb(verdict.full_disk) or shape.boot_disk_gb for verdict, shape in retries)
            return _raise(settings.disk, f"{largest_gb:,} GB")
        case Cause.TIMEOUT:
            longest_s = max(shape.time_s(verdict.timed_out_runnable) for verdict, shape in retries)
            return _raise(settings.time_limit, format_duration(longest_s) if longest_s else "")
        case Cause.PREEMPTED:
            return _raise(settings.spot_retries)
        case Cause.APPLICATION | Cause.MISCONFIGURED:  # retried only because the job or the policy asks for it
            return "Correct the cause: another try of the same job is unlikely to help."
        case _ if cause.kind is CauseKind.QUEUE:
            change = "Ask for more quota, or change" if cause is Cause.QUOTA else "Change"
            return f"{change} {settings.place}."
        case _:
            return _raise(settings.retries)


def setting_to_leave_e2(engine: str | None) -> str:
    return f"To keep off e2, {_BY_ENGINE[engine].machine}."


def _raise(setting: str, size: str = "") -> str:
    return f"Raise {setting}: rebatch would have tried {size}." if size else f"Raise {setting}."
