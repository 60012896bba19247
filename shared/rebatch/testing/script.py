"""How the tasks of a user's test end: rules from `rebatch_cloud.script`, applied to each attempt that Batch starts."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from google.cloud import batch_v1

from rebatch.cloud.batch import to_json
from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.core.model.indices import Indices
from rebatch.emulators.batch import TaskEnd
from rebatch.emulators.storage import Storage

ENDINGS = {
    "succeeded": TaskEnd(0),
    "running": TaskEnd(seconds=math.inf),
    "application": TaskEnd(1),
    "out_of_memory": TaskEnd(137),
    "disk_full": TaskEnd(1, log="OSError: [Errno 28] No space left on device"),
    "preempted": TaskEnd(50001),
    "timeout": TaskEnd(50005),
    "infrastructure": TaskEnd(50006),
}


def end_of(ending: str | int, log: str) -> TaskEnd:
    if type(ending) is int and ending >= 0:
        return TaskEnd(ending, log=log)
    if isinstance(ending, str) and (named := ENDINGS.get(ending)):
        return TaskEnd(named.exit_code, named.seconds, log or named.log)
    raise BadInput(f"a task cannot end as {ending!r}: give an exit code, or one of {', '.join(ENDINGS)}")


@dataclass(frozen=True, kw_only=True)
class Rule:
    """The default one matches every task, and lets it succeed."""

    ends: Sequence[TaskEnd] = ()
    job: str = "*"
    indices: Indices | None = None
    writes: Sequence[str] = ()

    def matches(self, job_id: str, index: int) -> bool:
        return fnmatchcase(job_id, self.job) and (self.indices is None or index in self.indices)


class Script:
    """The Batch emulator calls it as each attempt of a task starts. The latest rule that matches the task decides."""

    def __init__(self, storage: Storage) -> None:
        self.rules = [Rule()]
        self._storage = storage
        self._first_job_ids: dict[str, str] = {}
        self._jobs: dict[str, tuple[str, list[int] | None]] = {}
        self._attempts = Counter[tuple[int, str, int]]()

    def __call__(self, job: batch_v1.Job, position: int) -> TaskEnd:
        run, indices = self._run_and_indices(job)
        index, job_id = indices[position] if indices else position, self._first_job_ids.get(run, "")
        number = max(number for number, rule in enumerate(self.rules) if rule.matches(job_id, index))
        rule, attempt = self.rules[number], self._attempts[number, run, index]
        self._attempts[number, run, index] += 1
        end = rule.ends[attempt] if attempt < len(rule.ends) else TaskEnd()
        if end.exit_code:
            return end
        return TaskEnd(0, end.seconds, end.log, on_end=partial(self._write, rule.writes, index))

    def _run_and_indices(self, job: batch_v1.Job) -> tuple[str, list[int] | None]:
        """The job's run, and for a partial retry its tasks' original indices. Worked out once for each job."""
        if job.uid not in self._jobs:
            spec = Job(to_json(job))
            mark = spec.retry_mark
            self._jobs[job.uid] = mark.run if mark else job.uid, spec.carried_indices
            self._first_job_ids[job.uid] = job.name.rpartition("/")[2]
        return self._jobs[job.uid]

    def _write(self, urls: Sequence[str], index: int) -> None:
        for url in urls:
            bucket, _, name = url.removeprefix("gs://").replace("{index}", str(index)).partition("/")
            self._storage.put(bucket, name, b"written by rebatch_cloud\n")
