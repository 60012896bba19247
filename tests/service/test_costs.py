"""Costs in Firestore's lists and sums."""

import pytest

from rebatch import api
from rebatch.core.present.views import summary
from rebatch.emulators.batch import TaskEnd
from tests.cli.on_call import rebatch, rebatch_json, said
from tests.rules.test_costs import LONG, make_world, price, true_usd  # noqa: F401
from tests.world import HOUR, MINUTE, job


def test_a_running_job_has_a_cost_everywhere(world):
    world.batch.script = lambda *_: LONG
    world.submit(job(machine="n2-standard-32", cpus=32))
    world.wait(2 * HOUR, sweep_every=5 * MINUTE)
    world.now += 10 * MINUTE  # with no look

    usd, hourly = true_usd(world), price(world)
    shown, listed, status = rebatch_json("show", "work"), rebatch_json("list"), api.status("work")
    for each in (shown, shown["attempts"][0], listed["runs"][0], listed["total"], vars(status)):
        assert each["cost_usd"] == pytest.approx(usd)
        assert each["usd_per_hour"] == pytest.approx(hourly)
    for command in (["show", "work"], ["list"]):
        assert f"${usd:.2f} so far; rising by ${hourly:.2f} an hour" in said(rebatch(*command))


def test_the_total_for_retries_counts_those_that_are_running(world):
    world.batch.script = lambda batch_job, _: TaskEnd(50001, 1) if batch_job.name.endswith("/work") else LONG
    world.submit(job())
    world.wait(5 * HOUR, sweep_every=15 * MINUTE)
    assert world.deployment.lists.recovered(since=1).retry_usd == pytest.approx(true_usd(world), rel=0.01)


def test_a_look_that_brings_no_news_writes_nothing(world):
    world.batch.script = lambda *_: LONG
    world.submit(job(tasks=3))
    world.batch.advance()
    messages = world.take("events")
    world.push("events", messages[-1])
    before = world.run()
    world.now += 10
    world.push("events", messages[-1])
    assert world.run() == before and summary(before, world.now).cost_usd == pytest.approx(true_usd(world))
