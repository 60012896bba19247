"""`rebatch exec`."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import click

from rebatch.cli.terminal import fail
from rebatch.core.errors import BadInput
from rebatch.core.job.marks import BATCH_LABELS, CALL_LABEL, EXEC_LABEL, OUR_LABELS
from rebatch.core.present.search import parse_labels
from rebatch.core.text import visible
from rebatch.files import read_policy
from rebatch.gateway import command as child
from rebatch.gateway.environment import bypass_warnings
from rebatch.gateway.launch import gateway
from rebatch.gateway.new_jobs import Shaping
from rebatch.gateway.notices import Notices
from rebatch.service.client.connect import both_policies, connect

CANNOT_RUN, NOT_FOUND = 126, 127  # as in a shell

_LABEL = re.compile(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}")


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--policy", "policy_file", metavar="FILE", help="Your own policy, for every job and its retries.")
@click.option("--gpus", type=click.IntRange(min=0), metavar="N", help="GPUs for each VM of every job; 0 for none.")
@click.option("--label", "labels", multiple=True, metavar="K=V", help="A label for every job. Repeatable.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def exec_command(policy_file: str | None, gpus: int | None, labels: tuple[str, ...], command: tuple[str, ...]) -> None:
    """Run a workflow engine, or any Batch client, so that its jobs get rebatch's retries.

    To COMMAND, a job and all its retries are one job. `rebatch exec` exits as COMMAND does.

    \b
    rebatch exec -- cromwell run workflow.wdl
    rebatch exec -- python my_pipeline.py
    """
    deployment = connect()
    policy = None if policy_file is None else read_policy(policy_file)
    if policy is None and deployment.settings.policy_file:
        _, policy = both_policies(deployment, None)
    shaping, notices = Shaping(policy=policy, gpus=gpus, labels=_checked(labels)), Notices(_say)
    program = shutil.which(command[0]) or (command[0] if "/" in command[0] and Path(command[0]).exists() else None)
    if not program:
        fail(f"{command[0]}: command not found", NOT_FOUND)
    with child.signals_held():
        with gateway(deployment, shaping, notices, program=program, env=os.environ) as env:
            for warning in bypass_warnings(os.environ, command):
                notices.warn(warning)
            try:
                code = child.run(program, command, env, notices)
            except OSError as error:
                fail(f"{command[0]} cannot be run: {error.strerror}", CANNOT_RUN)
        child.exit_as(code)


def _checked(labels: tuple[str, ...]) -> dict[str, str]:
    parsed = parse_labels(labels)
    for key, value in parsed.items():
        if not _LABEL.fullmatch(f"{key}={value}"):
            raise BadInput(
                f"Batch would refuse the label {f'{key}={value}'[:140]!r}: use up to 63 lower-case letters, digits, "
                "hyphens and underscores on each side, and start with a letter"
            )
        if key in (*OUR_LABELS, EXEC_LABEL, CALL_LABEL, *BATCH_LABELS):
            raise BadInput(f"the label {key} is set by rebatch or by Batch: choose another key")
    return parsed


def _say(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not fail the command's calls
        click.echo(f"rebatch: {visible(text)}", err=True)
