"""How many calls an array takes, and an array whose image has to be read."""

from rebatch.emulators.batch import TaskEnd
from tests.rules.test_arrays import LONG
from tests.service.scenes import attempts, first_try, memories, reason
from tests.world import HOUR, MINUTE, job, original_index, variable


def test_a_burst_of_task_messages_costs_one_listing(make_world):
    world = make_world("defaults: {scouts: 0}")
    world.batch.script = first_try({0: LONG}, others=TaskEnd(137))
    world.submit(job(tasks=200))
    world.wait(30)
    world.batch.faults.calls.clear()
    world.cloud.firestore.reads.clear()
    world.wait(45, sweep_every=HOUR)
    assert attempts(world.run()) == ["0-199", "1-199"]
    assert world.batch.faults.calls["ListTasks"] <= 2
    assert world.cloud.firestore.reads["runs"] < 10


def test_a_large_job_is_listed_once_a_wave_and_no_retry_is_later_for_it(world):
    world.batch.script = first_try({i: TaskEnd(137, MINUTE * (i + 1)) for i in range(5)}, others=LONG)
    world.submit(job(tasks=501))
    world.wait(3 * MINUTE)
    listed = []
    world.batch.faults.hook = lambda method, request: method == "ListTasks" and listed.append(request.parent)
    world.wait(10 * MINUTE)
    _, first_wave, second_wave = world.run().attempts
    assert attempts(world.run()) == ["0-500", "0", "1-4"]
    assert second_wave.planned_at - first_wave.planned_at <= 11 * MINUTE
    assert sum("/jobs/work/" in parent for parent in listed) == 2  # its two pages


class TestAContainerWithNoEntrypoint:
    SPEC = job(tasks=3, task_spec={"runnables": [{"container": {"imageUri": "worker:1"}}]})

    def test_part_of_it_is_refused_with_the_fix(self, world):
        world.batch.script = first_try({1: TaskEnd(137, 10)})
        world.submit(self.SPEC)
        world.wait(HOUR)
        assert len(world.jobs()) == 1
        assert "entrypoint" in reason(world.run(), 1)

    def test_all_of_it_is_rerun_unwrapped(self, world):
        world.batch.script = first_try({1: TaskEnd(137, 10)}, others=TaskEnd(50001, 300))
        world.submit(self.SPEC)
        world.wait(HOUR)
        assert (attempts(world.run()), memories(world)) == (["0-2", "0-2"], [4096, 8192])
        assert variable(world.batch.jobs()[1], "REBATCH_TASK_INDICES") is None


def test_each_task_has_its_own_output(world):
    def script(batch_job, position):
        index = original_index(batch_job, position)
        return TaskEnd(on_end=lambda: index != 2 and world.cloud.storage.put("results", f"{index}.txt", b"x"))

    world.batch.script = script
    world.submit(job(tasks=50, variables={"REBATCH_OUTPUTS": "gs://results/{index}.txt"}))
    world.wait(10 * MINUTE)
    assert attempts(world.run()) == ["0-49", "2"]
    assert "gs://results/2.txt" in reason(world.run(), 2)
    assert world.cloud.storage.faults.calls["ListObjects"] == 2
