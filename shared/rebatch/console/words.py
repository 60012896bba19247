"""How templates spell things."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from markupsafe import Markup

from rebatch.console.obstacles import obstacles
from rebatch.console.rows import exactly, with_line_feeds
from rebatch.console.ways_on import bugs
from rebatch.core.diagnosis.log_tail import without_colours
from rebatch.core.model.cohort import Cohort, State, count_of
from rebatch.core.model.indices import Indices, first, format_indices, parse_indices
from rebatch.core.model.names import NO_NAMES, TaskNames
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import OWN_MISTAKES, Cause
from rebatch.core.present.next_steps import JOB_FILE, SHEET_FILE
from rebatch.core.present.views import BY_URGENCY, AttemptView, engine_task, format_time, summary, waiting_for
from rebatch.core.sizing.changes import changes, describe
from rebatch.core.text import counted, visible
from rebatch.core.units import format_duration, format_usd
from rebatch.service.client.logs import explorer_link

_MOST_ERRORS = 10


def shown(value: object) -> object:
    """Whatever a template prints passes through here, and is then escaped."""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def age(seconds: float) -> str:
    """To the minute after the first, so that a list holds still."""
    return format_duration(max(seconds if seconds < 60 else seconds // 60 * 60, 0))


def tasks(chosen: Indices | str, names: TaskNames = NO_NAMES, most: int = 4) -> str:
    """Such as "3, 7-9", or with names "3 (S3), 7 (S7)". More than `most` tasks are cut to that many ranges.

    A space follows each comma, so that beside counts such as 2,000, tasks 41 and 138 do not read as 41,138.
    """
    indices = parse_indices(chosen) if isinstance(chosen, str) else chosen
    if names and len(indices) <= most:
        return ", ".join(names.with_indices(Indices([index])) for index in indices)
    ranges, cut, count = format_indices(indices, most=most).partition("…")
    spelt = ranges.replace(",", ", ") + cut + count
    return f"{spelt}: {names.brief(indices, most=max(most // 2, 1))}" if names else spelt


def utc(at: float, layout: str) -> str:
    return datetime.fromtimestamp(at, UTC).strftime(layout)


def sentence(text: str) -> str:
    """Messages are written to follow "error: "; a page gives them as sentences."""
    initial = text[:1] if "_" in text.partition(" ")[0] else text[:1].upper()  # a key keeps its spelling
    return initial + text[1:] + ("" if text.endswith((".", "?")) else ".")


def is_history(run: Run) -> bool:
    """It has ended, and another run has taken its place. Whatever failed in it needs nobody."""
    return bool(run.successor) and run.state.ended


def foremost(run: Run, cause: Cause | None = None) -> Cohort:
    """The tasks that best explain the run in one row."""
    return min(
        run.cohorts,
        key=lambda c: (
            cause not in (None, c.cause),
            bool(cause and not count_of(c.failures, cause)),
            BY_URGENCY.index(c.state),
            not c.cause,
            -len(c.indices),
        ),
    )


def evidence(run: Run, cohort: Cohort, cause: Cause | None = None) -> str:
    """What decided the latest verdict on these tasks, or the latest with this cause.

    If they have failed, and others of the run have failed otherwise, it gives those errors too.
    """
    if cohort.state is State.FAILED and len(errors := obstacles(run, State.FAILED, cause)) > 1:
        listed = "; ".join(error.words for error in errors[:_MOST_ERRORS]) + "; …" * (len(errors) > _MOST_ERRORS)
        return f"{len(errors):,} different errors: {listed}"
    met = cause if cause in dict(cohort.failures) else cohort.cause
    findings = (finding for attempt in reversed(run.attempts) for finding in reversed(attempt.findings))
    verdicts = (finding.verdict for finding in findings if finding.indices.intersect(cohort.indices))
    inherited = cohort.verdict.evidence if cohort.verdict and run.predecessor else ""
    return next((verdict.evidence for verdict in verdicts if met in (None, verdict.cause)), inherited)


def by_hold(runs: list[Run]) -> list[tuple[str, list[Run]]]:
    """Held runs, gathered under what holds them."""
    gathered: dict[str, list[Run]] = {}
    for run in runs:
        for hold in dict.fromkeys(str(cohort.hold) for cohort in run.cohorts if cohort.hold):
            gathered.setdefault(hold, []).append(run)
    return list(gathered.items())


def job_link(attempt: AttemptView, project: str) -> str:
    job = f"regions/{attempt.region}/jobs/{attempt.job_id}"
    return f"https://console.cloud.google.com/batch/jobsDetail/{job}/details?project={project}"


FILTERS: dict[str, Callable[..., object]] = {
    "by_hold": by_hold,
    "age": age,
    "by_urgency": lambda rows: sorted(rows, key=lambda row: (BY_URGENCY.index(row.state), not row.failures)),
    "counted": counted,
    "duration": lambda seconds: format_duration(max(seconds, 0)),
    "engine_task": engine_task,
    "exactly": exactly,
    "first_tasks": first,
    "format_indices": format_indices,
    "is_history": is_history,
    "job_link": job_link,
    "logs_link": lambda attempt, project: explorer_link(project, attempt.uid, attempt.planned_at),
    "number": "{:,}".format,
    "sentence": sentence,
    "shape": describe,
    "spaced": lambda name: name.replace("_", " "),
    "summary": summary,
    "tasks": tasks,
    "time": format_time,
    "usd": format_usd,
    "utc": utc,
    "waiting_for": waiting_for,
    "with_bugs": lambda items: [item for item in items if bugs(item.run, item.indices)],
    "with_line_feeds": with_line_feeds,
    "without_colours": without_colours,
}
GLOBALS: dict[str, Any] = {
    "CAUSES": list(Cause),
    "JOB_FILE": JOB_FILE,
    "NO_NAMES": NO_NAMES,
    "OWN_MISTAKES": OWN_MISTAKES,
    "SHEET_FILE": SHEET_FILE,
    "changes": changes,
    "evidence": evidence,
    "foremost": foremost,
    "obstacles": obstacles,
}
