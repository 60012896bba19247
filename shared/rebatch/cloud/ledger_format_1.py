"""Converts the body of a format 1 ledger document to format 2, as plain dicts.

Format 1 gave attempts no state, and kept reasons as English. Those words are kept as they are, in `reasons.Worded`.
"""

from typing import Any

Fields = dict[str, Any]

_ABANDONMENTS = {"another job has its name": "name_taken", "Batch refused to create it": "refused"}


def upgraded(run: Fields) -> Fields:
    run["stopped_by"] = _worded(run.pop("stop_reason", ""))
    run["stopped_whole"] = run["stopped_by"] is not None  # format 1 called a run cancelled after any stop
    verdicts = [verdict for attempt in run["attempts"] for verdict in _verdicts_in(attempt)]
    for verdict in verdicts:
        verdict["all_regions"] = verdict["cause"] == "quota" and " globally" in verdict["evidence"]
    by_words = {f"{verdict['cause']}: {verdict['evidence'].rstrip('.')}.": verdict for verdict in verdicts}
    for attempt in run["attempts"]:
        _upgrade_attempt(attempt)
    for cohort in run["cohorts"]:
        _upgrade_cohort(cohort, by_words)
    _lift_old_obstacle(run)
    run |= _renamed(run, cost_counted_from_attempt="budgets_from", debounced_at="burst_at")
    run["traits"] |= _renamed(run["traits"], why_pinned="pinned", why_indivisible="indivisible", image_count="images")
    return run


def _lift_old_obstacle(run: Fields) -> None:
    """Two things no longer keep a job from being divided. Tasks that already wait to be rerun together go on so."""
    traits = run["traits"]
    if traits.get("indivisible", "").startswith(("a container names no entrypoint", "/bin/sh would not pass on")):
        obstacle, traits["may_lack_shell"] = traits.pop("indivisible"), True
        if any(cohort["stage"] == "waiting" for cohort in run["cohorts"]):
            run["image_obstacle"] = obstacle


def _verdicts_in(attempt: Fields) -> list[Fields]:
    holders = [*attempt.get("findings", ()), *attempt.get("undecided", ()), attempt.get("move") or {}]
    return list(filter(None, [attempt.get("trouble"), *(holder.get("verdict") for holder in holders)]))


def _upgrade_attempt(attempt: Fields) -> None:
    attempt["state"] = _state_of(attempt)
    if attempt.get("claimed_at") is not None:
        attempt["claim"] = {"first_at": attempt["claimed_at"], "lease_until": attempt.get("lease_until", 0)}
    if why := attempt.get("abandoned"):
        attempt["abandoned"] = _ABANDONMENTS.get(why, "unwanted")
    attempt["queue"] = _renamed(attempt, since="queued_since", trouble="trouble", trouble_at="trouble_at")
    attempt |= _renamed(attempt, listed_at="counted_at", ended_count_when_listed="counted", open_tasks="open")
    _upgrade_retry(attempt)


def _upgrade_retry(holder: Fields) -> None:
    """An attempt and a cohort both have these."""
    holder |= _renamed(holder, task_try="tries")
    if retry := holder.get("retry"):
        retry |= _renamed(retry, previous_attempt="after", never_started="first_run")


def _state_of(attempt: Fields) -> str:
    ended = attempt.get("ended_at") is not None
    if phase := attempt.get("phase"):
        return "deleted" if ended and phase == "deleting" else str(phase)
    if ended:
        return "dropped"
    if attempt.get("abandoned"):
        return "abandoned"
    return "planned" if attempt.get("claimed_at") is None else "claimed"


def _upgrade_cohort(cohort: Fields, verdicts_by_words: dict[str, Fields]) -> None:
    """A reason began with the words of its verdict, if it had one."""
    cohort |= _renamed(cohort, failures_since_replay="spent", job_retries_used="requested")
    _upgrade_retry(cohort)
    reason = cohort.pop("reason", "")
    said = max((words for words in verdicts_by_words if f"{reason} ".startswith(f"{words} ")), key=len, default="")
    cohort["verdict"] = verdicts_by_words.get(said)
    cohort["ending"] = _worded(reason.removeprefix(said).lstrip())
    cohort["hold"] = _worded(cohort.get("hold", ""))


def _renamed(fields: Fields, **old_names: str) -> Fields:
    return {new: fields[old] for new, old in old_names.items() if old in fields}


def _worded(text: str) -> Fields | None:
    return {"type": "Worded", "text": text} if text else None
