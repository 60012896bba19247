"""Reads the failure of a Cromwell task as that of its command, from what `batch/cromwell.py` made it report."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from rebatch.core.batch.cromwell import COMMAND_FAILED, COMMAND_KILLED
from rebatch.core.diagnosis import patterns
from rebatch.core.diagnosis.evidence import Hit
from rebatch.core.diagnosis.quoting import Log
from rebatch.core.model.verdict import Cause, Verdict

_REPORTED = re.compile(r"^rebatch: the command exited with code (?:([0-9]{1,3})|unknown)(?:; it sets (.*))?$", re.M)
_MISSING = re.compile(r"^Required (?:file|directory) output '.*' does not exist\.$", re.M)
_NOT_THE_COMMANDS = re.compile(
    r"rebatch: the (end of std|command exited)|Required \w+ output '"
    r"|[0-9/]{10} [0-9:]{8} ((Starting|Done) (container setup|(de)?localization)|Running user |(Del|L)ocaliz)"
)
_COMPUTED = re.compile(r"[$`]")


def diagnose_command(code: int, log: Log, diagnose: Callable[[int, Log], Verdict]) -> Verdict:
    """`code` and `log` are the task's. `diagnose` is given the command's, and judges them as it would any program's."""
    rc, _ = _report(log.text or "")
    if missing := missing_output(log.text or ""):
        return log.verdict(Cause.MISSING_OUTPUT, 0, missing, lead="exit code 0", kind="a required output is absent")
    own_code = int(rc or 0) or (patterns.SIGKILL if code == COMMAND_KILLED else code)
    verdict = diagnose(own_code, log._replace(text=log.text and log_of_command(log.text)))
    if own_code == COMMAND_FAILED and not rc:
        evidence = verdict.evidence.replace(f"exit code {COMMAND_FAILED}", "the command failed with the code in rc", 1)
        verdict = replace(verdict, evidence=evidence, exit_code=None)
    return replace(verdict, engine_can_judge=code in (COMMAND_FAILED, COMMAND_KILLED))


def missing_output(log: str) -> Hit | None:
    """The line that names a file which a command that exited 0 did not write."""
    lines = _MISSING.findall(log) if _report(log)[0] == "0" else []
    return Hit(lines[-1], "does not exist") if lines else None


def log_of_command(log: str) -> str:
    """What the command printed, and then its heap options if they are fixed. Other jobs' logs have no more."""
    _, heap_options = _report(log)
    lines = [line for line in log.split("\n") if not _NOT_THE_COMMANDS.match(line)]
    fixed_heap = [f"  {heap_options}"] if heap_options and not _COMPUTED.search(heap_options) else []
    return "\n".join(lines + fixed_heap)


def _report(log: str) -> tuple[str, str]:
    """The command's exit code and its heap options. Either may be empty."""
    reports: list[tuple[str, str]] = _REPORTED.findall(log)
    return reports[-1] if reports else ("", "")
