"""What would help a run's stopped tasks, where a replay would not."""

from typing import NamedTuple

from rebatch.core.decide.succession import in_progress
from rebatch.core.job.marks import EXEC_LABEL
from rebatch.core.model.cohort import State
from rebatch.core.model.indices import NONE, Indices, union
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import OWN_MISTAKES
from rebatch.core.present.next_steps import continue_command

_STOPPED = (State.FAILED, State.HELD, State.CANCELLED)


class WaysOn(NamedTuple):
    bugs: Indices
    """The tasks that a replay would most likely fail again."""
    rows: Indices
    """Those whose rows to offer for correction."""
    command: str
    in_workflow: bool


def ways_on(run: Run, only: Indices | None) -> WaysOn:
    """Tasks that were left out on purpose are offered only if they were chosen."""
    rows = correctable(run) & (only or run.all_tasks - run.left_out) if run.traits.has_sheet else NONE
    return WaysOn(bugs(run, only or run.all_tasks), rows, continue_command(run, only), EXEC_LABEL in run.labels)


def bugs(run: Run, among: Indices) -> Indices:
    """The tasks that have failed, or are held, after a mistake in the job, its program or its input."""
    stuck = (cohort for cohort in run.among(among) if cohort.state in (State.FAILED, State.HELD))
    return NONE if run.successor else union(cohort.indices for cohort in stuck if cohort.cause in OWN_MISTAKES)


def correctable(run: Run) -> Indices:
    """The tasks that may be run again with another row, if they have one."""
    if run.successor or run.is_placeholder or EXEC_LABEL in run.labels:
        return NONE
    return union(map(run.in_state, _STOPPED)) - in_progress(run)
