"""What people are told of a job that runs on with no sign of life."""

from collections.abc import Iterator

from rebatch.core.model.attempt import Attempt
from rebatch.core.model.run import Run
from rebatch.core.units import format_duration

SILENT_FIX = "It is still paid for. If it hangs, cancel the run and replay it."


def silent_since(run: Run) -> float | None:
    return min((each.silent_since for each in run.attempts if each.silent_since), default=None)


def newly_silent(before: Run, run: Run, now: float) -> Iterator[tuple[Attempt, str]]:
    """The attempts that the commit from `before` to `run` marked, each with a line for the log."""
    known = {each.number for each in before.attempts if each.silent_since}
    for attempt in run.attempts:
        if attempt.silent_since and attempt.number not in known:
            lasted = format_duration(round(now - attempt.silent_since))
            yield attempt, f"{attempt.job.id} has shown no sign of life for {lasted}"
