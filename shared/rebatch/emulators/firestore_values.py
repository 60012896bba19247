"""Firestore's values, as raw protobuf: where they are in a document, how they sort and how much room they take."""

import math
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import Any, TypeAlias

from google.api_core.exceptions import InvalidArgument, MethodNotImplemented
from google.cloud.firestore_v1 import types
from google.cloud.firestore_v1.field_path import parse_field_path

Document: TypeAlias = Any
Value: TypeAlias = Any
Key: TypeAlias = tuple[Any, ...]

NAME = "__name__"
MAX_DOCUMENT_BYTES = 1024 * 1024
MAX_DEPTH = 20

new_document = types.Document.pb()
new_value = types.Value.pb()


class Rank(IntEnum):
    """Values of different types sort in this order."""

    NULL = 0
    BOOLEAN = 1
    NUMBER = 2
    TIMESTAMP = 3
    STRING = 4
    REFERENCE = 5
    ARRAY = 6


def sort_key(value: Value) -> Key:
    """A hashable `(rank, content)` that compares as Firestore compares the value."""
    match kind := value.WhichOneof("value_type"):
        case "string_value":
            return Rank.STRING, value.string_value
        case "integer_value":
            return Rank.NUMBER, value.integer_value
        case "double_value" if not math.isnan(value.double_value):
            return Rank.NUMBER, value.double_value
        case "timestamp_value":
            return Rank.TIMESTAMP, value.timestamp_value.ToMicroseconds()
        case "reference_value":
            return Rank.REFERENCE, tuple(value.reference_value.split("/"))
        case "boolean_value":
            return Rank.BOOLEAN, value.boolean_value
        case "null_value":
            return Rank.NULL, 0
        case "array_value":
            return Rank.ARRAY, tuple(map(sort_key, value.array_value.values))
    raise MethodNotImplemented(f"The emulator does not compare this {kind}.")


def key_at(document: Document, path: str) -> Key | None:
    value = new_value(reference_value=document.name) if path == NAME else get_field(document, path)
    return None if value is None else sort_key(value)


@lru_cache(maxsize=4096)
def _segments(path: str) -> tuple[str, ...]:
    try:
        return tuple(parse_field_path(path))
    except ValueError:
        raise InvalidArgument(f"Invalid property path {path!r}.") from None


def get_field(document: Document, path: str) -> Value | None:
    """Indexing a protobuf map adds the key, so each step looks first."""
    *parents, name = _segments(path)
    fields = document.fields
    for parent in parents:
        if parent not in fields:
            return None
        fields = fields[parent].map_value.fields
    return fields.get(name)


def set_field(document: Document, path: str, value: Value) -> None:
    *parents, name = _segments(path)
    fields = document.fields
    for parent in parents:
        fields = fields[parent].map_value.fields
    fields[name].CopyFrom(value)


def masked(document: Document, paths: Iterable[str]) -> Document:
    part = new_document(name=document.name, create_time=document.create_time, update_time=document.update_time)
    for path in paths:
        if (value := get_field(document, path)) is not None:
            set_field(part, path, value)
    return part


def check_document(document: Document) -> None:
    """Refuse what Firestore cannot store, counting bytes by its published rules and not as they are on the wire."""
    path = document.name.partition("/documents/")[2].split("/")
    size = sum(map(_name_size, path)) + 16 + _fields_size(document.fields, depth=1) + 32
    if size > MAX_DOCUMENT_BYTES:
        raise InvalidArgument(
            f"Document '{document.name}' cannot be written because its size ({size:,} bytes) exceeds the maximum "
            f"allowed size of {MAX_DOCUMENT_BYTES:,} bytes."
        )


def _name_size(name: str) -> int:
    size = len(name.encode())
    if not 0 < size <= 1500 or (size >= 4 and name.startswith("__") and name.endswith("__")):
        raise InvalidArgument(f"The name {name[:100]!r} is empty, too long or reserved.")
    return size + 1


def _fields_size(fields: Any, depth: int) -> int:
    return sum(_name_size(name) + _value_size(fields[name], depth) for name in fields)


def _value_size(value: Value, depth: int) -> int:
    if depth > MAX_DEPTH + 1:
        raise InvalidArgument(f"Maps and arrays are nested more than {MAX_DEPTH} deep.")
    match value.WhichOneof("value_type"):
        case "string_value":
            return len(value.string_value.encode()) + 1
        case "bytes_value":
            return len(value.bytes_value)
        case "null_value" | "boolean_value":
            return 1
        case "map_value":
            return _fields_size(value.map_value.fields, depth + 1)
        case "array_value":
            if any(item.HasField("array_value") for item in value.array_value.values):
                raise InvalidArgument("Nested arrays are not allowed.")
            return sum(_value_size(item, depth + 1) for item in value.array_value.values)
    return 8
