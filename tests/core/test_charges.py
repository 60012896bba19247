"""The table of what each kind of failure costs, checked against the counts that the limits are compared with."""

import ast
from pathlib import Path

import pytest
from msgspec.structs import replace

import rebatch
from rebatch.core.decide.charges import Failure, charge, fail_for_good, run_again
from rebatch.core.model import reasons, transitions
from rebatch.core.model.cohort import Retry, Stage, count_of
from rebatch.core.model.indices import every
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import SILENT_VM_CODE, Cause, Verdict

SOURCE = Path(rebatch.__file__).parent
SHAPE = Shape(cpu_milli=1000, memory_mib=1024, region="us-central1")
FRESH = transitions.first_cohort(every(1), SHAPE)
LOST_VM = Verdict(Cause.INFRASTRUCTURE, "exit code 50002", SILENT_VM_CODE)
NO_CAPACITY = Verdict(Cause.CAPACITY, "no capacity")

# How each count changes for a task that has failed once before, and that runs again.
# fmt: off
CHANGES = {
    #                           history budget attempts resumes tries
    Failure.STILL_WAITING:     (0,      0,     0,       0,      0),
    Failure.WAITED_IN_VAIN:    (1,      1,     1,       0,      0),
    Failure.TAKEN_OVER:        (0,      0,     0,       0,      0),
    Failure.MOVED:             (1,      1,     0,       0,      0),
    Failure.NEVER_RAN:         (0,      0,     0,       0,      0),
    Failure.REQUEUED:          (0,      0,     0,       0,      0),
    Failure.MACHINE_REJECTED:  (0,      0,     0,       0,      0),
    Failure.REFUSED:           (1,      1,     1,       0,      0),
    Failure.NOT_CREATED:       (0,      0,     0,       0,      0),
    Failure.STARTED_EARLY:     (0,      0,     0,       0,      0),
    Failure.HALTED:            (0,      0,     0,       0,      0),
    Failure.NO_SHELL:          (1,      0,     0,       0,      0),
    Failure.AT_LEARNED_SIZE:   (1,      0,     0,       0,      1),
    Failure.RESUMED:           (1,      -1,    -1,      1,      1),
    Failure.SHORT_LIFE:        (1,      0,     0,       1,      1),
    Failure.INTERRUPTED:       (0,      0,     1,       0,      1),
    Failure.ORDINARY:          (1,      1,     1,       0,      1),
    Failure.WITHOUT_REMEDY:    (0,      -1,    0,       0,      0),
}
# fmt: on


def counts(cohort, cause):
    history, budget = count_of(cohort.failures, cause), cohort.budget_used(cause)
    return history, budget, cohort.attempts_used, cohort.resumes, cohort.task_try


def changes(failure):
    verdict = NO_CAPACITY if failure is Failure.MOVED else LOST_VM
    before = charge(FRESH, Failure.ORDINARY, verdict)
    after = run_again(before, failure, verdict, SHAPE, Retry())
    return tuple(new - old for old, new in zip(*(counts(each, verdict.cause) for each in (before, after)), strict=True))


@pytest.mark.parametrize("failure", Failure, ids=lambda failure: failure.name)
def test_each_kind_of_failure_spends_what_its_row_says_and_nothing_else(failure):
    assert changes(failure) == CHANGES[failure]
    names = ("HISTORY", "BUDGET", "ATTEMPT", "RESUME", "TRY")
    spent = {name for name, change in zip(names, changes(failure), strict=True) if change > 0}
    assert spent == {cost.name for cost in failure.cost} - {"RENEWAL", "REFUND"}


def test_a_lack_of_vms_never_spends_an_attempt():
    assert counts(run_again(FRESH, Failure.ORDINARY, NO_CAPACITY, SHAPE, Retry()), Cause.CAPACITY) == (1, 1, 0, 0, 2)


def test_a_task_that_is_given_up_is_charged_but_has_no_new_try():
    failed = fail_for_good(FRESH, Failure.ORDINARY, LOST_VM, reasons.AttemptsSpent(1))
    assert (failed.stage, counts(failed, Cause.INFRASTRUCTURE)) == (Stage.FAILED, (1, 1, 1, 0, 1))


def test_a_resume_renews_everything_but_the_resumes():
    worn = replace(FRESH, resumes=3)
    for failure in (Failure.ORDINARY, Failure.ORDINARY, Failure.WITHOUT_REMEDY, Failure.INTERRUPTED):
        worn = charge(worn, failure, LOST_VM)
    resumed = run_again(worn, Failure.RESUMED, reasons.Interrupted(), SHAPE, Retry())
    assert (counts(worn, Cause.INFRASTRUCTURE), worn.silent_vms) == ((2, 1, 3, 3, 1), 2)
    assert (counts(resumed, Cause.INFRASTRUCTURE), resumed.silent_vms) == ((2, 0, 0, 4, 2), 0)


def test_only_a_new_try_uses_up_one_of_the_retries_that_the_job_asks_for():
    retry, kinds = Retry(asked_by_job=True), (Failure.ORDINARY, Failure.NOT_CREATED)
    assert [run_again(FRESH, kind, LOST_VM, SHAPE, retry).job_retries_used for kind in kinds] == [1, 0]


def test_every_row_is_used_and_no_decision_goes_round_the_table():
    paths = [path for path in (SOURCE / "core").rglob("*.py") if path.name != "charges.py"]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    used = {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute | ast.Name)}
    assert {f"Failure.{failure.name}" for failure in Failure} <= used
    assert not used & {"transitions.retry", "transitions.requeue", "plus_one"}
