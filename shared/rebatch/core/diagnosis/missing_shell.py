"""Recognises a container that never started, because its image lacks the /bin/sh that rebatch's wrapper runs in."""

import re

from rebatch.core.job.view import Job
from rebatch.core.job.wrapped import (
    LACKS_TOOLS,
    WITHOUT_A_WRAPPER,
    WRAPPER_FAILED,
    may_have_failed_to_start,
    wrapped_containers,
)
from rebatch.core.model.verdict import Cause, Verdict

_NOT_FOUND = 127
_NO_TOOLS = f"rebatch: {LACKS_TOOLS}"
_NO_SHELL = re.compile(
    r"(?:exec:? \\?\"?|stat |executable file `)/bin/sh\b.{0,40}(?:no such file|not found)", re.IGNORECASE
)


def missing_shell(job: Job, exit_code: int | None, log: str | None) -> Verdict | None:
    """`log` is None if none could be had, and then Docker's exit code has to do."""
    if not wrapped_containers(job.json):
        return None
    by_code_alone = log is None and may_have_failed_to_start(job.json)
    if job.is_wrapped_whole and exit_code == WRAPPER_FAILED and (by_code_alone or _NO_TOOLS in (log or "")):
        evidence = "the image lacks the commands by which a shell keeps its variables"
    elif log and _NO_SHELL.search(log):
        evidence = "the image has no /bin/sh"
    elif exit_code == _NOT_FOUND and by_code_alone:
        evidence = f"exit code {exit_code}, as when the image has no /bin/sh"
    else:
        return None
    fix = "Use an image that has a shell: replay with --image-tag, or submit the job again."
    if job.has_sheet:
        return Verdict(Cause.MISCONFIGURED, f"{evidence}, which gives a task its row", exit_code, fix=fix)
    if job.is_wrapped_whole:
        return Verdict(Cause.MISCONFIGURED, f"{evidence}, so no wrapper can start", exit_code, fix=fix, no_shell=True)
    evidence = f"{evidence}, which a retry of part of an array needs"
    return Verdict(Cause.MISCONFIGURED, evidence, exit_code, fix=f"{fix} {WITHOUT_A_WRAPPER}.", no_shell=True)
