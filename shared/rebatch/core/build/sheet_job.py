"""Gives a job a task for each row of a sample sheet."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from copy import deepcopy
from itertools import accumulate

from msgspec.structs import replace

from rebatch.core.build.entrypoints import name_entrypoints
from rebatch.core.build.shell.obstacles import sheet_obstacle
from rebatch.core.build.shell.wrapper import unwrap, wrap_for_sheet
from rebatch.core.errors import BadInput
from rebatch.core.job import rows
from rebatch.core.job.fields import (
    MAX_JOB_BYTES,
    SPARE_BYTES,
    JobJson,
    bytes_of,
    containers_of,
    drop_variables,
    ensure_path,
    get_path,
    group_of,
    number,
    runnables_of,
    set_variables,
    shared_variables,
    task_spec_of,
    variable_maps,
)
from rebatch.core.job.images import ReadImage
from rebatch.core.job.pins import pin
from rebatch.core.job.rows import INDICES
from rebatch.core.job.view import Job
from rebatch.core.job.wrapped import (
    COUNT,
    SHEET_SIGNATURE,
    WRAPPER_WORDS,
    has_sheet,
    image_arg_count,
    is_wrapped,
    own_commands,
)
from rebatch.core.model.sheet import Sheet
from rebatch.core.text import counted

UNREAD_ENTRYPOINT = "IMAGE-ENTRYPOINT-NOT-READ"

_INDEX_BYTES = 9  # in a retry's lists of indices and of counts
_RETRY_TASKS = 5_000  # room is kept to list so many; more are split over several retries
_MENTION = re.compile(r"\$\{?(ROW_[A-Z0-9_]+)")


def add_sheet(job: JobJson, sheet: Sheet) -> None:
    """Makes task i of `job`, in place, see row i. A container with no entrypoint awaits `refresh_entrypoints`."""
    if fault := _fault(job):
        raise BadInput(f"the job cannot take a sample sheet, as {fault}")
    drop_variables(job, sheet.variables)
    for runnable in runnables_of(job):
        if runnable.get("container") and not runnable["container"].get("entrypoint"):
            runnable["container"]["entrypoint"] = UNREAD_ENTRYPOINT
            ensure_path(runnable, "environment", "variables")[rows.IMAGE_WORDS] = "1"
    wrap_for_sheet(job)
    set_variables(job, rows.to_variables(replace(sheet, rows=[])))
    _check_fits(sheet, MAX_JOB_BYTES - bytes_of(job))
    set_variables(job, rows.to_variables(sheet))
    group = ensure_path(job, "taskGroups")
    group["taskCount"] = str(len(sheet.rows))
    if number(group, "parallelism") > len(sheet.rows):
        group["parallelism"] = group["taskCount"]


def remove_sheet(job: JobJson) -> None:
    """Undoes `add_sheet`, in place, but for the number of tasks."""
    unwrap(job, SHEET_SIGNATURE)
    drop_variables(job, [name for name in shared_variables(job) if name.startswith(rows.PREFIX)])


def refresh_entrypoints(job: JobJson, read_image: ReadImage) -> None:
    """Reads again the entrypoint and arguments that a sheet's containers take from their images, and changes the job.

    Each is pinned to the digest that was read. If an image cannot be read, nothing is changed.
    """
    unwrapped = deepcopy(job)
    pairs = zip(runnables_of(job), runnables_of(unwrapped), strict=True)
    found = [
        (runnable, copy["container"], own_commands(runnable)) for runnable, copy in pairs if image_arg_count(runnable)
    ]
    for _, plain, own in found:
        plain.update(entrypoint="", commands=own)
    if found:
        name_entrypoints(unwrapped, read_image)
    digests = {}
    for runnable, plain, own in found:
        container, program = runnable["container"], [plain["entrypoint"], *plain["commands"]]
        container["commands"][WRAPPER_WORDS:] = program
        digests[container["imageUri"]] = plain["imageUri"].partition("@")[2]
        runnable["environment"]["variables"][rows.IMAGE_WORDS] = str(len(program) - len(own))
    pin(job, digests)


def has_unread_entrypoints(job: Job) -> bool:
    return any(UNREAD_ENTRYPOINT in (container.get("commands") or ()) for container in containers_of(job.json))


def sheet_change(job: JobJson, sheet: Sheet) -> str:
    """What `add_sheet` does to the job, for `submit`'s list of changes."""
    count, had = len(sheet.rows), number(group_of(job), "taskCount")
    instead = f" in place of taskCount {had:,}" if had not in (0, count) else ""
    named = f"; named by {'/'.join(sheet.name_by)}" if sheet.name_by else ""
    return f"{counted(count, 'task')}{instead}, one for each row, with {', '.join(sheet.variables)}{named}"


def sheet_warnings(job: JobJson, sheet: Sheet) -> Iterator[str]:
    """Where the job, before `add_sheet`, seems to expect a cell that it will not get."""
    own = {name for variables in variable_maps(job) for name in variables}
    if hidden := sorted(own.intersection(sheet.variables)):
        yield f"the sheet's cells replace the job's own {', '.join(hidden)}"
    if unknown := sorted(_mentions(runnables_of(job)) - own - set(sheet.variables)):
        yield f"the job uses {', '.join(unknown)}, but the sheet gives {', '.join(sheet.variables)}: check the spelling"
    unexpanded = [
        task_spec_of(job).get("volumes"),
        [get_path(runnable, "script").get("path") for runnable in runnables_of(job)],
        [
            value
            for each in variable_maps(job)
            for name, value in each.items()
            if name not in ("REBATCH_OUTPUTS", "REBATCH_CHECKPOINT")
        ],
        [[each.get("options"), each.get("volumes"), _bare_arguments(each)] for each in containers_of(job)],
    ]
    if literal := sorted(_mentions(unexpanded)):
        yield (
            f"${literal[0]} stands where no shell will expand it (an argument, an option, a volume, a path or another "
            "variable): use it in a script, or in a command after `sh -c`"
        )


def _fault(job: JobJson) -> str:
    if has_sheet(job) or is_wrapped(job):
        return "it is a copy of a job that rebatch has wrapped: give the original job's file"
    if group_of(job).get("taskEnvironments"):
        return "it has taskEnvironments, which also set its tasks: move their values into the sheet"
    for name in (name for variables in variable_maps(job) for name in variables):
        if name.startswith(rows.PREFIX) or name in (INDICES, COUNT):
            return f"it sets {name}, which rebatch uses to give each task its row: remove that variable"
    return sheet_obstacle(job)


def _check_fits(sheet: Sheet, room: int) -> None:
    """Room is kept for what `submit` and a retry add to the job, and for a retry's list of indices."""
    sizes = [rows.row_bytes(row) + _INDEX_BYTES * (index < _RETRY_TASKS) for index, row in enumerate(sheet.rows)]
    fitting = bisect_right(list(accumulate(sizes)), room - 4 * SPARE_BYTES)
    if fitting < len(sizes):
        raise BadInput(
            f"{sheet.source} is too large for one Batch job, which holds 1 MB: the first {fitting} of its "
            f"{len(sizes)} rows would fit. Split it, leave out columns, or move text that every row repeats "
            "(such as a bucket's name) into the job"
        )


def _bare_arguments(container: dict[str, object]) -> object:
    """A container's commands, unless one of them is a shell's -c."""
    return [] if re.search(r'"-[a-z]*c"', json.dumps(container.get("commands"))) else container.get("commands")


def _mentions(part: object) -> set[str]:
    return set(_MENTION.findall(json.dumps(part)))
