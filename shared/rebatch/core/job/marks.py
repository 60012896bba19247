"""The labels and notifications by which a job reports to a deployment, and by which a retry names its run."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from rebatch.core.job.fields import JobJson, Part, ensure_path, get_path, task_count_of
from rebatch.core.job.names import in_project

OPT_IN_LABEL = "rebatch"
RUN_LABEL = "rebatch-run"
ATTEMPT_LABEL = "rebatch-attempt"
MAX_LABELS = 63
OUR_LABELS = (OPT_IN_LABEL, RUN_LABEL, ATTEMPT_LABEL)
BATCH_LABELS = ("batch-job-id", "batch-job-uid", "batch-node")
"""Batch adds these itself, and refuses a job that sets them."""
EXEC_LABEL = "rebatch-exec"
"""On a job that came through `rebatch exec`. Its value is the engine's name in lower case, or "client"."""
CALL_LABEL = "rebatch-call"
"""On such a job, if its call is known: a digest that the engine's own tries of that call share."""

_ATTEMPT = re.compile(r"([0-9]{1,9})-(.+)")


class DeploymentId(NamedTuple):
    name: str
    project: str


class RetryMark(Struct, frozen=True):
    """What a job that rebatch created claims to be. Anyone can copy labels: only the ledger can confirm it."""

    run: str
    attempt: int
    nonce: str

    def labels(self) -> dict[str, str]:
        return {RUN_LABEL: self.run, ATTEMPT_LABEL: f"{self.attempt}-{self.nonce}"}


def retry_mark(labels: Mapping[str, str]) -> RetryMark | None:
    """A damaged mark still marks a retry, which must not start a run: it reads as attempt 0, which no run has."""
    if RUN_LABEL not in labels and ATTEMPT_LABEL not in labels:
        return None
    run, attempt = labels.get(RUN_LABEL) or "", _ATTEMPT.fullmatch(labels.get(ATTEMPT_LABEL) or "")
    return RetryMark(run, int(attempt[1]), attempt[2]) if run and attempt else RetryMark(run or "unknown", 0, "")


def without_our_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """The labels that neither rebatch nor Batch added."""
    return {key: value for key, value in labels.items() if key not in (*BATCH_LABELS, *OUR_LABELS)}


def opt_in(job: JobJson, deployment: DeploymentId) -> list[str]:
    """Adds to `job`, in place, the label and whichever notifications it lacks. Returns what that changed."""
    wanted = [{"type": "JOB_STATE_CHANGED"}]
    if task_count_of(job) > 1:
        wanted.append({"type": "TASK_STATE_CHANGED", "newTaskState": "FAILED"})
    sent = [
        {key: value for key, value in get_path(notification, "message").items() if value != "STATE_UNSPECIFIED"}
        for notification in notifications_to(job, deployment)
    ]
    topic, changes = f"projects/{deployment.project}/topics/{deployment.name}-events", []
    if lacking := [message for message in wanted if message not in sent and {"type": message["type"]} not in sent]:
        job["notifications"] = [*job.get("notifications", ()), *({"pubsubTopic": topic, "message": m} for m in lacking)]
        changes.append(f"notifications added for {topic}")
    if get_path(job, "labels").get(OPT_IN_LABEL) != deployment.name:
        set_labels(job, {OPT_IN_LABEL: deployment.name})
        changes.append(f"label {OPT_IN_LABEL}={deployment.name} set")
    return changes


def set_labels(job: JobJson, labels: Mapping[str, str]) -> None:
    ensure_path(job, "labels").update(labels)


def add_labels_that_fit(job: JobJson, texts: Mapping[str, str]) -> None:
    """Adds those that the job has room for, each with the end of its text in the characters that a label may have."""
    room = MAX_LABELS - len({*get_path(job, "labels"), *OUR_LABELS, EXEC_LABEL})
    for key, text in list(texts.items())[: max(room, 0)]:
        set_labels(job, {key: re.sub(r"[^a-z0-9_-]+", "-", text.lower())[-63:]})


def drop_labels(job: JobJson, *keys: str) -> None:
    for key in keys:
        get_path(job, "labels").pop(key, None)


def notifications_to(job: JobJson, deployment: DeploymentId) -> list[Part]:
    return [
        notification
        for notification in job.get("notifications") or ()
        if (topic := notification.get("pubsubTopic") or "").split("/")[2:] == ["topics", f"{deployment.name}-events"]
        and (not deployment.project or in_project(topic, deployment.project))
    ]
