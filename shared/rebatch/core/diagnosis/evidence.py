"""Finding the lines of a log that tell why its task failed, and how much they say was wanted."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from rebatch.core.diagnosis import log_patterns as patterns
from rebatch.core.diagnosis.log_patterns import Sign, Strength, any_of
from rebatch.core.diagnosis.log_tail import KEYWORDS, Hit, compiled, is_stack_frame, search, tail_of
from rebatch.core.diagnosis.statements import (
    Statement,
    Weight,
    is_warning,
    main_statement,
    may_begin_statement,
    statements_in,
)
from rebatch.core.model.verdict import Cause

# So many lines of ordinary output after a sign show that the program survived it.
_CARRIED_ON_LINES = 30
_CARRIED_ON_AFTER_REMOTE_FAULT = 6

_LARGEST_MACHINE_MIB = 12 * 1024 * 1024
"""The memory of the largest machine that Batch runs, an M2."""

_AMOUNT = r"(?P<number>\d[\d,]{0,30}(?:\.\d*)?)[ -]?(?P<unit>[KMGTPE](?:i?B|bytes?)?|bytes?|B)\b"
_WORDS = r"[a-z_ .:=~(]"
_WANTED = (
    rf"(?:alloc\w*|\bm?map|reserve|of size|need\w*|requir\w*|request\w*|at least)"
    rf"(?P<between>{_WORDS}{{0,30}}?){_AMOUNT}",
    rf"{_AMOUNT}(?P<between>{_WORDS}{{0,30}}?)(?:required|needed|requested|necessary)",
    r"(?:alloc\(|alloc\w* of size |allocation size: |whereas )(?P<number>\d{1,30})\b(?P<unit>)(?P<between>)(?:[^.]|$)",
    r"Requested \S+ \(" + _AMOUNT + r"\)(?P<between>)",  # MATLAB
)
_NOT_WANTED = r"(?i)available|\bha(ve|s)\b|only|\bused\b|limit|\bbut\b|\bleft\b|total|already"


class Reading(NamedTuple):
    """What the tail of a log shows."""

    lines: list[str]
    """The tail without its stack frames."""
    signs: list[tuple[Sign, Hit]]
    """The signs that the program did not survive, last first."""
    statements: list[Statement]
    error: Statement | None
    """The one that best states the program's last error."""

    def deciding_sign(self) -> tuple[Sign, Hit]:
        """The last sign decides the cause. Of the signs of that cause, this is the one that says most."""
        return max(self.deciding_signs(), key=lambda each: (bool(each[0].memory), each[0].strength is Strength.STRONG))

    def deciding_signs(self) -> list[tuple[Sign, Hit]]:
        cause = self.signs[0][0].cause
        impossible = [each for each in self.signs if each[0] is patterns.IMPOSSIBLE_REQUEST]
        if cause is Cause.OUT_OF_MEMORY and impossible:  # a runtime gives the size that it was refused, and then dies
            return impossible
        return [each for each in self.signs if each[0].cause is cause]


@lru_cache(maxsize=1)  # many tasks can share one log: `explain` is given one for a whole array
def read_tail(log: str) -> Reading:
    lines = _joined([line for line in tail_of(log) if not is_stack_frame(line)])
    statements = statements_in(lines)
    return Reading(lines, list(_fatal_signs(lines, statements)), statements, main_statement(statements, lines))


@lru_cache(maxsize=32)
def find_pattern(pattern: str, log: str) -> Hit | None:
    """Where a policy's pattern first matches. Its ^ and $ are those of a line."""
    tail = "\n".join(tail_of(log))
    match = compiled(f"(?m){pattern}").search(tail)
    if not match:
        return None
    line = tail[tail.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
    return Hit(line, match.group())


def wanted_mib(line: str) -> int:
    """How much memory or disk the line says was wanted, or 0. Decimal units are read as binary, to err on more."""
    for pattern in _WANTED:
        for match in compiled(f"(?i){pattern}").finditer(line):
            if not compiled(_NOT_WANTED).search(match["between"]):
                power = "BKMGTPE".index(match["unit"][:1].upper() or "B")
                return ceil(float(match["number"].replace(",", "")) * 1024.0 ** (power - 2))
    return 0


def first_needed(entries: Sequence[str], rule_patterns: Sequence[str]) -> int | None:
    """Given a log's entries that hold a keyword or match a rule: the position of the first that a diagnosis could use.

    The log from that entry on gives the same verdict as the whole log. With None, so does an empty log.
    """
    needed = (
        position
        for position, entry in enumerate(entries)
        for line in tail_of(entry)
        if may_begin_statement(line)
        or _sign_in(line)
        or search(any_of(patterns.CONTINUED, patterns.HEAP_OPTION), line)
        or any(compiled(pattern).search(line) for pattern in rule_patterns)
    )
    return next(needed, None)


def _joined(lines: list[str]) -> list[str]:
    """Makes one line of an error and the reason that follows it."""
    joined, rest = [], iter(lines)
    for line in rest:
        joined.append(f"{line.rstrip()} {next(rest, '').strip()}" if search(patterns.CONTINUED, line) else line)
    return joined


def _fatal_signs(lines: list[str], statements: list[Statement]) -> Iterator[tuple[Sign, Hit]]:
    errors = {each.start: each.hit.line for each in statements if each.weight is Weight.ERROR}
    ordinary_lines, bug, moved_on = 0, False, False  # what follows the line in hand
    for distance, line in enumerate(reversed(lines)):
        if found := _sign_in(line):
            sign, words = found
            handled = is_warning(Hit(line, words)) or search(patterns.HANDLED, line)
            survived = {
                Strength.STRONG: bug and ordinary_lines,
                Strength.WEAK: bug,
                Strength.LAST_ERROR: bug or moved_on or ordinary_lines >= _CARRIED_ON_AFTER_REMOTE_FAULT,
            }[sign.strength]
            if not survived and not (handled and distance):
                yield sign, Hit(line, words)
        elif search(patterns.BUG, line) and not search(patterns.SOURCE, line):
            bug = True
        elif error := errors.get(len(lines) - 1 - distance):
            moved_on = moved_on or not search(patterns.CONSEQUENCE, error)
        elif not search(patterns.AFTERMATH, line):
            ordinary_lines += 1
            moved_on = moved_on or bool(search(patterns.SUCCESS, line))
            if ordinary_lines >= _CARRIED_ON_LINES:
                return


@lru_cache(maxsize=256)
def _sign_in(line: str) -> tuple[Sign, str] | None:
    if not search(KEYWORDS, line) or search(patterns.SOURCE, line) or search(patterns.LOOK_ALIKES, line):
        return None
    for sign in patterns.LOG_SIGNS:
        if (sign.about and not search(sign.about, line)) or (sign.unless and search(sign.unless, line)):
            continue
        if words := search(any_of(*sign.says), line):
            impossible = sign.cause is Cause.OUT_OF_MEMORY and wanted_mib(line) > _LARGEST_MACHINE_MIB
            return patterns.IMPOSSIBLE_REQUEST if impossible else sign, words
    return None
