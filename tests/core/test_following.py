"""Each line of a growing log once, and in order where it can be."""

import pytest

from rebatch.core.present.following import LATE_S, LogCursor, LogEntry


def entries(letters):
    """A letter is a line that was written at its place in the alphabet."""
    return [LogEntry(ord(letter), "", letter) for letter in letters]


def shown(logs, every_s=5):
    """What is shown after each reading, given all that the log then holds."""
    cursor, said = LogCursor(0), []
    for number, log in enumerate(logs, 1):
        reading = [entry for entry in entries(log) if entry.at_ns >= cursor.since_ns]
        new = cursor.take(reading, number * every_s, at_once=number == len(logs))
        said.append("".join(entry.text for entry in new))
    return said


CASES = {
    "each once": (["a", "ab", "ab", "abc"], ["", "a", "b", "c"]),
    "a little late, and in its place": (["b", "ab", "ab"], ["", "ab", ""]),
    "later, and not lost": (["b", "b", "ab", "ab", "ab"], ["", "b", "", "a", ""]),
    "lines that are alike in every way": (["aa", "aa", "aaa"], ["", "aa", "a"]),
    "nothing": (["", ""], ["", ""]),
}


@pytest.mark.parametrize(("logs", "said"), CASES.values(), ids=CASES)
def test_what_is_shown(logs, said):
    assert shown(logs) == said


def test_a_long_pause_between_readings_loses_no_late_line():
    assert "".join(shown(["c", "c", "cd", "cdf", "cdef", "cdef"], every_s=2 * LATE_S)) == "cdef"
    assert "".join(shown(["b", "b", "b", "ab", "ab"], every_s=LATE_S * 0.4)) == "ba"


def test_old_lines_are_not_read_for_ever():
    cursor = LogCursor(0)
    for now in (0, 5, LATE_S + 1):
        cursor.take(entries("abc"), now)
    assert (cursor.since_ns, cursor.take(entries("c"), LATE_S + 5, at_once=True)) == (ord("c"), [])


def test_a_reading_that_was_cut_short_is_gone_on_from():
    cursor = LogCursor(0)
    assert cursor.take_part(entries("ab"), 0) == entries("ab")
    assert cursor.take_part(entries("bbb"), 5) == entries("bb")
    assert (cursor.take_part(entries("bbb"), 10), cursor.since_ns) == ([], ord("c"))
