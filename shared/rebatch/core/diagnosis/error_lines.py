"""Finds again, in a log that a person may read, the lines that decided a verdict. They are shown, and never stored."""

from collections.abc import Sequence

from rebatch.core.diagnosis.classify import deciding_rule
from rebatch.core.diagnosis.evidence import Hit, read_tail
from rebatch.core.diagnosis.exhausted import fixed_heap_in
from rebatch.core.diagnosis.quoting import shortened
from rebatch.core.engines import ENGINES
from rebatch.core.model.verdict import Cause, Memory, Verdict
from rebatch.core.policy import Rule
from rebatch.core.text import visible

MOST_LINES = 3
_LINE_CHARS = 300


def error_lines(verdict: Verdict, log: str, rules: Sequence[Rule]) -> tuple[str, ...]:
    """As the task wrote them, with nothing masked, but cut short and with control characters spelt out."""
    hits = _deciding(verdict, log, rules) if verdict.digest else []
    lines = (shortened(visible(hit.line.strip()), hit.words, _LINE_CHARS) for hit in hits if hit)
    return tuple(dict.fromkeys(lines))[:MOST_LINES]


def _deciding(verdict: Verdict, log: str, rules: Sequence[Rule]) -> list[Hit | None]:
    for engine in ENGINES:  # each knows its own script's lines, and the job is no longer at hand
        command = engine.command_end(verdict.exit_code, log)
        if verdict.cause is Cause.MISSING_OUTPUT and command.missing_output:
            return [Hit(command.missing_output, "does not exist")]
        log = command.log or ""
    rule, hit = deciding_rule(verdict.exit_code, log, () if verdict.by_agent else rules)
    if hit and rule and rule.cause is verdict.cause:  # the policy may have changed since
        return [hit]
    reading = read_tail(log)
    if not reading.signs:
        return [reading.error]
    return [reading.deciding_sign()[1], fixed_heap_in(reading.lines) if verdict.full_memory is Memory.HEAP else None]
