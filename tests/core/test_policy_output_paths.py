"""An output path that no job could write is refused where it is stated, and ends a run that already has it."""

import json

import pytest

from rebatch.core.errors import BadInput
from rebatch.core.policy import Policy
from rebatch.emulators.batch import TaskEnd
from tests.world import HOUR, job


@pytest.mark.parametrize("path", ["gs://b-/x", "${BATCH_TASK_INDEX}/x", "${index}/x", "gs://b*/x", "/mnt/x"])
def test_a_policy_with_one_is_refused(path):
    with pytest.raises(BadInput, match=r"line 1: defaults\.outputs\.paths.* is not in a bucket: write gs://"):
        Policy.parse(json.dumps({"defaults": {"outputs": {"paths": path}}}))


@pytest.mark.parametrize(
    ("variables", "exit_code"),
    [({"REBATCH_OUTPUTS": "gs://b-/x"}, 0), ({"REBATCH_SETTINGS": "outputs: {paths: 'gs://b-/x'}"}, 137)],
)
def test_a_run_whose_job_has_one_ends_with_the_reason(world, variables, exit_code):
    world.batch.script = lambda *_: TaskEnd(exit_code)
    world.submit(job(variables=variables))
    world.wait(HOUR, sweep_every=HOUR)
    (cohort,) = world.run().cohorts
    assert (cohort.state, len(world.jobs())) == ("failed", 1)
    assert "'gs://b-/x' is not in a bucket" in cohort.reason
