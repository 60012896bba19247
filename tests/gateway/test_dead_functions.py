"""The sweep is alive, but another function is not. The engine can only wait, so the user is warned."""

import pytest

from rebatch.emulators.batch import TaskEnd
from tests import world as worlds
from tests.gateway.clients import PREEMPTED, plain_job, tries
from tests.world import DAY, MINUTE


@pytest.mark.parametrize(
    ("topic", "function", "known"),
    [("events", "on_event", False), ("events", "on_event", True), ("resubmit", "resubmit", True)],
)
def test_a_function_that_does_not_do_its_work_is_named_once(world, engine, monkeypatch, topic, function, known):
    world.batch.script = tries(PREEMPTED)
    engine.create(plain_job(spot=True))
    if known:
        world.wait(30)
    monkeypatch.setitem(worlds.HANDLERS, topic, lambda *_: None)
    world.wait(3 * MINUTE)
    assert engine.state() == "RUNNING" and not engine.told
    world.wait(6 * MINUTE)
    assert engine.state() == engine.state() == "RUNNING"
    (warning,) = engine.told
    assert f"function {function} " in warning and "rebatch doctor" in warning


def test_so_is_one_that_does_not_apply_a_cancel_but_a_long_quiet_retry_is_no_fault(world, engine, monkeypatch):
    world.batch.script = tries(PREEMPTED, TaskEnd(seconds=DAY))
    engine.create(plain_job(spot=True))
    for _ in range(4):
        world.wait(7 * MINUTE)
        assert engine.state() == "RUNNING" and "warning" not in engine.told[-1]
    monkeypatch.setitem(worlds.HANDLERS, "commands", lambda *_: None)
    operation = engine.cancel()
    world.wait(7 * MINUTE)
    assert not operation.done() and "function on_command " in engine.told[-1]
