"""What may differ between the attempts of a run (`Shape`), and what may not (`Traits`).

Both are kept in the ledger, so they hold no variables or commands, and field names are part of its format.
"""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from rebatch.core.model.use import BOOT_DISK

SPOT_MODELS = frozenset({"SPOT", "PREEMPTIBLE"})
ON_DEMAND_MODELS = frozenset({"STANDARD", "RESERVATION_BOUND"})
DEFAULT_REQUEST = 2_000
"""What Batch assumes for cpuMilli, and for memoryMib, when a job leaves them out."""


def most_days(provisioning: str | None) -> int:
    """How long Batch lets a job run."""
    return 7 if provisioning == "FLEX_START" else 14


class Disk(Struct, frozen=True, omit_defaults=True):
    """A disk that is made for each VM, other than the boot disk."""

    name: str
    type: str
    size_gb: int


class Asked(Struct, frozen=True):
    """The size that a job would have had, if rebatch had not learned another for it."""

    machine_type: str
    cpu_milli: int
    memory_mib: int
    tasks_per_vm: int
    boot_disk_gb: int
    boot_disk_type: str
    disks: tuple[Disk, ...]


class Shape(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The resources and the place of one attempt."""

    machine_type: str = ""
    """Empty while it is left to Batch, or to an instance template."""
    cpu_milli: int
    memory_mib: int
    """With `cpu_milli`, what one task asks for."""
    tasks_per_vm: int = 1
    ranks_share_vms: bool = False
    """A gang asked for its `tasks_per_vm`, so a cheaper machine is no reason to part them."""
    boot_disk_gb: int = 30
    boot_disk_type: str = ""
    disks: tuple[Disk, ...] = ()
    gpus: int = 0
    gpu_type: str = ""
    outgrown_gpu_gib: int = 0
    """The task ran out of memory on a GPU of this size, so no move may take it to one as small."""
    min_cpu_platform: str = ""
    time_limit_s: int = 0
    """The task's maxRunDuration; 0 for none."""
    timeouts_s: tuple[int, ...] = ()
    """Each runnable's timeout; 0 for none."""
    provisioning: str = "STANDARD"
    left_spot: bool = False
    """It is on demand by rebatch's own choice, and so only while `limits.on_demand_usd_per_hour` allows."""
    reservation: str = ""
    template: str = ""
    flexibility: Literal["", "kept", "dropped"] = ""
    """What becomes of the job's instanceFlexibilityPolicy; empty if it is not known to have one."""
    rejected: tuple[str, ...] = ()
    """The pools (see `pool_of`) whose machines Batch rejected at this site. They are not picked again."""
    region: str
    zones: tuple[str, ...] = ()
    network: str = ""
    subnetwork: str = ""
    site: str = ""
    image_version: str = ""
    """A tag or digest that a replay put in place of the image's own."""
    image_digests: tuple[tuple[str, str], ...] | None = None
    """After a replay, each tag with the digest that was found for it; empty until they are read."""
    asked: Asked | None = None

    def as_asked(self) -> "Shape":
        return replace(self, asked=None, **asdict(self.asked)) if self.asked else self

    @property
    def spot(self) -> bool:
        return self.provisioning in SPOT_MODELS

    def disk_gb(self, name: str) -> int:
        """The size of BOOT_DISK, or of the disk with this device name. 0 if the job does not set it."""
        return self.boot_disk_gb if name == BOOT_DISK else next((d.size_gb for d in self.disks if d.name == name), 0)

    def time_s(self, runnable: int | None) -> int:
        """The time limit of the runnable at this position, or with None of the task. 0 for none."""
        return self.time_limit_s if runnable is None else dict(enumerate(self.timeouts_s)).get(runnable, 0)

    def placed_like(self, other: "Shape") -> "Shape":
        """These resources, where the other shape runs and on its terms."""
        placed = replace(self, site=other.site, region=other.region, zones=other.zones, provisioning=other.provisioning)
        return replace(placed, network=other.network, subnetwork=other.subnetwork, left_spot=other.left_spot)

    @property
    def on_demand(self) -> bool:
        """Its VMs are paid for at the on-demand price, and are not those of a reservation."""
        return self.provisioning in ON_DEMAND_MODELS and not self.reservation


class RetryRequest(Struct, frozen=True, omit_defaults=True):
    """What a job's maxRetryCount and lifecyclePolicies ask for."""

    count: int = 0
    only: tuple[int, ...] | None = None
    never: tuple[int, ...] = ()

    def covers(self, exit_code: int | None) -> bool:
        if not self.count or not exit_code:
            return False
        return exit_code not in self.never and (self.only is None or exit_code in self.only)


class Traits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What reconciling needs to know of the user's job."""

    task_count: int = 1
    parallelism: int = 1
    gang: bool = False
    in_order: bool = False
    service_account: str = ""
    why_pinned: str = ""
    """Why the job cannot leave its region and zones (an existing disk, a reservation, a template), if it cannot."""
    why_indivisible: str = ""
    """Why some of its tasks cannot be rerun without the rest, with the one-line fix, if they cannot."""
    why_not_copied: str = ""
    """Why no job that rebatch creates could do its work, with the fix, if none could."""
    why_starts_only_once: str = field(default="", name="why_not_rerun")
    """Why a task that has started cannot start again, if it cannot: its engine's work directory would not be clean."""
    may_lack_shell: bool = False
    """Nothing shows that its images can be wrapped, so a retry of some of its tasks may prove impossible."""
    tasks_per_retry: int = 10_000
    """How many tasks one partial retry can hold within Batch's limits."""
    retry_request: RetryRequest = RetryRequest()
    retries_natively: bool = False
    """Batch itself serves `retry_request` in attempt 1."""
    picked_by_submit: tuple[str, ...] = ()
    """The machine type and the GPU model of attempt 1, as far as `submit` chose them and not the user."""
    image_count: int = 0
    """How many different container images it runs."""
    has_sheet: bool = False
    """Older ledger formats tell only of a sheet that has names."""
    has_task_names: bool = False
    """A sample sheet names its tasks. The names are stored apart from the run."""

    @property
    def all_or_nothing(self) -> bool:
        """Whether the job itself shows that it cannot be divided. `Run.all_or_nothing` adds what its images show."""
        return self.gang or bool(self.why_indivisible)

    @property
    def may_strand_tasks(self) -> bool:
        """Whether one task's end may leave the others with no way to run again. A gang's tasks all end together."""
        return bool(self.why_indivisible) or self.may_lack_shell
