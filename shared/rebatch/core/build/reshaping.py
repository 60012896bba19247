"""Writes a shape into a job, touching only what must change, so that all else stays as its user wrote it."""

import math
import re
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from rebatch.core.engines import engine_of
from rebatch.core.job.fields import (
    JobJson,
    Part,
    containers_of,
    drop_variables,
    ensure_path,
    get_path,
    instance_of,
    instance_policy,
    number,
    put,
    runnables_of,
    set_variables,
    task_spec_of,
)
from rebatch.core.job.images import split_image
from rebatch.core.job.pins import pin, unpin
from rebatch.core.job.shapes import ASKED, regions_of, shape_of
from rebatch.core.job.v1alpha import flexible_machine_types, instance_selections
from rebatch.core.job.view import Job
from rebatch.core.machines.machine_types import machine, size_of
from rebatch.core.machines.regions import sold_in
from rebatch.core.model.shape import DEFAULT_REQUEST, Shape
from rebatch.core.sizing.alternatives import holds, larger_in_family
from rebatch.core.units import MIB

# Quoted text is matched first, and left alone: it is the value of some other option.
# A double quote that is never closed runs to the end, which keeps the search to one pass.
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"?"""
_DOCKER_MEMORY = re.compile(
    _QUOTED + r"|(?<!\S)(?P<flag>--memory(?:-swap)?(?:=|\s+)|-m(?:=|\s*))(?P<quote>['\"]?)"
    r"(?P<amount>[0-9]{1,18}(?:\.[0-9]+)?)(?P<unit>[kKmMgGtT]?)[iI]?[bB]?(?P=quote)(?!\S)"
)
_NEEDS_A_GPU = r"""--gpus(?:=|\s+)|--(?:runtime|device)(?:=|\s+)(?=['"]?(?:/dev/)?nvidia)"""
_DOCKER_GPUS = re.compile(rf"{_QUOTED}|(?P<flag>(?<!\S)(?:{_NEEDS_A_GPU})(?:{_QUOTED}|\S)+\s*)")


def reshape(job: JobJson, old: Shape, new: Shape) -> list[str]:
    """Takes `job`, in place, from the shape that it had to a new one. A template can only be swapped.

    Returns the changes that a comparison of the two shapes does not show.
    """
    _set_time_limits(job, old, new)
    if new.asked:
        set_variables(job, {ASKED: msgspec.json.encode(new.asked).decode()})
    else:
        drop_variables(job, [ASKED])
    if new.zones != old.zones or set(regions_of(job)) - {new.region}:
        locations = [f"zones/{zone}" for zone in new.zones] or [f"regions/{new.region}"]
        ensure_path(job, "allocationPolicy", "location")["allowedLocations"] = locations
    set_images(job, new)
    if old.template:
        _set_template(job, old, new)
        return []
    if flexible := _keep_flexibility(job, old, new):  # the machine is still one of a list, which may mix families
        new = replace(new, boot_disk_type=old.boot_disk_type, min_cpu_platform=old.min_cpu_platform)
    policy = ensure_path(job, "allocationPolicy", "instances", "policy")
    _set_machine(job, policy, old, new, flexible=flexible)
    changes = [*_set_gpus(job, policy, old, new), *_set_request(job, old, new)]
    _set_disks(job, policy, old, new)
    _set_provisioning(policy, old, new)
    _set_network(job, old, new)
    return changes


def set_images(job: JobJson, shape: Shape) -> None:
    """After a replay, the job has the images that the replay found, in place of those that it was pinned to."""
    if shape.image_digests is not None:
        unpin(job)
    if shape.image_version:
        for container in containers_of(job):
            container["imageUri"] = _versioned(container.get("imageUri") or "", shape.image_version)
    pin(job, dict(shape.image_digests or ()))


def install_drivers(job: JobJson) -> list[str]:
    if instance_of(job).get("installGpuDrivers"):
        return []
    instance_of(job)["installGpuDrivers"] = True
    return ["GPU driver install turned on"]


def drop_gpus(job: JobJson) -> list[str]:
    """Removes all that needs a GPU: docker, too, refuses to start a container that names a GPU where there is none.

    A volume of the driver's files can stay, since docker makes an empty folder for it.
    """
    for container in containers_of(job):
        if re.search(_NEEDS_A_GPU, options := container.get("options") or ""):
            put(container, "options", _DOCKER_GPUS.sub(lambda it: "" if it["flag"] else it[0], options).strip())
    had_drivers = instance_of(job).pop("installGpuDrivers", None)
    return (["GPU driver install turned off"] if had_drivers else []) + _drop_accelerators(job)


def drop_declined_gpus(job: JobJson) -> None:
    """For a job that is not being shaped. If its machine comes with GPUs, Batch's refusal is better than their bill."""
    if Job(job).declines_gpus and not shape_of(job).gpus:
        drop_gpus(job)


def _drop_accelerators(job: JobJson) -> list[str]:
    return ["accelerators removed"] if instance_policy(job).pop("accelerators", None) else []


def _set_time_limits(job: JobJson, old: Shape, new: Shape) -> None:
    limits = [(task_spec_of(job), "maxRunDuration", old.time_limit_s, new.time_limit_s)]
    for runnable, was, now in zip(runnables_of(job), old.timeouts_s, new.timeouts_s, strict=False):
        limits.append((runnable, "timeout", was, now))
    for owner, key, was, now in limits:
        if now != was:
            put(owner, key, now and f"{now}s")


def _versioned(uri: str, version: str) -> str:
    version = version.lstrip(":@")
    return split_image(uri)[0] + ("@" if ":" in version and "@" not in version else ":") + version


def _set_template(job: JobJson, old: Shape, new: Shape) -> None:
    if new.template != old.template:
        instance_of(job)["instanceTemplate"] = new.template
        # Otherwise Batch would fill a larger VM with more tasks, and none would gain.
        ensure_path(job, "taskGroups")["taskCountPerNode"] = str(new.tasks_per_vm)
        get_path(job, "allocationPolicy").pop("instanceFlexibilityPolicy", None)
        _set_request(job, old, new)


def _set_machine(job: JobJson, policy: Part, old: Shape, new: Shape, *, flexible: bool) -> None:
    if not flexible:
        put(policy, "machineType", new.machine_type)
    elif policy.get("machineType") and (_has_grown(old, new) or new.region != old.region):
        policy["machineType"] = flexible_machine_types(job)[0]  # the list overrides it, but Batch may still check it
    sized = new.memory_mib > old.memory_mib if flexible else size_of(new.machine_type)
    if sized or new.tasks_per_vm != old.tasks_per_vm:  # Batch would pack by vCPUs alone.
        ensure_path(job, "taskGroups")["taskCountPerNode"] = str(new.tasks_per_vm)
    if new.min_cpu_platform != old.min_cpu_platform:
        put(policy, "minCpuPlatform", new.min_cpu_platform)


def _keep_flexibility(job: JobJson, old: Shape, new: Shape) -> bool:
    """Leaves in the job's instanceFlexibilityPolicy only machine types that suit the new shape. False if none is left.

    That policy overrides machineType. If all its types are too small, each gives way to a larger one of its family.
    """
    if not flexible_machine_types(job):
        return False
    if new.flexibility == "dropped" or (new.gpus, new.gpu_type) != (old.gpus, old.gpu_type):
        _replace_listed(job, lambda name: None)
    elif new.region != old.region:
        _replace_listed(job, lambda name: name if sold_in(name, new.region) else None)
    if _has_grown(old, new):
        if any(holds(name, new) for name in flexible_machine_types(job)):
            _replace_listed(job, lambda name: name if holds(name, new) else None)
        else:
            _replace_listed(job, lambda name: larger_in_family(new, name))
    if not instance_selections(job):
        del job["allocationPolicy"]["instanceFlexibilityPolicy"]
    return bool(instance_selections(job))


def _replace_listed(job: JobJson, replacement: Callable[[str], str | None]) -> None:
    """Drops the types that have no replacement or would be listed twice, and the selections that become empty."""
    selections, seen = instance_selections(job), set[str | None]([None])
    for key in sorted(selections, key=lambda key: number(selections[key], "rank")):
        names = dict.fromkeys(map(replacement, selections[key].get("machineTypes") or ()))
        selections[key]["machineTypes"] = [name for name in names if name not in seen]
        seen.update(names)
        if not selections[key]["machineTypes"]:
            del selections[key]


def _has_grown(old: Shape, new: Shape) -> bool:
    return new.memory_mib > old.memory_mib or new.cpu_milli > old.cpu_milli


def _set_request(job: JobJson, old: Shape, new: Shape) -> list[str]:
    request, changes = get_path(task_spec_of(job), "computeResource"), []
    for key, was, now in (("cpuMilli", old.cpu_milli, new.cpu_milli), ("memoryMib", old.memory_mib, new.memory_mib)):
        written = number(request, key) or DEFAULT_REQUEST
        if now < written == DEFAULT_REQUEST:
            changes.append(f"{key} {DEFAULT_REQUEST} → {now}, which is all that the job's machine has")
        if now != was or now < written:
            ensure_path(job, "taskGroups", "taskSpec", "computeResource")[key] = str(now)
    if new.memory_mib != old.memory_mib:
        engine_of(Job(job)).scale_memory(job, new.memory_mib / old.memory_mib)
    if old.asked and old.asked.memory_mib > old.memory_mib:  # shrinking left Docker's limits as they were written
        old = old.as_asked()
    if new.memory_mib > old.memory_mib:
        for container in containers_of(job):
            if options := container.get("options"):
                container["options"] = _DOCKER_MEMORY.sub(lambda it: _grown(it, old, new), options)
    return changes


def _grown(option: re.Match[str], old: Shape, new: Shape) -> str:
    if not option["flag"] or not float(option["amount"]):  # 0 means no limit
        return option[0]
    mib = float(option["amount"]) * 1024 ** " kmgt".index(option["unit"].lower() or " ") / MIB
    return f"{option['flag']}{math.ceil(mib * new.memory_mib / old.memory_mib)}m"


def _set_disks(job: JobJson, policy: Part, old: Shape, new: Shape) -> None:
    # A default boot disk depends on the tasks per VM, so it can shrink though the shape's does not.
    if new.boot_disk_gb != old.boot_disk_gb or shape_of(job).boot_disk_gb < new.boot_disk_gb:
        ensure_path(policy, "bootDisk")["sizeGb"] = str(new.boot_disk_gb)
    if new.boot_disk_type != old.boot_disk_type:
        put(ensure_path(policy, "bootDisk"), "type", new.boot_disk_type)
    attached = [disk for disk in policy.get("disks") or () if "newDisk" in disk]
    for disk, was, now in zip(attached, old.disks, new.disks, strict=False):
        if now.size_gb != was.size_gb:
            ensure_path(disk, "newDisk")["sizeGb"] = str(now.size_gb)
        if now.type != was.type:
            ensure_path(disk, "newDisk")["type"] = now.type


def _set_gpus(job: JobJson, policy: Part, old: Shape, new: Shape) -> list[str]:
    listed = policy.get("accelerators") or []
    if not new.gpus:
        return drop_gpus(job) if old.gpus or listed else []
    changes = [] if old.gpus else install_drivers(job)
    vm = machine(new.machine_type)
    kept: Part = next((each for each in listed if each.get("type") == new.gpu_type), {})  # for its driverVersion
    if vm and vm.gpus and not kept:  # They come with the machine.
        return changes + _drop_accelerators(job)
    policy["accelerators"] = [kept | {"type": new.gpu_type, "count": str(new.gpus)}]
    return changes


def _set_provisioning(policy: Part, old: Shape, new: Shape) -> None:
    if new.provisioning != old.provisioning:
        policy["provisioningModel"] = new.provisioning
        if new.provisioning == "FLEX_START":
            policy["reservation"] = "NO_RESERVATION"
    # A reservation holds one kind of VM, and never a Spot one: a job that named it for another would wait in vain.
    other_vm = new.gpus != old.gpus or (old.machine_type and new.machine_type != old.machine_type)
    if (new.spot or other_vm) and policy.get("reservation") != "NO_RESERVATION":
        policy.pop("reservation", None)
        if new.provisioning == "RESERVATION_BOUND":
            policy["provisioningModel"] = "STANDARD"


def _set_network(job: JobJson, old: Shape, new: Shape) -> None:
    if (new.network, new.subnetwork) == (old.network, old.subnetwork):
        return
    network = ensure_path(job, "allocationPolicy", "network")
    first, *others = network.get("networkInterfaces") or [{}]
    put(first, "network", new.network)
    put(first, "subnetwork", new.subnetwork)
    network["networkInterfaces"] = [first, *others]
    if not (first or others):
        del job["allocationPolicy"]["network"]
