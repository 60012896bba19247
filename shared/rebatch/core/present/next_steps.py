"""The command that finishes a run after a bug, for `show`, `wait` and the console."""

import shlex

from rebatch.core.job.marks import EXEC_LABEL
from rebatch.core.model.cohort import Stage
from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import OWN_MISTAKES

JOB_FILE, SHEET_FILE = "JOB.yaml", "SHEET.csv"
"""They stand for the user's own files, whose names the ledger does not have."""


def continue_command(run: Run, only: Indices | None = None) -> str:
    """Empty unless some of these tasks failed for a mistake in the job or its sheet, and the run can be continued."""
    failed = run.among(run.tasks(Stage.FAILED) & (only or run.all_tasks))
    if run.successor or EXEC_LABEL in run.labels or not any(cohort.cause in OWN_MISTAKES for cohort in failed):
        return ""
    sheet = ["--tasks", SHEET_FILE] if run.traits.has_sheet else []
    return shlex.join(["rebatch", "submit", JOB_FILE, *sheet, "--continue", run.id])
