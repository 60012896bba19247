"""Creates the canary's job and follows it through the loop, naming the first link that is broken."""

import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar
from uuid import uuid4

from rebatch.cloud.errors import CloudError, Conflict, Denied
from rebatch.core.build.canary import MISMATCHES, Role
from rebatch.core.decide.schedule import SOON_S
from rebatch.core.diagnosis.classify import diagnose, diagnose_job, diagnose_refusal, diagnose_wait
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import Attempt
from rebatch.core.model.cohort import Stage, State
from rebatch.core.model.indices import Indices, every
from rebatch.core.model.job import JobName, Phase
from rebatch.core.model.reasons import Abandonment
from rebatch.core.model.run import Run
from rebatch.core.policy import Policy
from rebatch.core.present.views import summary
from rebatch.core.protocol.commands import Command
from rebatch.core.submit.shaping import Request, shape_job
from rebatch.service.client.canary.checks import CHECKS, EndedJob, Record, answers
from rebatch.service.client.connect import deployed_policy
from rebatch.service.client.doctor import APPLY, Check, Health, Result, result_of
from rebatch.service.client.operator_client import publish
from rebatch.service.client.wait import Patience
from rebatch.service.create import create_first_job
from rebatch.service.deployment import Deployment

Found = TypeVar("Found")

LINKS = BATCH, NOTIFICATION, RESUBMIT, RETRY, COMMANDS = "Batch", "notification", "resubmit", "retry", "commands"
MESSAGE_S = 60
"""How long a message may take to have its effect, with a cold start."""
VERDICT_S = 5 * 60
"""How long on_event may take to decide on a failure, if it waits for a log that never comes."""

_OPTIONS = (
    "Give the --service-account, --network and --subnetwork that your own jobs use, and an --image that they can pull."
)
_OWN_PROFILE = "Give the label canary=rebatch a profile that retries out_of_memory and declares no outputs."


class _Broken(Exception):
    def __init__(self, link: str, detail: str, fix: str, *, machine_rejected: bool = False) -> None:
        self.link, self.result, self.machine_rejected = link, Result(Health.FAULT, detail, fix), machine_rejected


def _rejects_machine(error: Exception) -> bool:
    return isinstance(error, _Broken) and error.machine_rejected


def _new_name(region: str) -> JobName:
    return JobName(region, f"rebatch-canary-{secrets.token_hex(4)}")


class Canary:
    def __init__(
        self,
        deployment: Deployment,
        region: str,
        timeout_s: float,
        *,
        on_wait: Callable[[str], None] = lambda awaited: None,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._deployment, self._on_wait, self._sleep = deployment, on_wait, sleep
        self._name = _new_name(region)
        self._deadline = deployment.clock() + timeout_s
        self._uid = ""
        self._followed = 1  # how many of the run's attempts
        self._record = Record()
        self._results = dict.fromkeys(LINKS, Result(Health.NOT_CHECKED, "an earlier link is broken"))

    def fly(self, job: Job) -> list[Check]:
        """A result for each link, and then for each of `CHECKS`. Links beyond a broken one are not checked."""
        commands, results = self._commands(), self._results
        try:
            self._follow(job)
        except _Broken as broken:
            results[broken.link] = broken.result
        except CloudError as error:  # Whoever asks for a canary must not get a pass without one.
            link = next(link for link in LINKS if results[link].status is Health.NOT_CHECKED)
            fix = "The canary must create and read jobs, and read the ledger."
            results[link] = Result(Health.FAULT, str(error), fix)
        finally:
            self._cancel_what_is_left()
        results |= {COMMANDS: commands} | {name: check(self._record) for name, check in CHECKS.items()}
        return [(f"canary: {name}", result) for name, result in results.items()]

    def answers(self) -> dict[str, bool | None]:
        return answers(self._record)

    def _commands(self) -> Result:
        """A command that can only be refused, for a run that does not exist yet. Any answer will do."""
        try:
            (receipt,) = publish(self._deployment, [Command(action="resume", run=self._name.id, reason="canary")])
            allowed_s = min(MESSAGE_S, (self._deadline - self._deployment.clock()) / 2)
            if self._until("on_command to answer", lambda: self._deployment.records.receipt(receipt), allowed_s):
                return Result(Health.OK, "on_command answered a command")
        except CloudError as error:
            return result_of(error)
        return Result(Health.FAULT, "a command got no answer", self._mend("commands", "on_command"))

    def _follow(self, job: Job) -> None:
        policy, region = deployed_policy(self._deployment.records.heartbeat()) or Policy(), self._name.region
        request = Request(job=job, region=region, measure=True)
        # It learns no size, since its failures are only pretended.
        first = shape_job(request, self._deployment.settings.id, region, policy, lambda series: ())
        create_first_job(first, policy, self._run_job, str(uuid4()), _rejects_machine)
        if not self._record.jobs[0].failed_as_planned:
            raise _Broken(BATCH, f"{self._name.id} succeeded, where it should have failed", "Try again.")
        results = self._results
        results[BATCH] = Result(Health.OK, f"{self._name.id} ran, and failed as it should")

        self._heard_of(attempt=1)
        results[NOTIFICATION] = Result(Health.NOT_CHECKED, "on_event saw the failure, but the sweep may have told it")
        if policy.mode == "observe":
            self._next_retry()  # none comes, but by then every failure has its verdict
            results[RESUBMIT] = results[RETRY] = Result(Health.NOT_CHECKED, "the policy's mode is observe")
        else:
            results[RETRY] = self._follow_retries()
        if self._record.notified:
            results[NOTIFICATION] = Result(Health.OK, "Batch's notifications reach on_event")
        elif policy.mode != "observe":
            raise _Broken(NOTIFICATION, "on_event learnt of each step only when a sweep was due", self._not_notified())

    def _follow_retries(self) -> Result:
        """The failed tasks may be retried together, or in a job each."""
        while retry := self._next_retry():
            self._followed += 1
            try:
                self._await_creation(retry.number)
                self._results[RESUBMIT] = Result(Health.OK, f"created {retry.job.id}")
                self._await_end(retry.job, retry.indices, RETRY)
                self._heard_of(retry.number)
            except _Broken as broken:  # the loop answers a rejected machine with another attempt, if it can
                if not (broken.machine_rejected and self._next_retry()):
                    raise
                self._record.jobs[:] = [ended for ended in self._record.jobs if ended.tasks]
        run = self._record.run
        assert run
        if len(run.attempts) == 1:
            fix = "Release it." if run.state is State.HELD else _OWN_PROFILE
            raise _Broken(RESUBMIT, f"no retry was planned: {summary(run).headline}", fix)
        # The check of the log read answers for the task that depends on it.
        if run.all_tasks - run.tasks(Stage.SUCCEEDED) - Indices([Role.LOGGING]):
            return Result(Health.WARNING, f"it succeeded, but not its run: {summary(run).headline}", _OWN_PROFILE)
        return Result(Health.OK, "it succeeded")

    def _run_job(self, job: Job, request_id: str) -> None:
        """After a machine that Batch accepted and then rejected, the checks need a fresh run."""
        if self._uid:
            publish(self._deployment, [Command(action="cancel", run=self._name.id, reason="canary")])
            self._name, self._uid, self._record = _new_name(self._name.region), "", Record()
        self._create(job, request_id)
        self._await_end(self._name, every(len(Role)), BATCH)

    def _create(self, job: Job, request_id: str) -> None:
        create = partial(self._deployment.batch.create, self._name, job, request_id)
        try:
            self._uid = create().uid
        except Denied as denied:
            verdict = diagnose_refusal(denied.status, denied.message)
            fix = f"{verdict.fix} {_OPTIONS}".strip()
            raise _Broken(BATCH, verdict.evidence, fix, machine_rejected=verdict.machine_rejected) from denied
        try:  # The job's id is the same, so this cannot make a second job.
            self._record.repeat_returns_job = create().uid == self._uid
        except CloudError as error:
            self._record.repeat_returns_job = False if isinstance(error, Conflict) else None

    def _await_end(self, name: JobName, indices: Indices, link: str) -> None:
        """Records the job once it has ended. The link is broken if it failed in a way that the canary did not plan."""
        batch = self._deployment.batch
        self._until(f"{name.id} to end", lambda: not (job := batch.get(name)) or job.status.phase.ended)
        job = batch.get(name)
        if not job or job.status.phase is Phase.CANCELLED:
            raise _Broken(link, f"somebody cancelled or deleted {name.id}", "Try again.")
        if not job.status.phase.ended:
            why = f": {verdict.evidence}" if (verdict := diagnose_wait(job)) else ""
            fix = "Try a longer --timeout, or another --region."
            raise _Broken(link, f"{name.id} was still {job.status.phase} when time ran out{why}", fix)
        ended = EndedJob(job, {indices[task.position]: task for task in batch.tasks(name) or ()})
        self._record.jobs.append(ended)
        failed = [task for task in ended.tasks.values() if task.state == "FAILED"]
        if mismatch := next((MISMATCHES[task.exit_code] for task in failed if task.exit_code in MISMATCHES), ""):
            raise _Broken(link, f"{name.id} failed: {mismatch}", "Report it as a bug, with this output.")
        if job.status.phase is Phase.FAILED and not ended.failed_as_planned:
            verdict = diagnose(failed[0], job, None, ()) if failed else diagnose_job(job)
            detail = f"{name.id} failed, {verdict.cause}: {verdict.evidence}"
            raise _Broken(link, detail, verdict.fix or _OPTIONS, machine_rejected=verdict.machine_rejected)

    def _heard_of(self, attempt: int) -> None:
        if not self._until_run("on_event to hear of it", lambda run: run.attempt(attempt).ended_at, MESSAGE_S):
            raise _Broken(NOTIFICATION, "the job ended, but on_event did not record it", self._not_notified())

    def _next_retry(self) -> Attempt | None:
        """The attempt after those that have been followed. None once the run has ended or is held."""

        def decided(run: Run) -> bool:
            return len(run.attempts) > self._followed or run.state is not State.ACTIVE

        self._until_run("on_event to decide", decided, VERDICT_S)
        return next(iter(self._record.run.attempts[self._followed :]), None) if self._record.run else None

    def _await_creation(self, number: int) -> None:
        def settled(run: Run) -> Attempt | None:
            attempt = run.attempt(number)
            return attempt if attempt.seen or attempt.abandoned else None

        if not (retry := self._until_run("resubmit to create the retry", settled, MESSAGE_S)):
            raise _Broken(RESUBMIT, "a retry was planned, but not created", self._mend("resubmit", "resubmit"))
        if not retry.seen:
            why = "; ".join(finding.verdict.evidence for finding in retry.findings) or "it was abandoned"
            fix = f"See that Terraform's `job_service_accounts` has the job's account. {APPLY}"
            rejected = retry.abandoned is Abandonment.MACHINE_REJECTED
            raise _Broken(RESUBMIT, f"the retry was not created: {why}", fix, machine_rejected=rejected)

    def _until_run(self, awaited: str, look: Callable[[Run], Found], most_s: float) -> Found | None:
        return self._until(awaited, lambda: look(self._record.run) if self._record.run else None, most_s)

    def _until(self, awaited: str, look: Callable[[], Found], most_s: float = math.inf) -> Found:
        """Polls until `look` returns something true or the time is up, and returns its last result."""
        self._on_wait(awaited)
        clock = self._deployment.clock
        patience = Patience(clock, self._sleep, min(most_s, self._deadline - clock()), longest_pause_s=2)
        while True:
            self._watch_the_ledger()
            if (found := look()) or not patience.pause():
                return found

    def _watch_the_ledger(self) -> None:
        if self._uid and (entry := self._deployment.ledger.get(self._uid)):
            record = self._record
            record.notified |= bool(entry.run.debounced_at) or _only_a_notification_explains(record.run, entry.run)
            record.run = entry.run

    def _cancel_what_is_left(self) -> None:
        """So that a job that could not start does not do so days later."""
        run = self._record.run
        names = [attempt.job for attempt in run.live_attempts] if run else [self._name] * bool(self._uid)
        with suppress(CloudError):
            for name in names:
                self._deployment.batch.cancel(name)

    def _mend(self, topic: str, function: str) -> str:
        subscription = f"{self._deployment.settings.name}-{topic}"
        return f"See that the subscription {subscription} pushes to {function}, and read that function's log. {APPLY}"

    def _not_notified(self) -> str:
        account = "Batch publishes as the job's service account, so Terraform's `job_service_accounts` must list it."
        return f"{account} {self._mend('events', 'on_event')}"


def _only_a_notification_explains(before: Run | None, after: Run) -> bool:
    """Whether the ledger learnt of a job's start or end at a time when the sweep cannot have prompted it.

    The sweep points out a run that is due, and a job that the ledger lacks. Hints of the second kind may still be on
    their way in the run's first minute, so then only the end of the retry counts.
    """
    first_minute_ends = after.created_at + SOON_S
    due_at = (before.check_at or 0) if before else first_minute_ends
    steps = _steps(after)
    news = steps > (_steps(before) if before else 0) and (steps >= 4 or after.changed_at > first_minute_ends)
    return news and after.changed_at < due_at


def _steps(run: Run) -> int:
    """Two for each job that has ended, and one for a job that runs."""
    return sum(2 if phase.ended else phase is Phase.RUNNING for each in run.attempts if (phase := each.phase))
