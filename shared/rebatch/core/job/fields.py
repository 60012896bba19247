"""A job's JSON, and the parts of it that several modules use. A missing part reads as empty."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rebatch.core.job.probe_report import is_probe

JobJson = dict[str, Any]
"""A job as Batch's REST JSON: camelCase keys, enum names, 64-bit numbers as strings. It has one task group."""
Part = dict[str, Any]

MAX_JOB_BYTES = 1_000_000
SPARE_BYTES = 2_000  # for a retry's labels, notifications, machine and variables
MAX_PARALLELISM = 5_000
MAX_TASK_ENVIRONMENTS = 200
MAX_NATIVE_RETRIES = 10


def get_path(parent: Part, *keys: str) -> Part:
    """The object under `keys`, or an empty one that belongs to nothing. Of a list, only the first item counts."""
    for key in keys:
        child = parent.get(key) or {}
        parent = child[0] if isinstance(child, list) else child
    return parent


def ensure_path(parent: Part, *keys: str) -> Part:
    """Like `get_path`, for writing: what is missing on the way is added to `parent`."""
    for key in keys:
        if not parent.get(key):
            parent[key] = [{}] if key in ("taskGroups", "instances") else {}
        parent = parent[key][0] if isinstance(parent[key], list) else parent[key]
    return parent


def put(parent: Part, key: str, value: object) -> None:
    """Sets a field, or removes it when the value is empty, as Batch's JSON does."""
    if value:
        parent[key] = value
    else:
        parent.pop(key, None)


def number(parent: Part, key: str) -> int:
    return int(parent.get(key) or 0)


def seconds_of(duration: str | None) -> float:
    """A duration as Batch's JSON spells it, such as "90.5s"; 0 for none."""
    return float(str(duration).removesuffix("s")) if duration else 0


def bytes_of(value: Part) -> int:
    """Its bytes as JSON, which is never less than as a protobuf, whichever of them Batch's limit counts."""
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))


def group_of(job: JobJson) -> Part:
    """The job's one task group; empty for a status with no spec."""
    return get_path(job, "taskGroups")


def task_spec_of(job: JobJson) -> Part:
    return get_path(job, "taskGroups", "taskSpec")


def runnables_of(job: JobJson) -> list[Part]:
    """The job's own runnables, at the positions that its user gave them: the probe's are left out."""
    runnables: list[Part] = task_spec_of(job).get("runnables") or []
    return [each for each in runnables if not is_probe(each)] if any(map(is_probe, runnables)) else runnables


def instance_of(job: JobJson) -> Part:
    return get_path(job, "allocationPolicy", "instances")


def instance_policy(job: JobJson) -> Part:
    return get_path(instance_of(job), "policy")


def containers_of(job: JobJson) -> list[Part]:
    return [runnable["container"] for runnable in runnables_of(job) if runnable.get("container")]


def task_count_of(job: JobJson) -> int:
    """By the spec; for a status with no spec, by its counts of tasks."""
    group = group_of(job)
    counted = sum(task_counts(job).values())
    return len(group.get("taskEnvironments") or ()) or number(group, "taskCount") or (0 if group else counted) or 1


def task_counts(job: JobJson) -> dict[str, int]:
    """How many tasks are in each state, by Batch's names."""
    groups = job.get("status", {}).get("taskGroups", {})
    return {state: int(count) for group in groups.values() for state, count in group.get("counts", {}).items()}


def is_in_order(job: JobJson) -> bool:
    return group_of(job).get("schedulingPolicy") == "IN_ORDER"


def parallelism_of(job: JobJson) -> int:
    if is_in_order(job):
        return 1
    return min(number(group_of(job), "parallelism") or MAX_PARALLELISM, task_count_of(job))


def is_gang(job: JobJson) -> bool:
    return bool(group_of(job).get("requireHostsFile")) or any("barrier" in each for each in runnables_of(job))


def shared_variables(job: JobJson) -> dict[str, str]:
    """The plain variables that every task and runnable is given."""
    return get_path(task_spec_of(job), "environments") | get_path(task_spec_of(job), "environment", "variables")


def variable_maps(job: JobJson) -> Iterator[Part]:
    """Every map from variable names, at every level, secrets included."""
    yield get_path(task_spec_of(job), "environments")
    environments = [get_path(owner, "environment") for owner in (task_spec_of(job), *runnables_of(job))]
    for environment in (*environments, *(group_of(job).get("taskEnvironments") or ())):
        yield get_path(environment, "variables")
        yield get_path(environment, "secretVariables")


def drop_variables(job: JobJson, names: Collection[str]) -> None:
    for variables in variable_maps(job):
        for name in variables.keys() & names:
            del variables[name]


def set_variables(job: JobJson, variables: Mapping[str, str]) -> None:
    """Gives every task these variables. Namesakes at other levels would override them, so those go."""
    drop_variables(job, variables.keys())
    ensure_path(job, "taskGroups", "taskSpec", "environment", "variables").update(variables)
