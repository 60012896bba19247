"""Jobs that wait for other jobs, while v1alpha is out of service."""

from rebatch.core.job.view import Job
from rebatch.core.submit.shaping import Request
from rebatch.emulators.batch import TaskEnd
from rebatch.service.client.submit import submit
from tests.rules.test_prerequisites import counted_after_the_first, ran_once_after_the_first, submit_both
from tests.world import HOUR, MINUTE, REGION, job


def test_deleting_a_failed_job_while_v1alpha_is_out_leaves_it_failed(world):
    submit_both(world, [TaskEnd(3)])
    world.batch.serves_v1alpha = False
    world.wait(3 * MINUTE)
    world.batch.delete(world.jobs()[1]["name"])
    world.wait(5 * MINUTE)
    assert world.run().state == "failed"


def test_a_short_outage_of_v1alpha_does_not_hide_what_a_failed_job_waited_for(world):
    submit_both(world, [TaskEnd(50001)])
    world.batch.serves_v1alpha = False
    world.wait(5 * MINUTE)
    world.batch.serves_v1alpha = True
    world.wait(20 * MINUTE, sweep_every=5 * MINUTE)
    assert ran_once_after_the_first(world)


def test_a_submitted_job_is_known_to_wait_even_without_v1alpha(world):
    world.batch.script = lambda each, _: TaskEnd(50001 if each.name.endswith("/first") else 0, 5 * MINUTE)
    world.submit(job(), "first")
    spec = job() | {"dependencies": [{"items": {"first": "FINISHED"}}]}
    submit(world.deployment, Request(job=Job(spec), region=REGION, gpus=None), "work")
    world.batch.serves_v1alpha = False
    world.wait(HOUR, sweep_every=5 * MINUTE)
    assert counted_after_the_first(world)
