"""Batch's own retries (maxRetryCount): when rebatch can make them instead, and how a job is told."""

import msgspec

from rebatch.core.batch import identity
from rebatch.core.batch.fields import drop_variables, set_variables
from rebatch.core.batch.ownership import MAX_LABELS, OUR_LABELS, engine_of, left_to_engine, user_labels
from rebatch.core.batch.spec import MAX_JOB_BYTES, RETRIES, SPARE_BYTES, bytes_of, traits_of
from rebatch.core.batch.status import Job, task_spec_of
from rebatch.core.model.shape import RetryRequest


def why_left_to_batch(job: Job, *, observing: bool) -> str:
    """Why rebatch's retries might fall short of Batch's own. Empty if they are sure to do as well."""
    if unsure := why_unsure_of_a_retry(job, observing=observing):
        return unsure
    if engine_of(job):  # an engine's own retries are new jobs, so its tasks cannot rely on staying in one
        return ""
    if unsure := identity.why_unsure(job):
        return f"a retry needs /bin/sh to keep the job's id and the task's count, and {unsure}"
    return ""


def why_unsure_of_a_retry(job: Job, *, observing: bool) -> str:
    """Why rebatch might not make a retry that Batch would have made. Empty if it is sure to make them all."""
    traits = traits_of(job)
    if traits.why_not_copied:
        return "rebatch cannot retry a job that has runAsNonRoot"
    if observing:
        return "the policy only observes"
    if engine := left_to_engine(job):
        return f"rebatch leaves {engine}'s jobs alone"
    if traits.why_starts_only_once:
        return traits.why_starts_only_once
    if len(user_labels(job)) + len(OUR_LABELS) > MAX_LABELS or bytes_of(job) > MAX_JOB_BYTES - 2 * SPARE_BYTES:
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


def take_from_batch(job: Job, request: RetryRequest) -> None:
    """Turns Batch's own retry off, since it may reuse the disk, and records in the job what was asked for."""
    task_spec_of(job).pop("maxRetryCount", None)
    task_spec_of(job).pop("lifecyclePolicies", None)
    if request.count:
        set_variables(job, {RETRIES: msgspec.json.encode(request).decode()})


def leave_to_batch(job: Job, request: RetryRequest) -> None:
    """Keeps Batch's own retry on. A copy of a job from which it was taken gets it back."""
    drop_variables(job, [RETRIES])
    task_spec = task_spec_of(job)
    if task_spec.get("maxRetryCount") or not request.count:
        return
    task_spec["maxRetryCount"] = request.count
    if request.only is not None or request.never:
        action, codes = ("FAIL_TASK", request.never) if request.only is None else ("RETRY_TASK", request.only)
        task_spec["lifecyclePolicies"] = [{"action": action, "actionCondition": {"exitCodes": list(codes)}}]
