"""How Logging is asked for signs of life."""

import pytest

from rebatch.core.job.probe_report import report_line
from rebatch.core.model.use import Report
from tests.rules.test_hangs import HANGS, IDLE, ONE_HOUR, failures, reads, say, wait
from tests.service.scenes import first_try
from tests.world import MINUTE, job


class TestIdleTimeout:
    @pytest.fixture
    def world(self, make_world):
        world = make_world(IDLE)
        world.batch.script = first_try({0: HANGS})
        return world

    @pytest.mark.parametrize(
        "line", [report_line(Report(memory_mib=1, cpu_milli=1)), "rebatch: a line of the wrapper's"]
    )
    def test_rebatchs_own_lines_are_no_life(self, world, line):
        uid = world.submit(job())
        wait(world, 40 * MINUTE, lambda: say(world, uid, text=line))
        assert failures(world) == {"hung": 1}

    def test_thousands_of_tasks_take_a_read_or_two(self, world):
        world.batch.script = first_try({}, others=HANGS)
        world.submit(job(tasks=1200, parallelism="1200"))
        world.wait(40 * MINUTE, sweep_every=5 * MINUTE)
        assert failures(world) == {"hung": 1200} and reads(world) <= 2


class TestAtTheTimeLimit:
    @pytest.fixture
    def world(self, world):
        world.batch.script = first_try({0: HANGS})
        return world

    def test_each_of_many_tasks_is_judged_by_its_own_log(self, world):
        world.batch.script = first_try(dict.fromkeys(range(250), HANGS))
        uid = world.submit(job(tasks=300, task_spec=ONE_HOUR))
        world.wait(50 * MINUTE, sweep_every=10 * MINUTE)
        for position in [*range(0, 250, 2)] * 3:
            say(world, uid, position)
        world.wait(14 * MINUTE)
        assert failures(world) == {"hung": 125, "timeout": 125} and reads(world) <= 3
