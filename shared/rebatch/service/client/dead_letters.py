"""Messages that a function refused so often that Pub/Sub set them aside."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import NamedTuple

from rebatch.cloud.calls import batches
from rebatch.cloud.errors import CloudError
from rebatch.cloud.settings import Topic
from rebatch.cloud.subscriptions import LEASE_S, Leased, Subscriptions
from rebatch.cloud.topics import MESSAGES_PER_CALL
from rebatch.core.protocol.commands import sent_again
from rebatch.core.protocol.hints import Message, publish_time
from rebatch.service.deployment import Deployment

PUSHED: dict[Topic, str] = {"events": "on_event", "resubmit": "resubmit", "commands": "on_command"}
"""The topics that are pushed, and the function that each goes to."""

_SOURCE = "CloudPubSubDeadLetterSource"
_SPARE_S = 60


class DeadLetter(NamedTuple):
    message: Message
    """As it was first published, but with the id that it has as a dead letter."""
    topic: Topic | None
    """Where it came from, or None if it was not from this deployment."""


class DeadLetters:
    """The dead letters that are on lease to this process, oldest first."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._subscriptions = Subscriptions(deployment.settings)
        self._leases: dict[str, Leased] = {}
        self._leased_at = deployment.clock()

    def __iter__(self) -> Iterator[DeadLetter]:
        letters = (self._letter(leased.message) for leased in self._leases.values())
        return iter(sorted(letters, key=lambda letter: letter.message.published_at or 0))

    def lease(self, limit: int) -> None:
        while len(self._leases) < limit:
            before = len(self._leases)
            leased = self._subscriptions.lease("dead-letters", limit - before)
            self._leases |= {each.message.id: each for each in leased}
            if len(self._leases) == before:
                return

    def resend(self, letters: Sequence[DeadLetter]) -> None:
        """Each goes to the topic that it came from, and is acknowledged only then, so none can be lost.

        Commands go one by one, oldest first: one that arrives after a later one is refused as stale.
        """
        for topic in PUSHED:
            messages = [letter.message for letter in letters if letter.topic == topic]
            for some in batches(messages, 1 if topic == "commands" else MESSAGES_PER_CALL):
                self._move(topic, some)

    def release(self) -> None:
        with suppress(CloudError):  # they come back anyway, when the lease ends
            self._subscriptions.set_deadline("dead-letters", [leased.ack_id for leased in self._leases.values()], 0)

    def _move(self, topic: Topic, messages: Sequence[Message]) -> None:
        if self._deployment.clock() - self._leased_at > LEASE_S - _SPARE_S:  # it could be sent, and yet stay
            raise CloudError("Pub/Sub has taken the dead letters back after so long: run the command again")
        self._deployment.topics.publish(topic, list(map(sent_again, messages)) if topic == "commands" else messages)
        self._subscriptions.acknowledge("dead-letters", [self._leases[message.id].ack_id for message in messages])
        for message in messages:
            del self._leases[message.id]

    def _letter(self, dead: Message) -> DeadLetter:
        source = dead.attributes.get(f"{_SOURCE}Subscription", "").rpartition("/")[2]
        topic = next((each for each in PUSHED if source == f"{self._deployment.settings.name}-{each}"), None)
        published_at = None
        with suppress(ValueError):
            published_at = publish_time(datetime.fromisoformat(dead.attributes.get(f"{_SOURCE}TopicPublishTime", "")))
        attributes = {key: value for key, value in dead.attributes.items() if not key.startswith(_SOURCE)}
        return DeadLetter(Message(data=dead.data, attributes=attributes, id=dead.id, published_at=published_at), topic)


@contextmanager
def dead_letters(deployment: Deployment, limit: int) -> Iterator[DeadLetters]:
    """Pub/Sub cannot show a message without leasing it. Those that were not resent are given back at the end."""
    letters = DeadLetters(deployment)
    try:
        letters.lease(limit)
        yield letters
    finally:
        letters.release()
