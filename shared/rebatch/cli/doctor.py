"""`rebatch doctor`."""

import sys
from collections import Counter

import click
import msgspec

from rebatch.cli.terminal import FAILED, UNREACHABLE, json_option, print_json, screen, table, text
from rebatch.core.build.canary import DEFAULT_IMAGE, canary_job
from rebatch.core.errors import BadInput
from rebatch.core.units import parse_duration
from rebatch.service.client.canary.flight import Canary
from rebatch.service.client.connect import connect
from rebatch.service.client.doctor import Check, Health, examine

_STYLES = {Health.OK: "green", Health.WARNING: "yellow", Health.NOT_CHECKED: "dim"}


@click.command()
@click.option("--canary", is_flag=True, help="Also run a small array that fails on purpose, and follow its retries.")
@click.option("--service-account", default="", metavar="EMAIL", help="The canary's. Give one that your jobs use.")
@click.option("--network", default="", metavar="NAME", help="The canary's, as projects/P/global/networks/N.")
@click.option("--subnetwork", default="", metavar="NAME", help="The canary's, as projects/P/regions/R/subnetworks/S.")
@click.option("--no-external-ip", "private", is_flag=True, help="Give the canary's VM no external address.")
@click.option("--image", default="", metavar="IMAGE", help=f"The canary's, with /bin/sh. Default: {DEFAULT_IMAGE}.")
@click.option("--region", default="", metavar="REGION", help="The canary's. Default: the first of REBATCH_REGIONS.")
@click.option("--timeout", default="", metavar="DURATION", help="How long to follow the canary. Default: 20m.")
@json_option
def doctor(canary: bool, as_json: bool, timeout: str, region: str, private: bool, image: str, **placement: str) -> None:
    """Check a deployment, and name the fix for each fault.

    Exits 1 if there is a fault, and 3 if nothing could be checked at all.
    """
    if not canary and any([timeout, region, private, image, *placement.values()]):
        raise BadInput("that option is for the canary: add --canary")
    timeout_s, deployment = parse_duration(timeout or "20m"), connect()
    checks = examine(deployment)
    reached = any(result.status not in (Health.NOT_CHECKED, Health.UNREACHABLE) for _, result in checks)
    answers: dict[str, bool | None] = {}
    if canary and reached:
        bird = Canary(deployment, region or deployment.settings.regions[0], timeout_s, on_wait=_say_waiting)
        slow_s = 3 if deployment.settings.emulators else 30  # long enough for a task's message to overtake its job's
        checks += bird.fly(canary_job(private=private, image=image or DEFAULT_IMAGE, slow_s=slow_s, **placement))
        answers = bird.answers()
    counts = Counter(result.status for _, result in checks)
    healthy = reached and not (counts[Health.FAULT] or counts[Health.UNREACHABLE])
    if as_json:
        results = [{"name": name, **msgspec.to_builtins(each)} for name, each in checks]
        unknowns = [{"question": question, "answer": answer} for question, answer in answers.items()]
        print_json({"ok": healthy, "checks": results, "unknowns": unknowns})
    else:
        _print(checks)
        _print_answers(answers, emulated=bool(deployment.settings.emulators))
        tally = ", ".join(f"{status}: {counts[status]}" for status in Health if counts[status])
        click.echo(f"\n{'No fault found' if healthy else 'Not healthy' if reached else 'Nothing reached'} ({tally}).")
    sys.exit(0 if healthy else FAILED if reached else UNREACHABLE)


def _say_waiting(awaited: str) -> None:
    click.echo(f"canary: waiting for {awaited}", err=True)


def _print_answers(answers: dict[str, bool | None], *, emulated: bool) -> None:
    if answers:
        rows = table("What Google does not document", "The emulator's answer" if emulated else "Batch's answer")
        for question, answer in answers.items():
            rows.add_row(question, {True: "yes", False: "no", None: "not settled"}[answer])
        click.echo()
        screen().print(rows)


def _print(checks: list[Check]) -> None:
    rows = table("Check", "Result", "Detail")
    for name, result in checks:
        detail = text(result.detail)
        if result.fix:
            detail.append(text(f"\nFix: {result.fix}", "bold"))
        rows.add_row(name, text(result.status, _STYLES.get(result.status, "red")), detail)
    screen().print(rows)
