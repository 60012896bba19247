"""Chooses, in a log that a person may read, the lines that tell why a task failed. They are shown, and never stored."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from rebatch.core.diagnosis import log_patterns as patterns
from rebatch.core.diagnosis.classify import deciding_rule
from rebatch.core.diagnosis.evidence import Reading, read_tail
from rebatch.core.diagnosis.exhausted import fixed_heap_in
from rebatch.core.diagnosis.log_tail import Hit, search
from rebatch.core.diagnosis.patterns import USUAL_MEANINGS
from rebatch.core.diagnosis.quoting import abridged, without_particulars
from rebatch.core.diagnosis.statements import (
    MOVED_ON_LINES,
    Statement,
    Weight,
    is_filler,
    ordinary_lines,
    traceback_lines,
    unprefixed,
)
from rebatch.core.engines import ENGINES
from rebatch.core.model.verdict import Cause, Memory, Verdict
from rebatch.core.policy import Rule
from rebatch.core.text import visible

MOST_LINES = 3
_LINE_CHARS = 300
_SHORT_CHARS = 30
_WORDS_OF_A_MESSAGE = 3
_NEAR_LINES = 3  # with this many lines of ordinary output between them, two lines are not part of one report


class _Line(NamedTuple):
    position: int
    hit: Hit


def error_lines(verdict: Verdict, log: str, rules: Sequence[Rule]) -> tuple[str, ...]:
    """The lines of the log, or the exit code with its meaning if the log does not tell or Batch ended the task."""
    by_code = verdict.exit_code is not None and not verdict.digest
    return logged_lines(verdict, log, rules) or ((verdict.evidence[:_LINE_CHARS],) if by_code else ())


def logged_lines(verdict: Verdict, log: str, rules: Sequence[Rule]) -> tuple[str, ...]:
    """The line that decided, and then those that add most to it, in the log's order. Nothing is masked."""
    hits = _chosen(verdict, log, rules) if is_told_by_log(verdict) else []
    return tuple(dict.fromkeys(map(_shown, hits)))


def is_told_by_log(verdict: Verdict) -> bool:
    """Whether a line of the log decided, or the program chose to exit, and may have said why in words of its own."""
    chose_to_exit = verdict.cause is Cause.APPLICATION and verdict.exit_code not in (None, *USUAL_MEANINGS)
    return bool(verdict.digest) or chose_to_exit


def _shown(hit: Hit) -> str:
    return abridged(visible(hit.line.strip()), hit.words, _LINE_CHARS)


def _chosen(verdict: Verdict, log: str, rules: Sequence[Rule]) -> list[Hit]:
    for engine in ENGINES:  # each knows its own script's lines, and the job is no longer at hand
        command = engine.command_end(verdict.exit_code, log)
        if verdict.cause is Cause.MISSING_OUTPUT and command.missing_output:
            return [Hit(command.missing_output, "does not exist")]
        log = command.log or ""
    rule, hit = deciding_rule(verdict.exit_code, log, () if verdict.by_agent else rules)
    if hit and rule and rule.cause is verdict.cause:  # the policy may have changed since
        return [hit]
    reading = read_tail(log)
    if reading.signs:
        sign = reading.deciding_sign()[1]
        if verdict.full_memory is Memory.HEAP and (option := fixed_heap_in(reading.lines)):
            return [sign, option]
        return _with_best_of(sign, _lines_of(_since_handled(reading)[::-1], Weight.ERROR, Weight.RELAY))
    if reading.error:
        return _with_best_of(reading.error.hit, _companions(reading.error, reading))
    return [line.hit for line in islice(_before(len(reading.lines), reading), MOST_LINES)][::-1]


def _with_best_of(first: Hit, others: Iterable[_Line]) -> list[Hit]:
    """`others` come best first. One that repeats a chosen line, but for its numbers and paths, is passed over."""
    chosen: list[_Line] = []
    gists = [_gist(first)]
    for line in others:
        gist = _gist(line.hit)
        if not any(gist in each or (len(each) > _SHORT_CHARS and each in gist) for each in gists):
            chosen.append(line)
            gists.append(gist)
        if len(gists) == MOST_LINES:
            break
    return [first, *(line.hit for line in sorted(chosen))]


def _gist(hit: Hit) -> str:
    return without_particulars(_shown(Hit(unprefixed(hit.line.rstrip()), "")))


def _companions(main: Statement, reading: Reading) -> Iterator[_Line]:
    """The lines that may add to the main one, best first."""
    others = [each for each in _since_handled(reading) if each is not main]
    near = [each for each in others if _are_near(each, main, reading)]
    details = sorted(_details(main, reading), key=lambda line: len(line.hit.line.strip()) < _SHORT_CHARS)
    before = list(islice(_before(min(each.start for each in (main, *near)), reading), 2))

    yield from islice(_lines_of(near, Weight.ERROR), 1)  # the later errors of a report often follow from its first
    yield from details[:1]
    yield from _lines_of(others[::-1], Weight.ERROR)
    if main.weight in (Weight.RELAY, Weight.BANNER):  # the reason has none of the usual words, so only its place tells
        yield from before[:1]
    yield from islice(_lines_of(near[::-1], Weight.HINT), 1)
    yield from islice(_lines_of(others[::-1], Weight.RELAY), 1)
    yield from details[1:]
    yield from _lines_of(near[::-1], Weight.HINT)
    if main.weight is not Weight.ERROR or _may_be_survived(main, reading):
        yield from _lines_of(others[::-1], Weight.HINT)
        yield from islice(takewhile(lambda line: line.position >= main.end, _before(len(reading.lines), reading)), 1)
    if main.weight is not Weight.ERROR:
        yield from (line for line in before if len(line.hit.line.split()) >= _WORDS_OF_A_MESSAGE)
        yield from _lines_of(others[::-1], Weight.RELAY, Weight.BANNER)


def _since_handled(reading: Reading) -> list[Statement]:
    """Leaves out an exception after which the program carried on to raise another, and all that came before it."""
    raised = [each for each in reading.statements if each.raised and each.weight is Weight.ERROR]
    for earlier, later in reversed(list(pairwise(raised))):
        between = reading.lines[earlier.end : later.start]
        if ordinary_lines(between) and not any(search(patterns.CHAINED, line) for line in between):
            return [each for each in reading.statements if each.start > earlier.start]
    return reading.statements


def _may_be_survived(error: Statement, reading: Reading) -> bool:
    return ordinary_lines(reading.lines[error.end :]) >= MOVED_ON_LINES and not search(patterns.FATAL, error.hit.line)


def _are_near(one: Statement, other: Statement, reading: Reading) -> bool:
    return ordinary_lines(reading.lines[min(one.end, other.end) : max(one.start, other.start)]) < _NEAR_LINES


def _details(main: Statement, reading: Reading) -> Iterator[_Line]:
    """The lines that go on with its message: they are marked as such, or come before its last indented line."""
    depth = _indent(unprefixed(reading.lines[main.start]))
    in_traceback = traceback_lines(reading.lines)
    texts = [unprefixed(line) for line in reading.lines[main.end :]]
    for position, (text, following) in enumerate(pairwise([*texts, ""]), main.end):
        if is_filler(text) or search(patterns.SOURCE, text):
            continue
        opens_details = position == main.end and _indent(following) > depth and position not in in_traceback
        if not (_indent(text) > depth or opens_details or search(patterns.DETAIL, text)):
            return
        yield _Line(position, Hit(reading.lines[position], ""))


def _before(end: int, reading: Reading) -> Iterator[_Line]:
    """The lines before this position that could be a message, last first. A warning is one only if it has an error."""
    in_traceback = traceback_lines(reading.lines)
    for position, line in reversed(list(enumerate(reading.lines[:end]))):
        idle_warning = search(patterns.WARNING, line) and not search(patterns.STATED_ERROR, line)
        if not (position in in_traceback or is_filler(line) or idle_warning or search(patterns.SOURCE, line)):
            yield _Line(position, Hit(line, ""))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _lines_of(statements: Sequence[Statement], *weights: Weight) -> Iterator[_Line]:
    """Those of the first weight, and then those of the next."""
    return (_Line(each.start, each.hit) for weight in weights for each in statements if each.weight is weight)
