"""Puts a job's programs behind a shell script, so that each task of a partial retry still sees its original index.

Batch numbers every job's tasks from 0, and may or may not let a job override that. So each runnable is put behind
constant shell text, which looks the original index up and then becomes the user's program by `exec`. The program
travels as data, in variables or arguments: no shell ever parses it on the way.

A job with a sample sheet is wrapped once, when it is submitted, in text that looks up both the index and the row.
A retry of a whole job is wrapped only for what `identity.py` adds to every wrapper.
"""

from collections.abc import Iterable

from rebatch.core.build.shell.variables import exec_function, has_variables_at_risk
from rebatch.core.job import rows
from rebatch.core.job.fields import (
    JobJson,
    Part,
    containers_of,
    ensure_path,
    get_path,
    group_of,
    put,
    runnables_of,
    set_variables,
    shared_variables,
    task_count_of,
)
from rebatch.core.job.rows import INDICES
from rebatch.core.job.wrapped import (
    COUNT,
    PARTIAL_SIGNATURE,
    SHEET_SIGNATURE,
    WHOLE_SIGNATURE,
    WRAPPER_FAILED,
    carried_indices,
    has_sheet,
    image_arg_count,
    is_wrapper,
    own_commands,
    reindexes_itself,
    starts_a_shell,
    wrapped_script,
)
from rebatch.core.model.indices import Indices

SCRIPT_FOLDER = "/tmp/rebatch.$$.XXXXXX"
"""Where the wrapper writes a script, as `mktemp` is told. An emulated VM puts its own directory before it."""

_PART_CHARACTERS = 30_000  # at 4 bytes each, still under Linux's 128 KiB for one variable


_FUNCTIONS = rf"""rebatch_fail() {{ echo "rebatch: $1, so the task's program was not run" >&2; exit {WRAPPER_FAILED}; }}
rebatch_number() {{ case $1 in '' | *[!0-9]* | 0?* | ??????????*) return 1 ;; esac; }}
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

_RESTORE_INDEX = PARTIAL_SIGNATURE + _FUNCTIONS + _LOOK_UP_INDEX

_GIVE_ROW = f"""{SHEET_SIGNATURE}{_FUNCTIONS}\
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


def needs_wrapping(job: JobJson) -> bool:
    """Whether a part of this job needs a wrapper that the job does not have yet."""
    return not (carried_indices(job) or has_sheet(job) or reindexes_itself(job))


def may_lack_shell(job: JobJson) -> bool:
    """Whether a wrapper might not start."""
    return needs_wrapping(job) and not all(map(starts_a_shell, containers_of(job)))


def narrow(job: JobJson, indices: Indices, image_variables: Iterable[str] = ()) -> None:
    """Makes `job`, in place, run only these tasks: position i does the work of the i-th smallest index.

    It must have no `partial_retry_obstacle`. If it `needs_wrapping`, its containers must name their entrypoints.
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


def wrap_for_sheet(job: JobJson) -> None:
    """Makes each runnable of `job`, in place, export its task's row first. The job must have no `sheet_obstacle`."""
    _wrap_all(job, runnables_of(job), _GIVE_ROW, ())


def wrap_whole(job: JobJson, runnables: Iterable[Part], image_variables: Iterable[str]) -> None:
    """Puts these runnables of `job`, in place, behind a wrapper that leaves their index as it is."""
    _wrap_all(job, runnables, WHOLE_SIGNATURE + _FUNCTIONS, image_variables)


def unwrap(job: JobJson, signature: str) -> None:
    """Takes the wrappers of this kind off the job's runnables, in place."""
    for runnable in runnables_of(job):
        if not is_wrapper(runnable, signature):
            continue
        if container := runnable.get("container"):
            words = own_commands(runnable)
            program, *arguments = ["", *words] if image_arg_count(runnable) else words or [""]
            put(container, "entrypoint", program)
            put(container, "commands", arguments)
        else:
            runnable["script"] = wrapped_script(runnable)
        data = get_path(runnable, "environment", "variables")
        for name in [name for name in data if name.startswith(("REBATCH_SCRIPT_", rows.IMAGE_WORDS))]:
            del data[name]
        put(get_path(runnable, "environment"), "variables", data)
        put(runnable, "environment", get_path(runnable, "environment"))


def add_to_wrappers(job: JobJson, code: str) -> None:
    """Makes each of the job's wrappers, in place, run this shell code before it looks its index up."""
    for runnable in filter(is_wrapper, runnables_of(job)):
        container = runnable.get("container")
        holder, key = (container["commands"], 1) if container else (runnable["script"], "text")
        if code not in holder[key]:
            holder[key] = holder[key].replace(_FUNCTIONS, _FUNCTIONS + code, 1)


def _wrap_all(job: JobJson, runnables: Iterable[Part], prelude: str, image_variables: Iterable[str]) -> None:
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
