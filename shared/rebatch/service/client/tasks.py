"""Each task's result, for `rebatch tasks` and the Python API."""

from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.core.present.task_rows import TaskRow, task_rows
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import task_names


def read_tasks(deployment: Deployment, run: Run, only: Indices | None = None) -> list[TaskRow]:
    """A row for each of these tasks, or for all, in the order of their indices."""
    return task_rows(run, task_names(deployment, run), only, deployment.clock())
