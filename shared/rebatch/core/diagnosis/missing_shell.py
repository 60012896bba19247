"""Recognises a container that never started, because its image lacks the /bin/sh that rebatch's wrapper runs in."""

import re

from rebatch.core.batch import wrapper
from rebatch.core.batch.fields import runnables_of
from rebatch.core.batch.status import Job
from rebatch.core.model.verdict import Cause, Verdict

_NOT_FOUND, _WRAPPER_FAILED = 127, 78
_NO_TOOLS = "rebatch: the job's variables cannot be kept"
_NO_SHELL = re.compile(
    r"(?:exec:? \\?\"?|stat |executable file `)/bin/sh\b.{0,40}(?:no such file|not found)", re.IGNORECASE
)


def missing_shell(job: Job, exit_code: int | None, log: str | None) -> Verdict | None:
    """`log` is None if none could be had, and then Docker's exit code has to do."""
    if not any(wrapper.is_wrapper(runnable) for runnable in runnables_of(job) if runnable.get("container")):
        return None
    by_code_alone = log is None and wrapper.may_have_failed_to_start(job)
    if wrapper.is_wrapped_whole(job) and exit_code == _WRAPPER_FAILED and (by_code_alone or _NO_TOOLS in (log or "")):
        evidence = "the image lacks the commands by which a shell keeps its variables"
    elif log and _NO_SHELL.search(log):
        evidence = "the image has no /bin/sh"
    elif exit_code == _NOT_FOUND and by_code_alone:
        evidence = f"exit code {exit_code}, as when the image has no /bin/sh"
    else:
        return None
    fix = "Use an image that has a shell: replay with --image-tag, or submit the job again."
    if wrapper.has_sheet(job):
        return Verdict(Cause.MISCONFIGURED, f"{evidence}, which gives a task its row", exit_code, fix=fix)
    if wrapper.is_wrapped_whole(job):
        return Verdict(Cause.MISCONFIGURED, f"{evidence}, so no wrapper can start", exit_code, fix=fix, no_shell=True)
    evidence = f"{evidence}, which a retry of part of an array needs"
    return Verdict(Cause.MISCONFIGURED, evidence, exit_code, fix=f"{fix} {wrapper.WITHOUT_A_WRAPPER}.", no_shell=True)
