"""YAML or JSON text as plain data, read as gcloud reads it, and errors that point back into the text."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from rebatch.core.documents import FieldError, describe
from rebatch.core.errors import BadInput
from rebatch.core.limits import Limit

Warn = Callable[[str], object]

_JSON_START = re.compile(r"\s*[{\[]")
_JSON_VALUE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[{]|[^\s"\[\]{},:]+')
_NOT_SPACE = re.compile(r"\S")
_SURROGATE_PAIR = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)


def parse_documents(text: str, source: str, limit: Limit, warn: Warn | None = None) -> list[Any]:
    """Each document, as dicts, lists and scalars. A repeated key is an error, unless there is a `warn` to tell."""
    if not text:  # The built-in policy, which should not cost an import.
        return []
    limit.check(len(text.encode(errors="replace")), source)
    if text.startswith("```"):
        raise BadInput(f"{source}, line 1: ``` belongs to a page of Markdown: remove this line and the closing one")
    json_error, is_json, named_json = None, False, source.lower().endswith(".json")
    try:
        if _JSON_START.match(text) or named_json:
            check_json_values(text, source, limit)
            return list(_json_documents(text))
    except json.JSONDecodeError as error:
        json_error = error
    except (KeyError, RecursionError):  # A repeated key or deep nesting: the YAML reader finds its line.
        text, is_json = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text), True

    from rebatch.core.documents_yaml import Composer, Unreadable  # PyYAML is slow to import.

    try:  # gcloud tries YAML first, and JSON only if that fails, as it does at a tab.
        composer = Composer(text, limit, last_wins=is_json and "\t" in text)
        documents = [root.data for root in composer.roots()]
    except Unreadable as error:
        if json_error and error.syntax and (named_json or json_error.lineno >= error.line):
            raise BadInput(_not_json(json_error, source)) from None
        raise BadInput(f"{source}, line {error.line}: {error.problem}") from None
    if json_error and warn and not source.lower().endswith((".yaml", ".yml")):
        effect = "It was read as YAML, as gcloud reads it, so any line break within quotes became a space"
        warn(f"{_not_json(json_error, source)}. {effect}")
    elif json_error and not warn and json_error.msg.startswith("Invalid control"):
        raise BadInput(_not_json(json_error, source))
    for line, key, kept in composer.repeats:
        problem = f"{source}, line {line}: the key {describe(key)} is repeated"
        if not warn:
            raise BadInput(f"{problem}: keep one of them")
        warn(f"{problem}, and only the {kept} is used, as by gcloud: merge them into one")
    return documents


def check_json_values(text: str, source: str, limit: Limit) -> None:
    """Counts them in the text, before they take any memory."""
    if next(islice(_JSON_VALUE.finditer(text), limit.most_values, None), None):
        raise BadInput(f"{source}: {limit.too_many_values}")


def _not_json(error: json.JSONDecodeError, source: str) -> str:
    problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    fix = "check its commas, quotes and brackets, remove any comment, and write a line break within quotes as \\n"
    return f"{source}, line {error.lineno}: not valid JSON ({problem}): {fix}"


def _json_documents(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_int=str, parse_float=str, parse_constant=str)
    end = 0
    while start := _NOT_SPACE.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise KeyError("a key is repeated")
    return mapping


def locate(error: FieldError, text: str, source: str) -> str:
    """The error, with its file and line."""
    from rebatch.core.documents_yaml import line_of

    return f"{source}, line {line}: {error}" if (line := line_of(text, error.where)) else f"{source}: {error}"


@contextmanager
def pointing_into(text: str, source: str) -> Iterator[None]:
    try:
        yield
    except FieldError as error:
        raise BadInput(locate(error, text, source)) from None
