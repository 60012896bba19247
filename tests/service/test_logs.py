"""How a deployment reads logs within Cloud Logging's quota."""

import pytest
from google.api_core import exceptions

from rebatch.emulators.batch import Wait
from tests.cli.on_call import rebatch_json
from tests.quotas import quota
from tests.rules.test_logs import failing, verdicts
from tests.service.scenes import JAVA_OOM, end_unnoticed
from tests.world import MINUTE, PROJECT, job

GO_CRASH = "fatal error: runtime: out of memory\n" + (
    "\ngoroutine 7 [select]:\nmain.(*Pool).work(0xc000012345)\n\t/app/pool.go:41 +0x1d\ncreated by main.start\n" * 400
)


def calls(world):
    return world.cloud.logging.faults.calls["ListLogEntries"]


def retry_all(world, tasks, log):
    """Returns how long the last retry was created after the tasks failed."""
    world.cloud.logging.faults.hook = quota(world, 60, "ListLogEntries")
    world.batch.script = failing(lambda _: log)
    world.submit(job(tasks=tasks))
    world.wait(15 * MINUTE)
    run = world.run()
    assert (run.state, run.failure_counts()) == ("succeeded", {"out_of_memory": tasks})
    return run.attempts[-1].created_at - run.attempt(1).ended_at


def test_many_long_logs_take_few_calls_and_few_jobs(world, scaled):
    chatter = "".join(f"record {line}: done\n" for line in range(2099))
    assert retry_all(world, scaled(200, to=60), chatter + JAVA_OOM) < 10 * MINUTE
    assert len(world.jobs()) <= 5
    assert calls(world) <= 10


def test_logs_whose_every_line_looks_like_an_error_are_still_read(world):
    assert retry_all(world, 80, "checked: error rate 0.1\n" * 1000 + JAVA_OOM) < 10 * MINUTE
    assert len(world.jobs()) == 3  # the user's, a first wave, and one for the rest once all their logs are read


def test_logs_are_read_if_logging_refuses_a_regular_expression(world):
    def refuse(_, request):
        if "=~" in request.filter:
            raise exceptions.InvalidArgument("Unparseable filter")

    world.cloud.logging.faults.hook = refuse
    retry_all(world, 5, JAVA_OOM)


CHATTER = "working\n" * 300
TAILS = {
    "a Go crash": (CHATTER + GO_CRASH, "out_of_memory"),
    "a sign that was survived": (f"{CHATTER}MemoryError\n{CHATTER[:320]}ERROR: bad header", "application"),
    "no error": (CHATTER, "application"),
    "a rule's match": (f"{CHATTER}no licence\n{CHATTER[:720]}", "infrastructure"),
    "a rule's match before the tail": (f"no licence\n{CHATTER}", "application"),
}


@pytest.mark.parametrize(("log", "cause"), TAILS.values(), ids=TAILS)
@pytest.mark.parametrize("tasks", [1, 12])
def test_a_deployment_and_explain_see_the_same_tail(make_world, tmp_path, log, cause, tasks):
    policy = "defaults: {rules: [{cause: infrastructure, log: '^no licence'}]}" if "licence" in log else "{}"
    world = make_world(policy)
    world.batch.script = failing(lambda _: log)
    world.submit(job(tasks=tasks))
    world.wait(5 * MINUTE)
    assert world.run().failure_counts() == {cause: tasks}

    (tmp_path / "log").write_text(log)
    (tmp_path / "policy").write_text(policy)
    (found,) = rebatch_json("explain", "work", "--log", f"{tmp_path}/log", "--policy", f"{tmp_path}/policy")["findings"]
    assert (found["cause"], [(tasks, found["evidence"])]) == (cause, verdicts(world))


class TestAgentLog:
    SILENT = "No VM has agent reporting correctly within the time window 1080 seconds."

    def fail_with_no_task(self, world, event):
        world.batch.queue = lambda _: Wait(30, fatal=event)
        uid = world.submit(job())
        for line in ("Invalid resource state: outdated Batch agent version used.", *["reporting state"] * 500):
            world.cloud.logging.write(PROJECT, "batch_agent_logs", {"job_uid": uid}, line)
        end_unnoticed(world)
        world.wait(10 * MINUTE)
        return world.run().cohorts[0].reason

    def test_it_explains_a_job_that_failed_with_no_failed_task(self, world):
        assert "outdated Batch agent" in self.fail_with_no_task(world, self.SILENT)
        assert "outdated Batch agent" in rebatch_json("explain", "work")["findings"][0]["evidence"]

    def test_it_is_not_read_when_the_events_give_the_cause(self, world):
        assert "smaller than" in self.fail_with_no_task(world, "Disk cannot be smaller than the chosen image.")
        assert calls(world) == 0

    def test_the_verdict_waits_for_the_quota(self, world):
        world.cloud.logging.faults.fail("ListLogEntries", exceptions.ResourceExhausted("quota"), times=4)
        assert "outdated Batch agent" in self.fail_with_no_task(world, self.SILENT)

    def test_without_it_the_events_decide(self, world):
        world.cloud.logging.faults.fail("ListLogEntries", exceptions.PermissionDenied("no"), times=100)
        assert "agentReporter" in self.fail_with_no_task(world, self.SILENT)
