"""Reads a job's shape: its machine, resources, time limits and place."""

import math

import msgspec

from rebatch.core.job.fields import (
    JobJson,
    Part,
    get_path,
    group_of,
    instance_of,
    instance_policy,
    is_gang,
    number,
    parallelism_of,
    runnables_of,
    seconds_of,
    shared_variables,
    task_spec_of,
)
from rebatch.core.job.names import name_of
from rebatch.core.job.v1alpha import flexible_machine_types
from rebatch.core.machines.machine_types import machine, size_of
from rebatch.core.model.shape import DEFAULT_REQUEST, Asked, Disk, Shape

PICKED = "REBATCH_PICKED"
"""The variable in which `submit` lists the machine type, and any GPU model, that it chose for a job."""
REJECTED = "REBATCH_REJECTED"
"""The variable in which it lists the pools of machines that CreateJob rejected first, so that retries avoid them."""
ASKED = "REBATCH_ASKED"
"""The variable that holds the size which a job asked for, if `submit` gave it a learned one."""

MAX_TASKS_PER_VM = 20
NO_GPU = "none"
"""An accelerator's type that stands for a count of 0, which some engines refuse to send."""

_DEFAULT_REGION = "us-central1"
_ZONE_LETTERS = {"us-central1": "abcf", "us-east1": "bcd", "europe-west1": "bcd"}  # elsewhere a, b and c


def shape_of(job: JobJson, *, region: str | None = None) -> Shape:
    """What the job asked for, completed by what its status says that it got, or else by Batch's defaults."""
    policy, task_spec = instance_policy(job), task_spec_of(job)
    network = get_path(job, "allocationPolicy", "network", "networkInterfaces")
    cpu_milli, memory_mib = _request(job)
    tasks_per_vm = _tasks_per_vm(job, cpu_milli)
    gpus, gpu_type = _gpus(job)
    name = name_of(job.get("name") or "")
    return Shape(
        machine_type=machine_used(job) if _status_tells_the_machine(job) else _machine_named(job),
        cpu_milli=cpu_milli,
        memory_mib=memory_mib,
        tasks_per_vm=tasks_per_vm,
        ranks_share_vms=is_gang(job) and number(group_of(job), "taskCountPerNode") > 1,
        boot_disk_gb=_boot_disk_gb(job, tasks_per_vm),
        boot_disk_type=get_path(policy, "bootDisk").get("type") or "",
        disks=tuple(_disk(disk) for disk in policy.get("disks") or () if "newDisk" in disk),
        gpus=gpus,
        gpu_type=gpu_type,
        min_cpu_platform=policy.get("minCpuPlatform") or "",
        time_limit_s=_seconds(task_spec.get("maxRunDuration")),
        timeouts_s=tuple(_seconds(runnable.get("timeout")) for runnable in runnables_of(job)),
        provisioning=_provisioning(job),
        reservation=_reservation(job),
        flexibility="kept" if flexible_machine_types(job) else "",
        rejected=_rejected(job),
        template=instance_of(job).get("instanceTemplate") or "",
        region=name.region if name else region or next(iter(regions_of(job)), _DEFAULT_REGION),
        zones=_zones(job),
        network=network.get("network") or "",
        subnetwork=network.get("subnetwork") or "",
        asked=_asked(job),
    )


def locations_asked(job: JobJson) -> list[str]:
    """Its allowed locations, without the region or the zones that Batch has echoed. Empty if it has echoed none."""
    regions = _locations(job, "regions")
    return ([f"zones/{zone}" for zone in _zones(job)] or [f"regions/{name}" for name in regions]) if regions else []


def regions_of(job: JobJson) -> list[str]:
    """The regions that the job's allowed locations lie in."""
    regions = _locations(job, "regions") + [zone.rpartition("-")[0] for zone in _locations(job, "zones")]
    return list(dict.fromkeys(regions))


def _locations(job: JobJson, kind: str) -> list[str]:
    allowed = get_path(job, "allocationPolicy", "location").get("allowedLocations") or ()
    return [_last_word(location) for location in allowed if location.startswith(f"{kind}/")]


def _zones(job: JobJson) -> tuple[str, ...]:
    """Batch echoes the region beside the zones that it may use, which restrict only if one is missing."""
    zones = _locations(job, "zones")
    for region in _locations(job, "regions"):
        if all(f"{region}-{letter}" in zones for letter in _ZONE_LETTERS.get(region, "abc")):
            return ()
    return tuple(dict.fromkeys(zones))


def _instance_used(job: JobJson) -> Part:
    return get_path(job, "status", "taskGroups", "group0", "instances")


def _machine_named(job: JobJson) -> str:
    return _last_word(next(iter(flexible_machine_types(job)), instance_policy(job).get("machineType")))


def machine_used(job: JobJson) -> str:
    named, used = _machine_named(job), _last_word(_instance_used(job).get("machineType"))
    return used if used and (not named or flexible_machine_types(job)) else named


def _status_tells_the_machine(job: JobJson) -> bool:
    """Batch chose the machine from the job's own list, or from the few that come with the job's GPUs."""
    vm = machine(machine_used(job))
    return bool(flexible_machine_types(job) or (vm and vm.gpus and _gpus(job)[1] == vm.gpu_type))


def _request(job: JobJson) -> tuple[int, int]:
    """cpuMilli and memoryMib. Batch's defaults, which it also echoes, do not outrank a smaller machine of the job's."""
    request, vm = get_path(task_spec_of(job), "computeResource"), size_of(_machine_named(job))
    cpu_milli, memory_mib = (number(request, key) or DEFAULT_REQUEST for key in ("cpuMilli", "memoryMib"))
    if vm and cpu_milli == DEFAULT_REQUEST:
        cpu_milli = min(cpu_milli, vm.cpus * 1000) or cpu_milli
    if vm and memory_mib == DEFAULT_REQUEST:
        memory_mib = min(memory_mib, vm.memory_mib) or memory_mib
    return cpu_milli, memory_mib


def picked_in(job: JobJson) -> tuple[str, ...]:
    """The machine type, and any GPU model, that `submit` chose.

    If the job has been given another machine since, then that is a person's choice.
    """
    picked = tuple(shared_variables(job).get(PICKED, "").split()[:2])
    return picked if picked[:1] == (_machine_named(job),) else ()


def _rejected(job: JobJson) -> tuple[str, ...]:
    listed = shared_variables(job).get(REJECTED, "")[:200]
    return tuple(listed.split(",")) if listed and picked_in(job) else ()


def _asked(job: JobJson) -> Asked | None:
    """A variable that `submit` could not have written says nothing."""
    try:
        asked = msgspec.json.decode(shared_variables(job).get(ASKED, "null"), type=Asked | None)
    except (msgspec.DecodeError, RecursionError):
        return None
    if not isinstance(asked, Asked) or len(asked.machine_type) > 100 or len(asked.disks) > 100:
        return None
    sizes = (asked.cpu_milli, asked.memory_mib, asked.tasks_per_vm, asked.boot_disk_gb)
    sound = all(0 < size < 2**31 for size in sizes) and all(0 <= disk.size_gb < 2**31 for disk in asked.disks)
    return asked if sound else None


def _reservation(job: JobJson) -> str:
    name = instance_policy(job).get("reservation") or ""
    return "" if name == "NO_RESERVATION" else _last_word(name)


def _tasks_per_vm(job: JobJson, cpu_milli: int) -> int:
    vm = size_of(machine_used(job))
    packed = number(_instance_used(job), "taskPack") or number(group_of(job), "taskCountPerNode")
    packed = packed or (vm.cpus * 1000 // cpu_milli if vm else 1)
    return max(1, min(packed, MAX_TASKS_PER_VM, parallelism_of(job) if group_of(job) else packed))


def _boot_disk_gb(job: JobJson, tasks_per_vm: int) -> int:
    extra_mib = number(get_path(task_spec_of(job), "computeResource"), "bootDiskMib") * tasks_per_vm
    return (
        number(get_path(_instance_used(job), "bootDisk"), "sizeGb")
        or number(get_path(instance_of(job), "policy", "bootDisk"), "sizeGb")
        or max(30, 10 + math.ceil(extra_mib / 1024))
    )


def _disk(disk: Part) -> Disk:
    new = get_path(disk, "newDisk")
    kind, size_gb = new.get("type") or "pd-standard", number(new, "sizeGb")
    if kind == "local-ssd":
        size_gb = max(1, math.ceil(size_gb / 375)) * 375
    return Disk(disk.get("deviceName") or "", kind, size_gb)


def accelerators_of(job: JobJson) -> list[tuple[str, int]]:
    """Each model with its count. Either may be missing, and both are for the type `none`."""
    listed = (
        (each.get("type") or "", number(each, "count")) for each in instance_policy(job).get("accelerators") or ()
    )
    return [("", 0) if model.lower() == NO_GPU else (model, count) for model, count in listed]


def _gpus(job: JobJson) -> tuple[int, str]:
    """Those that the job attaches, or else those that its machine type comes with."""
    if attached := [(model, count) for model, count in accelerators_of(job) if count > 0]:
        return sum(count for _, count in attached), attached[0][0]
    vm = machine(_machine_named(job))
    return (vm.gpus, vm.gpu_type) if vm and vm.gpus else (0, "")


def _provisioning(job: JobJson) -> str:
    models = (owner.get("provisioningModel") for owner in (instance_policy(job), _instance_used(job)))
    return next((str(model) for model in models if model and model != "PROVISIONING_MODEL_UNSPECIFIED"), "STANDARD")


def why_pinned(job: JobJson) -> str:
    """Why the job cannot leave its region and zones. Empty if it can."""
    policy = instance_policy(job)
    if instance_of(job).get("instanceTemplate"):
        return "it uses an instance template"
    if any(disk.get("existingDisk") for disk in policy.get("disks") or ()):
        return "it mounts an existing disk"
    if _reservation(job) or _provisioning(job) == "RESERVATION_BOUND":
        return "it uses a reservation"
    return ""


def _seconds(duration: str | None) -> int:
    return math.ceil(seconds_of(duration))


def _last_word(path: str | None) -> str:
    return (path or "").rpartition("/")[2]
