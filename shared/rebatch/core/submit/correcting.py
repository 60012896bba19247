"""One corrected row, as a request to continue its run with the run's own job. The console has no job file."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from rebatch.core.build.cleaning import clean
from rebatch.core.build.reshaping import reshape, set_images
from rebatch.core.build.sheet_job import remove_sheet
from rebatch.core.errors import BadInput
from rebatch.core.job.rows import MAX_ROW_BYTES, row_bytes, sheet_in
from rebatch.core.job.v1alpha import stop_waiting
from rebatch.core.job.view import Job
from rebatch.core.model.cohort import Stage
from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.core.model.sheet import Sheet
from rebatch.core.sizing.carrying import at_size_asked
from rebatch.core.submit.shaping import Request


def sheet_of_run(run: Run, spec: Job | None) -> Sheet:
    """`spec` is the run's first job, whole. Raises BadInput."""
    if not spec or spec.retry_mark:
        raise BadInput("the run's first job is gone, or you may not read it: continue the run with your own files")
    if not (sheet := sheet_in(spec.variables)) or len(sheet.rows) != run.traits.task_count:
        raise BadInput("the run has no sample sheet, and so no rows to correct: continue it with a corrected job")
    return sheet


def correction(run: Run, spec: Job | None, index: int, cells: Mapping[str, str]) -> Request:
    """Runs this task alone, with these cells (by variable) in place of its own. Raises BadInput."""
    sheet = sheet_of_run(run, spec)
    assert spec
    run.check_has(Indices([index]))
    old = dict(zip(sheet.variables, sheet.rows[index], strict=True))
    if unknown := cells.keys() - old.keys():
        raise BadInput(f"the sheet has no column {min(unknown)[:60]!r}")
    if any(cells.get(variable, old[variable]) != old[variable] for variable in sheet.name_by):
        raise BadInput("a task's name cannot be changed, since it would be another task: add it to your sheet")
    row = list((old | dict(cells)).values())
    if re.search("[\0\ud800-\udfff]", "".join(row)) or row_bytes(row) > MAX_ROW_BYTES:
        raise BadInput(
            f"a row holds text of up to {MAX_ROW_BYTES:,} bytes, without NUL characters: shorten or retype it"
        )
    rows = [row if at == index else each for at, each in enumerate(sheet.rows)]
    job, region = _own_job(run, spec, index), run.job.region
    return Request(job=job, region=region, sheet=replace(sheet, rows=rows), continues=run.id, indices=Indices([index]))


def _own_job(run: Run, spec: Job, index: int) -> Job:
    """The job as it was submitted, with the image of any replay. The new run has one image for all that is left."""
    left = list(run.among((run.all_tasks - run.tasks(Stage.SUCCEEDED) - run.left_out) | Indices([index])))
    if len({cohort.shape.image_version for cohort in left}) > 1:
        raise BadInput("replays have given the run's tasks different images: continue it with a job that names one")
    job = Job(clean(spec)).edited(remove_sheet).edited(set_images, next(run.among(Indices([index]))).shape)
    if run.predecessor:
        had = job.shape_in(run.job.region)
        job = job.edited(reshape, had, at_size_asked(had, run.predecessor.asked))
    return job if run.waits_for else job.edited(stop_waiting)
