"""The lines in which `rebatch exec` tells of retries and give-ups, since engines show neither."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from rebatch.core.engines import engine_in
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Cohort, Stage
from rebatch.core.model.indices import NONE, Indices, name_tasks, union
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Cause
from rebatch.core.present.errors import logged_errors
from rebatch.core.present.views import engine_task
from rebatch.core.sizing.changes import changes
from rebatch.core.text import with_full_stop
from rebatch.gateway.history import History
from rebatch.gateway.notices import Notices
from rebatch.gateway.one_job import is_for_engine_to_judge
from rebatch.gateway.supervisor import Supervisor
from rebatch.service.client.errors import read_errors
from rebatch.service.deployment import Deployment

READINGS_A_MINUTE = 10
"""A scatter that fails by the hundred must leave Cloud Logging's quota to the functions that diagnose it."""
_GIVEN_UP = "failed"


class News(NamedTuple):
    topic: object
    """What happened. Each task is told of once for each topic."""
    indices: Indices
    before: str
    after: str

    def line(self, run: Run, indices: Indices, more: str = "") -> str:
        """The news in words, for some of its tasks. `more` is a sentence to follow it."""
        tasks = f" {name_tasks(indices)} of" if run.traits.task_count > 1 else ""
        name = f"{task} ({run.job.id})" if (task := engine_task(run)) else run.job.id
        news = " ".join(f"{self.before}{tasks} {name}{self.after}".split())
        return f"{with_full_stop(news)} {more}" if more else news


class Reporter:
    """Tells whoever runs `exec` each piece of news once. Logs are read as that user, and never shown to a client."""

    def __init__(self, deployment: Deployment, supervisor: Supervisor, notices: Notices, history: History) -> None:
        self._deployment, self._supervisor, self._notices = deployment, supervisor, notices
        self._history = history
        self._lock = threading.Lock()
        self._read_at: deque[float] = deque(maxlen=READINGS_A_MINUTE)
        self._told: dict[tuple[str, object], Indices] = {}

    def tell(self, run: Run) -> None:
        self._history.add(run)
        for news in news_of(run):
            with self._lock:
                told = self._told.get((run.id, news.topic), NONE)
                if not (untold := news.indices - told):
                    continue
                self._told[run.id, news.topic] = told | untold
            self._notices.say(news.line(run, untold, self._error(run, untold) if news.topic == _GIVEN_UP else ""))

    def _error(self, run: Run, indices: Indices) -> str:
        """The lines of these tasks' error, or else the command that shows them. Empty if no log decided it."""
        if not (logged := logged_errors(run, indices)[:1]):
            return ""
        if self._take_turn():
            (error,), notes = read_errors(replace(self._deployment, policy=self._supervisor.policy), run, logged)
            if error.lines:
                return f"The log says: {' | '.join(error.lines)}"
            with self._lock:  # Gives up the next minute's turns, since a client's call waits for each reading.
                self._read_at.extend([self._deployment.clock()] * READINGS_A_MINUTE)
            self._notices.warn(notes[0])
        return f"For the log's own words: rebatch show {run.id}"

    def _take_turn(self) -> bool:
        now = self._deployment.clock()
        with self._lock:
            if len(self._read_at) == READINGS_A_MINUTE and now - self._read_at[0] < 60:
                return False
            self._read_at.append(now)
            return True


def news_of(run: Run) -> Iterator[News]:
    """All that has happened to the run's tasks, oldest first, up to its first ending."""
    ending, attempts = run.first_ending, run.attempts_to_first_ending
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
    engine = engine_in(run.labels).name
    if engine and cohort.verdict and cohort.cause is Cause.APPLICATION:  # the workflow may expect it, or try again
        return News(_GIVEN_UP, indices, "left", f" for {engine} to judge: {cohort.verdict.evidence}")
    if not is_for_engine_to_judge(run):
        return News(_GIVEN_UP, indices, "gave up on", f": {cohort.reason}")
    return News(_GIVEN_UP, indices, "gave up on", f": {cohort.reason} {engine} gets the exit code, and decides.")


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
