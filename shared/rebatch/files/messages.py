"""Turns a Batch message, as a person or a tool wrote it, into JSON that protobuf's `ParseDict` takes.

The message's descriptor says what each key holds, which is how `1.10` stays a label's text and `3.0` becomes a count.
"""

import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from rebatch.core.documents import (
    FieldError,
    Integer,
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
from rebatch.core.units import parse_duration

MOST_DOUBTS = 10
"""So many are shown. The rest are only counted, since finding the fix for each is slow."""

_NUMBER = re.compile(r"[-+]?[0-9]{1,20}(\.[0-9]{0,20})?([eE][-+]?[0-9]{1,2})?")
_NOT_DECIMAL = re.compile(r"0[0-7]{1,20}|0x[0-9a-fA-F]{1,16}|0b[01]{1,63}|[1-9][0-9]{0,9}([_:][0-9]{1,9}){1,6}")
_FROM_V1ALPHA = {"Job": "dependencies", "AllocationPolicy": "instance_flexibility_policy"}
"""The rest of v1alpha's own fields are deprecated. In a file, one is more likely a v1 key that was misplaced."""


class Reader:
    """If `strict`, it refuses unknown keys and values. Otherwise it leaves them out, and lists them in `doubts`."""

    def __init__(self, *, strict: bool) -> None:
        self.strict = strict
        self.doubts: list[tuple[Where, str]] = []

    def message(self, descriptor: Any, value: Any, where: Where) -> dict[str, Any]:
        message: dict[str, Any] = {}
        taken: dict[Any, str] = {}
        for key, item in as_mapping(value, where).items():
            place = (*where, key)
            if (field := _fields(descriptor).get(key)) is None:
                shown = self.strict or len(self.doubts) < MOST_DOUBTS
                self._unknown(place, _unknown_key(key, descriptor) if shown else "unknown key")
            elif not is_null(item):
                if (other := taken.setdefault(field.containing_oneof or field, key)) != key:
                    raise FieldError(place, f"it cannot stand beside {other}: keep one of them")
                message[field.json_name] = self._field(field, item, place)
        return message

    def _field(self, field: Any, value: Any, where: Where) -> Any:
        if _is_map(field):
            of_values, items = field.message_type.fields_by_name["value"], as_mapping(value, where).items()
            return {as_text(key, where): self._value(of_values, item, (*where, key)) for key, item in items}
        if field.is_repeated:
            values = (self._value(field, item, place) for item, place in as_items(value, where))
            return [each for each in values if each is not None]
        return self._value(field, value, where)

    def _value(self, field: Any, value: Any, where: Where) -> Any:
        if field.type in (field.TYPE_INT32, field.TYPE_INT64):
            return self._integer(value, where, 2 ** (31 if field.type == field.TYPE_INT32 else 63))
        if field.enum_type:
            return self._enum(field, as_text(value, where).strip(), where)
        if not (kind := field.message_type):
            return as_boolean(value, where) if field.type == field.TYPE_BOOL else as_text(value, where)
        if kind.name == "Duration" and isinstance(value, dict):  # as the client libraries write it
            parts = Reader(strict=True).message(kind, value, where)
            value = f"{parts.get('seconds', 0) + Decimal(parts.get('nanos', 0)) / 10**9:f}s"
        if parse := {"Duration": _duration, "Timestamp": _timestamp}.get(kind.name):
            return parse(as_text(value, where).strip(), where)
        return self.message(kind, value, where)

    def _integer(self, value: Any, where: Where, limit: int) -> int:
        text = as_text(value, where).strip()
        if type(value) is Integer and _NOT_DECIMAL.fullmatch(text):
            import yaml

            text = str(yaml.constructor.SafeConstructor().construct_yaml_int(yaml.ScalarNode("", text)))
            if text != value.replace("_", "").lstrip("0"):
                self.doubts.append((where, f"{value} is {text} in YAML, as gcloud reads it: write it in plain digits"))
        if not _NUMBER.fullmatch(text) or (number := Decimal(text)) != int(number):
            raise FieldError(where, f"write a whole number, with no unit or separator, not {describe(value)}")
        if abs(number) >= limit:
            raise FieldError(where, f"{text} is out of range: write a number below {limit}")
        return int(number)

    def _enum(self, field: Any, text: str, where: Where) -> str | None:
        values = field.enum_type.values
        if name := next((each.name for each in values if text.upper() in (each.name, str(each.number))), None):
            return str(name)
        problem = f"unknown value {describe(text)}: {suggestion(text, [each.name for each in values][1:])}"
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*|[0-9]{1,9}", text):
            raise FieldError(where, problem)
        if field.name == "state" and not self.strict:  # It may be newer than our client.
            return text
        self._unknown(where, problem)
        return None

    def _unknown(self, where: Where, problem: str) -> None:
        if self.strict:
            raise FieldError(where, problem)
        self.doubts.append((where, f"{problem} (it was left out)"))


@cache
def _fields(descriptor: Any) -> dict[str, Any]:
    from google.cloud import batch_v1alpha  # Slow to import, and not needed for a policy.

    fields = list(descriptor.fields)
    if name := _FROM_V1ALPHA.get(descriptor.name):
        fields.append(getattr(batch_v1alpha, descriptor.name).pb().DESCRIPTOR.fields_by_name[name])
    return {spelling: field for field in fields for spelling in (field.name, field.json_name)}


@cache
def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


@lru_cache(maxsize=256)
def _unknown_key(key: str, descriptor: Any) -> str:
    """A real key at the wrong depth is as common as a misspelt one."""
    fields = {field.json_name: field for field in _fields(descriptor).values()}
    homes = [name for name, f in fields.items() if f.message_type and not _is_map(f) and key in _fields(f.message_type)]
    return (
        f"unknown key here: move it under {' or '.join(homes)}" if homes else f"unknown key: {suggestion(key, fields)}"
    )


def _duration(text: str, where: Where) -> str:
    """Batch's "3600s", or a person's "1h"."""
    if _NUMBER.fullmatch(text):
        raise FieldError(where, f"{text} has no unit: if these are seconds, write {text}s")
    try:
        return text if re.fullmatch(r"[0-9]{1,11}(\.[0-9]{1,9})?s", text) else f"{parse_duration(text):.3f}s"
    except BadInput as error:
        raise FieldError(where, str(error)) from None


def _timestamp(text: str, where: Where) -> str:
    """In UTC, which YAML takes a time with no zone to be in. `datetime` alone would lose the nanoseconds."""
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise FieldError(where, f"write a time like 2026-01-31T09:30:00Z, not {describe(text)}") from None
    fraction = re.search(r"[.,]([0-9]{1,9})", text)
    return f"{moment.isoformat()[:19]}.{fraction[1] if fraction else 0}Z"
