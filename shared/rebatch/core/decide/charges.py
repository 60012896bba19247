"""What each kind of failure costs a task. The rest of `decide` names the kind, and this module charges for it.

Two costs are kept elsewhere. `Cohort.attempts_used` adds up what was charged to the budgets, so BUDGET always brings
ATTEMPT with it, except in a queue. And TRY chooses `transitions.retry`, which raises the task's try.
"""

from enum import Enum, Flag, auto

from msgspec.structs import replace

from rebatch.core.model import transitions
from rebatch.core.model.cohort import Cohort, Retry, plus_one
from rebatch.core.model.reasons import Ending
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import SILENT_VM_CODE, Verdict


class Cost(Flag):
    NOTHING = 0
    HISTORY = auto()  # it is listed among the task's failures
    BUDGET = auto()  # one of causes.<cause>.retries
    ATTEMPT = auto()  # one of limits.attempts_per_task, unless the cause is capacity, quota or stalled
    RESUME = auto()  # one of limits.resumes
    TRY = auto()  # REBATCH_ATTEMPT rises, if the task runs again
    RENEWAL = auto()  # a credit: its budgets and its attempts start afresh
    REFUND = auto()  # a credit: its cause's budget gets back what its last failure took


NOTHING, HISTORY, BUDGET, ATTEMPT, RESUME, TRY, RENEWAL, REFUND = Cost.__members__.values()


class Failure(Enum):
    """Each kind of failure, its cost, and when it applies. Where several fit, the first does."""

    # fmt: off
    # The task never had a VM.
    STILL_WAITING =    NOTHING,                          "Batch failed its job for another, whose run may yet succeed"
    WAITED_IN_VAIN =   HISTORY | BUDGET | ATTEMPT,       "its job failed, and may have been waiting"
    TAKEN_OVER =       NOTHING,                          "a continuation left it out of its first job"
    MOVED =            HISTORY | BUDGET,                 "it left a queue, for another place or for good"
    NEVER_RAN =        NOTHING,                          "its job ended before its turn came"
    REQUEUED =         NOTHING,                          "Batch ended its wait for a VM within its patience"
    MACHINE_REJECTED = NOTHING,                          "Batch rejected a machine type that rebatch chose"
    REFUSED =          HISTORY | BUDGET | ATTEMPT,       "Batch, or its image, does not allow its job to be created"
    NOT_CREATED =      NOTHING,                          "its planned job was dropped"
    # It may have run.
    STARTED_EARLY =    NOTHING,                          "Batch let it go before the jobs that it waits for had ended"
    HALTED =           NOTHING,                          "rebatch stopped it for another's hang, or at the cost limit"
    NO_SHELL =         HISTORY,                          "the wrapper could not start, and a whole rerun needs none"
    AT_LEARNED_SIZE =  HISTORY | TRY,                    "it failed with less than its job asked for"
    RESUMED =          HISTORY | RESUME | TRY | RENEWAL, "it was cut off after saving a checkpoint"
    SHORT_LIFE =       HISTORY | RESUME | TRY,           "it was preempted too soon to save, with no budget left"
    INTERRUPTED =      ATTEMPT | TRY,                    "Batch stopped it with its job"
    ORDINARY =         HISTORY | BUDGET | ATTEMPT | TRY, "any other failure, of the task or of its whole job"
    # Later, while it waits for the retry of an ordinary failure.
    WITHOUT_REMEDY =   REFUND,                           "its job asks for a retry, and a larger one would be held"
    # fmt: on

    def __init__(self, cost: Cost, when: str) -> None:
        self.cost = cost


def charge(cohort: Cohort, failure: Failure, verdict: Verdict | None) -> Cohort:
    """The tasks with all of the cost counted but the try. With no verdict, there is no cause to count it under."""
    cost = failure.cost
    if verdict and HISTORY in cost:
        cohort = replace(cohort, failures=plus_one(cohort.failures, verdict.cause), cause=verdict.cause)
    if verdict and BUDGET in cost:
        spent, silent = plus_one(cohort.failures_since_replay, verdict.cause), verdict.exit_code == SILENT_VM_CODE
        cohort = replace(cohort, failures_since_replay=spent, silent_vms=cohort.silent_vms + silent)
    elif ATTEMPT in cost:
        cohort = replace(cohort, interruptions=cohort.interruptions + 1)
    if RESUME in cost:
        cohort = replace(cohort, resumes=cohort.resumes + 1)
    if verdict and REFUND in cost:
        cohort = replace(cohort, refunded=plus_one(cohort.refunded, verdict.cause))
    return transitions.with_fresh_budgets(cohort) if RENEWAL in cost else cohort


def run_again(cohort: Cohort, failure: Failure, why: Verdict | Ending | None, shape: Shape, retry: Retry) -> Cohort:
    """The tasks charged, and waiting for another job in this shape."""
    wait = transitions.retry if TRY in failure.cost else transitions.requeue
    return wait(charge(cohort, failure, why if isinstance(why, Verdict) else None), why, shape, retry)


def fail_for_good(cohort: Cohort, failure: Failure, verdict: Verdict, ending: Ending) -> Cohort:
    """The tasks charged, and failed."""
    return transitions.give_up(charge(cohort, failure, verdict), ending, verdict)
