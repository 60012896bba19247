"""Why a task failed."""

from enum import Enum, StrEnum, auto
from typing import Self

from msgspec import Struct

from rebatch.core.model.indices import Indices


class CauseKind(Enum):
    """What remedies a cause. The policy's keys for a cause follow from its kind."""

    TRANSIENT = auto()
    """Another attempt of the same size."""
    RESOURCE = auto()
    """More of the resource that ran out."""
    QUEUE = auto()
    """Waiting, or moving to another site: the job never got its VMs."""
    PERMANENT = auto()
    """A person has to correct the job or the program."""


class Cause(StrEnum):
    """Why a task failed. Each member gives its name, its kind, and how many retries it gets by default."""

    PREEMPTED = "preempted", CauseKind.TRANSIENT, 10
    INFRASTRUCTURE = "infrastructure", CauseKind.TRANSIENT, 5
    OUT_OF_MEMORY = "out_of_memory", CauseKind.RESOURCE, 3
    DISK_FULL = "disk_full", CauseKind.RESOURCE, 2
    TIMEOUT = "timeout", CauseKind.RESOURCE, 1
    HUNG = "hung", CauseKind.TRANSIENT, 1
    MISSING_OUTPUT = "missing_output", CauseKind.TRANSIENT, 1
    CAPACITY = "capacity", CauseKind.QUEUE, 3
    QUOTA = "quota", CauseKind.QUEUE, 3
    STALLED = "stalled", CauseKind.QUEUE, 3
    MISCONFIGURED = "misconfigured", CauseKind.PERMANENT, 0
    APPLICATION = "application", CauseKind.PERMANENT, 0

    kind: CauseKind
    default_retries: int

    def __new__(cls, value: str, kind: CauseKind = CauseKind.PERMANENT, default_retries: int = 0) -> Self:
        member = str.__new__(cls, value)
        member._value_, member.kind, member.default_retries = value, kind, default_retries
        return member


QUEUE_CAUSES = frozenset(cause for cause in Cause if cause.kind is CauseKind.QUEUE)
VM_SUPPLY_CAUSES = QUEUE_CAUSES | {Cause.PREEMPTED}
"""Google gave no VM, or took it back. That says nothing of the workload itself."""
GOOGLES_FAULTS = VM_SUPPLY_CAUSES | {Cause.INFRASTRUCTURE}

SILENT_VM_CODE = 50002
LOST_VM_CODES = frozenset({SILENT_VM_CODE, 50004})
"""Batch lost touch with the VM, so the task may still be running on it."""


class Verdict(Struct, frozen=True, omit_defaults=True):
    """A cause with its evidence."""

    cause: Cause
    evidence: str
    """One line for a person: the event, exit code or kind of error that decided it. Decisions use the fields below.

    It is stored and published, so it holds no text of a log unless the policy sets `quote_logs`.
    """
    exit_code: int | None = None
    resource: str = ""
    """What ran out, where the cause leaves a choice.

    disk_full: "boot", or the disk's device name. timeout: "task", or the runnable's position ("0").
    out_of_memory: "gpu" for GPU memory. quota: the quota's name.
    """
    fix: str = ""
    """What a person should do about it, where the evidence tells. Alerts carry it, so it quotes no line of a log."""
    hopeless: bool = False
    """Neither waiting nor more of the same can help: a quota of 0, GPU memory, a full NFS share."""
    wanted_mib: int = 0
    """How much memory or disk the error message asked for; 0 if it did not say."""
    no_shell: bool = False
    """The image has no /bin/sh, so the wrapper of a partial retry could not start."""
    all_regions: bool = False
    """The quota is one for the whole project, so moving to another region cannot help."""
    machine_rejected: bool = False
    """Batch rejected the job's machine type, or does not sell it in this location. Another type may be accepted."""
    rc_delivered: bool = False
    """A Cromwell task's command failed, but its `rc` and outputs reached the bucket: Cromwell can judge the code."""
    digest: str = ""
    """Set if a line of a log decided it. It is the same for tasks that failed alike."""
    by_agent: bool = False
    """That line is in the log of Batch's agent, and not in a task's."""
    by_task: int | None = None
    """The task whose log has that line, in a gang, where one task's verdict stands for all."""
    resumed: bool = False
    """The task had made progress, so this spent no budget and says nothing against its workload."""
    too_soon: bool = False
    """A task that saves checkpoints was preempted before one was due, which is no reason to leave Spot."""

    def task_to_read(self, indices: Indices) -> int:
        """Whose log shows why these tasks got this verdict."""
        return indices.min() if self.by_task is None else self.by_task
