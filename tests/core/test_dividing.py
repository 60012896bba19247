"""Whether a job can be divided, and what is said when it cannot."""

import pytest
from msgspec.structs import replace

from rebatch.core.decide.replaying import tasks_to_replay
from rebatch.core.model import reasons, transitions
from rebatch.core.model.cohort import State
from rebatch.core.model.indices import every
from rebatch.core.model.job import JobName
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape, Traits
from rebatch.core.policy import Policy
from rebatch.core.protocol.commands import Command

GANG = "a gang is only ever rerun whole: replay the run"


def failed_run(image_obstacle="", **traits):
    cohort = transitions.first_cohort(every(2), Shape(cpu_milli=1000, memory_mib=1024, region="us-central1"))
    return Run(
        id="uid",
        labels={},
        profile="defaults",
        workload="work",
        traits=Traits(task_count=2, **traits),
        image_obstacle=image_obstacle,
        created_at=0,
        changed_at=0,
        cohorts=[transitions.give_up(cohort, reasons.AttemptsSpent(1))],
        attempts=[transitions.first_attempt(JobName("us-central1", "work"), "uid", cohort, 2, 0)],
    )


@pytest.mark.parametrize(
    ("facts", "why", "may_strand_tasks"),
    [
        ({}, "", False),
        ({"may_lack_shell": True}, "", True),
        ({"gang": True}, GANG, False),
        ({"why_indivisible": "it is too large"}, "it is too large", True),
        ({"may_lack_shell": True, "image_obstacle": "it has no shell"}, "it has no shell", True),
    ],
)
def test_a_job_that_cannot_be_divided_always_has_a_reason(facts, why, may_strand_tasks):
    run = failed_run(**facts)
    assert (run.why_all_or_nothing, run.all_or_nothing) == (why, bool(why))
    assert (run.has_independent_tasks, run.traits.may_strand_tasks) == (not why, may_strand_tasks)


@pytest.mark.parametrize(
    ("facts", "why"),
    [({"gang": True}, GANG), ({"why_indivisible": "too large"}, "too large"), ({"image_obstacle": "no sh"}, "no sh")],
)
def test_a_replay_of_part_of_such_a_job_is_refused_with_that_reason(facts, why):
    run, command = failed_run(**facts), Command(action="replay", run="uid", previewed={State.FAILED: "0"})
    with pytest.raises(reasons.Refused) as refused:
        tasks_to_replay(run, command, Policy())
    assert str(refused.value) == f"these tasks cannot be replayed without the rest: {why}"
    assert tasks_to_replay(run, replace(command, previewed={State.FAILED: "0-1"}), Policy()) == run.all_tasks
