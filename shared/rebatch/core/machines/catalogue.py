"""The machine families that Batch accepts, as rules from which `machine_types` builds each type.

Prices are us-central1 list prices in USD per hour; docs/machines.md gives their date and source.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

CUSTOM_PREMIUM = 1.05
CUSTOM_STEP_MIB = 256
LOCAL_SSD_GB = 375


class Price(NamedTuple):
    cpu: float
    gib: float
    spot: float
    """The Spot price as a fraction of the on-demand one."""
    gpu: float = 0


class Series(NamedTuple):
    """The types named <family>-<kind>-<vCPUs>, or <family>-<kind>-<GPUs>g."""

    kind: str
    gib_per_cpu: float
    cpus: Sequence[int]
    odd_gib: Mapping[int, float] = {}
    """The sizes whose memory does not follow `gib_per_cpu`."""
    lssd: Mapping[int, int] = {}
    """The sizes that also come as -lssd, with how many local SSDs."""
    gpu_type: str = ""
    gpus: Sequence[float] = ()
    """For each size. Under 1, it is a part of one GPU."""
    price: Price | None = None
    """Where it differs from the family's, or the family has none."""


class Custom(NamedTuple):
    cpus: Sequence[int]
    least_gib_per_cpu: float
    most_gib_per_cpu: float
    most_gib: float = float("inf")


class Family(NamedTuple):
    name: str
    series: tuple[Series, ...]
    price: Price | None
    platforms: tuple[str, ...] = ()
    """The values of minCpuPlatform that it takes, oldest first."""
    disks: Literal["pd", "both", "hyperdisk"] = "pd"
    """Persistent Disk; Hyperdisk and Persistent Disk other than pd-standard; or Hyperdisk alone."""
    local_ssds: Mapping[int, tuple[int, ...]] = {}
    """How many local SSDs can be attached, by the least number of vCPUs for which that holds."""
    custom: Custom | None = None
    arm: bool = False
    spot: bool = True


class AttachedGpu(NamedTuple):
    """A model that is attached to an N1 machine."""

    usd: float
    spot_usd: float
    caps: Mapping[int, tuple[int, int]]
    """The most vCPUs and GiB, for each number of GPUs."""


def _usual(cpus: Sequence[int], highcpu: float = 2) -> tuple[Series, ...]:
    return Series("highcpu", highcpu, cpus), Series("standard", 4, cpus), Series("highmem", 8, cpus)


def _gpu(kind: str, gpu_type: str, cpus: int, gib: int, counts: Sequence[int], price: Price | None = None) -> Series:
    """A series with so many vCPUs and GiB for each GPU."""
    return Series(kind, gib / cpus, [cpus * n for n in counts], gpu_type=gpu_type, gpus=counts, price=price)


H100 = Price(0, 0, spot=0.5719, gpu=11.0612)
N2 = Price(0.031611, 0.004237, spot=0.4742)

_N1 = (2, 4, 8, 16, 32, 64, 96)
_N2 = (2, 4, 8, 16, 32, 48, 64, 80, 96)
_C3 = (4, 8, 22, 44, 88, 176)
_C3D = (4, 8, 16, 30, 60, 90, 180, 360)
_C4 = (2, 4, 8, 16, 24, 32, 48, 96, 144, 192, 288)
_C4A = (1, 2, 4, 8, 16, 32, 48, 64, 72)
_C4D = (2, 4, 8, 16, 32, 48, 64, 96, 192, 384)
_C3D_LSSD = {8: 1, 16: 1, 30: 2, 60: 4, 90: 8, 180: 16, 360: 32}
_C4_LSSD = {4: 1, 8: 1, 16: 2, 24: 4, 32: 5, 48: 8, 96: 16, 144: 24, 192: 32, 288: 48}
_C4A_LSSD = {4: 1, 8: 2, 16: 4, 32: 6, 48: 10, 64: 14, 72: 16}
_C4D_LSSD = {8: 1, 16: 1, 32: 2, 48: 4, 64: 6, 96: 8, 192: 16, 384: 32}
_SSDS = (1, 2, 4, 8, 16, 24)

# fmt: off
CATALOGUE = (
    Family(
        "e2", (*_usual((2, 4, 8, 16, 32), highcpu=1)[:2], Series("highmem", 8, (2, 4, 8, 16))),
        Price(0.021812, 0.002924, spot=0.6001), custom=Custom(range(2, 33, 2), 0.5, 8, most_gib=128),
    ),
    Family(
        "n1", (Series("highcpu", 0.9, _N1), Series("standard", 3.75, (1, *_N1)), Series("highmem", 6.5, _N1)),
        Price(0.031611, 0.004237, spot=0.3527),
        ("Intel Sandy Bridge", "Intel Ivy Bridge", "Intel Haswell", "Intel Broadwell", "Intel Skylake"),
        local_ssds={1: (*range(1, 9), 16, 24)}, custom=Custom((1, *range(2, 97, 2)), 0.9, 6.5),
    ),
    Family(
        "n2",
        (Series("highcpu", 1, _N2), Series("standard", 4, (*_N2, 128)), Series("highmem", 8, (*_N2, 128), {128: 864})),
        N2, ("Intel Cascade Lake", "Intel Ice Lake"),
        local_ssds={2: _SSDS, 12: _SSDS[1:], 22: _SSDS[2:], 42: _SSDS[3:], 82: _SSDS[4:]},
        custom=Custom((*range(2, 33, 2), *range(36, 81, 4)), 0.5, 8),
    ),
    Family(
        "n2d", (*_usual((*_N2, 128, 224), highcpu=1)[:2], Series("highmem", 8, _N2)),
        Price(0.027502, 0.003686, spot=0.2894), ("AMD Rome", "AMD Milan"),
        local_ssds={2: _SSDS, 32: _SSDS[1:], 64: _SSDS[2:], 96: _SSDS[3:]},
        custom=Custom((2, 4, 8, *range(16, 97, 16)), 0.5, 8),
    ),
    Family(
        "n4", _usual(_N2[:-1]), Price(0.03119, 0.00354, spot=0.4937), ("Intel Emerald Rapids",), "hyperdisk",
        custom=Custom(range(2, 81, 2), 2, 8),
    ),
    Family("n4a", _usual(_C4A[:-1]), None, disks="hyperdisk", custom=Custom(range(1, 65), 2, 8), arm=True),
    Family(
        "t2d", (Series("standard", 4, (1, 2, 4, 8, 16, 32, 48, 60)),), Price(0.042246, 0, spot=0.3731), ("AMD Milan",),
    ),
    Family(
        "c2", (Series("standard", 4, (4, 8, 16, 30, 60)),), Price(0.052202, 0, spot=0.4774), ("Intel Cascade Lake",),
        local_ssds={4: (1, 2, 4, 8), 16: (2, 4, 8), 30: (4, 8), 60: (8,)},
    ),
    Family(
        "c2d", _usual((2, 4, 8, 16, 32, 56, 112)), Price(0.029563, 0.003959, spot=0.3359), ("AMD Milan",),
        local_ssds={2: (1, 2, 4, 8), 32: (2, 4, 8), 56: (4, 8), 112: (8,)},
    ),
    Family(
        "c3",
        (
            Series("highcpu", 2, _C3),
            Series("standard", 4, _C3, lssd={4: 1, 8: 2, 22: 4, 44: 8, 88: 16, 176: 32}),
            Series("highmem", 8, _C3),
        ),
        Price(0.03465, 0.003938, spot=0.2450), ("Intel Sapphire Rapids",), "both",
    ),
    Family(
        "c3d",
        (
            Series("highcpu", 59 / 30, _C3D, {4: 8, 8: 16, 16: 32}),
            Series("standard", 4, _C3D, lssd=_C3D_LSSD),
            Series("highmem", 8, _C3D, lssd=_C3D_LSSD),
        ),
        Price(0.029563, 0.003959, spot=0.2229), ("AMD Genoa",), "both",
    ),
    Family(
        "c4",
        (
            Series("highcpu", 2, _C4),
            Series("standard", 3.75, _C4, {2: 7}, _C4_LSSD),
            Series("highmem", 7.75, _C4, {2: 15}, _C4_LSSD),
        ),
        Price(0.03465, 0.003938, spot=0.6), ("Intel Emerald Rapids", "Intel Granite Rapids"), "hyperdisk",
    ),
    Family(
        "c4a",
        (
            Series("highcpu", 2, _C4A),
            Series("standard", 4, _C4A, lssd=_C4A_LSSD),
            Series("highmem", 8, _C4A, lssd=_C4A_LSSD),
        ),
        None, disks="hyperdisk", arm=True,
    ),
    Family(
        "c4d",
        (
            Series("highcpu", 1.875, _C4D, {2: 3, 4: 7}),
            Series("standard", 3.875, _C4D, {2: 7, 4: 15}, _C4D_LSSD),
            Series("highmem", 7.875, _C4D, {2: 15, 4: 31}, _C4D_LSSD),
        ),
        None, ("AMD Turin",), "hyperdisk",
    ),
    Family("h3", (Series("standard", 4, (88,)),), None, ("Intel Sapphire Rapids",), "both", spot=False),
    Family(
        "m1", (Series("ultramem", 961 / 40, (40, 80, 160)), Series("megamem", 1433.6 / 96, (96,))),
        Price(0.0348, 0.0051, spot=0.1751), ("Intel Broadwell", "Intel Skylake"),
    ),
    Family(
        "m2",
        (
            Series("megamem", 5888 / 416, (416,)),
            Series("hypermem", 8832 / 416, (416,)),
            Series("ultramem", 5888 / 208, (208, 416)),
        ),
        Price(0.039356, 0.005774, spot=1), ("Intel Cascade Lake",), spot=False,
    ),
    Family(
        "m3", (Series("ultramem", 30.5, (32, 64, 128)), Series("megamem", 15.25, (64, 128))),
        Price(0.0348, 0.0051, spot=0.5790), ("Intel Ice Lake",), "both", local_ssds={32: (4, 8), 128: (8,)},
    ),
    Family(
        "g2",
        (Series("standard", 4, (4, 8, 12, 16, 32, 24, 48, 96), gpu_type="nvidia-l4", gpus=(1, 1, 1, 1, 1, 2, 4, 8)),),
        Price(0.024988, 0.002927, spot=0.5621, gpu=0.56), ("Intel Cascade Lake",), "both",
        local_ssds={4: (1,), 24: (2,), 32: (1,), 48: (4,), 96: (8,)},
    ),
    Family(
        "g4",
        (
            Series(
                "standard", 3.75, (6, 12, 24, 48, 96, 192, 384), {6: 22},
                gpu_type="nvidia-rtx-pro-6000", gpus=(1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8),
            ),
        ),
        None, ("AMD Turin",), "hyperdisk", local_ssds={48: (4,), 96: (8,), 192: (16,), 384: (32,)},
    ),
    Family(
        "a2",
        (
            _gpu("highgpu", "nvidia-tesla-a100", 12, 85, (1, 2, 4, 8)),
            _gpu("megagpu", "nvidia-tesla-a100", 6, 85, (16,)),
            _gpu("ultragpu", "nvidia-a100-80gb", 12, 170, (1, 2, 4, 8), Price(0, 0, spot=0.3157, gpu=5.0688)),
        ),
        Price(0.031611, 0.004237, spot=0.5249, gpu=2.9339), ("Intel Cascade Lake",),
        local_ssds={12: (1, 2, 4, 8), 24: (2, 4, 8), 48: (4, 8), 96: (8,)},
    ),
    Family(
        "a3",
        (
            _gpu("highgpu", "nvidia-h100-80gb", 26, 234, (1, 2, 4, 8), H100),
            _gpu("edgegpu", "nvidia-h100-80gb", 26, 234, (8,)),
            _gpu("megagpu", "nvidia-h100-mega-80gb", 26, 234, (8,)),
            _gpu("ultragpu", "nvidia-h200-141gb", 28, 369, (8,)),
        ),
        None, ("Intel Sapphire Rapids",), "both",
        local_ssds={26: (2,), 52: (4,), 104: (8,), 208: (16,), 224: (32,)},
    ),
    Family(
        "a4", (_gpu("highgpu", "nvidia-b200", 28, 496, (8,)),), None, ("Intel Emerald Rapids",), "hyperdisk",
        local_ssds={224: (32,)},
    ),
)
# fmt: on

PLATFORM_MOST_CPUS = {("n2", "Intel Cascade Lake"): 80}
"""A family's larger types run only on its newer platform."""

DEFAULT_GPUS = ("nvidia-l4", "nvidia-tesla-t4")
"""For a count with no model, in order of preference."""

GPU_MEMORY_GIB = {
    "nvidia-tesla-p4": 8,
    "nvidia-tesla-t4": 16,
    "nvidia-tesla-p100": 16,
    "nvidia-tesla-v100": 16,
    "nvidia-l4": 24,
    "nvidia-tesla-a100": 40,
    "nvidia-a100-80gb": 80,
    "nvidia-h100-80gb": 80,
    "nvidia-h100-mega-80gb": 80,
    "nvidia-rtx-pro-6000": 96,
    "nvidia-h200-141gb": 141,
    "nvidia-b200": 180,
}

NOT_ON_DEMAND_UP_TO = {"nvidia-h100-80gb": 4, "nvidia-h200-141gb": 8, "nvidia-b200": 8}
"""A VM with this many of these GPUs, or fewer, is sold only as Spot, as flex-start or in a reservation."""

WITHOUT_LOCAL_SSD = {f"{name}-nolssd": name for name in ("a3-edgegpu-8g", "a3-ultragpu-8g")}
"""Each is otherwise like the type that it is named after."""

OTHER_ARM_FAMILIES = frozenset({"t2a", "a4x"})
"""Not in the catalogue, but a job that names one must not move to x86."""

SHARED_CORE = {
    "e2-micro": (2, 0.25, 1),
    "e2-small": (2, 0.5, 2),
    "e2-medium": (2, 1, 4),
    "f1-micro": (1, 0.2, 0.6),
    "g1-small": (1, 0.5, 1.7),
}
"""The vCPUs that each shows, those that are billed, and the GiB."""

ATTACHED_GPUS = {
    "nvidia-tesla-t4": AttachedGpu(0.35, 0.11, {1: (48, 312), 2: (48, 312), 4: (96, 624)}),
    "nvidia-tesla-p4": AttachedGpu(0.60, 0.216, {1: (24, 156), 2: (48, 312), 4: (96, 624)}),
    "nvidia-tesla-p100": AttachedGpu(1.46, 0.43, {1: (16, 104), 2: (32, 208), 4: (64, 208)}),
    "nvidia-tesla-v100": AttachedGpu(2.48, 0.74, {1: (12, 78), 2: (24, 156), 4: (48, 312), 8: (96, 624)}),
}
