"""Which lines of a log speak of a failure, and how much each says.

A line is judged by its form and its place, and not by the program that wrote it. The lines come without stack frames or
empty lines, since Cloud Logging is asked to leave those out.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from rebatch.core.diagnosis import log_patterns as patterns
from rebatch.core.diagnosis.log_patterns import any_of
from rebatch.core.diagnosis.log_tail import KEYWORDS, Hit, search

MOVED_ON_LINES = 10
"""So many lines of ordinary output after an error suggest that the program got past it."""

_LONGEST_BANNER = 300
_LONGEST_PREFIX = 200
_MOST_JOINED = 3
_WORDS_OF_A_NAME = 1

_TRACEBACK = "Traceback (most recent call last)"
_EXCEPTION = re.compile(r"(?:\w[\w.<>]{0,200}\.\w{1,80}|_?[A-Z]\w{0,80}[a-z]|[a-z]{0,20}error)(?=: |:?\s?$)")
_CLASS = re.compile(r"\b[A-Z][a-z]\w*(?:Error|Exception)\b")
_PREFIX = re.compile(r"(?:(?:\[[^\]]{0,80}\]:?|\([^)]{0,80}=[^)]{0,80}\)|\d[\d/:.,TZ+-]{7,35}|│) ){0,6}")
_DIGIT = re.compile(r"\d")
_TAG = re.compile(r"\[[^\]]*\]|\([^)]*\)|\S*[\d/]\S*|\w+\.[a-z]{1,4}\b")
_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])|[^\W\d_a-zA-Z]")
_ENDING_WORDS = frozenset(
    """
    abort aborted aborting bailing died encountered errors exit exited exiting fail failed failure failures halted
    halting occurred occurs quitting stopped stopping terminated terminating unsuccessful
    """.split()  # noqa: SIM905
)
_EMPTY_WORDS = _ENDING_WORDS | frozenset(
    """
    critical err erro error exception fatal info main msg root severe
    analysis application build command compilation execution job jobs pipeline process program run runtime sample
    script stage step task tasks workflow
    abnormally complete completed ended executing finished running successfully unexpected unexpectedly unknown
    an and are at because been cannot continue did due during for has have in is least more not now of on one or reason
    some the there this to was were while will with
    jan feb mar apr may jun jul aug sep oct nov dec mon tue wed thu fri sat sun am pm utc
    """.split()  # noqa: SIM905
)


class Weight(Enum):
    """How much a line says of what went wrong."""

    BANNER = auto()
    """Only that something failed, as in "Pipeline aborted" or "exit status 1"."""
    RELAY = auto()
    """Which command failed, or by what signal, but not why."""
    HINT = auto()
    """It may be the error, but is not marked as one."""
    ERROR = auto()


class Statement(NamedTuple):
    """A line that speaks of a failure. If it is only a heading, its message is joined to it."""

    hit: Hit
    weight: Weight
    start: int
    end: int
    """The position of the line after it."""
    raised: bool
    """It is the exception that ends a traceback."""


def statements_in(lines: Sequence[str]) -> list[Statement]:
    in_traceback = traceback_lines(lines)
    found: list[Statement] = []
    for start, line in enumerate(lines):
        exception = in_traceback.get(start)
        if exception == "" or (found and start < found[-1].end) or not (words := exception or _error_words(line)):
            continue
        text, end = _with_message(lines, start)
        if weight := _weight(Hit(text, words), raised=bool(exception)):
            found.append(Statement(Hit(text, words), weight, start, end, bool(exception)))
    return found


def main_statement(statements: Sequence[Statement], lines: Sequence[str]) -> Statement | None:
    """The last of those that say most, unless that is an error from which the program evidently went on."""
    last = {each.weight: each for each in statements}
    ranked = [last[weight] for weight in (Weight.ERROR, Weight.HINT, Weight.RELAY, Weight.BANNER) if weight in last]
    if not ranked:
        return None
    best, *rest = ranked
    rivals = (each for each in rest if each.weight is not Weight.BANNER and (each.raised or not best.raised))
    return next((each for each in rivals if ordinary_lines(lines[best.end : each.start]) >= MOVED_ON_LINES), best)


def ordinary_lines(lines: Sequence[str]) -> int:
    """How many of the lines are not of the kind that a dying program prints."""
    return sum(not search(any_of(patterns.AFTERMATH, patterns.WARNING), unprefixed(line)) for line in lines)


def unprefixed(line: str) -> str:
    """The line without the time, the level or the rank that a logger or a launcher put before it."""
    return _PREFIX.sub("", line[:_LONGEST_PREFIX], count=1) + line[_LONGEST_PREFIX:]


def is_filler(line: str) -> bool:
    text = unprefixed(line)
    return not text or bool(search(any_of(patterns.DECORATION, patterns.ADVICE), text))


def may_begin_statement(line: str) -> bool:
    return _TRACEBACK in line or bool(_error_words(line))


def _error_words(line: str) -> str:
    """The words by which a line speaks of a failure; empty if it has none, or is a warning or a line of source."""
    if not search(KEYWORDS, line):
        return ""
    line = line.replace(search(patterns.HARMLESS_WORDS, line), "")
    text = unprefixed(line)
    if search(any_of(patterns.SOURCE, patterns.NO_ERROR, patterns.ADVICE), text):
        return ""
    kinds = patterns.STATED_ERROR, patterns.VAGUE_ERROR, patterns.BAD_ENDING
    found = (search(kind, line) or search(kind, text) for kind in kinds)
    return next((words for words in found if words and not is_warning(Hit(line, words))), "")


def is_warning(hit: Hit) -> bool:
    return bool(search(patterns.WARNING, hit.before)) and not search(patterns.FATAL_WARNING, hit.before)


def traceback_lines(lines: Sequence[str]) -> dict[int, str]:
    """The position of each line of a traceback, with the class of the exception for its last, and "" for the others.

    That exception may have any name. A launcher or a logger may put a prefix before each line.
    """
    found: dict[int, str] = {}
    prefix = None
    for position, line in enumerate(lines):
        if _TRACEBACK in line:
            prefix = _DIGIT.sub("0", line.partition(_TRACEBACK)[0][:_LONGEST_PREFIX])
            found[position] = ""
        elif prefix is not None:
            text = line[len(prefix) :] if _DIGIT.sub("0", line[: len(prefix)]) == prefix else line
            if text[:1].isspace():
                found[position] = ""
            elif exception := _EXCEPTION.match(text):
                found[position], prefix = exception[0], None
    return found


def _with_message(lines: Sequence[str], start: int) -> tuple[str, int]:
    """The line joined to those that it introduces, and the position after them."""
    parts, end = [lines[start]], start + 1
    for position in range(end, len(lines)):
        line = lines[position]
        if len(parts) == _MOST_JOINED or not search(patterns.HEADING, parts[-1]) or _TRACEBACK in line:
            break
        if line.rstrip().endswith(":") and search(patterns.STATED_ERROR, line):  # an error with a message of its own
            break
        if not is_filler(line):
            parts, end = [*parts[:-1], parts[-1].rstrip(), unprefixed(line).strip()], position + 1
    return " ".join(parts), end


def _weight(hit: Hit, *, raised: bool) -> Weight | None:
    marked = raised or any(search(patterns.STATED_ERROR, text) for text in (hit.line, unprefixed(hit.line)))
    if search(patterns.RELAYED_ERROR, hit.line) or (not marked and search(patterns.BAD_ENDING, hit.line)):
        tells_more = search(patterns.BY_SIGNAL, hit.line) or len(_words(hit.line) - _EMPTY_WORDS) > _WORDS_OF_A_NAME + 1
        return Weight.RELAY if tells_more else Weight.BANNER
    if _is_banner(hit.line, hit.words if raised else ""):
        return Weight.BANNER
    if not raised and (search(patterns.CHATTER, hit.before) or search(patterns.HANDLED, hit.line)):
        return Weight.HINT if marked else None
    return Weight.ERROR if marked else Weight.HINT


def _is_banner(line: str, exception: str) -> bool:
    """Whether the line holds only the words that any failure has, and at most the name of what failed."""
    if len(line) > _LONGEST_BANNER or search(patterns.PLAIN_ERROR, line):
        return False
    if any(_words(name.rpartition(".")[2]) - _EMPTY_WORDS for name in (exception, *_CLASS.findall(line))):
        return False
    pointer = search(patterns.POINTER, line)
    words = _words(line.removesuffix(pointer))
    return len(words - _EMPTY_WORDS) <= _WORDS_OF_A_NAME and bool(pointer or words & _ENDING_WORDS)


def _words(line: str) -> set[str]:
    """In lower case, with a class's name split up, and without tags, numbers and paths."""
    return {word.lower() for word in _WORD.findall(_TAG.sub(" ", line[:_LONGEST_BANNER]))}
