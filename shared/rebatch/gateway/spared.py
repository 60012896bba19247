"""An engine's tries that need no job. Each is shown as a failed job, and Batch never has it.

Refusing the call would not do: engines take that for the end of the task, and would never make their later tries.
"""

from datetime import UTC, datetime
from typing import Any

from google.cloud import batch_v1

from rebatch.gateway.upstream import CREATE_JOB


class SparedTries:
    def __init__(self) -> None:
        self._jobs: dict[str, Any] = {}

    def add(self, request: Any, why: str, now: float) -> Any:
        """Returns the answer to this CreateJob request."""
        job, at = CREATE_JOB.reply(), datetime.fromtimestamp(now, UTC)
        job.CopyFrom(request.job)
        job.name, job.create_time, job.update_time = f"{request.parent}/jobs/{request.job_id}", at, at
        job.uid = f"{request.job_id}-not-run"
        text = f"Job state is set from QUEUED to FAILED for job {job.name}. rebatch: {why}."
        event = batch_v1.StatusEvent(type_="STATUS_CHANGED", description=text, event_time=at)
        job.status.CopyFrom(batch_v1.JobStatus.pb(batch_v1.JobStatus(state="FAILED", status_events=[event])))
        self._jobs[job.name] = job
        return job

    def get(self, name: str) -> Any:
        """None if it is not one of them."""
        return self._jobs.get(name)

    def under(self, parent: str) -> list[Any]:
        """Those of a project and region, the newest first. The region `-` stands for all."""
        start = parent.removesuffix("/-") + "/"
        return [job for name, job in reversed(self._jobs.copy().items()) if name.startswith(start)]
