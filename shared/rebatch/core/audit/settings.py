"""The setting that remedies each cause without rebatch, in each workflow engine and in a plain Batch job."""

from collections.abc import Sequence

from rebatch.core.engines import engine_named
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import Cause, CauseKind, Memory, Verdict
from rebatch.core.units import format_duration, format_mib


def setting_for(engine: str | None, cause: Cause, retries: Sequence[tuple[Verdict, Shape]]) -> str:
    """What to change for failures that rebatch would have retried in these shapes. It gives the largest size."""
    settings = engine_named(engine).knobs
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
    return f"To keep off e2, {engine_named(engine).knobs.machine}."


def _raise(setting: str, size: str = "") -> str:
    return f"Raise {setting}: rebatch would have tried {size}." if size else f"Raise {setting}."
