"""What `resubmit` records before it builds any job, since only the user's job can tell it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from rebatch.cloud.ledger import Entry
from rebatch.cloud.registry import ImageRefused, RegistryDown
from rebatch.core.decide.claims import with_registry_down, with_single_starts
from rebatch.core.decide.replay_images import tags_to_read, with_digests
from rebatch.core.engines import engine_of
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import Attempt
from rebatch.service.deployment import Deployment
from rebatch.service.handlers.effects import amend


def complete_from_spec(
    deployment: Deployment, entry: Entry, wanted: Sequence[Attempt], spec: Job
) -> tuple[Entry, list[Attempt]]:
    """Also returns the attempts that can now be built. The others wait for the digests of a replay's images."""
    if why := engine_of(spec).why_starts_only_once(spec):
        entry = amend(deployment, entry, partial(with_single_starts, why=why))
    ready, by_version = list[Attempt](), defaultdict[str, list[Attempt]](list)
    for attempt in wanted:
        (by_version[attempt.shape.image_version] if tags_to_read(spec, attempt.shape) else ready).append(attempt)
    for version, attempts in by_version.items():
        try:
            digests = _digests(deployment, tags_to_read(spec, attempts[0].shape))
        except RegistryDown as down:
            for attempt in attempts:
                entry = wait_for_registry(deployment, entry, attempt.number, str(down))
        else:
            entry = amend(deployment, entry, partial(with_digests, version=version, digests=digests))
            ready += attempts
    return entry, ready


def wait_for_registry(deployment: Deployment, entry: Entry, number: int, problem: str) -> Entry:
    """Waited out through the ledger, because refusing the message would slow every other run's retries."""
    deployment.log("registry_down", problem, severity="WARNING", run=entry.run.id)
    return amend(deployment, entry, lambda run: with_registry_down(run, number, problem, deployment.clock()))


def _digests(deployment: Deployment, tags: Sequence[str]) -> dict[str, str]:
    """An image that the functions may not read is left out, and runs by its tag."""
    digests = {}
    for tag in tags:
        with suppress(ImageRefused):
            digests[tag] = deployment.registry.digest(tag, deployment.policy.registries)
    return digests
