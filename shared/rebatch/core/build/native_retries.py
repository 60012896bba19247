"""Batch's own retries (maxRetryCount): when rebatch can make them instead, and how a job is told."""

import msgspec

from rebatch.core.build import identity
from rebatch.core.build.traits import RETRIES
from rebatch.core.engines import left_to_engine, retrying_engine
from rebatch.core.job.fields import (
    MAX_JOB_BYTES,
    SPARE_BYTES,
    JobJson,
    bytes_of,
    drop_variables,
    set_variables,
    task_spec_of,
)
from rebatch.core.job.marks import MAX_LABELS, OUR_LABELS, without_our_labels
from rebatch.core.job.view import Job
from rebatch.core.model.shape import RetryRequest, Traits


def why_left_to_batch(job: Job, unsure_of_a_retry: str) -> str:
    """Why rebatch's retries might fall short of Batch's own. Empty if they are sure to do as well."""
    # An engine's own retries are new jobs, so its tasks cannot rely on staying in one.
    if unsure_of_a_retry or retrying_engine(job):
        return unsure_of_a_retry
    unsure = identity.why_unsure(job.json)
    return unsure and f"a retry needs /bin/sh to keep the job's id and the task's count, and {unsure}"


def why_unsure_of_a_retry(job: Job, traits: Traits, *, observing: bool) -> str:
    """Why rebatch might not make a retry that Batch would have made. Empty if it is sure to make them all."""
    if traits.why_not_copied:
        return "rebatch cannot retry a job that has runAsNonRoot"
    if observing:
        return "the policy only observes"
    if engine := left_to_engine(job):
        return f"rebatch leaves {engine}'s jobs alone"
    if traits.why_starts_only_once:
        return traits.why_starts_only_once
    labels = len(without_our_labels(job.labels)) + len(OUR_LABELS)
    if labels > MAX_LABELS or bytes_of(job.json) > MAX_JOB_BYTES - 2 * SPARE_BYTES:
        return "a retry might be too large for Batch"
    if traits.task_count == 1:
        return ""
    if traits.all_or_nothing:
        return "rebatch could rerun its tasks only all together"
    if traits.in_order:
        return "rebatch reruns no task of an IN_ORDER job once a later one has succeeded"
    if traits.may_lack_shell:
        return "a retry of part of the array needs /bin/sh, and nothing shows that the image has it"
    return ""


def take_from_batch(job: JobJson, request: RetryRequest) -> list[str]:
    """Turns Batch's own retry off, since it may reuse the disk, and records in the job what was asked for."""
    had = int(task_spec_of(job).pop("maxRetryCount", 0))
    task_spec_of(job).pop("lifecyclePolicies", None)
    if request.count:
        set_variables(job, {RETRIES: msgspec.json.encode(request).decode()})
    return [f"maxRetryCount {had} → {RETRIES}: rebatch makes those retries, each on a fresh disk"] if had else []


def leave_to_batch(job: JobJson, request: RetryRequest) -> list[str]:
    """Keeps Batch's own retry on. A copy of a job from which it was taken gets it back."""
    drop_variables(job, [RETRIES])
    task_spec = task_spec_of(job)
    if task_spec.get("maxRetryCount") or not request.count:
        return []
    task_spec["maxRetryCount"] = request.count
    if request.only is not None or request.never:
        action, codes = ("FAIL_TASK", request.never) if request.only is None else ("RETRY_TASK", request.only)
        task_spec["lifecyclePolicies"] = [{"action": action, "actionCondition": {"exitCodes": list(codes)}}]
    return [f"{RETRIES} → maxRetryCount {request.count}"]
