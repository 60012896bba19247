"""A run as one Batch job: what a client under `rebatch exec` is told of the job that it created, and of its tasks.

These are pure functions that write Batch's REST JSON. `job` is always the run's first job, read from Batch before `run`
was read from the ledger. `run` is None while the ledger lacks it or cannot be reached.

Only the ledger ends a job, and only by the run's first ending, so a job that was shown as ended never changes.

Most engines do not take CANCELLED for an end, and poll on. So only a client that `asked` for the stop sees that state.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from rebatch.core.diagnosis.outputs import declared
from rebatch.core.engines import engine_in
from rebatch.core.job.fields import Part, get_path
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import Attempt, AttemptState
from rebatch.core.model.cohort import Stage, State
from rebatch.core.model.indices import NONE, Indices
from rebatch.core.model.job import Phase
from rebatch.core.model.reasons import CancelCommand, Ending, StoppedInBatch
from rebatch.core.model.run import Run, RunEnding
from rebatch.core.model.verdict import Verdict
from rebatch.core.policy import Profile

ENDED_STATES = ("SUCCEEDED", "FAILED", "CANCELLED")
ITS_CLIENT = "rebatch exec"
"""The sender of a cancel that comes from the command which created the job."""

_LIVE_STATES = ("QUEUED", "SCHEDULED", "RUNNING")
_LIVE_TASK_STATES = ("STATE_UNSPECIFIED", "PENDING", "ASSIGNED", "RUNNING")
_TELLS_OF_AN_END = re.compile(r"state is (?:set|updated) from \w+ to \w*(?:SUCCEEDED|FAILED|CANCEL|DELET|UNEXECUTED)")


def is_healthy(state: str, task_counts: Mapping[str, Any]) -> bool:
    """Whether a first job is live and no task of it has failed. Then Batch's own answer is the run's too."""
    return state in _LIVE_STATES and not int(task_counts.get("FAILED", 0))


def needs_run(job: Job) -> bool:
    status = get_path(job.json, "status")
    return not is_healthy(status.get("state", "QUEUED"), get_path(status, "taskGroups", "group0", "counts"))


def first_ending(run: Run | None) -> RunEnding | None:
    """How the run first ended, as its client is told."""
    ending = run.first_ending if run else None
    if run and ending and is_for_engine_to_judge(run):
        return replace(ending, state=State.SUCCEEDED, failed=NONE)
    return ending


def is_for_engine_to_judge(run: Run) -> bool:
    """Whether the run failed with a command's exit code and outputs in the bucket, from the last job that had a VM.

    Without rebatch that job would have succeeded, and only the engine knows which codes the workflow allows.
    """
    if not (run.first_ending and run.first_ending.state is State.FAILED):
        return False
    for attempt in reversed(run.attempts_to_first_ending):
        if any(finding.verdict.engine_can_judge for finding in attempt.findings):
            return True
        if attempt.started_at:
            break
    return False


def client_asked(run: Run, ending: RunEnding) -> bool:
    """Whether the ledger shows that the job's own client stopped it."""
    elsewhere = engine_in(run.labels).cancels_by_another_command
    return any(
        (isinstance(why, CancelCommand) and why.by == ITS_CLIENT)
        or (isinstance(why, StoppedInBatch) and elsewhere and not why.deleted)
        for why, _ in ending.cancellations
    )


def job_state(job: Job, run: Run | None, *, asked: bool) -> str:
    if ending := first_ending(run):
        return "FAILED" if ending.state is State.CANCELLED and not asked else ending.state.name
    if job.status.phase is Phase.DELETING:  # it was live, so its deletion stops the run
        return "DELETION_IN_PROGRESS"
    state: str = get_path(job.json, "status").get("state", "QUEUED")
    return state if state in _LIVE_STATES else "RUNNING"


def work_owed(job: Job, run: Run | None, stop_asked_at: float | None) -> Iterator[tuple[str, float]]:
    """The functions that the client is waiting for, each with when its work is due. Here no run means none recorded."""
    if run is None:
        yield "on_event", job.status.created_at
    elif not (run.first_ending or run.fault):  # a fault is news of its own
        if run.check_at:
            yield "on_event", run.check_at
        for attempt in run.attempts:
            if attempt.state is AttemptState.PLANNED:
                yield "resubmit", max(attempt.planned_at, attempt.not_before)
        if stop_asked_at and not run.stopped_whole:
            yield "on_command", stop_asked_at


def failed_attempt(run: Run | None) -> Attempt | None:
    """The attempt whose job's own events say why the run failed. An array has none: a retry numbers its tasks anew."""
    ending = first_ending(run)
    return last_attempt(run, 0) if run and ending and ending.failed == run.all_tasks == Indices([0]) else None


def job_status(job: Job, run: Run | None, failed_job: Job | None, *, asked: bool) -> Part:
    """The job's `status`. `failed_job` is the job of `failed_attempt`, if there is one and Batch still has it."""
    own = get_path(job.json, "status")
    if not needs_run(job):
        return own
    state, ending = job_state(job, run, asked=asked), first_ending(run)
    status: Part = own | {"state": state, "statusEvents": _before_the_end(own)}
    status["taskGroups"] = {"group0": get_path(own, "taskGroups", "group0") | {"counts": _counts(job, run)}}
    if not (run and ending):
        return status
    if failed_job and get_path(failed_job.json, "status").get("state") == state:
        status["statusEvents"] = failed_job.json["status"].get("statusEvents", [])
    elif ending.last_attempt == 1 and own.get("state") == state == ending.state.name:
        status["statusEvents"] = own.get("statusEvents", [])
    else:
        status["statusEvents"].append(_last_job_event(job, run, ending, state))
    if ending.last_attempt > 1:
        status["runDuration"] = f"{max(ending.at - (job.status.started_at or job.status.created_at), 0):.3f}s"
    return status


def stand_in(run: Run, project: str, *, asked: bool = False) -> Job | None:
    """What the ledger knows of a first job that is gone from Batch. None if it went while live, which ends a run."""
    first = run.attempt(1)
    if not (first.phase and first.phase.ended):
        return None
    if asked and engine_in(run.labels).awaits_deletion:
        return None
    name = run.job.path(project)
    json = {
        "name": name,
        "uid": run.id,
        "labels": run.labels,
        "createTime": _timestamp(run.created_at),
        "taskGroups": [{"name": f"{name}/taskGroups/group0", "taskCount": str(run.traits.task_count)}],
        "allocationPolicy": {  # an engine may read the first item of each list, and fail if there is none
            "instances": [{"policy": {"machineType": first.shape.machine_type}}],
            "location": {"allowedLocations": [f"regions/{run.job.region}"]},
        },
        "status": {"state": first.phase.name},
    }
    return Job(json)


def success_is_final(job: Job, profile: Profile) -> bool:
    """Whether a task that Batch says has succeeded is sure not to be run again."""
    return not (job.is_gang or job.prerequisites or declared(job, profile))


def task_needs_run(job: Job, task: Part, *, trust_success: bool) -> bool:
    """False where Batch's own answer about a task of the first job stands. `trust_success` is `success_is_final`."""
    state = _own_state(task)
    if job.status.phase not in (Phase.QUEUED, Phase.RUNNING):
        return True
    return not (state in _LIVE_TASK_STATES or (state == "SUCCEEDED" and trust_success))


def last_attempt(run: Run, index: int) -> Attempt | None:
    """The last attempt that ran the task, or that Batch refused to create. None if the ledger has forgotten it."""
    attempts = run.attempts_to_first_ending
    for later, attempt in enumerate(reversed(attempts)):
        if index in attempt.indices and (attempt.uid or attempt.findings):
            retried = any(index in each.indices and each.action == "retry" for each in attempt.findings)
            return None if retried and attempt.number + later < attempts[-1].number else attempt
    return None


class Tasks:
    """The tasks of a run, under their original indices."""

    def __init__(self, job: Job, run: Run | None, *, trust_success: bool) -> None:
        self._job, self._run, self._trust_success = job, run, trust_success
        self._succeeded, self._given_up = _ended_tasks(run)
        self._cancellations = (run.first_ending or run).cancellations if run else ()

    def _has_ended(self, index: int) -> bool:
        return index in self._succeeded or index in self._given_up

    def ended_in(self, index: int) -> Attempt | None:
        """The attempt in which the task came to its end, if it has."""
        return last_attempt(self._run, index) if self._run and self._has_ended(index) else None

    @property
    def retries(self) -> int:
        return len(self._run.attempts) - 1 if self._run else 0

    def by_last_retry(self, indices: Iterable[int]) -> Iterable[tuple[Attempt, set[int]]]:
        """Those of these tasks that came to their end in a retry's job, by that retry."""
        found: dict[int, tuple[Attempt, set[int]]] = {}
        for index in indices:
            if (attempt := self.ended_in(index)) and attempt.number > 1 and attempt.uid:
                found.setdefault(attempt.number, (attempt, set()))[1].add(index)
        return found.values()

    def state(self, index: int, first: Part) -> str:
        """`first` is the task in the first job; empty if Batch has none."""
        if index in self._given_up:
            return "FAILED"
        own = _own_state(first)
        if index in self._succeeded or (own == "SUCCEEDED" and self._trust_success):
            return "SUCCEEDED"
        return "RUNNING" if task_needs_run(self._job, first, trust_success=False) else own

    def status(self, index: int, first: Part, retried: Part) -> Part:
        """The task's `status`. `retried` is the task in the retry that it ended in; empty if Batch has none."""
        state = self.state(index, first)
        attempt = self.ended_in(index)
        last = first if not self._has_ended(index) or (attempt and attempt.number == 1) else retried
        own = get_path(last, "status")
        cancel = self._cancel_of(index, attempt)
        if state == _own_state(last) and not cancel:
            return own
        events = _before_the_end(own)
        if self._run and state in ENDED_STATES:
            events.append(_last_task_event(self._run, index, state, cancel))
        return {"state": state, "statusEvents": events}

    def _cancel_of(self, index: int, last: Attempt | None) -> Ending | None:
        """Why the task was cancelled. One that had been given up before then was shown with its failure, and stays."""
        failed = last and any(index in each.indices and each.action == "fail" for each in last.findings)
        cancels = (why for why, indices in self._cancellations if index in indices)
        return next(cancels, None) if index in self._given_up and not failed else None


def _own_state(task: Part) -> str:
    return str(get_path(task, "status").get("state", "STATE_UNSPECIFIED"))


def _ended_tasks(run: Run | None) -> tuple[Indices, Indices]:
    """Those that succeeded, and those that were given up. One that a job may yet run is neither."""
    if run is None:
        return NONE, NONE
    if ending := first_ending(run):
        given_up = ending.failed | ending.cancelled
        return run.all_tasks - given_up, given_up
    return run.tasks(Stage.SUCCEEDED), run.tasks(Stage.FAILED, Stage.CANCELLED) - run.tasks_in_jobs


def _counts(job: Job, run: Run | None) -> dict[str, str]:
    succeeded, given_up = _ended_tasks(run)
    counts = Counter(SUCCEEDED=len(succeeded), FAILED=len(given_up))
    counts["RUNNING"] = job.task_count - counts.total()
    return {state: str(count) for state, count in (+counts).items()}


def _before_the_end(status: Part) -> list[Part]:
    """The events that tell of no end. Clients take any exit code that they find for the cause of a failure."""
    return [
        event
        for event in status.get("statusEvents", ())
        if not (
            get_path(event, "taskExecution").get("exitCode") or _TELLS_OF_AN_END.search(event.get("description", ""))
        )
        and event.get("taskState", "RUNNING") in _LIVE_TASK_STATES
    ]


def last_verdict(run: Run, index: int) -> Verdict | None:
    """Why the task's last attempt failed, if it did."""
    if attempt := last_attempt(run, index):
        return next((finding.verdict for finding in attempt.findings if index in finding.indices), None)
    return next((cohort.verdict for cohort in run.among(Indices([index]))), None)


def _last_job_event(job: Job, run: Run, ending: RunEnding, state: str) -> Part:
    """In Batch's own wording, which engines search for exit codes."""
    text = f"Job state is set from RUNNING to {state} for job {job.path}."
    if state == "FAILED":
        cancels = ending.cancellations if ending.state is State.CANCELLED else ()
        cancel, indices = cancels[0] if cancels else (None, ending.failed or ending.cancelled)
        index = indices.min()
        text += (
            f"Job failed due to task failure. Specifically, task with index {index} failed due to the following task "
            f'event: "{_last_task_event(run, index, state, cancel)["description"]}"'
        )
    return {"type": "STATUS_CHANGED", "description": text, "eventTime": _timestamp(ending.at)}


def _last_task_event(run: Run, index: int, state: str, cancel: Ending | None) -> Part:
    ending, verdict = first_ending(run), last_verdict(run, index) if state == "FAILED" and not cancel else None
    event: Part = {
        "type": "STATUS_CHANGED",
        "taskState": state,
        "description": f"Task state is updated from RUNNING to {state}",
        "eventTime": _timestamp(ending.at if ending else run.changed_at),
    }
    if verdict and verdict.exit_code:
        event["description"] += f" with exit code {verdict.exit_code}"
        event["taskExecution"] = {"exitCode": verdict.exit_code}
    why = f"{verdict.cause}: {verdict.evidence}" if verdict else cancel_in_words(cancel)
    if verdict and verdict.digest:  # the client itself may have no right to the log
        why += f". For the log's own words: rebatch show {run.id} --indices {index}"
    event["description"] += f". rebatch: {why.rstrip('.')}." if state == "FAILED" else "."
    return event


def cancel_in_words(cancel: Ending | None) -> str:
    sender = f" (sent by {cancel.by})" if isinstance(cancel, CancelCommand) and cancel.by else ""
    # Engines search events for these words, and would take a person's "exit code 50001" for a preemption.
    return f"{cancel or 'it was cancelled'}{sender}".replace("exit code", "exit status")


def _timestamp(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
