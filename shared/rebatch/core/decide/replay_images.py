"""A replay takes its images' tags as they now stand. Their digests are read once, and its retries keep them."""

from collections.abc import Mapping

from msgspec.structs import replace

from rebatch.core.batch.pins import names_a_digest, tags_of
from rebatch.core.batch.reshaping import set_images
from rebatch.core.batch.spec import clean
from rebatch.core.batch.status import Job
from rebatch.core.model import transitions
from rebatch.core.model.attempt import UNSEEN
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape


def tags_to_read(spec: Job, shape: Shape) -> list[str]:
    """Those whose digests a job in this shape awaits. A run that was never pinned stays so."""
    if shape.image_digests != () or not names_a_digest(spec):
        return []
    job = clean(spec)
    set_images(job, shape)
    return tags_of(job)


def with_digests(run: Run, version: str, digests: Mapping[str, str]) -> Run:
    """Gives them to every task and planned job that awaits this version, since a replay may take several jobs."""
    run = run.draft()

    def pinned(shape: Shape) -> Shape:
        awaits = shape.image_digests == () and shape.image_version == version
        return replace(shape, image_digests=tuple(digests.items())) if awaits else shape

    run.update(run.all_tasks, lambda cohort: transitions.reshape(cohort, pinned(cohort.shape)))
    for attempt in run.attempts:
        if attempt.state in UNSEEN:
            transitions.reshape_attempt(attempt, pinned(attempt.shape))
    return run
