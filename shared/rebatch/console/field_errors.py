"""Which fields of a command's form are wrong, and why. Each field is tried on its own."""

from collections.abc import Sequence

from msgspec.structs import replace

from rebatch.console.forms import Asked
from rebatch.core.documents import FieldError
from rebatch.core.errors import BadInput
from rebatch.service.client.operator_client import Item, preview_one
from rebatch.service.deployment import Deployment
from rebatch.service.lookup import task_names

MOST_REASON_CHARACTERS = 500
_MOST_RUNS_TRIED = 20


def of_reason(asked: Asked, reason: str) -> dict[str, str]:
    if asked.action == "replay" and not reason:
        return {"reason": "a replay needs a reason: say why, for whoever reads the run next"}
    if len(reason) > MOST_REASON_CHARACTERS:
        return {"reason": f"it is too long: give at most {MOST_REASON_CHARACTERS} characters"}
    return {}


def malformed(asked: Asked) -> dict[str, str]:
    """The fields that no run could accept."""
    errors = {}
    for name, text in asked.typed.items():
        try:
            replace(asked.command({name: text}), run="any").check()
        except BadInput as error:
            errors[name] = error.problem if isinstance(error, FieldError) else str(error)
    return errors


def impossible(deployment: Deployment, asked: Asked, refused: Sequence[Item]) -> dict[str, str]:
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
