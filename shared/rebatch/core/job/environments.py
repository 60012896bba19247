"""A job's taskEnvironments, which give its tasks rows as a sample sheet does."""

import json
from collections.abc import Sequence

from rebatch.core.job.fields import JobJson, Part, group_of, put
from rebatch.core.job.view import Job
from rebatch.core.model.sheet import Sheet


def as_sheet(job: Job) -> Sheet:
    """A column for each variable, and one for whatever else an entry holds, such as the names of secrets."""
    rows = [_cells(entry) for entry in group_of(job.json)["taskEnvironments"]]
    columns = tuple(dict.fromkeys(name for row in rows for name in row))
    cells = [[row.get(name, "") for name in columns] for row in rows]
    return Sheet(variables=columns, rows=cells, source="taskEnvironments")


def in_order(job: Job, positions: Sequence[int | None], earlier: Job) -> Job:
    """The job with its entries in this order. Where there is no position, it has the earlier job's."""
    own, old = (group_of(each.json)["taskEnvironments"] for each in (job, earlier))
    return job.edited(_set, [old[index] if at is None else own[at] for index, at in enumerate(positions)])


def _cells(entry: Part) -> dict[str, str]:
    rest = {key: value for key, value in entry.items() if key != "variables" and value}
    return {**entry.get("variables", {}), "": json.dumps(rest, sort_keys=True) if rest else ""}


def _set(job: JobJson, entries: list[Part]) -> None:
    group = group_of(job)
    group["taskEnvironments"] = entries
    put(group, "taskCount", group.get("taskCount") and str(len(entries)))
