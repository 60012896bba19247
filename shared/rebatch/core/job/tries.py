"""The variable by which a job under `rebatch exec` takes on what its engine's earlier tries have spent."""

from contextlib import suppress

import msgspec

from rebatch.core.job.view import Job
from rebatch.core.model.tries import EarlierTries

EARLIER_TRIES = "REBATCH_EARLIER_TRIES"


def earlier_tries_of(job: Job) -> EarlierTries | None:
    """A variable that `exec` could not have written says nothing."""
    if job.through_exec and job.task_count == 1 and EARLIER_TRIES in job.variables:
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(job.variables[EARLIER_TRIES], type=EarlierTries)
    return None
