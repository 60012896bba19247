"""Brings a command's exit code out of a job of Cromwell's.

Cromwell's script writes that code to the file `rc` and exits 0, so Batch calls a task that ran out of memory a success.
Two of the job's runnables are given shell code here, and `diagnosis/cromwell.py` reads what they report:

- The one that copies the outputs to the bucket. If it fails, the job fails, as it would without rebatch.
- A new last one. It is reached only if the job would have succeeded, and fails it unless `rc` is 0. It exits with a
  code of rebatch's own, so that the job can still be shown to Cromwell as a success if no retry cures it.
"""

import re
from contextlib import suppress
from string import Template

from rebatch.core.batch.fields import Part, get_path, runnables_of, task_count_of
from rebatch.core.batch.status import Job, task_spec_of

COMMAND_FAILED, COMMAND_KILLED = 200, 237
"""What the last runnable exits with: the second if `rc` is 137, which needs no log to diagnose."""

_TAG = "RebatchExitCode"
_DELOCALIZES = re.compile(r"/bin/bash (/[\w/-]+)/gcs_delocalization\.sh", re.ASCII)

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


def bring_out_exit_code(job: Job) -> None:
    """Changes `job` in place, unless it is not laid out as Cromwell's are."""
    if not (found := _delocalization(job)):
        return
    container, root = found
    container["commands"] = _shell(_DELOCALIZE, root)
    last = {"container": container | {"commands": _shell(_EXIT, root)}, "labels": {"tag": _TAG}}
    task_spec_of(job)["runnables"].append(last)


def hides_exit_code(job: Job) -> bool:
    """For a job of Cromwell's: whether `bring_out_exit_code` can do nothing for it."""
    return not (_delocalization(job) or working_folder(job))


def working_folder(job: Job) -> str:
    """Where the command works and keeps its temporary files. Empty unless `bring_out_exit_code` changed the job."""
    ours = (each for each in runnables_of(job) if get_path(each, "labels").get("tag") == _TAG)
    found = re.search(r"cat (\S+)/rc\)", " ".join(get_path(next(ours, {}), "container").get("commands", ())))
    return found[1] if found else ""


def scale_memory_variables(job: Job, factor: float) -> None:
    """Cromwell tells the command its memory, as MEM_SIZE of MEM_UNIT. The unit stays the one that the WDL gave."""
    for runnable in runnables_of(job) if get_path(job, "labels").get("submitter") == "cromwell" else ():
        variables = get_path(runnable, "environment", "variables")
        with suppress(KeyError, ValueError):
            variables["MEM_SIZE"] = str(round(float(variables["MEM_SIZE"]) * factor, 3))


def _delocalization(job: Job) -> tuple[Part, str] | None:
    """The container that copies the outputs, and the folder that it copies from."""
    for runnable in runnables_of(job) if task_count_of(job) == 1 else ():
        match get_path(runnable, "container"):
            case {"entrypoint": "/bin/sh", "commands": ["-c", str(command)]} as container:
                if found := _DELOCALIZES.fullmatch(command):
                    return container, found[1]
    return None


def _shell(code: str, root: str) -> list[str]:
    return ["-c", Template(_REPORT + code).safe_substitute(root=root).lstrip()]
