"""What a block of settings states, key by key, as against what it inherits."""

import json
import re
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

from msgspec.structs import replace

from rebatch.core.documents import is_null
from rebatch.core.policy.keys import Block, Profile
from rebatch.core.policy.reader import Section

_NEEDS_NO_QUOTES = re.compile(r"true|false|(0|[1-9][0-9]{0,9})(\.[0-9]{0,3}[1-9])?")


class Stated(NamedTuple):
    value: Any
    written: Any
    """The value as its author spelt it, with its unit."""


Statements = dict[str, Stated]
"""By key, such as "limits.memory"."""


def stated_in(block: Block, written: Any) -> Statements:
    """`written` is what the block was read from."""
    return _stated(block, {key: written[key] for key in Block.__struct_encode_fields__ if key in (written or ())})


def _stated(section: Any, written: Mapping[str, Any]) -> Statements:
    found: Statements = {}
    for key, inner in written.items():
        value = getattr(section, _field(section, key)) if isinstance(section, Section) else section[key]
        if isinstance(value, Section | Mapping | tuple) and is_null(inner):
            continue  # it only inherits
        if isinstance(value, Section | Mapping):
            found |= {f"{key}.{rest}": stated for rest, stated in _stated(value, inner).items()}
        else:
            found[key] = Stated(value, inner)
    return found


def with_values(profile: Profile, values: Mapping[str, Any]) -> Profile:
    for key, value in values.items():
        profile = _with_value(profile, key, value)
    return profile


def _with_value(section: Any, key: str, value: Any) -> Any:
    if not key:
        return value
    first, _, rest = key.partition(".")
    if not isinstance(section, Section):
        return section | {first: _with_value(section[first], rest, value)}
    name = _field(section, first)
    return replace(section, **{name: _with_value(getattr(section, name), rest, value)})


def _field(section: Section, key: str) -> str:
    return section.__struct_fields__[section.__struct_encode_fields__.index(key)]


def as_json(statements: Statements) -> str:
    """One line that states the same."""
    block: dict[str, Any] = {}
    for key, stated in sorted(statements.items()):
        *path, last = key.split(".")
        reduce(lambda section, name: section.setdefault(name, {}), path, block)[last] = _plain(stated.written)
    return json.dumps(block)


def _plain(written: Any) -> Any:
    """A document's scalars are all text. This gives the others their JSON types, where that keeps their spelling."""
    if isinstance(written, dict):
        return {key: _plain(value) for key, value in written.items()}
    if isinstance(written, list):
        return [_plain(item) for item in written]
    if is_null(written):
        return None
    return json.loads(written) if _NEEDS_NO_QUOTES.fullmatch(str(written)) else written
