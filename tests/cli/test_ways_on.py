"""A task that only a dearer machine can take further is told its price, and a command that works."""

import math
import re

import pytest
from google.cloud.batch_v1 import AllocationPolicy

from rebatch.emulators.batch import TaskEnd, Wait
from tests.cli.on_call import rebatch, rebatch_json
from tests.cli.test_replay_suggestions import follow
from tests.rules.test_machine_choice import GPU_OOM, machines, models
from tests.service.scenes import exits, machine_of, reason, states
from tests.world import HOUR, MINUTE, job, original_index

NO_SPOT_QUOTA = "Quota 'PREEMPTIBLE_NVIDIA_A100_GPUS' exceeded.  Limit: 0.0 in region us-central1."


def on_spot(batch_job):
    return batch_job.allocation_policy.instances[0].policy.provisioning_model == AllocationPolicy.ProvisioningModel.SPOT


def commands(text):
    return re.findall(r"rebatch (?:cancel|replay) [^`\n]+", text)


def test_a_host_that_leaks_stops_at_its_own_gpu(world):
    world.batch.script = lambda each, _: TaskEnd(137 if machine_of(each) == "a2-highgpu-1g" else 0)
    run = world.submit(job(machine="a2-highgpu-1g"))
    world.wait(10 * MINUTE)
    assert machines(world) == ["a2-highgpu-1g"]
    assert "$7.35 an hour for each task, against $3.67 now" in reason(world.run())

    printed = commands(rebatch("wait", "work", status=1).stdout)
    assert printed == [f"rebatch replay {run} --gpus 2 --memory 170GiB"]
    follow(world, printed)
    assert (machines(world)[1:], world.run().state) == (["a2-highgpu-2g"], "succeeded")


@pytest.mark.parametrize(
    ("policy", "spec", "log", "tried", "then"),
    [
        ("", job(machine="g2-standard-4"), "", 4, "g2-standard-48"),
        ("", job(machine="g4-standard-6"), "", 1, "g4-standard-12"),
        ("", job(machine="a2-highgpu-2g", tasks=2, taskCountPerNode="2"), "", 1, "a2-highgpu-2g"),
        ("", job(machine="a2-highgpu-1g", tasks=2, cpus=12, requireHostsFile=True), "", 1, "a2-highgpu-2g"),
        ("defaults: {machines: {gpus: [L4, A100]}}", job(machine="g2-standard-32"), GPU_OOM, 1, "a2-highgpu-2g"),
    ],
    ids=["its host's ladder is climbed", "a part of a GPU", "a GPU each", "a gang", "a listed model comes in twos"],
)
def test_the_way_to_more_gpus_can_be_followed(make_world, policy, spec, log, tried, then):
    world = make_world(policy)
    world.batch.script = lambda *_: TaskEnd(1 if log else 137, log=log)
    world.submit(spec)
    world.wait(20 * MINUTE, sweep_every=5 * MINUTE)
    assert len(machines(world)) == tried
    world.batch.script = lambda *_: TaskEnd()
    follow(world, commands(reason(world.run())))
    assert (machines(world)[tried:], world.run().state) == ([then], "succeeded")


def test_a_dear_machine_stays_on_spot_until_a_person_takes_it_off(world):
    def script(batch_job, position):
        return TaskEnd(3 if original_index(batch_job, position) else 50001 * on_spot(batch_job))

    world.batch.script = script
    world.submit(job(machine="a2-highgpu-8g", spot=True, tasks=2, cpus=96))
    world.wait(2 * HOUR, sweep_every=30 * MINUTE)
    why = reason(world.run())
    assert models(world) == ["SPOT"] * 11
    assert ("$29.39 an hour for each task, against $15.43 now" in why, "Correct the cause" in why) == (True, False)
    follow(world, commands(why))
    assert (models(world)[11:], states(world.run())) == (["STANDARD"], {"succeeded": "0", "failed": "1"})
    assert len(world.batch.executions) == 13


def test_a_task_that_left_spot_on_a_shared_vm_does_not_get_it_alone_on_demand(world):
    world.batch.script = lambda each, at: TaskEnd(
        50001 * (len(world.batch.jobs()) <= 2 + (original_index(each, at) == 0))
    )
    world.submit(job(machine="n2-standard-64", spot=True, tasks=4, cpus=16))
    world.wait(HOUR, sweep_every=10 * MINUTE)
    assert (models(world), world.run().state) == (["SPOT", "SPOT", "STANDARD", "SPOT"], "succeeded")


def test_a_dear_job_keeps_its_place_in_the_queue_for_spot(world):
    world.batch.queue = lambda each: Wait(20 * HOUR, "stockout")
    world.submit(job(machine="a2-highgpu-8g", spot=True))
    world.wait(21 * HOUR, sweep_every=3 * HOUR)
    assert (models(world), world.run().state) == (["SPOT"], "succeeded")


def test_a_queued_job_is_told_the_way_off_spot(world):
    world.batch.queue = lambda each: Wait(math.inf, "stockout") if on_spot(each) else Wait()
    world.submit(job(machine="a2-highgpu-8g", spot=True))
    world.wait(13 * HOUR, sweep_every=HOUR)
    [task] = rebatch_json("show", "work")["tasks"]
    assert "$29.39 an hour" in task["reason"]
    assert commands(task["reason"])[-1] in str(world.log)
    for command in commands(task["reason"]):
        follow(world, [command])
    assert (models(world), world.run().state) == (["SPOT", "STANDARD"], "succeeded")


@pytest.mark.parametrize(
    ("policy", "wait"),
    [
        ("", Wait(5, fatal=NO_SPOT_QUOTA, code="CODE_GCE_QUOTA_EXCEEDED")),
        ("defaults: {patience: 30m, limits: {queue_time: 1h}}", Wait(math.inf, "stockout")),
    ],
)
def test_so_is_one_whose_wait_has_ended(make_world, policy, wait):
    world = make_world(policy)
    world.batch.queue = lambda each: wait if on_spot(each) else Wait()
    world.submit(job(machine="a2-highgpu-8g", spot=True))
    world.wait(2 * HOUR, sweep_every=20 * MINUTE)
    assert (models(world), world.run().state) == (["SPOT"], "failed")
    follow(world, commands(reason(world.run())))
    assert (models(world), world.run().state) == (["SPOT", "STANDARD"], "succeeded")


def test_a_move_to_a_listed_model_adds_no_gpu(make_world):
    world = make_world("defaults: {patience: 1h, machines: {gpus: [L4, A100]}}")
    world.batch.queue = lambda _: Wait(math.inf, "stockout")
    world.submit(job(machine="g2-standard-32"))
    world.wait(2 * HOUR, sweep_every=30 * MINUTE)
    assert machines(world) == ["g2-standard-32"]


def test_no_way_on_is_offered_that_google_does_not_sell(make_world):
    world = make_world("defaults: {causes: {preempted: {retries: 2}}}")
    world.batch.script = exits(50001, 50001, 50001)
    world.submit(job(machine="a3-ultragpu-8g", spot=True))
    world.wait(20 * MINUTE, sweep_every=10 * MINUTE)
    assert (models(world), world.run().state, commands(reason(world.run()))) == (["SPOT"] * 3, "failed", [])
