"""Seeds in which most of an array of 100 or more tasks fails alike, so that scouts are retried ahead of the rest."""

import random
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from rebatch.core.decide.scouts import followers
from rebatch.core.model import reasons
from rebatch.core.model.cohort import UNFINISHED, Stage
from rebatch.core.model.indices import format_indices, union
from rebatch.core.model.verdict import Cause
from rebatch.core.protocol.commands import Command
from tests.simulation.scenario import FAILURES, CommonFailure, with_settings

ONE_SEED_IN = 40


class Plot(NamedTuple):
    tries: tuple[int, ...]
    """How many of a task's tries fail alike. Each task draws one of these."""
    native_retries: tuple[int, ...]
    """The job's own maxRetryCount is one of these."""
    command: str = ""
    """What a person does to the scouts."""
    retry_usd_per_run: float | None = None


# They are taken in turn, so that a few seeds meet them all.
PLOTS = (
    Plot((9,), native_retries=(1, 2)),
    Plot((1, 2), native_retries=(0, 2), retry_usd_per_run=0),
    Plot((9,), native_retries=(0,), command="replay"),
    Plot((1,), native_retries=(0, 1), command="cancel"),
    Plot((2,), native_retries=(0, 2), command="pause"),
    Plot((1, 2, 9), native_retries=(0, 1, 2)),
)


def add_common_failure(scenario, seed):
    """It draws from a source of its own, and so changes no other seed. Such seeds are slow, so they are kept small."""
    turn, place = divmod(seed + 1, ONE_SEED_IN)
    if place:
        return
    plot, pick = PLOTS[(turn - 1) % len(PLOTS)], random.Random(f"{seed} scouts").choice
    failure = pick([failure for failure in FAILURES if failure[2] is not Cause.PREEMPTED])
    work = replace(
        scenario.works[0],
        kind="array",
        tasks=106,
        parallelism=pick((106, 106, 102)),  # with 102, the last few fail after the scouts have been chosen
        native_retries=pick(plot.native_retries),
        retry_only=(),
        outputs=failure[2] is Cause.MISSING_OUTPUT,
        own_variables=False,
        through_submit=True,
        common=CommonFailure(failure, plot.tries, plot.command),
    )
    scenario.works = [work]
    scenario.odds = replace(scenario.odds, task_fails=pick((0, 0, 0.02)))
    scenario.unknowns = replace(scenario.unknowns, failure_stops_siblings=False)
    limits = structs.replace(scenario.policy.profiles[0].limits, retry_usd_per_run=plot.retry_usd_per_run)
    scenario.policy = with_settings(scenario.policy, scouts=pick((1, 2, 4, 20)), limits=limits)
    scenario.retry_in_bulk(pick((None,) * 7 + (40,)))


class Scouts:
    """Counts what becomes of scouts, and has people send commands about just those tasks."""

    def __init__(self, kernel, people, scenario):
        self._kernel, self._people, self._common = kernel, people, scenario.works[0].common
        self._commanded = False

    def committed(self, old, new):
        known = old.scoutings if old else ()
        for scouting in known:
            if scouting.under_way and all(scouting.scouts != each.scouts for each in new.scoutings):
                self._kernel.seen["scouts are cancelled"] += bool(scouting.scouts & new.tasks(Stage.CANCELLED))
        for scouting in new.scoutings:
            if scouting not in known:
                self._changed(new, scouting)
            if scouting.under_way and any(cohort.hold for cohort in new.among(followers(new, scouting))):
                self._kernel.seen["tasks are held behind their scouts"] += 1
        if known and _given_up_for_scouts(old) - new.tasks(Stage.FAILED):
            self._kernel.count("tasks given up for their scouts are replayed")

    def _changed(self, run, scouting):
        scouts, choose = format_indices(scouting.scouts), self._kernel.rng.choice
        if scouting.under_way:
            self._kernel.count("scouts are chosen", scouts)
            self._send_once(("cancel", "pause"), run, scouts)
        elif scouting.worked:
            self._kernel.count("scouts succeed", scouts)
        else:
            self._kernel.count("scouts are given up", scouts)
            self._kernel.seen["tasks are given up for their scouts"] += bool(_given_up_for_scouts(run))
            self._kernel.seen["tasks outlive their scouts, for the job's own retries"] += any(
                cohort.job_retries_used and cohort.stage in UNFINISHED for cohort in run.cohorts
            )
            self._send_once(("replay",), run, choose(("", "", "", scouts)))

    def _send_once(self, actions, run, indices):
        if self._common and self._common.command in actions and not self._commanded:
            command, self._commanded = Command(action=self._common.command, run=run.id, indices=indices), True
            self._kernel.under_way(self._kernel.span(0.1, 10), lambda: self._people.send(command))


def _given_up_for_scouts(run):
    return union(cohort.indices for cohort in run.cohorts if isinstance(cohort.ending, reasons.ScoutsGivenUp))
