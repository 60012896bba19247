"""What a deployment makes of its tasks' logs."""

from rebatch.emulators.batch import TaskEnd
from tests.cli.on_call import rebatch_json
from tests.service.scenes import JAVA_OOM, exits, memories
from tests.world import MINUTE, job, try_number


def failing(log_of):
    return lambda batch_job, index: TaskEnd(1, 60, log_of(index)) if try_number(batch_job) == 1 else TaskEnd()


def verdicts(world):
    return [(len(finding.indices), finding.verdict.evidence) for finding in world.run().attempt(1).findings]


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
