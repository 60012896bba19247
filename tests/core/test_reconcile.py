"""Answers from Batch that the emulator does not give."""

from datetime import UTC, datetime

import pytest

from rebatch.core.decide.context import Sighting, Snapshot
from rebatch.core.decide.new_run import start
from rebatch.core.decide.reconcile import reconcile
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.model.job import JobName
from rebatch.core.model.shared_stats import SharedState
from rebatch.core.policy import Policy
from tests.world import DAY, HOUR, job

CREATED = 1_800_000_000


def at(seconds):
    return f"{datetime.fromtimestamp(CREATED + seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def decide(spec, tasks, *, events=(), policy="", after=HOUR, **status):
    events = [{"description": text, "eventTime": at(after)} for text in events]
    failed = spec | {"uid": "uid", "createTime": at(0), "status": {"state": "FAILED", "statusEvents": events, **status}}
    policy, now = Policy.parse(policy), CREATED + after
    snapshot = Snapshot(
        sightings={1: Sighting(job=Job(failed), at=now, tasks=tasks)}, shared=SharedState.of_a_lone_run()
    )
    return reconcile(start(Job(failed), JobName("us-central1", "work"), policy, now), snapshot, policy, now).run


def quota(name):
    return f"Batch Error: code - CODE_GCE_QUOTA_EXCEEDED, description - Quota '{name}' exceeded. Limit: 0.0 in region x"


@pytest.mark.parametrize("state", ["FAILED", "PENDING", "UNEXECUTED"])
def test_the_two_day_limit_is_free_whatever_state_the_tasks_show(state):
    events = ["Job state is set from QUEUED to FAILED"]
    run = decide(job(), [Task(0, state)], events=events, policy="defaults: {patience: 30d}", after=2 * DAY)
    assert (len(run.attempts), run.failure_counts()) == (2, {})


@pytest.mark.parametrize(("name", "family", "spot"), [("PREEMPTIBLE_CPUS", "n2-", False), ("N2_CPUS", "n2d-", True)])
def test_a_move_leaves_the_quota_that_is_spent(name, family, spot):
    shape = decide(job(spot=True), [], events=[quota(name)]).attempt(2).shape
    assert (shape.machine_type.startswith(family), shape.spot) == (True, spot)


def test_the_cost_limit_binds_when_tasks_do_not_say_how_long_they_ran():
    tasks = [Task(position, "FAILED", 137) for position in range(100)]
    run = decide(job(tasks=100), tasks, policy="defaults: {limits: {retry_usd_per_run: 0.01}}", runDuration="36000s")
    assert (len(run.attempts), run.state) == (1, "held")


def test_a_machine_that_served_is_kept_though_the_catalogue_would_not_pick_it():
    spec = job(machine="g2-standard-4")
    spec["allocationPolicy"]["instances"][0]["policy"]["accelerators"] = [{"type": "nvidia-l4-vws", "count": "1"}]
    assert decide(spec, [Task(0, "FAILED", 50001)]).attempt(2).shape.machine_type == "g2-standard-4"
