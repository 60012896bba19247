"""What an operator does: choose runs, see what a command would do, send it and hear the answer.

This only reads Firestore and publishes to the commands topic, which is all that operators may do.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.decide import commands as rules
from rebatch.core.decide.replaying import Rerun, fingerprint, reruns
from rebatch.core.digests import digest
from rebatch.core.errors import BadInput
from rebatch.core.model.cohort import State
from rebatch.core.model.indices import Indices
from rebatch.core.model.names import NO_NAMES, TaskNames
from rebatch.core.model.reasons import Refusal, refusal_of
from rebatch.core.model.run import Run
from rebatch.core.model.shape import Shape
from rebatch.core.present.search import Search
from rebatch.core.protocol.commands import Action, Command, Receipt, receipt_id
from rebatch.core.protocol.hints import Message
from rebatch.service.client.wait import Patience
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import task_names

ANSWER_TIMEOUT_S = 60
PAGE_SIZE = 200
MOST_UNANSWERED = 200
"""More are sent only as answers come, so that an interruption, or a deployment that is down, leaves few in flight."""


class Item(Struct, frozen=True, kw_only=True):
    """What a command would do to one run."""

    run: Run
    command: Command
    indices: Indices = Indices()
    names: TaskNames = NO_NAMES
    reruns: Sequence[Rerun] = ()
    refusal: Refusal | None = None
    message: str = ""
    """The refusal in words."""

    @property
    def states(self) -> dict[State, Indices]:
        """The tasks that it takes, by their own state."""
        return {state: tasks for state in State if (tasks := self.indices & self.run.in_state(state))}

    @property
    def usd(self) -> float:
        return sum(rerun.usd for rerun in self.reruns)


class Preview(NamedTuple):
    accepted: list[Item]
    refused: list[Item]

    @property
    def commands(self) -> list[Command]:
        return [item.command for item in self.accepted]

    @property
    def tasks(self) -> int:
        return sum(len(item.indices) for item in self.accepted)

    @property
    def states(self) -> Counter[State]:
        """How many of its tasks are in each state."""
        counts = Counter[State]()
        for item in self.accepted:
            counts.update({state: len(tasks) for state, tasks in item.states.items()})
        return counts

    @property
    def shapes(self) -> Counter[tuple[Shape, Shape]]:
        """How many tasks a replay takes from each shape to each other."""
        counts = Counter[tuple[Shape, Shape]]()
        for rerun in (rerun for item in self.accepted for rerun in item.reruns):
            counts[rerun.before, rerun.after] += len(rerun.indices)
        return counts

    @property
    def warnings(self) -> list[str]:
        found = {rules.warning_for(item.run, item.command, item.indices, item.names) for item in self.accepted}
        return sorted(found - {""})

    @property
    def usd(self) -> float:
        """What a replay costs at list price, if each task runs as long as it last did."""
        return sum(item.usd for item in self.accepted)

    @property
    def runs_without_estimate(self) -> int:
        """Replays that `usd` leaves out, in whole or in part, for want of a price or a running time."""
        return sum(any(not rerun.usd for rerun in item.reruns) for item in self.accepted)


class Answer(NamedTuple):
    command: Command
    sent: bool
    receipt: Receipt | None
    """None if no answer came in time. If the command was sent, it may still be applied."""


def searches_for(action: Action, search: Search) -> list[Search]:
    """The searches that find the runs for a command in bulk. Raises BadInput.

    If no state is given, a replay takes only failed runs, so that what somebody paused stays paused.
    """
    if action == "replay" and search.state is State.CANCELLED:
        raise BadInput(
            "a filter never restarts what was cancelled: name the runs, as in `rebatch replay RUN...`, or select them "
            "in the console's list. `rebatch list --state cancelled` lists them"
        )
    usual = (State.FAILED,) if action == "replay" else (State.ACTIVE, State.HELD)
    return [search] if search.state else [replace(search, state=state) for state in usual]


def select(deployment: Deployment, *searches: Search) -> list[Run]:
    """Every run that matches any of the searches, once."""
    pages = (page for search in searches for page in deployment.lists.pages(search, PAGE_SIZE))
    return list({run.id: run for page in pages for run in page}.values())


def narrowed(command: Command, search: Search, *, named: bool) -> Command:
    """A replay of only the tasks that the search is about. Its runs were `named` by a person, or found by the search.

    Cancelled tasks restart only in runs that were named, and that were not picked from a list of another state.
    """
    if command.action != "replay":
        return command
    return replace(
        command,
        cause=search.cause or command.cause,
        held=command.held or search.state is State.HELD,
        skip_cancelled=not named or search.state not in (None, State.CANCELLED),
    )


def in_bulk(command: Command, search: Search, *, named: bool = False) -> Command:
    """The replay `narrowed`, and keyed so that repeating it replays no run twice.

    The key leaves out `since`, which moves with the clock, and who asks.
    """
    if command.action != "replay":
        return command
    command = narrowed(command, search, named=named)
    asked = replace(command, run="", by="", key="").encode()
    return replace(command, key=digest(asked, search.state, search.workload, sorted(search.labels.items()))[:32])


def preview(deployment: Deployment, runs: Iterable[Run], command: Command) -> Preview:
    """What the command would do to each run, by the deployment's policy. It changes nothing. Raises BadInput.

    Each of the preview's commands is bound to the tasks, tries and shapes that it shows, whenever it is applied.
    """
    replace(command, run="any").check()
    items = [preview_one(deployment, run, command, task_names(deployment, run)) for run in runs]
    return Preview([item for item in items if not item.refusal], [item for item in items if item.refusal])


def preview_one(deployment: Deployment, run: Run, command: Command, names: TaskNames) -> Item:
    policy, command = deployment.policy, replace(command, run=run.id)
    try:
        command = command.by_index(names)
        indices = rules.tasks_taken(run, command, policy, deployment.clock())
        shown = reruns(run, indices, command, policy) if command.action == "replay" else []
    except BadInput as why:
        return Item(run=run, command=command, refusal=refusal_of(why), message=str(why))
    command = command.bound_to(run, indices, fingerprint(run, shown) if shown else "")
    return Item(run=run, command=command, indices=indices, names=names, reruns=shown)


def send_all(
    deployment: Deployment,
    commands: Sequence[Command],
    *,
    timeout_s: float = ANSWER_TIMEOUT_S,
    on_progress: Callable[[int], None] = lambda answered: None,
    sleep: Callable[[float], None] = time.sleep,
) -> list[Answer]:
    """One answer for each command, in order. It gives up once `timeout_s` has passed with no new receipt.

    `on_progress` is told how many have been answered.
    """
    for command in commands:
        command.check()
    unsent = iter(commands)
    ids: list[str] = []
    receipts: dict[str, Receipt] = {}
    patience = Patience(deployment.clock, sleep, timeout_s, longest_pause_s=2)
    while len(receipts) < len(commands):
        ids += publish(deployment, list(islice(unsent, MOST_UNANSWERED - len(ids) + len(receipts))))
        if not patience.pause():
            break
        with patience.riding_out():
            if new := deployment.records.receipts([each for each in ids if each not in receipts]):
                receipts |= {receipt.id: receipt for receipt in new}
                patience.renew()
        on_progress(len(receipts))
    answers = [Answer(command, True, receipts.get(each)) for command, each in zip(commands, ids, strict=False)]
    return answers + [Answer(command, False, None) for command in unsent]


def publish(deployment: Deployment, commands: Sequence[Command]) -> list[str]:
    """Sends checked commands without waiting, and returns the ids that their receipts will have."""
    bodies = [command.encode() for command in commands]
    ids = deployment.topics.publish("commands", [Message(data=body) for body in bodies])
    return [receipt_id(message_id, body) for message_id, body in zip(ids, bodies, strict=True)]
