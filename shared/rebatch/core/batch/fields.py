"""The parts of a job that several modules read. A missing part reads as empty, and a job has one task group."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rebatch.core.batch.status import Job, group_of, task_counts, task_spec_of
from rebatch.core.batch.status import runnables_of as runnables_of

Part = dict[str, Any]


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


def instance_of(job: Job) -> Part:
    return get_path(job, "allocationPolicy", "instances")


def instance_policy(job: Job) -> Part:
    return get_path(instance_of(job), "policy")


def containers_of(job: Job) -> list[Part]:
    return [runnable["container"] for runnable in runnables_of(job) if runnable.get("container")]


def logs_to_cloud(job: Job) -> bool:
    return bool(get_path(job, "logsPolicy").get("destination") == "CLOUD_LOGGING")


def task_count_of(job: Job) -> int:
    """By the spec; for a status with no spec, by its counts of tasks."""
    group = group_of(job)
    counted = sum(task_counts(job).values())
    return len(group.get("taskEnvironments") or ()) or number(group, "taskCount") or (0 if group else counted) or 1


def is_gang(job: Job) -> bool:
    return bool(group_of(job).get("requireHostsFile")) or any("barrier" in each for each in runnables_of(job))


def shared_variables(job: Job) -> dict[str, str]:
    """The plain variables that every task and runnable is given."""
    return get_path(task_spec_of(job), "environments") | get_path(task_spec_of(job), "environment", "variables")


def variable_maps(job: Job) -> Iterator[Part]:
    """Every map from variable names, at every level, secrets included."""
    yield get_path(task_spec_of(job), "environments")
    environments = [get_path(owner, "environment") for owner in (task_spec_of(job), *runnables_of(job))]
    for environment in (*environments, *(group_of(job).get("taskEnvironments") or ())):
        yield get_path(environment, "variables")
        yield get_path(environment, "secretVariables")


def drop_variables(job: Job, names: Collection[str]) -> None:
    for variables in variable_maps(job):
        for name in variables.keys() & names:
            del variables[name]


def set_variables(job: Job, variables: Mapping[str, str]) -> None:
    """Gives every task these variables. Namesakes at other levels would override them, so those go."""
    drop_variables(job, variables.keys())
    ensure_path(job, "taskGroups", "taskSpec", "environment", "variables").update(variables)


def split_image(uri: str) -> tuple[str, str]:
    """An image's repository, and what follows it: ":tag", "@digest", both or nothing."""
    path, slash, last = uri.partition("@")[0].rpartition("/")
    repository = path + slash + last.partition(":")[0]
    return repository, uri[len(repository) :]
