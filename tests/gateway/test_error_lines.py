"""Whoever runs `exec` is told the lines of an error. The engine, which may have no right to them, is not."""

from google.api_core import exceptions

from tests.gateway.clients import BUG, PREEMPTED, plain_job, tries
from tests.world import MINUTE


def reads(world):
    return world.cloud.logging.faults.calls["ListLogEntries"]


def fail(world, engine, count):
    world.batch.script = tries(BUG)
    for number in range(count):
        engine.create(job_id=f"shard-{number}")
    world.wait(3 * MINUTE)
    return reads(world)


def test_the_line_is_read_once_and_the_engine_gets_its_kind_and_where_to_find_it(world, engine):
    world.batch.script = tries(t1=[PREEMPTED, BUG])
    engine.create(plain_job(tasks=2))
    world.wait(10 * MINUTE)
    before = reads(world)
    answers = str([(engine.job(), engine.tasks()) for _ in range(3)])
    assert reads(world) == before + 1
    assert engine.told[-1].endswith("run the workflow again. The log says: ValueError: no such sample")
    assert "no such sample" not in answers
    assert "exit code 3: ValueError" in answers and f"rebatch show {world.run().id} --indices 1" in answers


def test_a_scatter_that_fails_leaves_the_quota_to_the_functions(world, engine):
    before = fail(world, engine, 12)
    assert [engine.state(f"shard-{number}") for number in range(11)] == ["FAILED"] * 11
    assert reads(world) == before + 10
    assert engine.told[-1].endswith(f"rebatch show {world.run('shard-10').id}")
    world.wait(MINUTE)
    engine.state("shard-11")
    assert engine.told[-1].endswith("no such sample")


def test_without_the_right_to_read_logs_it_says_so_once_and_stops_trying(world, engine):
    before = fail(world, engine, 3)
    world.cloud.logging.faults.fail("ListLogEntries", exceptions.PermissionDenied("no"), times=100)
    assert [engine.state(f"shard-{number}") for number in range(3)] == ["FAILED"] * 3
    assert reads(world) == before + 1
    assert sum("roles/logging.viewer" in line for line in engine.told) == 1
    assert sum("exit code 3: ValueError" in line for line in engine.told) == 3
