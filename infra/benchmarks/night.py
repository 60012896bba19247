"""One workload under one strategy, and its bill: from what the emulated Batch ran, at list price.

As a program, it prints the bills of the named workloads under whichever rebatch it imports.
`spending` runs the earlier rules with this program as it was at `EARLIER_RIG`, so its workloads must not change.
"""

import sys
from collections import Counter
from copy import deepcopy
from functools import partial
from typing import Literal

import msgspec
from google.cloud import batch_v1

from infra.benchmarks.fast_rig import FastRig
from infra.benchmarks.figures import require
from infra.benchmarks.rig import HOUR, PREEMPTED, Originals, is_retry, variables_of
from infra.benchmarks.scenario import START_UP_S
from infra.benchmarks.troubles import SAVE_EVERY_S, Training, Workload, spot_life_s, workloads
from rebatch.cloud.batch import to_json
from rebatch.core.job.shapes import shape_of
from rebatch.core.machines.machine_types import memory_share_mib, usd_per_task_hour
from rebatch.core.model.shape import Shape
from rebatch.emulators.batch import Execution, TaskEnd

BUCKET = "checkpoints"

Strategy = Literal["rebatch", "Batch alone", "Batch's ten retries", "always Spot"]


class Bill(msgspec.Struct, kw_only=True):
    first_usd: float = 0
    retry_usd: float = 0
    lost_usd: float = 0
    """Of the retries that did not succeed."""
    finished: int = 0
    finished_hours: float = 0
    """Until the last task that succeeded did so."""
    retries_on_other_gpus: int = 0
    runs: dict[str, int] = {}
    """How many were left in each state."""

    @property
    def usd(self) -> float:
        return self.first_usd + self.retry_usd


def bill_of(workload: Workload, strategy: Strategy) -> Bill:
    with FastRig(supervised=strategy == "rebatch") as rig:
        night = Night(rig, workload, strategy)
        rig.play(workload.watched_for_s)
        return night.bill()


class Night:
    """Scripts the rig's Batch. A job's variable JOB says which of the workload's jobs it is, or is a retry of."""

    def __init__(self, rig: FastRig, workload: Workload, strategy: Strategy) -> None:
        self._rig, self._workload, self._strategy, self._began = rig, workload, strategy, rig.now
        self._asked, self._originals = shape_of(workload.spec), Originals()
        self._shapes: dict[str, Shape] = {}
        self._ran: list[tuple[tuple[int, int], Shape, Execution]] = []
        self._tries, self._saves = Counter[int](), Counter[int]()
        rig.batch.script = self._outcome
        rig.cloud.storage.create_bucket(BUCKET)
        for number in range(workload.jobs):
            rig.after(workload.arriving_over_s * number / workload.jobs, partial(self._submit, number))

    def bill(self) -> Bill:
        bill, started, succeeded = Bill(runs=self._rig.states()), set(), set()
        for task, shape, ran in self._ran:
            end = ran.end or self._rig.now
            usd = usd_per_task_hour(shape) * (end - ran.start) / HOUR
            require(task not in succeeded, "a task ran again after it had succeeded")
            if task in started:
                bill.retry_usd += usd
                bill.lost_usd += usd * (ran.exit_code != 0)
                bill.retries_on_other_gpus += (shape.gpus, shape.gpu_type) != (self._asked.gpus, self._asked.gpu_type)
            else:
                bill.first_usd += usd
            started.add(task)
            if ran.exit_code == 0:
                succeeded.add(task)
                bill.finished_hours = max(bill.finished_hours, (end - self._began) / HOUR)
        bill.finished = len(succeeded)
        return bill

    def _submit(self, number: int) -> None:
        spec = deepcopy(self._workload.spec)
        task = spec["taskGroups"][0]["taskSpec"]
        task["environment"]["variables"]["JOB"] = str(number)
        if isinstance(self._workload.program, Training):
            task["environment"]["variables"]["REBATCH_CHECKPOINT"] = f"gs://{BUCKET}/{number}/"
        if self._strategy == "Batch's ten retries":
            task["maxRetryCount"] = 10
        self._rig.submit(f"job-{number}-{self._tries[number]}", spec)

    def _outcome(self, job: batch_v1.Job, position: int) -> TaskEnd:
        if (uid := job.uid) not in self._shapes:
            self._shapes[uid] = shape_of(to_json(job)) if is_retry(job) else self._asked
        number, index = int(variables_of(job)["JOB"]), self._originals.index(job, position)
        shape, program, execution = self._shapes[uid], self._workload.program, self._rig.batch.executions[-1]
        self._ran.append(((number, index), shape, execution))
        if isinstance(program, Training):
            return self._train(number, program.saves - self._saves[number], shape, execution)
        return program(index, memory_share_mib(shape) / memory_share_mib(self._asked))

    def _train(self, number: int, saves_left: int, shape: Shape, execution: Execution) -> TaskEnd:
        def save() -> None:
            if execution.end is None:
                self._saves[number] += 1
                self._rig.cloud.storage.put(BUCKET, f"{number}/step-{self._saves[number]}", b"weights")
                self._rig.after(SAVE_EVERY_S, save)

        self._tries[number] += 1
        self._rig.after(START_UP_S + SAVE_EVERY_S, save)
        seconds, life_s = START_UP_S + saves_left * SAVE_EVERY_S, spot_life_s(number, self._tries[number])
        if not shape.spot or life_s >= seconds:
            return TaskEnd(0, seconds)
        if self._strategy == "always Spot":
            self._rig.after(life_s + 1, partial(self._submit, number))
        return TaskEnd(PREEMPTED, life_s)


if __name__ == "__main__":
    size, *names = sys.argv[1:]
    bills = {name: bill_of(workloads(size == "quick")[name], "rebatch") for name in names}
    sys.stdout.buffer.write(msgspec.json.encode(bills))
