"""Our Pub/Sub emulator on a clock that the test moves, and without the network."""

import threading
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from google.cloud import pubsub_v1
from werkzeug import Request, Response

from rebatch.cloud.loopback import serve_http
from rebatch.emulators.pubsub import PubSub
from tests.emulators.serving import NOW, Clock, serving

TOPIC = "projects/p/topics/events"
SUBSCRIPTION = "projects/p/subscriptions/events"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def emulator(clock, monkeypatch):
    with closing(PubSub(clock)) as emulator, serving(*emulator.grpc_handlers()) as host:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", host)
        pubsub_v1.PublisherClient().create_topic(name=TOPIC)
        yield emulator


def subscribe(**settings):
    subscriber = pubsub_v1.SubscriberClient()
    subscriber.create_subscription({"name": SUBSCRIPTION, "topic": TOPIC, **settings})
    return lambda: len(subscriber.pull(subscription=SUBSCRIPTION, max_messages=10).received_messages)


def test_drain_takes_push_bodies_once_in_order_of_rising_time(emulator):
    subscribe()
    emulator.publish(TOPIC, b"hi", {})
    emulator.publish(TOPIC, b"", {"run": "r"})
    assert emulator.backlog(SUBSCRIPTION) == 2
    first, second = (body["message"] for body in emulator.drain(SUBSCRIPTION))
    assert (first["data"], second["attributes"]) == ("aGk=", {"run": "r"})
    assert "attributes" not in first and "data" not in second
    earlier, later = (datetime.fromisoformat(each["publishTime"]).timestamp() for each in (first, second))
    assert NOW == earlier < later
    assert (emulator.drain(SUBSCRIPTION), emulator.backlog(SUBSCRIPTION)) == ([], 0)


def test_redelivery_waits_for_the_deadline_and_a_growing_backoff(emulator, clock):
    backoff = {"minimum_backoff": timedelta(seconds=5), "maximum_backoff": timedelta(seconds=15)}
    pull = subscribe(ack_deadline_seconds=20, retry_policy=backoff)
    emulator.publish(TOPIC, b"hi", {})
    assert pull() == 1
    for wait in (5, 10, 15, 15):
        clock.now += 20 + wait - 1
        assert pull() == 0
        clock.now += 1
        assert pull() == 1


def test_pushes_run_side_by_side(emulator):
    together = threading.Barrier(4, timeout=30)

    @Request.application
    def app(request):
        together.wait()
        return Response(status=204)

    server = serve_http(app)
    subscribe(push_config={"push_endpoint": f"http://{server.host}"})
    for _ in range(3):
        emulator.publish(TOPIC, b"hi", {})
    together.wait()
    emulator.close()
    server.stop()
    assert emulator.backlog(SUBSCRIPTION) == 0
