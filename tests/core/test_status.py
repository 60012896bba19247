from datetime import UTC, datetime

import pytest
from google.cloud import batch_v1

from rebatch.core.job.names import name_of, project_of
from rebatch.core.job.status import JobStatus
from rebatch.core.job.tasks import Task, task_of
from rebatch.core.model.job import JobName, Phase

JOB = "projects/123/locations/us-east1/jobs/align"


def stamp(at):
    return datetime.fromtimestamp(at, UTC).isoformat()


def job_through(*states):
    """A job made at 100 that enters a new state every 100 s. Its events come newest first."""
    events = [
        {"description": f"Job state is set from {old} to {new} for job {JOB}.", "eventTime": stamp(200 + 100 * step)}
        for step, (old, new) in enumerate(zip(("QUEUED", *states), states, strict=False))
    ]
    return {"createTime": stamp(100), "status": {"state": states[-1], "statusEvents": events[::-1]}}


@pytest.mark.parametrize(
    ("states", "phase"),
    [
        ("SCHEDULED", Phase.QUEUED),
        ("SCHEDULED SCHEDULED_PENDING_FAILED", Phase.QUEUED),
        ("RUNNING RUNNING_PENDING_FAILED", Phase.RUNNING),
        ("SOMETHING_NEW", Phase.RUNNING),
        ("RUNNING STATE_UNSPECIFIED", Phase.RUNNING),
        ("RUNNING CANCELLATION_IN_PROGRESS", Phase.CANCELLING),
        ("CANCELLED", Phase.CANCELLED),
        ("RUNNING DELETION_IN_PROGRESS", Phase.DELETING),
        ("RUNNING DELETION_IN_PROGRESS FAILED DELETION_IN_PROGRESS", Phase.DELETING),
        ("RUNNING FAILED DELETION_IN_PROGRESS", Phase.FAILED),
        ("RUNNING SUCCEEDED DELETION_IN_PROGRESS", Phase.SUCCEEDED),
    ],
)
def test_phase(states, phase):
    assert JobStatus(job_through(*states.split())).phase is phase


def test_times():
    job = job_through(
        "SCHEDULED", "RUNNING", "QUEUED", "SCHEDULED", "QUEUED", "RUNNING", "FAILED", "DELETION_IN_PROGRESS"
    )
    assert JobStatus(job).created_at == 100
    assert JobStatus(job).started_at == 300
    assert JobStatus(job).queued_at == 400
    assert JobStatus(job).running_since == 700
    assert JobStatus(job).ended_at == 800
    assert JobStatus(job).last_event_at == 900


def test_laps_of_the_queue_are_one_wait():
    job = job_through("SCHEDULED", "SCHEDULED_PENDING_QUEUED", "QUEUED")
    assert (JobStatus(job).queued_at, JobStatus(job).started_at, JobStatus(job).ended_at) == (100, None, None)


def test_a_plain_spec_has_no_history():
    assert JobStatus({}).phase is Phase.QUEUED
    assert (JobStatus({}).last_event_at, JobStatus({}).counts, JobStatus({}).named_tasks) == (0, {}, [])


def test_task_counts():
    job = {"status": {"taskGroups": {"group0": {"counts": {"FAILED": "2", "RUNNING": "7"}}}}}
    assert JobStatus(job).counts == {"FAILED": 2, "RUNNING": 7}


def test_names():
    assert name_of(f"{JOB}/taskGroups/group0/tasks/7") == name_of(JOB) == JobName("us-east1", "align")
    assert project_of(JOB) == "123"
    assert name_of("align") is project_of(f"{JOB}/more") is None


def test_the_task_that_a_job_quotes():
    job, quoted = job_through("RUNNING", "FAILED"), "Task state is updated from RUNNING to FAILED with exit code 3."
    job["status"]["statusEvents"][0]["description"] += (
        f'Specifically, task with index 0 failed due to the following task event: "{quoted}"'
    )
    assert JobStatus(job).named_tasks == [Task(0, "FAILED", 3, quoted, 1, 100, 100, ended_at=300)]


def change(at, old, new, code=None):
    text = f"Task state is updated from {old} to {new} on zones/z/instances/950001"
    return {"description": text + (f" with exit code {code}." if code else ""), "event_time": {"seconds": at}}


FIRST_TRY = [change(10, "PENDING", "ASSIGNED"), change(12, "ASSIGNED", "RUNNING")]
PREEMPTED = [*FIRST_TRY, change(20, "RUNNING", "FAILED", 50001), change(21, "FAILED", "PENDING", 50001)]
SECOND_TRY = [change(30, "PENDING", "ASSIGNED"), change(31, "ASSIGNED", "RUNNING")]
TASKS = {
    "code only in the text": ([*FIRST_TRY, change(20, "RUNNING", "FAILED", 137)], (137, 1, 10, 8)),
    "code only in the field": ([{"task_state": "FAILED", "task_execution": {"exit_code": 9}}], (9, 1, 0, 0)),
    "out of order": ([change(35, "RUNNING", "FAILED", 2), *SECOND_TRY, *PREEMPTED], (2, 2, 15, 4)),
    "retried through PENDING": (
        [*FIRST_TRY, change(20, "RUNNING", "PENDING", 50002), *SECOND_TRY, change(35, "RUNNING", "FAILED", 1)],
        (1, 2, 15, 4),
    ),
    "lost before it started": ([*PREEMPTED, change(40, "PENDING", "FAILED", 50002)], (50002, 2, 10, 0)),
    "an earlier try's code is not the last's": ([*PREEMPTED, *SECOND_TRY], (None, 2, 10, 0)),
    "the user's text": (
        [change(20, "RUNNING", "FAILED", 1), change(21, "RUNNING", "FAILED", 50001) | {"type_": "RUNNABLE_EVENT"}],
        (1, 1, 0, 0),
    ),
    "no events": ([], (None, 0, 0, 0)),
}


@pytest.mark.parametrize(("events", "reduced"), TASKS.values(), ids=TASKS)
def test_task_of(events, reduced):
    message = batch_v1.Task.pb()(
        name=f"{JOB}/taskGroups/group0/tasks/7", status={"state": "FAILED", "status_events": events}
    )
    task = task_of(message)
    assert (task.position, task.state) == (7, "FAILED")
    assert (task.exit_code, task.failures, task.seconds, task.last_seconds) == reduced
