"""The deployment's Pub/Sub subscriptions: how they are set up, and the messages that wait in one that is pulled."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from google.api_core import exceptions
from google.pubsub_v1.services.publisher import PublisherClient
from google.pubsub_v1.services.subscriber import SubscriberClient

from rebatch.cloud.calls import SHORT_RETRY, batches, calling, grpc_client
from rebatch.cloud.settings import Settings, Topic
from rebatch.cloud.topics import MESSAGES_PER_CALL
from rebatch.core.protocol.hints import Message

LEASE_S = 600  # the longest that Pub/Sub grants
PULL_WAIT_S = 5


class Subscription(NamedTuple):
    topic: str
    push_endpoint: str
    dead_letter_topic: str
    expires: bool


class Leased(NamedTuple):
    ack_id: str
    message: Message


class Subscriptions:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def _client(self) -> SubscriberClient:
        return grpc_client(SubscriberClient, "Pub/Sub", self._settings)

    @cached_property
    def _publisher(self) -> PublisherClient:
        return grpc_client(PublisherClient, "Pub/Sub", self._settings)

    def topic_exists(self, topic: Topic) -> bool:
        with calling("Pub/Sub"), suppress(exceptions.NotFound):
            self._publisher.get_topic(topic=self._settings.topic(topic), **SHORT_RETRY)
            return True
        return False

    def get(self, topic: Topic) -> Subscription | None:
        with calling("Pub/Sub"), suppress(exceptions.NotFound):
            found = self._client.get_subscription(subscription=self._settings.subscription(topic), **SHORT_RETRY)
            return Subscription(
                topic=found.topic,
                push_endpoint=found.push_config.push_endpoint,
                dead_letter_topic=found.dead_letter_policy.dead_letter_topic,
                expires=bool(found.expiration_policy.ttl),
            )
        return None

    def lease(self, topic: Topic, limit: int) -> list[Leased]:
        """Some of the waiting messages, which nobody else is given for LEASE_S. With none, Pub/Sub may never answer."""
        request = {"subscription": self._settings.subscription(topic), "max_messages": min(limit, MESSAGES_PER_CALL)}
        leased = []
        with calling("Pub/Sub"), suppress(exceptions.DeadlineExceeded):
            for each in self._client.pull(request, retry=SHORT_RETRY["retry"], timeout=PULL_WAIT_S).received_messages:
                sent = each.message
                message = Message(data=sent.data, attributes=dict(sent.attributes), id=sent.message_id)
                leased.append(Leased(each.ack_id, message))
        self.set_deadline(topic, [each.ack_id for each in leased], LEASE_S)
        return leased

    def set_deadline(self, topic: Topic, ack_ids: Sequence[str], seconds: int) -> None:
        """Makes the leases end so many seconds from now. With 0 the messages are given back."""
        request = {"subscription": self._settings.subscription(topic), "ack_deadline_seconds": seconds}
        with calling("Pub/Sub"):
            for some in batches(ack_ids, MESSAGES_PER_CALL):
                self._client.modify_ack_deadline(request | {"ack_ids": some}, **SHORT_RETRY)

    def acknowledge(self, topic: Topic, ack_ids: Sequence[str]) -> None:
        subscription = self._settings.subscription(topic)
        with calling("Pub/Sub"):
            for some in batches(ack_ids, MESSAGES_PER_CALL):
                self._client.acknowledge({"subscription": subscription, "ack_ids": some}, **SHORT_RETRY)
