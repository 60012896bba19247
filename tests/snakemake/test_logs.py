"""Diagnosing a rule by its job's log, which is laid out here as Snakemake 9.27 and its plug-in write it."""

import pytest

from rebatch.core.diagnosis.classify import diagnose
from rebatch.core.diagnosis.error_lines import error_lines
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.model.verdict import Cause
from rebatch.core.policy import Rule
from tests.world import job

SET_UP = """\
Snakefile is at /Snakefile
rule merge:
    shell: "merge-calls || exit 137"
  Command: __main__.py --snakefile Snakefile --target-jobs align:sample=a --mode remote
Building DAG of jobs...
"""
ONE_RUN = """\
Execute 1 jobs...

[Fri Jan  1 00:07:37 2027]
localrule align:
    output: gs://lab/a.bam (send to storage)
    jobid: 0
{printed}RuleException:
CalledProcessError in file "/Snakefile", line 15:
Command 'set -euo pipefail;  align a' {ended}.
[Fri Jan  1 00:07:38 2027]
Error in rule align:
    message: None
    output: gs://lab/a.bam (send to storage)
"""
END = "Storing output in storage.\nWorkflowError:\nAt least one job did not complete successfully."
BUG, FULL = "KeyError: 'sample'\n", "sort: write failed: /tmp/x: No space left on device\n"


def one_run(printed="", ended="returned non-zero exit status 1"):
    return ONE_RUN.format(printed=printed, ended=ended)


def verdict_of(log, rules=()):
    return diagnose(Task(0, "FAILED", 1), Job(job(labels={"snakemake-job": "align"})), log, rules)


@pytest.mark.parametrize(
    ("middle", "cause", "code"),
    [
        (one_run(), Cause.APPLICATION, 1),
        (one_run(BUG, "returned non-zero exit status 3"), Cause.APPLICATION, 3),
        (one_run(ended="returned non-zero exit status 137"), Cause.OUT_OF_MEMORY, 137),
        (one_run(ended="died with <Signals.SIGKILL: 9>"), Cause.OUT_OF_MEMORY, 137),
        (one_run("curl: (22) The requested URL returned error: 503\n"), Cause.INFRASTRUCTURE, 1),
        (one_run(FULL) + "Trying to restart job 0.\n" + one_run(), Cause.APPLICATION, 1),
        (one_run(BUG) + "Trying to restart job 0.\n" + one_run(FULL), Cause.DISK_FULL, 1),
        ("OSError: [Errno 28] No space left on device\n", Cause.DISK_FULL, 1),
    ],
    ids=["silent", "bug", "137", "signal", "503", "earlier run", "last run", "before the rule"],
)
def test_only_the_rules_own_output_and_exit_code_count(middle, cause, code):
    verdict = verdict_of(SET_UP + middle + END)
    assert (verdict.cause, verdict.exit_code) == (cause, code)


def test_a_rule_of_the_policy_sees_the_commands_exit_code():
    log = SET_UP + one_run(ended="returned non-zero exit status 75") + END
    assert verdict_of(log, [Rule(exit_codes=(75,), cause=Cause.INFRASTRUCTURE)]).cause is Cause.INFRASTRUCTURE


@pytest.mark.parametrize("set_up", [SET_UP, ""], ids=["whole", "only its end"])
def test_errors_of_one_rule_are_told_apart_and_shown_in_the_programs_words(set_up):
    errors = ["KeyError: 'sample'", "[E::hts_open] fail to open file 'a.bam'"]
    logs = [set_up + one_run(f"{error}\n") + END for error in errors]
    assert [error_lines(verdict_of(log), log, ())[0] for log in logs] == errors
    assert len({verdict_of(log).digest for log in logs}) == 2


def test_a_job_that_failed_before_snakemake_started_keeps_its_whole_log():
    assert verdict_of(FULL).cause is Cause.DISK_FULL
