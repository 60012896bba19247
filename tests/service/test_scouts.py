"""Scouts, and an image that is read from its registry."""

import pytest

from rebatch.emulators.batch import TaskEnd
from tests.rules.test_scouts import needing, play, sizes
from tests.world import job


@pytest.mark.parametrize("image", ["lab/distroless:1", "lab/unreadable:1"])
def test_an_image_that_allows_no_partial_retry_is_still_rerun_whole(world, image):
    world.cloud.registry.add("lab/distroless:1", entrypoint=["/align"], shell=False)
    whole = needing(8192)
    no_shell = TaskEnd(127, 1, log='exec: "/bin/sh": stat /bin/sh: no such file or directory')
    script = lambda batch_job, i: whole(batch_job, i) if batch_job.task_groups[0].task_count == 120 else no_shell  # noqa: E731
    run = play(world, script, job(tasks=120, task_spec={"runnables": [{"container": {"imageUri": image}}]}))
    assert (run.state, sizes(run)[-1], run.failure_counts()["out_of_memory"]) == ("succeeded", 120, 120)
    assert {cohort.attempts_used for cohort in run.cohorts} == {1}  # the scouts that could not start spent nothing
