"""GetTask and ListTasks: each task of a run under its original index, whichever job last ran it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from google.api_core import exceptions
from google.cloud import batch_v1
from google.protobuf.json_format import MessageToDict, ParseDict

from rebatch.cloud.batch import PAGE_SIZE
from rebatch.core.job.fields import Part, group_of
from rebatch.gateway import one_job
from rebatch.gateway.jobs import ClientsJob, Jobs, NotARun
from rebatch.gateway.supervisor import Supervisor
from rebatch.gateway.upstream import GET_TASK, LIST_TASKS, Caller

_GROUP = "/taskGroups/group0"
_STATE_FILTER = re.compile(rf"""\s*state\s*=\s*"?({"|".join(batch_v1.TaskStatus.State.__members__)})"?\s*""", re.I)
_OWN_TOKEN = re.compile(r"rebatch-([0-9]{1,6})")
_FETCHED_SINGLY = 5


class TaskMethods:
    def __init__(self, supervisor: Supervisor, jobs: Jobs) -> None:
        self._supervisor, self._jobs = supervisor, jobs

    def get(self, caller: Caller, request: Any) -> Any:
        first = self._jobs.first_job(caller, request.name)
        match = re.search(rf"{_GROUP}/tasks/([0-9]{{1,6}})$", request.name)
        if not match or (index := int(match[1])) >= first.job.task_count:
            raise NotARun
        task = caller.find(GET_TASK, name=request.name)
        if task is None and not one_job.needs_run(first.job):  # a job that is queued may have no tasks yet
            raise exceptions.NotFound(f"Resource '{request.name}' was not found")
        return self._shown(caller, first, {index: task})[0]

    def list(self, caller: Caller, request: Any) -> Any:
        """It follows the pages of the first job's tasks. Batch cannot filter them: it knows only their first states."""
        first = self._jobs.first_job(caller, request.parent)
        wanted = _STATE_FILTER.fullmatch(request.filter)
        if not request.parent.endswith(_GROUP) or (request.filter and not wanted):
            raise NotARun
        state = batch_v1.TaskStatus.State.__members__[wanted[1].upper()] if wanted else None
        token = request.page_token
        while True:
            page, token = self._page(caller, first, request, token)
            tasks = [task for task in self._shown(caller, first, page) if state in (None, task.status.state)]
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

    def _shown(self, caller: Caller, first: ClientsJob, tasks: Mapping[int, Any]) -> "tuple[Any, ...]":
        job = first.job
        trust_success = one_job.success_is_final(job, job.profile_in(self._supervisor.policy))
        own = {index: {} if task is None else MessageToDict(task) for index, task in tasks.items()}
        if all(task and not one_job.task_needs_run(job, task, trust_success=trust_success) for task in own.values()):
            return tuple(tasks.values())
        view = one_job.Tasks(job, self._jobs.run_of(first), trust_success=trust_success)
        retried = self._in_retries(caller, view, own)
        group = group_of(job.json).get("name") or f"{job.path}{_GROUP}"
        return tuple(
            ParseDict(
                {"name": f"{group}/tasks/{index}", "status": view.status(index, task, retried.get(index, {}))},
                GET_TASK.reply(),
            )
            for index, task in own.items()
        )

    def _in_retries(self, caller: Caller, view: one_job.Tasks, indices: Mapping[int, Part]) -> dict[int, Part]:
        """Those of these tasks that came to their end in a retry, as its job has them."""
        wanted: defaultdict[str, dict[int, int]] = defaultdict(dict)
        for index in indices:
            if (attempt := view.ended_in(index)) and attempt.number > 1 and attempt.uid:
                wanted[attempt.job.path(self._supervisor.settings.project) + _GROUP][attempt.position_of(index)] = index
        return {
            index_at[_index_of(task)]: MessageToDict(task)
            for group, index_at in wanted.items()
            for task in _fetch(caller, group, set(index_at))
        }


def _fetch(caller: Caller, group: str, positions: set[int]) -> Iterator[Any]:
    if len(positions) <= _FETCHED_SINGLY:
        found = (caller.find(GET_TASK, name=f"{group}/tasks/{position}") for position in positions)
        yield from (task for task in found if task is not None)
        return
    token = ""
    while (page := caller.find(LIST_TASKS, parent=group, page_size=PAGE_SIZE, page_token=token)) is not None:
        yield from (task for task in page.tasks if _index_of(task) in positions)
        positions -= set(map(_index_of, page.tasks))
        if not (positions and (token := page.next_page_token)):
            return


def _index_of(task: Any) -> int:
    return int(task.name.rpartition("/")[2])
