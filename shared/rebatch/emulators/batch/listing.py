"""The filters, orders and pages of ListJobs and ListTasks."""

import base64
import json
import operator
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from google.api_core.exceptions import InvalidArgument
from google.cloud import batch_v1

from rebatch.core.errors import BadInput
from rebatch.core.job.filters import parse_filter
from rebatch.emulators.batch.state import JobRecord

Test = Callable[[JobRecord], bool]

_ORDERS: dict[str, Callable[[JobRecord], str]] = {
    "name": lambda job: job.name,
    "create_time": lambda job: f"{job.created:020.6f} {job.serial:012}",
}


def page_of_jobs(jobs: Iterable[JobRecord], request: Any, size: int) -> tuple[list[JobRecord], str]:
    """A token names the last job of its page, so that jobs created or deleted meanwhile shift nothing."""
    order = re.fullmatch(r"\s*(name|create_time)( desc)?\s*", request.order_by or "name")
    if not order:
        raise InvalidArgument(f"order_by {request.order_by!r} must be name or create_time, with or without desc")
    key, descending = _ORDERS[order[1]], bool(order[2])
    ordered: Iterable[JobRecord] = sorted(jobs, key=key, reverse=descending)
    if request.page_token:
        last, beyond = _read_token(request.page_token, str), operator.lt if descending else operator.gt
        ordered = (job for job in ordered if beyond(key(job), last))
    page = list(islice(filter(_job_filter(request.filter), ordered), size + 1))
    return page[:size], _token(key(page[size - 1])) if len(page) > size else ""


def page_of_tasks(job: JobRecord, request: Any, size: int) -> tuple[list[int], str]:
    state = None
    if request.filter:
        match = re.fullmatch(r'\s*state\s*=\s*"?(\w+)"?\s*', request.filter, re.IGNORECASE)
        if not match or match[1] not in batch_v1.TaskStatus.State.__members__:
            raise InvalidArgument(f"filter {request.filter!r} must be of the form State=RUNNING")
        state = match[1]
    start = _read_token(request.page_token, int) if request.page_token else 0
    page = list(islice(job.indices(state, start), size + 1))
    return page[:size], _token(page[size]) if len(page) > size else ""


def _token(position: str | int) -> str:
    return base64.urlsafe_b64encode(json.dumps(position).encode()).decode()


def _read_token(token: str, kind: type) -> Any:
    try:
        return kind(json.loads(base64.urlsafe_b64decode(token)))
    except (ValueError, TypeError):
        raise InvalidArgument(f"page_token {token!r} is invalid") from None


def _job_filter(text: str) -> Test:
    try:
        conditions = parse_filter(text)
        readers = {name: _field(name) for condition in conditions for name in condition.fields}
    except (BadInput, KeyError):
        raise InvalidArgument(f"filter {text!r} is invalid") from None
    return lambda job: all(condition.holds(lambda name: readers[name](job)) for condition in conditions)


def _field(name: str) -> Callable[[JobRecord], str | None]:
    owner, _, key = name.rpartition(".")
    if owner == "labels":
        return lambda job: job.spec.labels.get(key)
    if owner in ("allocationPolicy.labels", "allocation_policy.labels"):
        return lambda job: job.spec.allocation_policy.labels.get(key)
    if name in ("create_time", "createTime"):
        return lambda job: datetime.fromtimestamp(job.created, UTC).isoformat()
    return operator.attrgetter({"status.state": "state", "name": "name", "uid": "uid"}[name])
