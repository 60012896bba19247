"""The pages that act: a preview, one confirmation, and the result."""

from flask import Blueprint, abort, current_app, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from rebatch.cloud.account import who_asks
from rebatch.cloud.records import Pause
from rebatch.console.forms import Asked, impossible_fields, malformed_fields, reason_errors
from rebatch.console.pages import deployment
from rebatch.console.plans import FRESH_S, NOTES, Plan, Previews, Unsent
from rebatch.core.decide.commands import PAST_TENSE
from rebatch.core.errors import BadInput
from rebatch.core.model.cohort import State
from rebatch.core.model.reasons import Refusal
from rebatch.core.model.run import Run
from rebatch.core.policy.keys import STEP_KEYS
from rebatch.core.present.search import Search
from rebatch.core.protocol.commands import Action, Command, Receipt
from rebatch.service.client import operator_client
from rebatch.service.client.connect import as_deployed
from rebatch.service.client.overview import PAGE_RUNS
from rebatch.service.lookup import find_run

MOST_RUNS = 5000
MOST_ADDRESS_CHARACTERS = 30_000

actions = Blueprint("actions", __name__)


@actions.route("/<any(replay, cancel, pause, resume):action>", methods=["GET", "POST"])
def ask(action: Action) -> ResponseReturnValue:
    asked, reason = Asked.read(action, request.values), request.values.get("reason", "")
    if request.method != "POST":
        return _preview(asked, reason, request.args.get("unsent", ""))
    if not request.form.keys() & {"send", "enter"}:
        return _preview_again(asked, reason, "")
    if not (plan := _plans().get(key := request.form.get("key", ""))):
        return _preview_again(asked, reason, Unsent.FORGOTTEN if key else Unsent.EDITED)
    if unsent := _objection(plan, asked, reason.strip()):
        return _preview_again(asked, reason, unsent)
    plan.send(deployment(), reason=reason.strip(), by=who_asks(deployment().settings))
    return redirect(url_for(".result", key=plan.key), 303)


@actions.get("/results/<key>")
def result(key: str) -> ResponseReturnValue:
    plan = _plans().get(key)
    if not plan or plan.sent_at is None:
        abort(404, "The console no longer holds that result. The page of each run lists its commands.")
    answers: dict[str, list[tuple[Command, Receipt | None]]] = {"refused": [], "waiting": [], "accepted": []}
    for command, receipt in zip(plan.commands, plan.receipts(deployment()), strict=True):
        answers[_outcome(receipt)].append((command, receipt))
    return render_template(
        "result.html",
        plan=plan,
        answers=answers,
        done=PAST_TENSE[plan.asked.action],
        overdue=deployment().clock() - plan.sent_at > operator_client.ANSWER_TIMEOUT_S,
        other_pauses=_other_pauses(plan),
    )


def _plans() -> Previews[Plan]:
    plans: Previews[Plan] = current_app.extensions["plans"]
    return plans


def _outcome(receipt: Receipt | None) -> str:
    if receipt is None:
        return "waiting"
    return "accepted" if receipt.accepted or receipt.refusal is Refusal.REPEATED else "refused"


def _objection(plan: Plan, asked: Asked, reason: str) -> Unsent | None:
    if asked != plan.asked:
        return Unsent.EDITED
    if reason_errors(asked, reason):
        return Unsent.BAD_REASON
    if plan.confirmed:
        return None
    if deployment().clock() - plan.made_at > FRESH_S:
        return Unsent.EXPIRED
    return Unsent.RUN_CHANGED if _would_be_refused(plan) else None


def _would_be_refused(plan: Plan) -> bool:
    """A plan for one run is checked again before it is sent. Of several, the result lists any that refused."""
    if len(plan.names) != 1:
        return False
    (command,) = plan.commands
    run = find_run(deployment(), command.run).run
    return bool(operator_client.preview(as_deployed(deployment()), [run], command).refused)


def _other_pauses(plan: Plan) -> list[Pause]:
    """The pauses that a resume does not lift, and that hold some of the same runs."""
    if plan.asked.action != "resume" or not plan.commands:
        return []
    pauses = deployment().records.pauses()
    if plan.asked.scope == "all":
        return [pause for pause in pauses if pause.workload]
    return [pause for pause in pauses if pause.workload in {"", *plan.workloads}]


def _preview_again(asked: Asked, reason: str, unsent: str) -> ResponseReturnValue:
    """By a redirect, since Back cannot return to the answer to a POST. Scattered indices can be too long for one."""
    address = asked.address(reason=reason, unsent=unsent)
    return redirect(address, 303) if len(address) <= MOST_ADDRESS_CHARACTERS else _preview(asked, reason, unsent)


def _preview(asked: Asked, reason: str, unsent: str) -> ResponseReturnValue:
    plan, problem = Plan(asked=asked, made_at=deployment().clock()), ""
    errors = malformed_fields(asked)
    runs: list[Run] = []
    shown: dict[str, object] = {}
    try:
        if asked.is_switch:
            shown = _plan_switch(plan)
        elif asked.runs or not errors:  # a mistake in the form is told before a filter's runs are read
            runs = _chosen(asked)
            if not errors:
                shown, errors = _plan_runs(plan, runs)
    except BadInput as error:
        problem = str(error)
    if plan.commands:
        _plans().keep(plan.key, plan)
    if unsent == Unsent.BAD_REASON:
        errors |= reason_errors(asked, reason.strip())
    page = render_template(
        "preview.html",
        asked=asked,
        reason=reason,
        runs=runs,
        plan=plan,
        problem=problem,
        errors=errors,
        note=NOTES.get(unsent, ""),
        other_pauses=_other_pauses(plan),
        step_keys=STEP_KEYS,
        **shown,
    )
    return page, 400 if problem or errors or unsent == Unsent.FORGOTTEN else 200


def _plan_switch(plan: Plan) -> dict[str, object]:
    """Fills in the plan, and returns what the page says of it."""
    command = plan.asked.command()
    command.check()
    plan.commands = [command]
    searches = [Search(state=state, workload=command.workload) for state in (State.ACTIVE, State.HELD)]
    return {"open_runs": {search.state: deployment().lists.count(search) for search in searches}}


def _plan_runs(plan: Plan, runs: list[Run]) -> tuple[dict[str, object], dict[str, str]]:
    """Fills in the plan, and returns what the page says of it and the fields that are at fault."""
    asked, governed = plan.asked, as_deployed(deployment())
    preview = operator_client.preview(governed, runs, asked.for_runs(plan.made_at))
    accepted = preview.accepted
    if not accepted and (errors := impossible_fields(governed, asked, preview.refused)):
        return {}, errors
    plan.commands = preview.commands
    plan.names = {item.run.id: item.run.job.id for item in accepted}
    plan.workloads = {item.run.workload for item in accepted}
    return {"preview": preview}, {}


def _chosen(asked: Asked) -> list[Run]:
    if asked.scope == "filter":
        searches = operator_client.searches_for(asked.action, asked.filter.search(deployment().clock()))
        if (count := sum(map(deployment().lists.count, searches))) > MOST_RUNS:
            raise BadInput(
                f"the filter covers {'up to ' * (len(searches[0].labels) > 1)}{count:,} runs, and the console takes "
                f"{MOST_RUNS:,} at a time: narrow it, or use `rebatch {asked.action}`"
            )
        return operator_client.select(deployment(), *searches)
    if not 1 <= len(asked.runs) <= PAGE_RUNS:
        raise BadInput(f"select from 1 to {PAGE_RUNS} runs in the list, or choose all that match")
    found = (find_run(deployment(), name).run for name in asked.runs)
    return list({run.id: run for run in found}.values())
