"""What our Pub/Sub emulator and Google's must both do, seen through the official clients."""

import time
from base64 import b64decode
from contextlib import closing, contextmanager
from queue import Queue
from uuid import uuid4

import pytest
from google.api_core.exceptions import AlreadyExists, InvalidArgument, NotFound
from google.cloud import pubsub_v1
from werkzeug import Request, Response

from rebatch.cloud.loopback import serve_http
from rebatch.emulators.pubsub import PubSub
from tests.emulators.serving import serving
from tests.google_emulators import google_pubsub

PATIENCE_SECONDS = 60

pytestmark = [
    pytest.mark.xdist_group("pubsub"),
    # Without that flag Google's emulator holds an empty pull open.
    pytest.mark.filterwarnings("ignore:The return_immediately flag"),
]


class Project:
    def __init__(self):
        self.publisher = pubsub_v1.PublisherClient()
        self.subscriber = pubsub_v1.SubscriberClient()

    def topic(self):
        return self.publisher.create_topic(name=f"projects/p/topics/t{uuid4().hex}").name

    def subscribe(self, topic, **settings):
        name = f"projects/p/subscriptions/s{uuid4().hex}"
        return self.subscriber.create_subscription({"name": name, "topic": topic, **settings}).name

    def publish(self, topic, data=b"hello", **attributes):
        return self.publisher.publish(topic, data, **attributes).result()

    def poll(self, subscription, limit=10):
        request = {"subscription": subscription, "max_messages": limit, "return_immediately": True}
        return list(self.subscriber.pull(request).received_messages)

    def receive(self, subscription):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (received := self.poll(subscription, 1)):
            assert time.monotonic() < deadline, "no message came"
            time.sleep(0.05)
        return received[0]

    def nack(self, subscription, received):
        self.subscriber.modify_ack_deadline(
            subscription=subscription, ack_ids=[received.ack_id], ack_deadline_seconds=0
        )


@contextmanager
def ours():
    with closing(PubSub()) as emulator, serving(*emulator.grpc_handlers()) as host:
        yield host


@pytest.fixture(scope="module", params=[ours, google_pubsub], ids=["ours", "google"])
def project(request):
    with request.param() as host, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUBSUB_EMULATOR_HOST", host)
        yield Project()


@pytest.fixture
def topic(project):
    return project.topic()


@contextmanager
def endpoint(*statuses):
    """Answers pushes with these statuses and then with 204. Gives the push settings and the bodies received."""
    bodies, answers = Queue(), iter(statuses)

    @Request.application
    def app(request):
        bodies.put(request.get_json() | {"path": request.path})
        return Response(status=next(answers, 204))

    server = serve_http(app)
    try:
        yield {"push_endpoint": f"http://{server.host}/on_event"}, lambda: bodies.get(timeout=PATIENCE_SECONDS)
    finally:
        server.stop()


def test_the_life_of_a_topic(project, topic):
    assert project.publisher.get_topic(topic=topic).name == topic
    with pytest.raises(AlreadyExists):
        project.publisher.create_topic(name=topic)
    project.publisher.delete_topic(topic=topic)
    for call in (lambda name: project.publisher.get_topic(topic=name), project.publish, project.subscribe):
        with pytest.raises(NotFound):
            call(topic)


def test_the_life_of_a_subscription(project, topic):
    name = project.subscribe(topic)
    found = project.subscriber.get_subscription(subscription=name)
    assert (found.topic, found.ack_deadline_seconds) == (topic, 10)
    with pytest.raises(AlreadyExists):
        project.subscribe(topic, name=name)
    project.subscriber.delete_subscription(subscription=name)
    with pytest.raises(NotFound):
        project.poll(name)


def test_each_subscription_gets_what_is_published_after_it(project, topic):
    project.publish(topic, b"early")
    subscriptions = [project.subscribe(topic), project.subscribe(topic)]
    message_id = project.publish(topic, b"late", run="r")
    for subscription in subscriptions:
        message = project.receive(subscription).message
        assert (message.message_id, message.data, dict(message.attributes)) == (message_id, b"late", {"run": "r"})
        assert project.poll(subscription) == []


def test_an_empty_message_is_refused(project, topic):
    with pytest.raises(InvalidArgument):
        project.publish(topic, b"")


def test_a_message_comes_back_until_it_is_acknowledged(project, topic):
    subscription = project.subscribe(topic)
    message_id = project.publish(topic)
    project.nack(subscription, project.receive(subscription))
    again = project.receive(subscription)
    assert again.message.message_id == message_id
    project.subscriber.acknowledge(subscription=subscription, ack_ids=[again.ack_id])
    project.nack(subscription, again)
    assert project.poll(subscription) == []


def test_a_push_is_repeated_until_it_is_accepted(project, topic):
    with endpoint(400) as (push, next_body):
        subscription = project.subscribe(topic, push_config=push)
        message_id = project.publish(topic, b"\xff", run="r")
        for body in (next_body(), next_body()):
            message = body["message"]
            assert (body["path"], body["subscription"]) == ("/on_event", subscription)
            assert (message["messageId"], message["attributes"]) == (message_id, {"run": "r"})
            assert b64decode(message["data"]) == b"\xff"
            assert message["publishTime"].endswith("Z")
        project.subscriber.delete_subscription(subscription=subscription)


def test_a_message_that_keeps_failing_becomes_a_dead_letter(project, topic):
    dead_topic = project.topic()
    dead_letters = project.subscribe(dead_topic)
    policy = {"dead_letter_topic": dead_topic, "max_delivery_attempts": 5}
    subscription = project.subscribe(topic, dead_letter_policy=policy)
    project.publish(topic, run="r")
    for attempt in range(1, 6):
        received = project.receive(subscription)
        assert received.delivery_attempt == attempt
        project.nack(subscription, received)
    assert project.poll(subscription) == []
    letter = project.receive(dead_letters).message
    assert (letter.data, letter.attributes["run"]) == (b"hello", "r")
    assert letter.attributes["CloudPubSubDeadLetterSourceDeliveryCount"] == "5"
    assert letter.attributes["CloudPubSubDeadLetterSourceSubscription"] == subscription.rpartition("/")[2]
    assert letter.attributes["CloudPubSubDeadLetterSourceSubscriptionProject"] == "p"
