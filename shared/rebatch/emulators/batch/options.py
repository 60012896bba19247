"""What a test tells the emulator, and what the emulator reports back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from rebatch.core.model.use import Report


@dataclass(frozen=True)
class TaskEnd:
    """How one attempt of a scripted task ends. `on_end` is called just before the end is seen, to write an output."""

    exit_code: int = 0
    seconds: float = 60.0
    log: str = ""
    on_end: Callable[[], object] | None = None
    report: Report | None = None
    """What rebatch's probe measures, if the job has one."""


@dataclass(frozen=True)
class Wait:
    """How long a job waits for its VMs (`math.inf` for ever), and what Batch says meanwhile.

    With `fatal`, the text of a provisioning error, the job fails after `seconds` under `code`, and has no tasks.
    """

    seconds: float = 0.0
    reason: Literal["stockout", "busy_quota", "zero_quota"] | None = None
    fatal: str = ""
    code: str = "CODE_GCE_BAD_REQUEST"


@dataclass(slots=True)
class Execution:
    """One attempt of one task. `end` is None while it runs; `exit_code` stays None if its job stopped it."""

    job: str
    uid: str
    index: int
    attempt: int
    start: float
    end: float | None = None
    exit_code: int | None = None


@dataclass(frozen=True, kw_only=True)
class Unknowns:
    """Behaviour that Google does not document. A client has to be right under every setting."""

    user_task_index: Literal["ignored", "overrides", "rejected"] = "ignored"
    """The fate of a job's own BATCH_TASK_INDEX or BATCH_TASK_COUNT."""
    failure_stops_siblings: bool = False
    stopped_task_state: Literal["FAILED", "UNEXECUTED", "RUNNING"] = "FAILED"
    """What a running task shows once a cancel, or a failed sibling, has stopped it."""
    stopped_exit_code: int | None = None
    """The exit code that such a task shows, if it is FAILED."""
    lost_tasks_run_on: bool = False
    """Whether the `Execution` of a task that lost its VM (50002, 50004) lasts until its job ends."""
    tasks_while_queued: bool = False
    """Whether a job has tasks before it has VMs."""
    repeated_request: Literal["job", "already_exists"] = "job"
    """The reply to a CreateJob with a `request_id` of the last 60 minutes."""
    reuse_deleted_ids: bool = True
    refuse_cancel_of_ended: bool = False
    announce_cancelled: bool = True
    announce_native_retries: bool = False
    """Whether an attempt that Batch itself retries sends a FAILED message."""
    announce_requeues: bool = False
    requeue_resets_queue_limit: bool = False
    job_id_in_job_labels: bool = False
    """Whether `batch-job-id` is echoed in the job's labels, as well as in its allocation policy's."""
    refuse_unsold_machines: bool = False
    """Whether CreateJob refuses a machine that the region does not sell. Otherwise the job is created, and fails."""
    refuse_job_id_label: bool = True
    limit_task_environments: bool = True
    events_out_of_order: bool = False
    job_events_kept: int = 100
