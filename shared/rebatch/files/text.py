"""A file's text, up to a limit."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from os import PathLike, fspath
from pathlib import Path
from typing import BinaryIO

from rebatch.core.errors import BadInput
from rebatch.core.limits import Limit


def name_of(path: str | PathLike[str]) -> str:
    name = fspath(path)
    return "standard input" if name == "-" else name if name.isprintable() else repr(name)


def check_stdin_used_once(*paths: str | None) -> None:
    if paths.count("-") > 1:
        raise BadInput("standard input can be read only once: give - for one file, and name the others")


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    try:
        with nullcontext(sys.stdin.buffer) if fspath(path) == "-" else Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise BadInput(f"{name_of(path)}: cannot be read ({error.strerror}): check the path") from None


def read_bytes(path: str | PathLike[str], limit: Limit) -> bytes:
    with opened(path) as file:
        data = file.read(limit.most_bytes + 1)
    limit.check(len(data), name_of(path))
    return data


def read_text(path: str | PathLike[str], limit: Limit, *, errors: str = "strict") -> str:
    return decoded(read_bytes(path, limit), name_of(path), errors=errors)


def decoded(data: bytes, source: str, *, errors: str = "strict") -> str:
    try:
        return data.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}, line {line}: not UTF-8 text: save the file as UTF-8") from None
