"""Adds the probe to a job. Everything else reads runnables through `runnables_of`, which leaves the probe out."""

from rebatch.core.build.shell.probe_script import REPORTER, WATCHER
from rebatch.core.job.fields import (
    MAX_JOB_BYTES,
    JobJson,
    bytes_of,
    ensure_path,
    get_path,
    instance_of,
    runnables_of,
    task_spec_of,
)
from rebatch.core.job.shapes import shape_of
from rebatch.core.job.view import Job

_MAX_RUNNABLES = 100
_ROOM_BYTES = 100_000
"""The probe never takes room that a retry's list of indices may need."""
_CONTAINER_OS = "batch-cos"


def why_no_probe(job: JobJson) -> str:
    """Why the job cannot be measured; empty if it can."""
    if not Job(job).logs_to_cloud:
        return "its logs do not go to Cloud Logging"
    if len(runnables_of(job)) + 2 > _MAX_RUNNABLES:
        return f"it has nearly {_MAX_RUNNABLES} runnables"
    if _only_containers(job) and (reason := _why_no_script(job)):
        return reason
    return "it is near Batch's 1 MB limit" if bytes_of(job) > MAX_JOB_BYTES - _ROOM_BYTES else ""


def place_probe(job: JobJson, *, measure: bool) -> list[str]:
    """Puts the probe around the job's runnables, in place. Call it once the job has its shape.

    A job that has the probe keeps it even without `measure`, unless it can no longer take it.
    """
    own = runnables_of(job)
    if had_probe := Job(job).has_probe:
        task_spec_of(job)["runnables"] = own
    if not (measure or had_probe) or why_no_probe(job):
        return []
    if _only_containers(job) and not instance_of(job).get("instanceTemplate"):
        # Batch chooses Container-Optimized OS only for a job with no script, and the probe must not change that.
        ensure_path(job, "allocationPolicy", "instances", "policy", "bootDisk").setdefault("image", _CONTAINER_OS)
    watcher = {"script": {"text": WATCHER}, "background": True, "ignoreExitStatus": True}
    reporter = {"script": {"text": REPORTER}, "alwaysRun": True, "ignoreExitStatus": True}
    task_spec_of(job)["runnables"] = [watcher, *own, reporter]
    return [] if had_probe else ["a probe added, to measure what each task uses"]


def _only_containers(job: JobJson) -> bool:
    return not any(runnable.get("script") for runnable in runnables_of(job))


def _why_no_script(job: JobJson) -> str:
    """Batch needs the internet to install GPU drivers for a job that has both containers and scripts."""
    instance = instance_of(job)
    if not (instance.get("installGpuDrivers") or shape_of(job).gpus):
        return ""
    risk = "the probe's scripts would keep Batch from installing GPU drivers without the internet"
    if instance.get("instanceTemplate"):  # whose network overrides the job's
        return f"{risk}, and its instance template may give the VMs no external address"
    interfaces = get_path(job, "allocationPolicy", "network").get("networkInterfaces") or ()
    private = any(interface.get("noExternalIpAddress") for interface in interfaces)
    return f"{risk}, and its VMs have no external address" if private else ""
