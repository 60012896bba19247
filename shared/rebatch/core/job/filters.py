"""ListJobs' filter language: comparisons joined by NOT, OR and AND, which bind in that order."""

import operator
import re
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from rebatch.core.errors import BadInput

STATE = "status.state"

Fields = Callable[[str], str | None]
"""Gives a job's field by its dotted name, or None if the job lacks it."""

_TOKEN = re.compile(r"""[()]|[<>!]=|[<>=:]|(?:"[^"]*"|[^\s()<>!=:"])+|\S""")
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
"""The operators that the filters of Batch and Logging share."""

_OPERATORS = COMPARISONS | {":": lambda found, wanted: wanted == "*" or wanted in found}
_TIMES = ("create_time", "createTime", "update_time", "updateTime")


class Condition(NamedTuple):
    text: str
    fields: frozenset[str]
    holds: Callable[[Fields], bool]


def parse_filter(text: str) -> list[Condition]:
    """The conditions that a job must all meet. Raises BadInput."""
    tokens = deque([*_TOKEN.findall(text), ")"])
    try:
        conditions = _conjunction(tokens)
    except (IndexError, KeyError, ValueError, RecursionError):
        raise BadInput(f"filter {text!r} is invalid") from None
    if tokens:
        raise BadInput(f"filter {text!r} has unbalanced parentheses")
    return conditions


def _conjunction(tokens: deque[str]) -> list[Condition]:
    """Reads up to a closing parenthesis."""
    conditions: list[Condition] = []
    while not _take(tokens, ")"):
        if conditions:
            _take(tokens, "AND")
        options = [_term(tokens)]
        while _take(tokens, "OR"):
            options.append(_term(tokens))
        conditions.append(options[0] if len(options) == 1 else _joined(options, " OR ", any))
    return conditions


def _term(tokens: deque[str]) -> Condition:
    if _take(tokens, "NOT"):
        inner = _term(tokens)
        return Condition(f"NOT {inner.text}", inner.fields, lambda job: not inner.holds(job))
    if _take(tokens, "("):
        return _joined(_conjunction(tokens), " AND ", all)
    words = [tokens.popleft() for _ in range(3)]
    if {words[0], words[2]} & {"(", ")"}:
        raise ValueError
    field, sign, value = (word.replace('"', "") for word in words)
    read: Callable[[str], object] = _seconds if field in _TIMES and sign != ":" else str
    compare, wanted = _OPERATORS[sign], read(value)

    def holds(job: Fields) -> bool:
        return sign == "!=" if (found := job(field)) is None else compare(read(found), wanted)

    return Condition(" ".join(words), frozenset({field}), holds)


def _joined(parts: list[Condition], word: str, combine: Callable[[Any], bool]) -> Condition:
    return Condition(
        f"({word.join(part.text for part in parts)})",
        frozenset(field for part in parts for field in part.fields),
        lambda job: combine(part.holds(job) for part in parts),
    )


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def _take(tokens: deque[str], word: str) -> bool:
    return tokens[0] == word and bool(tokens.popleft())


def field_of(job: dict[str, Any], name: str) -> str | None:
    """A field of a job's JSON. A filter may spell it in snake case, but a label's key is taken as it is."""
    found: Any = job
    parent = ""
    for key in name.split("."):
        spelt = key if parent == "labels" else re.sub(r"_(.)", lambda match: match[1].upper(), key)
        found, parent = found.get(spelt) if isinstance(found, dict) else None, key
    return None if found is None else str(found)
