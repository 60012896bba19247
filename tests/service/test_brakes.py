"""What thousands of runs at once do to quotas, documents and the sweep."""

from collections import Counter

from rebatch.emulators.batch import TaskEnd
from tests.quotas import quota
from tests.rules.test_brakes import count
from tests.service.scenes import end_unnoticed, quiet_job
from tests.world import HOUR, MINUTE, job, try_number


def test_failures_against_batchs_quotas_all_get_their_retry_and_spend_no_budget(world, scaled):
    failures = scaled(10_000, to=100)
    reads = quota(world, scaled(15_000, to=150), "GetJob", "ListJobs", "ListTasks")
    mutations = quota(world, scaled(6_000, to=60), "CreateJob", "CancelJob")
    world.batch.faults.hook = lambda *call: (reads(*call), mutations(*call))
    world.batch.script = lambda j, _: TaskEnd(137) if try_number(j) == 1 else TaskEnd(seconds=10 * HOUR)
    written = Counter()
    world.cloud.firestore.faults.hook = lambda method, request: written.update(
        write.update.name for write in (request.writes if method == "Commit" else ())
    )
    for number in range(failures):
        if number == failures // 2:
            end_unnoticed(world, MINUTE)
        world.submit(quiet_job(), f"work-{number}")
    end_unnoticed(world)
    for _ in range(15):
        if len(world.batch.jobs()) < 2 * failures:
            world.wait(MINUTE)
    assert Counter(try_number(each) for each in world.batch.jobs()) == {1: failures, 2: failures}
    assert any(line["event"] == "throttled" for line in world.log)
    assert Counter(line["cause"] for line in world.log if line["event"] == "failure") == {"out_of_memory": failures}
    assert max(written.values()) < failures / 6  # no document is hot


def test_a_sweep_reads_only_the_runs_that_are_due(world, scaled):
    runs, due = scaled(10_000, to=200), 7
    world.batch.script = lambda *_: TaskEnd(seconds=10 * HOUR)
    for number in range(due):
        world.submit(quiet_job(), f"due-{number}")
    world.sweep()
    world.deliver()
    end_unnoticed(world, 10 * MINUTE)
    for number in range(runs - due):
        world.submit(job(), f"work-{number}")
    end_unnoticed(world, 3 * MINUTE)
    for body in {body["message"]["attributes"]["JobUID"]: body for body in world.take("events")}.values():
        world.push("events", body)
    world.sweep()  # which moves the watermark past them
    world.take("events")

    assert count(world, "active") == runs
    world.cloud.firestore.reads.clear()
    world.sweep()
    assert (world.cloud.firestore.reads["runs"], len(world.take("events"))) == (due, due)
