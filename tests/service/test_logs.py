"""How a deployment reads logs within Cloud Logging's quota, and what it makes of them."""

import pytest
from google.api_core import exceptions

from rebatch.emulators.batch import TaskEnd, Wait
from tests.cli.on_call import rebatch_json
from tests.service.scenes import JAVA_OOM, end_unnoticed, exits, memories
from tests.world import MINUTE, PROJECT, job, try_number

GO_CRASH = "fatal error: runtime: out of memory\n" + (
    "\ngoroutine 7 [select]:\nmain.(*Pool).work(0xc000012345)\n\t/app/pool.go:41 +0x1d\ncreated by main.start\n" * 400
)


def failing(log_of):
    return lambda batch_job, index: TaskEnd(1, 60, log_of(index)) if try_number(batch_job) == 1 else TaskEnd()


def calls(world):
    return world.cloud.logging.faults.calls["ListLogEntries"]


def verdicts(world):
    return [(len(finding.indices), finding.verdict.evidence) for finding in world.run().attempt(1).findings]


def retry_all(world, tasks, log):
    """Returns how long the last retry was created after the tasks failed."""
    world.cloud.logging.reads_per_minute = 60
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


def test_tasks_that_fail_alike_share_a_finding_though_they_fail_at_different_times(world):
    errors = ["FileNotFoundError: no file '/data/s{0}/reads.bam' in row {0}", "KeyError: 'lane'"]
    world.batch.script = lambda _, index: TaskEnd(1, 60 + 20 * index, errors[index % 2].format(index))
    world.submit(job(tasks=30))
    world.wait(20 * MINUTE)
    assert [count for count, _ in verdicts(world)] == [15, 15]
    assert [(error["count"], error["lines"]) for error in rebatch_json("show", "work")["errors"]] == [
        (15, ["FileNotFoundError: no file '/data/s0/reads.bam' in row 0"]),
        (15, ["KeyError: 'lane'"]),
    ]


def test_each_task_gets_the_memory_that_it_asked_for(world):
    wanted = ["0.5", "1.7", "13.9", "14.1", "100.0"]
    world.batch.script = failing(lambda index: f"Error: cannot allocate vector of size {wanted[index]} Gb")
    world.submit(job(tasks=5))
    world.wait(10 * MINUTE)
    assert sorted(mib // 1024 for mib in memories(world)) == [4, 8, 24, 128]


def test_a_fixed_heap_fails_at_once_with_the_fix(world):
    world.batch.script = exits(1, log=JAVA_OOM)
    world.submit(job(task_spec={"runnables": [{"script": {"text": "java -Xmx2g -jar a.jar"}}]}))
    world.wait(10 * MINUTE)
    assert (len(world.jobs()), world.run().failure_counts()) == (1, {"out_of_memory": 1})
    assert "-Xmx2g keeps the heap the same size" in world.run().cohorts[0].reason


def test_tasks_that_are_retried_leave_no_log_text_in_the_ledger(world):
    world.batch.script = failing(["KeyError: 'patient'", "patient.bam: No space left on device"].__getitem__)
    world.submit(job(tasks=2))
    world.wait(10 * MINUTE)
    assert world.run().failure_counts() == {"application": 1, "disk_full": 1}
    assert "patient" not in repr(world.run()) + repr(world.log)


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
