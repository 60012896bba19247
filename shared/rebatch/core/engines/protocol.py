"""What rebatch needs to know of a workflow engine. To add one, subclass `Engine` in a new file beside this one."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rebatch.core.job.fields import JobJson
from rebatch.core.job.view import Job

GIVES_A_SIZE = re.compile(
    r"""-Xmx(\$\(\( *)?[0-9]|(?<![a-z])(max)?(heap|mem|memory|space)[_-]?(size|limit|[mg]b)?[= "']{1,3}[0-9]""", re.I
)
"""An amount of memory in a command, such as `-Xmx3g`, `--java-mem-size=3G` or `avail_mem=3276`."""


class EngineTask(NamedTuple):
    """The step of a workflow that a job runs."""

    name: str
    """The task, process or rule. All its shards share it."""
    call: str = ""
    """The name under which the workflow calls it, if that is another."""
    shard: str = ""

    def __str__(self) -> str:
        return (self.call or self.name) + (f"[{self.shard}]" if self.shard else "")


class CommandEnd(NamedTuple):
    """How the user's command ended, inside the script that an engine runs it in."""

    exit_code: int | None
    log: str | None
    """Without the lines that the engine's script printed."""
    missing_output: str = ""
    """The line which says that the command exited 0 without an output that the engine requires."""
    code_unknown: str = ""
    """If `exit_code` only stands for one that could not be read: what to tell people instead."""
    reaches_engine: bool = False
    """The engine can read the exit code for itself, and would have seen the job succeed without rebatch."""


class Knobs(NamedTuple):
    """What a user sets to remedy each cause without rebatch. `rebatch audit` advises these."""

    memory: str = "`computeResource.memoryMib`"
    disk: str = "the disk's `sizeGb`"
    time_limit: str = "`maxRunDuration` or the runnable's `timeout`"
    spot_retries: str = "`maxRetryCount`"
    retries: str = "`maxRetryCount`"
    place: str = "`allowedLocations`"
    machine: str = "name another family in `machineType`"
    """Unlike the others, a whole instruction."""


class Engine:
    """An engine overrides what is particular to it. The class itself stands for no engine: a person's own job."""

    name = ""
    knobs = Knobs()

    # Its jobs

    try_label = ""
    """The label in which it numbers its own tries of a task."""
    repeats_command = False
    """Its tries of a task all run the same command."""
    default_retry_count = 0
    """The maxRetryCount that it gives a job unasked."""
    keeps_commands_in_bucket = False
    """Its jobs all run the same launcher, so only their labels tell which program that starts."""
    how_to_label_tasks = ""
    """If it labels a job's task only when told to: how to tell it."""

    def has_labelled(self, labels: Mapping[str, str]) -> bool:
        """Whether a job with these labels is one of its own."""
        return False

    def has_written(self, job: Job) -> bool:
        """The same, for a job that no engine has labelled."""
        return False

    def may_retry(self, labels: Mapping[str, str]) -> bool:
        """Whether it may retry this job of its own. rebatch then leaves the job alone, except under `exec`."""
        return bool(self.name)

    def task(self, labels: Mapping[str, str]) -> EngineTask | None:
        return None

    def try_number(self, job: Job) -> int:
        """Which of its own tries of a task the job is, from 1. 0 if the job does not say."""
        number = job.labels_with_vms.get(self.try_label, "")
        return int(number) if number.isdecimal() else 0

    # Running it under `rebatch exec`

    own_retries = ""
    """The settings that make it retry a task itself."""
    how_to_resume = ""
    """The options with which it runs a workflow again without its finished tasks."""
    java_options: tuple[str, ...] = ()
    """The variables that its launcher reads in place of JAVA_TOOL_OPTIONS."""
    stronger_java_options: tuple[str, ...] = ()
    reads_https_proxy = False
    """It prefers HTTPS_PROXY and NO_PROXY to Java's own settings."""
    awaits_deletion = False
    """After it has cancelled a job, it polls until the job is gone."""
    cancels_by_another_command = False
    """Its users abort it by cancelling its jobs in Batch. It takes CANCELLED for an end, and would retry FAILED."""

    def script_urls(self, job: Job) -> list[str]:
        """The objects that it wrote for the job, if they tell more than the job does. `exec` reads them."""
        return []

    def add_from_scripts(self, job: JobJson, scripts: Sequence[str]) -> None:
        """Writes into the job, in place, what the texts of those objects tell."""

    def call(self, job: Job, scripts: Sequence[str]) -> str:
        """Any text that its own tries of one task share, and other tasks do not. Empty if there is none."""
        return ""

    def adapt(self, job: JobJson) -> None:
        """Changes a job in place, as it comes through `exec`."""

    def blind_spot(self, job: Job) -> str:
        """A warning, if `adapt` can do less for this job than for others."""
        return ""

    # Retrying its jobs

    def why_starts_only_once(self, job: Job) -> str:
        """Why a task of this job that has started can be run again only by the engine. Empty if rebatch can."""
        return ""

    def ready_for_rerun(self, job: JobJson) -> None:
        """Changes in place a job whose tasks may have run before. Repeating it must be harmless."""

    def scale_memory(self, job: JobJson, factor: float) -> None:
        """Changes in place whatever else in the job states a task's memory."""

    # Diagnosing its jobs

    hides_exit_codes = False
    """Unless `adapt` has changed a job, it succeeds whatever the command's exit code."""

    def sizes_heap(self, job: Job, log: str) -> bool | None:
        """Whether it may have written a heap's size into the command, which only its own next try can change.

        None if it has nothing to add to what the job and the log show.
        """
        return None

    def working_folder(self, job: Job) -> str:
        """Where the command works, if `adapt` made this job report on it. Otherwise empty."""
        return ""

    def reports_command(self, job: Job) -> bool:
        """Whether the job's exit code and log are a report on the command, and not the command's own."""
        return bool(self.working_folder(job))

    def command_end(self, exit_code: int | None, log: str | None) -> CommandEnd:
        """Reads that report from a task's exit code and the end of its log."""
        return CommandEnd(exit_code, log)
