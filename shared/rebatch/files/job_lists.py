"""Saved lists of jobs, as `gcloud batch jobs list` prints them, read job by job so that they may be any size."""

import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple, TextIO

from rebatch.core.audit.jobs import Unreadable, named_at
from rebatch.core.documents import FieldError
from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.core.limits import JOB, Limit
from rebatch.core.parsing import check_json_values
from rebatch.core.units import MIB
from rebatch.files.canonical import is_canonical_job
from rebatch.files.jobs import job_of, listed
from rebatch.files.messages import Reader
from rebatch.files.text import name_of, opened

HOW_TO_LIST = "give what `gcloud batch jobs list --format=json` or `--format=yaml` prints"

_CHUNK = MIB
_ITEM = Limit("one item of the list", JOB.most_bytes, HOW_TO_LIST)
_JSON_START = re.compile(r"\s*[\[{]|(?:.*\n){1,10}?\[\]?\n")  # gcloud's warnings may have been saved above the list
_BETWEEN_ITEMS = re.compile(r"[\s,\[\]]*")
_JOB_NAME = re.compile(r"\bprojects/[\w.:-]+/locations/[a-z0-9-]+/jobs/[a-z0-9-]+")
_YAML_DOCUMENT = re.compile(r"---\s")


class _Piece(NamedTuple):
    """A part of a file that holds some jobs, or that is broken."""

    line: int
    documents: list[Any]
    problem: str = ""
    job_name: str = ""


def read_job_list(path: str, on_progress: Callable[[int], None]) -> Iterator[tuple[Job, str] | Unreadable]:
    """Each job with its place in the file. `on_progress` is told how many more characters have been read."""
    source = name_of(path)
    with opened(path) as binary:
        file = io.TextIOWrapper(binary, "utf-8-sig", errors="replace")
        try:
            chunks = _chunks(file, source, on_progress)
            first = next(chunks, "")
            for piece in (_json_pieces if _JSON_START.match(first) else _yaml_pieces)(chain([first], chunks), source):
                yield from _jobs_in(piece, f"{source}, line {piece.line}")
        finally:
            file.detach()


def _chunks(file: TextIO, source: str, on_progress: Callable[[int], None]) -> Iterator[str]:
    while chunk := file.read(_CHUNK):
        if chunk.startswith("\ufffd\ufffd") and "\0" in chunk:
            raise BadInput(f"{source}: not UTF-8 text: save the file as UTF-8")
        on_progress(len(chunk))
        yield chunk


def _jobs_in(piece: _Piece, place: str) -> Iterator[tuple[Job, str] | Unreadable]:
    if piece.problem:
        yield Unreadable(named_at(piece.job_name, place), piece.problem)
    items = [written for written, _ in listed(piece.documents, "jobs")]
    for position, written in enumerate(items, 1):
        here = f"{place}, item {position}" if len(items) > 1 else place
        try:
            yield _job(written), here
        except (FieldError, RecursionError) as error:
            name = written.get("name") if isinstance(written, dict) else None
            yield Unreadable(named_at(name, here), str(error))


def _job(written: Any) -> Job:
    """What gcloud wrote is used as it is, which is many times quicker than reading it as a person's file."""
    if is_canonical_job(written) and written.get("taskGroups"):
        return Job(dict(written))
    return job_of(Reader(strict=False), written, (0,), HOW_TO_LIST)


def _broken(line: int, problem: str, text: str) -> _Piece:
    name = _JOB_NAME.search(text)
    return _Piece(line, [], problem, name[0] if name else "")


def _json_pieces(chunks: Iterator[str], source: str) -> Iterator[_Piece]:
    """The items of any number of lists, and any values beside them. A broken one ends where its next sibling starts."""
    decode = json.JSONDecoder().raw_decode
    text, start, line, open_lists, indent, whole = "", 0, 1, 0, "", True

    def read_more() -> bool:
        nonlocal text, start
        _ITEM.check(len(text) - start, f"{source}, line {line}")
        more = "".join(next(chunks, "") for _ in range(1 + (len(text) - start) // _CHUNK))
        if more:
            text, start = text[start:] + more, 0
        return bool(more)

    while start < len(text) or read_more():
        if between := _BETWEEN_ITEMS.match(text, start)[0]:  # type: ignore[index]
            open_lists += between.count("[") - between.count("]")
            line, start = line + between.count("\n"), start + len(between)
            indent = (indent + between).rpartition("\n")[2][:100]
            continue
        try:
            value, end = decode(text, start)
            piece = _Piece(line, [value])
        except (ValueError, RecursionError) as error:
            sibling = re.compile(rf"\n(?:{re.escape(indent)}\{{|\[)").search(text, start)
            in_last_line = isinstance(error, json.JSONDecodeError) and text.find("\n", error.pos) < 0
            if (in_last_line or not sibling) and read_more():
                continue
            end, lost = (sibling.start(), "") if sibling else (len(text), ", and nothing after it was read")
            problem = f"{_json_problem(error, text, start, line)}{lost}: {HOW_TO_LIST}"
            piece = _broken(line, problem, text[start:end])
        if end - start > _ITEM.most_values:
            check_json_values(text[start:end], f"{source}, line {line}", _ITEM)
        yield piece
        line, start, indent, whole = line + text.count("\n", start, end), end, "", not piece.problem
    if open_lists > 0 and whole:
        yield _Piece(line, [], "the file ends in the middle of its list, so jobs may be missing: save it again")


def _json_problem(error: Exception, text: str, start: int, line: int) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "it nests too deeply, or holds too long a number"
    line += text.count("\n", start, error.pos)
    return f"not valid JSON in line {line} ({error.msg.removesuffix(' at')})"


def _yaml_pieces(chunks: Iterator[str], source: str) -> Iterator[_Piece]:
    """Each document. One that is a long list is cut between its items."""
    lines, size, first_line, is_list = list[str](), 0, 1, None
    for number, line in enumerate(_lines(chunks, source), 1):
        new_document = line[:3] == "---" and _YAML_DOCUMENT.match(line)
        if new_document or (size > _CHUNK and is_list and line.startswith("- ")):
            yield _yaml_piece("".join(lines), first_line)
            lines, size, first_line, is_list = [], 0, number, None
        if is_list is None and not new_document and line.strip() and not line.startswith("#"):
            is_list = line.startswith("- ")
        lines.append(line)
        size += len(line)
        if size > _CHUNK:
            _ITEM.check(size, f"{source}, line {first_line}")
    yield _yaml_piece("".join(lines), first_line)


def _lines(chunks: Iterator[str], source: str) -> Iterator[str]:
    rest = ""
    for chunk in chunks:
        lines = io.StringIO(rest + chunk).readlines() or [""]
        rest = lines.pop()
        _ITEM.check(len(rest), source)
        yield from lines
    yield rest


def _yaml_piece(text: str, line: int) -> _Piece:
    from rebatch.core import documents_yaml  # PyYAML is slow to import.

    try:
        composer = documents_yaml.Composer(text, _ITEM)
        documents = [root.data for root in composer.roots()]
    except documents_yaml.Unreadable as error:
        return _broken(line, f"line {line + error.line - 1}: {error.problem}", text)
    if composer.repeats:
        at, key, _ = composer.repeats[0]
        return _broken(line, f"line {line + at - 1} repeats the key {key!r}: put `---` between jobs", text)
    return _Piece(line, documents)
