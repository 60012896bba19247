"""Calls and messages that are lost, repeated, refused or malformed."""

import random

import pytest
from google.api_core import exceptions

from rebatch.core.decide.claims import LEASE_S
from rebatch.emulators.batch import TaskEnd, Unknowns
from rebatch.service.handlers.event import on_event
from rebatch.service.handlers.http_status import answer_push
from tests.rules.test_once import UNAVAILABLE
from tests.service.scenes import end_unnoticed, exits, memories, plan_only, reason
from tests.world import HOUR, MINUTE, REGION, job


@pytest.fixture
def failing(world):
    world.batch.script = exits(137)
    world.submit(job())
    return world


def test_messages_tripled_and_shuffled_make_one_retry(failing):
    chance = random.Random(1)
    for _ in range(6):
        end_unnoticed(failing, 40)
        for topic in ("events", "resubmit"):
            bodies = failing.take(topic) * 3
            chance.shuffle(bodies)
            assert {failing.push(topic, body) for body in bodies} <= {204}
    assert (memories(failing), failing.run().state) == ([4096, 8192], "succeeded")


def test_with_every_notification_lost_the_sweep_finishes_the_run(failing):
    failing.cloud.publish = lambda *_: None
    failing.take("events")
    failing.wait(15 * MINUTE)
    assert (memories(failing), failing.run().state) == ([4096, 8192], "succeeded")


@pytest.mark.parametrize("after", [False, True], ids=["request lost", "reply lost"])
@pytest.mark.parametrize("service", ["firestore", "batch", "pubsub", "storage"])
def test_a_fault_at_any_call_changes_nothing(make_world, service, after):
    """Counts the calls that a retried run makes to the service, then repeats the run with each of them failing."""

    def calls_of_a_run(*, failing_at=None):
        world, calls, error = make_world(), [], exceptions.InternalServerError("try again")
        world.batch.script = exits(137)
        world.submit(job())
        end_unnoticed(world)
        faults = getattr(world.cloud, service).faults

        def count(method, _):
            if method == "GetBucket":  # Storage's client asks this by itself, in the background
                return
            if len(calls) == failing_at:
                faults.fail(method, error, after=after)
            calls.append(method)

        faults.hook = count
        world.wait(MINUTE)  # with no fault, this is long enough for the retry, one sweep and the outcome
        faults.hook = None
        if failing_at is not None:
            assert error.__traceback__, f"the fault at call {failing_at} did not fire"
            world.wait(4 * MINUTE, sweep_every=2 * MINUTE)
        run = world.run()
        ending = memories(world), run.state, run.failure_counts(), {each["state"] for each in world.outcomes()}
        assert ending == ([4096, 8192], "succeeded", {"out_of_memory": 1}, {"succeeded"}), f"call {failing_at}"
        return calls

    calls = calls_of_a_run()
    assert calls
    for number in range(len(calls)):
        calls_of_a_run(failing_at=number)


@pytest.mark.parametrize("reply", ["job", "already_exists"])
def test_a_lost_create_reply_makes_one_job(make_world, reply):
    world = make_world(unknowns=Unknowns(repeated_request=reply))
    world.batch.script = exits(137)
    world.submit(job())
    world.batch.faults.fail("CreateJob", exceptions.DeadlineExceeded("no answer"), after=True)
    [message] = plan_only(world)[:1]
    assert [world.push("resubmit", message) for _ in range(3)] == [503, 204, 204]
    assert len(world.jobs()) == 2


def test_a_refusal_fails_the_task_at_once_but_keeps_the_claim_for_its_lease(failing):
    denied = exceptions.PermissionDenied("caller does not have access to act as the specified service account: sa")
    failing.batch.faults.fail("CreateJob", denied)
    assert failing.push("resubmit", plan_only(failing)[0]) == 204
    run = failing.run()
    assert (run.state, run.attempt(2).live) == ("failed", True)
    assert "act as" in reason(run)
    assert "job_service_accounts" in reason(run)

    assert failing.command("work").accepted
    failing.wait(LEASE_S - 1)
    assert len(failing.jobs()) == 1
    failing.wait(5 * MINUTE)
    assert failing.run().state == "succeeded"


def test_a_run_stays_due_until_its_outcome_is_published(world):
    world.submit(job())
    end_unnoticed(world)
    messages = world.take("events")
    world.cloud.pubsub.faults.fail("Publish", UNAVAILABLE)
    assert world.push("events", messages[-1]) == 503
    assert (world.run().state, world.outcomes()) == ("succeeded", [])
    world.wait(5 * MINUTE)
    assert (len(world.outcomes()), world.run().check_at) == (1, None)


def test_a_cancel_while_tasks_are_being_listed_is_not_taken_for_failures(make_world):
    world = make_world(unknowns=Unknowns(stopped_exit_code=137), stop_seconds=0)
    world.batch.script = lambda _, index: TaskEnd(50001, 10) if index == 0 else TaskEnd(seconds=HOUR)
    world.submit(job(tasks=3))
    end_unnoticed(world, 30)

    def cancel_first(method, _):
        if method == "ListTasks":
            world.batch.faults.hook = None
            world.batch.cancel(world.jobs()[0]["name"])
            world.batch.advance()

    world.batch.faults.hook = cancel_first
    world.wait(5 * MINUTE)
    assert (len(world.jobs()), world.run().state) == (1, "cancelled")


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff\xfe",
        b"[]",
        b"[" * 100_000,
        b'{"message": null}',
        b'{"message": {}}',
        b'{"message": {"data": "!", "attributes": {}}}',
        b'{"message": {"attributes": {"JobName": "../../x", "JobUID": "a/b"}}}',
        b'{"message": {"attributes": {"JobName": 7}}}',
    ],
    ids=lambda body: repr(body[:50]),
)
def test_a_malformed_message_is_logged_and_acknowledged(world, body):
    assert answer_push(world.deployment, on_event, body) == 204
    assert [line["event"] for line in world.log] == ["malformed"]


def test_a_message_about_no_job_is_acknowledged(world):
    attributes = {"JobName": f"projects/1/locations/{REGION}/jobs/nothing", "JobUID": "nothing-1"}
    assert world.push("events", {"message": {"attributes": attributes}}) == 204
