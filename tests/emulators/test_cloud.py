"""The five emulators together."""

import socket
import sys
import threading

import grpc
import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import batch_v1, firestore, pubsub_v1, storage

from rebatch.emulators.cloud import LocalCloud

TOPIC = "projects/p/topics/events"
SUBSCRIPTION = "projects/p/subscriptions/events"


def submit_and_cancel(cloud):
    job = {
        "task_groups": [{"task_spec": {"runnables": [{"script": {"text": "sleep 60"}}]}}],
        "notifications": [{"pubsub_topic": TOPIC, "message": {"type_": "JOB_STATE_CHANGED"}}],
    }
    with grpc.insecure_channel(cloud.env["BATCH_EMULATOR_HOST"]) as channel:
        transport = batch_v1.BatchServiceClient.get_transport_class("grpc")(channel=channel)
        client = batch_v1.BatchServiceClient(transport=transport)
        created = client.create_job({"parent": "projects/p/locations/us-central1", "job_id": "j", "job": job})
        client.cancel_job(name=created.name)
    return created.uid


@pytest.fixture
def cloud(monkeypatch):
    with LocalCloud() as cloud:
        for name, value in cloud.env.items():
            monkeypatch.setenv(name, value)
        yield cloud


def test_the_variables_lead_clients_to_the_emulators(cloud):
    firestore.Client("p").document("runs/a").set({})
    storage.Client("p", AnonymousCredentials()).create_bucket("results")
    assert (cloud.firestore.writes["runs"], cloud.storage.faults.calls["CreateBucket"]) == (1, 1)


def test_batch_notifies_pubsub(cloud):
    pubsub_v1.PublisherClient().create_topic(name=TOPIC)
    pubsub_v1.SubscriberClient().create_subscription(name=SUBSCRIPTION, topic=TOPIC)
    uid = submit_and_cancel(cloud)
    assert {body["message"]["attributes"]["JobUID"] for body in cloud.pubsub.drain(SUBSCRIPTION)} == {uid}


def test_batch_can_notify_elsewhere(cloud):
    notified = set()
    cloud.publish = lambda topic, data, attributes: notified.add((topic, attributes["JobUID"]))
    uid = submit_and_cancel(cloud)
    assert notified == {(TOPIC, uid)}


def test_a_real_task_can_write_to_storage():
    script = f"""#!{sys.executable}
import os, urllib.request
url = os.environ["STORAGE_EMULATOR_HOST"] + "/upload/storage/v1/b/results/o?uploadType=media&name=out"
urllib.request.urlopen(url, os.environ["GREETING"].encode())
"""
    ended = threading.Event()
    job = batch_v1.Job(
        task_groups=[{"task_spec": {"runnables": [{"script": {"text": script}}]}}],
        notifications=[
            {"pubsub_topic": TOPIC, "message": {"type_": "JOB_STATE_CHANGED", "new_job_state": "SUCCEEDED"}}
        ],
    )
    with LocalCloud(execute=True, task_env={"GREETING": "hello"}) as cloud:
        cloud.publish = lambda *message: ended.set()
        cloud.storage.create_bucket("results")
        cloud.batch.create("projects/p/locations/us-central1", "j", job)
        assert ended.wait(30)
        assert cloud.storage.read("results", "out").data == b"hello"


def test_every_port_is_on_loopback_and_is_closed_afterwards():
    with LocalCloud() as cloud:
        addresses = {tuple(value.removeprefix("http://").rstrip("/").split(":")) for value in cloud.env.values()}
    for host, port in addresses:
        assert host == "127.0.0.1"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((host, int(port)))
