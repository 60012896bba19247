"""A run's page finds its errors in the logs that it has read anyway, unless they do not reach back far enough."""

import pytest

from rebatch.emulators.batch import TaskEnd
from tests.world import MINUTE, job

FRAME = "\t/src/main.go:12 +0x1d\n"


@pytest.mark.parametrize(("before", "frames", "reads"), [(0, 3, 1), (500, 3, 1), (0, 500, 2)])
def test_the_error_and_the_last_fifty_lines(world, operator, before, frames, reads):
    log = "working\n" * before + "panic: index out of range\n" + FRAME * frames + "tidying\n" * 20
    world.batch.script = lambda *_: TaskEnd(2, log=log)
    world.submit(job())
    world.wait(5 * MINUTE)
    calls = world.cloud.logging.faults.calls
    calls.clear()
    page = operator.get("/runs/work").text
    assert "<pre>panic: index out of range</pre>" in page
    assert "<pre>{}</pre>".format("\n".join(log.splitlines()[-50:])) in page
    assert calls["ListLogEntries"] == reads
