"""What a canary's flight proves: checks of the deployment, and answers to what Google does not document."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from rebatch.core.build.canary import MISMATCHES, PLANNED_EXITS, Mismatch, Role
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.model.run import Run
from rebatch.core.model.use import Report
from rebatch.core.model.verdict import Cause
from rebatch.service.client.doctor import APPLY, Health, Result


class EndedJob(NamedTuple):
    job: Job
    tasks: dict[int, Task]
    """By original index."""

    @property
    def failed_as_planned(self) -> bool:
        return any(index in self.tasks and self.tasks[index].exit_code == code for index, code in PLANNED_EXITS.items())


@dataclass
class Record:
    """What was seen of the canary. A flight that broke off leaves it incomplete."""

    jobs: list[EndedJob] = field(default_factory=list)
    """The canary's own job, and then its retries."""
    run: Run | None = None
    notified: bool = False
    """Whether any notification from Batch is known to have reached `on_event`."""
    repeat_returns_job: bool | None = None
    """Whether a repeated CreateJob was answered with the job, rather than refused."""

    @property
    def moved_tasks(self) -> list[Task]:
        """The retried tasks that ran at another position than their index, which takes the wrapper."""
        return [task for ended in self.jobs[1:] for index, task in ended.tasks.items() if task.position != index]

    @property
    def reports(self) -> dict[int, Report]:
        """What the probe measured in the canary's own job, by task."""
        return {index: task.report for ended in self.jobs[:1] for index, task in ended.tasks.items() if task.report}

    @property
    def slow_task_finished(self) -> bool | None:
        """Whether the slow task ran to its end after others had failed. None if they did not fail as planned."""
        if not (self.jobs and self.jobs[0].failed_as_planned and Role.SLOW in self.jobs[0].tasks):
            return None
        return self.jobs[0].tasks[Role.SLOW].state == "SUCCEEDED"


def _task_notification(record: Record) -> Result:
    if record.run and record.run.debounced_at:  # nothing but a task's message sets it
        return Result(Health.OK, "a task's failure reached on_event before its job had ended")
    if not record.notified:
        return Result(Health.NOT_CHECKED, "no notification of any kind was seen to arrive")
    if not record.slow_task_finished:
        return Result(Health.NOT_CHECKED, "the job did not run on after its tasks had failed")
    detail = "the job's notifications reached on_event, but no task's did, so an array's retries will start late"
    return Result(Health.FAULT, detail, "Look for `malformed` in the log of on_event, and report it as a bug.")


def _log_read(record: Record) -> Result:
    causes = {
        finding.verdict.cause
        for attempt in (record.run.attempts if record.run else ())
        for finding in attempt.findings
        if Role.LOGGING in finding.indices and finding.verdict.exit_code == PLANNED_EXITS[Role.LOGGING]
    }
    if Cause.OUT_OF_MEMORY in causes:
        return Result(Health.OK, "on_event found a task's cause in its log")
    if not causes:
        return Result(Health.NOT_CHECKED, "the task that logs its cause was not diagnosed")
    return Result(
        Health.FAULT,
        "on_event did not find a task's cause in its log, so failures that only a log explains will not be retried",
        "The job's account needs roles/logging.logWriter, on_event needs roles/logging.viewer, "
        f"and no log exclusion may drop batch_task_logs. {APPLY}",
    )


def _wrapper(record: Record) -> Result:
    if wrong := sorted({MISMATCHES[task.exit_code] for task in record.moved_tasks if task.exit_code in MISMATCHES}):
        fix = "Retrying part of an array is not safe here. Set the policy's `mode: observe`, and report it as a bug."
        return Result(Health.FAULT, f"in a retry of some of the tasks, {', and '.join(wrong)}", fix)
    if any(task.state == "SUCCEEDED" for task in record.moved_tasks):
        return Result(Health.OK, "a retried script and container saw their original index, and their text was intact")
    return Result(Health.NOT_CHECKED, "no retry of only some of the tasks succeeded")


def _probe(record: Record) -> Result:
    """Nothing depends on the probe, so its silence is only a warning."""
    if not (record.jobs and record.jobs[0].failed_as_planned):
        return Result(Health.NOT_CHECKED, "the canary's tasks did not run as planned")
    if record.reports.keys() & PLANNED_EXITS.keys():
        return Result(Health.OK, "the probe reported what a failed task had used, as a status event")
    return Result(
        Health.WARNING,
        "the probe gave no report of a failed task, so `measure` will find no causes, and may learn no sizes",
        "The job's account needs roles/logging.logWriter. If it has that, report this as a bug.",
    )


CHECKS: dict[str, Callable[[Record], Result]] = {
    "task notification": _task_notification,
    "log read": _log_read,
    "wrapper": _wrapper,
    "probe": _probe,
}


def _passed(result: Result) -> bool | None:
    return {Health.OK: True, Health.FAULT: False}.get(result.status)


def _avoided(record: Record, *mismatches: Mismatch) -> bool | None:
    if any(task.exit_code in mismatches for task in record.moved_tasks):
        return False
    return any(task.state == "SUCCEEDED" for task in record.moved_tasks) or None


def answers(record: Record) -> dict[str, bool | None]:
    """What the flight showed of Batch's undocumented behaviour. None where it did not settle the question."""
    jobs, reports = record.jobs, record.reports.values()
    return {
        "Do an array's other tasks run on after one has failed?": record.slow_task_finished,
        "Does a task's notification arrive while its job runs, and name that job?": _passed(_task_notification(record)),
        "Can a task's log be found by its job's uid and its index?": _passed(_log_read(record)),
        "Do long variables with newlines, quotes and $ reach a script unchanged?": _avoided(
            record, Mismatch.SCRIPT_TEXT
        ),
        "Does a container with no GPU get its entrypoint and arguments unchanged?": _avoided(
            record, Mismatch.CONTAINER_INDEX, Mismatch.CONTAINER_ARGUMENT
        ),
        "Are resubmit's roles enough to create a job with this topic and network?": len(jobs) > 1 or None,
        "Is a repeated CreateJob request answered with the job that it made?": record.repeat_returns_job,
        "Does Batch add its label batch-job-id to the job's own labels?": (
            "batch-job-id" in jobs[0].job.labels if jobs else None
        ),
        "Does the probe notice that tasks share a VM?": any(each.shared for each in reports)
        if len(reports) > 1
        else None,
    }
