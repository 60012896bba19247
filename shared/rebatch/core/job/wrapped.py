"""Recognises the shell wrappers that `build/shell` has put into a job, and reads the user's programs behind them."""

import re

from rebatch.core.job.fields import JobJson, Part, get_path, runnables_of, shared_variables, task_count_of
from rebatch.core.job.rows import IMAGE_WORDS, INDICES

COUNT = "REBATCH_TASK_COUNT"
REINDEX = "REBATCH_REINDEX"
WITHOUT_A_WRAPPER = (
    f"A program that never reads BATCH_TASK_INDEX needs only the variable {REINDEX}=program; "
    f"one that does must also look its index up in {INDICES}"
)

WRAPPER_WORDS = 3  # -c, the wrapper's text and its $0 come before a container's program
WRAPPER_FAILED = 78
"""What a wrapper exits with when it has not run the task's program."""
LACKS_TOOLS = "the job's variables cannot be kept"
"""What it then prints, if the image lacks the commands that it needs."""

_SHELLS = ("sh", "ash", "bash", "dash")
_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")

# Wrapped jobs outlive releases, and are known by these first lines, so they must never change.
PARTIAL_SIGNATURE = """#!/bin/sh
# rebatch: gives this task the index that it had in the original job, then runs its program unchanged.
"""
SHEET_SIGNATURE = """#!/bin/sh
# rebatch sheet: gives this task its row of the sample sheet, then runs its program unchanged.
"""
WHOLE_SIGNATURE = """#!/bin/sh
# rebatch retry: gives this task the identity that it had in the original job, then runs its program unchanged.
"""


def is_wrapper(runnable: Part, *signatures: str) -> bool:
    """Of one of these kinds; with none, of any."""
    texts = [
        get_path(runnable, "script").get("text") or "",
        *(get_path(runnable, "container").get("commands") or ())[1:2],
    ]
    return any(text.startswith(signatures or (PARTIAL_SIGNATURE, SHEET_SIGNATURE, WHOLE_SIGNATURE)) for text in texts)


def reindexes_itself(job: JobJson) -> bool:
    return shared_variables(job).get(REINDEX) == "program"


def is_wrapped(job: JobJson) -> bool:
    return any(is_wrapper(runnable, PARTIAL_SIGNATURE) for runnable in runnables_of(job))


def has_sheet(job: JobJson) -> bool:
    return any(is_wrapper(runnable, SHEET_SIGNATURE) for runnable in runnables_of(job))


def carried_indices(job: JobJson) -> list[int] | None:
    """For a copy of a partial retry, the index that each of its tasks runs as. None if it has no sound list."""
    variables = shared_variables(job)
    words, count = variables.get(INDICES, "").split(), variables.get(COUNT, "")
    if not (is_wrapped(job) or has_sheet(job) or reindexes_itself(job)) or len(words) != task_count_of(job):
        return None
    return [int(word) for word in words] if all(map(_NUMBER.fullmatch, [*words, count])) else None


def starts_a_shell(container: Part) -> bool:
    """Only that shows that its image has one."""
    return (container.get("entrypoint") or "").rpartition("/")[2] in _SHELLS


def wrapped_containers(job: JobJson) -> list[Part]:
    return [each["container"] for each in runnables_of(job) if each.get("container") and is_wrapper(each)]


def may_have_failed_to_start(job: JobJson) -> bool:
    """Whether a container is wrapped whose own program is not a shell."""
    programs = ("".join(container["commands"][WRAPPER_WORDS:][:1]) for container in wrapped_containers(job))
    return not all(starts_a_shell({"entrypoint": program}) for program in programs)


def own_program(runnable: Part) -> str:
    """Its script's text or path, or its container's command, as they were before it was wrapped for a sheet."""
    script, container = own_script(runnable), get_path(runnable, "container")
    words = [container.get("entrypoint") or "", *(container.get("commands") or ())]
    behind_wrapper = container.get("commands") and is_wrapper(runnable, SHEET_SIGNATURE)
    return script.get("text") or script.get("path") or " ".join(own_commands(runnable) if behind_wrapper else words)


def own_scripts(job: JobJson) -> list[Part]:
    return [own_script(runnable) for runnable in runnables_of(job) if runnable.get("script")]


def own_script(runnable: Part) -> Part:
    """The runnable's script as its user wrote it, before it was wrapped for a sheet or a whole retry."""
    if not (runnable.get("script") and is_wrapper(runnable, SHEET_SIGNATURE, WHOLE_SIGNATURE)):
        return get_path(runnable, "script")
    return wrapped_script(runnable)


def wrapped_script(runnable: Part) -> Part:
    """The script that a runnable's wrapper starts."""
    data = get_path(runnable, "environment", "variables")
    if "REBATCH_SCRIPT_PATH" in data:
        return {"path": data["REBATCH_SCRIPT_PATH"]}
    return {"text": "".join(data.get(f"REBATCH_SCRIPT_{n}", "") for n in range(len(data)))}


def own_commands(runnable: Part) -> list[str]:
    """What the user wrote of a wrapped container's program."""
    return list(runnable["container"]["commands"][WRAPPER_WORDS + image_arg_count(runnable) :])


def image_arg_count(runnable: Part) -> int:
    """How many of its command's first arguments came from the image's ENTRYPOINT and CMD."""
    words = get_path(runnable, "environment", "variables").get(IMAGE_WORDS, "")
    wrapped = len(get_path(runnable, "container").get("commands") or ()) > WRAPPER_WORDS
    return int(words) if wrapped and re.fullmatch("[0-9]{1,6}", words) else 0
