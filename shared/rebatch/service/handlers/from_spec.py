"""What `resubmit` records before it builds any job, since only the user's job can tell it."""

from collections.abc import Sequence
from functools import partial

from rebatch.cloud.ledger import Entry
from rebatch.core.batch.nextflow import why_not_rerun
from rebatch.core.batch.status import Job
from rebatch.core.decide.left_to_nextflow import with_obstacle
from rebatch.core.decide.replay_images import tags_to_read, with_digests
from rebatch.core.model.attempt import Attempt
from rebatch.service.deployment import Deployment
from rebatch.service.digests import Digests
from rebatch.service.handlers.effects import amend


def complete_from_spec(deployment: Deployment, entry: Entry, wanted: Sequence[Attempt], spec: Job) -> Entry:
    """A replay's image whose digest cannot be read runs by its tag."""
    if why := why_not_rerun(spec):
        entry = amend(deployment, entry, partial(with_obstacle, why=why))
    digests = Digests(deployment)
    for attempt in wanted:
        found = digests.find(tags_to_read(spec, attempt.shape), deployment.policy.registries).digests
        if found:
            entry = amend(deployment, entry, partial(with_digests, version=attempt.shape.image_version, digests=found))
    return entry
