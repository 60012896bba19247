"""Tasks that run nothing, and end as a test's script says."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from google.cloud import batch_v1

from rebatch.core.build.shell.probe_script import REPORTER
from rebatch.core.job.probe_report import report_line
from rebatch.emulators.batch import wording
from rebatch.emulators.batch.options import Execution, TaskEnd
from rebatch.emulators.batch.state import JobRecord
from rebatch.emulators.batch.timeline import Timeline


@dataclass
class ScriptedRunner:
    timeline: Timeline
    script: Callable[[batch_v1.Job, int], TaskEnd]
    log: Callable[[JobRecord, int, Iterable[str], float], None]
    finish: Callable[[JobRecord, Execution, int, float], object]
    slots: float = math.inf

    def start(self, job: JobRecord, run: Execution) -> None:
        end = self.script(batch_v1.Job.wrap(job.spec), run.index)
        limit = job.group.task_spec.max_run_duration.ToMilliseconds() / 1000
        if 0 < limit < end.seconds:
            end = TaskEnd(wording.TIMED_OUT, limit, end.log)
        ending = partial(self._end, job, run, end)
        self.timeline.add(run.start + end.seconds, ending, lambda: job.running.get(run.index) is run)

    def _end(self, job: JobRecord, run: Execution, end: TaskEnd, at: float) -> None:
        if end.on_end:
            end.on_end()
        lines = end.log.splitlines()
        if end.report and job.group.task_spec.runnables[-1].script.text == REPORTER:
            lines.append(report_line(end.report))
        self.log(job, run.index, lines, at)
        self.finish(job, run, end.exit_code, at)

    def stop(self, run: Execution) -> None:
        """There is nothing to kill: the timeline drops the end of an attempt that no longer runs."""

    def close(self) -> None:
        """There is nothing to clean up."""
