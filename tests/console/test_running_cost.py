from rebatch.core.machines.machine_types import usd_per_task_hour
from rebatch.emulators.batch import TaskEnd
from tests.world import DAY, HOUR, MINUTE, job


def test_a_running_jobs_cost_is_on_its_page_and_in_lists(world, operator):
    world.batch.script = lambda *_: TaskEnd(seconds=DAY)
    run = world.submit(job(machine="n2-standard-32", cpus=32))
    world.wait(MINUTE)
    world.now += 2 * HOUR - MINUTE
    hourly = usd_per_task_hour(world.run().attempt(1).shape)

    assert f"Cost ${2 * hourly:.2f} so far rising by ${hourly:.2f} an hour" in operator.read(f"/runs/{run}")
    for page in ("/", "/runs"):
        assert f"${2 * hourly:.2f} +${hourly:.2f} an hour" in operator.read(page)
