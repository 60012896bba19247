"""`audit`: gathers past jobs from saved lists, or from a project with their tasks and logs."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from rebatch.cloud.batch import Batch
from rebatch.cloud.errors import CloudError, Throttled
from rebatch.cloud.logs import Logs
from rebatch.cloud.settings import Settings
from rebatch.core.audit.jobs import AuditedJob, Auditor, Unreadable
from rebatch.core.audit.report import Audit, add_up
from rebatch.core.diagnosis.classify import unclear_tasks
from rebatch.core.errors import BadInput
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.model.job import Phase
from rebatch.core.policy import Policy
from rebatch.core.text import counted
from rebatch.core.units import MIB
from rebatch.files.job_lists import read_job_list
from rebatch.files.text import name_of as file_name
from rebatch.service.client.explain import read_logs

LOG_CALLS_A_MINUTE = 40
"""Of the project's 60. The rest are left for its other readers."""

Progress = Callable[[int, int | None, str], None]
"""Is told how much is done, of how much if that is known, and what is happening."""

Reply = TypeVar("Reply")

_QUOTA_WINDOW_S = 61
_TRIES_WHEN_THROTTLED = 3


def audit_files(paths: Sequence[str], policy: Policy, since: float | None, progress: Progress) -> Audit:
    """Calls no service. Progress is in MiB."""
    auditor, found, notes, done = Auditor(policy), list[AuditedJob | Unreadable](), [], 0
    total = sum(Path(path).stat().st_size for path in paths if Path(path).is_file())

    def advance(characters: int) -> None:
        nonlocal done
        done += characters
        progress(done // MIB, max(total, done) // MIB + 1, f"{counted(len(found), 'job')} read")

    for path in paths:
        before = len(found)
        for each in read_job_list(path, advance):
            found.append(each if isinstance(each, Unreadable) else auditor.audit(*each))
        if len(found) == before:
            notes.append(f"{file_name(path)} lists no jobs.")
    if found and isinstance(first := found[0], Unreadable) and all(isinstance(each, Unreadable) for each in found):
        raise BadInput(f"no job could be read. {first.job}: {first.problem}")
    return add_up(found, since, notes)


def audit_project(
    settings: Settings, policy: Policy, since: float, log_calls: int, progress: Progress, notes: Sequence[str] = ()
) -> Audit:
    """The jobs of every region. The costliest failures have their logs read first, until `log_calls` are spent."""
    auditor, batch = Auditor(policy), Batch(settings)
    found, failed, notes = list[AuditedJob | Unreadable](), list[tuple[float, bytes]](), list(notes)
    for job in _list_jobs(batch, notes, progress):
        each = auditor.audit(job, "")
        if isinstance(each, AuditedJob) and each.phase is Phase.FAILED and each.created_at >= since:
            failed.append((sum(failure.wasted_usd for failure in each.failures), msgspec.msgpack.encode(job.json)))
        else:
            found.append(each)

    failed.sort(key=lambda each: -each[0])
    details = _Details(batch, settings, policy, log_calls, lambda status: progress(done, len(failed), status))
    for done, (_, packed) in enumerate(failed):
        progress(done, len(failed), "reading the tasks and logs of the jobs that failed")
        job = Job(msgspec.msgpack.decode(packed))
        tasks = details.tasks(job)
        found.append(auditor.audit(job, "", tasks, details.logs(job, tasks)))
    return add_up(found, since, [*notes, *details.notes.values()])


def _list_jobs(batch: Batch, notes: list[str], progress: Progress) -> Iterator[Job]:
    token, count, unreachable = "", 0, set[str]()
    while True:
        page = _when_quota_allows(partial(batch.page_of_jobs, token), partial(progress, count, None))
        yield from page.jobs
        token, count = page.next_token, count + len(page.jobs)
        unreachable.update(page.unreachable)
        progress(count, None, "listing the project's jobs")
        if not token:
            break
    if unreachable:
        notes.append(f"Batch could not list the jobs of {', '.join(sorted(unreachable))}, so those are missing.")


def _when_quota_allows(call: Callable[[], Reply], say: Callable[[str], None]) -> Reply:
    """Others share the project's quotas, so one may be spent though the audit has kept to its part."""
    for _ in range(_TRIES_WHEN_THROTTLED - 1):
        with suppress(Throttled):
            return call()
        say("a quota of the project is spent: waiting for a minute")
        time.sleep(_QUOTA_WINDOW_S)
    return call()


class _Details:
    """Reads failed jobs' tasks and logs. A service that keeps failing is given up, and the audit goes on without it."""

    def __init__(
        self, batch: Batch, settings: Settings, policy: Policy, log_calls: int, say: Callable[[str], None]
    ) -> None:
        self._batch, self._logs, self._policy, self._say = batch, Logs(settings, self._take_turn), policy, say
        self._log_calls, self._calls_left = log_calls, log_calls
        self._recent_calls: deque[float] = deque(maxlen=LOG_CALLS_A_MINUTE)
        self._faults_in_a_row = {"tasks": 0, "logs": 0}
        self.notes: dict[str, str] = {}

    def tasks(self, job: Job) -> Sequence[Task] | None:
        name = job.name
        if name is None or (job.task_count == 1 and job.status.named_tasks):  # its own event says it all
            return None
        return self._read("tasks", "roles/batch.jobsViewer", lambda: self._batch.tasks(name))

    def logs(self, job: Job, tasks: Sequence[Task] | None) -> Mapping[int, str]:
        rules, found = job.profile_in(self._policy).rules, dict[int, str]()
        unread = unclear_tasks(job, tasks or job.status.named_tasks, rules)
        if unread is None or not (job.logs_to_cloud and self._log_calls):
            return {}

        def read_some(positions: list[int]) -> Mapping[int, str]:
            try:
                return read_logs(self._logs, job, positions, rules)
            except Throttled:
                if self._calls_left:
                    raise
            self.notes["calls"] = (
                f"The {counted(self._log_calls, 'call')} to Cloud Logging that --log-calls allows went on the "
                f"costliest failures. Raise it to read more logs, at {LOG_CALLS_A_MINUTE} calls a minute."
            )
            return {}

        while some := self._read("logs", "roles/logging.viewer", partial(read_some, unread)):
            found |= some
            if not (unread := [position for position in unread if position not in found]):
                break
        return found

    def _read(self, what: str, role: str, call: Callable[[], Reply]) -> Reply | None:
        if self._faults_in_a_row[what] >= 3:
            return None
        try:
            reply = _when_quota_allows(call, self._say)
        except CloudError as error:
            self._faults_in_a_row[what] += 1
            self.notes[what] = f"Some {what} could not be read, which takes {role} ({error})."
            return None
        self._faults_in_a_row[what] = 0
        return reply

    def _take_turn(self) -> None:
        """Comes before each call to Logging."""
        if not self._calls_left:
            raise Throttled("the audit has made all its calls")
        if len(self._recent_calls) == LOG_CALLS_A_MINUTE:
            wait_s = self._recent_calls[0] + _QUOTA_WINDOW_S - time.monotonic()
            if wait_s > 0:
                self._say(f"waiting {wait_s:.0f} s, to keep within Cloud Logging's quota")
                time.sleep(wait_s)
        self._calls_left -= 1
        self._recent_calls.append(time.monotonic())
