"""A replay takes its images' tags as they now stand. Their digests are read once, and its retries keep them."""

from collections.abc import Mapping

from msgspec.structs import replace

from rebatch.core.build.reshaping import set_images
from rebatch.core.job.view import Job
from rebatch.core.model import transitions
from rebatch.core.model.attempt import UNSEEN
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape


def tags_to_read(spec: Job, shape: Shape) -> list[str]:
    """Those whose digests a job in this shape awaits. A run that was never pinned stays so."""
    if shape.image_digests != () or not spec.names_a_digest:
        return []
    return spec.edited(set_images, shape).tags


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
