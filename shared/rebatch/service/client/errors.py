"""The lines of a run's errors, for `show`, `wait`, `exec` and a run's page. They are read as the caller."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rebatch.cloud.errors import CloudError
from rebatch.core.diagnosis.error_lines import logged_lines
from rebatch.core.model.indices import Indices, name_tasks, union
from rebatch.core.model.run import Run
from rebatch.core.policy import Rule, log_patterns_of
from rebatch.core.present.errors import ErrorView, LoggedError
from rebatch.core.text import with_full_stop
from rebatch.service.client.logs import LogsRefused, brief_ration, logs_begin_at, naming_the_role
from rebatch.service.deployment import Deployment

MOST_ERRORS = 20

Logs = Mapping[tuple[int, int], str]
"""Logs that have been read already, by the attempt's number and the task's index."""


class Errors(NamedTuple):
    errors: list[ErrorView]
    notes: list[str]
    """Why lines are missing."""


def read_errors(deployment: Deployment, run: Run, errors: Sequence[LoggedError], at_hand: Logs | None = None) -> Errors:
    """Stops at the first fault of Logging's, and raises none: the lines are never worth hiding a run for."""
    rules, notes = deployment.policy.profile_of(run).rules, list[str]()
    lines: dict[Indices, tuple[str, ...]] = {}
    try:
        for error, log in _logs(deployment, errors[:MOST_ERRORS], rules, at_hand or {}):
            lines[error.indices] = logged_lines(error.verdict, log, rules)
    except CloudError as fault:
        why = fault.advice if isinstance(fault, LogsRefused) else str(fault)
        notes.append(f"Error lines could not be read: {with_full_stop(why)}")
    else:
        if unread := union(error.indices for error in errors if error.indices not in lines):
            notes.append(
                f"To spare Cloud Logging's quota, no lines were read for {name_tasks(unread)}. "
                "Choose fewer tasks, or use `rebatch logs`."
            )
    # Where no line decided, the task may have printed nothing, so there is nothing to miss.
    errors = [error for error in errors if error.verdict.digest or lines.get(error.indices)]
    if gone := union(error.indices for error in errors if lines.get(error.indices) == ()):
        notes.append(f"Cloud Logging no longer has the error of {name_tasks(gone)}. By default it keeps logs 30 days.")
    return Errors([error.view(lines.get(error.indices, ())) for error in errors], notes)


def _logs(
    deployment: Deployment, errors: Sequence[LoggedError], rules: Sequence[Rule], at_hand: Logs
) -> Iterator[tuple[LoggedError, str]]:
    """Those at hand, and those that the ration reaches. The tasks of one job are read together."""
    ration, by_log = brief_ration(), defaultdict(list)
    for error in errors:
        if not error.verdict.by_agent and (error.attempt.number, error.task) in at_hand:
            yield error, at_hand[error.attempt.number, error.task]
        else:
            by_log[error.attempt.number, error.verdict.by_agent].append(error)
    for (_, by_agent), together in by_log.items():
        if not ration.calls:
            return
        attempt, positions = together[0].attempt, [error.position for error in together]
        uid, since = attempt.uid, logs_begin_at(attempt)
        with naming_the_role(deployment.settings.project, attempt, positions):
            if by_agent:
                logs = dict.fromkeys(positions, deployment.logs.agent_errors(uid, since, ration))
            else:
                logs = deployment.logs.tails(uid, positions, since, patterns=log_patterns_of(rules), ration=ration)
        yield from ((error, logs[error.position]) for error in together if error.position in logs)
