"""Google Cloud Batch v1 and v1alpha on this machine, over gRPC and REST.

By default tasks are scripted: `Batch.script` says how each ends, `Batch.queue` how long each job waits, and nothing
happens until `Batch.advance` is called. With `execute=True` they really run, on real time, each in a new directory.
A script can then preempt its own VM with `kill -USR1 $BATCH_EMULATOR_VM`. `Unknowns` sets what Google leaves open.

Gaps:
- No IAM, quotas of calls, volumes, disks, GPUs, networks, secret variables or instance templates. Of a machine type
  only the size is checked, and only where its name tells it. All but three regions have the zones a, b and c.
- Of v1alpha's own fields only `dependencies` and `instanceFlexibilityPolicy` have an effect, and a job always gets the
  first machine type that the latter lists.
- Barriers do not wait. There are no runnable, barrier or custom events, and no agent logs.
- Ended jobs are not deleted after 60 days. Tasks are never preempted before they start.
- The text of the two-day and 14-day limits and of most refusals, and the `type` of task events, are invented.
- A scripted task is one `TaskEnd`: it meets `maxRunDuration`, but its runnables are not looked at.
- There is no Docker. A container's program runs on the host, with the Entrypoint, Cmd and Env of its image if the
  local registry has that. Its volumes are ignored, and so are its options, except those that set variables.
- Real tasks are not sandboxed: they run as the emulator's user, with its files and network. Where Linux allows no PID
  namespace, they can also signal that user's processes, and a daemon that leaves both its process group and its parent
  between two samples is not found. Memory is sampled up to ten times a second, so a short peak can pass. A background
  runnable's `timeout` is ignored. Output reaches the log when the attempt ends: its last 10,000 lines.
"""

from rebatch.emulators.batch.emulator import Batch
from rebatch.emulators.batch.options import Execution, TaskEnd, Unknowns, Wait

__all__ = ["Batch", "Execution", "TaskEnd", "Unknowns", "Wait"]
