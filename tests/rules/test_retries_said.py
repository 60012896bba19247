"""A task that is given up is told how many retries it really had."""

import pytest

from rebatch.emulators.batch import TaskEnd
from tests.rules.test_machine_choice import by_rebatch
from tests.service.scenes import reason
from tests.world import HOUR, job


@pytest.mark.parametrize(
    ("exit_code", "asked", "by_submit", "retries", "source"),
    [
        (50003, 10, True, 10, "causes.infrastructure.retries and the job's own maxRetryCount"),
        (50003, 2, False, 7, "causes.infrastructure.retries and the job's own maxRetryCount"),
        (50003, 2, True, 5, "causes.infrastructure.retries"),
        (3, 2, True, 2, "the job's own maxRetryCount"),
        (3, 2, False, 2, "the job's own maxRetryCount"),
    ],
)
def test_the_reason_counts_the_retries_that_the_job_asked_for(world, exit_code, asked, by_submit, retries, source):
    world.batch.script = lambda *_: TaskEnd(exit_code)
    spec = job(task_spec={"maxRetryCount": asked})
    if by_submit:
        by_rebatch(world, spec)
    else:
        world.submit(spec)
    world.wait(6 * HOUR, sweep_every=HOUR / 3)
    assert len(world.batch.executions) == retries + 1
    assert f"Gave up after {retries} retries ({source})." in reason(world.run())
