"""How much of Compute Engine's quotas a job takes."""

import re

from rebatch.core.job.fields import get_path, instance_policy, number, task_spec_of
from rebatch.core.job.shapes import accelerators_of
from rebatch.core.job.view import Job

_VCPUS = re.compile(r"(?:standard|highcpu|[a-z]{4,5}mem|custom)-([0-9]{1,4})\b")
_DISK_QUOTAS = {"SSD_TOTAL_GB": ("pd-ssd", "pd-balanced"), "DISKS_TOTAL_GB": ("pd-standard",)}


def one_vm_wants(job: Job, quota: str) -> float:
    """The least that one VM takes of a quota; 0 where the job does not tell."""
    policy = instance_policy(job.json)
    if "CPUS" in quota:
        request = get_path(task_spec_of(job.json), "computeResource")
        named = _VCPUS.search(policy.get("machineType", ""))
        return int(named[1]) if named else number(request, "cpuMilli") / 1000
    if "GPUS" in quota:
        return sum(count for _, count in accelerators_of(job.json))
    disks = [policy.get("bootDisk", {}), *(disk.get("newDisk", {}) for disk in policy.get("disks", ()))]
    return sum(int(disk.get("sizeGb", 0)) for disk in disks if disk.get("type") in _DISK_QUOTAS.get(quota, ()))
