"""Push delivery: workers that POST a subscription's messages to its endpoint."""

import json
import threading
import time
from typing import Any

from google.protobuf.json_format import MessageToDict

from rebatch.emulators.pubsub_queue import Delivery, Subscription
from rebatch.emulators.wire import request_status

WORKERS = 8
ACKNOWLEDGING_STATUSES = {102, 200, 201, 202, 204}
GRACE_SECONDS = 1.0


def push_body(subscription: str, delivery: Delivery) -> dict[str, Any]:
    """As Google sends it: some keys in both spellings, and nothing for what is empty."""
    message = MessageToDict(delivery.message)
    message |= {"message_id": message["messageId"], "publish_time": message["publishTime"]}
    body = {"message": message, "subscription": subscription}
    return body | {"deliveryAttempt": delivery.delivery_attempt} if delivery.delivery_attempt else body


class Pusher:
    """Pushes until the subscription is closed."""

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
