"""What each task is said to have cost, and to have come to in each attempt, against what Batch really ran."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from rebatch.cloud.ledger_format import MOST_BODY_BYTES, from_document, to_document
from rebatch.core.model.compaction import compactions
from rebatch.core.model.indices import NONE, Indices, every
from rebatch.core.model.names import NO_NAMES
from rebatch.core.model.times import OpenTimes, seconds_of, with_seconds
from rebatch.core.present.task_rows import task_rows
from rebatch.core.present.views import run_view, summary
from rebatch.emulators.batch import TaskEnd, Unknowns
from tests.cli.on_call import mixed_array, rebatch
from tests.world import DAY, HOUR, MINUTE, PROJECT, job, original_index, try_number


def rows_of(run, now=0):
    """The rows, once they are seen to add up."""
    rows = task_rows(run, NO_NAMES, None, now)
    assert sum(row.cost_usd for row in rows) == pytest.approx(summary(run, now).cost_usd)
    return rows


def seconds(run, now=0):
    return [row.seconds for row in rows_of(run, now)]


def history(run, *indices):
    return [attempt.status for attempt in run_view(run, PROJECT, Indices(indices)).attempts]


def as_earlier_releases_stored_it(run):
    attempts = [replace(each, times={}, open_times=OpenTimes(), exited_zero=NONE) for each in run.attempts]
    return replace(run, attempts=attempts)


def neighbours(batch_job, position):
    """Tasks 1 and 2 are preempted. Then 1 succeeds, and 2 has a bug."""
    index = original_index(batch_job, position)
    if index and try_number(batch_job) == 1:
        return TaskEnd(50001, 10 * MINUTE)
    return TaskEnd(3 if index == 2 else 0, (60, 600, 6000)[index])


@pytest.fixture
def ended(world):
    world.batch.script = neighbours
    world.submit(job(tasks=3, spot=True))
    world.wait(3 * HOUR, sweep_every=HOUR / 2)
    return world.run()


def test_a_task_has_its_own_time_and_cost_over_all_its_attempts(ended):
    rows = rows_of(ended)
    assert [row.seconds for row in rows] == [60, 1200, 6600]
    assert [row.cost_usd / rows[0].cost_usd for row in rows] == pytest.approx([1, 20, 110])


def test_running_tasks_count_so_far_and_those_that_wait_count_nothing(world):
    world.batch.script = lambda _, position: TaskEnd(seconds=(7 + 11 * position) * MINUTE)
    world.submit(job(tasks=8, parallelism="3"))
    for _ in range(14):
        world.wait(15 * MINUTE, sweep_every=15 * MINUTE)
        true = Counter({each.index: (each.end or world.now) - each.start for each in world.batch.executions})
        assert seconds(world.run(), world.now) == pytest.approx([true[index] for index in range(8)], abs=0.01)
    assert world.run().state == "succeeded" and world.run().attempt(1).open_times == OpenTimes()


def test_a_task_with_no_attempt_in_the_run_costs_nothing(ended):
    only_the_retry = replace(ended, attempts=[replace(ended.attempt(2), number=1)])
    assert seconds(only_the_retry) == [0, 600, 6000]
    assert history(only_the_retry, 0) == []


def test_without_their_own_times_tasks_share_each_attempts_totals(ended):
    assert seconds(as_earlier_releases_stored_it(ended)) == [420, 420 + 3300, 420 + 3300]


def test_the_cost_of_forgotten_attempts_stays_with_the_tasks_that_were_in_them(world):
    def script(batch_job, position):
        tries_needed = 5 if original_index(batch_job, position) else 2
        return TaskEnd(50001 if try_number(batch_job) < tries_needed else 0, 600)

    world.batch.script = script
    world.submit(job(tasks=3, spot=True))
    world.wait(3 * HOUR, sweep_every=HOUR / 4)
    whole, *_, smallest = compactions(world.run())
    assert len(smallest.attempts) < len(whole.attempts)
    assert seconds(smallest) == seconds(whole) == [1200, 3000, 3000]


def test_the_times_of_100000_tasks_fit_and_are_the_first_thing_to_go(world):
    mixed_array(world)
    chance, run = random.Random(1), world.run()
    true = {index: chance.lognormvariate(8, 1.5) for index in range(100_000)}
    large = replace(run.attempt(1), indices=every(len(true)), times=with_seconds({}, true, job_size=len(true)))

    kept = from_document(to_document(replace(run, attempts=[large]))).attempt(1).times
    assert all(abs(found / true[index] - 1) < 0.005 for index, found in seconds_of(kept).items()) and kept

    document = to_document(replace(run, attempts=[*[large] * 4, *run.attempts[1:]]))
    assert len(document["body"]) < MOST_BODY_BYTES
    assert from_document(document).attempts[4:] == run.attempts[1:]


@pytest.mark.parametrize("stored", [lambda run: run, as_earlier_releases_stored_it])
def test_a_tasks_history_gives_its_own_results(ended, stored):
    run = stored(ended)
    assert [attempt.status for attempt in run_view(run, PROJECT).attempts] == ["failed", "failed"]
    assert [history(run, index) for index in range(3)] == [["succeeded"], ["failed", "succeeded"], ["failed"] * 2]
    assert history(run, 0, 1) == ["failed", "succeeded"]


def test_a_tasks_history_gives_its_own_time_and_cost(ended):
    first, second = run_view(ended, PROJECT, Indices([1])).attempts
    assert (second.indices, second.count, second.seconds, second.wasted_usd) == ("1", 1, pytest.approx(600), 0)
    assert first.wasted_usd == first.cost_usd == pytest.approx(rows_of(ended)[1].cost_usd / 2)
    shown = rebatch("show", "work", "--indices", "1").stdout.partition("Attempt 2 ")[2]
    assert shown.startswith("succeeded: task 1\n") and "ran 10m\n" in shown and "failed" not in shown


def test_a_task_that_has_ended_is_not_running_with_its_neighbours_nor_cancelled_with_them(world):
    world.batch.script = lambda _, position: (TaskEnd(0), TaskEnd(3), TaskEnd(0, DAY))[position]
    world.submit(job(tasks=3))
    world.wait(HOUR, sweep_every=HOUR / 4)
    assert [history(world.run(), index) for index in range(3)] == [["succeeded"], ["failed"], ["running"]]
    rates = [run_view(world.run(), PROJECT, Indices([index])).attempts[0].usd_per_hour for index in range(3)]
    assert rates == [0, 0, summary(world.run()).usd_per_hour]

    world.command({"action": "cancel", "run": "work"})
    world.wait(10 * MINUTE)
    world.command({"action": "replay", "run": "work", "indices": "0"})
    world.wait(10 * MINUTE)
    assert [history(world.run(), index) for index in range(3)] == [["succeeded"] * 2, ["failed"], ["cancelled"]]


def test_a_task_that_batch_stopped_for_a_sibling_has_not_failed(make_world):
    world = make_world(unknowns=Unknowns(failure_stops_siblings=True))
    world.batch.script = lambda batch_job, at: TaskEnd(3) if original_index(batch_job, at) == 0 else TaskEnd(0, HOUR)
    world.submit(job(tasks=2))
    world.wait(4 * HOUR, sweep_every=HOUR / 2)
    assert history(world.run(), 1) == ["stopped", "succeeded"]


def test_a_task_that_left_no_output_failed_though_its_job_succeeded(world):
    world.cloud.storage.create_bucket("results")
    world.submit(job(variables={"REBATCH_OUTPUTS": "gs://results/{index}.txt"}))
    world.wait(HOUR, sweep_every=HOUR / 4)
    assert (run_view(world.run(), PROJECT).attempts[0].status, history(world.run(), 0)[0]) == ("succeeded", "failed")
