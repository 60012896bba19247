"""A run whose record has expired."""

from rebatch.emulators.batch import TaskEnd
from tests.service.scenes import first_try
from tests.world import DAY, HOUR, MINUTE, job


def test_a_late_message_does_not_start_a_run_again_once_its_record_has_expired(world):
    world.batch.script = first_try({1: TaskEnd(137)})
    run_id = world.submit(job(tasks=3))
    world.wait(10 * MINUTE)
    first, retry = world.jobs()
    world.batch.delete(retry["name"])
    world.now += 91 * DAY
    world.batch.advance()
    world.take("events")
    world.deployment.ledger._db.client.document("runs", run_id).delete()

    world.push("events", {"message": {"attributes": {"JobName": first["name"], "JobUID": run_id}}})
    world.wait(10 * MINUTE)
    assert (world.deployment.ledger.get(run_id), len(world.batch.executions)) == (None, 4)
    assert world.deployment.records.heartbeat().watermarks["us-central1"] > world.now - HOUR
