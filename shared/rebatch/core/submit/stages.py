"""`submit --after`: a job that waits for other runs."""

from collections.abc import Sequence
from dataclasses import replace

from rebatch.core.errors import BadInput
from rebatch.core.job.v1alpha import MAX_PREREQUISITES, wait_for
from rebatch.core.model.cohort import State
from rebatch.core.model.reasons import already_continued
from rebatch.core.model.run import Run
from rebatch.core.submit.shaping import Request


def still_to_succeed(runs: Sequence[Run]) -> list[Run]:
    """Those of the runs that a job must wait for. Raises BadInput if one has ended in another way."""
    for run in runs:
        if run.successor:
            raise already_continued(run.successor)
        if run.ended_at is not None and run.state is not State.SUCCEEDED:
            raise BadInput(f"run {run.id} has ended as {run.state}, so nothing would follow it: finish that run first")
    return list({run.id: run for run in runs if run.ended_at is None}.values())


def after(request: Request, runs: Sequence[Run]) -> Request:
    """The request with a dependency on each open run's first job, in the region of those jobs. Raises BadInput."""
    awaited = still_to_succeed(runs)
    region = request.region or next(iter(request.job.regions), (awaited or runs)[0].job.region)
    if far := next((run for run in awaited if run.job.region != region), None):
        raise BadInput(
            f"Batch lets a job wait only for jobs in its own region, and {far.job.id} is in {far.job.region}, not "
            f"{region}: submit it there, or after `rebatch wait {far.id}`"
        )
    job = request.job.edited(wait_for, [run.job.id for run in awaited])
    if len(job.prerequisites) > MAX_PREREQUISITES:
        raise BadInput(
            f"Batch lets a job wait for at most {MAX_PREREQUISITES} others: `rebatch wait` for the rest first"
        )
    return replace(request, job=job, region=region)
