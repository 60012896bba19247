"""The identity of a retry whose entrypoint has to be read from a registry."""

import pytest
from google.api_core.exceptions import ServiceUnavailable

from tests.rules.test_identity import in_container, is_wrapped, last_note
from tests.service.scenes import exits
from tests.world import MINUTE, variable


def test_a_whole_retry_runs_its_images_own_entrypoint_behind_the_wrapper(world):
    world.cloud.registry.add("tool:1", entrypoint=["tool"], cmd=["--fast"])
    world.batch.script = exits(50001)
    uid = world.submit(in_container())
    world.wait(5 * MINUTE)
    retry = world.batch.jobs()[-1]
    assert is_wrapped(retry) and not last_note(world)
    assert retry.task_groups[0].task_spec.runnables[0].container.commands[3:] == ["tool", "--fast"]
    assert (variable(retry, "REBATCH_FIRST_JOB_ID"), variable(retry, "REBATCH_FIRST_JOB_UID")) == ("work", uid)


@pytest.mark.parametrize(
    ("fields", "why"),
    [({}, "404"), ({"options": "--entrypoint=tool"}, "--entrypoint")],
    ids=["an unreadable image", "an entrypoint in the options"],
)
def test_a_container_that_cannot_be_wrapped_is_retried_and_show_says_what_was_not_kept(world, fields, why):
    world.batch.script = exits(50001)
    world.submit(in_container(**fields))
    world.wait(5 * MINUTE)
    assert world.run().state == "succeeded" and not is_wrapped(world.batch.jobs()[-1])
    assert all(words in last_note(world) for words in ("BATCH_JOB_ID", "BATCH_TASK_RETRY_ATTEMPT", why))


def test_a_whole_retry_waits_only_a_while_for_a_registry(world):
    world.cloud.registry.faults.fail("GetManifest", ServiceUnavailable("later"), times=1000)
    world.batch.script = exits(50001)
    world.submit(in_container())
    world.wait(9 * MINUTE)
    assert len(world.jobs()) == 1
    world.wait(20 * MINUTE)
    assert world.run().state == "succeeded" and "503" in last_note(world)
