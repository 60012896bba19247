"""Smaller and smaller versions of a run, for when its history would outgrow its document.

Each gives up some detail of the past. None loses a task's stage, or lets it have more retries than it had left.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import UNFINISHED, Cohort, Counts, together
from rebatch.core.model.indices import NONE, union
from rebatch.core.model.run import Run
from rebatch.core.model.times import FEW_TASKS, OpenTimes
from rebatch.core.model.use import AttemptUse


def compactions(run: Run) -> Iterator[Run]:
    """The run itself, and then each version without a little more. Take the first that fits."""
    yield run
    yield (run := _forget_times(run, of_jobs_over=FEW_TASKS))
    yield (run := _forget_times(run, of_jobs_over=0))
    yield (run := _forget_use(run))
    yield (run := _merge_findings(run, keep_latest=1))
    yield (run := _forget_attempts(run, keep_latest=200))
    yield (run := _merge_findings(run, keep_latest=0))
    yield (run := _forget_attempts(run, keep_latest=1))
    yield (run := _merge_cohorts(run, alike_counts=True))
    yield _forget_attempts(_merge_cohorts(run, alike_counts=False), keep_latest=1)


def _forget_times(run: Run, *, of_jobs_over: int) -> Run:
    """The tasks of jobs with more than so many are left to share their attempt's totals."""

    def untimed(attempt: Attempt) -> Attempt:
        return replace(attempt, times={}, open_times=OpenTimes(), exited_zero=NONE)

    return replace(run, attempts=[untimed(each) if len(each.indices) > of_jobs_over else each for each in run.attempts])


def _forget_use(run: Run) -> Run:
    return replace(run, attempts=[replace(each, use=AttemptUse(killed=each.use.killed)) for each in run.attempts])


def _merge_findings(run: Run, *, keep_latest: int) -> Run:
    """Older attempts keep one example of evidence for each cause."""

    def merged(attempt: Attempt) -> Attempt:
        groups = defaultdict(list)
        for finding in attempt.findings:
            groups[finding.verdict.cause, finding.action].append(finding)
        findings = (replace(alike[0], indices=union(f.indices for f in alike)) for alike in groups.values())
        return replace(attempt, findings=tuple(findings))

    older = len(run.attempts) - keep_latest
    return replace(run, attempts=[*map(merged, run.attempts[:older]), *run.attempts[older:]])


def _forget_attempts(run: Run, *, keep_latest: int) -> Run:
    """Removes settled attempts. Their cost goes to an earlier one that the limits on cost count in the same way."""
    needed = {cohort.retry.previous_attempt for cohort in run.cohorts}
    needed |= {attempt.retry.previous_attempt for attempt in run.live_attempts}
    needed |= {attempt.number for attempt in run.attempts[-keep_latest:]}
    kept: list[Attempt] = []
    heirs: dict[object, Attempt] = {}
    for attempt in run.draft().attempts:
        kind = attempt.number == 1, attempt.number >= run.first_since_replay, attempt.retry.as_first_run
        heir = heirs.setdefault((kind, attempt.task_try == 1, attempt.steps_up), attempt)
        if heir is attempt or attempt.live or attempt.number in needed:
            kept.append(attempt)
        else:
            heir.inherit(attempt)
    return replace(run, attempts=kept)


def _merge_cohorts(run: Run, *, alike_counts: bool) -> Run:
    """Merges cohorts with the same next step and, if `alike_counts`, the same counts. The highest counts are kept."""
    groups = defaultdict(list)
    for cohort in run.cohorts:
        history = cohort.failures, cohort.failures_since_replay, cohort.task_try, cohort.times_run
        counts = history if alike_counts else None
        plan = cohort.shape, cohort.retry.previous_attempt, cohort.retry.replay
        next_step = plan if cohort.stage in UNFINISHED else None
        groups[cohort.stage, cohort.cause, type(cohort.ending), type(cohort.hold), next_step, counts].append(cohort)
    return replace(run, cohorts=[_as_one(members) for members in groups.values()])


def _as_one(cohorts: Sequence[Cohort]) -> Cohort:
    return replace(
        together(cohorts[0], cohorts),
        failures=_highest([cohort.failures for cohort in cohorts]),
        failures_since_replay=_highest([cohort.failures_since_replay for cohort in cohorts]),
        task_try=max(cohort.task_try for cohort in cohorts),
        times_run=max(cohort.times_run for cohort in cohorts),
        epoch=max(cohort.epoch for cohort in cohorts),
        job_retries_used=max(cohort.job_retries_used for cohort in cohorts),
        interruptions=max(cohort.interruptions for cohort in cohorts),
        resumes=max(cohort.resumes for cohort in cohorts),
        saves_within_s=max(cohort.saves_within_s for cohort in cohorts),
    )


def _highest(all_counts: Sequence[Counts]) -> Counts:
    return tuple(dict(sorted(pair for counts in all_counts for pair in counts)).items())  # a cause's last pair stands
