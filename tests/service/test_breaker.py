"""The breaker's records in Firestore."""

from tests.rules.test_breaker import opened, states
from tests.service.scenes import exits
from tests.world import HOUR


def test_losing_every_shared_record_loses_no_task(make_world):
    world, names = opened(make_world)
    client = world.deployment.records._db.client
    for collection in ("notes", "tallies", "meta"):
        for document in client.collection(collection).get():
            document.reference.delete()
    world.batch.script = exits()
    world.wait(6 * HOUR, sweep_every=2 * HOUR)
    assert states(world, names) == {"succeeded": 8}
