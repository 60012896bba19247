"""Reads the files that people give: policies, jobs, task listings and logs. The path "-" is standard input."""

from os import PathLike

from rebatch.core.limits import LOG, POLICY
from rebatch.core.policy import Policy
from rebatch.files.jobs import parse_job, read_job, read_tasks
from rebatch.files.text import name_of, read_text

__all__ = ["parse_job", "read_job", "read_log", "read_policy", "read_tasks"]


def read_policy(path: str | PathLike[str]) -> Policy:
    return Policy.parse(read_text(path, POLICY), name_of(path))


def read_log(path: str | PathLike[str]) -> str:
    """A task may print any bytes, so those that are not UTF-8 are replaced."""
    return read_text(path, LOG, errors="replace").replace("\r\n", "\n")
