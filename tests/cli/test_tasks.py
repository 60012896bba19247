import csv
import io
import math

from rebatch.core.model.compaction import compactions
from rebatch.core.model.names import NO_NAMES
from rebatch.core.present.task_rows import task_rows
from rebatch.emulators.batch import TaskEnd, Unknowns, Wait
from tests.cli.on_call import mixed_array, rebatch, rebatch_json, said
from tests.world import HOUR, MINUTE, job, original_index, try_number


def column(key, *args):
    return [task[key] for task in rebatch_json("tasks", "work", *args)["tasks"]]


def test_each_task_has_a_row(world):
    mixed_array(world)

    rows = rebatch_json("tasks", "work")["tasks"]

    assert list(rows[0]) == [
        "index",
        "name",
        "state",
        "cause",
        "attempts",
        "memory_mib",
        "reason",
        "seconds",
        "cost_usd",
    ]
    assert [tuple(row.values())[:6] for row in rows] == [
        (0, None, "succeeded", None, 1, 4096),
        (1, None, "succeeded", "preempted", 2, 4096),
        (2, None, "succeeded", "out_of_memory", 2, 8192),
        (3, None, "failed", "application", 1, 4096),
        (4, None, "succeeded", None, 1, 4096),
        (5, None, "succeeded", None, 1, 4096),
    ]
    assert "exit code 3" in rows[3]["reason"]
    assert column("index", "--state", "failed") == [3]
    assert column("index", "--state", "succeeded", "--indices", "2-4") == [2, 4]
    for form, separator in (("csv", ","), ("tsv", "\t")):
        read = csv.DictReader(io.StringIO(rebatch("tasks", "work", "--format", form).stdout), delimiter=separator)
        assert list(read) == [{key: "" if v is None else str(v) for key, v in row.items()} for row in rows]
    assert rebatch("tasks", "work", "--indices", "1-2").stdout.splitlines() == [
        "Index  State      Cause          Attempts  Memory  Time  Cost",
        "1      succeeded  preempted      2         4 GiB   2h    $0.08",
        "2      succeeded  out_of_memory  2         8 GiB   2h    $0.09",
    ]
    assert rebatch("tasks", "work", "--state", "held").stdout == "No task is held.\n"
    assert "have no names" in said(rebatch("tasks", "work", "--names", "a", status=2))


def test_a_replay_counts_as_an_attempt_even_of_a_task_that_succeeded(world):
    mixed_array(world)
    world.command({"action": "replay", "run": "work", "indices": "0,3"})
    world.wait(2 * HOUR, sweep_every=HOUR)
    assert column("attempts") == [2, 2, 2, 2, 1, 1]


def test_a_task_that_only_waited_has_not_run(world):
    world.batch.queue = lambda _: Wait(math.inf, "stockout")
    world.submit(job(tasks=2))
    world.wait(5 * MINUTE)
    assert column("attempts") == [0, 0]


def test_a_task_that_its_job_never_reached_has_not_run(world):
    world.batch.script = lambda batch_job, at: TaskEnd(50001 if (try_number(batch_job), at) == (1, 1) else 0, HOUR)
    world.submit(job(tasks=4, spot=True, schedulingPolicy="IN_ORDER", parallelism="1"))
    world.wait(1.5 * HOUR, sweep_every=HOUR / 4)
    assert column("attempts")[::3] == [1, 0]
    world.command({"action": "cancel", "run": "work"})
    world.wait(10 * MINUTE)
    assert column("attempts")[::3] == [1, 0]


def test_a_task_that_batch_stopped_for_a_sibling_has_run(make_world):
    world = make_world(unknowns=Unknowns(failure_stops_siblings=True))
    world.batch.script = lambda batch_job, at: TaskEnd(3) if original_index(batch_job, at) == 0 else TaskEnd(0, HOUR)
    world.submit(job(tasks=3, parallelism="2"))
    world.wait(4 * HOUR, sweep_every=HOUR / 2)
    assert (column("state"), column("attempts")) == (["failed", "succeeded", "succeeded"], [1, 2, 1])


def test_attempts_that_a_run_has_forgotten_still_count(world):
    world.batch.script = lambda batch_job, _: TaskEnd(50001 if try_number(batch_job) < 5 else 0)
    world.submit(job(spot=True))
    world.wait(HOUR, sweep_every=10 * MINUTE)
    *_, smallest = compactions(world.run())
    assert len(smallest.attempts) < task_rows(smallest, NO_NAMES)[0].attempts == 5


def test_a_cancelled_task_that_had_a_vm_has_had_an_attempt(world):
    world.batch.script = lambda *_: TaskEnd(0, HOUR)
    spec = job(tasks=3)
    spec["taskGroups"][0]["parallelism"] = 2
    world.submit(spec)
    world.wait(5 * MINUTE, sweep_every=HOUR)
    world.command({"action": "cancel", "run": "work"})
    world.wait(5 * MINUTE, sweep_every=HOUR)
    assert list(map(bool, column("seconds"))) == [True, True, False]
    assert column("attempts") == [1, 1, 0]
