"""An engine is not shown that rebatch cancelled a job of its own that hung."""

import pytest

from rebatch.emulators.batch import TaskEnd
from tests.gateway.clients import plain_job, tries
from tests.world import DAY, MINUTE

HANGS = TaskEnd(seconds=DAY)


@pytest.mark.parametrize(("retry", "ending"), [(TaskEnd(), "SUCCEEDED"), (HANGS, "FAILED")])
def test_the_engine_sees_one_job_that_runs_until_its_run_ends(make_world, launch, retry, ending):
    world = make_world("defaults: {idle_timeout: 3m}", stop_seconds=90)
    engine, seen = launch(world), []
    world.batch.script = tries(HANGS, retry)
    engine.create(plain_job())
    for _ in range(20):
        world.wait(MINUTE)
        seen.append(engine.state())
    assert list(dict.fromkeys(seen)) == ["RUNNING", ending]
    assert world.run().failure_counts()["hung"]
