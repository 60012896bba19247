"""The deployment's Pub/Sub topics."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rebatch.cloud.calls import SHORT_RETRY, batches, calling, grpc_client
from rebatch.cloud.settings import Settings, Topic
from rebatch.core.protocol.hints import Message

MESSAGES_PER_CALL = 500


class Topics:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def _client(self) -> Any:
        from google.pubsub_v1.services.publisher import PublisherClient  # slow to import, and `resubmit` needs none

        return grpc_client(PublisherClient, "Pub/Sub", self._settings)

    def publish(self, topic: Topic, messages: Sequence[Message]) -> list[str]:
        """Returns the messages' ids once Pub/Sub has them: a function may do nothing after it has answered."""
        ids: list[str] = []
        with calling("Pub/Sub"):
            for some in batches(messages, MESSAGES_PER_CALL):
                part = [{"data": message.data, "attributes": message.attributes} for message in some]
                reply = self._client.publish({"topic": self._settings.topic(topic), "messages": part}, **SHORT_RETRY)
                ids += reply.message_ids
        return ids
