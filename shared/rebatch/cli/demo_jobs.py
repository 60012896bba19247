"""The demo's jobs, and how each should end. The scripts really run, and really fail."""

import sys
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from rebatch.core.build.demo import demo_job
from rebatch.core.job.fields import JobJson
from rebatch.core.model.cohort import State
from rebatch.core.model.indices import format_indices, parse_indices
from rebatch.core.model.verdict import Cause
from rebatch.core.present.views import RunView

BUCKET = "lab"
SHARDS = 100
MIB_PER_GIB = 8
"""What the emulator lets a task really use, so that running out of memory does not take this machine's."""

_PREEMPT = 'kill -USR1 "$BATCH_EMULATOR_VM"; sleep 60'
# The emulator samples memory, and on a busy machine seldom, so a task that is over its limit stays there until seen.
_NEED_GIB = f"""\
"$PYTHON" -S -c '
import os, sys, time
gib = int(sys.argv[1])
reads = b"A" * (gib * {MIB_PER_GIB} << 20)
time.sleep(1 if gib * 1024 < int(os.environ.get("REBATCH_MEMORY_MIB", 0)) else 120)' """
_BUG = '"$PYTHON" -S -c \'print("mean depth:", 1200 / 0)\''
# Each VM lasts for one of the four epochs.
_EPOCHS = f"""
"$PYTHON" -S -c '
import json, os, sys, urllib.request
storage, call = os.environ["STORAGE_EMULATOR_HOST"], urllib.request.urlopen
epoch = len(json.load(call(storage + "/storage/v1/b/{BUCKET}/o?prefix=epochs/")).get("items", [])) + 1
call(storage + "/upload/storage/v1/b/{BUCKET}/o?uploadType=media&name=epochs/" + str(epoch), b"weights")
sys.exit(epoch < 4)' || {{ {_PREEMPT}; }}
"""
_ARRAY = f"""
[ "$BATCH_TASK_COUNT" = {SHARDS} ] || exit 9
case "$BATCH_TASK_INDEX" in
  17|42|43) [ "${{REBATCH_ATTEMPT:-1}}" -gt 1 ] || {{ {_PREEMPT}; }} ;;
  8|64) {_NEED_GIB} 4 ;;
  99) {_BUG} ;;
  *) [ -z "$REBATCH_ATTEMPT" ] ;;  # fails if any other task is run again
esac
"""


class Ending(NamedTuple):
    indices: str
    state: State
    failures: Mapping[Cause, int]

    def __str__(self) -> str:
        met = " and ".join(f"{count} {cause}" for cause, count in self.failures.items()) or "no failure"
        return f"{self.indices} {self.state} after {met}"


class Story(NamedTuple):
    job_id: str
    job: JobJson
    endings: list[Ending]
    attempts: list[str]
    """The indices of each."""

    def surprise(self, run: RunView | None) -> str:
        """How the run differs from what it should be, if it does."""
        if run is None:
            return f"{self.job_id} never reached the ledger"
        endings = [Ending(task.indices, task.state, task.failures) for task in run.tasks]
        if _listed(endings) != _listed(self.endings):
            return f"the tasks of {self.job_id} are {_listed(endings)}, but should be {_listed(self.endings)}"
        attempts = [attempt.indices for attempt in run.attempts]
        if _tries(attempts) != _tries(self.attempts):
            return f"the attempts of {self.job_id} are {_listed(attempts)}, but should be {_listed(self.attempts)}"
        return ""


def _tries(attempts: list[str]) -> Counter[int]:
    """How often each task ran. Which tasks share a retry depends on when they failed, so that is left open."""
    return Counter(index for indices in attempts for index in parse_indices(indices))


def _listed(items: list[Ending] | list[str]) -> str:
    return "; ".join(sorted(map(str, items)))


_job = partial(demo_job, PYTHON=sys.executable)


def stories() -> list[Story]:
    def single(job_id: str, job: JobJson, state: State, cause: Cause, failures: int) -> Story:
        attempts = failures + (state is State.SUCCEEDED)
        return Story(job_id, job, [Ending("0", state, {cause: failures})], ["0"] * attempts)

    preempted = _job(f'[ "${{REBATCH_ATTEMPT:-1}}" -gt 2 ] || {{ {_PREEMPT}; }}', spot=True)
    forgetful = _job("echo done > qc.txt", REBATCH_OUTPUTS=f"gs://{BUCKET}/qc.txt")
    resuming = _job(_EPOCHS, spot=True, REBATCH_CHECKPOINT=f"gs://{BUCKET}/epochs/")
    untroubled = format_indices(parse_indices(f"0-{SHARDS - 1}") - parse_indices("8,17,42,43,64,99"))
    array = [
        Ending(untroubled, State.SUCCEEDED, {}),
        Ending("17,42-43", State.SUCCEEDED, {Cause.PREEMPTED: 1}),
        Ending("8,64", State.SUCCEEDED, {Cause.OUT_OF_MEMORY: 1}),
        Ending("99", State.FAILED, {Cause.APPLICATION: 1}),
    ]
    return [
        single("train", preempted, State.SUCCEEDED, Cause.PREEMPTED, 2),
        single("finetune", resuming, State.SUCCEEDED, Cause.PREEMPTED, 3),
        single("align-a", _job(f"{_NEED_GIB} 4"), State.SUCCEEDED, Cause.OUT_OF_MEMORY, 1),
        single("align-b", _job(f"{_NEED_GIB} 4"), State.SUCCEEDED, Cause.OUT_OF_MEMORY, 1),
        single("assemble", _job(f"{_NEED_GIB} 10"), State.SUCCEEDED, Cause.OUT_OF_MEMORY, 2),
        single("report", forgetful, State.FAILED, Cause.MISSING_OUTPUT, 2),
        single("stats", _job(_BUG), State.FAILED, Cause.APPLICATION, 1),
        Story("shards", _job(_ARRAY, tasks=SHARDS, spot=True), array, [f"0-{SHARDS - 1}", "17,42-43", "8,64"]),
    ]
