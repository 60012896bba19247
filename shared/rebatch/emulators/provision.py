"""Makes in the emulators what Terraform makes in a project: the topics, their subscriptions and the bucket."""

from collections.abc import Mapping
from typing import get_args

from google.pubsub_v1.services.publisher import PublisherClient
from google.pubsub_v1.services.subscriber import SubscriberClient

from rebatch.cloud.calls import grpc_client
from rebatch.cloud.settings import Settings, Topic
from rebatch.emulators.storage import Storage

DELIVERY_ATTEMPTS = 20


def provision(settings: Settings, storage: Storage, push_to: Mapping[Topic, str]) -> None:
    """Every topic gets a subscription of its own name: pushed to its URL if it has one, else to be pulled."""
    storage.create_bucket(settings.bucket)
    publisher = grpc_client(PublisherClient, "Pub/Sub", settings)
    subscriber = grpc_client(SubscriberClient, "Pub/Sub", settings)
    with publisher, subscriber:
        for topic in get_args(Topic):
            publisher.create_topic(name=settings.topic(topic))
        for topic in get_args(Topic):
            subscription: dict[str, object] = {"name": settings.subscription(topic), "topic": settings.topic(topic)}
            if topic in push_to:
                dead_letters = settings.topic("dead-letters")
                subscription |= {
                    "push_config": {"push_endpoint": push_to[topic]},
                    "ack_deadline_seconds": 60,
                    "dead_letter_policy": {
                        "dead_letter_topic": dead_letters,
                        "max_delivery_attempts": DELIVERY_ATTEMPTS,
                    },
                }
            subscriber.create_subscription(subscription)
