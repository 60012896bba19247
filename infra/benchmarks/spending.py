"""What hopeless work costs and whether curable work finishes, beside Batch alone and rebatch's earlier rules."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from infra.benchmarks.figures import Baseline, Figure, Result, Target, quantity, require
from infra.benchmarks.night import Bill, Strategy, bill_of
from infra.benchmarks.rig import HOUR
from infra.benchmarks.troubles import Workload, workloads
from rebatch.core.job.shapes import shape_of

ROOT = Path(__file__).parents[2]
EARLIER = "8f51222"
"""The last commit that retried by counting alone. No policy brings its rules back, so its own source is run."""
EARLIER_RIG = "02a77f1"
"""The last commit whose benchmarks can run that source."""
EARLIER_RULES = "earlier rules"


def run(quick: bool) -> Result:
    chosen = workloads(quick)
    with TemporaryDirectory() as folder:
        earlier = bills_under(earlier_tree(Path(folder)), chosen, quick)
    figures = list[Figure]()
    table = [["Workload", "Strategy", "First attempts", "Retries", "Tasks finished", "Runs"]]
    for name, workload in chosen.items():
        peers: list[Strategy] = ["Batch alone"]
        if workload.aim == "resumed":
            peers += ["Batch's ten retries", "always Spot"]
        bills: dict[str, Bill] = {peer: bill_of(workload, peer) for peer in peers}
        bills |= {EARLIER_RULES: earlier[name], "rebatch": bill_of(workload, "rebatch")}
        figures += judged(workload, bills)
        table += [[workload.title * (peer == peers[0]), peer, *_cells(bill)] for peer, bill in bills.items()]
    return Result(figures=figures, table=table)


def earlier_tree(folder: Path) -> Path:
    for commit, part in ((EARLIER, "shared"), (EARLIER_RIG, "infra")):
        git = subprocess.run(["git", "archive", "--output", folder / "part.zip", commit, part], cwd=ROOT, check=False)
        require(git.returncode == 0, f"the baseline needs commit {commit}: run this in a clone with the whole history")
        shutil.unpack_archive(folder / "part.zip", folder)
    return folder


def bills_under(folder: Path, names: Iterable[str], quick: bool) -> dict[str, Bill]:
    """From a process that imports rebatch and the benchmarks from that tree."""
    command = [sys.executable, "-m", "infra.benchmarks.night", "quick" if quick else "full", *names]
    env = os.environ | {"PYTHONPATH": str(folder / "shared")}
    printed = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, check=True).stdout
    return msgspec.json.decode(printed, type=dict[str, Bill])


def judged(workload: Workload, bills: Mapping[str, Bill]) -> Iterator[Figure]:
    ours, earlier = bills["rebatch"], bills[EARLIER_RULES]

    def figure(what: str, unit: str, value: float, before: float, target: Target) -> Figure:
        measure = f"{workload.title}: {what}"
        return Figure(measure, round(value, 2), unit, Baseline(EARLIER_RULES, round(before, 2)), target, detail=True)

    if workload.curable:
        yield figure("tasks finished", "", ours.finished, earlier.finished, Target("at least", workload.curable))
    if workload.task_s:
        in_time = Target("at most", round(earlier.finished_hours + workload.task_s / HOUR, 1))
        yield figure("finished after", "h", round(ours.finished_hours, 1), earlier.finished_hours, in_time)
    if workload.aim == "bounded":
        promised = Target("at most", 200 + 3 * (ours.usd - ours.lost_usd))
        yield figure("retries that failed", "USD", ours.lost_usd, earlier.lost_usd, promised)
    if shape_of(workload.spec).gpus:
        none = Target("at most", 0)
        yield figure("retries on other GPUs", "", ours.retries_on_other_gpus, earlier.retries_on_other_gpus, none)
    if workload.aim == "stopped":
        yield figure("retries", "USD", ours.retry_usd, earlier.retry_usd, Target("at most", 2 * ours.first_usd))
        active = ours.runs.get("active", 0), earlier.runs.get("active", 0)
        yield figure("runs still active after a day", "", *active, Target("at most", 0))
    if workload.aim == "resumed":
        yield figure("cost", "USD", ours.usd, earlier.usd, Target("at most", 1.05 * bills["always Spot"].usd))


def _cells(bill: Bill) -> list[str]:
    return [
        quantity(bill.first_usd, "USD"),
        quantity(bill.retry_usd, "USD") if bill.retry_usd else "",
        f"{bill.finished:,} in {bill.finished_hours:.1f} h" if bill.finished else "0",
        ", ".join(f"{count:,} {state}" for state, count in sorted(bill.runs.items())),
    ]
