"""rebatch adds no GPU, and little to a task's price by leaving Spot, unless it is told to."""

from contextlib import suppress
from math import ceil

import pytest
from msgspec.structs import replace

from rebatch.core.job.shapes import shape_of
from rebatch.core.machines.catalogue import ATTACHED_GPUS
from rebatch.core.machines.machine_types import FAMILIES, machine, predefined, usd_per_task_hour
from rebatch.core.model.verdict import Cause, Verdict
from rebatch.core.policy import Policy, Step
from rebatch.core.present.policy_warnings import policy_warnings
from rebatch.core.sizing import remedies
from rebatch.core.sizing.first_shape import Learned
from rebatch.core.sizing.fit import fit, with_own_gpus
from rebatch.core.sizing.picking import NoFit
from rebatch.core.sizing.remedies import NoRemedy, remedy
from rebatch.core.sizing.steps import apply_step
from tests.core.shapes import GIB, profile, shape
from tests.core.specs import spec
from tests.core.test_first_job import prepared

OOM = Verdict(Cause.OUT_OF_MEMORY, "exit 137")
GPU_OOM = Verdict(Cause.OUT_OF_MEMORY, "CUDA out of memory", resource="gpu")
PREEMPTED = Verdict(Cause.PREEMPTED, "exit 50001")
SILENT = Verdict(Cause.INFRASTRUCTURE, "exit 50002")
T4, L4, A100, A100_80 = "nvidia-tesla-t4", "nvidia-l4", "nvidia-tesla-a100", "nvidia-a100-80gb"


def on(machine_type, **fields):
    return with_own_gpus(shape(machine_type, **fields))


def settings(text=""):
    return Policy.parse(f"defaults: {{{text}}}").profiles[-1]


@pytest.mark.parametrize(
    ("before", "rules", "after"),
    [
        (on("g2-standard-16"), {"factor": 3}, "g2-standard-32"),
        (on("n1-highmem-8", gpus=1, gpu_type="nvidia-tesla-v100"), {}, "custom-12-79872"),
        (on("a2-highgpu-1g", tasks_per_vm=6), {}, "a2-highgpu-1g"),
        (on("g2-standard-16"), {"gpus": (L4, A100_80)}, "g2-standard-32"),
        (on("g2-standard-32"), {"gpus": (L4, A100, A100_80)}, "a2-ultragpu-1g"),
        (on("a2-highgpu-1g"), {"steps": [Step(machine_type="a2-highgpu-2g")]}, "a2-highgpu-2g"),
        (on("a2-highgpu-1g"), {"steps": [Step(gpus=2, memory_mib=170 * GIB)]}, "a2-highgpu-2g"),
        (on("g2-standard-4"), {"steps": [Step(memory_mib=160 * GIB)]}, "g2-standard-8"),
    ],
)
def test_host_memory_grows_with_the_same_gpus_or_those_that_were_asked_for(before, rules, after):
    assert remedy(before, OOM, 1, profile(**rules)).shape.machine_type == after


@pytest.mark.parametrize(
    ("before", "rules"),
    [
        (on("a2-highgpu-1g"), {}),
        (on("g2-standard-32"), {}),
        (on("g4-standard-6"), {}),
        (on("a2-highgpu-8g", tasks_per_vm=8), {}),
        (shape(gpus=2, gpu_type=L4), {}),
        (on("a2-highgpu-1g"), {"gpus": (A100,)}),
        (on("a2-highgpu-1g"), {"gpus": (A100, T4)}),
        (on("g2-standard-32"), {"gpus": (L4, A100)}),
        (on("a2-highgpu-1g"), {"steps": [Step(memory_mib=170 * GIB)]}),
        (on("a2-highgpu-1g"), {"steps": [Step(gpus=2, memory_mib=300 * GIB)]}),
        (on("a2-highgpu-8g", tasks_per_vm=8), {"steps": [Step(memory_mib=170 * GIB)]}),
    ],
)
def test_host_memory_buys_no_gpu(before, rules):
    with pytest.raises(NoRemedy, match="more or larger GPUs"):
        remedy(before, OOM, 1, profile(**rules))


@pytest.mark.parametrize("tasks", [1, 3, 8])
def test_no_ladder_of_any_gpu_machine_ends_on_other_gpus(tasks):
    built_in = [on(vm.name) for family in FAMILIES for vm in predefined(family).values() if vm.gpus]
    attached = [on("n1-standard-8", gpus=n, gpu_type=model) for model, gpu in ATTACHED_GPUS.items() for n in gpu.caps]
    for first in (*built_in, *attached):
        last = first = replace(first, tasks_per_vm=tasks, cpu_milli=500, memory_mib=GIB, provisioning="SPOT")
        with suppress(NoRemedy):
            for nth in range(1, 12):
                last = remedy(last, OOM, nth, profile(limit_gib=8192)).shape
        assert (last.gpus, last.gpu_type) == (first.gpus, first.gpu_type), first
        assert ceil(last.gpus / last.tasks_per_vm) == ceil(first.gpus / tasks), first


def test_a_learned_size_stops_where_the_gpus_host_does():
    after = remedy(on("g2-standard-16"), OOM, 1, profile(), learned_mib=256 * GIB).shape
    assert (after.machine_type, after.gpus) == ("g2-standard-32", 1)


def test_a_silent_vm_buys_no_gpu():
    assert remedy(on("a2-highgpu-1g"), SILENT, 2, profile(), grow_memory=True).shape == on("a2-highgpu-1g")


def test_a_first_attempt_learns_no_more_gpus():
    job = spec(policy={"accelerators": [{"type": L4, "count": "1"}]}, task={"computeResource": {"memoryMib": 65536}})
    first = shape_of(prepared(job, learned=Learned(tasks=9, more_mib=256 * GIB)).job)
    assert (first.machine_type, first.gpus) == ("g2-standard-32", 1)


def test_a_larger_gpu_does_not_come_in_twos_for_the_sake_of_its_host():
    after = remedy(on("g2-standard-32"), GPU_OOM, 1, profile(gpus=(L4, A100, A100_80))).shape
    assert after.machine_type == "a2-ultragpu-1g"


def test_a_refit_adds_no_gpu():
    with pytest.raises(NoFit, match="more GPUs"):
        fit(shape("a2-highgpu-1g", 2, 100), profile())


def test_more_memory_is_given_whole_or_not_at_all():
    assert remedies.with_more_memory(on("g2-standard-4"), 64 * GIB, profile()).machine_type == "g2-standard-16"
    assert remedies.with_more_memory(on("n2-highmem-8"), 16 * GIB, profile()) == on("n2-highmem-8")
    for before, gib in ((on("g2-standard-4"), 129), (on("n2-standard-2"), 513), (shape(template="t"), 8)):
        with pytest.raises(NoFit):
            remedies.with_more_memory(before, gib * GIB, profile())


@pytest.mark.parametrize(
    ("name", "text", "leaves"),
    [
        ("n2-standard-32", "", True),
        ("n2-standard-48", "", False),
        ("a2-highgpu-8g", "", False),
        ("n4d-standard-96", "", False),
        ("a4x-highgpu-4g", "", False),
        ("n2-standard-2", "limits: {on_demand_usd_per_hour: 0}", False),
        ("a2-highgpu-8g", "limits: {on_demand_usd_per_hour: 14}", True),
        ("a2-highgpu-8g", "limits: {on_demand_usd_per_hour: null}", True),
        ("a2-highgpu-8g", "causes: {preempted: {steps: [{spot: true}, {spot: false}]}}", True),
        ("a3-ultragpu-8g", "limits: {on_demand_usd_per_hour: null}", False),
        ("a3-ultragpu-8g-nolssd", "limits: {on_demand_usd_per_hour: null}", False),
        ("a4-highgpu-8g", "causes: {preempted: {steps: [{spot: true}, {spot: false}]}}", False),
    ],
)
def test_a_preempted_task_leaves_spot_only_if_that_is_cheap_or_asked_for(name, text, leaves):
    after = remedy(on(name, provisioning="SPOT"), PREEMPTED, 2, settings(text)).shape
    assert (after.machine_type, after.on_demand) == (name, leaves)


def test_a_task_that_left_spot_goes_back_when_it_grows_dear():
    left = remedy(on("n2-highmem-16", provisioning="SPOT"), PREEMPTED, 2, settings()).shape
    grown = remedy(left, OOM, 1, settings()).shape
    assert (left.on_demand, grown.spot, grown.memory_mib) == (True, True, 256 * GIB)
    assert remedy(apply_step(left, Step(spot=False), settings()), OOM, 1, settings()).shape.on_demand
    assert remedy(on("n2-highmem-16"), OOM, 1, settings()).shape.on_demand


def test_a_task_that_left_spot_can_still_take_a_gpu_that_only_spot_has():
    rules = settings("machines: {gpus: [L4, H100]}")
    left = remedy(on("g2-standard-4", provisioning="SPOT"), PREEMPTED, 2, rules).shape
    after = remedy(left, GPU_OOM, 1, rules).shape
    assert (left.on_demand, after.machine_type, after.spot) == (True, "a3-highgpu-1g", True)


@pytest.mark.parametrize(
    ("before", "step"),
    [
        (on("a3-ultragpu-8g", provisioning="SPOT"), Step(spot=False)),
        (on("a4-highgpu-8g", provisioning="SPOT"), Step(spot=False)),
        (on("a3-highgpu-8g"), Step(machine_type="a3-ultragpu-8g")),
        (on("a3-highgpu-8g"), Step(gpu_type="nvidia-b200")),
        (on("a3-highgpu-8g", provisioning="RESERVATION_BOUND"), Step(machine_type="a4-highgpu-8g")),
    ],
)
def test_no_step_or_replay_asks_for_an_h200_or_a_b200_on_demand(before, step):
    with pytest.raises(NoFit, match="not sold on demand"):
        apply_step(before, step, profile())


@pytest.mark.parametrize("terms", [{"provisioning": "RESERVATION_BOUND"}, {"reservation": "ours"}])
def test_a_reserved_h200_can_be_replayed(terms):
    before = on("a3-ultragpu-8g", **terms)
    assert apply_step(before, Step(time_limit_s=60), profile()) == replace(before, time_limit_s=60)


@pytest.mark.parametrize("names", ["machine_type: a4-highgpu-8g", "gpu_type: H200"])
def test_a_step_that_asks_for_them_on_demand_is_warned_of(names):
    text = f"defaults: {{limits: {{memory: 4TiB}}, causes: {{preempted: {{steps: [{{{names}, spot: false}}]}}}}}}"
    assert ["does not sell" in each for each in policy_warnings(Policy.parse(text))] == [True]


@pytest.mark.parametrize(
    ("name", "cpus", "mib"),
    [
        ("g4-standard-6", 6, 22 * GIB),
        ("g4-standard-12", 12, 45 * GIB),
        ("g4-standard-24", 24, 90 * GIB),
        ("g1-small", 1, 1740),
    ],
)
def test_small_machines_are_known(name, cpus, mib):
    assert (machine(name).cpus, machine(name).memory_mib) == (cpus, mib)
    assert prepared(spec(policy={"machineType": name})).warnings == []


def test_a_g1_small_grows():
    assert remedy(shape_of(spec(policy={"machineType": "g1-small"})), OOM, 1, profile()).shape.memory_mib == 3480


def test_a_part_of_a_gpu_is_priced_as_a_part_and_is_never_given_for_a_whole():
    assert usd_per_task_hour(on("g4-standard-12")) == pytest.approx(usd_per_task_hour(on("g4-standard-48")) / 4)
    assert fit(shape(gpus=1, gpu_type="nvidia-rtx-pro-6000"), profile()).machine_type == "g4-standard-48"
    larger = profile(steps=[Step(machine_type="g4-standard-24")])
    assert remedy(on("g4-standard-6"), GPU_OOM, 1, larger).shape.machine_type == "g4-standard-24"
