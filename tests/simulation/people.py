"""People, who submit, cancel, delete and copy jobs in Batch and send commands, at the worst of times."""

from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

from google.api_core.exceptions import AlreadyExists

from rebatch.cloud.batch import from_json, to_json
from rebatch.core.build.cleaning import clean
from rebatch.core.decide.claims import retry_id
from rebatch.core.job.view import Job
from rebatch.core.model.job import JobName
from rebatch.core.protocol.commands import Command, receipt_id
from rebatch.core.protocol.hints import Message
from rebatch.core.submit.shaping import Request
from rebatch.service.client.submit import submit
from tests.simulation.fakes import parent_of
from tests.simulation.scenario import FIRST_JOB_ID, PROJECT, REGIONS, draw_work
from tests.simulation.shrinking import earlier_stats

MOST_MEDDLING = 3


class People:
    def __init__(self, kernel, google, scenario, promises, send, deployed):
        self._kernel, self._google, self._scenario, self._promises = kernel, google, scenario, promises
        self._send, self._deployed, self._rng = send, deployed, kernel.rng
        self._works, self._meddled = len(scenario.works), 0

    def submit(self, work, name):
        job = self._shaped(work, name) if work.through_submit else work.job()
        prerequisite = self._google.record(JobName(name.region, FIRST_JOB_ID)) if work.after else None
        if (prerequisite or not work.after) and (record := self._create(name, job)):
            self._kernel.count(f"submitted: {work.stranger or work.kind}", name.id, work)
            self._promises.submitted(record, work, self._deployed().policy, prerequisite)

    def _shaped(self, work, name):
        """The job that `rebatch submit` sends. It runs on a person's own machine, out of the faults' reach."""
        sent = []

        def create(_, job, request_id):
            sent.append(job.json)
            return Job({"name": name.path(PROJECT), "uid": "new"})

        deployment = replace(
            self._deployed(),
            batch=SimpleNamespace(create=create),
            records=SimpleNamespace(stats=earlier_stats, heartbeat=lambda: None),
            topics=SimpleNamespace(publish=lambda topic, messages: []),
        )
        submit(deployment, Request(job=Job(work.job()), region=name.region, gpus=None), name.id)
        return sent[0]

    def act(self):
        job = self._rng.choice(list(self._promises.jobs.values())[-3:])
        actions = (self._cancel, self._delete, self._copy, self._take_next_name, *[self._command] * 6)
        self._rng.choice(actions)(job)

    def meddle(self, moment, name):
        """Perhaps does something to the job that a function is calling Batch about, and says how long to wait."""
        odds = self._scenario.meddling.get(moment)
        if not odds or self._meddled >= MOST_MEDDLING or not self._kernel.happens(odds):
            return 0
        if not (record := self._google.record(name)):
            return 0
        self._meddled += 1
        action = self._rng.choice((self._cancel, self._cancel, self._delete, self._delete, self._command))
        self._kernel.under_way(0.01, lambda: action(self._promises.jobs[record.uid]))
        stop_s = self._scenario.stop_seconds
        seconds = self._rng.choice((0.5, stop_s + 1, stop_s + self._kernel.span(1, 120)))
        if self._rng.random() < 0.7:  # or Batch's own message would soon give the deed away
            self._kernel.silent_until = self._kernel.now + seconds + 1
        return seconds

    def send(self, command):
        self._kernel.note("a person sends", command.encode().decode())
        self._kernel.seen["a person pauses"] += command.action == "pause"
        sent = receipt_id(self._send("commands", Message(data=command.encode())), command.encode())
        self._promises.commands[sent] = command, self._kernel.now

    def _cancel(self, job):
        if not job.gone and job.stoppable:
            self._kernel.count("a person cancels a job", job.name.id)
            job.stopped_at = self._kernel.now
            self._google.cancel(job.record.name)

    def _delete(self, job):
        if job.deleted:
            return
        self._kernel.count(f"a person deletes {'a live' if job.live else 'an ended'} job", job.name.id)
        job.delete(self._kernel.now)
        self._google.delete(job.record.name)
        self._kernel.under_way(self._scenario.stop_seconds, lambda: self._vanished(job))

    def _vanished(self, job):
        job.gone = True
        if self._kernel.happens(0.5):
            self._kernel.count("a job id is reused")
            if "rebatch-run" in job.record.spec.labels and self._rng.random() < 0.6:
                self._copy(job, job.name)
            else:
                self._submit_another(job.name)

    def _copy(self, job, name=None):
        """A copy of a retry bears all its marks."""
        if "rebatch-run" in job.record.spec.labels:
            name = name or JobName(job.name.region, self._rng.choice(("copy", self._next_id(job))))
            if record := self._create(name, clean(Job(to_json(job.record.to_job())))):
                self._kernel.count("a person copies a retry", job.name.id, "to", name.id)
                self._promises.copied(record, job)

    def _take_next_name(self, job):
        self._kernel.count("a person takes a retry's name")
        self._submit_another(JobName(REGIONS[0], self._next_id(job)))

    def _next_id(self, job):
        return retry_id(job.run.id, len(job.run.jobs) + 1)

    def _submit_another(self, name):
        self._works += 1
        self.submit(draw_work(self._rng, self._works - 1), name)

    def _create(self, name, job):
        with suppress(AlreadyExists):
            self._google.create(parent_of(name), name.id, from_json(job))
            return self._google.record(name)
        return None

    def _command(self, job):
        rng, run = self._rng, job.run
        action = rng.choice(("replay", "replay", "replay", "cancel", "cancel", "pause", "resume"))
        if action in ("pause", "resume") and rng.random() < 0.4:
            recorded = self._promises.ledger.get(run.id)
            workload = recorded.workload if recorded and rng.random() < 0.5 else ""
            self.send(Command(action=action, workload=workload, all=not workload))
            return
        indices = rng.sample(run.tasks, rng.randint(1, len(run.tasks))) if rng.random() < 0.4 else ()
        self.send(Command(action=action, run=rng.choice((run.id, job.name.id)), indices=",".join(map(str, indices))))
        if rng.random() < 0.4:  # and thinks again
            self._kernel.under_way(self._kernel.span(1, 300), lambda: self._kernel.stormy and self._command(job))
