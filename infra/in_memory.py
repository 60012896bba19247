"""A deployment's adapters without Google's clients, which take far longer over a call than rebatch takes to decide.

The ledger is kept in memory. The other adapters are the real ones, with clients that call an emulator in this thread.
The tests of rules, the simulator and the benchmarks share them.

Gaps: no call is retried or timed out; the ledger has no tallies, and of `Lists` only a count by state and workload.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import chain, count
from operator import attrgetter
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn, get_args

import grpc
from google.api_core import exceptions
from google.cloud import batch_v1alpha
from google.cloud.logging_v2 import types as logging_types
from google.pubsub_v1 import types as pubsub_types

from rebatch.cloud.batch import Batch
from rebatch.cloud.errors import Conflict, Denied
from rebatch.cloud.ledger import Entry, Ledger
from rebatch.cloud.ledger_format import from_document, timestamp, to_document
from rebatch.cloud.lists import Lists
from rebatch.cloud.logs import Logs
from rebatch.cloud.records import Heartbeat, Pause, Records
from rebatch.cloud.settings import Settings, Topic
from rebatch.cloud.storage import Storage
from rebatch.cloud.topics import Topics
from rebatch.core.model.names import TaskNames
from rebatch.core.model.shared_stats import Stat
from rebatch.core.present.search import Search
from rebatch.core.protocol.commands import Receipt
from rebatch.emulators import batch, logging, pubsub, storage
from rebatch.emulators.firestore_values import MAX_DOCUMENT_BYTES


class MemoryLedger(Ledger, Records, Lists):
    """One store for all three, so that a commit to several of them is atomic. Runs are kept as Firestore has them."""

    def __init__(self) -> None:
        self.documents: dict[str, dict[str, Any]] = {}
        self.receipt_by_id: dict[str, Receipt] = {}
        self.switch_by_workload: dict[str, Pause] = {}
        self.stat_by_key = defaultdict[str, dict[str, Stat]](dict)
        """For each series."""
        self._oldest_first = defaultdict[str, list[Stat]](list)
        self._versions: dict[object, int] = {}
        self._next_version = count(1)
        self._names: dict[str, TaskNames] = {}
        self._heartbeat: Heartbeat | None = None

    def get(self, run_id: str) -> Entry | None:
        return self._entry(run_id) if run_id in self.documents else None

    def with_job(self, job_id: str) -> list[Entry]:
        entries = [self._entry(run_id) for run_id, found in self.documents.items() if job_id in found["jobs"]]
        return sorted(entries, key=lambda entry: -entry.run.created_at)

    def commit(self, entry: Entry, stats: Iterable[Stat] = (), receipt: Receipt | None = None) -> Entry:
        run_id, document = entry.run.id, to_document(entry.run)
        if len(document["body"]) > MAX_DOCUMENT_BYTES:
            raise Denied("Firestore", 400, "the document is too large")
        self._write(run_id, entry.version, stats, receipt)
        self.documents[run_id] = document
        return Entry(entry.run, self._versions[run_id])

    def due(self, now: float, limit: int) -> list[str]:
        checks = sorted((found["check_at"], run_id) for run_id, found in self.documents.items() if found["check_at"])
        return [run_id for at, run_id in checks if at <= timestamp(now)][:limit]

    def known(self, run_ids: Sequence[str]) -> set[str]:
        return self.documents.keys() & run_ids

    def held(self, workload: str, limit: int) -> list[str]:
        held = [(found["changed_at"], run_id) for run_id, found in self.of(workload) if found["state"] == "held"]
        return [run_id for _, run_id in sorted(held, reverse=True)[:limit]]

    def active_retries(self, workload: str) -> int:
        return sum(found["active_retries"] for _, found in self.of(workload))

    def count(self, search: Search) -> int:
        if search != Search(state=search.state, workload=search.workload):
            raise NotImplementedError("only Firestore counts by cause, label or time")
        return sum(search.state in (None, found["state"]) for _, found in self.of(search.workload))

    def of(self, workload: str) -> list[tuple[str, dict[str, Any]]]:
        """The ids and documents of one workload's runs, or (with "") of all."""
        return [(run_id, found) for run_id, found in self.documents.items() if workload in ("", found["workload"])]

    def stats(self, series: str, limit: int) -> list[Stat]:
        return self._oldest_first[series][: -limit - 1 : -1]

    def put_stat(self, stat: Stat) -> None:
        self._add([stat], None)

    def receipts(self, receipt_ids: Sequence[str]) -> list[Receipt]:
        return [self.receipt_by_id[each] for each in receipt_ids if each in self.receipt_by_id]

    def receipts_of(self, run_id: str, limit: int = 20) -> list[Receipt]:
        found = (receipt for receipt in self.receipt_by_id.values() if receipt.run == run_id)
        return sorted(found, key=attrgetter("at"), reverse=True)[:limit]

    def put_receipt(self, receipt: Receipt) -> None:
        self._add([], receipt)

    def names(self, run_id: str) -> TaskNames | None:
        return self._names.get(run_id)

    def put_names(self, run_id: str, names: TaskNames) -> None:
        self._names[run_id] = names

    def switches(self, workload: str) -> list[Pause]:
        return [switch for name, switch in self.switch_by_workload.items() if name in ("", workload)]

    def pauses(self) -> list[Pause]:
        return [switch for switch in self.switch_by_workload.values() if switch.paused]

    def pause(self, workload: str) -> tuple[Pause, Any]:
        return self.switch_by_workload.get(workload, Pause(workload=workload)), self._versions.get(("pause", workload))

    def put_pause(self, pause: Pause, version: Any, receipt: Receipt) -> None:
        self._write(("pause", pause.workload), version, [], receipt)
        self.switch_by_workload[pause.workload] = pause

    def heartbeat(self) -> Heartbeat | None:
        return self._heartbeat

    def put_heartbeat(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat

    def tally(self, *counts: object) -> None:
        """Only the console reads these."""

    def _entry(self, run_id: str) -> Entry:
        return Entry(from_document(self.documents[run_id]), self._versions[run_id])

    def _write(self, key: object, version: int | None, stats: Iterable[Stat], receipt: Receipt | None) -> None:
        if self._versions.get(key) != version:
            raise Conflict(f"{key} has changed since it was read")
        self._add(stats, receipt)
        self._versions[key] = next(self._next_version)

    def _add(self, stats: Iterable[Stat], receipt: Receipt | None) -> None:
        """All or nothing: nothing that may be written only once exists."""
        new = {(stat.series, stat.key): stat for stat in stats}.values()
        repeated = any(stat.once and stat.key in self.stat_by_key[stat.series] for stat in new)
        if repeated or (receipt and receipt.id in self.receipt_by_id):
            raise Conflict("a record that may be written only once exists")
        for stat in new:
            if replaced := self.stat_by_key[stat.series].get(stat.key):
                self._oldest_first[stat.series].remove(replaced)
            self.stat_by_key[stat.series][stat.key] = stat
            insort(self._oldest_first[stat.series], stat, key=attrgetter("at"))
        if receipt:
            self.receipt_by_id[receipt.id] = receipt


def direct_batch(settings: Settings, emulator: batch.Batch) -> Batch:
    v1alpha, v1 = (
        _BatchClient(emulator.grpc_handler(), f"google.cloud.batch.{version}.BatchService", batch_v1alpha)
        for version in ("v1alpha", "v1")
    )
    adapter = Batch(settings)
    vars(adapter).update(_v1alpha=v1alpha, _v1=v1, _canceller=v1)
    return adapter


def direct_logs(settings: Settings, emulator: logging.Logging) -> Logs:
    adapter = Logs(settings)
    vars(adapter)["_client"] = _LogClient(emulator.grpc_handler(), "google.logging.v2.LoggingServiceV2", logging_types)
    return adapter


def direct_storage(settings: Settings, emulator: storage.Storage) -> Storage:
    adapter = Storage(settings)
    vars(adapter)["_client"] = _StorageClient(emulator)
    return adapter


def direct_topics(settings: Settings, emulator: pubsub.PubSub) -> Topics:
    adapter = Topics(settings)
    vars(adapter)["_client"] = _publisher(emulator)
    return adapter


def create_topics(settings: Settings, emulator: pubsub.PubSub) -> None:
    """The deployment's topics, each with a subscription of its own name to be pulled."""
    publisher = _publisher(emulator)
    subscriber = _Client(emulator.grpc_handlers()[1], "google.pubsub.v1.Subscriber", pubsub_types)
    for topic in get_args(Topic):
        publisher.send("CreateTopic", pubsub_types.Topic(name=settings.topic(topic)))
        subscription = pubsub_types.Subscription(name=settings.subscription(topic), topic=settings.topic(topic))
        subscriber.send("CreateSubscription", subscription)


def _publisher(emulator: pubsub.PubSub) -> "_Publisher":
    return _Publisher(emulator.grpc_handlers()[0], "google.pubsub.v1.Publisher", pubsub_types)


class _Client:
    """Hands requests to an emulator's gRPC handler, so that its quotas, faults and counts of calls all apply."""

    def __init__(self, handler: grpc.GenericRpcHandler, service: str, types: ModuleType) -> None:
        self._handler: Any = handler
        self._service, self._types = service, types

    def send(self, method: str, request: Any) -> Any:
        """Returns the reply's bytes."""
        served = self._handler.service(SimpleNamespace(method=f"/{self._service}/{method}"))
        if served is None:
            raise exceptions.MethodNotImplemented("Method not found!")
        return served.unary_unary(served.request_deserializer(type(request).serialize(request)), self)

    def abort(self, status: grpc.StatusCode, message: str) -> NoReturn:
        """The handler calls this to fail a call."""
        raise exceptions.from_grpc_status(status, message)

    def _call(self, method: str, fields: Mapping[str, Any], reply: str = "") -> Any:
        answer = self.send(method, getattr(self._types, f"{method}Request")(fields))
        return getattr(self._types, reply or f"{method}Response").deserialize(answer)

    def _pages(self, method: str, fields: Mapping[str, Any]) -> Iterator[Any]:
        """As Google's clients do, it fetches the first page at once, and the others when they are read."""

        def starting_with(page: Any) -> Iterator[Any]:
            yield page
            while page.next_page_token:
                page = self._call(method, {**fields, "page_token": page.next_page_token})
                yield page

        return starting_with(self._call(method, fields))


class _BatchClient(_Client):
    def get_job(self, name: str, **options: object) -> Any:
        return self._call("GetJob", {"name": name}, "Job")

    def create_job(self, request: Mapping[str, Any], **options: object) -> Any:
        return self._call("CreateJob", request, "Job")

    def cancel_job(self, name: str, **options: object) -> None:
        self.send("CancelJob", batch_v1alpha.CancelJobRequest(name=name))

    def list_jobs(self, request: Mapping[str, Any], **options: object) -> Iterator[Any]:
        return chain.from_iterable(page.jobs for page in self._pages("ListJobs", request))

    def list_tasks(self, request: Mapping[str, Any], **options: object) -> Any:
        return SimpleNamespace(pages=self._pages("ListTasks", request))


class _LogClient(_Client):
    def list_log_entries(self, request: Mapping[str, Any], **options: object) -> Any:
        return SimpleNamespace(pages=self._pages("ListLogEntries", request))


class _Publisher(_Client):
    def publish(self, request: Mapping[str, Any], **options: object) -> Any:
        return self._call("Publish", request)


class _StorageClient:
    def __init__(self, emulator: storage.Storage) -> None:
        self._emulator = emulator

    def bucket(self, bucket: str) -> Any:
        return SimpleNamespace(blob=lambda name: _Blob(self._emulator, bucket, name))

    def list_blobs(
        self,
        bucket: str,
        prefix: str,
        start_offset: str | None,
        max_results: int | None = None,
        delimiter: str | None = None,
        **options: object,
    ) -> Iterator[Any]:
        """All in one page."""
        with _storage_call(self._emulator, "ListObjects", bucket):
            size = max_results or len(self._emulator.bucket(bucket).names)
            page = self._emulator.page(bucket, prefix, delimiter or "", start_offset or "", size)
        for item in page.get("items", ()):
            created = datetime.fromisoformat(item["timeCreated"])
            yield SimpleNamespace(name=item["name"], size=int(item["size"]), time_created=created)


class _Blob:
    def __init__(self, emulator: storage.Storage, bucket: str, name: str) -> None:
        self._emulator, self._bucket, self._name = emulator, bucket, name

    def upload_from_string(self, data: bytes, kind: str, if_generation_match: int, **options: object) -> None:
        with _storage_call(self._emulator, "InsertObject", self._bucket):
            self._emulator.write(self._bucket, self._name, data, str(if_generation_match))

    def download_as_bytes(self, **options: object) -> bytes:
        with _storage_call(self._emulator, "GetObject", self._bucket):
            return self._emulator.read(self._bucket, self._name).data


@contextmanager
def _storage_call(emulator: storage.Storage, method: str, bucket: str) -> Iterator[None]:
    with emulator.faults.guard(method, bucket):
        emulator.check_access(bucket)
        yield
