"""Reduces one past job to what an audit counts. Its causes and retries are `explain`'s, and so production's."""

from collections.abc import Hashable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.audit.gaps import Gap
from rebatch.core.build.traits import traits_of
from rebatch.core.diagnosis.classify import diagnose, diagnose_job, unclear_tasks
from rebatch.core.engines import engine_of, engine_task_of, left_to_engine
from rebatch.core.errors import BadInput
from rebatch.core.job.names import name_of
from rebatch.core.job.partial import partial_job
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.machines.cost import expected_usd
from rebatch.core.machines.machine_types import family_of, machine
from rebatch.core.model.indices import NONE, Indices
from rebatch.core.model.job import Phase
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import QUEUE_CAUSES, Cause, CauseKind, Verdict
from rebatch.core.policy import Policy, Profile
from rebatch.core.present.explain import Alike, failures_of
from rebatch.core.sizing.likeness import workload_of

_MOST_USD = 1e9


class Failure(Struct, frozen=True, gc=False):
    """Tasks of one job that failed alike."""

    verdict: Verdict
    tasks: int
    wasted_usd: float
    retry: Shape | None
    """The shape in which rebatch would have run them again; None if it would have given them up."""
    reason: str
    """Why it would have given them up, with the fix."""
    error_lines: tuple[str, ...] = ()


class AuditedJob(Struct, frozen=True, kw_only=True, gc=False):
    """It holds no variables or commands, and is small enough to keep for every job."""

    name: str
    identity: Hashable
    """Equal for two listings of the same job; None if the job has neither a name nor a uid."""
    created_at: float
    last_event_at: float
    phase: Phase
    workload: str
    """The engine's name for the task, or else the name that `rebatch list` would show."""
    engine: str | None
    needs_exec: bool
    """rebatch leaves the job alone unless its engine runs under `rebatch exec`."""
    on_e2: bool
    cost_usd: float
    failures: Sequence[Failure]
    gaps: Sequence[Gap]


class Unreadable(Struct, frozen=True):
    """A job that the audit could not read."""

    job: str
    """Its name, or its place in a file, or both."""
    problem: str
    """It may quote the job's own text."""


class Auditor:
    """Audits jobs under one policy. Most failures are like an earlier one, so each kind is decided only once."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._decided: dict[Hashable, list[Alike]] = {}

    def audit(
        self, job: Job, place: str, tasks: Sequence[Task] | None = None, logs: Mapping[int, str] | None = None
    ) -> AuditedJob | Unreadable:
        """`place` says where in a file the job is. `logs` are by position, as a decision takes them."""
        try:
            return self._audit(job, place, tasks or None, logs or {})
        except Exception as error:  # whatever is wrong with one job, the others are still worth an answer
            problem = str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
            return Unreadable(named_at(job.path, place), problem)

    def _audit(self, job: Job, place: str, tasks: Sequence[Task] | None, logs: Mapping[int, str]) -> AuditedJob:
        if job.status.is_empty:
            raise BadInput("it has no status: give what `gcloud batch jobs list` prints, not a job's spec")
        profile, phase = job.profile_in(self.policy), job.status.phase
        start, bill = job.status.started_at, _Bill(job, tasks or ())
        had_vms = bool(start or job.status.run_seconds or job.status.lists_vms)

        failures, gaps = list[Failure](), list[Gap]()
        if phase is Phase.FAILED:
            named = job.status.named_tasks
            parts = self._decide(job, tasks, logs) if tasks or logs else self._recall(job, profile)
            failures = bill.failures(parts, profile)
            gaps += _gaps_in_logs(job, tasks or named, logs, profile) if parts else [Gap.NO_CAUSE]
            gaps += [Gap.NO_TASK_LIST] if parts and named and not tasks and job.task_count > 1 else []
        if bill.usd and not ((vm := machine(job.machine_used)) and vm.price):
            gaps.append(Gap.NO_PRICE if job.machine_used else Gap.NO_MACHINE_TYPE)
        if not (bill.usd or start) and (phase is Phase.SUCCEEDED or any(f.verdict.exit_code for f in failures)):
            gaps.append(Gap.NO_RUN_TIME)

        name, uid, task = job.path, job.uid, engine_task_of(job)
        return AuditedJob(
            name=name or uid or place,
            identity=(name_of(name) or name, uid or job.status.created_at) if name or uid else None,
            created_at=job.status.created_at,
            last_event_at=job.status.last_event_at,
            phase=phase,
            workload=task.name if task else workload_of(job, profile.name),
            engine=engine_of(job).name or None,
            needs_exec=bool(left_to_engine(job)),
            on_e2=had_vms and family_of(job.machine_used) == "e2",
            cost_usd=bill.usd,
            failures=failures,
            gaps=gaps + _gaps_in_any_job(job),
        )

    def _decide(self, job: Job, tasks: Sequence[Task] | None, logs: Mapping[int, str]) -> list[Alike]:
        return failures_of(partial_job(job, tasks, None), logs, self.policy, job.shape.region)

    def _recall(self, job: Job, profile: Profile) -> list[Alike]:
        """Decides on a job whose tasks and logs were not read, reusing the decision on a like job if there was one."""
        task = next(iter(job.status.named_tasks), None)
        verdict = diagnose(task, job, None, profile.rules) if task else diagnose_job(job)
        times_matter = verdict.cause in QUEUE_CAUSES or (task and not task.exit_code) or job.may_be_waiting
        if times_matter or not job.has_spec:
            return self._decide(job, None, {})
        traits = traits_of(job)
        all_that_a_decision_reads = (
            (profile.name, profile.limits, job.settings),
            (job.shape, job.machine_used, traits, replace(verdict, evidence="")),
            task and (task.position if traits.in_order else task.position < traits.task_count),
            frozenset(state for state, count in job.status.counts.items() if count),
            job.status.being_deleted and (job.status.started_at is None,),
        )
        parts = self._decided.get(all_that_a_decision_reads)
        if parts is None:
            parts = self._decided[all_that_a_decision_reads] = self._decide(job, None, {})
        return [replace(part, verdict=verdict) for part in parts]


def named_at(name: object, place: str) -> str:
    name = name[:200] if isinstance(name, str) else ""
    return f"{name} ({place})" if name and place else name or place


class _Bill:
    """What a job's tasks cost: by their own events, or else by an even share of the job's time."""

    def __init__(self, job: Job, tasks: Sequence[Task]) -> None:
        status, start = job.status, job.status.started_at
        ran_s = max((status.ended_at or start) - start if start else status.run_seconds, 0) if status.phase.ended else 0
        self._tasks, self._failed = tasks, min(status.counts.get("FAILED", 0), job.task_count)
        self._usd_per_s = expected_usd(replace(job.shape, machine_type=job.machine_used), 1, 1)
        self._seconds = {task.position: task.seconds for task in self._tasks if task.seconds}
        ran = self._failed + status.counts.get("SUCCEEDED", 0) or job.task_count
        self.usd = self._usd_per_s * (sum(self._seconds.values()) or ran_s * min(job.parallelism, ran))
        if not 0 <= self.usd < _MOST_USD or ran <= 0:
            raise BadInput("its counts, sizes or times are out of range: list it again")
        self._share_usd = self.usd / ran

    def failures(self, parts: Sequence[Alike], profile: Profile) -> list[Failure]:
        alike: dict[tuple[Verdict, Shape | None, str], Indices] = {}
        for part in parts:
            key = part.verdict, part.shape, "" if part.shape else _why_given_up(part, profile)
            alike[key] = alike.get(key, NONE) | part.indices
        if not alike:
            return []
        counts = [len(indices) for indices in alike.values()]
        commonest = counts.index(max(counts))
        if not self._tasks:  # those that Batch only counts are taken to be like the one that it names
            counts[commonest] += max(self._failed - sum(counts), 0)
        wasted = [min(count * self._share_usd, self.usd) for count in counts]
        if self._seconds:
            wasted = [self._usd_per_s * sum(self._seconds.get(index, 0) for index in some) for some in alike.values()]
            unfinished_s = sum(task.seconds for task in self._tasks if task.state != "SUCCEEDED")
            wasted[commonest] += max(self._usd_per_s * unfinished_s - sum(wasted), 0)  # the tasks that Batch stopped
        lines = {part.verdict: part.error_lines for part in parts}
        return [
            Failure(verdict, count, usd, retry, reason, lines[verdict])
            for (verdict, retry, reason), count, usd in zip(alike, counts, wasted, strict=True)
        ]


def _why_given_up(part: Alike, profile: Profile) -> str:
    """For a cause that has no retries, the decision gives only the fix."""
    cause = part.verdict.cause
    if profile.causes[cause].retries:
        return part.reason
    if cause.kind is not CauseKind.PERMANENT:
        return f"The policy allows no retry for this cause: raise causes.{cause}.retries."
    if cause is Cause.APPLICATION and not part.verdict.fix:
        return "The program itself failed, so a retry would fail alike. Read its log, and correct it or its input."
    return f"A retry would fail alike. {part.reason}"


def _gaps_in_logs(job: Job, tasks: Sequence[Task], logs: Mapping[int, str], profile: Profile) -> list[Gap]:
    unclear = unclear_tasks(job, tasks, profile.rules)
    if unclear is None:
        return []
    if job.logs_to_cloud and any(position not in logs for position in unclear or [0]):
        return [Gap.LOG_NOT_READ]
    return [] if any(logs.values()) else [Gap.NO_LOG]


def _gaps_in_any_job(job: Job) -> list[Gap]:
    engine, succeeded = engine_of(job), job.status.phase is Phase.SUCCEEDED
    found = {
        Gap.HIDDEN_EXIT_CODE: engine.hides_exit_codes and succeeded and not engine.working_folder(job),
        Gap.NO_PROCESS_NAME: engine.how_to_label_tasks and not engine_task_of(job),
        Gap.BATCH_RETRIES: succeeded and job.native_retries,
        Gap.ALREADY_A_RETRY: job.retry_mark,
        Gap.NOT_ENDED: not job.status.phase.ended,
    }
    return [gap for gap, applies in found.items() if applies]
