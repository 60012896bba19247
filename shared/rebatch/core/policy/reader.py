"""Reads plain data into a `Section`, over the values that it inherits. The annotations say what each key holds."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, ClassVar

from msgspec import Struct
from msgspec import inspect as types
from msgspec.structs import asdict

from rebatch.core.documents import (
    FieldError,
    Where,
    as_boolean,
    as_items,
    as_mapping,
    as_text,
    describe,
    is_null,
    suggestion,
)
from rebatch.core.errors import BadInput
from rebatch.core.limits import Limit
from rebatch.core.parsing import parse_documents

_NO_VALUE = "it has no value: give one, or remove it"
_describe: Any = cache(types.type_info)


def _key_of(field: str) -> str:
    """In the file a value carries its unit, so `memory_mib` is written `memory`."""
    return "cpus" if field == "cpu_milli" else re.sub(r"_(s|bytes|mib|gb)$", "", field)


class Section(Struct, frozen=True, forbid_unknown_fields=True, rename=_key_of):
    """A mapping in the policy file, with a key for each field."""

    takes_null: ClassVar[bool] = True

    def check(self, where: Where) -> None:
        """Raises FieldError if its values do not go together."""


def one_document(text: str, source: str, limit: Limit) -> tuple[dict[str, Any], Where]:
    """The text's one mapping, which may be empty, and its place."""
    documents = parse_documents(text.removeprefix("\ufeff"), source, limit)
    found = [(document, (position,)) for position, document in enumerate(documents) if not is_null(document)]
    if len(found) > 1:
        raise FieldError(found[1][1], f"{limit.kind} is one document, and here is a second: join them")
    return (as_mapping(*found[0]), found[0][1]) if found else ({}, (0,))


def read_section(cls: Any, value: Any, where: Where, base: Any = None, misplaced: Mapping[str, str] = {}) -> Any:
    """Keys that are left out keep their value in `base`. `misplaced` has keys that belong elsewhere, and where."""
    fields = {field.encode_name: field for field in _describe(cls).fields if field.encode_name not in misplaced}
    written = {} if is_null(value) else as_mapping(value, where)
    values = asdict(base) if isinstance(base, Section) else {}
    for key, field in fields.items():  # Before unknown keys are refused, since a newer `version` explains them.
        if key in written:
            if is_null(written[key]) and not cls.takes_null:
                raise FieldError((*where, key), _NO_VALUE)
            values[field.name] = _read(field.type, written[key], (*where, key), values.get(field.name, field.default))
    check_keys(written, fields, where, misplaced)
    for key, field in fields.items():
        if field.required and field.name not in values:
            raise FieldError(where, f"`{key}` is missing: add it. {field.type.extra_json_schema['description']}")
    section = cls(**values)
    section.check(where)
    return section


def check_keys(written: Iterable[str], known: Iterable[str], where: Where, misplaced: Mapping[str, str] = {}) -> None:
    for key in written:
        if key not in known:
            raise FieldError((*where, key), misplaced.get(key) or f"unknown key: {suggestion(key, known)}")


def _read(kind: types.Type, value: Any, where: Where, base: Any) -> Any:
    match kind:
        case types.Metadata(extra={"read": read}):
            return read(value, where, base)
        case types.Metadata(extra=None):
            return _read(kind.type, value, where, base)
        case types.UnionType():  # `null` lifts a setting, so that a profile can undo what `defaults` set.
            return None if is_null(value) else _read(kind.types[0], value, where, base)
        case types.StructType():
            return read_section(kind.cls, value, where, base)
        case types.VarTupleType():
            items = tuple(_read(kind.item_type, item, place, None) for item, place in as_items(value, where))
            return base if is_null(value) else items
        case types.BoolType():
            return as_boolean(value, where)
    if is_null(value):
        raise FieldError(where, _NO_VALUE)
    text = as_text(value, where)
    try:
        return _scalar(kind, text)
    except BadInput as error:
        raise FieldError(where, str(error)) from None


def _scalar(kind: Any, text: str) -> Any:
    if isinstance(kind, types.Metadata) and kind.extra:
        return kind.extra["parse"](text)
    return choice(text, kind.values) if isinstance(kind, types.LiteralType) else number(text, kind)


def choice(text: str, choices: Iterable[Any]) -> Any:
    if text not in (known := {str(each): each for each in choices}):
        raise BadInput(f"{describe(text)} is not a choice here: {suggestion(text, known)}")
    return known[text]


def number(text: str, kind: Any) -> float:
    whole = isinstance(kind, types.IntType)
    value = float(text) if re.fullmatch(r"\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", text.strip()) else -1.0
    if not (value > kind.gt if kind.gt else value >= kind.ge) or value > kind.le or (whole and value % 1):
        bounds = f"above {kind.gt} and at most" if kind.gt else f"from {kind.ge} to"
        raise BadInput(f"write a {'whole ' * whole}number {bounds} {kind.le}, not {describe(text)}")
    return int(value) if whole else value
