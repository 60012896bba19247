"""Reads a job's spec: its shape, its traits, and the spec itself without what Batch filled in."""

import json
import math
from copy import deepcopy
from itertools import accumulate

import msgspec
from msgspec.structs import replace

from rebatch.core.batch import identity, nextflow, rows, wrapper
from rebatch.core.batch.fields import (
    Part,
    get_path,
    instance_of,
    instance_policy,
    is_gang,
    number,
    put,
    runnables_of,
    shared_variables,
    task_count_of,
)
from rebatch.core.batch.images import lacks_entrypoints
from rebatch.core.batch.ownership import is_batch_label
from rebatch.core.batch.pins import images_of
from rebatch.core.batch.status import Job, group_of, name_of, seconds_of, task_spec_of
from rebatch.core.batch.v1alpha import flexible_machine_types
from rebatch.core.machines.machine_types import machine, memory_share_mib, size_of
from rebatch.core.model.indices import every
from rebatch.core.model.shape import DEFAULT_REQUEST, Asked, Disk, RetryRequest, Shape, Traits

RETRIES = "REBATCH_RETRIES"
PICKED = "REBATCH_PICKED"
"""The variable in which `submit` lists the machine type, and any GPU model, that it chose for a job."""
REJECTED = "REBATCH_REJECTED"
"""The variable in which it lists the pools of machines that CreateJob rejected first, so that retries avoid them."""
ASKED = "REBATCH_ASKED"
"""The variable that holds the size which a job asked for, if `submit` gave it a learned one."""

MAX_JOB_BYTES = 1_000_000
MAX_PARALLELISM = 5_000
MAX_TASKS_PER_VM = 20
MAX_TASK_ENVIRONMENTS = 200
MAX_NATIVE_RETRIES = 10

_DEFAULT_REGION = "us-central1"
_MAX_INDICES = identity.MOST_LISTED
_ENTRYPOINT_BYTES = 8_000  # for what a retry takes from its images
SPARE_BYTES = 2_000  # for a retry's labels, notifications, machine and variables
_RUNS_AS_ITS_CREATOR = (
    "with runAsNonRoot, a job that rebatch creates would run as another user. "
    "Submit it again yourself, give it a maxRetryCount, or remove runAsNonRoot"
)
_OUTPUT_ONLY = ("name", "uid", "status", "createTime", "updateTime")
_ZONE_LETTERS = {"us-central1": "abcf", "us-east1": "bcd", "europe-west1": "bcd"}  # elsewhere a, b and c


def shape_of(job: Job, *, region: str | None = None) -> Shape:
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


def memory_had_mib(job: Job) -> int:
    """What one task could really use: nothing holds it to its request, so its share of the VM counts if more."""
    return memory_share_mib(replace(shape_of(job), machine_type=machine_used(job)))


def traits_of(job: Job) -> Traits:
    job = clean(job) if wrapper.is_wrapped_whole(job) else job
    count, gang, native = task_count_of(job), is_gang(job), _native_request(job)
    divided = count > 1 and not gang
    fitting = _tasks_that_fit(job) if divided else _MAX_INDICES
    indivisible = wrapper.obstacle(job) if divided else ""
    if not (fitting or indivisible or wrapper.reindexes_itself(job)):
        indivisible = "a list of indices would take the job past Batch's 1 MB limit: move its script or data to a file"
    return Traits(
        task_count=count,
        parallelism=parallelism_of(job),
        gang=gang,
        in_order=_in_order(job),
        service_account=get_path(job, "allocationPolicy", "serviceAccount").get("email") or "",
        why_pinned=_pinned(job),
        why_indivisible=indivisible,
        why_not_copied=why_not_copied(job),
        why_starts_only_once=nextflow.why_not_rerun(job),
        may_lack_shell=divided and wrapper.may_lack_shell(job),
        tasks_per_retry=max(fitting, 1),
        retry_request=native if native.count else _carried_request(job),
        retries_natively=bool(native.count),
        has_task_names=rows.NAME_BY in shared_variables(job),
        picked_by_submit=_picked(job),
        image_count=len(images_of(job)),
    )


def why_not_copied(job: Job) -> str:
    return _RUNS_AS_ITS_CREATOR if group_of(job).get("runAsNonRoot") else ""


def clean(job: Job) -> Job:
    """The job as it could be submitted again. The service account stays, even if Batch chose it."""
    spec = deepcopy({key: value for key, value in job.items() if key not in _OUTPUT_ONLY})
    for owner in (spec, get_path(spec, "allocationPolicy")):
        put(
            owner, "labels", {key: value for key, value in get_path(owner, "labels").items() if not is_batch_label(key)}
        )
    identity.forget(spec)
    group = group_of(spec)
    group.pop("name", None)
    if job.get("uid") and not _in_order(job) and parallelism_of(job) == min(task_count_of(job), MAX_PARALLELISM):
        group.pop("parallelism", None)
    if regions := _locations(job, "regions"):
        locations = [f"zones/{zone}" for zone in _zones(job)] or [f"regions/{region}" for region in regions]
        spec["allocationPolicy"]["location"]["allowedLocations"] = locations
    return spec


def regions_of(job: Job) -> list[str]:
    """The regions that the job's allowed locations lie in."""
    regions = _locations(job, "regions") + [zone.rpartition("-")[0] for zone in _locations(job, "zones")]
    return list(dict.fromkeys(regions))


def bytes_of(value: Part) -> int:
    """Its bytes as JSON, which is never less than as a protobuf, whichever of them Batch's limit counts."""
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))


def _locations(job: Job, kind: str) -> list[str]:
    allowed = get_path(job, "allocationPolicy", "location").get("allowedLocations") or ()
    return [_last_word(location) for location in allowed if location.startswith(f"{kind}/")]


def _zones(job: Job) -> tuple[str, ...]:
    """Batch echoes the region beside the zones that it may use, which restrict only if one is missing."""
    zones = _locations(job, "zones")
    for region in _locations(job, "regions"):
        if all(f"{region}-{letter}" in zones for letter in _ZONE_LETTERS.get(region, "abc")):
            return ()
    return tuple(dict.fromkeys(zones))


def _instance_used(job: Job) -> Part:
    return get_path(job, "status", "taskGroups", "group0", "instances")


def _machine_named(job: Job) -> str:
    return _last_word(next(iter(flexible_machine_types(job)), instance_policy(job).get("machineType")))


def machine_used(job: Job) -> str:
    named, used = _machine_named(job), _last_word(_instance_used(job).get("machineType"))
    return used if used and (not named or flexible_machine_types(job)) else named


def _status_tells_the_machine(job: Job) -> bool:
    """Batch chose the machine from the job's own list, or from the few that come with the job's GPUs."""
    vm = machine(machine_used(job))
    return bool(flexible_machine_types(job) or (vm and vm.gpus and _gpus(job)[1] == vm.gpu_type))


def _request(job: Job) -> tuple[int, int]:
    """cpuMilli and memoryMib. Batch's defaults, which it also echoes, do not outrank a smaller machine of the job's."""
    request, vm = get_path(task_spec_of(job), "computeResource"), size_of(_machine_named(job))
    cpu_milli, memory_mib = (number(request, key) or DEFAULT_REQUEST for key in ("cpuMilli", "memoryMib"))
    if vm and cpu_milli == DEFAULT_REQUEST:
        cpu_milli = min(cpu_milli, vm.cpus * 1000) or cpu_milli
    if vm and memory_mib == DEFAULT_REQUEST:
        memory_mib = min(memory_mib, vm.memory_mib) or memory_mib
    return cpu_milli, memory_mib


def _picked(job: Job) -> tuple[str, ...]:
    """If the job has been given another machine since, then that is a person's choice."""
    picked = tuple(shared_variables(job).get(PICKED, "").split()[:2])
    return picked if picked[:1] == (_machine_named(job),) else ()


def _rejected(job: Job) -> tuple[str, ...]:
    listed = shared_variables(job).get(REJECTED, "")[:200]
    return tuple(listed.split(",")) if listed and _picked(job) else ()


def _asked(job: Job) -> Asked | None:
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


def _reservation(job: Job) -> str:
    name = instance_policy(job).get("reservation") or ""
    return "" if name == "NO_RESERVATION" else _last_word(name)


def _in_order(job: Job) -> bool:
    return group_of(job).get("schedulingPolicy") == "IN_ORDER"


def parallelism_of(job: Job) -> int:
    if _in_order(job):
        return 1
    return min(number(group_of(job), "parallelism") or MAX_PARALLELISM, task_count_of(job))


def _tasks_per_vm(job: Job, cpu_milli: int) -> int:
    vm = size_of(machine_used(job))
    packed = number(_instance_used(job), "taskPack") or number(group_of(job), "taskCountPerNode")
    packed = packed or (vm.cpus * 1000 // cpu_milli if vm else 1)
    return max(1, min(packed, MAX_TASKS_PER_VM, parallelism_of(job) if group_of(job) else packed))


def _boot_disk_gb(job: Job, tasks_per_vm: int) -> int:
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


def _gpus(job: Job) -> tuple[int, str]:
    """Those that the job attaches, or else those that its machine type comes with."""
    attached = [each for each in instance_policy(job).get("accelerators") or () if number(each, "count") > 0]
    if attached:
        return sum(number(each, "count") for each in attached), attached[0].get("type") or ""
    vm = machine(_machine_named(job))
    return (vm.gpus, vm.gpu_type) if vm and vm.gpus else (0, "")


def _provisioning(job: Job) -> str:
    models = (owner.get("provisioningModel") for owner in (instance_policy(job), _instance_used(job)))
    return next((str(model) for model in models if model and model != "PROVISIONING_MODEL_UNSPECIFIED"), "STANDARD")


def _pinned(job: Job) -> str:
    policy = instance_policy(job)
    if instance_of(job).get("instanceTemplate"):
        return "it uses an instance template"
    if any(disk.get("existingDisk") for disk in policy.get("disks") or ()):
        return "it mounts an existing disk"
    if _reservation(job) or _provisioning(job) == "RESERVATION_BOUND":
        return "it uses a reservation"
    return ""


def _native_request(job: Job) -> RetryRequest:
    count, lifecycle = number(task_spec_of(job), "maxRetryCount"), get_path(task_spec_of(job), "lifecyclePolicies")
    codes = tuple(int(code) for code in get_path(lifecycle, "actionCondition").get("exitCodes") or ())
    if lifecycle.get("action") == "RETRY_TASK":
        return RetryRequest(count, only=codes)
    return RetryRequest(count, never=codes if lifecycle.get("action") == "FAIL_TASK" else ())


def _carried_request(job: Job) -> RetryRequest:
    """A variable that `submit` could not have written asks for nothing."""
    try:
        request = msgspec.json.decode(shared_variables(job).get(RETRIES, "{}"), type=RetryRequest)
    except (msgspec.DecodeError, RecursionError):
        return RetryRequest()
    sound = all(abs(code) < 2**31 for code in (*(request.only or ()), *request.never))
    return request if sound and 0 < request.count <= MAX_NATIVE_RETRIES else RetryRequest()


def _tasks_that_fit(job: Job) -> int:
    """How many tasks a partial retry can hold, whichever they are, by the size of a retry of none."""
    empty = clean(job)
    wrapper.narrow(empty, every(0))
    wrapper.add_to_wrappers(empty, identity.RESTORE)
    room = MAX_JOB_BYTES - SPARE_BYTES - bytes_of(empty) - _ENTRYPOINT_BYTES * lacks_entrypoints(job)
    per_index = len(str(max(wrapper.carried_indices(job) or [task_count_of(job) - 1]))) + 1 + identity.BYTES_PER_TASK
    if environments := group_of(job).get("taskEnvironments"):
        largest = sorted((bytes_of(each) + 1 + per_index for each in environments), reverse=True)
        fitting = sum(total <= room for total in accumulate(largest))
        return min(fitting, MAX_TASK_ENVIRONMENTS) if fitting < len(largest) else MAX_TASK_ENVIRONMENTS
    return max(0, min(room // per_index, _MAX_INDICES))


def _seconds(duration: str | None) -> int:
    return math.ceil(seconds_of(duration))


def _last_word(path: str | None) -> str:
    return (path or "").rpartition("/")[2]
