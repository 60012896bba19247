"""All six emulators, started together in this process."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from rebatch.cloud.loopback import serve_grpc, serve_http
from rebatch.emulators.batch import Batch
from rebatch.emulators.firestore import Firestore
from rebatch.emulators.logging import Logging
from rebatch.emulators.pubsub import PubSub
from rebatch.emulators.registry import ImageRegistry
from rebatch.emulators.storage import Storage
from rebatch.emulators.wire import MAX_REQUEST_BYTES, Publish

_GRPC_OPTIONS = [("grpc.max_receive_message_length", MAX_REQUEST_BYTES)]


class LocalCloud(ExitStack):
    """Serves on free loopback ports until its `with` block ends; `env` holds the variables that lead clients there.

    Batch notifies through the attribute `publish`. Assign another to make it notify some other Pub/Sub.
    The tasks that Batch really runs are told STORAGE_EMULATOR_HOST, so that they can write their outputs.
    """

    def __init__(self, clock: Callable[[], float] = time.time, **batch_options: Any) -> None:
        super().__init__()
        self.firestore = Firestore(clock)
        self.pubsub = PubSub(clock)
        self.storage = Storage(clock)
        self.logging = Logging(clock)
        self.registry = ImageRegistry()
        self.publish: Publish = self.pubsub.publish
        with ExitStack() as started:
            start = started.enter_context
            storage_env = {"STORAGE_EMULATOR_HOST": f"http://{start(serve_http(self.storage.rest_app())).host}"}
            batch_options["task_env"] = storage_env | batch_options.get("task_env", {})
            self.batch = Batch(
                clock=clock, publish=self._notify, log=self.logging.write, images=self.registry, **batch_options
            )
            handlers = [each.grpc_handler() for each in (self.batch, self.firestore, self.logging)]
            grpc_host = start(serve_grpc([*handlers, *self.pubsub.grpc_handlers()], _GRPC_OPTIONS)).host
            self.env = storage_env | {
                "FIRESTORE_EMULATOR_HOST": grpc_host,
                "PUBSUB_EMULATOR_HOST": grpc_host,
                "BATCH_EMULATOR_HOST": grpc_host,
                "LOGGING_EMULATOR_HOST": grpc_host,
                "REGISTRY_EMULATOR_HOST": start(serve_http(self.registry.rest_app())).host,
                "CLOUDSDK_API_ENDPOINT_OVERRIDES_BATCH": f"http://{start(serve_http(self.batch.rest_app())).host}/",
            }
            # These stop first, so that tasks and pushes in flight still find the servers.
            started.callback(self.pubsub.close)
            started.callback(self.batch.close)
            self.push(started.pop_all())

    def _notify(self, topic: str, data: bytes, attributes: Mapping[str, str]) -> None:
        self.publish(topic, data, attributes)
