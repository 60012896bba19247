"""The baseline for a burst: the calls that `on_event` and `resubmit` make for one failure, with nothing decided.

It uses Google's clients directly. It encodes what any handler must (the push body, the spec as JSON and back, a
Firestore document), but reads nothing from the replies: its document is a copy of one that production wrote.
"""

import json
import os
import uuid
from functools import cache
from typing import Any

from google.auth.credentials import AnonymousCredentials
from google.cloud import batch_v1, firestore_v1
from google.cloud.storage import Client
from google.pubsub_v1.services.publisher import PublisherClient

from rebatch.cloud.calls import SHORT_RETRY, grpc_client
from rebatch.cloud.settings import Settings
from rebatch.core.decide.breaker import TRIALS
from rebatch.service.deployment import Deployment

NOTE_TOPICS = ("stockouts", "retries", "no-logic", "trials", "sizes")


class Clients:
    def __init__(self, settings: Settings) -> None:
        self.batch = grpc_client(batch_v1.BatchServiceClient, "Batch", settings)
        self.publisher = grpc_client(PublisherClient, "Pub/Sub", settings)
        self.db: Any = firestore_v1.Client(settings.project, AnonymousCredentials(), settings.name)
        self.bucket = Client(settings.project, AnonymousCredentials()).bucket(settings.bucket)


def on_event(body: bytes, document: dict[str, Any], deployment: Deployment) -> None:
    clients, attributes = _clients(), json.loads(body)["message"]["attributes"]
    name, uid = attributes["JobName"], attributes["JobUID"]
    batch, db, run = clients.batch, clients.db, clients.db.document("runs", uid)

    run.get(**SHORT_RETRY)
    batch.get_job(name=name, **SHORT_RETRY)
    list(batch.list_tasks(parent=f"{name}/taskGroups/group0", **SHORT_RETRY))
    job = batch.get_job(name=name, **SHORT_RETRY)
    list(db.get_all([db.document("pauses", "all"), db.document("pauses", "workload")], **SHORT_RETRY))
    for topic in NOTE_TOPICS:
        query = db.collection("notes").where(filter=firestore_v1.FieldFilter("topic", "==", topic))
        query.order_by("at", direction="DESCENDING").limit(TRIALS).get(**SHORT_RETRY)

    spec = batch_v1.Job.to_json(_resubmittable(job), indent=None, always_print_fields_with_no_presence=False)
    clients.bucket.blob(f"specs/{uid}.json").upload_from_string(spec, if_generation_match=0, **SHORT_RETRY)
    commit = db.batch()
    commit.create(run, document)
    commit.set(db.document("notes", uid), {"topic": "no-logic", "at": 0, "value": 0})
    commit.commit(**SHORT_RETRY)
    db.document("tallies", "no-logic").set({"counts": {"failures": firestore_v1.Increment(1)}}, merge=True)
    hint = {"data": uid.encode(), "attributes": {"run": uid}}
    clients.publisher.publish({"topic": deployment.settings.topic("resubmit"), "messages": [hint]}, **SHORT_RETRY)


def resubmit(body: bytes, parent: str, deployment: Deployment) -> None:
    clients, uid = _clients(), json.loads(body)["message"]["attributes"]["run"]
    db, run = clients.db, clients.db.document("runs", uid)

    found = run.get(**SHORT_RETRY)
    document = found.to_dict()
    job = batch_v1.Job.from_json(clients.bucket.blob(f"specs/{uid}.json").download_as_bytes(**SHORT_RETRY))
    claimed = run.update(document, db.write_option(last_update_time=found.update_time), **SHORT_RETRY)
    clients.batch.create_job({"parent": parent, "job_id": f"{uid}-r2", "job": job, "request_id": str(uuid.uuid4())})
    run.update(document, db.write_option(last_update_time=claimed.update_time), **SHORT_RETRY)


def _resubmittable(job: batch_v1.Job) -> batch_v1.Job:
    """Without the fields that Batch refuses."""
    message = batch_v1.Job.pb(job)
    message.ClearField("status")
    message.allocation_policy.ClearField("labels")
    return job


@cache
def _clients() -> Clients:
    return Clients(Settings.from_env(os.environ))
