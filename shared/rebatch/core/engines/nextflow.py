"""Nextflow, and how one of its tasks runs again in a work directory as clean as a new one.

Nextflow gives each of its own tries a new directory in the bucket, but a job that is run again names the old one. So
shell code that empties it is put before the job's command. Where rebatch cannot be sure that this works, a task that
has started is left to Nextflow.
"""

import json
import re
from collections.abc import Mapping, Sequence

from rebatch.core.engines.protocol import GIVES_A_SIZE, Engine, EngineTask, Knobs
from rebatch.core.job.disks import url_of
from rebatch.core.job.fields import (
    JobJson,
    containers_of,
    get_path,
    runnables_of,
    set_variables,
    task_count_of,
    variable_maps,
)
from rebatch.core.job.marks import add_labels_that_fit
from rebatch.core.job.view import Job
from rebatch.core.job.wrapped import reindexes_itself

_JOB_ID = re.compile(r"nf-[0-9a-f]{8}-[0-9]{13}")
_LAUNCHER = re.compile(r"(?<!\w)\.command\.run\b|/[0-9a-f]{2}/[0-9a-f]{30}/\.command\.sh\b")
# Nextflow sets no labels of its own, so these are the keys that its users give `resourceLabels`.
_PROCESS_KEY = re.compile(r"((nf|nextflow)[-_](io[-_])?)?process([-_]?name)?")

# Python and bash both read this pattern. A work directory is named by a hash, and nothing in its path needs quoting.
_WORK_DIR = "(/[.]?[A-Za-z0-9_+=,@%-][A-Za-z0-9._+=,@%-]*)+/[0-9a-f]{2}/[0-9a-f]{30}"

_LAUNCHES_TASK = re.compile(
    rf'trap "{{ cp \.command\.log (?P<dir>{_WORK_DIR})/\.command\.log; }}" (EXIT|ERR); '
    r"/bin/bash (?P=dir)/\.command\.run 2>&1 \| tee \.command\.log"
)
_LAUNCHES_ARRAY = re.compile(rf"/bin/bash (?P<dir>{_WORK_DIR})/\.command\.sh")

_RUNS_SCRIPT = re.compile(rf"bash (?P<dir>{_WORK_DIR})/\.command\.(run|sh)\b")

# What is read from .command.run and .command.sh.
_NAME = re.compile(r"^(?:### name: '|# NEXTFLOW TASK: )(?P<process>[^\s']+)(?: \((?P<tag>.*)\))?'?$", re.MULTILINE)
_STAGES_INPUT = re.compile(r"^ *(?:ln -s|cp -fRL) (?!\S*/\.command\.)\S.*$", re.MULTILINE)
_TAG_LABEL = "nextflow-tag"
_HEAP = "REBATCH_HEAP"
"""Set to "grows" once the task's script has been seen to give no size of memory."""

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
# .exitcode goes first: where Batch gives no exit code, Nextflow would take an old 0 there for a half-emptied success.
_EMPTY = rf"""  [ "${{REBATCH_ATTEMPT:-1}}" != 1 ] || [ "${{BATCH_TASK_RETRY_ATTEMPT:-0}}" != 0 ] ||
    [ -e "$dir/.command.begin" ] || exit 0
  work_dir='^{_WORK_DIR}$'
  [[ $dir =~ $work_dir && ! -L $dir && -f $dir/.command.run && -f $dir/.command.sh ]] || exit 1
  rm -rf -- "$dir/.exitcode" || exit 1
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


class Nextflow(Engine):
    name = "Nextflow"
    knobs = Knobs(
        memory="the process's `memory`",
        disk="the process's `disk`",
        time_limit="the process's `time`",
        spot_retries="`google.batch.maxSpotAttempts`",
        retries="the process's `maxRetries`, with `errorStrategy 'retry'`",
        place="`google.location` or `google.batch.allowedLocations`",
        machine="name other families in the process's `machineType`",
    )
    keeps_commands_in_bucket = True
    how_to_label_tasks = "Add a `process` label with `resourceLabels`."
    own_retries = "errorStrategy 'retry'"
    how_to_resume = "-resume"
    java_options = ("NXF_OPTS",)
    stronger_java_options = ("NXF_JVM_ARGS",)
    reads_https_proxy = True

    def has_written(self, job: Job) -> bool:
        programs = [
            get_path(each, "container").get("commands") or each.get("script") for each in runnables_of(job.json)
        ]
        return bool(_JOB_ID.fullmatch(job.id) or _LAUNCHER.search(json.dumps(programs)))

    def task(self, labels: Mapping[str, str]) -> EngineTask | None:
        names = (value for key, value in sorted(labels.items()) if value and _PROCESS_KEY.fullmatch(key))
        return next((EngineTask(name, shard=labels.get(_TAG_LABEL, "")) for name in names), None)

    def script_urls(self, job: Job) -> list[str]:
        if not (found := _RUNS_SCRIPT.search(" ".join(each.program for each in job.runnables))):
            return []
        fused = found["dir"].startswith("/fusion/gs/")
        url = found["dir"].replace("/fusion/gs/", "gs://", 1) if fused else url_of(job, found["dir"])
        return [f"{url}/.command.run", f"{url}/.command.sh"] if url else []

    def add_from_scripts(self, job: JobJson, scripts: Sequence[str]) -> None:
        launcher, script = scripts
        if name := _NAME.search(launcher):
            labels = {} if self.task(Job(job).labels_with_vms) else {"nextflow-process": name["process"]}
            add_labels_that_fit(
                job, labels | ({_TAG_LABEL: name["tag"]} if name["tag"] and _runs_one_task(script) else {})
            )
        if _runs_one_task(script) and not (GIVES_A_SIZE.search(script) or re.search("-Xmx[0-9]", launcher)):
            set_variables(job, {_HEAP: "grows"})

    def call(self, job: Job, scripts: Sequence[str]) -> str:
        """The task's name, with its input files, since tasks may share a tag."""
        launcher, script = scripts or ("", "")
        name = _NAME.search(launcher)
        return "\n".join([name[0], *_STAGES_INPUT.findall(launcher)]) if name and _runs_one_task(script) else ""

    def sizes_heap(self, job: Job, log: str) -> bool:
        return job.variables.get(_HEAP) != "grows"

    def why_starts_only_once(self, job: Job) -> str:
        if not job.through_exec or _command(job.json).startswith(_SIGNATURE) or _cleaning(job.json):
            return ""
        if any("FUSION_WORK" in variables for variables in variable_maps(job.json)):
            return "rebatch cannot empty a work directory that Fusion mounts"
        return "rebatch cannot find a task's work directory in this job, to empty it"

    def ready_for_rerun(self, job: JobJson) -> None:
        if cleaning := _cleaning(job):
            containers_of(job)[0]["commands"][-1] = cleaning + _command(job)


def _runs_one_task(script: str) -> bool:
    """Whether it is one task's script, and not the one that launches an array's tasks."""
    return "nxf_array_task_dir" not in script


def _command(job: JobJson) -> str:
    """The code that the job's only runnable gives to bash. Empty unless it does so as Nextflow's jobs do."""
    match runnables_of(job):
        case [{"container": {"commands": [*words, "-o", "pipefail", "-c", str(command)]} as container}]:
            return command if [container.get("entrypoint"), *words][-1] == "/bin/bash" else ""
    return ""


def _cleaning(job: JobJson) -> str:
    """The code to put before the job's command. Empty if that is not one of Nextflow's, word for word."""
    found = _LAUNCHES_TASK.fullmatch(_command(job)) or _LAUNCHES_ARRAY.fullmatch(_command(job))
    if not found or reindexes_itself(job):
        return ""
    # Before version 25, an array was launched in the same words as one task.
    finding = _DIR_IN_ARRAY if found.re is _LAUNCHES_ARRAY or task_count_of(job) > 1 else _OWN_DIR
    return f"{_SIGNATURE}rebatch_clean() (\n{finding}{_EMPTY})\nrebatch_clean {found['dir']} || {{\n{_REFUSE}}}\n"
