"""GetTask and ListTasks: each task of a run under its original index, whichever job last ran it."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from google.api_core import exceptions
from google.cloud import batch_v1
from google.protobuf.json_format import MessageToDict, ParseDict

from rebatch.cloud.batch import PAGE_SIZE
from rebatch.core.job.fields import group_of
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.indices import NONE, Indices
from rebatch.gateway import one_job
from rebatch.gateway.jobs import ClientsJob, Jobs, NotARun
from rebatch.gateway.ledger_reader import Recent
from rebatch.gateway.supervisor import Supervisor
from rebatch.gateway.upstream import GET_TASK, LIST_TASKS, Caller

READ_AHEAD = 1000
TASKS_KEPT = 40_000
"""Of retries, at about 1 kB each."""

_GROUP = "/taskGroups/group0"
_STATE_FILTER = re.compile(rf"""\s*state\s*=\s*"?({"|".join(batch_v1.TaskStatus.State.__members__)})"?\s*""", re.I)
_OWN_TOKEN = re.compile(r"rebatch-([0-9]{1,6})")
_LISTINGS_KEPT = 16

_Read = Callable[[Caller, one_job.Tasks, Attempt, set[int]], dict[int, Any]]
"""Gives tasks that ended in a retry, by their indices in the run, as far as Batch has them."""


class TaskMethods:
    def __init__(self, supervisor: Supervisor, jobs: Jobs) -> None:
        self._supervisor, self._jobs = supervisor, jobs
        self._ended = Recent[bytes](TASKS_KEPT)
        self._bookmarks = Recent[tuple[str, Indices]]()
        """For each retry, the token of its next page, and the tasks that Batch does not list."""
        self._listings = Recent[ClientsJob](_LISTINGS_KEPT)
        """By a listing's next page, its first job if that has ended, so that it is not read again."""

    def get(self, caller: Caller, request: Any) -> Any:
        first = self._jobs.first_job(caller, request.name)
        match = re.search(rf"{_GROUP}/tasks/([0-9]{{1,6}})$", request.name)
        if not match or (index := int(match[1])) >= first.job.task_count:
            raise NotARun
        task = caller.find(GET_TASK, name=request.name)
        if task is None and not one_job.needs_run(first.job):  # a job that is queued may have no tasks yet
            raise exceptions.NotFound(f"Resource '{request.name}' was not found")
        return self._shown(caller, first, {index: task}, self._get_from_retry)[0]

    def list(self, caller: Caller, request: Any) -> Any:
        """It follows the pages of the first job's tasks. Batch cannot filter them: it knows only their first states."""
        known = self._listings.get(f"{request.parent} {request.page_token}")
        first = known or self._jobs.first_job(caller, request.parent)
        wanted = _STATE_FILTER.fullmatch(request.filter)
        if not request.parent.endswith(_GROUP) or (request.filter and not wanted):
            raise NotARun
        state = batch_v1.TaskStatus.State.__members__[wanted[1].upper()] if wanted else None
        token = request.page_token
        while True:
            page, token = self._page(caller, first, request, token)
            if known and None in page.values():  # NOT_FOUND alone does not prove that the caller may see the job
                first = self._jobs.first_job(caller, request.parent)
            if token and first.job.status.phase.ended:
                self._listings.put(f"{request.parent} {token}", first)
            shown = self._shown(caller, first, page, self._list_from_retry)
            tasks = [task for task in shown if state in (None, task.status.state)]
            if tasks or not token:
                return LIST_TASKS.reply(tasks=tasks, next_page_token=token)

    def _page(self, caller: Caller, first: ClientsJob, request: Any, token: str) -> tuple[dict[int, Any], str]:
        """The first job's tasks by index, and the next token. Each is None if the job has no tasks."""
        own = _OWN_TOKEN.fullmatch(token)
        token = "" if own else token  # Batch is asked either way, so that it can refuse the caller
        reply = caller.find(LIST_TASKS, parent=request.parent, page_size=request.page_size, page_token=token)
        if not own and reply is not None and (reply.tasks or token):
            return {_index_of(task): task for task in reply.tasks}, reply.next_page_token
        if not one_job.needs_run(first.job):
            return {}, ""
        start, count = int(own[1]) if own else 0, first.job.task_count
        end = min(start + (request.page_size or PAGE_SIZE), count)
        return dict.fromkeys(range(start, end)), f"rebatch-{end}" if end < count else ""

    def _shown(self, caller: Caller, first: ClientsJob, tasks: Mapping[int, Any], read: _Read) -> "tuple[Any, ...]":
        job = first.job
        trust_success = one_job.success_is_final(job, job.profile_in(self._supervisor.policy))
        own = {index: {} if task is None else MessageToDict(task) for index, task in tasks.items()}
        if all(task and not one_job.task_needs_run(job, task, trust_success=trust_success) for task in own.values()):
            return tuple(tasks.values())
        view = one_job.Tasks(job, self._jobs.run_of(first), trust_success=trust_success)
        retried: dict[int, Any] = {}
        for attempt, indices in view.by_last_retry(own):
            retried |= read(caller, view, attempt, indices)
        group = group_of(job.json).get("name") or f"{job.path}{_GROUP}"

        def shown(index: int) -> Any:
            status = view.status(index, own[index], MessageToDict(retried[index]) if retried.get(index) else {})
            return ParseDict({"name": f"{group}/tasks/{index}", "status": status}, GET_TASK.reply())

        return tuple(map(shown, own))

    def _get_from_retry(self, caller: Caller, _: one_job.Tasks, attempt: Attempt, indices: set[int]) -> dict[int, Any]:
        group = self._group_of(attempt)
        return {index: caller.find(GET_TASK, name=f"{group}/tasks/{attempt.position_of(index)}") for index in indices}

    def _list_from_retry(
        self, caller: Caller, view: one_job.Tasks, attempt: Attempt, indices: set[int]
    ) -> dict[int, Any]:
        """Goes on through the retry's pages from where the last call stopped, and keeps the ended tasks on the way."""
        token, absent = self._bookmarks.get(attempt.uid) or ("", NONE)
        found = {index: kept for index in indices if (kept := self._ended.get(f"{attempt.uid} {index}"))}
        missing, whole, listed = {i for i in indices if i not in found and i not in absent}, not token, set()
        # What is read ahead in all of the run's retries must fit in what is kept.
        size = min(max(READ_AHEAD, len(indices)), TASKS_KEPT // (2 * view.retries) + 1)
        while missing:
            tasks, token = _page_of(caller, self._group_of(attempt), size, token)
            for task in (task for task in tasks if _index_of(task) < len(attempt.indices)):
                listed.add(index := attempt.indices[_index_of(task)])
                if view.ended_in(index) is attempt:  # the run was read first, so this is the task's last status
                    self._ended.put(f"{attempt.uid} {index}", kept := task.SerializeToString())
                    if index in missing:
                        found[index] = kept
                        missing.remove(index)
            if not token and whole:
                absent, missing = attempt.indices - Indices(listed), set()
            whole |= not token
        self._bookmarks.put(attempt.uid, (token, absent))
        return {index: GET_TASK.reply.FromString(kept) for index, kept in found.items()}

    def _group_of(self, attempt: Attempt) -> str:
        return attempt.job.path(self._supervisor.settings.project) + _GROUP


def _page_of(caller: Caller, group: str, size: int, token: str) -> tuple[Sequence[Any], str]:
    """Tasks, and the next token. Both are empty if the job has gone, or the token has expired."""
    try:
        page = caller.find(LIST_TASKS, parent=group, page_size=size, page_token=token)
    except exceptions.InvalidArgument:
        if not token:
            raise
        page = None
    return ((), "") if page is None else (page.tasks, page.next_page_token)


def _index_of(task: Any) -> int:
    return int(task.name.rpartition("/")[2])
