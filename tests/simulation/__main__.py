"""python -m tests.simulation --seeds 0:20000 --jobs 2"""

import sys
import time
from collections import Counter
from functools import partial
from multiprocessing import Pool

import click

from tests.simulation.bills import OUTLASTED
from tests.simulation.chains import simulate_chain
from tests.simulation.mutations import MUTATIONS, without
from tests.simulation.promises import GAPS
from tests.simulation.simulation import simulate as simulate_runs


def _summary(simulate, rule, seed):
    with without(rule):
        result = simulate(seed)
    return seed, result.violation, result.seen


def _seeds(text):
    start, _, stop = text.partition(":")
    if not (start.isdecimal() and stop.isdecimal() and int(start) < int(stop)):
        raise ValueError("write a range such as 0:1000")
    return range(int(start), int(stop))


@click.command()
@click.option("--seeds", type=_seeds, default="0:1000", metavar="FROM:TO", help="The seeds to run; TO is left out.")
@click.option("--seed", type=int, help="Run one seed, and print its history.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="How many processes to use.")
@click.option("--without", "rule", type=click.IntRange(1, len(MUTATIONS)), help="Remove a rule; stop at a failure.")
@click.option("--chains", is_flag=True, help="Run the seeds in which people continue runs.")
def main(seeds, seed, jobs, rule, chains):
    """Runs the service under seeded faults. Exits 1 if a promise is broken."""
    simulate = simulate_chain if chains else simulate_runs
    if seed is not None:
        sys.exit(_tell(simulate, seed, rule))
    began, ran, failed, seen = time.monotonic(), 0, [], Counter()
    with Pool(jobs) as pool:
        for each, violation, counts in pool.imap(partial(_summary, simulate, rule), seeds, chunksize=10):
            ran += 1
            seen.update(+counts)
            if violation:
                failed.append(each)
                click.echo(f"seed {each}: {violation}", err=True)
                if rule:
                    break
    if failed:
        _tell(simulate, failed[0], rule)
    else:
        click.echo("\n".join(f"{count:>9,}  {what}" for what, count in sorted(seen.items())))
    if not chains:
        click.echo(_in_brief(seen))
    click.echo(f"{ran:,} seeds in {time.monotonic() - began:.0f}s: {len(failed)} broke a promise")
    sys.exit(bool(failed))


def _in_brief(seen):
    """The main figures of a run of seeds."""
    worse = sum(count for what, count in seen.items() if what.startswith("worse, because"))
    return (
        f"\nThey created {seen['retry created']:,} retries, killed {seen['function killed']:,} functions and chose "
        f"scouts {seen['scouts are chosen']:,} times.\nOf the jobs that would have succeeded on Batch alone, "
        f"{seen['no worse']:,} succeeded, and a person, a pause or a limit stopped {worse:,}.\n"
        f"Each gap, in the order of the table, was met this often: {'; '.join(f'{seen[gap]:,}' for gap in GAPS)}.\n"
        f"Larger retries lost over $100 in {seen['larger retries lose over $100']:,} runs, and the proviso of "
        f'"No surprise bill" excused {seen[OUTLASTED]:,}.'
    )


def _tell(simulate, seed, rule):
    with without(rule):
        result = simulate(seed)
    click.echo("\n".join(result.lines()))
    click.echo(f"seed {seed}: {result.violation or 'every promise was kept'}")
    return bool(result.violation)


if __name__ == "__main__":
    main()
