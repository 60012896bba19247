"""A message on the commands topic, and the receipt that says what became of it."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, cast, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.digests import digest
from rebatch.core.errors import BadInput
from rebatch.core.job.names import name_of
from rebatch.core.model.cohort import State
from rebatch.core.model.indices import NONE, Indices, format_indices, parse_indices, union
from rebatch.core.model.names import NO_NAMES, TaskNames, parse_names
from rebatch.core.model.reasons import Refusal, Refused
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Cause
from rebatch.core.policy import Step, parse_step
from rebatch.core.policy.keys import STEP_KEYS
from rebatch.core.protocol.hints import Message
from rebatch.core.text import visible

Action = Literal["replay", "cancel", "pause", "resume"]

MAX_BODY_BYTES = 1 << 20  # every other index of the largest job, spelt out, is a third of this
_FIRST_PUBLISHED = "first_published_at"
_IMAGE_VERSION = re.compile(r"\w[\w.-]{0,127}|@?sha256:[0-9a-f]{64}", re.ASCII)

_StepAsWritten: Any = msgspec.defstruct(
    "_StepAsWritten",
    [(key.name, cast(type, key.written_type), None) for key in STEP_KEYS],
    frozen=True,
    kw_only=True,
    omit_defaults=True,
    forbid_unknown_fields=True,
)


class Command(_StepAsWritten):  # type: ignore[misc]
    """A message on the commands topic, as it is written. A replay may also hold any key of a policy's step."""

    action: Action | Literal["continue"]
    """`continue` is sent by `submit`: it claims the run for the job that is about to continue it."""
    run: str = ""
    workload: str = ""
    all: bool = False
    indices: str | int = ""
    names: str | tuple[str, ...] | None = None
    """More tasks, by the names that a sample sheet gave them: "A,B", or a list."""
    cause: Cause | None = None
    """Replay only the tasks that ended on this cause."""
    held: bool = False
    """Replay only the tasks that are held."""
    skip_cancelled: bool = False
    """Restart no cancelled task. It is set for a run that a filter found, since nobody named it."""
    image_tag: str = ""
    """A tag, or a digest."""
    reason: str = ""
    by: str = ""
    """Who says that they sent it. Pub/Sub does not tell."""
    key: str = ""
    """A run takes one action at most once a day under one key, so that a bulk replay or a click can be repeated."""
    previewed: dict[State, str] | None = None
    """The indices that a person confirmed, by the state that they were in. The command takes no other task.

    A replay is refused if any has changed its state. The other actions pass over those that have since ended.
    """
    epoch: int | None = None
    """The run's epoch in the preview. The command touches no task that has been replayed since."""
    fingerprint: str = ""
    """Of the tries and shapes that a replay's preview showed. The replay is refused if it would now give another."""

    job: str = ""
    """The full name of the job that will continue the run. With none, the claim that has this `key` is withdrawn."""
    left_out: str = ""
    """The indices whose rows that job's sheet no longer has."""

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @property
    def step(self) -> Step:
        return parse_step({key.name: getattr(self, key.name) for key in STEP_KEYS})

    @property
    def chosen(self) -> Indices | None:
        return None if self.indices == "" else parse_indices(str(self.indices))

    @property
    def confirmed(self) -> Indices | None:
        return None if self.previewed is None else union(map(parse_indices, self.previewed.values()))

    def chosen_in(self, run: Run) -> Indices | None:
        """The tasks that it chooses, if it does. To choose one task of a gang is to choose all. Raises BadInput."""
        chosen = self.by_index(NO_NAMES).chosen  # names that were not looked up are an error, never all the tasks
        run.check_has(chosen)
        return run.all_tasks if chosen and run.traits.gang else chosen

    def replayed_since(self, run: Run) -> Indices:
        """The tasks that have been replayed since its preview."""
        return union(cohort.indices for cohort in run.cohorts if self.epoch and cohort.epoch > self.epoch)

    def bound_to(self, run: Run, indices: Indices, fingerprint: str = "") -> "Command":
        """The same command, for these tasks as they now stand."""
        by_state = {state: indices & run.in_state(state) for state in State}
        previewed = {state: format_indices(tasks) for state, tasks in by_state.items() if tasks}
        return replace(self, previewed=previewed or None, epoch=run.epoch, fingerprint=fingerprint)

    def by_index(self, known: TaskNames) -> "Command":
        """The same command, with the tasks that it names added to its indices. Raises BadInput."""
        if self.names is None:
            return self
        named = known.indices(parse_names(self.names) if isinstance(self.names, str) else self.names)
        return replace(self, indices=format_indices(named | (self.chosen or NONE)), names=None)

    def check(self) -> None:
        """Raises BadInput if no run could accept it."""
        if self.action == "continue" or self.job or self.left_out:
            named = self.run and 0 < len(self.key) <= 100 and (not self.job or name_of(self.job))
            if self.action != "continue" or not named:
                raise BadInput("a run is continued by `rebatch submit --continue`, which sends this command itself")
        targets = bool(self.run) + bool(self.workload) + self.all
        if targets != 1 or (not self.run and self.action in ("replay", "cancel")):
            others = "" if self.action in ("replay", "cancel") else ', or else "workload" or "all"'
            raise BadInput(f'{self.action} needs a "run"{others}')
        if self.chosen is not None and not self.run:
            raise BadInput('"indices" goes with a "run"')
        if self.names is not None and not self.run:
            raise BadInput('"names" goes with a "run"')
        if self.previewed is not None and not (self.run and self.confirmed):
            raise BadInput('"previewed" goes with a "run", and gives its tasks by state, such as {"failed": "3,7"}')
        if self.epoch is not None and not (self.run and self.epoch >= 1):
            raise BadInput('"epoch" goes with a "run", and is the one that `rebatch show --json` gives')
        if self.action != "replay" and (self.step != Step() or self.image_tag or self.cause):
            raise BadInput(f"only a replay takes a shape, an image tag or a cause: remove them from this {self.action}")
        if self.action != "replay" and (self.held or self.skip_cancelled or self.fingerprint):
            raise BadInput(
                f'only a replay takes "held", "skip_cancelled" or "fingerprint", and this is a {self.action}'
            )
        if self.image_tag and not _IMAGE_VERSION.fullmatch(self.image_tag):
            raise BadInput(f"{self.image_tag[:80]!r} is not a tag or digest: a replay cannot name another image")
        _ = self.step


class Receipt(Struct, frozen=True, kw_only=True):
    """What became of a command."""

    id: str
    accepted: bool
    message: str
    warning: str = ""
    refusal: Refusal | None = None
    action: str = ""
    run: str = ""
    reason: str = ""
    by: str = ""
    at: float


def changed(run: Run, what: str) -> Refused:
    return Refused(Refusal.CHANGED, state=run.state, tasks=what)


def sent_again(message: Message) -> Message:
    """A command to publish anew, which keeps its place in the order of commands."""
    first = {_FIRST_PUBLISHED: str(message.published_at)} if message.published_at else {}
    return replace(message, attributes={**first, **message.attributes})


def first_published_at(message: Message, now: float) -> float:
    """When the command was given. An attribute can only make it older."""
    published_at = message.published_at or now
    with suppress(KeyError, ValueError):
        return min(published_at, float(message.attributes[_FIRST_PUBLISHED]))
    return published_at


def receipt_id(message_id: str, body: bytes) -> str:
    """Known to the sender and to every delivery of the message alike."""
    return digest(message_id, body)[:32]


def parse_command(body: bytes) -> Command:
    """JSON, or just a run, as someone would type it into the Cloud console."""
    if len(body) > MAX_BODY_BYTES:
        raise BadInput("the command is over 1 MiB")
    text = body.decode("utf-8-sig", "replace").strip()
    if not text.startswith("{"):
        run = text.strip("\"'")
        if not re.fullmatch(r"[\w./:-]{1,300}", run):
            raise BadInput('send a run or job id, or JSON such as {"action": "replay", "run": "my-job"}')
        return Command(action="replay", run=run)
    try:
        command = msgspec.convert(json.loads(text, object_pairs_hook=_without_repeats), Command, strict=False)
        command.encode()  # JSON can spell half a character, which could not be stored
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        keys, actions = ", ".join(Command.__struct_fields__), ", ".join(get_args(Action))
        problem = visible(str(error)[:200])
        raise BadInput(f"not a command: {problem}. The keys are {keys}; the actions are {actions}") from error
    command.check()
    return command


def _without_repeats(pairs: list[tuple[str, Any]]) -> Mapping[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found
