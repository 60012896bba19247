"""`rebatch sites`."""

from typing import Any

import click

from rebatch.cli.terminal import json_option, print_json, screen, table, text
from rebatch.core.model.shared_stats import SAMPLES, Stat, quantile, waits_series
from rebatch.core.policy import Site
from rebatch.core.sizing.sites import ENOUGH_WAITS
from rebatch.core.units import format_duration
from rebatch.service.client.connect import connect, with_policy


@click.command("sites")
@json_option
def sites(as_json: bool) -> None:
    """Show how long jobs queue at each of the policy's sites: as stated, and as observed."""
    deployment = with_policy(connect())
    rows = [_row(site, deployment.records.stats(waits_series(site.name), SAMPLES)) for site in deployment.policy.sites]
    if as_json:
        print_json({"sites": rows})
        return
    if not rows:
        click.echo("The policy lists no sites, so every job stays in its own region.")
        return
    made = table("Site", "Place", "Stated", "Median", "90th", "Samples", "Used")
    for column in made.columns[2:6]:
        column.justify = "right"
    for row in rows:
        waits = (row[key] for key in ("stated_s", "median_s", "p90_s"))
        made.add_row(
            text(row["name"]),
            text(", ".join(row["zones"]) or row["region"]),
            *("-" if wait is None else format_duration(max(wait, 0)) for wait in waits),
            str(row["samples"]),
            row["used"],
        )
    screen().print(made)
    click.echo(f"\nThe median of a site's last {SAMPLES} waits is used once it has {ENOUGH_WAITS}.")


def _row(site: Site, waits: list[Stat]) -> dict[str, Any]:
    return {
        "name": site.name,
        "region": site.region,
        "zones": site.zones,
        "stated_s": site.usual_wait_s,
        "median_s": quantile(waits, 0.5) if waits else None,
        "p90_s": quantile(waits, 0.9) if waits else None,
        "samples": len(waits),
        "used": "observed" if len(waits) >= ENOUGH_WAITS else "stated",
    }
