"""What a job's labels, name and notifications say about whose it is."""

import hashlib
import json
import re
from collections.abc import Mapping

from msgspec import Struct

from rebatch.core.batch.engine_tasks import EngineTask, task_in_labels
from rebatch.core.batch.fields import Part, get_path, runnables_of, split_image, task_count_of
from rebatch.core.batch.pins import images_of
from rebatch.core.batch.status import Job, in_project
from rebatch.core.batch.wrapper import own_script

OPT_IN_LABEL = "rebatch"
RUN_LABEL = "rebatch-run"
ATTEMPT_LABEL = "rebatch-attempt"
MAX_LABELS = 63
OUR_LABELS = (OPT_IN_LABEL, RUN_LABEL, ATTEMPT_LABEL)
EXEC_LABEL = "rebatch-exec"
"""On a job that came through `rebatch exec`. Its value is the engine's name in lower case, or "client"."""

_NEXTFLOW_ID = re.compile(r"nf-[0-9a-f]{8}-[0-9]{13}")
_NEXTFLOW_LAUNCHER = re.compile(r"(?<!\w)\.command\.run\b|/[0-9a-f]{2}/[0-9a-f]{30}/\.command\.sh\b")
_ATTEMPT = re.compile(r"([0-9]{1,9})-(.+)")
_PLAIN_IMAGE = re.compile(r"[a-z0-9][a-z0-9._-]*(:[\w.-]+)?", re.ASCII)


class RetryMark(Struct, frozen=True):
    """What a job that rebatch created claims to be. Anyone can copy labels: only the ledger can confirm it."""

    run: str
    attempt: int
    nonce: str

    def labels(self) -> dict[str, str]:
        return {RUN_LABEL: self.run, ATTEMPT_LABEL: f"{self.attempt}-{self.nonce}"}


def retry_mark(job: Job) -> RetryMark | None:
    """A damaged mark still marks a retry, which must not start a run: it reads as attempt 0, which no run has."""
    labels = get_path(job, "labels")
    if RUN_LABEL not in labels and ATTEMPT_LABEL not in labels:
        return None
    run, attempt = labels.get(RUN_LABEL) or "", _ATTEMPT.fullmatch(labels.get(ATTEMPT_LABEL) or "")
    return RetryMark(run, int(attempt[1]), attempt[2]) if run and attempt else RetryMark(run or "unknown", 0, "")


def supervised(job: Job, *, name: str, project: str) -> bool:
    """Whether the job opted in to the deployment `name`, and is not left to a workflow engine."""
    if left_to_engine(job) or (job.get("name") and not in_project(job["name"], project)):
        return False
    labels = get_path(job, "labels")
    if OPT_IN_LABEL in labels:
        return bool(labels[OPT_IN_LABEL] == name)
    return bool(_our_notifications(job, name, project))


def begins_a_run(job: Job, *, name: str, project: str) -> bool:
    return not retry_mark(job) and supervised(job, name=name, project=project)


def through_exec(job: Job) -> bool:
    return EXEC_LABEL in get_path(job, "labels")


def left_to_engine(job: Job) -> str | None:
    """The engine that alone retries this job. Under `rebatch exec` there is none: the engine sees only the run."""
    return None if through_exec(job) else engine_of(job)


def engine_of(job: Job) -> str | None:
    """The workflow engine that created this job and has retries of its own, if there is one."""
    labels = get_path(job, "allocationPolicy", "labels") | get_path(job, "labels")
    if labels.get("submitter") == "cromwell" or "cromwell-workflow-id" in labels:
        return "Cromwell"
    if "snakemake-job" in labels:
        return "Snakemake"
    if "dsub-version" in labels and "task-attempt" in labels:
        return "dsub"
    job_id = (job.get("name") or "").rpartition("/")[2]
    if _NEXTFLOW_ID.fullmatch(job_id) or _NEXTFLOW_LAUNCHER.search(json.dumps(_programs(job))):
        return "Nextflow"
    return None


def is_nextflows(job: Job) -> bool:
    return get_path(job, "labels").get(EXEC_LABEL) == "nextflow" or engine_of(job) == "Nextflow"


def engine_task_of(job: Job) -> EngineTask | None:
    """The step of a workflow that the job runs, if its labels tell. The job need not be supervised."""
    labels = get_path(job, "allocationPolicy", "labels") | get_path(job, "labels")
    return task_in_labels(labels, nextflow=is_nextflows(job))


def opt_in(job: Job, *, name: str, project: str) -> None:
    """Adds to `job`, in place, the label and whichever notifications it lacks."""
    job["labels"] = get_path(job, "labels") | {OPT_IN_LABEL: name}
    wanted = [{"type": "JOB_STATE_CHANGED"}]
    if task_count_of(job) > 1:
        wanted.append({"type": "TASK_STATE_CHANGED", "newTaskState": "FAILED"})
    sent = [
        {key: value for key, value in get_path(notification, "message").items() if value != "STATE_UNSPECIFIED"}
        for notification in _our_notifications(job, name, project)
    ]
    job["notifications"] = (job.get("notifications") or []) + [
        {"pubsubTopic": f"projects/{project}/topics/{name}-events", "message": message}
        for message in wanted
        if message not in sent and {"type": message["type"]} not in sent
    ]


def is_batch_label(key: str) -> bool:
    """Batch adds these itself, and refuses a job that sets them."""
    return key in ("batch-job-id", "batch-job-uid", "batch-node")


def user_labels(job: Job) -> dict[str, str]:
    return without_our_labels(get_path(job, "labels"))


def without_our_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """The labels that neither rebatch nor Batch added."""
    return {key: value for key, value in labels.items() if not (is_batch_label(key) or key in OUR_LABELS)}


def workload_of(job: Job, profile_name: str) -> str:
    """A name for the runs that share a profile and a program, such as "align/bwa:0.7". It holds no command text.

    A digest is added wherever the readable part leaves something out, so that different programs never share a name.
    An engine runs all its steps through the same scripts and helper images, so its jobs are named after their step.
    """
    images = images_of(job)
    scripts = [own_script(runnable) for runnable in runnables_of(job) if runnable.get("script")]
    profile = profile_name if len(profile_name) <= 40 else f"{profile_name[:31]}-{_digest(profile_name)}"
    if (through_exec(job) or engine_of(job)) and (task := engine_task_of(job)):
        return f"{profile}/{task.name[:50]}-{_digest([task.name, images])}"
    if not images:
        return f"{profile}/script-{_digest(scripts)}"
    if len(images) == 1 and not scripts and len(images[0]) <= 59 and _PLAIN_IMAGE.fullmatch(images[0]):
        return f"{profile}/{images[0]}"
    repository, version = split_image(images[0])
    short = re.sub(r"[^\w.:-]", "", repository.rpartition("/")[2] + version.partition("@")[0], flags=re.ASCII)
    return f"{profile}/{short[:50]}-{_digest([images, scripts])}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _programs(job: Job) -> list[object]:
    return [get_path(each, "container").get("commands") or each.get("script") for each in runnables_of(job)]


def _our_notifications(job: Job, name: str, project: str) -> list[Part]:
    return [
        notification
        for notification in job.get("notifications") or ()
        if (topic := notification.get("pubsubTopic") or "").split("/")[2:] == ["topics", f"{name}-events"]
        and in_project(topic, project)
    ]
