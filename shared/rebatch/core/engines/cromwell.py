"""Cromwell, and how a command's exit code is brought out of its jobs.

Cromwell's script writes that code to the file `rc` and exits 0, so Batch calls a task that ran out of memory a success.
Two of the job's runnables are given shell code here, and `command_end` reads what they report:

- The one that copies the outputs to the bucket. If it fails, the job fails, as it would without rebatch.
- A new last one. It is reached only if the job would have succeeded, and fails it unless `rc` is 0. It exits with a
  code of rebatch's own, so that the job can still be shown to Cromwell as a success if no retry cures it.

A task with a `checkpointFile` also has the runnables that restore, save and delete that file replaced.
"""

import json
import re
import shlex
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from string import Template

from rebatch.core.engines.protocol import CommandEnd, Engine, EngineTask, Knobs
from rebatch.core.job.fields import (
    JobJson,
    Part,
    containers_of,
    get_path,
    runnables_of,
    set_variables,
    task_count_of,
    task_spec_of,
)
from rebatch.core.job.shapes import shape_of
from rebatch.core.job.view import Job
from rebatch.core.output_paths import CHECKPOINT

COMMAND_FAILED, COMMAND_KILLED = 200, 237
"""What the last runnable exits with: the second if `rc` is 137, which needs no log to diagnose."""

_TAG = "RebatchExitCode"
_DELOCALIZES = re.compile(r"/bin/bash (/[\w/-]+)/gcs_delocalization\.sh", re.ASCII)
_CALL_FOLDER = re.compile(r"(gs://[^\s'\"]+?)(?:/attempt-[0-9]+)?/gcs_delocalization\.sh")
_REPORTED = re.compile(r"^rebatch: the command exited with code (?:([0-9]{1,3})|unknown)(?:; it sets (.*))?$", re.M)
_MISSING = re.compile(r"^Required (?:file|directory) output '.*' does not exist\.$", re.M)
_NOT_THE_COMMANDS = re.compile(
    r"rebatch: the (end of std|command exited)|Required \w+ output '"
    r"|[0-9/]{10} [0-9:]{8} ((Starting|Done) (container setup|(de)?localization)|(Del|L)ocaliz"
    r"|Running (user|\w+ checkpointing) )"
)
_COMPUTED = re.compile(r"[$`]")
_SHARED_MEMORY = re.compile(r"--shm-size=([0-9]+(?:\.[0-9]+)?)m")

# What the command printed is repeated, since the lines about copying its outputs have pushed it up the log.
# A heap size is quoted because the job does not hold the command, which is in the file `script`.
_REPORT = r"""
report() {
  [ -e $root/rc ] || return 0
  rc=$(cat $root/rc)
  if [ "$rc" != 0 ]; then
    echo "rebatch: the end of stdout:"; tail -c 4000 $root/stdout | tail -n 20; echo
    echo "rebatch: the end of stderr:"; tail -c 100000 $root/stderr | tail -n 500; echo
    df -Pk $root | awk 'NR == 2 && $4 < 1024 { print "No space left on device: $root" }'
    heap=$(grep -v '^ *#' $root/script | grep -E -o -e '(-Xmx|-XX:MaxHeapSize=|--max.old.space.size[= ])[^ ]+' |
      head -n 9)
  fi
  echo "rebatch: the command exited with code ${rc:-unknown}"${heap:+"; it sets "}$heap
}
"""
# Every attempt writes to one folder of the bucket. What a failed attempt left there would pass for this one's work: an
# optional output that this one did not make, or a file in a directory output, which is only ever added to.
# Cromwell's script gives each output four lines: its kind, its URL, its path, and whether it is optional.
# A directory is removed only if its URL ends in its name, so never the call's own folder.
_DELOCALIZE = r"""
if [ "${REBATCH_ATTEMPT:-1}" -gt 1 ] || [ "${BATCH_TASK_RETRY_ATTEMPT:-0}" -gt 0 ]; then
  awk -F '"' '$2 ~ /^(optional|required)$/ && url ~ "^gs://[^*?[]*$" { print kind, $2; print url; print path }
    { kind = url; url = path; path = $2 }' $root/gcs_delocalization.sh |
  while read -r kind need && read -r url && read -r path; do
    url=${url%/} path=${path%/}
    case "$kind $need $url" in
      directory*/. | directory*/..*) ;;
      directory*" gs://"*/*/"${path##*/}") gsutil -m rm -r "$url/" ;;
      file*" optional gs://"*) [ -e "$path" ] || gsutil rm "$url" ;;
    esac </dev/null >/dev/null 2>&1
  done
fi
/bin/bash $root/gcs_delocalization.sh && exit
code=$?
report
[ "$rc" = 137 ] && exit 137
exit $code
"""
_EXIT = f"""
[ "$(cat $root/rc)" = 0 ] && exit
report
[ "$rc" = 137 ] && exit {COMMAND_KILLED}
exit {COMMAND_FAILED}
"""

_RESTORES = re.compile(r"gsutil cp ((gs://[\w./=+@-]+)/__checkpointing/[\w./=+@-]+) (/[\w./=+@-]+) \|\| touch \3")
_ENCODED = re.compile(r'b64decode\("((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"\)')
_SLEEPS = re.compile(r"^ *sleep ([0-9]{1,9})\ndone\Z", re.M)
_SETTLE_S = 10

_RESTORE_CHECKPOINT = """
{ gsutil cp "$url" "$file" || gsutil cp "$kept$try" "$file"; } 2>/dev/null || touch "$file" || exit
md5sum <"$file" >"$copy.md5"
"""
# Only new content is uploaded, so the object's time tells when the task last made progress.
# A command that dies may leave the file half-written. So a copy counts only if the command is still running some
# seconds after it was made. Cromwell's script writes rc.tmp as the command ends, and later renames it.
_SAVE_CHECKPOINT = """
stamp() { stat -c '%z %s' "$file" 2>/dev/null; }
pause=$interval
while rm -f "$copy"; sleep "$pause"; do
  pause=$interval
  before=$(stamp) && cp "$file" "$copy" 2>/dev/null || continue
  [ "$(stamp)" = "$before" ] || { pause=$settle; continue; }
  sleep "$settle"
  if [ -e $root/rc.tmp ] || [ -e $root/rc ]; then exit; fi
  sum=$(md5sum <"$copy") && [ "$sum" != "$(cat "$copy.md5")" ] || continue
  gsutil -q cp "$copy" "$url" && echo "$sum" >"$copy.md5"
done
"""
# Cromwell deletes the checkpoint here whatever the command's code, so that its own next try starts afresh. That still
# holds: a failed command's is moved to where only the retries of this try look.
_CLEAR_CHECKPOINT = """
exec >/dev/null 2>&1
if [ "$(cat $root/rc)" = 0 ]; then
  gsutil rm "$kept*"
else
  gsutil cp "$url" "$kept$try"
fi
gsutil rm "$url"
"""


class Cromwell(Engine):
    name = "Cromwell"
    knobs = Knobs(
        memory="`memory` in the task's runtime",
        disk="`disks` or `bootDiskSizeGb` in the task's runtime",
        time_limit="`batch-timeout` in the backend's configuration",
        spot_retries="`preemptible` in the task's runtime",
        retries="`maxRetries` in the task's runtime",
        place="`zones` in the task's runtime",
        machine="set `cpuPlatform` in the task's runtime",
    )
    try_label = "wdl-attempt"
    repeats_command = True
    keeps_commands_in_bucket = True
    own_retries = "maxRetries and preemptible"
    awaits_deletion = True  # version 89 does
    hides_exit_codes = True

    def has_labelled(self, labels: Mapping[str, str]) -> bool:
        return labels.get("submitter") == "cromwell" or "cromwell-workflow-id" in labels

    def task(self, labels: Mapping[str, str]) -> EngineTask | None:
        name, shard = labels.get("wdl-task-name"), labels.get("wdl-shard-index", "")
        return EngineTask(name, labels.get("wdl-call-alias", ""), shard if shard.isdigit() else "") if name else None

    def call(self, job: Job, scripts: Sequence[str]) -> str:
        """The shards of a scattered subworkflow have the same labels, and only their folders tell them apart."""
        workflow, task = job.labels_with_vms.get("cromwell-workflow-id"), self.task(job.labels_with_vms)
        folders = _CALL_FOLDER.findall(json.dumps(runnables_of(job.json)))
        return " ".join([workflow, str(task), *folders[:1]]) if workflow and task else ""

    def adapt(self, job: JobJson) -> None:
        if found := _delocalization(job):
            container, root = found
            _keep_checkpoint(job, root, get_path(job, "labels").get(self.try_label, "1"))
            container["commands"] = _shell(_REPORT + _DELOCALIZE, root)
            last = {"container": container | {"commands": _shell(_REPORT + _EXIT, root)}, "labels": {"tag": _TAG}}
            task_spec_of(job)["runnables"].append(last)

    def blind_spot(self, job: Job) -> str:
        if _delocalization(job.json) or self.working_folder(job):
            return ""
        return (
            "rebatch does not know how this version of Cromwell lays out a job, so it cannot see a command's exit "
            "code: preemptions and faults of the VM are retried, but a lack of memory or disk may not be"
        )

    def scale_memory(self, job: JobJson, factor: float) -> None:
        """Cromwell tells the command its memory, as MEM_SIZE of MEM_UNIT. The unit stays the one that the WDL gave.

        /dev/shm gets what Cromwell would give it at the new size. That is only a limit, so it is never lowered.
        """
        memory_mib = shape_of(job).memory_mib
        shared_mib = min(memory_mib * 4 // 5, memory_mib - 2000)
        for container in containers_of(job):
            if (found := _SHARED_MEMORY.fullmatch(container.get("options") or "")) and float(found[1]) < shared_mib:
                container["options"] = f"--shm-size={shared_mib}m"
        for runnable in runnables_of(job):
            variables = get_path(runnable, "environment", "variables")
            with suppress(KeyError, ValueError):
                variables["MEM_SIZE"] = str(round(float(variables["MEM_SIZE"]) * factor, 3))

    def working_folder(self, job: Job) -> str:
        ours = (each for each in runnables_of(job.json) if get_path(each, "labels").get("tag") == _TAG)
        found = re.search(r"cat (\S+)/rc\)", " ".join(get_path(next(ours, {}), "container").get("commands", ())))
        return found[1] if found else ""

    def command_end(self, exit_code: int | None, log: str | None) -> CommandEnd:
        """The command's log ends with its heap options, if those are fixed."""
        rc, heap_options = (_REPORTED.findall(log or "") or [("", "")])[-1]
        lines = [line for line in (log or "").split("\n") if not _NOT_THE_COMMANDS.match(line)]
        if heap_options and not _COMPUTED.search(heap_options):
            lines.append(f"  {heap_options}")
        missing = _MISSING.findall(log or "") if rc == "0" else []
        return CommandEnd(
            exit_code=int(rc or 0) or (137 if exit_code == COMMAND_KILLED else exit_code),
            log=log and "\n".join(lines),
            missing_output=missing[-1] if missing else "",
            code_unknown="the command failed with the code in rc" if exit_code == COMMAND_FAILED and not rc else "",
            reaches_engine=exit_code in (COMMAND_FAILED, COMMAND_KILLED),
        )


def _shell_commands(job: JobJson) -> dict[str, Part]:
    """The containers that give a shell some code, by that code."""
    found = {}
    for container in containers_of(job):
        match container:
            case {"entrypoint": "/bin/sh" | "/bin/bash", "commands": ["-c", str(command)]}:
                found[command] = container
    return found


def _delocalization(job: JobJson) -> tuple[Part, str] | None:
    """The container that copies the outputs, and the folder that it copies from."""
    for command, container in _shell_commands(job).items() if task_count_of(job) == 1 else ():
        if found := _DELOCALIZES.fullmatch(command):
            return container, found[1]
    return None


def _keep_checkpoint(job: JobJson, root: str, cromwells_try: str) -> None:
    """Lets retries resume from the task's `checkpointFile`. Nothing changes unless all its runnables are recognised."""
    containers = _shell_commands(job)
    if not (restores := next(filter(None, map(_RESTORES.fullmatch, containers)), None)):
        return
    url, call_folder, file = restores.groups()
    clears, clears_spare = (containers.get(f"gsutil rm '{url}{ending}'") for ending in ("", "-tmp"))
    savers = [(each, interval_s) for code, each in containers.items() if (interval_s := _saves_every_s(code, url))]
    if not (clears and clears_spare and len(savers) == 1):
        return
    [(saves, interval_s)] = savers
    values = {
        "url": url,
        "file": file,
        "copy": f"{root}/.rebatch-checkpoint",
        "kept": f"{call_folder}/__checkpoint_of_try_",
        "try": cromwells_try,
        "interval": str(interval_s),
        "settle": str(min(interval_s, _SETTLE_S)),
    }
    given = " ".join(f"{name}={shlex.quote(value)}" for name, value in values.items())
    containers[restores[0]]["commands"] = _shell(given + _RESTORE_CHECKPOINT, root)
    saves["commands"] = _shell(given + _SAVE_CHECKPOINT, root)
    clears["commands"] = _shell(given + _CLEAR_CHECKPOINT, root)
    task_spec = task_spec_of(job)
    task_spec["runnables"] = [each for each in task_spec["runnables"] if each.get("container") is not clears_spare]
    set_variables(job, {CHECKPOINT: url})


def _saves_every_s(command: str, url: str) -> int:
    """0 unless the command is Cromwell's loop that saves a checkpoint there, which it sends in base 64."""
    script = b64decode(found[1]).decode(errors="replace") if (found := _ENCODED.search(command)) else ""
    return int(sleeps[1]) if url in script and (sleeps := _SLEEPS.search(script)) else 0


def _shell(code: str, root: str) -> list[str]:
    return ["-c", Template(code).safe_substitute(root=root).lstrip()]
