"""Machines that Batch refuses."""

import pytest
from google.api_core import exceptions

from rebatch.core.errors import BadInput
from rebatch.emulators.batch import Unknowns
from tests.rules.test_machine_choice import by_rebatch, machines
from tests.service.scenes import reject
from tests.world import MINUTE, job


@pytest.mark.parametrize("refused", [False, True])
@pytest.mark.parametrize(("name", "region"), [("n1-standard-2", "us-east5"), ("a3-highgpu-1g", "us-central1")])
def test_the_emulator_refuses_what_google_does_not_sell(make_world, refused, name, region):
    world = make_world(unknowns=Unknowns(refuse_unsold_machines=refused))
    if refused:
        with pytest.raises(exceptions.InvalidArgument, match="is not available"):
            world.submit(job(machine=name), region=region)
        return
    world.submit(job(machine=name), region=region)
    world.wait(10 * MINUTE)
    assert (machines(world), world.run().state, world.batch.executions) == ([name], "failed", [])


def test_submit_reports_the_refusal_of_a_machine_that_the_user_named(world):
    reject(world, {"n2d"}, "at CreateJob")
    with pytest.raises(BadInput, match="n2d-standard-2 is not available"):
        by_rebatch(world, job(machine="n2d-standard-2"))
