"""What `rebatch exec` adds to a client's polling: time for each call, Firestore reads, CPU and memory."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from infra.benchmarks.figures import Baseline, Figure, Result, Target, require
from infra.benchmarks.instance import peak_mb
from infra.benchmarks.rig import DAY, MINUTE, PARENT, PREEMPTED, Rig, job_spec, variables_of
from rebatch.emulators.batch import TaskEnd

POLL_S = 10
HALF_A_CORE = Target("under", 0.5)


class Polling(NamedTuple):
    cores: float
    reads: int
    """Of Firestore documents."""


class Measured(NamedTuple):
    through_s: float
    direct_s: float
    healthy: Polling
    retrying: Polling
    peak_mb: float


def run(quick: bool) -> Result:
    jobs = 100 if quick else 1000
    found = measure(jobs, every_s=POLL_S * jobs / 1000, rounds=3)
    polled = f"{jobs:,} jobs polled every {POLL_S * jobs // 1000} s"
    direct = Baseline("straight to the emulator", 1000 * found.direct_s)
    return Result(
        figures=[
            Figure("GetJob under `rebatch exec`, median", 1000 * found.through_s, "ms", direct, Target("times", 3)),
            Figure(f"CPU of `exec`, with {polled}", found.healthy.cores, "cores", target=HALF_A_CORE),
            Figure("Firestore reads meanwhile", found.healthy.reads, "", target=Target("at most", 0), detail=True),
            Figure("Its CPU when all are in a retry", found.retrying.cores, "cores", target=HALF_A_CORE, detail=True),
            Figure("Its peak memory", found.peak_mb, "MB", target=Target("under", 200)),
        ]
    )


def measure(jobs: int, every_s: float, rounds: int) -> Measured:
    """The jobs are polled while they are healthy, and again after each has been preempted and is in its retry."""
    command = [sys.executable, "-m", "rebatch", "exec", "--", sys.executable, "-P"]
    command.append(str(Path(__file__).with_name("polling_client.py")))
    with Rig(start=time.time()) as rig:
        rig.batch.script = lambda job, _: (
            TaskEnd(PREEMPTED, 5 * MINUTE) if variables_of(job)["REBATCH_ATTEMPT"] == "1" else TaskEnd(0, DAY)
        )
        rig.sweep()
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as process:

            def ask(*call: object) -> Any:
                assert process.stdin and process.stdout
                print(json.dumps(call), file=process.stdin, flush=True)
                require(answer := process.stdout.readline(), f"the client under `rebatch exec` died in {call[0]}")
                return json.loads(answer)

            def polling() -> Polling:
                began, cpu_s = time.monotonic(), _cpu_seconds(process.pid)
                with rig.counting() as calls:
                    states = ask("poll", names, every_s, rounds)
                require(states == {"RUNNING": jobs * rounds}, f"every job should have been RUNNING, not {states}")
                # By the time that the polls should have taken, so that falling behind cannot lower the figure.
                took_s = min(time.monotonic() - began, every_s * rounds)
                return Polling((_cpu_seconds(process.pid) - cpu_s) / took_s, calls["Firestore", "read"])

            names = ask("create", PARENT, [f"job-{number}" for number in range(jobs)], job_spec())
            rig.advance(MINUTE)
            through_s, direct_s = ask("compare", names[0], jobs)
            healthy = polling()
            rig.advance(5 * MINUTE)
            rig.deliver()
            require(len(rig.batch.jobs()) == 2 * jobs, "each job should have had one retry")
            return Measured(through_s, direct_s, healthy, polling(), peak_mb(process.pid))


def _cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system
