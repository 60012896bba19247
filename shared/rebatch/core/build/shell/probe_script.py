"""The probe's constant shell text.

It is two script runnables, which run on the VM itself and need only a POSIX shell. The watcher runs in the background,
and keeps its peaks in /dev/shm, which a full disk does not affect. The reporter runs last, even after a failure, and
prints one line that Batch turns into a status event of the task.
"""

from rebatch.core.job.probe_report import PREFIX, PROBE_SIGNATURE
from rebatch.core.model.use import FULL_UNDER_MIB

ROOT = "REBATCH_PROBE_ROOT"
"""The directory under which the probe looks for /proc and /dev/shm. Only an emulated VM sets it."""


# The task's own variables reach the probe too, so it trusts none. `df` is given only local disks, which cannot hang.
_SHARED = r"""exec 2>/dev/null
root=${REBATCH_PROBE_ROOT-}
unset IFS BLOCK_SIZE DF_BLOCK_SIZE
export LC_ALL=C PATH="$root/bin:/usr/bin"
tasks=$root/dev/shm/rebatch-probe
own=$tasks/${BATCH_JOB_UID-}-${BATCH_TASK_INDEX-}-${BATCH_TASK_RETRY_ATTEMPT-}
peak=0 disks= devices= mounts=
while read -r device mount type options rest; do
  case $mount in *[!A-Za-z0-9/_.-]*) continue ;; esac
  case "$devices " in *" $device "*) continue ;; esac
  case "$device $options" in
    /dev/loop* | /dev/fuse*) ;;
    /dev/*" rw"*) devices="$devices $device" mounts="$mounts $mount" ;;
  esac
done <"$root/proc/mounts"
read_counters() {
  kills=0 cpus=0 busy=0 all=0
  while read -r name count; do [ "$name" != oom_kill ] || kills=$count; done <"$root/proc/vmstat"
  while read -r name user nice system idle iowait irq softirq steal rest; do
    case $name in
      cpu) busy=$((user + nice + system + irq + softirq)); all=$((busy + idle + iowait + steal)) ;;
      cpu*) cpus=$((cpus + 1)) ;;
      *) break ;;
    esac
  done <"$root/proc/stat"
}
sample() {
  while read -r name kib rest; do
    case $name in
      MemTotal:) total=$kib ;;
      MemAvailable:) mib=$(((total - kib) / 1024)); [ "$mib" -le "$peak" ] || peak=$mib; break ;;
    esac
  done <"$root/proc/meminfo"
  [ -n "$mounts" ] || return 0
  disks=$(df -Pk $mounts | while read -r device size used free capacity mount; do
    [ "$size" -ge 1048576 ] || continue
    used=$((used / 1024)) free=$((free / 1024))
    for old in $disks; do
      [ "${old%%:*}" != "$mount" ] || [ "${old##*:}" -gt "$free" ] || { echo "$old"; continue 2; }
    done
    echo "$mount:$used:$free"
  done)
}
"""

# Each watcher makes its directory before it looks for others, so of two that overlap, at least one sees the other.
_WATCH = rf"""read_counters
sample
full=
for disk in $disks; do [ "${{disk##*:}}" -ge {FULL_UNDER_MIB} ] || full="$full full_before=${{disk%%:*}}"; done
mkdir -p "$own" && echo "$$ $kills $busy $all$full" >"$own/start" || exit 0
for other in "$tasks"/*; do
  [ "$other" != "$own" ] && read -r pid rest <"$other/start" || continue
  if kill -0 "$pid"; then echo >"$own/shared"; echo >"$other/shared"; else rm -rf "$other"; fi
done
saved= samples=0
while [ -d "$own" ]; do
  [ "$saved" = "$peak $disks" ] || {{ echo $peak $disks >"$own/new" && mv "$own/new" "$own/peaks"; }}
  saved="$peak $disks" samples=$((samples + 1))
  [ "$samples" -lt 50 ] && sleep 0.2 || sleep 1 || break
  sample
done
exit 0
"""

_REPORT = rf"""read -r pid kills_before busy_before all_before full <"$own/start" || exit 0
read -r peak disks <"$own/peaks"
shared=0
[ ! -e "$own/shared" ] || shared=1
rm -rf "$own"
sample
read_counters
cpu=$((1000 * cpus * (busy - busy_before) / (all > all_before ? all - all_before : 1)))
set -- "memory_mib=$peak cpu_milli=$cpu kills=$((kills - kills_before)) shared=$shared" $disks $full
printf '{{"batch/custom/event": "{PREFIX}%s"}}\n' "$*"
exit 0
"""

WATCHER = PROBE_SIGNATURE + _SHARED + _WATCH
REPORTER = PROBE_SIGNATURE + _SHARED + _REPORT
