"""Which disk a path of a task lies on."""

import re
from typing import NamedTuple

from rebatch.core.job.fields import JobJson, get_path, instance_policy, runnables_of, task_spec_of
from rebatch.core.job.view import Job

_BIND_OPTION = re.compile(r"(?:^|\s)(?:-v|--volume)[ =]['\"]?([^\s'\"]+)")


class Volume(NamedTuple):
    mount_path: str
    device: str
    """Empty for a bucket or an NFS share."""
    outlives_job: bool
    """An NFS share or an existing disk, which no retry can enlarge."""


def volumes_of(job: Job) -> list[Volume]:
    existing = {disk.get("deviceName") for disk in instance_policy(job.json).get("disks", ()) if "existingDisk" in disk}
    return [
        Volume(
            each.get("mountPath", ""),
            each.get("deviceName", ""),
            "nfs" in each or each.get("deviceName", "") in existing,
        )
        for each in task_spec_of(job.json).get("volumes") or ()
    ]


def disk_names(job: Job) -> dict[str, str]:
    """The device name of each disk that the job mounts, by its mount point."""
    return {volume.mount_path.rstrip("/"): volume.device for volume in volumes_of(job) if volume.device}


def url_of(job: Job, path: str) -> str:
    """The object that a path on the VM stands for. Empty unless it lies in a mounted bucket."""
    for volume in task_spec_of(job.json).get("volumes") or ():
        remote, mount_path = get_path(volume, "gcs").get("remotePath"), volume.get("mountPath", "")
        if remote and is_within(path, mount_path):
            return f"gs://{remote.rstrip('/')}{path.removeprefix(mount_path.rstrip('/'))}"
    return ""


def volume_holding(job: Job, path: str) -> Volume | None:
    """`path` is as the task's program sees it. None for the boot disk."""
    path = _on_host(path, job.json)
    holding = (volume for volume in volumes_of(job) if is_within(path, volume.mount_path))
    return max(holding, key=lambda volume: len(volume.mount_path), default=None)


def _on_host(path: str, job: JobJson) -> str:
    """Where on the VM a path in a container is."""
    runnables = [each for each in runnables_of(job) if "barrier" not in each]
    containers = [each["container"] for each in runnables if "container" in each]
    binds = [
        bind.split(":")
        for container in containers
        for bind in (*container.get("volumes", ()), *_BIND_OPTION.findall(container.get("options", "")))
    ]
    if holding := [bind for bind in binds if len(bind) > 1 and is_within(path, bind[1])]:
        host, inside, *_ = max(holding, key=lambda bind: len(bind[1]))
        return str(host.rstrip("/") + path.removeprefix(inside.rstrip("/")))
    # A container that lists volumes of its own does not see the task's.
    sealed = runnables and all(each.get("container", {}).get("volumes") for each in runnables)
    return "/" if sealed else path


def is_within(path: str, folder: str) -> bool:
    return bool(folder) and f"{path}/".startswith(folder.rstrip("/") + "/")
