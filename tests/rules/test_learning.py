"""What retries learn from the memory that similar tasks needed, without measuring."""

import pytest

from rebatch.core.model.shared_stats import Stat
from rebatch.emulators.batch import TaskEnd
from tests.world import HOUR, MINUTE, job, memory_mib, original_index

GIB = 1024


def python(*commands, tag="3.12", **more):
    runnable = {"container": {"imageUri": f"python:{tag}", "entrypoint": "sh", "commands": list(commands)}}
    return job(task_spec={"runnables": [runnable]}, **more)


def run(world, job_id, spec, needs_gib):
    """The memory of each attempt, in GiB. `needs_gib` is one number, or one for each task."""

    def script(batch_job, position):
        need = needs_gib[original_index(batch_job, position)] if isinstance(needs_gib, list) else needs_gib
        return TaskEnd(0 if memory_mib(batch_job) >= need * GIB else 137)

    world.batch.script = script
    world.submit(spec, job_id)
    world.wait(15 * MINUTE, sweep_every=HOUR)
    return [attempt.shape.memory_mib / GIB for attempt in world.run(job_id).attempts]


@pytest.mark.parametrize("program", ["train.py", "tidy.py"])
def test_success_on_a_large_machine_teaches_nothing(world, program):
    run(world, "roomy", python("train.py", tasks=5, memory=512 * GIB, cpus=64, machine="n2-highmem-64"), 1)
    assert run(world, "work", python(program, tasks=50), 6) == [4, 8]


def test_a_retry_jumps_to_what_like_tasks_needed(world):
    assert run(world, "first", python("align.py", "--sample", "NA12878", tasks=3), 16) == [4, 8, 16]
    assert run(world, "work", python("align.py", "--sample", "HG002", tag="3.13"), 16) == [4, 16]
    assert "learned" in world.run().attempt(2).retry.note

    assert run(world, "other-program", python("count.py", "--sample", "HG002"), 16) == [4, 8, 16]
    other_request = python("align.py", "--sample", "HG002", memory=2048, machine="n2-highcpu-2")
    assert run(world, "other-request", other_request, 16) == [2, 4, 8, 16]
    world.set_policy("defaults: {learn: {retries: false}}")
    assert run(world, "unlearned", python("align.py", "--sample", "HG002"), 16) == [4, 8, 16]


def test_two_tasks_teach_nothing(world):
    run(world, "first", python("align.py", tasks=2), 16)
    assert run(world, "work", python("align.py"), 16) == [4, 8, 16]


def test_no_jump_is_more_than_fourfold(make_world):
    world = make_world("defaults: {causes: {out_of_memory: {retries: 6}}}")
    run(world, "first", python("align.py", tasks=3), 128)
    assert run(world, "work", python("align.py"), 128) == [4, 16, 64, 128]


def test_the_last_retry_reaches_the_largest_need(make_world):
    world = make_world("defaults: {causes: {out_of_memory: {retries: 5}}}")
    run(world, "first", python("align.py", tasks=4), [8, 8, 8, 128])
    world.set_policy("")
    assert run(world, "modest", python("align.py"), 8) == [4, 8]
    assert run(world, "work", python("align.py"), 128) == [4, 8, 32, 128]


def test_sizes_that_the_first_release_stored_are_not_trusted(world):
    run(world, "first", python("align.py"), 1)
    ledger, first = world.deployment.ledger, world.run("first")
    old = Stat(series=f"sizes {first.workload}", key="old 1", at=world.now, value=512 * GIB)
    ledger.commit(ledger.get(first.id), [old])
    assert run(world, "work", python("align.py"), 6) == [4, 8]
