"""The pages that correct a task's row and run it again: a form, a preview, and one confirmation."""

from collections.abc import Mapping
from enum import StrEnum

from flask import Blueprint, current_app, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from rebatch.cloud.account import who_asks
from rebatch.cloud.errors import CloudError, Denied
from rebatch.console.corrections import Correction, InDoubt
from rebatch.console.pages import deployment
from rebatch.console.plans import NOTES, Previews, Unsent
from rebatch.console.rows import Cell, edits, row_of
from rebatch.console.ways_on import correctable
from rebatch.core.errors import BadInput
from rebatch.core.model.indices import Indices
from rebatch.core.model.reasons import Refusal, already_continued, refusal_of
from rebatch.core.model.run import Run
from rebatch.core.submit.correcting import correction, sheet_of_run
from rebatch.service.client.connect import as_deployed
from rebatch.service.client.continuing import continue_run, rows_job
from rebatch.service.lookup import find_run, task_names

correcting = Blueprint("correcting", __name__)


class Setback(StrEnum):
    """Why a correction went no further. Each has its own advice."""

    CONTINUED = "continued"
    REFUSED = "refused"
    DENIED = "denied"
    FAULT = "fault"
    IN_DOUBT = "in_doubt"


@correcting.route("/runs/<name>/rows/<int(max=4294967295):index>", methods=["GET", "POST"])
def row(name: str, index: int) -> ResponseReturnValue:
    run = None
    try:
        run = find_run(deployment(), name).run
        run.check_has(Indices([index]))
        return _take(run, index) if request.method == "POST" else _show(run, index)
    except (BadInput, CloudError) as error:
        setback = _setback(error)
        page = render_template("uncorrected.html", name=name, run=run, index=index, setback=setback, message=str(error))
        return page, 409 if isinstance(error, BadInput) else 503


def _show(run: Run, index: int) -> ResponseReturnValue:
    """The form; or with `key`, that preview; or with `edit` too, the form as it was for that preview."""
    kept = _kept(run, index, key := request.args.get("key", ""))
    if kept and "edit" not in request.args:
        note = NOTES.get(request.args.get("unsent", ""), "")
        return render_template("correction.html", run=run, correction=kept, note=note)
    _check_correctable(run, index)
    cells = row_of(sheet_of_run(run, rows_job(deployment(), run)), index)
    lost = "the console no longer holds that preview, and no job was created: make the correction again"
    return _form(run, index, cells, kept.edits if kept else {}, lost if key and not kept else "")


def _take(run: Run, index: int) -> ResponseReturnValue:
    if "send" not in request.form:
        return _preview(run, index)
    if not (kept := _kept(run, index, request.form.get("key", ""))):
        return _preview(run, index, Unsent.FORGOTTEN)
    by, sleep = who_asks(deployment().settings), current_app.extensions["sleep"]
    if unsent := kept.confirm(as_deployed(deployment()), by=by, sleep=sleep):
        return _preview(run, index, unsent)
    return redirect(url_for("pages.run", name=kept.new_run), 303)


def _preview(run: Run, index: int, unsent: Unsent | None = None) -> ResponseReturnValue:
    """By a redirect, since Back cannot return to the answer to a POST."""
    if not run.successor:  # if it has one, that may be this very correction, which `continue_run` finds
        _check_correctable(run, index)
    spec = rows_job(deployment(), run)
    cells = row_of(sheet_of_run(run, spec), index)
    if not (changed := edits(cells, request.form)):
        return _form(run, index, cells, {}, "no cell was changed: change one, or go back to the task")
    try:
        asked = correction(run, spec, index, changed)
    except BadInput as error:
        return _form(run, index, cells, changed, str(error))
    preview = continue_run(as_deployed(deployment()), asked, dry_run=True)
    kept = Correction(
        index=index, row=cells, edits=changed, request=asked, preview=preview, made_at=deployment().clock()
    )
    if kept.new_run:
        return redirect(url_for("pages.run", name=kept.new_run), 303)
    _corrections().keep(kept.key, kept)
    return redirect(url_for(".row", name=run.id, index=index, key=kept.key, unsent=unsent), 303)


def _form(run: Run, index: int, cells: list[Cell], changed: Mapping[str, str], problem: str) -> ResponseReturnValue:
    typed = [
        cell if cell.names_the_task else cell._replace(text=changed.get(cell.variable, cell.text)) for cell in cells
    ]
    cohort, names = next(run.among(Indices([index]))), task_names(deployment(), run)
    page = render_template("row.html", run=run, index=index, cohort=cohort, names=names, cells=typed, problem=problem)
    return page, 400 if problem else 200


def _check_correctable(run: Run, index: int) -> None:
    if run.successor:
        raise already_continued(run.successor)
    if index not in correctable(run):
        raise BadInput(
            "only a task that has failed, is held or was cancelled can be corrected here, if it is in no job and no "
            f"workflow. Task {index} is now {next(run.among(Indices([index]))).state}"
        )


def _corrections() -> Previews[Correction]:
    corrections: Previews[Correction] = current_app.extensions["corrections"]
    return corrections


def _kept(run: Run, index: int, key: str) -> Correction | None:
    kept = _corrections().get(key)
    return kept if kept and (kept.request.continues, kept.index) == (run.id, index) else None


def _setback(error: BadInput | CloudError) -> Setback:
    if isinstance(error, BadInput):
        return Setback.CONTINUED if refusal_of(error) is Refusal.CONTINUED else Setback.REFUSED
    if isinstance(error, InDoubt):
        return Setback.IN_DOUBT
    return Setback.DENIED if isinstance(error, Denied) else Setback.FAULT
