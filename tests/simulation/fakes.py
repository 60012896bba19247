"""The adapters of a `Deployment`, in memory. Every call passes through the kernel, which may spoil it."""

from collections import defaultdict
from contextlib import suppress

from google.api_core import exceptions
from google.cloud import batch_v1
from greenlet import getcurrent

from rebatch.cloud.batch import from_json, to_json
from rebatch.cloud.calls import calling
from rebatch.cloud.errors import Conflict, Denied
from rebatch.cloud.ledger import Entry
from rebatch.cloud.ledger_format import from_document, timestamp, to_document
from rebatch.cloud.records import Pause
from rebatch.cloud.storage import decode_spec, encode_spec
from rebatch.core.diagnosis.output_listing import StoredObject
from rebatch.core.job.tasks import task_of
from rebatch.core.job.v1alpha import as_v1
from rebatch.core.job.view import Job
from rebatch.core.model.halt import Sign
from rebatch.emulators.batch import Batch as Emulator
from tests.simulation.scenario import PROJECT

_Task = batch_v1.Task.pb()


class Google(Emulator):
    """The Batch emulator's state model, with its records in view."""

    def record(self, name):
        with suppress(exceptions.NotFound):
            return self._registry.find(name.path(PROJECT))
        return None

    def records(self):
        return list(self._registry)


class Batch:
    def __init__(self, kernel, google, scenario, promises):
        self._kernel, self._google, self._scenario, self._promises = kernel, google, scenario, promises
        self._shown = {}

    def get(self, name):
        def get():
            record = getcurrent().last_read = self._google.record(name)
            self._kernel.note("->", record and record.state)
            if record and self._kernel.rng.random() < self._scenario.v1alpha_fails:
                self._kernel.count("a job is read through v1")
                self._promises.jobs[record.uid].read_through_v1 = True
                return Job(as_v1(self._json(record).json), through_v1=True)
            return record and self._json(record)

        return self._kernel.call("batch.get", get, name)

    def tasks(self, name):
        def tasks():
            record = self._google.record(name)
            if not record:
                return None
            if record.state == "DELETION_IN_PROGRESS":
                if self._scenario.tasks_are_deleted_first:
                    self._promises.jobs[record.uid].erased = True
                    return None
            elif self._kernel.happens(self._scenario.odds.error):
                self._kernel.count("a job's tasks are not found")
                self._promises.jobs[record.uid].unlisted = True
                return None
            self._kernel.note("->", *record.task_states)
            messages = [_Task() for _ in record.task_states]
            for position, message in enumerate(messages):
                record.write_task(position, message)
            return [task_of(message) for message in messages]

        return self._kernel.call("batch.tasks", tasks, name)

    def newest(self, region):
        def newest():
            until = self._kernel.now - self._scenario.listing_lag_s
            return [r for r in self._google.records()[::-1] if r.location.region == region and r.created <= until]

        return map(self._json, self._kernel.call("batch.newest", newest))

    def create(self, name, job, request_id):
        def create():
            before = self._google.record(name)
            with calling("Batch"):
                made = self._google.create(parent_of(name), name.id, from_json(job.json), request_id)
            if (record := self._google.record(name)) is not before:
                self._promises.created(record, job)
            return self._json(record) if record and record.uid == made.uid else Job(to_json(made))

        self._promises.acting(name, job)
        try:
            return self._kernel.call("batch.create", create, name)
        except Denied:
            self._promises.refused(job)
            raise

    def cancel(self, name):
        checked = getcurrent().last_read

        def cancel():
            if record := self._google.record(name):
                self._promises.cancelling(record, checked)
                with suppress(exceptions.FailedPrecondition):
                    self._google.cancel(record.name)

        self._promises.acting(name, record=checked)
        self._kernel.call("batch.cancel", cancel, name)

    def _json(self, record):
        """Turning a job into JSON takes longer than deciding about it, so it is done once for each change."""
        version = record.uid, record.state, record.updated, *record.counts.values()
        if version not in self._shown:
            self._shown[version] = Job(to_json(record.to_job()))
        return self._shown[version]


def parent_of(name):
    return f"projects/{PROJECT}/locations/{name.region}"


class Firestore:
    """The ledger, the lists and the records: one store, so that a commit to several of them is atomic."""

    def __init__(self, kernel, promises):
        self._call, self._promises = kernel.call, promises
        self.documents, self.receipts, self.pauses = {}, {}, {}
        self._versions = defaultdict(int)
        self._stats = defaultdict(dict)
        self._heartbeat = None

    def get(self, run_id):
        return self._call("ledger.get", lambda: self._entry(run_id) if run_id in self.documents else None)

    def with_job(self, job_id):
        def with_job():
            entries = [self._entry(run_id) for run_id, found in self.documents.items() if job_id in found["jobs"]]
            return sorted(entries, key=lambda entry: -entry.run.created_at)

        return self._call("ledger.with_job", with_job)

    def commit(self, entry, stats=(), receipt=None):
        run_id, document = entry.run.id, to_document(entry.run)

        def commit():
            self._write(run_id, entry.version, stats, receipt)
            self.documents[run_id] = document
            self._promises.committed(from_document(document), receipt)
            return Entry(entry.run, self._versions[run_id])

        return self._call("ledger.commit", commit)

    def due(self, now, limit):
        def due():
            checks = sorted((found["check_at"], key) for key, found in self.documents.items() if found["check_at"])
            return [run_id for at, run_id in checks if at <= timestamp(now)][:limit]

        return self._call("ledger.due", due)

    def known(self, run_ids):
        return self._call("ledger.known", lambda: self.documents.keys() & run_ids) if run_ids else set()

    def held(self, workload, limit):
        return self._call("ledger.held", lambda: [k for k, found in self._of(workload) if found["state"] == "held"])

    def active_retries(self, workload):
        return self._call("ledger.sum", lambda: sum(found["active_retries"] for _, found in self._of(workload)))

    def count(self, search):
        return self._call("ledger.count", lambda: len(self._of(search.workload)))

    def stats(self, series, limit):
        return self._call("ledger.stats", lambda: sorted(self._stats[series].values(), key=lambda n: -n.at)[:limit])

    def put_stat(self, stat):
        self._call("ledger.put_stat", lambda: self._write(stat.series, self._versions.get(stat.series), [stat], None))

    def receipt(self, receipt_id):
        return self._call("ledger.receipt", lambda: self.receipts.get(receipt_id))

    def put_receipt(self, receipt):
        self._call("ledger.put_receipt", lambda: self._write(receipt.id, None, (), receipt), receipt.message)

    def switches(self, workload):
        return self._call("ledger.paused", lambda: [self._pause(each)[0] for each in ("", workload)])

    def pause(self, workload):
        return self._call("ledger.pause", lambda: self._pause(workload))

    def put_pause(self, pause, version, receipt):
        def put_pause():
            self._write(("pause", pause.workload), version, (), receipt)
            self.pauses[pause.workload] = pause

        self._call("ledger.put_pause", put_pause, receipt.message)

    def heartbeat(self):
        return self._call("ledger.heartbeat", lambda: self._heartbeat)

    def put_heartbeat(self, heartbeat):
        self._call("ledger.put_heartbeat", lambda: setattr(self, "_heartbeat", heartbeat))

    def tally(self, run_id, workload, failures, now):
        self._call("ledger.tally", lambda: None)

    def _entry(self, run_id):
        return Entry(from_document(self.documents[run_id]), self._versions[run_id])

    def _of(self, workload):
        return [(key, found) for key, found in self.documents.items() if workload in ("", found["workload"])]

    def _pause(self, workload):
        return self.pauses.get(workload, Pause(workload=workload)), self._versions.get(("pause", workload))

    def _write(self, key, version, stats, receipt):
        """All or nothing: the document is as it was read, and nothing that may be written only once exists."""
        repeated = any(stat.once and stat.key in self._stats[stat.series] for stat in stats)
        if self._versions.get(key) != version or repeated or (receipt and receipt.id in self.receipts):
            raise Conflict(f"{key} has changed since it was read")
        self._versions[key] += 1
        for stat in stats:
            self._stats[stat.series][stat.key] = stat
        if receipt:
            self.receipts[receipt.id] = receipt


class Storage:
    def __init__(self, kernel, promises):
        self._kernel, self._call, self._promises = kernel, kernel.call, promises
        self._specs, self.outputs = {}, {}

    def put_spec(self, run_id, job):
        self._call("storage.put_spec", lambda: self._specs.setdefault(run_id, encode_spec(job)))

    def spec(self, run_id):
        return self._call("storage.spec", lambda: decode_spec(self._specs[run_id]) if run_id in self._specs else None)

    def stored_specs(self, start, limit):
        """No simulated history lasts until a record expires, so the sweep is shown no spec."""
        return self._call("storage.stored_specs", list)

    def objects(self, listing):
        def listed():
            objects = self._checkpoints() if listing.prefix.startswith("saved/") else self.outputs
            names = sorted(name for name in objects if name.startswith(listing.prefix) and name >= listing.start)
            return [objects[name] for name in names[: listing.limit]]

        try:
            return self._call("storage.objects", listed)
        except Denied:
            for job in self._promises.jobs.values():
                job.checkpoints_hidden = True
            raise

    def _checkpoints(self):
        """Each task writes over its last."""
        jobs = (job for run in self._promises.runs.values() for job in run.jobs)
        saves = ((f"saved/{j.run.work.number}/{i}/last", at) for j in jobs for i in j.indices for at in j.saves(i))
        return {name: StoredObject("results", name, 1, at) for name, at in saves if at <= self._kernel.now}


class Logs:
    def __init__(self, kernel, promises, lag_s):
        self._kernel, self._promises, self._lag_s = kernel, promises, lag_s
        self._lines = defaultdict(list)

    def write(self, project, log_id, labels, text):
        self._lines[labels["task_id"]].append((self._kernel.now + self._lag_s, text))

    def tails(self, uid, positions, since, **options):
        def tail(position):
            return "\n".join(text for at, text in self._lines[f"{uid}-group0-{position}"] if at <= self._kernel.now)

        return self._kernel.call("logs.tails", lambda: {position: tail(position) for position in positions})

    def last_sign(self, uid, positions, since, ration):
        return self._kernel.call("logs.last_sign", lambda: self._last_sign(uid, positions, since))

    def wrote_since(self, uid, since, ration):
        return self._kernel.call("logs.wrote", lambda: {p: bool(self._last_sign(uid, [p], since[p])) for p in since})

    def _last_sign(self, uid, positions, since):
        job, until = self._promises.jobs[uid], self._kernel.now - self._lag_s
        at, position = max(((job.last_line_at(job.indices[p], until), p) for p in positions), default=(0, None))
        return Sign(at, position) if at >= since else None

    def agent_errors(self, uid, since):
        return self._kernel.call("logs.agent_errors", lambda: "")


class Topics:
    def __init__(self, kernel, send):
        self._call, self._send = kernel.call, send

    def publish(self, topic, messages):
        if not messages:
            return []
        return self._call("topics.publish", lambda: [self._send(topic, message) for message in messages], topic)
