"""Checkpoints in a bucket that cannot be listed."""

from rebatch.cloud.errors import CloudError
from rebatch.cloud.storage import Storage
from rebatch.emulators.batch import TaskEnd
from tests.cli.on_call import rebatch, said
from tests.rules.test_progress import PREEMPTED, budgets_spent, play, saving, writes
from tests.world import MINUTE


def test_a_bucket_that_may_not_be_listed_is_named_and_holds_nothing(world):
    world.cloud.storage.create_bucket("saves")
    world.cloud.storage.deny("saves")
    run = play(world, saving(), TaskEnd(PREEMPTED), TaskEnd())
    assert run.state == "succeeded"
    assert "gs://saves to see its checkpoints (403): add the bucket to Terraform's output_buckets" in said(
        rebatch("show", "work")
    )


def test_nothing_is_decided_during_an_outage(world, monkeypatch):
    def down(*_):
        raise CloudError("Storage answered 503")

    with monkeypatch.context() as patch:
        patch.setattr(Storage, "objects", down)
        run = play(world, saving(), writes(world, "0/a"), TaskEnd(), minutes=15)
    assert len(run.attempts) == 1 and "Storage answered 503" in str(run.fault)
    world.wait(15 * MINUTE)
    assert (world.run().state, budgets_spent(world.run())) == ("succeeded", {0: 0})
