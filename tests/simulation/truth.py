"""What really happened in Batch, and what people really asked for. Nothing here is taken from the ledger."""

import math
from collections import Counter, defaultdict
from operator import gt

from google.cloud.batch_v1 import AllocationPolicy

from rebatch.core.machines.machine_types import machine, usd_per_task_hour
from rebatch.core.model.job import JobName
from rebatch.core.model.shape import Shape
from rebatch.core.model.verdict import Cause
from rebatch.emulators.batch import Wait
from rebatch.emulators.batch.machines import instance_policy
from rebatch.emulators.batch.state import ENDED
from tests.simulation.kernel import HOUR
from tests.simulation.own_settings import governing
from tests.simulation.shrinking import has_less_than_asked

CUT_OFF = (Cause.PREEMPTED, Cause.INFRASTRUCTURE, Cause.TIMEOUT)


class RealJob:
    """A job that Batch created. `indices` says which task's work is done at each of its positions."""

    def __init__(self, record, indices, run):
        self.record, self.indices, self.run = record, indices, run
        self.tasks = frozenset(indices)
        self.name = JobName(record.location.region, record.id)
        self.tries = defaultdict(list)
        """For each task, Batch's executions of it, each with the cause of the failure that it is heading for."""
        self.drawn = {}
        """By its position and Batch's number for it, how each execution would go if nothing stopped it."""
        self.vm = vm_of(record)
        self.time_limit_s = record.group.task_spec.max_run_duration.seconds
        self.wait = Wait()
        self.usd_per_second = 0
        first_try = record.group.task_spec.environment.variables.get("REBATCH_ATTEMPT") == "1"
        self.never_started = first_try or run.ran_only_shrunk(indices)
        """None of its tasks has yet failed with what it asked for, so it is no retry as far as the limits go."""
        self.shrunk = has_less_than_asked(record, run.work)
        self.starved = set()
        """The tasks that fail here only because it is shrunk."""
        self.forced = set()
        """The tasks that a replay put here."""
        self.copy_of = None
        self.pinned = False
        """The ledger has named its uid."""
        self.cancelled_by_rebatch = self.moved = self.deleted = self.gone = self.failed = False
        self.halted = False
        """rebatch cancelled it for a hang, or at the cost limit."""
        self.silent = set()
        """The tasks that were hanging when rebatch decided to stop it for that."""
        self.read_through_v1 = self.unlisted = self.checkpoints_hidden = False
        self.discarded = False
        """The ledger says that it started too early, and that nothing of it counts."""
        self.erased = False
        """Its tasks were asked for, and had been deleted ahead of it."""
        self.stopped_at = None
        """When a person first cancelled or deleted it while it was live."""
        self.stop_noticed = False

    @property
    def live(self):
        return not self.gone and self.record.ended is None

    @property
    def has_failed(self):
        """Deleting it afterwards does not change that."""
        return self.failed or self.record.state == "FAILED"

    @property
    def stoppable(self):
        return self.record.state in ("QUEUED", "SCHEDULED", "RUNNING")

    @property
    def unseen(self):
        """It was created and deleted, and the ledger never learnt of it."""
        return self.deleted and not self.pinned

    def may_run(self, index):
        if index not in self.tasks or not self.live:
            return False
        tries = self.tries[index]
        return not tries or any(execution.end is None for execution, _ in tries)

    def succeeded(self, index):
        return not self.discarded and any(ran.exit_code == 0 and not cause for ran, cause in self.tries[index])

    def failure(self, index):
        """The cause, if the task's last try here failed of its own accord."""
        return next((cause for execution, cause in self.tries[index][-1:] if execution.exit_code is not None), None)

    def failed_free(self, index):
        """It failed while shrunk, other than by a preemption or the replacement of its VM."""
        ended = [ran.exit_code for ran, cause in self.tries[index][-1:] if cause]
        return self.shrunk and (self.stopped_as_hung(index) or (bool(ended) and ended[0] not in (None, 50001, 50006)))

    def ran_free(self, index):
        """It failed free of charge; or it was stopped while shrunk, and Batch showed that as a lack of memory."""
        return self.failed_free(index) or (self.shrunk and self.shows_stopped_as_137(index))

    def may_be_charged(self, index):
        """Batch does not tell a task that failed from one that it stopped when the job failed."""
        gang_failed = self.run.work.kind == "gang" and any(map(self.failure, self.indices))
        hung = self.halted and any(map(self.hangs, self.together(index)))
        return bool(self.failure(index)) or gang_failed or self.has_failed or hung

    def together(self, index):
        """The tasks that stand or fall with this one."""
        return self.indices if self.run.work.kind == "gang" else [index]

    def hangs(self, index):
        return any(cause is Cause.HUNG for _, cause in self.tries[index])

    def stopped_as_hung(self, index):
        last = self.tries[index][-1:]
        return index in self.silent and self.halted and not self.deleted and last[0][0].exit_code is None

    def last_line_at(self, index, until):
        """When the task last wrote to its log; 0 if it has not."""
        began = (ran for ran, _ in self.tries[index] if ran.start <= until)
        ends = (min(ran.start + self._drawn(ran).silent_after_s, ran.end or until, until) for ran in began)
        return max(ends, default=0)

    def _drawn(self, execution):
        return self.drawn[execution.index, execution.attempt]

    def may_resume(self, index):
        """It was cut off after making progress. A stop may look like that too, and a gang has one cause for all."""
        causes = {self.failure(member) for member in self.together(index)}
        return any(map(self.saves, self.together(index))) and bool(causes & {*CUT_OFF, Cause.HUNG, None})

    def must_resume(self, index):
        """It may resume, and nothing kept rebatch from seeing that."""
        unclear = self.deleted or self.cancelled_by_rebatch or self.stopped_at or self.checkpoints_hidden or self.shrunk
        cut_off = all(self.failure(member) in CUT_OFF for member in self.together(index))
        return self.may_resume(index) and cut_off and not unclear and not self._may_have_hung(index)

    def _may_have_hung(self, index):
        """Its last checkpoint is from the first half of its try, which was long or met a time limit."""
        last = max(at for member in self.together(index) for at in self.saves(member))
        for member in self.together(index):
            ran, _ = self.tries[member][-1]
            end = min(ran.end or math.inf, ran.start + self._drawn(ran).seconds)
            suspect = self.failure(member) is Cause.TIMEOUT or end - last > 6 * 3600 - 60
            if suspect and last < (ran.start + end) / 2 + 60:
                return True
        return False

    def shows_stopped_as_137(self, index):
        stopped = self.has_failed and any(ran.exit_code is None for ran, _ in self.tries[index])
        return stopped and self.record._task_events[self.indices.index(index)][-1].exit_code == 137

    def seconds(self, index, now=None):
        """How long the task ran here. On a VM that Batch lost, it ran until the loss."""
        return sum(min((ran.end or now) - ran.start, self._drawn(ran).seconds) for ran, _ in self.tries[index])

    def usd(self, index, now=None):
        return self.seconds(index, now) / HOUR * usd_per_task_hour(self.vm)

    @property
    def larger(self):
        """It has more memory, disk or time than the user's job asked for."""
        return any(map(gt, self.size, self.run.jobs[0].size))

    @property
    def size(self):
        memory_mib = self.record.group.task_spec.compute_resource.memory_mib
        return memory_mib, self.record.instance.boot_disk.size_gb, self.time_limit_s

    def saves(self, index):
        """When the task writes its checkpoints here, as far as nothing has stopped it before."""
        due = ((ran, ran.start + self._drawn(ran).saves_after_s) for ran, _ in self.tries[index])
        return [at for ran, at in due if at < (math.inf if ran.end is None else ran.end)]

    def useful(self, index):
        """Its work here counts: it made progress, or succeeded, and so did the rest of its gang."""
        together = self.together(index)
        return all(map(self.succeeded, together)) or any(map(self.saves, together))

    def lost(self, index):
        """It ran here for nothing, and no person stopped it."""
        stopped = self.stopped_at or (self.cancelled_by_rebatch and index in self.run.ever_stopped)
        return bool(self.tries[index]) and not self.useful(index) and not stopped

    def billed(self, index):
        ended = (execution for execution, _ in self.tries[index] if execution.exit_code in range(50002))
        return sum(execution.end - execution.start for execution in ended) * self.usd_per_second

    def delete(self, now):
        self.deleted, self.failed = True, self.record.state == "FAILED"
        if self.record.state not in ENDED:
            self.stopped_at = self.stopped_at or now


def vm_of(record):
    """What a task's price depends on, going by the VM that Batch gave the job."""
    instance, request = record.instance, record.group.task_spec.compute_resource
    vm, attached = machine(instance.machine_type), instance_policy(record.spec).accelerators
    gpus, gpu_type = (attached[0].count, attached[0].type_) if attached else (vm.gpus, vm.gpu_type) if vm else (0, "")
    return Shape(
        machine_type=instance.machine_type,
        cpu_milli=request.cpu_milli,
        memory_mib=request.memory_mib,
        tasks_per_vm=instance.task_pack,
        gpus=gpus,
        gpu_type=gpu_type,
        provisioning=AllocationPolicy.ProvisioningModel(instance.provisioning_model).name,
        region=record.location.region,
    )


class RealRun:
    """A user's job, and the jobs that rebatch made of it."""

    def __init__(self, work, uid):
        self.work, self.id = work, uid
        self.prerequisite = None
        """The run of the job that it waits for."""
        self.policies = []
        """Each policy under which it was shaped or decided about."""
        self.profiles = []
        """Each of those, with the job's own settings."""
        self.tasks = range(work.tasks)
        self.jobs = []
        self.refusals = Counter()
        self.replayed_after = {}
        """For each task that was replayed, how many jobs the run had by then."""
        self.replays = []
        """For each replay, how many jobs the run had by then, and when that was."""
        self.knew_it_waits = self.was_held = False
        self.stopped = {}
        """Since when rebatch has known that a person stopped each task."""
        self.cancellable = set()
        """The stopped tasks, and those that rebatch cannot tell from them."""
        self.ever_stopped = set()
        self.commanded_at = 0
        self.endings, self.published = {}, set()

    def may_start(self):
        """Whether what it waits for has happened, in the first job of that run or over its retries."""
        first = self.prerequisite
        if not first or self.work.after != "SUCCEEDED":
            return not (first and first.jobs[0].live)
        ended = ((index, ran.exit_code) for job in first.jobs for index in job.indices for ran, _ in job.tries[index])
        return {index for index, exit_code in ended if exit_code == 0} == set(first.tasks)

    def decided_under(self, policy):
        if not any(policy is each for each in self.policies):
            self.policies.append(policy)
            self.profiles.append(governing(self.work, policy))

    def history(self, index):
        """The jobs that have had the task since it was last replayed."""
        return [
            job for job in self.jobs[self.replayed_after.get(index, 0) :] if index in job.tasks and not job.discarded
        ]

    def least_counted(self, index):
        """Its history since the last time that it can have resumed from a checkpoint."""
        history, left, start = self.history(index), max(each.limits.resumes for each in self.profiles), 0
        for number, job in enumerate(history, 1):
            if left and job.may_resume(index):
                left, start = left - job.must_resume(index), number
        return history[start:]

    def most_counted(self, index):
        """Its history since the last time that it must have resumed from a checkpoint."""
        history, left, start = self.history(index), min(each.limits.resumes for each in self.profiles), 0
        for number, job in enumerate(history, 1):
            if left and job.may_resume(index):
                left, start = left - 1, number if job.must_resume(index) else start
        return history[start:]

    def failures(self, index):
        """What the task's budgets must have counted by now. None stands for a failure that has two possible causes: a
        gang's whose members failed differently, or a hang that met its time limit.

        Once a job is cancelled, Batch does not say which of its tasks failed of their own accord.
        """
        causes = Counter()
        for job in self.least_counted(index):
            if job.stopped_as_hung(index) and not job.shrunk:
                causes[None if any(map(job.failure, job.together(index))) else Cause.HUNG] += 1
            if job.unseen or job.cancelled_by_rebatch or not job.failure(index) or job.failed_free(index):
                continue
            alike = self.work.kind != "gang" or len({job.failure(member) for member in job.indices}) == 1
            causes[job.failure(index) if alike and job.failure(index) is not Cause.HUNG else None] += 1
        return causes

    def ran_only_shrunk(self, indices):
        """Whether some of these tasks have run, and every such run ended in a way that shrinking may explain."""
        ran = [(job, index) for index in indices for job in self.history(index) if job.tries[index]]
        return bool(ran) and all(job.ran_free(index) for job, index in ran)

    def failed_tries(self, index):
        """How often the task has failed of its own accord, in any job."""
        jobs = (job for job in self.jobs if index not in job.starved and not job.discarded)
        tries = ((ran, cause, index in job.silent) for job in jobs for ran, cause in job.tries[index] if cause)
        return sum(ran.exit_code is not None or (silent and cause is Cause.HUNG) for ran, cause, silent in tries)

    def times_run(self, index):
        """The least and the most that a retry may be told: Batch cannot say what ran in a job that it does not list."""
        jobs = [job for job in self.jobs if index in job.tasks and not job.discarded]
        unknown = [job for job in jobs if job.deleted or job.unlisted]
        least = sum(len(job.tries[index]) for job in jobs if job not in unknown)
        return least, least + sum(max(len(job.tries[index]), 1) for job in unknown)

    def is_owed_a_retry(self, index):
        """Whether the job's own maxRetryCount asks for another try, after the task's failures since its last replay.

        A task of a gang, or one that Batch failed though it had no failure of its own, may be charged all the same.
        """
        work, history = self.work, self.history(index)
        if work.kind == "gang" or not history or not history[-1].failure(index):
            return False
        codes = [ran.exit_code for job in history for ran, cause in job.tries[index] if cause]
        codes = [code for code in codes if code is not None]
        covered = all(code and (not work.retry_only or code in work.retry_only) for code in codes)
        return covered and len(codes) <= work.native_retries

    def attempts_had(self, index):
        """In how many jobs the task has started since its last replay or progress, however it then ended.

        A job that started just as it was moved spends a move instead, and one that was never seen cannot be counted.
        One that rebatch halted counts only for the tasks that hung.
        """
        counted = (job for job in self.least_counted(index) if not (job.moved or job.unseen or job.ran_free(index)))
        return sum(job.stopped_as_hung(index) if job.halted else bool(job.tries[index]) for job in counted)

    def stop(self, indices, now):
        self.stopped = dict.fromkeys(indices, now) | self.stopped
        self.cancellable.update(indices)
        self.ever_stopped.update(indices)

    def replay(self, indices, now):
        self.replays.append((len(self.jobs), now))
        for index in indices:
            self.replayed_after[index] = len(self.jobs)
            self.stopped.pop(index, None)
            self.cancellable.discard(index)
