"""The lines in which `rebatch exec` tells of retries and give-ups, since engines show neither."""

from collections.abc import Iterator
from typing import NamedTuple

from rebatch.core.engines import engine_in
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Cohort, Stage
from rebatch.core.model.indices import Indices, name_tasks, union
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Cause
from rebatch.core.present.views import engine_task
from rebatch.core.sizing.changes import changes
from rebatch.core.text import with_full_stop
from rebatch.gateway.one_job import attempts_shown, is_for_engine_to_judge


class News(NamedTuple):
    topic: object
    """What happened. With `indices`, it tells news from what has been told already."""
    indices: Indices
    before: str
    after: str

    @property
    def is_final(self) -> bool:
        """Whether it tells of tasks that were given up."""
        return self.topic == "failed"

    def line(self, run: Run, indices: Indices, more: str = "") -> str:
        """The news, of these of its tasks. `more` is a sentence to follow it."""
        tasks = f" {name_tasks(indices)} of" if run.traits.task_count > 1 else ""
        name = f"{task} ({run.job.id})" if (task := engine_task(run)) else run.job.id
        news = " ".join(f"{self.before}{tasks} {name}{self.after}".split())
        return f"{with_full_stop(news)} {more}" if more else news


def news_of(run: Run) -> Iterator[News]:
    """All that has happened to the run's tasks, oldest first, up to its first ending."""
    ending, attempts = run.first_ending, attempts_shown(run)
    for attempt in attempts[1:]:
        if attempt.uid:
            yield from _retries(attempts, attempt)
    if run.fault and run.fault.lasting and not ending:
        yield News("fault", run.all_tasks, "stuck on", f": {run.fault}")
    for cohort in run.among(ending.failed) if ending else run.cohorts:
        if cohort.hold:
            yield News(("held", cohort.task_try), cohort.indices, "holding", f": {cohort.hold}")
        elif cohort.stage is Stage.FAILED and (given_up := cohort.indices - run.tasks_in_jobs):
            yield _given_up(run, cohort, given_up)


def _given_up(run: Run, cohort: Cohort, indices: Indices) -> News:
    if not is_for_engine_to_judge(run):
        return News("failed", indices, "gave up on", f": {cohort.reason}")
    engine = engine_in(run.labels).name
    if cohort.verdict and cohort.cause is Cause.APPLICATION:  # the workflow may well expect this code
        return News("failed", indices, "left", f" for {engine} to judge: {cohort.verdict.evidence}")
    return News("failed", indices, "gave up on", f": {cohort.reason} {engine} gets the exit code, and decides.")


def _retries(attempts: list[Attempt], retry: Attempt) -> Iterator[News]:
    """One piece of news for each cause that brought tasks into the retry."""
    left = retry.indices
    for earlier in reversed(attempts):
        if earlier.number >= retry.number or not earlier.uid or not (came := left & earlier.indices):
            continue
        left -= came
        change = ", ".join(changes(earlier.shape, retry.shape))
        how = f" as attempt {retry.number}{f' ({change})' if change else ''}"
        for cause in dict.fromkeys(finding.verdict.cause for finding in earlier.findings):
            alike = [f for f in earlier.findings if f.verdict.cause is cause and f.indices.intersect(came)]
            if alike:
                indices = came & union(finding.indices for finding in alike)
                came -= indices
                yield News(retry.number, indices, "retrying", f"{how}: {cause}: {alike[0].verdict.evidence}")
        if came:
            yield News(retry.number, came, "retrying", f"{how}: attempt {earlier.number} ended before it had run")
