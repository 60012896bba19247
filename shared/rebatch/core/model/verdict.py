"""Why a task failed."""

from enum import Enum, StrEnum, auto
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace

from rebatch.core.model.indices import Indices
from rebatch.core.model.use import BOOT_DISK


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
    """Why a task failed. Each member gives its name, its kind, its retries by default, and its meaning."""

    PREEMPTED = "preempted", CauseKind.TRANSIENT, 10, "Google took a Spot VM back"
    INFRASTRUCTURE = "infrastructure", CauseKind.TRANSIENT, 5, "A VM or a service had a passing fault"
    OUT_OF_MEMORY = "out_of_memory", CauseKind.RESOURCE, 3, "The task needed more memory"
    DISK_FULL = "disk_full", CauseKind.RESOURCE, 2, "The task needed more disk"
    TIMEOUT = "timeout", CauseKind.RESOURCE, 1, "The task ran past its time limit"
    HUNG = "hung", CauseKind.TRANSIENT, 1, "The task stopped showing signs of life"
    MISSING_OUTPUT = "missing_output", CauseKind.TRANSIENT, 1, "An output was not written"
    CAPACITY = "capacity", CauseKind.QUEUE, 3, "Google had no VMs to give"
    QUOTA = "quota", CauseKind.QUEUE, 3, "A quota was used up"
    STALLED = "stalled", CauseKind.QUEUE, 3, "The job never left the queue"
    MISCONFIGURED = "misconfigured", CauseKind.PERMANENT, 0, "The job was set up wrongly"
    APPLICATION = "application", CauseKind.PERMANENT, 0, "The program itself failed"

    kind: CauseKind
    default_retries: int
    meaning: str

    def __new__(cls, value: str, kind: CauseKind = CauseKind.PERMANENT, retries: int = 0, meaning: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.kind, member.default_retries, member.meaning = value, kind, retries, meaning
        return member


QUEUE_CAUSES = frozenset(cause for cause in Cause if cause.kind is CauseKind.QUEUE)
VM_SUPPLY_CAUSES = QUEUE_CAUSES | {Cause.PREEMPTED}
"""Google gave no VM, or took it back. That says nothing of the workload itself."""
GOOGLES_FAULTS = VM_SUPPLY_CAUSES | {Cause.INFRASTRUCTURE}

OWN_MISTAKES = frozenset({Cause.APPLICATION, Cause.MISCONFIGURED, Cause.MISSING_OUTPUT, Cause.HUNG})
"""Once a task is given up for one of these, it is most likely its job, program or input that must change."""
CORRECT_AND_CONTINUE = "Correct the job or its sheet, and submit it again with --continue."
"""What helps after a bug. A replay would run the same program on the same input."""

SILENT_VM_CODE = 50002
LOST_VM_CODES = frozenset({SILENT_VM_CODE, 50004})
"""Batch lost touch with the VM, so the task may still be running on it."""


class Memory(StrEnum):
    """Which memory ran out."""

    VM = ""
    GPU = "gpu"
    HEAP = "heap"  # one whose size is fixed


class Verdict(Struct, frozen=True, omit_defaults=True):
    """A cause with its evidence."""

    cause: Cause
    evidence: str
    """One line for a person: the event, exit code or kind of error that decided it. Decisions use the fields below.

    It is stored and published, so it holds no text of a log unless the policy sets `quote_logs`.
    """
    exit_code: int | None = None
    resource: str = ""
    """What ran out, as it is stored. The properties below read it, and the `with_` methods write it."""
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
    engine_can_judge: bool = field(default=False, name="rc_delivered")
    """The command failed, but its exit code and outputs reached its engine, which may accept that code."""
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
    borrowed: bool = False
    """The evidence is that of another task which failed alike, as the ledger had no room for this one's."""

    @property
    def full_memory(self) -> Memory | None:
        return Memory(self.resource) if self.cause is Cause.OUT_OF_MEMORY else None

    @property
    def full_disk(self) -> str:
        """For disk_full: BOOT_DISK, or the disk's device name."""
        return self.resource or BOOT_DISK

    @property
    def timed_out_runnable(self) -> int | None:
        """For a timeout: the runnable's position, or None if the limit was the whole task's."""
        return int(self.resource) if self.resource.isdigit() else None

    @property
    def quota(self) -> str:
        """The name of the quota that is used up. Empty if there is none, or Batch did not say."""
        return self.resource if self.cause is Cause.QUOTA else ""

    def with_ran_out(self, memory_disk_or_quota: Memory | str) -> Self:
        return replace(self, resource=str(memory_disk_or_quota))

    def with_timed_out(self, runnable: int | None) -> Self:
        return replace(self, resource="task" if runnable is None else str(runnable))

    def task_to_read(self, indices: Indices) -> int:
        """Whose log shows why these tasks got this verdict."""
        return indices.min() if self.by_task is None else self.by_task
