"""GetTask and ListTasks, called as Nextflow calls them for an array."""

import pytest
from google.api_core import exceptions

from rebatch.emulators.batch import TaskEnd, Unknowns, Wait
from tests.gateway.clients import BUG, KILLED, PREEMPTED, exit_codes, plain_job, tries
from tests.gateway.nextflow import IMAGE, array_line, gcsfuse_job
from tests.world import HOUR, MINUTE


@pytest.mark.parametrize("unknowns", [Unknowns(), Unknowns(failure_stops_siblings=True, events_out_of_order=True)])
def test_each_task_ends_once_under_its_own_index_with_its_last_exit_code_alone(make_world, launch, unknowns):
    world = make_world(unknowns=unknowns)
    engine = launch(world)
    world.batch.script = tries(t1=[PREEMPTED], t3=[KILLED, PREEMPTED], t4=[PREEMPTED, *[TaskEnd(3, 90)] * 9])
    world.cloud.registry.add(IMAGE)
    engine.create(gcsfuse_job(array_line(f"/mnt/disks/work/ab/{'c' * 30}"), tasks=5))
    ended = {}
    for _ in range(12):
        world.wait(45)
        for index, task in engine.tasks(page_size=2).items():
            assert task == engine.task(index)
            seen = task.status.state.name, exit_codes(task)
            if index in ended or seen[0] in ("SUCCEEDED", "FAILED"):
                assert ended.setdefault(index, seen) == seen
            else:
                assert seen in (("PENDING", []), ("ASSIGNED", []), ("RUNNING", []))
    assert ended == {index: ("SUCCEEDED", []) for index in range(4)} | {4: ("FAILED", [3])}
    assert list(engine.tasks(filter="State=FAILED", page_size=2)) == [4]
    status = engine.job()["status"]
    assert status["taskGroups"]["group0"]["counts"] == {"SUCCEEDED": "4", "FAILED": "1"}
    assert "task with index 4 failed" in status["statusEvents"][-1]["description"]
    assert any(line.startswith("left task 4 of work for Nextflow to judge: exit code 3") for line in engine.told)
    with pytest.raises(exceptions.NotFound):
        engine.task(5)


def test_a_task_is_given_up_or_saved_while_its_siblings_still_run(world, engine):
    world.batch.script = tries(t0=[TaskEnd(seconds=HOUR)], t1=[BUG], t2=[PREEMPTED])
    engine.create(plain_job(tasks=3, spot=True))
    world.wait(20 * MINUTE)
    assert engine.state() == "RUNNING" and engine.task_states() == ["RUNNING", "FAILED", "SUCCEEDED"]


def test_many_retried_tasks_are_read_by_the_page(world, engine):
    world.batch.script = tries(PREEMPTED, t0=[], t17=[PREEMPTED, BUG])
    engine.create(plain_job(tasks=30, spot=True))
    world.wait(10 * MINUTE)
    tasks = engine.tasks()
    assert [exit_codes(task) for task in tasks.values()] == [[3] if index == 17 else [] for index in range(30)]
    assert not world.batch.faults.calls["GetTask"]


def test_listing_retried_tasks_takes_calls_in_proportion_to_the_pages(world, launch, monkeypatch):
    """Every third task ends in each of three retries, which have several pages. A few tasks fail for good in each."""
    monkeypatch.setattr("rebatch.gateway.tasks.READ_AHEAD", 10)
    count, calls = 60, world.batch.faults.calls
    world.batch.script = tries(
        **{f"t{i}": [*[PREEMPTED] * (1 + i % 3), *[BUG] * (i % 10 == 0)] for i in range(count)},
    )
    launch(world).create(plain_job(tasks=count, spot=True))
    world.wait(10 * MINUTE)
    codes = {index: [3] * (index % 10 == 0) for index in range(count)}

    def check(most_calls, wanted, **request):
        engine, before = launch(world), calls.total()
        assert {index: exit_codes(task) for index, task in engine.tasks(**request).items()} == wanted
        assert calls.total() - before <= most_calls, request

    assert len(world.jobs()) == 4
    for size in (2, 5):
        check(3 * count // size, codes, page_size=size)
    check(3 * count // 5, {i: codes[i] for i in codes if codes[i]}, page_size=5, filter="State=FAILED")
    with monkeypatch.context() as short_memory:
        short_memory.setattr("rebatch.gateway.tasks.TASKS_KEPT", 30)
        check(count, codes, page_size=20)
    for retry in world.jobs()[1:]:
        world.batch.delete(retry["name"])
    world.wait(MINUTE)
    check(count // 5 + 4, codes, page_size=5)


def test_a_task_that_ends_after_its_retry_was_listed_is_read_again(world, engine):
    world.batch.script = tries(PREEMPTED, t1=[PREEMPTED, TaskEnd(3, 10 * MINUTE)])
    engine.create(plain_job(tasks=3, spot=True))
    world.wait(8 * MINUTE)
    assert engine.task_states() == ["SUCCEEDED", "RUNNING", "SUCCEEDED"]
    world.wait(10 * MINUTE)
    assert engine.tasks()[1].status == engine.task(1, world.run().attempt(2).job.id).status


def test_a_task_that_exited_0_runs_until_its_outputs_are_checked(world, engine):
    world.cloud.storage.create_bucket("results")
    world.batch.script = tries(t1=[TaskEnd(seconds=HOUR)])
    engine.create(plain_job(tasks=2, variables={"REBATCH_OUTPUTS": "gs://results/{index}.bam"}))
    world.now += 2 * MINUTE
    world.batch.advance()
    assert engine.task_states() == ["RUNNING", "RUNNING"]


def test_a_job_that_failed_before_it_had_tasks_still_shows_them(world, engine):
    world.batch.queue = lambda _: Wait(10, fatal="googleapi: Error 400: no such subnetwork")
    engine.create(plain_job(tasks=3))
    assert engine.tasks() == {}
    world.wait(5 * MINUTE)
    assert engine.task_states(page_size=2) == ["FAILED"] * 3
    assert "no such subnetwork" in engine.task(2).status.status_events[-1].description


def test_the_tasks_of_a_job_that_is_no_run_are_batchs_own(world, engine):
    world.batch.script = tries(t1=[PREEMPTED])
    world.submit(plain_job(tasks=2, spot=True))
    world.wait(5 * MINUTE)
    assert engine.task_states() == ["SUCCEEDED", "FAILED"] and exit_codes(engine.task(1)) == [50001]
