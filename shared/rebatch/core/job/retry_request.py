"""The retries that a job asks for: of Batch, or since `submit` took them over, of rebatch."""

import msgspec

from rebatch.core.job.fields import JobJson, get_path, number, shared_variables, task_spec_of
from rebatch.core.model.shape import RetryRequest

RETRIES = "REBATCH_RETRIES"
MAX_NATIVE_RETRIES = 10


def native_request(job: JobJson) -> RetryRequest:
    count, lifecycle = number(task_spec_of(job), "maxRetryCount"), get_path(task_spec_of(job), "lifecyclePolicies")
    codes = tuple(int(code) for code in get_path(lifecycle, "actionCondition").get("exitCodes") or ())
    if lifecycle.get("action") == "RETRY_TASK":
        return RetryRequest(count, only=codes)
    return RetryRequest(count, never=codes if lifecycle.get("action") == "FAIL_TASK" else ())


def carried_request(job: JobJson) -> RetryRequest:
    """A variable that `submit` could not have written asks for nothing."""
    try:
        request = msgspec.json.decode(shared_variables(job).get(RETRIES, "{}"), type=RetryRequest)
    except (msgspec.DecodeError, RecursionError):
        return RetryRequest()
    sound = all(abs(code) < 2**31 for code in (*(request.only or ()), *request.never))
    return request if sound and 0 < request.count <= MAX_NATIVE_RETRIES else RetryRequest()
