"""Lets a task of Nextflow's run again in a work directory as clean as a new one.

Nextflow gives each of its own tries a new directory in the bucket, but a job that is run again names the old one. So
shell code that empties it is put before the job's command. Where rebatch cannot be sure that this works, a task that
has started is left to Nextflow.
"""

import re

from rebatch.core.batch.fields import containers_of, runnables_of, task_count_of, variable_maps
from rebatch.core.batch.ownership import is_nextflows, through_exec
from rebatch.core.batch.status import Job
from rebatch.core.batch.wrapper import reindexes_itself

# Python and bash both read this pattern. A work directory is named by a hash, and nothing in its path needs quoting.
_WORK_DIR = "(/[.]?[A-Za-z0-9_+=,@%-][A-Za-z0-9._+=,@%-]*)+/[0-9a-f]{2}/[0-9a-f]{30}"

_LAUNCHES_TASK = re.compile(
    rf'trap "{{ cp \.command\.log (?P<dir>{_WORK_DIR})/\.command\.log; }}" (EXIT|ERR); '
    r"/bin/bash (?P=dir)/\.command\.run 2>&1 \| tee \.command\.log"
)
_LAUNCHES_ARRAY = re.compile(rf"/bin/bash (?P<dir>{_WORK_DIR})/\.command\.sh")

# Jobs outlive releases, and are known by this first line, so it must never change.
_SIGNATURE = "# rebatch: empties the task's work directory if the task has run before.\n"

_OWN_DIR = "  dir=$1\n"

# An array's own directory is shared, and is left alone. Its script lists the tasks' directories, and is only read.
_DIR_IN_ARRAY = r"""  listed=() by_index=
  while read -r line; do
    case $line in
      'array=( '*' )') read -r -a listed <<<"${line:8:${#line}-10}" ;;
      'export nxf_array_task_dir=${array[BATCH_TASK_INDEX]}') by_index=yes ;;
    esac
  done <"$1/.command.sh"
  dir=
  [[ $by_index && ${listed[*]} != *[\\\'\"]* && ${BATCH_TASK_INDEX-} =~ ^(0|[1-9][0-9]*)$ ]] &&
    dir=${listed[BATCH_TASK_INDEX]-}
"""

# .command.begin shows a task that started while its job was being moved, in a retry that could not be told its count.
# The four files that stay are all that Nextflow writes before a task runs. `rm` follows no link that it is given.
_EMPTY = rf"""  [ "${{REBATCH_ATTEMPT:-1}}" != 1 ] || [ "${{BATCH_TASK_RETRY_ATTEMPT:-0}}" != 0 ] ||
    [ -e "$dir/.command.begin" ] || exit 0
  work_dir='^{_WORK_DIR}$'
  [[ $dir =~ $work_dir && ! -L $dir && -f $dir/.command.run && -f $dir/.command.sh ]] || exit 1
  shopt -s dotglob
  is_listed=
  for path in "$dir"/*; do
    case ${{path##*/}} in
      .command.run) is_listed=yes ;;
      .command.sh | .command.in | .command.stage) ;;
      *) rm -rf -- "$path" || exit 1 ;;
    esac
  done
  [ "$is_listed" ]
"""
_REFUSE = """  echo "rebatch: the task's work directory could not be emptied, so its script was not run" >&2
  exit 78
"""


def why_not_rerun(job: Job) -> str:
    """Why a task that has started cannot be given a clean work directory. Empty if it can, or needs none."""
    if not (through_exec(job) and is_nextflows(job)) or _command(job).startswith(_SIGNATURE) or _cleaning(job):
        return ""
    if any("FUSION_WORK" in variables for variables in variable_maps(job)):
        return "rebatch cannot empty a work directory that Fusion mounts"
    return "rebatch cannot find a task's work directory in this job, to empty it"


def start_clean(job: Job) -> None:
    """Changes `job` in place, before it is wrapped, if it is laid out as Nextflow's are. Repeating it is harmless."""
    if cleaning := _cleaning(job):
        containers_of(job)[0]["commands"][-1] = cleaning + _command(job)


def _command(job: Job) -> str:
    """The code that the job's only runnable gives to bash. Empty unless it does so as Nextflow's jobs do."""
    match runnables_of(job):
        case [{"container": {"commands": [*words, "-o", "pipefail", "-c", str(command)]} as container}]:
            return command if [container.get("entrypoint"), *words][-1] == "/bin/bash" else ""
    return ""


def _cleaning(job: Job) -> str:
    """The code to put before the job's command. Empty if that is not one of Nextflow's, word for word."""
    found = _LAUNCHES_TASK.fullmatch(_command(job)) or _LAUNCHES_ARRAY.fullmatch(_command(job))
    if not found or reindexes_itself(job):
        return ""
    # Before version 25, an array was launched in the same words as one task.
    finding = _DIR_IN_ARRAY if found.re is _LAUNCHES_ARRAY or task_count_of(job) > 1 else _OWN_DIR
    return f"{_SIGNATURE}rebatch_clean() (\n{finding}{_EMPTY})\nrebatch_clean {found['dir']} || {{\n{_REFUSE}}}\n"
