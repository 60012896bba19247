"""Puts a job's programs behind a shell script, so that each task of a partial retry still sees its original index.

Batch numbers every job's tasks from 0, and may or may not let a job override that. So each runnable is put behind
constant shell text, which looks the original index up and then becomes the user's program by `exec`. The program
travels as data, in variables or arguments: no shell ever parses it on the way.

A job with a sample sheet is wrapped once, when it is submitted, in text that looks up both the index and the row.
A retry of a whole job is wrapped only for what `identity.py` adds to every wrapper.
"""

import json
import re
from collections.abc import Iterable

from rebatch.core.batch import rows
from rebatch.core.batch.fields import (
    Part,
    containers_of,
    ensure_path,
    get_path,
    put,
    runnables_of,
    set_variables,
    shared_variables,
    task_count_of,
    variable_maps,
)
from rebatch.core.batch.shell_variables import exec_function, has_variables_at_risk
from rebatch.core.batch.status import Job, group_of, task_spec_of
from rebatch.core.model.indices import Indices

INDICES = rows.INDICES
COUNT = "REBATCH_TASK_COUNT"
REINDEX = "REBATCH_REINDEX"
SCRIPT_FOLDER = "/tmp/rebatch.$$.XXXXXX"
"""Where the wrapper writes a script, as `mktemp` is told. An emulated VM puts its own directory before it."""
WITHOUT_A_WRAPPER = (
    f"A program that never reads BATCH_TASK_INDEX needs only the variable {REINDEX}=program; "
    f"one that does must also look its index up in {INDICES}"
)

_PART_CHARACTERS = 30_000  # at 4 bytes each, still under Linux's 128 KiB for one variable
_SHELLS = ("sh", "ash", "bash", "dash")
_BATCH_VARIABLE = re.compile(r"(?<![A-Za-z0-9_])BATCH_TASK_|(?:(?<=\$)|(?<=\$\{))BATCH_JOB_(?=U?ID\b)")
_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")

# Wrapped jobs outlive releases, and are known by these first lines, so they must never change.
_SIGNATURE = """#!/bin/sh
# rebatch: gives this task the index that it had in the original job, then runs its program unchanged.
"""
_SHEET_SIGNATURE = """#!/bin/sh
# rebatch sheet: gives this task its row of the sample sheet, then runs its program unchanged.
"""

_WHOLE_SIGNATURE = """#!/bin/sh
# rebatch retry: gives this task the identity that it had in the original job, then runs its program unchanged.
"""
_FUNCTIONS = r"""rebatch_fail() { echo "rebatch: $1, so the task's program was not run" >&2; exit 78; }
rebatch_number() { case $1 in '' | *[!0-9]* | 0?* | ??????????*) return 1 ;; esac; }
unset IFS
"""

# Options are set only in subshells: bash would hand them on to the program in an exported SHELLOPTS.
_LOOK_UP_INDEX = r"""BATCH_TASK_INDEX=$(
  set -f
  set -- ${REBATCH_TASK_INDICES-}
  [ "${BATCH_TASK_COUNT-$#}" = "$#" ] && rebatch_number "${BATCH_TASK_INDEX-}" && [ "$BATCH_TASK_INDEX" -lt "$#" ] &&
    shift "$BATCH_TASK_INDEX" && rebatch_number "$1" &&
    rebatch_number "${REBATCH_TASK_COUNT-}" && [ "$1" -lt "$REBATCH_TASK_COUNT" ] && echo "$1"
) || rebatch_fail "REBATCH_TASK_INDICES and REBATCH_TASK_COUNT do not match this job's tasks"
BATCH_TASK_COUNT=$REBATCH_TASK_COUNT
export BATCH_TASK_INDEX BATCH_TASK_COUNT
"""

_RESTORE_INDEX = _SIGNATURE + _FUNCTIONS + _LOOK_UP_INDEX

_GIVE_ROW = f"""{_SHEET_SIGNATURE}{_FUNCTIONS}\
rebatch_position=${{BATCH_TASK_INDEX-}} rebatch_count=${{BATCH_TASK_COUNT-}}
if [ -n "${{REBATCH_TASK_INDICES+set}}" ]; then
{_LOOK_UP_INDEX}fi
{rows.EXPORT_ROW}[ "${{REBATCH_REINDEX-}}" != program ] ||
  BATCH_TASK_INDEX=$rebatch_position BATCH_TASK_COUNT=$rebatch_count
"""

# `command -p`, and /tmp rather than TMPDIR, because PATH and TMPDIR are the user's and may lead anywhere.
# The file goes with the VM.
_WRITE_SCRIPT = r"""rebatch_number "${REBATCH_SCRIPT_PARTS-}" || rebatch_fail "REBATCH_SCRIPT_PARTS is not a number"
rebatch_file=$(command -p mktemp -d "/tmp/rebatch.$$.XXXXXX")/script && : >"$rebatch_file" &&
  command -p chmod u+x "$rebatch_file" || rebatch_fail "no file could be made in /tmp"
rebatch_part=0
while [ "$rebatch_part" -lt "$REBATCH_SCRIPT_PARTS" ]; do
  eval "rebatch_text=\${REBATCH_SCRIPT_$rebatch_part-}"
  [ -n "$rebatch_text" ] && printf %s "$rebatch_text" >>"$rebatch_file" ||
    rebatch_fail "REBATCH_SCRIPT_$rebatch_part could not be written to /tmp"
  unset "REBATCH_SCRIPT_$rebatch_part" rebatch_text
  rebatch_part=$((rebatch_part + 1))
done
unset REBATCH_SCRIPT_PARTS
"""

_FIND_SCRIPT = r"""rebatch_file=${REBATCH_SCRIPT_PATH-}
unset REBATCH_SCRIPT_PATH
case $rebatch_file in /* | ./* | ../*) ;; *) rebatch_file=./$rebatch_file ;; esac
[ -f "$rebatch_file" ] || { printf 'rebatch: %s: No such file or directory\n' "$rebatch_file" >&2; exit 127; }
"""

# The shebang is read here, as Linux reads it (an interpreter and at most one argument), since the file may lack the
# execute bit or lie on a noexec mount, as /tmp does on Container-Optimized OS.
_RUN_SCRIPT = r"""rebatch_line= rebatch_with= rebatch_argument=
IFS= read -r rebatch_line <"$rebatch_file" || :
case $rebatch_line in
  '#!'[[:blank:]]*) read -r rebatch_line rebatch_with rebatch_argument <"$rebatch_file" || : ;;
  '#!'*) read -r rebatch_with rebatch_argument <"$rebatch_file" || :; rebatch_with=${rebatch_with#??} ;;
  [[:cntrl:]]ELF*) rebatch_exec "$rebatch_file" ;;
esac
rebatch_exec "${rebatch_with:-/bin/sh}" ${rebatch_argument:+"$rebatch_argument"} "$rebatch_file"
"""

_RUN_ARGUMENTS = 'rebatch_exec "$@"\n'


def reindexes_itself(job: Job) -> bool:
    return shared_variables(job).get(REINDEX) == "program"


def is_wrapped(job: Job) -> bool:
    return any(map(_is_wrapper, runnables_of(job)))


def has_sheet(job: Job) -> bool:
    return any(_is_wrapper(runnable, _SHEET_SIGNATURE) for runnable in runnables_of(job))


def is_wrapped_whole(job: Job) -> bool:
    """Whether it has a wrapper that it could do without."""
    return any(_is_wrapper(runnable, _WHOLE_SIGNATURE) for runnable in runnables_of(job))


def is_wrapper(runnable: Part) -> bool:
    """Of any kind."""
    return _is_wrapper(runnable, (_SIGNATURE, _SHEET_SIGNATURE, _WHOLE_SIGNATURE))


def carried_indices(job: Job) -> list[int] | None:
    """For a copy of a partial retry, the index that each of its tasks runs as. None if it has no sound list."""
    variables = shared_variables(job)
    words, count = variables.get(INDICES, "").split(), variables.get(COUNT, "")
    if not (is_wrapped(job) or has_sheet(job) or reindexes_itself(job)) or len(words) != task_count_of(job):
        return None
    return [int(word) for word in words] if all(map(_NUMBER.fullmatch, [*words, count])) else None


def obstacle(job: Job) -> str:
    """Why a part of this job might not do the same work as in the whole, with the fix; empty if it would."""
    if reindexes_itself(job):
        return ""
    checks = (entrypoint_obstacle, _unnoticed_obstacle, _container_obstacle, _variable_obstacle, _script_obstacle)
    problem = next(filter(None, (check(job) for check in checks)), "")
    return problem and f"{problem}. {WITHOUT_A_WRAPPER}"


def needs_wrapping(job: Job) -> bool:
    """Whether a part of this job needs a wrapper that the job does not have yet."""
    return not (carried_indices(job) or has_sheet(job) or reindexes_itself(job))


def may_lack_shell(job: Job) -> bool:
    """Whether a wrapper might not start."""
    return needs_wrapping(job) and not all(map(starts_a_shell, containers_of(job)))


def starts_a_shell(container: Part) -> bool:
    """Only that shows that its image has one."""
    return (container.get("entrypoint") or "").rpartition("/")[2] in _SHELLS


def narrow(job: Job, indices: Indices, image_variables: Iterable[str] = ()) -> None:
    """Makes `job`, in place, run only these tasks: position i does the work of the i-th smallest index.

    The job must have no `obstacle`, and if it `needs_wrapping`, its containers must name their entrypoints.
    `image_variables` are the names of those that its images are known to set.
    """
    carried, unwrapped = carried_indices(job), needs_wrapping(job)
    count = shared_variables(job)[COUNT] if carried else str(task_count_of(job))
    originals = [carried[index] for index in indices] if carried else indices
    set_variables(job, {INDICES: " ".join(map(str, originals)), COUNT: count})
    group = group_of(job)
    group["taskCount"] = str(len(indices))
    if environments := group.get("taskEnvironments"):
        group["taskEnvironments"] = [environments[index] for index in indices]
    if unwrapped:
        _wrap_all(job, runnables_of(job), _RESTORE_INDEX, image_variables)


def sheet_obstacle(job: Job) -> str:
    """Why a wrapper would change what this job does even if it ran whole, with the fix; empty if it would not."""
    return _unmovable_script(job) or entrypoint_obstacle(job) or _unnoticed_obstacle(job) or _name_obstacle(job)


def entrypoint_obstacle(job: Job) -> str:
    """Docker might run an --entrypoint in place of the wrapper."""
    found = any("--entrypoint" in (container.get("options") or "") for container in containers_of(job))
    return "a container has --entrypoint in its options: move that to the container's `entrypoint`" if found else ""


def why_a_failed_start_goes_unnoticed(runnable: Part) -> str:
    """If this container's image had no shell, Batch would pass over the wrapper's failure, and so over its program."""
    container = runnable.get("container")
    if not (container and runnable.get("ignoreExitStatus")) or starts_a_shell(container):
        return ""
    return "a container with ignoreExitStatus may lack /bin/sh, and be skipped unseen: make a shell its `entrypoint`"


def _unnoticed_obstacle(job: Job) -> str:
    return next(filter(None, map(why_a_failed_start_goes_unnoticed, runnables_of(job))), "")


def may_have_failed_to_start(job: Job) -> bool:
    """Whether a container is wrapped whose own program is not a shell."""
    wrapped = (each["container"] for each in runnables_of(job) if each.get("container") and is_wrapper(each))
    return not all(starts_a_shell({"entrypoint": "".join(container["commands"][3:4])}) for container in wrapped)


def wrap_for_sheet(job: Job) -> None:
    """Makes each runnable of `job`, in place, export its task's row first. The job must have no `sheet_obstacle`."""
    _wrap_all(job, runnables_of(job), _GIVE_ROW, ())


def wrap_whole(job: Job, runnables: Iterable[Part], image_variables: Iterable[str]) -> None:
    """Puts these runnables of `job`, in place, behind a wrapper that leaves their index as it is."""
    _wrap_all(job, runnables, _WHOLE_SIGNATURE + _FUNCTIONS, image_variables)


def unwrap_whole(job: Job) -> None:
    """Undoes `wrap_whole`, in place."""
    for runnable in runnables_of(job):
        if not _is_wrapper(runnable, _WHOLE_SIGNATURE):
            continue
        if container := runnable.get("container"):
            program, *arguments = container["commands"][3:] or [""]
            container["entrypoint"] = program
            put(container, "commands", arguments)
        else:
            runnable["script"] = own_script(runnable)
            data = get_path(runnable, "environment", "variables")
            for name in [name for name in data if name.startswith("REBATCH_SCRIPT_")]:
                del data[name]
            put(get_path(runnable, "environment"), "variables", data)
            put(runnable, "environment", get_path(runnable, "environment"))


def add_to_wrappers(job: Job, code: str) -> None:
    """Makes each of the job's wrappers, in place, run this shell code before it looks its index up."""
    for runnable in filter(is_wrapper, runnables_of(job)):
        container = runnable.get("container")
        holder, key = (container["commands"], 1) if container else (runnable["script"], "text")
        if code not in holder[key]:
            holder[key] = holder[key].replace(_FUNCTIONS, _FUNCTIONS + code, 1)


def why_script_cannot_move(job: Job, script: Part) -> str:
    """Why this script of the job cannot be handed to a wrapper, with the fix; empty if it can."""
    if used := _BATCH_VARIABLE.search(script.get("path") or ""):
        return f"a script's path uses {used[0]}*: call that file from a script given as `text`"
    if "\0" in (script.get("text") or ""):
        return "a script's text holds a NUL character: give the script by `path`"
    return _script_name_obstacle(job)


def own_script(runnable: Part) -> Part:
    """The runnable's script as its user wrote it, before it was wrapped for a sheet or a whole retry."""
    if not (runnable.get("script") and _is_wrapper(runnable, (_SHEET_SIGNATURE, _WHOLE_SIGNATURE))):
        return get_path(runnable, "script")
    data = get_path(runnable, "environment", "variables")
    if "REBATCH_SCRIPT_PATH" in data:
        return {"path": data["REBATCH_SCRIPT_PATH"]}
    return {"text": "".join(data.get(f"REBATCH_SCRIPT_{n}", "") for n in range(len(data)))}


def _wrap_all(job: Job, runnables: Iterable[Part], prelude: str, image_variables: Iterable[str]) -> None:
    prelude += exec_function(required=has_variables_at_risk(job, image_variables))
    for runnable in runnables:
        _wrap(runnable, prelude)


def _wrap(runnable: Part, prelude: str) -> None:
    if container := runnable.get("container"):
        program = [container.get("entrypoint", ""), *(container.get("commands") or ())]
        container.update(entrypoint="/bin/sh", commands=["-c", prelude + _RUN_ARGUMENTS, "rebatch", *program])
    elif script := runnable.get("script"):
        if script.get("path"):
            finding, data = _FIND_SCRIPT, {"REBATCH_SCRIPT_PATH": script.pop("path")}
        else:
            finding, data = _WRITE_SCRIPT, _in_parts(script.get("text") or "")
        script["text"] = prelude + finding + _RUN_SCRIPT
        ensure_path(runnable, "environment", "variables").update(data)


def _in_parts(text: str) -> dict[str, str]:
    parts = [text[start : start + _PART_CHARACTERS] for start in range(0, len(text), _PART_CHARACTERS)]
    return {"REBATCH_SCRIPT_PARTS": str(len(parts))} | {f"REBATCH_SCRIPT_{n}": each for n, each in enumerate(parts)}


def _is_wrapper(runnable: Part, signature: str | tuple[str, ...] = _SIGNATURE) -> bool:
    texts = [
        get_path(runnable, "script").get("text") or "",
        *(get_path(runnable, "container").get("commands") or ())[1:2],
    ]
    return any(text.startswith(signature) for text in texts)


def _container_obstacle(job: Job) -> str:
    for container in containers_of(job):
        if used := _BATCH_VARIABLE.search(container.get("options") or ""):
            return f"a container's options use {used[0]}*: use the variable in its commands instead"
    return ""


def _variable_obstacle(job: Job) -> str:
    # A program that looks its index up must never be wrapped as well.
    if any(REINDEX in variables for variables in variable_maps(job)):
        return f"{REINDEX} counts only as `program` in taskSpec.environment.variables: remove it"
    volumes = [owner.get("volumes") for owner in (task_spec_of(job), *containers_of(job))]
    if used := _BATCH_VARIABLE.search(json.dumps(volumes)):
        return f"a volume uses {used[0]}*: mount the parent directory and choose inside the program"
    return _name_obstacle(job)


def _name_obstacle(job: Job) -> str:
    for name in (name for variables in variable_maps(job) for name in variables):
        if name in ("BATCH_TASK_INDEX", "BATCH_TASK_COUNT"):
            return f"the job sets {name} itself, which would hide a task's position: remove that variable"
    return _script_name_obstacle(job)


def _script_name_obstacle(job: Job) -> str:
    taken = any(name.startswith("REBATCH_SCRIPT_") for variables in variable_maps(job) for name in variables)
    if taken and not any(map(is_wrapper, runnables_of(job))):
        return "variables named REBATCH_SCRIPT_* carry a retry's script: rename the job's own"
    return ""


def _script_obstacle(job: Job) -> str:
    programs = [runnable for runnable in runnables_of(job) if "barrier" not in runnable]
    if is_wrapped(job) and not (carried_indices(job) and all(map(_is_wrapper, programs))):
        return "the job is an edited copy of a partial retry: submit a copy of the original job instead"
    if has_sheet(job) and not all(_is_wrapper(runnable, _SHEET_SIGNATURE) for runnable in programs):
        return "a runnable was added after the job got its sample sheet: add it to the original, and submit that"
    return _unmovable_script(job)


def _unmovable_script(job: Job) -> str:
    scripts = (runnable["script"] for runnable in runnables_of(job) if runnable.get("script"))
    return next(filter(None, (why_script_cannot_move(job, script) for script in scripts)), "")
