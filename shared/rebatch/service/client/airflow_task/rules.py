"""When a try of an Airflow task rejoins a run, when it stops waiting, and when killing it cancels the run."""

import re
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from rebatch.core.digests import digest, digest_of_json
from rebatch.core.job.view import Job
from rebatch.core.model.cohort import State
from rebatch.core.model.reasons import AwaitsPrerequisite, TooManyActive
from rebatch.core.model.run import Run
from rebatch.core.text import with_full_stop
from rebatch.core.units import format_duration
from rebatch.service.client.wait import reasons_of

TASK_LABEL = "rebatch-airflow-task"
"""Finds a task's runs. A job's name cannot: it may be the same every day, or differ in every try."""
TRY_LABEL = "rebatch-airflow-try"

LONGEST_HOLD_S = 3600
OVERDUE_S = 900

UNKNOWN = "unknown"

_LIFT_THEMSELVES = (AwaitsPrerequisite, TooManyActive)
_ABANDONED = ("failed", "success", "skipped", "upstream_failed", "removed")


class Try(NamedTuple):
    """One try of a task instance."""

    task: str
    """The task instance's key, from `key_of`."""
    number: int
    max_tries: int
    """Airflow raises it when an ended task is cleared, and keeps it through its own retries."""
    upstream: str = ""
    """From `upstream_of`. It changes when a task upstream runs again."""

    @property
    def is_last(self) -> bool:
        return self.number > self.max_tries

    def labels(self, job: Job) -> dict[str, str]:
        return {TASK_LABEL: self.task, TRY_LABEL: f"{self.number}-{self.max_tries}-{_digest_of(job)}-{self.upstream}"}


class News(NamedTuple):
    """What one look at a run means for the task."""

    verdict: Literal["wait", "warn", "succeeded", "failed", "held", "timed_out"]
    message: str

    @property
    def is_final(self) -> bool:
        return self.verdict not in ("wait", "warn")


def key_of(airflow_url: str, dag_id: str, run_id: str, task_id: str, map_index: int) -> str:
    """The URL tells apart two installations of Airflow that run one DAG in one project."""
    return digest(airflow_url, dag_id, run_id, task_id, map_index)[:32]


def rejoins(this: Try, job: Job, earlier: Run, last: Run, *, has_name: bool) -> bool:
    """Whether this try takes for its own the task's latest run, `earlier`, whose chain now ends in `last`.

    It never does if the job has changed, or a task upstream has run again, which may have changed its inputs.
    Otherwise Airflow's own retry always does, so that it multiplies no budget. So does a cleared task, except that
    under a `job_name` which none of its jobs has, it starts anew after a run that is over, as Google's operator would.
    """
    began = re.fullmatch(rf"([0-9]+)-([0-9]+)-{_digest_of(job)}-{this.upstream}", earlier.labels.get(TRY_LABEL, ""))
    if not began:
        return False
    if int(began[1]) < this.number and int(began[2]) == this.max_tries:
        return True
    goes_on, was_mended = last.ended_at is None and not last.stopped_whole, last.epoch > 1 or last.id != earlier.id
    may_be_stale = this.upstream == UNKNOWN and last.state is State.SUCCEEDED
    return goes_on or was_mended or (has_name and not may_be_stale)


def upstream_of(durations: Iterable[tuple[str, int, float | None]] | None, ancestors: Collection[str]) -> str:
    """Takes each task instance's id, map index and duration. Airflow 3 tells a task no more of when another ran."""
    if durations is None and ancestors:
        return UNKNOWN
    return digest(*sorted(repr(each) for each in durations or () if each[0] in ancestors))[:12]


def id_after(job_name: str, earlier_uid: str, this: Try) -> str:
    """The id of a task's new job, while an earlier job of that task still has the name."""
    return f"{job_name[:54]}-{digest(earlier_uid, this.number)[:8]}"


def is_abandoned(state: str | None, *, last_try: bool) -> bool:
    """Whether no try will come for the run, given the task's state in Airflow as its worker or trigger is stopped.

    Airflow stops them in the same way for every reason, but sets the state first. A cleared task is `restarting` or has
    no state, and one whose triggerer is restarting is still `deferred`. One whose worker is shut down is `running`.
    """
    return state in _ABANDONED or (state == "running" and last_try)


def news_of(run_id: str, run: Run | None, now: float, *, since: float) -> News:
    """`run` is None if the ledger has not shown it since the wait began."""
    if run and run.ended_at is not None:
        if run.state is State.SUCCEEDED:
            return News("succeeded", _standing(run))
        way_on = f"To run again what did not succeed, use `rebatch replay {run_id}`, and then clear this task"
        return News("failed", f"{_standing(run)} {way_on}")
    if now - ((run.check_at or now) if run else since) > OVERDUE_S:
        return News("warn", f"Nothing seems to be supervising run {run_id}: run `rebatch doctor`")
    if run is None:
        return News("wait", f"Run {run_id} is not yet in the ledger.")
    if all(not cohort.hold or isinstance(cohort.hold, _LIFT_THEMSELVES) for cohort in run.cohorts):
        return News("wait", _standing(run))
    if run.state is State.HELD and now - run.changed_at >= LONGEST_HOLD_S:
        kept = f"It has been held for {format_duration(LONGEST_HOLD_S)} or more, and is not cancelled."
        return News("held", f"{kept} Clear this task as you release it. {_standing(run)}")
    return News("warn", _standing(run))


def _digest_of(job: Job) -> str:
    """Of the job as the DAG gave it, so neither a new policy nor a tag that has moved makes it another job."""
    return digest_of_json(job.json)[:24]


def _standing(run: Run) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in run.task_counts().items() if count)
    reasons = (with_full_stop(reason) for reason in reasons_of(run)[:5])
    return " ".join([f"Run {run.id}: {run.state}, at attempt {run.attempts[-1].number}. Tasks: {counts}.", *reasons])
