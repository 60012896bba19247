import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rebatch.core.machines.machine_types import (
    FAMILIES,
    cpu_share_milli,
    family_of,
    machine,
    memory_share_mib,
    predefined,
)
from rebatch.core.model.shape import Disk
from rebatch.core.sizing.fit import allowed, fit
from rebatch.core.sizing.picking import NoFit
from tests.core.shapes import profile, shape, ssd

T4, L4, V100, A100 = "nvidia-tesla-t4", "nvidia-l4", "nvidia-tesla-v100", "nvidia-tesla-a100"
CASCADE = "Intel Cascade Lake"

PICKS = {
    "never e2": (shape("", 2, 2), {}, {"machine_type": "n2d-highcpu-2"}),
    "e2 if the policy lets it": (shape("", 2, 2), {"deny": ()}, {"machine_type": "e2-highcpu-2"}),
    "custom when cheaper": (shape("", 6, 9), {"allow": ("n2",)}, {"machine_type": "n2-custom-6-9216"}),
    "no custom for its premium": (shape("", 8, 31), {"allow": ("n2",)}, {"machine_type": "n2-standard-8"}),
    "a denied pin stays": (shape("e2-standard-4"), {}, {"machine_type": "e2-standard-4", "memory_mib": 4096}),
    "an unknown pin stays": (shape("z9-odd-4"), {}, {"machine_type": "z9-odd-4"}),
    "a pin holds fewer tasks": (shape("n2-standard-4", 1, 8, tasks_per_vm=4), {}, {"tasks_per_vm": 2}),
    "grows in its family": (shape("n2-standard-4", 2, 32), {}, {"machine_type": "n2-highmem-4", "cpu_milli": 4000}),
    "leaves a family that costs much more": (shape("c2-standard-16", 2, 128), {}, {"machine_type": "n2d-highmem-16"}),
    "stays if nothing else is allowed": (
        shape("c2-standard-4", 2, 20),
        {"allow": ("c2",)},
        {"machine_type": "c2-standard-8", "cpu_milli": 4000},
    ),
    "leaves a full family": (shape("c2-standard-60", 2, 480), {}, {"machine_type": "n2d-highmem-64"}),
    "Arm stays Arm": (shape("c4a-standard-4", 4, 32), {"deny": ("c4a",)}, {"machine_type": "n4a-highmem-4"}),
    "the job's platform": (shape("", 16, 16, min_cpu_platform=CASCADE), {}, {"machine_type": "n2-highcpu-16"}),
    "the policy's platform": (
        shape("", 16, 64),
        {"min_cpu_platform": CASCADE},
        {"machine_type": "n2-standard-16", "min_cpu_platform": CASCADE},
    ),
    "a pin outranks the policy's platform": (
        shape("n2d-standard-2"),
        {"min_cpu_platform": CASCADE},
        {"machine_type": "n2d-standard-2", "min_cpu_platform": ""},
    ),
    "e2 takes no platform": (shape("e2-standard-2", min_cpu_platform=CASCADE), {}, {"machine_type": "n2-standard-2"}),
    "Hyperdisk if nothing else is allowed": (
        shape(),
        {"allow": ("n4",)},
        {"machine_type": "n4-highcpu-2", "boot_disk_type": "hyperdisk-balanced"},
    ),
    "Hyperdisk is not for being cheap": (shape(), {"allow": ("n4", "c2")}, {"machine_type": "c2-standard-4"}),
    "Hyperdisk for a job that has it": (
        shape(boot_disk_type="hyperdisk-balanced"),
        {},
        {"machine_type": "n4-highcpu-2"},
    ),
    "c3 refuses pd-standard": (
        shape("", 4, 8, disks=(Disk("data", "", 100),)),
        {"allow": ("c3", "c2")},
        {"machine_type": "c2-standard-4"},
    ),
    "local SSDs round up": (shape("n2-standard-8", 16, 64, disks=ssd(1)), {}, {"disks": ssd(2)}),
    "-lssd stays -lssd": (shape("c3-standard-4-lssd", 4, 32), {}, {"machine_type": "c3-standard-8-lssd"}),
    "a bare GPU count": (shape(gpus=1), {}, {"machine_type": "g2-standard-4", "gpu_type": L4}),
    "a bare GPU count on N1": (shape("n1-standard-4", gpus=1), {}, {"machine_type": "n1-standard-4", "gpu_type": T4}),
    "a GPU leaves n2": (shape("n2-standard-8", gpus=1, gpu_type=T4), {}, {"machine_type": "custom-8-32768"}),
    "a GPU machine keeps its GPUs": (shape("g2-standard-4", 2, 50), {}, {"machine_type": "g2-standard-16", "gpus": 1}),
    "a template": (shape(template="big"), {}, {"machine_type": ""}),
}


@pytest.mark.parametrize(("asked", "rules", "expected"), PICKS.values(), ids=PICKS)
def test_picks(asked, rules, expected):
    fitted = fit(asked, profile(**rules))
    assert {field: getattr(fitted, field) for field in expected} == expected


def test_avoiding_a_family_keeps_the_share():
    fitted = fit(shape("n2-standard-8", 1, 1), profile(), avoid=frozenset({"n2"}))
    assert (fitted.machine_type, fitted.cpu_milli, fitted.memory_mib) == ("n2d-standard-8", 8000, 32768)


@pytest.mark.parametrize(
    ("asked", "rules", "message"),
    [
        (shape("", 64, 256), {"allow": ("c2",)}, "n2d-standard-64 would, but machines.allow does not list n2d"),
        (shape(gpus=1, gpu_type=T4), {"deny": ("n1",)}, "custom-2-4096 would, but machines.deny lists n1"),
        (shape(gpus=1, gpu_type=T4), {"min_cpu_platform": CASCADE}, "does not take machines.min_cpu_platform"),
        (shape("", 2, 20_000), {}, "the largest that suits the job is m2-ultramem-416"),
        (shape("", 16, gpus=1, gpu_type=V100), {}, r"the largest that suits the job is .* \(12 vCPU"),
        (shape(gpus=1, gpu_type="nvidia-t5"), {}, "no machine takes 1 nvidia-t5"),
        (shape(boot_disk_type="pd-ssd"), {"allow": ("n4",)}, "machines.allow does not list"),
    ],
)
def test_a_refusal_names_the_nearest_machine(asked, rules, message):
    with pytest.raises(NoFit, match=message):
        fit(asked, profile(**rules))


def test_deny_outranks_allow():
    rules = profile(allow=("e2", "n1"))
    assert [allowed(name, rules) for name in ("e2-micro", "custom-2-4096", "n2-standard-2")] == [False, True, False]


FAMILY = st.sampled_from(sorted(FAMILIES))
DISK_TYPE = st.sampled_from(["", "", "pd-standard", "pd-ssd", "hyperdisk-balanced"])
HYPERDISK_ONLY = {"n4", "n4a", "c4", "c4a", "c4d", "g4", "a4"}
PD_ONLY = {"e2", "n1", "n2", "n2d", "t2d", "c2", "c2d", "m1", "m2", "a2"}
N1_MOST_CPUS = {T4: {1: 48, 2: 48, 4: 96}, V100: {1: 12, 2: 24, 4: 48, 8: 96}}


@st.composite
def shapes(draw):
    pin = draw(st.just("") | FAMILY.flatmap(lambda family: st.sampled_from(sorted(predefined(family)))))
    gpus, gpu_type = draw(st.just((0, "")) | st.tuples(st.integers(1, 4), st.sampled_from(["", T4, V100, L4, A100])))
    return shape(
        pin,
        draw(st.sampled_from([0.25, 1, 2, 3, 8, 30, 100])),
        draw(st.integers(1, 4000)) / 8,
        tasks_per_vm=draw(st.sampled_from([1, 1, 3, 20])),
        boot_disk_type=draw(DISK_TYPE),
        disks=draw(st.just(()) | st.integers(1, 9).map(ssd)),
        gpus=gpus,
        gpu_type=gpu_type,
        provisioning=draw(st.sampled_from(["STANDARD", "SPOT"])),
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(shapes(), st.just(frozenset()) | st.frozensets(FAMILY, min_size=6), st.frozensets(FAMILY, max_size=3))
def test_the_machine_exists_fits_is_allowed_and_shrinks_no_share(asked, allow, avoid):
    rules = profile(allow=tuple(sorted(allow)))
    try:
        fitted = fit(asked, rules, avoid=avoid)
    except NoFit:
        plain = not (asked.machine_type or asked.gpus or asked.disks or asked.boot_disk_type or allow or avoid)
        assert not plain
        return
    found, was, tasks = machine(fitted.machine_type), machine(asked.machine_type), fitted.tasks_per_vm
    assert 1 <= tasks <= asked.tasks_per_vm
    assert found.cpus * 1000 // tasks >= max(fitted.cpu_milli, cpu_share_milli(asked))
    assert found.memory_mib // tasks >= max(fitted.memory_mib, memory_share_mib(asked))
    assert found == was or (found.family != "e2" and found.family in (allow or FAMILIES))
    assert found.family not in avoid
    assert (found.family in ("c4a", "n4a")) == (family_of(asked.machine_type) in ("c4a", "n4a"))
    assert fit(fitted, rules, avoid=avoid) == fitted

    assert fitted.gpus >= asked.gpus
    assert bool(fitted.gpus) == bool(asked.gpus or (was and was.gpus))
    assert asked.gpu_type in ("", fitted.gpu_type)
    if found.family == "n1" and fitted.gpus:
        assert found.cpus <= N1_MOST_CPUS[fitted.gpu_type][fitted.gpus]
    else:
        assert (fitted.gpus, fitted.gpu_type) == (found.gpus, found.gpu_type)

    assert asked.boot_disk_type in ("", fitted.boot_disk_type)
    if found.family != family_of(asked.machine_type):
        assert found.family not in (PD_ONLY if fitted.boot_disk_type.startswith("hyperdisk") else HYPERDISK_ONLY)
    for before, after in zip(asked.disks, fitted.disks, strict=True):
        assert after.size_gb >= before.size_gb
        assert found.family not in ("e2", "n4", "n4a", "t2d")
        assert found.family not in ("c3", "c3d", "c4") or after.size_gb == 375 * found.local_ssds
