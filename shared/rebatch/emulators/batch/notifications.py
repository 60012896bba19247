"""The Pub/Sub messages that a job asked for."""

from collections import deque
from contextlib import suppress

from google.api_core.exceptions import GoogleAPICallError
from google.cloud import batch_v1

from rebatch.emulators.batch import wording
from rebatch.emulators.batch.state import JobRecord
from rebatch.emulators.wire import Publish

_JOB = batch_v1.JobNotification.Type.JOB_STATE_CHANGED
_TASK = batch_v1.JobNotification.Type.TASK_STATE_CHANGED
_JOB_STATES = dict(batch_v1.JobStatus.pb().State.items())
_TASK_STATES = dict(batch_v1.TaskStatus.pb().State.items())


class Outbox:
    """Holds messages until the emulator's lock is released, because a subscriber may call Batch straight back."""

    def __init__(self, publish: Publish) -> None:
        self._publish = publish
        self._messages: deque[tuple[str, bytes, dict[str, str]]] = deque()

    def job_changed(self, job: JobRecord, old: str, new: str, at: float) -> None:
        for wanted in job.spec.notifications:
            if wanted.message.type_ == _JOB and wanted.message.new_job_state in (0, _JOB_STATES[new]):
                subject = f"Job state was updated: jobName={job.numbered_name}, jobUID={job.uid}"
                attributes = {"Type": "JOB_STATE_CHANGED", "JobName": job.numbered_name, "NewJobState": new}
                self._add(job, wanted.pubsub_topic, wording.notification(subject, old, new, at), attributes)

    def task_changed(self, job: JobRecord, index: int, old: str, new: str, at: float) -> None:
        for wanted in job.spec.notifications:
            if wanted.message.type_ == _TASK and wanted.message.new_task_state in (0, _TASK_STATES[new]):
                uid, name = job.task_uid(index), f"{job.group.name}/tasks/{index}"
                data = wording.notification(f"Task state was updated: taskUID={uid}", old, new, at)
                attributes = {"Type": "TASK_STATE_CHANGED", "TaskName": name, "TaskUID": uid, "NewTaskState": new}
                self._add(job, wanted.pubsub_topic, data, attributes)

    def _add(self, job: JobRecord, topic: str, data: bytes, attributes: dict[str, str]) -> None:
        self._messages.append((topic, data, {**attributes, "JobUID": job.uid, "Region": job.location.region}))

    def send(self) -> None:
        """Any thread may call this. A message that Pub/Sub refuses is lost, and its job is none the worse."""
        while True:
            try:
                message = self._messages.popleft()
            except IndexError:
                return
            with suppress(GoogleAPICallError):
                self._publish(*message)
