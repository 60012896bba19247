"""The simulator's engine would notice a gateway that told it too much, or too soon."""

import pytest

from rebatch.core.model.run import Run
from rebatch.gateway import one_job
from tests.simulation.engine import ONE_JOB
from tests.simulation.simulation import simulate


@pytest.mark.parametrize(
    ("owner", "name", "mutant"),
    [
        (one_job, "job_state", lambda job, run, asked: job.json["status"]["state"]),
        (one_job, "task_needs_run", lambda job, task, trust_success: False),
        (Run, "first_ending", property(lambda run: run.ending)),
    ],
    ids=["Batch's own job", "Batch's own tasks", "a replay forgets the first ending"],
)
def test_a_wrong_mapping_is_caught(monkeypatch, owner, name, mutant):
    monkeypatch.setattr(owner, name, mutant)
    assert next(result for result in map(simulate, range(500)) if result.violation).violation.startswith(ONE_JOB)
