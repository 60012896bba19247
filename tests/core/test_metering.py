"""An attempt's cost while its job is live, from job states that the emulator does not make."""

from datetime import UTC, datetime

import pytest

from rebatch.core.decide.context import Sighting, Snapshot
from rebatch.core.decide.new_run import start
from rebatch.core.decide.reconcile import reconcile
from rebatch.core.job.view import Job
from rebatch.core.machines.cost import accrued_usd, usd_per_hour
from rebatch.core.machines.machine_types import usd_per_task_hour
from rebatch.core.model.job import JobName
from rebatch.core.model.shared_stats import SharedState
from rebatch.core.policy import Policy
from tests.world import HOUR, PROJECT, REGION, job

BEGAN = 1_800_000_000
POLICY = Policy.parse("")


def stamp(hours):
    return datetime.fromtimestamp(BEGAN + hours * HOUR, UTC).isoformat()


def seen(changes, counts):
    """An array of 1,000, which went to each state at that hour."""
    states = ["QUEUED", *changes.values()]
    events = [
        {"eventTime": stamp(at), "description": f"Job state is set from {old} to {new} for job x."}
        for at, old, new in zip(changes, states, states[1:], strict=False)
    ]
    status = {"state": states[-1], "statusEvents": events, "taskGroups": {"group0": {"counts": counts}}}
    name = JobName(REGION, "work").path(PROJECT)
    return job(tasks=1000, parallelism="1000") | {"name": name, "uid": "u", "createTime": stamp(0), "status": status}


STARTED, REQUEUED = {0: "RUNNING"}, {0: "RUNNING", 2: "QUEUED"}
TEN = {"RUNNING": 8, "ASSIGNED": 2, "PENDING": 990}
CASES = {
    "only a part has started": ({1: seen(STARTED, TEN)}, 100, 10),
    "more start, and count from the last look": (
        {1: seen(STARTED, TEN), 8: seen(STARTED, TEN), 9: seen(STARTED, {"RUNNING": 100, "PENDING": 900})},
        80 + 200,
        100,
    ),
    "tasks end without being listed": (
        {1: seen(STARTED, {"RUNNING": 1000}), 2: seen(STARTED, {"RUNNING": 1, "SUCCEEDED": 999})},
        2000 + 8,
        1,
    ),
    "queued again": ({1: seen(STARTED, TEN), 3: seen(REQUEUED, TEN)}, 20, 0),
    "running again": (
        {1: seen(STARTED, TEN), 3: seen(REQUEUED, {}), 9: seen(REQUEUED | {7: "RUNNING"}, TEN)},
        20 + 30,
        10,
    ),
    "Batch gives no counts": ({1: seen(STARTED, {})}, 10_000, 1000),
    "never started": ({1: seen({}, {"PENDING": 1000})}, 0, 0),
}


@pytest.mark.parametrize(("looks", "task_hours", "running"), CASES.values(), ids=CASES)
def test_the_cost_at_hour_ten(looks, task_hours, running):
    run = start(Job(seen({}, {})), JobName(REGION, "work"), POLICY, BEGAN)
    for hour, batch_job in looks.items():
        now = BEGAN + hour * HOUR
        snapshot = Snapshot(sightings={1: Sighting(job=Job(batch_job), at=now)}, shared=SharedState())
        run = reconcile(run, snapshot, POLICY, now).run
    attempt = run.attempt(1)
    price = usd_per_task_hour(attempt.shape)
    assert accrued_usd(attempt, BEGAN + 10 * HOUR) == pytest.approx(task_hours * price)
    assert usd_per_hour(attempt) == pytest.approx(running * price)
