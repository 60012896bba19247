"""What the form of a command asks for, as it was typed, and which of its fields are wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace
from werkzeug.datastructures import MultiDict

from rebatch.console.filters import Filter
from rebatch.core.digests import digest
from rebatch.core.documents import FieldError
from rebatch.core.errors import BadInput
from rebatch.core.policy.keys import STEP_KEYS
from rebatch.core.protocol.commands import Action, Command
from rebatch.service.client.operator_client import Item, narrowed, preview_one
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import task_names

CHANGES = (*(key.name for key in STEP_KEYS), "image_tag")
TASK_CHOICES = ("indices", "names")
MOST_REASON_CHARACTERS = 500
_MOST_RUNS_TRIED = 20


@dataclass(frozen=True, kw_only=True)
class Asked:
    action: Action
    scope: str
    """One of "filter", "workload" and "all"; or empty, for `runs`."""
    runs: tuple[str, ...]
    filter: Filter
    tasks: dict[str, str]
    """The fields that choose among the tasks of one run."""
    changes: dict[str, str]

    @classmethod
    def read(cls, action: Action, values: MultiDict[str, str]) -> Self:
        def filled(names: tuple[str, ...]) -> dict[str, str]:
            return {name: text for name in names if (text := values.get(name, "").strip())}

        scope = values.get("scope", "")
        runs = () if scope else tuple(dict.fromkeys(values.getlist("run")))
        return cls(
            action=action,
            scope=scope,
            runs=runs,
            filter=Filter.read(values),
            tasks=_newly_typed(filled(TASK_CHOICES), values.get("shown", "")) if len(runs) == 1 else {},
            changes=filled(CHANGES) if action == "replay" else {},
        )

    @property
    def is_switch(self) -> bool:
        """It pauses or resumes a workload, or everything, rather than runs."""
        return self.scope in ("workload", "all")

    @property
    def typed(self) -> dict[str, str]:
        return self.tasks | self.changes

    @property
    def tasks_stamp(self) -> str:
        """A preview's form sends it back as `shown`, to tell what the page filled in from what was typed."""
        return _stamp(self.tasks)

    def address(self, **more: str) -> str:
        """Where its preview is."""
        fields = {"scope": self.scope, "run": self.runs, **self.filter.args(), **self.typed, **more}
        return f"/{self.action}?{urlencode({name: value for name, value in fields.items() if value}, doseq=True)}"

    def command(self, typed: Mapping[str, str] | None = None) -> Command:
        """With no run yet, and with these fields in place of all that were typed. Raises BadInput."""
        fields = {"action": self.action, "all": self.scope == "all", **(self.typed if typed is None else typed)}
        if self.scope == "workload":
            fields["workload"] = self.filter.workload
        try:
            return msgspec.convert(fields, Command, strict=False)
        except msgspec.ValidationError as error:
            raise BadInput("give a whole number" if "gpus" in fields else "choose one from the list") from error

    def for_runs(self, now: float, typed: Mapping[str, str] | None = None) -> Command:
        """The `command`, for only those tasks of its runs that the list was filtered for. Raises BadInput."""
        return narrowed(self.command(typed), self.filter.search(now), named=bool(self.runs))


def _newly_typed(tasks: dict[str, str], shown: str) -> dict[str, str]:
    """If the page had filled in one of the two fields, and only the other was typed into, that one replaces it."""
    return {name: text for name, text in tasks.items() if _stamp({name: text}) != shown} or tasks


def _stamp(tasks: dict[str, str]) -> str:
    return digest(tasks)[:16]


def reason_errors(asked: Asked, reason: str) -> dict[str, str]:
    if asked.action == "replay" and not reason:
        return {"reason": "a replay needs a reason: say why, for whoever reads the run next"}
    if len(reason) > MOST_REASON_CHARACTERS:
        return {"reason": f"it is too long: give at most {MOST_REASON_CHARACTERS} characters"}
    return {}


def malformed_fields(asked: Asked) -> dict[str, str]:
    """The fields that no run could accept. Each is tried on its own."""
    errors = {}
    for name, text in asked.typed.items():
        try:
            replace(asked.command({name: text}), run="any").check()
        except BadInput as error:
            errors[name] = error.problem if isinstance(error, FieldError) else str(error)
    return errors


def impossible_fields(deployment: Deployment, asked: Asked, refused: Sequence[Item]) -> dict[str, str]:
    """The fields for which these runs refused the command. Empty if they would refuse it with nothing typed."""
    found = (_impossible_for(deployment, asked, item) for item in refused[:_MOST_RUNS_TRIED])
    return next(filter(None, found), {})


def _impossible_for(deployment: Deployment, asked: Asked, item: Item) -> dict[str, str]:
    names = task_names(deployment, item.run)

    def refusal(typed: dict[str, str]) -> str:
        return preview_one(deployment, item.run, asked.for_runs(deployment.clock(), typed), names).message

    def at_fault(fields: dict[str, str], beside: dict[str, str], together: str) -> dict[str, str]:
        alone = {name: why for name, text in fields.items() if (why := refusal(beside | {name: text}))}
        return alone or dict.fromkeys(fields, together)

    if why := refusal(asked.tasks):
        return at_fault(asked.tasks, {}, why)
    return at_fault(asked.changes, asked.tasks, item.message)
