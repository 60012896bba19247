"""A dear job that shows no sign of life is marked wherever people see its run."""

from rebatch.console import serve
from rebatch.emulators.batch import TaskEnd
from tests.cli.on_call import rebatch, rebatch_json
from tests.console.conftest import Operator
from tests.world import DAY, HOUR, job


def test_list_show_and_the_console_mark_a_silent_job(world):
    world.batch.script = lambda *_: TaskEnd(seconds=10 * DAY)
    run, began = world.submit(job(machine="a3-highgpu-8g")), world.now
    world.wait(5 * HOUR, sweep_every=HOUR)
    assert "silent" not in rebatch("list").output
    world.wait(2 * HOUR, sweep_every=HOUR)
    assert "active, silent" in rebatch("list").output
    assert rebatch_json("list")["runs"][0]["silent_since"] == began
    assert "no sign of life" in " ".join(rebatch("show", "work").output.split())
    with serve(world.deployment) as address:
        operator = Operator(address)
        assert all("active silent" in operator.read(page) for page in ("/runs", f"/runs/{run}"))
