"""Each task's result and history, over a run and those that it continues."""

from rebatch.core.model.indices import Indices
from rebatch.core.model.names import NO_NAMES
from rebatch.core.model.run import Run
from rebatch.core.present.task_rows import TaskRow, after_earlier, task_rows
from rebatch.core.present.views import RunView, run_view
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import predecessors_of, task_names


def read_tasks(deployment: Deployment, run: Run, only: Indices | None = None) -> list[TaskRow]:
    """A row for each of these tasks, or for all, in the order of their indices.

    It adds up the task's attempts in this run, and in those that the run continues.
    """
    now = deployment.clock()
    rows = {row.index: row for row in task_rows(run, task_names(deployment, run), only, now)}
    for earlier in predecessors_of(deployment, run):
        for row in task_rows(earlier, NO_NAMES, Indices(rows), now):
            rows[row.index] = after_earlier(rows[row.index], row)
    return list(rows.values())


def earlier_histories(deployment: Deployment, run: Run, only: Indices) -> list[RunView]:
    """How these tasks fared in the runs that this one continues, the oldest first."""
    project, now = deployment.settings.project, deployment.clock()
    had_them = [earlier for earlier in predecessors_of(deployment, run) if only & earlier.tasks_attempted]
    return [run_view(earlier, project, only & earlier.all_tasks, now) for earlier in reversed(had_them)]
