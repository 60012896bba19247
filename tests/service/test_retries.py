"""What a single task's retry asks of Logging and Storage."""

from google.api_core import exceptions

from rebatch.emulators.batch import TaskEnd
from tests.service.scenes import JAVA_OOM, end_unnoticed, exits, reason
from tests.world import MINUTE, job, try_number


class TestLogs:
    def test_one_query_serves_a_whole_array(self, world):
        world.batch.script = exits(1, log=JAVA_OOM)
        world.submit(job(tasks=300))
        end_unnoticed(world)
        world.wait(5 * MINUTE)
        assert world.run().failure_counts() == {"out_of_memory": 300}
        assert world.cloud.logging.faults.calls["ListLogEntries"] == 1

    def test_a_chatty_task_does_not_hide_the_logs_of_others(self, world):
        logs = [JAVA_OOM, "\n".join(["working"] * 5000)]
        world.batch.script = lambda j, i: TaskEnd(1, 60 + i, logs[i]) if try_number(j) == 1 else TaskEnd()
        world.submit(job(tasks=2))
        end_unnoticed(world)
        world.wait(10 * MINUTE)
        assert world.run().failure_counts() == {"out_of_memory": 1, "application": 1}
        assert world.cloud.logging.faults.calls["ListLogEntries"] == 2

    def test_the_verdict_waits_for_the_quota(self, world):
        world.cloud.logging.faults.fail("ListLogEntries", exceptions.ResourceExhausted("quota"), times=5)
        world.batch.script = exits(1, log=JAVA_OOM)
        world.submit(job())
        world.wait(20 * MINUTE)
        assert (world.run().state, world.run().failure_counts()) == ("succeeded", {"out_of_memory": 1})


class TestOutputs:
    SPEC = job(variables={"REBATCH_OUTPUTS": "gs://results/${SAMPLE}/{index}.txt", "SAMPLE": "s1"})

    def write(self, world):
        world.cloud.storage.put("results", "s1/0.txt", b"done")

    def test_being_refused_a_look_holds_the_task_even_past_its_jobs_deletion(self, world):
        world.batch.script = lambda *_: TaskEnd(on_end=lambda: self.write(world))
        world.cloud.storage.deny("results")
        world.submit(self.SPEC)
        world.wait(10 * MINUTE)
        assert world.run().state == "held"
        assert "output_buckets" in reason(world.run())
        world.batch.delete(world.jobs()[0]["name"])
        world.cloud.storage.allow("results")
        world.wait(10 * MINUTE)
        assert (world.run().state, len(world.batch.executions)) == ("succeeded", 1)
