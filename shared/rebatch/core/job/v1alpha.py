"""The fields of a job that only Batch's v1alpha API has: above all, the other jobs that it waits for."""

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy

from rebatch.core.job.fields import JobJson, Part, drop_variables, get_path, set_variables, shared_variables

WAITS_FOR = "REBATCH_WAITS_FOR"
"""The variable in which `submit` repeats a job's dependencies, as ID=STATE, so that v1 shows them too."""

MAX_PREREQUISITES = 4

FIELDS = (
    "dependencies",
    "notification",
    "schedulingPolicy",
    "allocationPolicy.instance",
    "allocationPolicy.instanceFlexibilityPolicy",
    "allocationPolicy.instanceTemplates",
    "allocationPolicy.instances.policy.allowedMachineTypes",
    "allocationPolicy.location.deniedLocations",
    "allocationPolicy.provisioningModels",
    "allocationPolicy.serviceAccountEmail",
    "taskGroups.allocationPolicy",
    "taskGroups.labels",
    "taskGroups.serviceAccount",
    "taskGroups.taskSpec.computeResource.gpuCount",
    "taskGroups.taskSpec.volumes.pd",
)


def prerequisites_of(job: JobJson, *, through_v1: bool = False) -> dict[str, str]:
    """The id of each job that this one waits for, with the state that it must reach: SUCCEEDED, FAILED or FINISHED."""
    if through_v1:
        return dict(re.findall(r"([a-z0-9-]+)=([A-Z]+)", shared_variables(job).get(WAITS_FOR, "")[:1000]))
    items = get_path(job, "dependencies", "items")
    return {name.rpartition("/")[2]: str(state) for name, state in items.items()}


def wait_for(job: JobJson, job_ids: Iterable[str]) -> None:
    """Makes the job, in place, wait for these jobs to succeed, as well as for any that it names."""
    if items := prerequisites_of(job) | dict.fromkeys(job_ids, "SUCCEEDED"):
        job["dependencies"] = [{"items": items}]


def stop_waiting(job: JobJson) -> None:
    job.pop("dependencies", None)


def record_prerequisites(job: JobJson) -> None:
    drop_variables(job, [WAITS_FOR])
    if named := prerequisites_of(job):
        set_variables(job, {WAITS_FOR: " ".join(f"{job_id}={state}" for job_id, state in named.items())})


def instance_selections(job: JobJson) -> Part:
    """By name, the lists of machine types in the job's instanceFlexibilityPolicy, which overrides its machineType."""
    return get_path(job, "allocationPolicy", "instanceFlexibilityPolicy", "instanceSelections")


def flexible_machine_types(job: JobJson) -> list[str]:
    """The machine types in the job's instanceFlexibilityPolicy, most preferred first."""
    ranked = sorted(instance_selections(job).items(), key=lambda named: (int(named[1].get("rank") or 0), named[0]))
    return [name for _, selection in ranked for name in selection.get("machineTypes") or ()]


def needs_v1alpha(job: JobJson) -> bool:
    return any(_fields_in(job))


def as_v1(job: JobJson) -> JobJson:
    """A copy with only the fields that v1 has."""
    job = deepcopy(job)
    for owner, key in _fields_in(job):
        del owner[key]
    return job


def _fields_in(job: JobJson) -> Iterator[tuple[Part, str]]:
    for path in FIELDS:
        *parents, key = path.split(".")
        owners = [job]
        for parent in parents:
            children = [owner[parent] for owner in owners if owner.get(parent)]
            owners = [each for child in children for each in (child if isinstance(child, list) else [child])]
        yield from ((owner, key) for owner in owners if owner.get(key))
