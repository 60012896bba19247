"""Regions, rejected machine types, GPU lists, Spot-only profiles, templates and the queue deadline, in the loop."""

import math

import pytest

from rebatch.core.job.v1alpha import flexible_machine_types
from rebatch.core.job.view import Job
from rebatch.core.machines.machine_types import family_of, machine
from rebatch.core.submit.shaping import Request
from rebatch.emulators.batch import TaskEnd, Wait
from rebatch.service.client.submit import submit
from tests.service.scenes import NO_ZONE, exits, instances, machine_of, reason, regions, reject
from tests.service.test_v1alpha import flexible
from tests.world import HOUR, MINUTE, job

STOCKOUT = Wait(math.inf, "stockout")
GPU_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
THREE_SITES = """
sites:
  - {name: iowa, region: us-central1, usual_wait: 5m}
  - {name: oregon, region: us-west1, usual_wait: 10m}
  - {name: virginia, region: us-east4, usual_wait: 15m}
"""


def machines(world):
    return [each.get("machineType") for each in instances(world)]


def models(world):
    return [each["provisioningModel"] for each in instances(world)]


def by_rebatch(world, spec, *, region=None, gpus=None):
    return submit(world.deployment, Request(job=Job(spec), region=region, gpus=gpus), "work")


BOTH_WAYS = pytest.mark.parametrize("how", ["by failing the job", "at CreateJob"])


def test_a_move_takes_a_machine_that_the_new_region_sells(make_world):
    world = make_world("defaults: {patience: 1h}\nsites: [{name: ohio, region: us-east5, usual_wait: 5m}]")
    world.batch.queue = lambda each: STOCKOUT if "/us-central1/" in each.name else Wait()
    world.submit(job(machine="n1-standard-4"))
    world.wait(2 * HOUR, sweep_every=10 * MINUTE)
    assert (regions(world)[1], family_of(machines(world)[1]), world.run().state) == ("us-east5", "n2d", "succeeded")
    assert machine(machines(world)[1]).memory_mib >= 15 * 1024


def test_a_preempted_h100_stays_on_spot(world):
    world.batch.script = exits(50001, 50001, 50001)
    world.submit(job(machine="a3-highgpu-1g", spot=True))
    world.wait(30 * MINUTE)
    assert (set(machines(world)), models(world), world.run().state) == ({"a3-highgpu-1g"}, ["SPOT"] * 4, "succeeded")


@BOTH_WAYS
def test_a_retry_whose_machine_is_rejected_gets_the_next_family_for_nothing(make_world, how):
    world = make_world("defaults: {limits: {attempts_per_task: 2}}")
    reject(world, {"n2d"}, how)
    world.batch.script = exits(137)
    world.submit(job(machine="c2-standard-16"))
    world.wait(30 * MINUTE)
    run = world.run()
    assert (run.state, run.failure_counts(), len(world.batch.executions)) == ("succeeded", {"out_of_memory": 1}, 2)
    assert (run.attempt(2).shape.machine_type, machines(world)[-1]) == ("n2d-highmem-16", "c2d-highmem-16")


@BOTH_WAYS
def test_a_machine_that_submit_chose_gives_way_too(world, how):
    reject(world, {"n2d"}, how)
    by_rebatch(world, job(machine=""))
    world.wait(20 * MINUTE)
    assert (world.run().state, world.run().failure_counts()) == ("succeeded", {})
    assert family_of(machines(world)[-1]) == "c2d"


@BOTH_WAYS
def test_a_bare_gpu_count_goes_from_a_rejected_l4_to_a_t4(world, how):
    reject(world, {"g2"}, how)
    by_rebatch(world, job(machine=""), gpus=1)
    world.wait(20 * MINUTE)
    assert (world.run().state, instances(world)[-1]["accelerators"][0]["type"]) == ("succeeded", "nvidia-tesla-t4")


def test_rejections_are_bounded(world):
    world.batch.queue = lambda _: Wait(5, fatal=NO_ZONE, code="CODE_GCE_INVALID_FIELD_VALUE")
    by_rebatch(world, job(machine=""))
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert len(machines(world)) == len(set(map(family_of, machines(world)))) == 4
    assert (world.run().state, world.run().failure_counts()) == ("failed", {"misconfigured": 1})


def test_a_machine_that_the_user_named_is_never_replaced(world):
    reject(world, {"n2d"}, "by failing the job")
    by_rebatch(world, job(machine="n2d-standard-2"))
    world.wait(20 * MINUTE)
    assert (machines(world), world.run().state) == (["n2d-standard-2"], "failed")
    world.command({"action": "replay", "run": "work", "machine_type": "n2d-standard-4"})
    world.wait(20 * MINUTE)
    assert (machines(world), world.run().state) == (["n2d-standard-2", "n2d-standard-4"], "failed")


@pytest.mark.parametrize("more_sites", ["", "  - {name: carolina, region: us-east1, usual_wait: 20m}"])
def test_with_l4_out_of_stock_everywhere_a_spot_only_job_ends_on_a_spot_a100(make_world, more_sites):
    world = make_world(
        "defaults: {patience: 1h, machines: {gpus: [L4, A100], on_demand: false}}" + THREE_SITES + more_sites
    )
    world.batch.queue = lambda each: STOCKOUT if machine_of(each).startswith("g2") else Wait()
    by_rebatch(world, job(machine=""), gpus=1)
    world.wait(4 * HOUR, sweep_every=10 * MINUTE)
    assert regions(world) == ["us-central1", "us-west1", "us-east4", "us-central1"]
    assert machines(world) == ["g2-standard-4"] * 3 + ["a2-highgpu-1g"]
    assert (models(world), world.run().state) == (["SPOT"] * 4, "succeeded")


def test_a_gpu_quota_of_zero_moves_along_the_list_at_once(make_world):
    world = make_world("defaults: {machines: {gpus: [L4, T4]}}")
    quota = Wait(
        5, fatal="Quota 'NVIDIA_L4_GPUS' exceeded.  Limit: 0.0 in region us-central1.", code="CODE_GCE_QUOTA_EXCEEDED"
    )
    world.batch.queue = lambda each: quota if machine_of(each).startswith("g2") else Wait()
    world.submit(job(machine="g2-standard-4"))
    world.wait(10 * MINUTE)
    assert (instances(world)[1]["accelerators"][0]["type"], world.run().state) == ("nvidia-tesla-t4", "succeeded")


def test_a_task_that_outgrew_a_gpu_is_not_moved_back_to_it(make_world):
    world = make_world("defaults: {patience: 1h, machines: {gpus: [A100, L4]}}" + THREE_SITES)
    world.batch.script = exits(1, log=GPU_OOM)
    world.batch.queue = lambda each: STOCKOUT if machine_of(each).startswith("a2") else Wait()
    world.submit(job(machine="g2-standard-4"))
    world.wait(4 * HOUR, sweep_every=15 * MINUTE)
    assert machines(world) == ["g2-standard-4", "a2-highgpu-1g", "a2-highgpu-1g"]


@pytest.mark.parametrize(
    "settings",
    [
        "machines: {gpus: [T4, L4, A100, A100-80GB]}",
        "causes: {out_of_memory: {steps: [{memory: 32GiB}, {gpu_type: A100}, {machine_type: a2-ultragpu-1g}]}}",
    ],
)
def test_a_gpu_that_ran_out_of_memory_is_followed_by_larger_ones(make_world, settings):
    world = make_world(f"defaults: {{{settings}}}")
    world.batch.script = exits(1, 1, 1, log=GPU_OOM)
    world.submit(job(machine="g2-standard-16"))
    world.wait(30 * MINUTE)
    assert machines(world) == ["g2-standard-16", "a2-highgpu-1g", "a2-ultragpu-1g"]
    assert (world.run().state, "machines.gpus" in reason(world.run())) == ("failed", True)


def test_a_spot_only_profile_never_asks_for_an_on_demand_vm(make_world):
    world = make_world(
        "defaults: {patience: 1h, machines: {allow: [n2], on_demand: false}, "
        "causes: {preempted: {steps: [{spot: false}]}}}"
    )
    world.batch.script = exits(50003, 50001, 50001, 50001)
    world.batch.queue = lambda _: STOCKOUT if len(world.batch.jobs()) == 5 else Wait()
    world.submit(job())
    world.wait(3 * HOUR, sweep_every=15 * MINUTE)
    assert models(world) == ["STANDARD"] + ["SPOT"] * 4


def test_a_replay_may_ask_for_on_demand_all_the_same(make_world):
    world = make_world("defaults: {machines: {on_demand: false}}")
    world.batch.script = exits(1, 1)
    world.submit(job())
    for change in ({}, {"spot": False}):
        world.wait(10 * MINUTE)
        assert world.command({"action": "replay", "run": "work", **change}).accepted
    assert models(world) == ["STANDARD", "SPOT", "STANDARD"]


@pytest.mark.parametrize(
    "wait", [STOCKOUT, Wait(math.inf), Wait(20 * MINUTE, fatal="no VM", code="CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED")]
)
def test_past_the_queue_deadline_a_job_is_taken_out_and_fails_with_a_fix(make_world, wait):
    world = make_world("defaults: {patience: 1h, limits: {queue_time: 150m}}" + THREE_SITES)
    world.batch.queue = lambda _: wait
    world.submit(job(tasks=3))
    world.wait(145 * MINUTE, sweep_every=10 * MINUTE)
    assert (world.run().state, len(set(regions(world))) > 1) == ("active", True)
    world.wait(10 * MINUTE)
    assert (world.run().state, "limits.queue_time" in reason(world.run())) == ("failed", True)
    assert {each["status"]["state"] for each in world.jobs()} <= {"CANCELLED", "FAILED"}

    world.batch.queue = lambda _: Wait(30 * MINUTE)
    world.command({"action": "replay", "run": "work"})
    world.wait(40 * MINUTE, sweep_every=5 * MINUTE)
    assert world.run().state == "succeeded"


def test_each_attempt_that_follows_a_start_has_a_queue_deadline_of_its_own(make_world):
    world = make_world("defaults: {limits: {queue_time: 1h}}")
    world.batch.queue, world.batch.script = lambda _: Wait(50 * MINUTE), exits(50001)
    world.submit(job(spot=True))
    world.wait(2 * HOUR, sweep_every=10 * MINUTE)
    assert world.run().state == "succeeded"


def test_a_job_on_a_template_climbs_the_listed_templates(make_world):
    steps = ", ".join(f"{{instance_template: {name}}}" for name in ("small", "medium", "large"))
    world = make_world(f"defaults: {{causes: {{out_of_memory: {{steps: [{steps}]}}}}}}")
    world.batch.script = exits(137, 137, 137)
    world.submit(job(tasks=2) | {"allocationPolicy": {"instances": [{"instanceTemplate": "instanceTemplates/small"}]}})
    world.wait(30 * MINUTE)
    templates = [each["allocationPolicy"]["instances"] for each in world.jobs()[1:]]
    assert templates == [[{"instanceTemplate": "medium"}], [{"instanceTemplate": "large"}]]
    assert world.jobs()[-1]["taskGroups"][0]["taskCountPerNode"] == "1"
    assert "list another template" in reason(world.run())


def test_a_flexible_job_grows_on_each_of_its_families_and_a_named_machine_ends_the_list(world):
    world.batch.script = lambda each, _: TaskEnd(137 if len(world.batch.jobs()) == 1 else 1)
    world.submit(flexible("n2-standard-4", "n2d-standard-4", "c2-standard-4", tasks=2))
    world.wait(20 * MINUTE)
    assert flexible_machine_types(world.jobs()[1]) == ["n2-highmem-4", "n2d-highmem-4"]
    assert world.jobs()[1]["taskGroups"][0]["taskCountPerNode"] == "2"
    world.command({"action": "replay", "run": "work", "machine_type": "n2-highmem-8"})
    assert (flexible_machine_types(world.jobs()[2]), machines(world)[2]) == ([], "n2-highmem-8")


def test_a_replay_names_a_gpu_model_or_a_template(world):
    world.batch.script = exits(1, log=GPU_OOM)
    world.submit(job(machine="g2-standard-4"))
    world.submit(job() | {"allocationPolicy": {"instances": [{"instanceTemplate": "small"}]}}, "templated")
    world.wait(5 * MINUTE)
    refused = world.command({"action": "replay", "run": "work", "instance_template": "big"})
    assert (refused.accepted, "does not run on an instance template" in refused.message) == (False, True)
    world.command({"action": "replay", "run": "work", "gpu_type": "T4", "gpus": 2})
    assert world.jobs()[-1]["allocationPolicy"]["instances"][0]["policy"]["accelerators"] == [
        {"type": "nvidia-tesla-t4", "count": "2"}
    ]
    world.command({"action": "replay", "run": "templated", "instance_template": "big"})
    assert world.jobs()[-1]["allocationPolicy"]["instances"] == [{"instanceTemplate": "big"}]
