"""The command behind `make bench`."""

import os
import platform
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec
import psutil

from infra.benchmarks import (
    calls,
    chart,
    cold_start,
    gateway,
    large_array,
    latency,
    listing,
    report,
    shrinking,
    spending,
    sweep,
    workload,
)
from infra.benchmarks.figures import Result, Unsound

ROOT = Path(__file__).parents[2]
BENCHMARKS: dict[str, Callable[[bool], Result]] = {
    "latency": latency.run,
    "calls": calls.run,
    "cold-start": cold_start.run,
    "workload": workload.run,
    "spending": spending.run,
    "shrinking": shrinking.run,
    "array": large_array.run,
    "sweep": sweep.run,
    "gateway": gateway.run,
    "listing": listing.run,
}
CHARTED = "latency", "calls", "workload"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--quick", is_flag=True, help="Use small sizes. These results are kept apart from the full ones.")
@click.option("--write-docs", is_flag=True, help="Then put the results that are kept in infra/benchmarks/README.md.")
@click.option("--no-run", is_flag=True, help="Measure nothing: with --write-docs, use the results that are kept.")
def main(names: tuple[str, ...], quick: bool, write_docs: bool, no_run: bool) -> None:
    """Runs the named benchmarks, or all of them, and keeps each one's result under build/benchmarks."""
    folder = ROOT / "build/benchmarks" / ("quick" if quick else "full")
    folder.mkdir(parents=True, exist_ok=True)
    for name in () if no_run else names or BENCHMARKS:
        (folder / f"{name}.json").write_bytes(msgspec.json.encode(_run(name, quick)))
    if write_docs:
        _write_docs(folder)


def _run(name: str, quick: bool) -> Result:
    click.echo(f"## {name}\n")
    began = time.monotonic()
    try:
        result = BENCHMARKS[name](quick)
    except Unsound as why:
        raise click.ClickException("\n".join([f"{name}: {why}", *getattr(why, "__notes__", ())])) from why
    if result.table:
        click.echo(f"{report.markdown(result.table)}\n")
    click.echo(f"{report.figures_table(result.figures)}\n\nTook {time.monotonic() - began:.0f} s.\n")
    return msgspec.structs.replace(result, conditions=_conditions(quick))


def _conditions(quick: bool) -> str:
    cores = os.cpu_count() or 1
    busy = " busy" if os.getloadavg()[0] > 2 * cores else ""
    machine = f"{cores}{busy} {platform.machine()} cores with {psutil.virtual_memory().total / 2**30:.0f} GiB"
    sizes = ", at the small sizes of `--quick`" if quick else ""
    return f"on {datetime.now(UTC):%Y-%m-%d}, on {machine}, under Python {platform.python_version()}{sizes}"


def _write_docs(folder: Path) -> None:
    kept = {name: path for name in BENCHMARKS if (path := folder / f"{name}.json").exists()}
    if not kept:
        raise click.ClickException(f"{folder} has no results: run a benchmark first")
    results = {name: msgspec.json.decode(path.read_bytes(), type=Result) for name, path in kept.items()}
    page, picture = Path(__file__).with_name("README.md"), ROOT / "docs/images/benchmarks.svg"
    page.write_text(report.filled_in(page.read_text("utf-8"), results), "utf-8")
    click.echo(f"Wrote the results of {', '.join(results)}.")
    if missing := [name for name in CHARTED if name not in results]:
        click.echo(f"The chart stays as it is: it needs {', '.join(missing)} too.")
    else:
        picture.write_text(chart.draw([panel for name in CHARTED for panel in results[name].panels]), "utf-8")


if __name__ == "__main__":
    main()
