"""The pages that only read: the overview, the list of runs, a search, and one run."""

import csv
import io
import json
from contextlib import suppress
from typing import NamedTuple, get_args
from urllib.parse import urlencode

import msgspec
from flask import Blueprint, current_app, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from msgspec.structs import replace

from rebatch.console.chart import chart
from rebatch.console.filters import Filter
from rebatch.console.log_excerpt import read_excerpt, subject, tasks_to_read
from rebatch.console.task_map import task_map
from rebatch.console.ways_on import ways_on
from rebatch.core.errors import BadInput
from rebatch.core.model.cohort import State
from rebatch.core.model.indices import NONE, Indices, format_indices, parse_indices, union
from rebatch.core.model.names import TaskNames, parse_names
from rebatch.core.model.run import Run
from rebatch.core.present.search import Search
from rebatch.core.present.views import run_view, summary
from rebatch.core.protocol.commands import Action, Command
from rebatch.core.protocol.hints import is_run_id
from rebatch.core.units import parse_duration
from rebatch.service.client.connect import with_policy
from rebatch.service.client.listing import find_tasks
from rebatch.service.client.operator_client import preview_one
from rebatch.service.client.overview import PAGE_RUNS, listing, overview
from rebatch.service.client.tasks import earlier_histories
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import UnknownRun, find_run, task_names

PERIODS = ("1h", "6h", "24h", "7d")
DEFAULT_PERIOD = "24h"
REFRESH_HEADER = "X-Refresh"
"""console.js sends it when a page refreshes itself."""
_RUNS_WITH_SAMPLES = 20

pages = Blueprint("pages", __name__)


class Offer(NamedTuple):
    """A button on a run's page."""

    action: Action
    choice: dict[str, str]
    """The field that tells its preview which tasks are meant, if some were chosen."""
    refusal: str
    """Why it cannot be pressed."""


def deployment() -> Deployment:
    served: Deployment = current_app.extensions["deployment"]
    return served


@pages.get("/")
def first() -> ResponseReturnValue:
    wanted = Filter.read(request.args)
    period = wanted.since or DEFAULT_PERIOD
    if wanted.args(since="") or period not in PERIODS:
        return redirect(url_for(".runs") + wanted.query())
    now = deployment().clock()
    since = now - parse_duration(period)
    seen = overview(deployment(), since)
    drawn = chart(seen.tallies, since, now)
    return render_template("overview.html", seen=seen, chart=drawn, period=period, periods=PERIODS)


@pages.get("/runs")
def runs() -> ResponseReturnValue:
    wanted, after = Filter.read(request.args), request.args.get("after", "")
    try:
        search = wanted.search(deployment().clock())
        found = listing(deployment(), search, after)
    except BadInput as error:
        return render_template("runs.html", wanted=wanted, after=after, found=None, problem=str(error)), 400
    return render_template("runs.html", wanted=wanted, after=after, found=found, search=search)


@pages.get("/find")
def find() -> ResponseReturnValue:
    """Samples by name and runs by id, whole or in part, in any case. A run that is all there is to find is opened."""
    typed, after = request.args.get("name", "").strip(), request.args.get("after", "")
    if not typed:
        raise BadInput("type a sample's name or a run's id, or part of one")
    named = None if after else _run_named(typed)
    if named and named.id == typed:
        return redirect(url_for(".run", name=named.id))
    alike = [named] if named else [] if after else _runs_like(typed)
    samples = find_tasks(deployment(), typed, Search(), _RUNS_WITH_SAMPLES, after)
    if len(alike) == 1 and not samples.matches and (named or not samples.stopped_short):
        return redirect(url_for(".run", name=alike[0].id))
    page = render_template(
        "found.html",
        text=typed,
        after=after,
        samples=samples,
        runs=alike,
        most=PAGE_RUNS,
        no_run=str(UnknownRun(typed)),
    )
    return page, 200 if alike or samples.matches or samples.next else 404


def _run_named(typed: str) -> Run | None:
    """Batch's ids are all in lower case."""
    for text in dict.fromkeys((typed, typed.lower())):
        with suppress(UnknownRun):
            return find_run(deployment(), text).run
    return None


def _runs_like(typed: str) -> list[Run]:
    return deployment().lists.named_like(typed.lower(), PAGE_RUNS) if is_run_id(typed.lower()) else []


@pages.get("/runs/<name>")
def run(name: str) -> ResponseReturnValue:
    found, governed = find_run(deployment(), name).run, with_policy(deployment())
    names = task_names(deployment(), found)
    try:
        only, problem = _chosen_tasks(found, names), ""
    except BadInput as error:
        only, problem = None, str(error)
    view = run_view(found, deployment().settings.project, only, deployment().clock())
    receipts = deployment().records.receipts_of(found.id)
    chosen = replace(found, cohorts=list(found.among(only))) if only else found
    logged = tasks_to_read(found, only, on_request="log" in request.args)
    reading = logged and not problem and REFRESH_HEADER not in request.headers
    attempt = request.args.get("attempt", type=int)
    followed = found.all_tasks if found.traits.task_count == 1 else only
    page = render_template(
        "run.html",
        run=found,
        view=view,
        earlier=earlier_histories(deployment(), found, followed) if followed else [],
        ways=ways_on(found, only),
        names=names,
        only=only,
        chosen=chosen,
        banner=summary(chosen),
        problem=problem,
        map=task_map(found, only or found.all_tasks),
        excerpt=read_excerpt(governed, found, only, logged, attempt) if reading else None,
        log_subject=subject(found, only, logged),
        log_address=f"{request.path}?{urlencode(request.args.to_dict() | {'log': 'read'})}",
        offers=[_offer(governed, found, names, action, only) for action in get_args(Action)],
        most_attempts=governed.policy.profile_of(found).limits.attempts_per_task,
        receipts=receipts,
        pauses=[pause for pause in deployment().records.pauses() if pause.workload in ("", found.workload)],
        json=json.dumps(msgspec.to_builtins(view) | {"commands": msgspec.to_builtins(receipts)}, indent=2),
    )
    return page, 400 if problem else 200


def _chosen_tasks(run: Run, names: TaskNames) -> Indices | None:
    indices, named = (request.args.get(field, "").strip() for field in ("tasks", "names"))
    chosen = (parse_indices(indices) if indices else NONE) | (names.indices(parse_names(named)) if named else NONE)
    run.check_has(chosen)
    return chosen or None


def _offer(governed: Deployment, run: Run, names: TaskNames, action: Action, only: Indices | None) -> Offer:
    """Of a range, a replay takes those that need it, so that no success is run by accident."""
    if only and action == "replay":
        only = union(c.indices for c in run.among(only) if c.state not in (State.SUCCEEDED, State.ACTIVE)) or only
    item = preview_one(governed, run, Command(action=action, indices=format_indices(only) if only else ""), names)
    return Offer(action, _choice_of(only, names) if only else {}, item.message)


def _choice_of(tasks: Indices, names: TaskNames) -> dict[str, str]:
    """Tasks that were chosen by name go to a preview by name, where the list can be edited."""
    typed = request.args.get("names", "").strip()
    named = [name for name in (parse_names(typed) if typed else ()) if names.indices([name]) <= tasks]
    if not named or names.indices(named) != tasks:
        return {"indices": format_indices(tasks)}
    row = io.StringIO()
    csv.writer(row).writerow(named)
    return {"names": row.getvalue().strip()}
