"""`rebatch policy`."""

import sys

import click

from rebatch.cli.details import print_details
from rebatch.cli.terminal import FAILED, json_option, print_json, warn
from rebatch.core.policy import policy_schema
from rebatch.core.present.policy_warnings import policy_warnings
from rebatch.core.text import counted
from rebatch.files import read_policy
from rebatch.files.text import name_of


@click.group()
def policy() -> None:
    """Check a policy file, or print its schema. Neither calls a service."""


@policy.command()
@click.argument("file", envvar="REBATCH_POLICY")
@click.option("--strict", is_flag=True, help="Exit 1 if there are warnings.")
@json_option
def check(file: str, strict: bool, as_json: bool) -> None:
    """Check FILE (by default, REBATCH_POLICY) for errors, and warn of what is valid but cannot work."""
    read = read_policy(file)
    warnings = policy_warnings(read) if read.text.strip() else ["it is empty, so the built-in policy applies"]
    profiles, sites = [profile.name for profile in read.profiles], [site.name for site in read.sites]
    if as_json:
        print_json({"mode": read.mode, "profiles": profiles, "sites": sites, "warnings": warnings})
    else:
        but = f", with {counted(len(warnings), 'warning')}" if warnings else ""
        rows = {"Mode": [str(read.mode)], "Profiles": [", ".join(profiles)], "Sites": [", ".join(sites)]}
        print_details(f"{name_of(file)} is valid{but}.", rows)
        for warning in warnings:
            warn(warning)
    if strict and warnings:
        sys.exit(FAILED)


@policy.command()
@click.option("--json", is_flag=True, expose_value=False, help="Print JSON, as it does anyway.")
def schema() -> None:
    """Print a JSON Schema of the policy file, for completion in an editor."""
    print_json(policy_schema())
