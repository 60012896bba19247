"""What in a job would keep a wrapper from running its programs unchanged. Each answer names the fix, or is empty."""

import json
import re

from rebatch.core.job.fields import JobJson, Part, containers_of, runnables_of, task_spec_of, variable_maps
from rebatch.core.job.wrapped import (
    PARTIAL_SIGNATURE,
    REINDEX,
    SHEET_SIGNATURE,
    WITHOUT_A_WRAPPER,
    carried_indices,
    has_sheet,
    is_wrapped,
    is_wrapper,
    reindexes_itself,
    starts_a_shell,
)

_BATCH_VARIABLE = re.compile(r"(?<![A-Za-z0-9_])BATCH_TASK_|(?:(?<=\$)|(?<=\$\{))BATCH_JOB_(?=U?ID\b)")


def partial_retry_obstacle(job: JobJson) -> str:
    """Why a part of this job might not do the same work as in the whole, with the fix; empty if it would."""
    if reindexes_itself(job):
        return ""
    checks = (entrypoint_obstacle, _unnoticed_obstacle, _container_obstacle, _variable_obstacle, _script_obstacle)
    problem = next(filter(None, (check(job) for check in checks)), "")
    return problem and f"{problem}. {WITHOUT_A_WRAPPER}"


def sheet_obstacle(job: JobJson) -> str:
    """Why a wrapper would change what this job does even if it ran whole, with the fix; empty if it would not."""
    return _unmovable_script(job) or entrypoint_obstacle(job) or _unnoticed_obstacle(job) or _name_obstacle(job)


def entrypoint_obstacle(job: JobJson) -> str:
    """Docker might run an --entrypoint in place of the wrapper."""
    found = any("--entrypoint" in (container.get("options") or "") for container in containers_of(job))
    return "a container has --entrypoint in its options: move that to the container's `entrypoint`" if found else ""


def why_a_failed_start_goes_unnoticed(runnable: Part) -> str:
    """If this container's image had no shell, Batch would pass over the wrapper's failure, and so over its program."""
    container = runnable.get("container")
    if not (container and runnable.get("ignoreExitStatus")) or starts_a_shell(container):
        return ""
    return "a container with ignoreExitStatus may lack /bin/sh, and be skipped unseen: make a shell its `entrypoint`"


def why_script_cannot_move(job: JobJson, script: Part) -> str:
    """Why this script of the job cannot be handed to a wrapper, with the fix; empty if it can."""
    if used := _BATCH_VARIABLE.search(script.get("path") or ""):
        return f"a script's path uses {used[0]}*: call that file from a script given as `text`"
    if "\0" in (script.get("text") or ""):
        return "a script's text holds a NUL character: give the script by `path`"
    return _script_name_obstacle(job)


def _unnoticed_obstacle(job: JobJson) -> str:
    return next(filter(None, map(why_a_failed_start_goes_unnoticed, runnables_of(job))), "")


def _container_obstacle(job: JobJson) -> str:
    for container in containers_of(job):
        if used := _BATCH_VARIABLE.search(container.get("options") or ""):
            return f"a container's options use {used[0]}*: use the variable in its commands instead"
    return ""


def _variable_obstacle(job: JobJson) -> str:
    # A program that looks its index up must never be wrapped as well.
    if any(REINDEX in variables for variables in variable_maps(job)):
        return f"{REINDEX} counts only as `program` in taskSpec.environment.variables: remove it"
    volumes = [owner.get("volumes") for owner in (task_spec_of(job), *containers_of(job))]
    if used := _BATCH_VARIABLE.search(json.dumps(volumes)):
        return f"a volume uses {used[0]}*: mount the parent directory and choose inside the program"
    return _name_obstacle(job)


def _name_obstacle(job: JobJson) -> str:
    for name in (name for variables in variable_maps(job) for name in variables):
        if name in ("BATCH_TASK_INDEX", "BATCH_TASK_COUNT"):
            return f"the job sets {name} itself, which would hide a task's position: remove that variable"
    return _script_name_obstacle(job)


def _script_name_obstacle(job: JobJson) -> str:
    taken = any(name.startswith("REBATCH_SCRIPT_") for variables in variable_maps(job) for name in variables)
    if taken and not any(map(is_wrapper, runnables_of(job))):
        return "variables named REBATCH_SCRIPT_* carry a retry's script: rename the job's own"
    return ""


def _script_obstacle(job: JobJson) -> str:
    programs = [runnable for runnable in runnables_of(job) if "barrier" not in runnable]
    if is_wrapped(job) and not (
        carried_indices(job) and all(is_wrapper(runnable, PARTIAL_SIGNATURE) for runnable in programs)
    ):
        return "the job is an edited copy of a partial retry: submit a copy of the original job instead"
    if has_sheet(job) and not all(is_wrapper(runnable, SHEET_SIGNATURE) for runnable in programs):
        return "a runnable was added after the job got its sample sheet: add it to the original, and submit that"
    return _unmovable_script(job)


def _unmovable_script(job: JobJson) -> str:
    scripts = (runnable["script"] for runnable in runnables_of(job) if runnable.get("script"))
    return next(filter(None, (why_script_cannot_move(job, script) for script in scripts)), "")
