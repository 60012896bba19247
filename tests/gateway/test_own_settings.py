import pytest
from google.api_core.exceptions import InvalidArgument

from rebatch.core.policy import Policy
from rebatch.emulators.batch import TaskEnd
from tests.cli.job_parts import instance
from tests.gateway.clients import PREEMPTED, plain_job, tries
from tests.world import HOUR


@pytest.mark.parametrize("deployed", ["", "mode: observe"])
def test_the_users_policy_governs_retries(make_world, launch, deployed):
    world = make_world(deployed)
    world.batch.script = tries(*[PREEMPTED] * 3)
    launch(world, policy=Policy.parse("defaults: {machines: {on_demand: false}}")).create(plain_job(spot=True))
    world.set_policy("")
    world.wait(HOUR, sweep_every=HOUR)
    assert [instance(each)["policy"]["provisioningModel"] for each in world.jobs()] == ["SPOT"] * 4


def test_what_cannot_go_into_a_job_is_said_once(world, launch):
    engine = launch(world, policy=Policy.parse("{mode: observe, registries: registry.example.org}"))
    for job_id in "ab":
        engine.create(job_id=job_id)
    assert [sum(key in line for line in engine.told) for key in ("mode is observe", "registries")] == [1, 1]


def test_bad_settings_are_refused(world, engine):
    with pytest.raises(InvalidArgument, match="REBATCH_SETTINGS, line 1: scout: unknown key"):
        engine.create(plain_job(variables={"REBATCH_SETTINGS": "scout: 1"}))
    assert not world.jobs()


def test_a_task_is_not_shown_as_done_without_the_outputs_that_they_declare(world, engine):
    world.batch.script = tries(t1=[TaskEnd(seconds=HOUR)])
    engine.create(plain_job(tasks=2, variables={"REBATCH_SETTINGS": "outputs: {paths: 'gs://results/{index}'}"}))
    world.wait(HOUR / 4, sweep_every=HOUR)
    assert engine.task_states()[0] != "SUCCEEDED"
