"""Snakemake, with its googlebatch plug-in."""

import re
from collections.abc import Mapping, Sequence

from rebatch.core.engines.protocol import GIVES_A_SIZE, CommandEnd, Engine, EngineTask, Knobs
from rebatch.core.job.view import Job

# What the second Snakemake, which runs the rule on the VM, prints around the rule's own output.
_ON_A_VM = re.compile(r" --mode remote\b|^Storing output in storage\.$", re.MULTILINE)
_BEGINS = re.compile(r"^(?:Building DAG of jobs\.\.\.|Trying to restart job [0-9]+\.)\n", re.MULTILINE)
_SUMS_UP = re.compile(r"^Error in rule \w+:$", re.MULTILINE)
_HEADINGS = re.compile(
    r"^(?:(?:Using shell: |Provided \w+: |Rules claiming |Select jobs |Execute [0-9]+ jobs|CalledProcessError in ).*"
    r"|\[\w{3} \w{3} [ 0-9:]{16}\]|local(?:rule|checkpoint) \w+:(?:\n    \w+: .*)*|RuleException:)\n",
    re.MULTILINE,
)
_ENDED = re.compile(r"' (?:returned non-zero exit status ([0-9]{1,3})|died with <Signals\.\w+: ([0-9]{1,2})>)\.\n\Z")

# What the job's scripts show.
_TARGETS = re.compile(r"--target-jobs (.+?) --[a-z]")
_ATTEMPT = re.compile(r"--attempt '?([0-9]{1,6})\b")


class Snakemake(Engine):
    name = "Snakemake"
    knobs = Knobs(
        memory="the rule's `googlebatch_memory` and `googlebatch_machine_type`",
        disk="the rule's `googlebatch_boot_disk_gb`",
        time_limit="the rule's `googlebatch_max_run_duration`",
        spot_retries="`--preemptible-retries`",
        retries="`--retries`",
        place="`--googlebatch-region`",
        machine="name another family in the rule's `googlebatch_machine_type`",
    )
    default_retry_count = 1
    own_retries = "--retries"

    def has_labelled(self, labels: Mapping[str, str]) -> bool:
        return "snakemake-job" in labels

    def task(self, labels: Mapping[str, str]) -> EngineTask | None:
        return EngineTask(name) if (name := labels.get("snakemake-job")) else None

    def reports_command(self, job: Job) -> bool:
        return True

    def command_end(self, exit_code: int | None, log: str | None) -> CommandEnd:
        """The job exits 1 whatever the rule did. Its log begins with the whole Snakefile, in which any rule's words
        could pass for an error, and ends with a summary that is the same for every error.

        A rule with `retries:` is also run again within the job, and only the last time counts.
        """
        if not log or not _ON_A_VM.search(log):
            return CommandEnd(exit_code, log)
        own = _HEADINGS.sub("", _SUMS_UP.split(_BEGINS.split(log)[-1])[0])
        if ended := _ENDED.search(own):
            exit_code = int(ended[1]) if ended[1] else 128 + int(ended[2])
        return CommandEnd(exit_code, own)

    def try_number(self, job: Job) -> int:
        found = _ATTEMPT.search(_programs(job))
        return int(found[1]) if found else 0

    def call(self, job: Job, scripts: Sequence[str]) -> str:
        """The rule, with its wildcards."""
        found = _TARGETS.search(_programs(job))
        return found[1] if found else ""

    def sizes_heap(self, job: Job, log: str) -> bool:
        """The job holds at most the rule's template. Only the log's last words quote the command that it became."""
        command = log.partition("Command '")[2]
        return not command or bool(GIVES_A_SIZE.search(command))


def _programs(job: Job) -> str:
    return "\n".join(runnable.program for runnable in job.runnables)
