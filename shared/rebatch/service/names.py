"""The names of a run's tasks. They are kept in Firestore beside the run, since operators may read nothing else."""

from collections.abc import Sequence
from contextlib import suppress

from rebatch.cloud.errors import Absent, Denied
from rebatch.core.decide.claims import is_job_of
from rebatch.core.job.task_names import names_of
from rebatch.core.model.indices import NONE, Indices
from rebatch.core.model.names import NO_NAMES, TaskNames
from rebatch.core.model.run import Run
from rebatch.service.deployment import Deployment


def task_names(deployment: Deployment, run: Run) -> TaskNames:
    """Calls nothing for a run without names. Those of a run that is not in the ledger yet are read from its job."""
    if not run.traits.has_task_names:
        return NO_NAMES
    if (recorded := deployment.records.names(run.id)) is not None:
        return recorded
    with suppress(Absent, Denied):
        if (job := deployment.batch.get(run.job)) and is_job_of(run, run.attempt(1), job):
            return names_of(job)
    return NO_NAMES


def chosen_tasks(
    deployment: Deployment, run: Run, indices: Indices | None, names: Sequence[str] | None
) -> Indices | None:
    """The tasks that --indices and --names choose between them, or None if neither is given. Raises BadInput."""
    run.check_has(indices)
    return indices if names is None else (indices or NONE) | task_names(deployment, run).indices(names)
