"""Dependent jobs that Batch lets go before their prerequisite's run has ended. None may end on such a start."""

import random
from dataclasses import replace

from rebatch.core.model.verdict import Cause

SHARE_OF_DEPENDENTS = 0.5


def add_early_starts(scenario, seed):
    """It draws from a source of its own, and so changes no other seed."""
    rng = random.Random(f"{seed} early starts")
    if not scenario.works[-1].after or rng.random() >= SHARE_OF_DEPENDENTS:
        return
    first, dependent = scenario.works
    required = rng.choice(("SUCCEEDED", "SUCCEEDED", "FINISHED", "FAILED"))
    scenario.works = [replace(first, outputs=True), replace(dependent, after=required)]
    scenario.failures = [(0, "", Cause.MISSING_OUTPUT), rng.choice(scenario.failures)]


def started_early(job):
    """Whether a task of the job began while the run that it waits for had work to do, or had not ended as required.

    What a person replays after the job has begun is new work, for which the job could not have waited.
    """
    first, began = job.run.prerequisite, job.record.started
    if not first or began is None:
        return False
    known_then = min((count for count, at in first.replays if at > began), default=len(first.jobs))
    jobs = first.jobs[:known_then]
    if any(ran.end is None or ran.end > began for each in jobs for tries in each.tries.values() for ran, _ in tries):
        return True
    complete = all(any(index in each.tasks and each.succeeded(index) for each in jobs) for index in first.tasks)
    return {"SUCCEEDED": not complete, "FAILED": complete and len(jobs) > 1}.get(job.run.work.after, False)
