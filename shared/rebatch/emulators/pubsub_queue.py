"""One subscription's messages: which are due, on lease or have failed too often, and the workers that push them."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from typing import Any, TypeAlias

from google.api_core.exceptions import GoogleAPICallError
from google.protobuf.json_format import MessageToDict
from google.pubsub_v1 import types

from rebatch.emulators.wire import Publish, request_status

Message: TypeAlias = Any
Delivery: TypeAlias = Any

POLL_SECONDS = 0.05  # The clock may be a test's, which moves without telling anyone.
PUSH_BACKOFF_SECONDS = 0.1, 60.0
POLICY_BACKOFF_SECONDS = 10.0, 600.0
WORKERS = 8
ACKNOWLEDGING_STATUSES = {102, 200, 201, 202, 204}
GRACE_SECONDS = 1.0


@dataclass
class _Pending:
    message: Message
    attempts: int = 0
    leased: bool = False
    timer: int = 0


class Subscription:
    """Each unacknowledged message has one live timer: for the end of its lease, or else for its next delivery.

    The lock is the whole emulator's, because a dead letter is published while it is held.
    """

    def __init__(self, config: Any, clock: Callable[[], float], publish: Publish, lock: threading.RLock) -> None:
        config.ack_deadline_seconds = config.ack_deadline_seconds or 10
        self.config = config
        self._clock = clock
        self._publish = publish
        self._changed = threading.Condition(lock)
        self._pending: dict[str, _Pending] = {}
        self._timers: list[tuple[float, int, str]] = []
        self._timer_ids = count()
        self._closed = False

    def add(self, message: Message) -> None:
        with self._changed:
            pending = self._pending[message.message_id] = _Pending(message)
            self._set_timer(pending, self._clock())
            self._changed.notify()

    def backlog(self) -> int:
        return len(self._pending)

    def lease(self, limit: int | None = None) -> list[Delivery]:
        deliveries: list[Delivery] = []
        with self._changed:
            now = self._clock()
            while self._timers and self._timers[0][0] <= now and len(deliveries) != limit:
                due, timer, message_id = heappop(self._timers)
                pending = self._pending.get(message_id)
                if pending is None or pending.timer != timer:
                    continue
                if pending.leased:
                    self._failed(pending, due)
                else:
                    deliveries.append(self._deliver(pending, now))
        return deliveries

    def wait(self) -> Delivery | None:
        """Lease the next message when it is due, or give None once the subscription is closed."""
        with self._changed:
            while not self._closed:
                if deliveries := self.lease(1):
                    return deliveries[0]
                self._changed.wait(POLL_SECONDS if self._pending else None)
        return None

    def acknowledge(self, ack_id: str) -> None:
        with self._changed:
            self._pending.pop(ack_id.partition(":")[0], None)
            if not self._pending:
                self._timers.clear()

    def set_deadline(self, ack_id: str, seconds: float) -> None:
        """A deadline of 0 is a nack. An earlier delivery's id changes nothing."""
        message_id, _, attempt = ack_id.partition(":")
        with self._changed:
            pending = self._pending.get(message_id)
            if pending is None or not pending.leased or attempt != str(pending.attempts):
                return
            if seconds:
                self._set_timer(pending, self._clock() + seconds)
            else:
                self._failed(pending, self._clock())

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _set_timer(self, pending: _Pending, due: float) -> None:
        pending.timer = next(self._timer_ids)
        heappush(self._timers, (due, pending.timer, pending.message.message_id))

    def _deliver(self, pending: _Pending, now: float) -> Delivery:
        pending.attempts += 1
        pending.leased = True
        self._set_timer(pending, now + self.config.ack_deadline_seconds)
        return types.ReceivedMessage.pb()(
            ack_id=f"{pending.message.message_id}:{pending.attempts}",
            message=pending.message,
            delivery_attempt=pending.attempts if self.config.HasField("dead_letter_policy") else 0,
        )

    def _failed(self, pending: _Pending, when: float) -> None:
        pending.leased = False
        if self._forward_if_spent(pending):
            del self._pending[pending.message.message_id]
        else:
            self._set_timer(pending, when + self._backoff(pending.attempts))

    def _backoff(self, attempts: int) -> float:
        if self.config.HasField("retry_policy"):
            policy = self.config.retry_policy
            least, most = (
                getattr(policy, name).ToMilliseconds() / 1000 if policy.HasField(name) else default
                for name, default in zip(("minimum_backoff", "maximum_backoff"), POLICY_BACKOFF_SECONDS, strict=True)
            )
        else:
            least, most = PUSH_BACKOFF_SECONDS if self.config.push_config.push_endpoint else (0, 0)
        return min(most, least * 2.0 ** min(attempts - 1, 30))

    def _forward_if_spent(self, pending: _Pending) -> bool:
        """A message that the dead-letter topic does not take stays here, as it does at Google."""
        policy, message = self.config.dead_letter_policy, pending.message
        if not policy.dead_letter_topic or pending.attempts < (policy.max_delivery_attempts or 5):
            return False
        _, project, _, subscription = self.config.name.split("/")
        source = {
            "CloudPubSubDeadLetterSourceDeliveryCount": str(pending.attempts),
            "CloudPubSubDeadLetterSourceSubscription": subscription,
            "CloudPubSubDeadLetterSourceSubscriptionProject": project,
            "CloudPubSubDeadLetterSourceTopicPublishTime": message.publish_time.ToJsonString(),
        }
        try:
            self._publish(policy.dead_letter_topic, message.data, {**message.attributes, **source})
        except GoogleAPICallError:
            return False
        return True


def push_body(subscription: str, delivery: Delivery) -> dict[str, Any]:
    """As Google sends it: some keys in both spellings, and nothing for what is empty."""
    message = MessageToDict(delivery.message)
    message |= {"message_id": message["messageId"], "publish_time": message["publishTime"]}
    body = {"message": message, "subscription": subscription}
    return body | {"deliveryAttempt": delivery.delivery_attempt} if delivery.delivery_attempt else body


class Pusher:
    """POSTs a subscription's messages to its endpoint, until the subscription is closed."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription
        self._workers = [threading.Thread(target=self._work, name="push", daemon=True) for _ in range(WORKERS)]
        for worker in self._workers:
            worker.start()

    def join(self) -> None:
        """Give pushes in flight a moment; an endpoint that hangs must not hold up a shutdown."""
        deadline = time.monotonic() + GRACE_SECONDS
        for worker in self._workers:
            worker.join(deadline - time.monotonic())

    def _work(self) -> None:
        config = self._subscription.config
        url = config.push_config.push_endpoint
        while (delivery := self._subscription.wait()) is not None:
            body = json.dumps(push_body(config.name, delivery)).encode()
            if request_status(url, "POST", body, timeout_s=config.ack_deadline_seconds) in ACKNOWLEDGING_STATUSES:
                self._subscription.acknowledge(delivery.ack_id)
            else:
                self._subscription.set_deadline(delivery.ack_id, 0)
