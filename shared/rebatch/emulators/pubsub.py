"""Pub/Sub over gRPC: topics, subscriptions, publishing, pull, push, redelivery and dead letters.

Gaps: no streaming pull, ordering keys, filters, schemas, snapshots, listings, updates, IAM or retention; a push carries
no OIDC token, and a failed one does not slow the rest of its subscription. Pull never waits for a message.
"""

import threading
import time
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import grpc
from google.api_core.exceptions import AlreadyExists, InvalidArgument, NotFound
from google.protobuf.empty_pb2 import Empty
from google.pubsub_v1 import types

from rebatch.emulators.pubsub_queue import Message, Pusher, Subscription, push_body
from rebatch.emulators.wire import Faults, Method, RisingClock, grpc_handler

MAX_ATTRIBUTES = 100
MAX_KEY_BYTES = 256
MAX_VALUE_BYTES = 1024


class PubSub:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.faults = Faults()
        self._clock = clock
        self._now = RisingClock(clock)
        self._ids = count(1)
        self._topics: dict[str, Any] = {}
        self._subscriptions: dict[str, Subscription] = {}
        self._pushers: list[Pusher] = []
        self._lock = threading.RLock()

    def publish(self, topic: str, data: bytes, attributes: Mapping[str, str]) -> str:
        """Publish from this process, and return the message's id."""
        return self._fan_out(topic, [types.PubsubMessage.pb()(data=data, attributes=attributes)])[0]

    def drain(self, subscription: str) -> list[dict[str, Any]]:
        """Take and acknowledge the messages that are due, as the bodies that a push would carry."""
        with self._lock:
            queue = self._subscription(subscription)
            deliveries = queue.lease()
            for delivery in deliveries:
                queue.acknowledge(delivery.ack_id)
        return [push_body(subscription, delivery) for delivery in deliveries]

    def backlog(self, subscription: str) -> int:
        """How many messages are not yet acknowledged."""
        return self._subscription(subscription).backlog()

    def close(self) -> None:
        with self._lock:
            for subscription in self._subscriptions.values():
                subscription.close()
        for pusher in self._pushers:
            pusher.join()

    def grpc_handlers(self) -> list[grpc.GenericRpcHandler]:
        publisher: dict[str, Method] = {
            "CreateTopic": (types.Topic.pb(), self._create_topic),
            "GetTopic": (types.GetTopicRequest.pb(), lambda request: self._topic(request.topic)),
            "DeleteTopic": (types.DeleteTopicRequest.pb(), self._delete_topic),
            "Publish": (types.PublishRequest.pb(), self._publish),
        }
        subscriber: dict[str, Method] = {
            "CreateSubscription": (types.Subscription.pb(), self._create_subscription),
            "GetSubscription": (
                types.GetSubscriptionRequest.pb(),
                lambda get: self._subscription(get.subscription).config,
            ),
            "DeleteSubscription": (types.DeleteSubscriptionRequest.pb(), self._delete_subscription),
            "Pull": (types.PullRequest.pb(), self._pull),
            "Acknowledge": (types.AcknowledgeRequest.pb(), self._acknowledge),
            "ModifyAckDeadline": (types.ModifyAckDeadlineRequest.pb(), self._modify_deadline),
        }
        return [
            grpc_handler("google.pubsub.v1.Publisher", publisher, self.faults),
            grpc_handler("google.pubsub.v1.Subscriber", subscriber, self.faults),
        ]

    def _topic(self, name: str) -> Any:
        if (topic := self._topics.get(name)) is None:
            raise NotFound(f"Resource not found (resource={name}).")
        return topic

    def _subscription(self, name: str) -> Subscription:
        if (subscription := self._subscriptions.get(name)) is None:
            raise NotFound(f"Resource not found (resource={name}).")
        return subscription

    def _attached(self, topic: str) -> list[Subscription]:
        self._topic(topic)
        return [each for each in self._subscriptions.values() if each.config.topic == topic]

    def _create_topic(self, topic: Any) -> Any:
        with self._lock:
            if topic.name in self._topics:
                raise AlreadyExists(f"Resource already exists in the project (resource={topic.name}).")
            self._topics[topic.name] = topic
        return topic

    def _delete_topic(self, request: Any) -> Empty:
        with self._lock:
            for subscription in self._attached(request.topic):
                subscription.config.topic = "_deleted-topic_"
            del self._topics[request.topic]
        return Empty()

    def _publish(self, request: Any) -> Any:
        return types.PublishResponse.pb()(message_ids=self._fan_out(request.topic, list(request.messages)))

    def _fan_out(self, topic: str, messages: list[Message]) -> list[str]:
        for message in messages:
            _check_message(message)
        with self._lock:
            subscriptions = self._attached(topic)
            for message in messages:
                message.message_id = str(next(self._ids))
                message.publish_time.CopyFrom(self._now())
                for subscription in subscriptions:
                    subscription.add(message)
        return [message.message_id for message in messages]

    def _create_subscription(self, config: Any) -> Any:
        with self._lock:
            if config.name in self._subscriptions:
                raise AlreadyExists(f"Resource already exists in the project (resource={config.name}).")
            self._topic(config.topic)
            if config.HasField("dead_letter_policy"):
                self._topic(config.dead_letter_policy.dead_letter_topic)
            subscription = Subscription(config, self._clock, self.publish, self._lock)
            self._subscriptions[config.name] = subscription
            if config.push_config.push_endpoint:
                self._pushers.append(Pusher(subscription))
        return config

    def _delete_subscription(self, request: Any) -> Empty:
        with self._lock:
            self._subscription(request.subscription).close()
            del self._subscriptions[request.subscription]
        return Empty()

    def _pull(self, request: Any) -> Any:
        if request.max_messages <= 0:
            raise InvalidArgument("max_messages must be positive.")
        deliveries = self._subscription(request.subscription).lease(request.max_messages)
        return types.PullResponse.pb()(received_messages=deliveries)

    def _acknowledge(self, request: Any) -> Empty:
        subscription = self._subscription(request.subscription)
        for ack_id in request.ack_ids:
            subscription.acknowledge(ack_id)
        return Empty()

    def _modify_deadline(self, request: Any) -> Empty:
        subscription = self._subscription(request.subscription)
        for ack_id in request.ack_ids:
            subscription.set_deadline(ack_id, request.ack_deadline_seconds)
        return Empty()


def _check_message(message: Message) -> None:
    if not message.data and not message.attributes:
        raise InvalidArgument("A message must contain either non-empty data, or at least one attribute.")
    if len(message.attributes) > MAX_ATTRIBUTES:
        raise InvalidArgument(f"A message may have at most {MAX_ATTRIBUTES} attributes.")
    for key, value in message.attributes.items():
        if len(key.encode()) > MAX_KEY_BYTES or len(value.encode()) > MAX_VALUE_BYTES:
            raise InvalidArgument(f"The attribute {key[:MAX_KEY_BYTES]!r} is too large.")
