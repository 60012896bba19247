import pytest
from msgspec.structs import asdict

from rebatch.core.model.shape import Disk
from rebatch.core.model.verdict import Cause, Verdict
from rebatch.core.policy import Step
from rebatch.core.sizing.picking import NoFit
from rebatch.core.sizing.remedies import NoRemedy, remedy
from rebatch.core.sizing.steps import apply_step
from tests.core.shapes import GIB, profile, shape, ssd

DAY = 86400
OOM = Verdict(Cause.OUT_OF_MEMORY, "exit 137")
PREEMPTED = Verdict(Cause.PREEMPTED, "exit 50001")
LOST = Verdict(Cause.INFRASTRUCTURE, "exit 50002")
N2 = shape("n2-standard-2", 2, 8)
DATA = (Disk("data", "pd-ssd", 100), Disk("logs", "pd-ssd", 10))


def full(resource):
    return Verdict(Cause.DISK_FULL, "No space left on device", resource=resource)


def late(resource):
    return Verdict(Cause.TIMEOUT, "exit 50005", resource=resource)


def differences(before, after):
    return {field: value for field, value in asdict(after).items() if value != getattr(before, field)}


REMEDIES = {
    "first preemption": (shape("e2-standard-2", provisioning="SPOT"), PREEMPTED, 1, {}),
    "second preemption": (
        shape("e2-standard-2", provisioning="SPOT"),
        PREEMPTED,
        2,
        {"provisioning": "STANDARD", "left_spot": True},
    ),
    "a template stays on Spot": (shape(template="t", provisioning="SPOT"), PREEMPTED, 2, {}),
    "a retry names its machine": (shape("", 2, 2), LOST, 1, {"machine_type": "n2d-highcpu-2"}),
    "what ran can run again": (shape("g2-standard-4", gpus=1, gpu_type="nvidia-l4-vws"), PREEMPTED, 1, {}),
    "twice the memory": (N2, OOM, 1, {"machine_type": "n2-highmem-2", "memory_mib": 16 * GIB}),
    "twice the share, with every vCPU": (
        shape("n2-standard-8", 2, 2),
        OOM,
        1,
        {"machine_type": "n2-highmem-8", "cpu_milli": 8000, "memory_mib": 64 * GIB},
    ),
    "growth ends a denied pin": (
        shape("e2-standard-8", 2, 8, tasks_per_vm=4),
        OOM,
        1,
        {"machine_type": "n2d-highmem-8", "memory_mib": 16 * GIB},
    ),
    "a last try at the limit": (
        shape("n2-highmem-48", 48, 384),
        OOM,
        3,
        {"machine_type": "n2-highmem-64", "memory_mib": 512 * GIB},
    ),
    "the boot disk": (shape("n2-standard-2", disks=DATA), full("boot"), 1, {"boot_disk_gb": 60}),
    "the largest disk": (shape("n2-standard-2", boot_disk_gb=40_000), full("boot"), 1, {"boot_disk_gb": 65_536}),
    "another disk": (
        shape("n2-standard-2", disks=DATA),
        full("data"),
        1,
        {"disks": (Disk("data", "pd-ssd", 200), DATA[1])},
    ),
    "local SSD in a valid count": (shape("n1-standard-2", disks=ssd(5)), full("scratch"), 1, {"disks": ssd(16)}),
    "the task's limit": (shape(template="t", time_limit_s=60), late("task"), 1, {"time_limit_s": 120}),
    "a runnable's limit": (shape("n2-standard-2", timeouts_s=(5, 7)), late("1"), 1, {"timeouts_s": (5, 14)}),
    "Batch's maximum": (shape("n2-standard-2", time_limit_s=9 * DAY), late("task"), 1, {"time_limit_s": 14 * DAY}),
    "flex-start's maximum": (
        shape("n2-standard-2", time_limit_s=5 * DAY, provisioning="FLEX_START"),
        late("task"),
        1,
        {"time_limit_s": 7 * DAY},
    ),
}


@pytest.mark.parametrize(("before", "verdict", "nth", "changed"), REMEDIES.values(), ids=REMEDIES)
def test_only_what_ran_out_grows(before, verdict, nth, changed):
    assert differences(before, remedy(before, verdict, nth, profile()).shape) == changed


@pytest.mark.parametrize(
    ("before", "verdict", "advice"),
    [
        (N2, Verdict(Cause.QUOTA, "limit 0", fix="ask for quota", hopeless=True), "ask for quota"),
        (N2, Verdict(Cause.OUT_OF_MEMORY, "CUDA out of memory", resource="gpu"), "--continue"),
        (shape("n2-highmem-64"), OOM, "raise that limit"),
        (shape(template="t"), OOM, "another template"),
        (shape(template="t"), full("boot"), "another template"),
        (shape("m4-hypermem-16"), OOM, "name the machine type"),
        (shape("g4-standard-12"), OOM, "more or larger GPUs"),
        (shape("custom-12-79872", gpus=1, gpu_type="nvidia-tesla-v100"), OOM, "more or larger GPUs"),
        (shape(boot_disk_gb=65_536), full("boot"), "write less"),
        (shape(disks=ssd(24)), full("scratch"), "write less"),
        (N2, full("other"), "more room"),
        (shape(time_limit_s=14 * DAY), late("task"), "split the work"),
        (N2, late("3"), "no time limit"),
    ],
)
def test_no_remedy_says_what_to_do(before, verdict, advice):
    with pytest.raises(NoRemedy, match=advice):
        remedy(before, verdict, 1, profile())


def test_a_step_moves_to_a_named_machine_and_then_the_factor_goes_on():
    step = Step(machine_type="c2d-highmem-56", cpu_milli=56_000, memory_mib=448 * GIB, boot_disk_gb=150)
    rules = profile(steps=[step], limit_gib=1024)
    second = remedy(shape("c2-standard-60", 60, 240, boot_disk_gb=100), OOM, 1, rules).shape
    assert second == shape("c2d-highmem-56", 56, 448, boot_disk_gb=150)
    assert remedy(second, OOM, 2, rules).shape == shape("c2d-highmem-112", 56, 896, boot_disk_gb=150)


@pytest.mark.parametrize(
    "useless",
    [Step(memory_mib=8 * GIB), Step(machine_type="n2-highcpu-2"), Step(boot_disk_gb=99), Step(memory_mib=600 * GIB)],
)
def test_a_step_that_cannot_help_is_passed_over(useless):
    rules = profile(steps=[useless, Step(memory_mib=24 * GIB)])
    second, note = remedy(N2, OOM, 1, rules)
    assert (second.memory_mib, second.boot_disk_gb, note) == (24 * GIB, 30, "step 2 of the policy")
    assert remedy(second, OOM, 2, rules).shape.memory_mib == 48 * GIB


def test_any_cause_may_have_steps():
    before = shape("n2-standard-2", provisioning="SPOT")
    after = remedy(before, PREEMPTED, 1, profile(steps=[Step(spot=False)])).shape
    assert differences(before, after) == {"provisioning": "STANDARD"}


@pytest.mark.parametrize(
    ("learned_gib", "rules", "gib"),
    [(40, {}, 40), (12, {}, 16), (900, {}, 512), (300, {"allow": ("c2",)}, 16)],
)
def test_a_learned_size_wins_if_it_is_more_and_fits(learned_gib, rules, gib):
    after, note = remedy(N2, OOM, 1, profile(**rules), learned_mib=learned_gib * GIB)
    assert (after.memory_mib, "learned" in note) == (gib * GIB, gib > 16)


@pytest.mark.parametrize(("limit_gib", "gib"), [(512, 16), (8, 8)])
def test_a_lost_vm_gets_more_memory_if_it_can(limit_gib, gib):
    assert remedy(N2, LOST, 2, profile(limit_gib=limit_gib), grow_memory=True).shape.memory_mib == gib * GIB


STEPS = {
    "a denied machine, and its memory": (
        N2,
        Step(machine_type="e2-highmem-4"),
        {"machine_type": "e2-highmem-4", "memory_mib": 32 * GIB},
    ),
    "past the limit": (N2, Step(memory_mib=640 * GIB), {"machine_type": "n2-highmem-80", "memory_mib": 640 * GIB}),
    "Spot": (N2, Step(spot=True), {"provisioning": "SPOT"}),
    "no GPU on N1": (
        shape("n1-standard-4", 4, 15, gpus=1, gpu_type="nvidia-tesla-t4"),
        Step(gpus=0),
        {"gpus": 0, "gpu_type": ""},
    ),
    "no GPU family": (shape("g2-standard-4", 4, 16), Step(gpus=0), {"machine_type": "n2d-standard-4"}),
    "no GPU to remove": (shape("e2-standard-4"), Step(gpus=0), {}),
    "a GPU": (N2, Step(gpus=1), {"machine_type": "g2-standard-4", "gpus": 1, "gpu_type": "nvidia-l4"}),
    "a machine brings its platform": (
        shape("n2-standard-2", 2, 8, min_cpu_platform="Intel Ice Lake"),
        Step(machine_type="n4-standard-2"),
        {"machine_type": "n4-standard-2", "min_cpu_platform": "", "boot_disk_type": "hyperdisk-balanced"},
    ),
}


@pytest.mark.parametrize(("before", "step", "changed"), STEPS.values(), ids=STEPS)
def test_steps(before, step, changed):
    assert differences(before, apply_step(before, step, profile())) == changed


@pytest.mark.parametrize(
    ("before", "step", "message"),
    [
        (N2, Step(machine_type="n2-huge-2"), "not a machine type"),
        (N2, Step(machine_type="n2-highcpu-2"), "too small"),
        (N2, Step(machine_type="g2-standard-4", gpus=0), "comes with GPUs"),
        (shape("g2-standard-4"), Step(machine_type="n2-standard-4"), "cannot have 1 nvidia-l4"),
        (shape("g2-standard-4"), Step(machine_type="n1-standard-4"), "cannot have 1 nvidia-l4"),
        (shape(disks=DATA), Step(machine_type="n4-standard-2"), "does not take pd-ssd"),
        (N2, Step(time_limit_s=15 * DAY), "at most 14d"),
        (N2, Step(boot_disk_gb=70_000), "at most 65,536 GB"),
        (shape(template="t"), Step(spot=False), "instance template"),
    ],
)
def test_impossible_steps(before, step, message):
    with pytest.raises(NoFit, match=message):
        apply_step(before, step, profile())


def wanting(cause, gib, resource=""):
    return Verdict(cause, "", resource=resource, wanted_mib=int(gib * GIB))


@pytest.mark.parametrize(("wanted_gib", "gib"), [(0.1, 16), (8, 16), (14.1, 24), (212.9, 256), (510, 512)])
def test_memory_grows_to_at_least_what_was_wanted(wanted_gib, gib):
    assert remedy(N2, wanting(Cause.OUT_OF_MEMORY, wanted_gib), 1, profile()).shape.memory_mib == gib * GIB


def test_a_gpu_machine_grows_to_what_was_wanted():
    grown = remedy(shape("g2-standard-4", 4, 16), wanting(Cause.OUT_OF_MEMORY, 100), 1, profile()).shape
    assert (grown.machine_type, grown.memory_mib) == ("g2-standard-32", 128 * GIB)


def test_more_than_the_limit_is_not_tried():
    with pytest.raises(NoRemedy, match=r"asked for 600 GiB, and limits\.memory is 512 GiB"):
        remedy(N2, wanting(Cause.OUT_OF_MEMORY, 600), 1, profile())


def test_a_step_with_less_than_was_wanted_is_passed_over():
    steps = profile(steps=[Step(memory_mib=16 * GIB), Step(memory_mib=64 * GIB)])
    assert remedy(N2, wanting(Cause.OUT_OF_MEMORY, 40), 1, steps).shape.memory_mib == 64 * GIB


@pytest.mark.parametrize(("wanted_gib", "gb"), [(1, 60), (250, 286)])
def test_a_disk_grows_by_at_least_what_was_wanted(wanted_gib, gb):
    assert remedy(N2, wanting(Cause.DISK_FULL, wanted_gib, "boot"), 1, profile()).shape.boot_disk_gb == gb
