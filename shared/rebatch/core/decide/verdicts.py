"""From a job's failed tasks to a few verdicts, each for many tasks."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from msgspec.structs import replace

from rebatch.core.decide.context import Decision, Sighting
from rebatch.core.decide.hangs import as_hung
from rebatch.core.diagnosis.classify import diagnose, needs_log
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import Attempt, AttemptFinding
from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Cause, CauseKind, Verdict
from rebatch.core.units import size_class

LOG_PATIENCE_S = 3600

# Evidence can differ for every task (a file name, an error). These keep the ledger's document small all the same.
EXAMPLES_PER_KIND = 10
EXAMPLES_PER_RUN = 200


def diagnose_or_defer(
    decision: Decision, attempt: Attempt, job: Job, sighting: Sighting, failed: Mapping[int, Task]
) -> dict[Verdict, Indices]:
    """The verdicts that stand. Those that still wait for a log are left in `attempt.undecided`."""
    rules, now = decision.profile.rules, decision.now
    waited_s = 0 if attempt.undecided_since is None else now - attempt.undecided_since
    decided: dict[int, Verdict] = {}
    undecided: dict[int, Verdict] = {}
    for index, task in failed.items():
        log = sighting.logs.get(task.position)
        log_pending = log is None and sighting.logs_pending and waited_s < LOG_PATIENCE_S
        verdict = diagnose(task, job, log, rules, quote_logs=decision.profile.quote_logs)
        since_end_s = max(now - (task.ended_at or attempt.ended_at or now), waited_s)
        log_may_be_incomplete = log is not None and since_end_s < sighting.log_delay_s
        more_may_come = log_pending or (log_may_be_incomplete and verdict.cause.kind is CauseKind.PERMANENT)
        waits = more_may_come and needs_log(task, job, rules)
        if verdict.cause is Cause.TIMEOUT and index in sighting.ended_in_silence:
            silent = sighting.ended_in_silence[index]
            verdict = as_hung(verdict) if silent else verdict
            waits = waits or (silent is None and waited_s < LOG_PATIENCE_S)
        (undecided if waits else decided)[index] = verdict

    if decision.run.traits.gang and undecided:
        decided, undecided = {}, decided | undecided
    waiting = tuple(AttemptFinding(i, v, "wait") for v, i in group_by_verdict(decision.run, attempt, undecided).items())
    attempt.await_logs(waiting, now if decided or attempt.undecided_since is None else attempt.undecided_since)
    return group_by_verdict(decision.run, attempt, decided)


def group_by_verdict(run: Run, attempt: Attempt, verdicts: Mapping[int, Verdict]) -> dict[Verdict, Indices]:
    """Groups the tasks that failed alike under the verdict of the first of them. A gang's tasks all get one verdict."""
    if run.traits.gang and verdicts:
        index, verdict = min(verdicts.items(), key=lambda each: _gang_rank(each[1]))
        return {replace(verdict, by_task=index if verdict.digest else None): attempt.indices}

    def kind_of(verdict: Verdict) -> Verdict:
        """All that a remedy depends on. Amounts that the usual growth covers anyway make no difference."""
        wanted_mib = size_class(max(verdict.wanted_mib, attempt.shape.memory_mib))
        return replace(verdict, evidence="", digest="", borrowed=False, wanted_mib=wanted_mib)

    examples: dict[Verdict, dict[str, Verdict]] = defaultdict(dict)
    for finding in attempt.findings:
        examples[kind_of(finding.verdict)].setdefault(_likeness(finding.verdict), finding.verdict)
    room = EXAMPLES_PER_KIND if sum(len(a.findings) for a in run.attempts) < EXAMPLES_PER_RUN else 1

    @cache
    def representative(verdict: Verdict) -> Verdict:
        known, likeness = examples[kind_of(verdict)], _likeness(verdict)
        if likeness in known or len(known) < room:
            return known.setdefault(likeness, verdict)
        sample = next(iter(known.values()))
        return replace(sample, evidence=f"like another task's: {sample.evidence}", borrowed=True)

    groups = defaultdict(list)
    for index, verdict in verdicts.items():
        groups[representative(verdict)].append(index)
    return {verdict: Indices(indices) for verdict, indices in groups.items()}


def _likeness(verdict: Verdict) -> str:
    """What tells failures of one kind apart."""
    return verdict.digest if verdict.digest and not verdict.borrowed else verdict.evidence


def _gang_rank(verdict: Verdict) -> tuple[int, int]:
    """One member's trouble makes its peers exit, so the cause that is least likely to be an effect ranks first."""
    return list(CauseKind).index(verdict.cause.kind), list(Cause).index(verdict.cause)
