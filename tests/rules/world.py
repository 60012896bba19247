"""A `World` with no servers, threads or Google clients, for tests of what the loop decides.

The handlers are the production ones, and so are the emulators' models of Batch, Logging, Pub/Sub and Storage. There is
no Firestore and no registry: a test that needs either, or is about a call itself, belongs in tests/service.
"""

import pytest

from infra.in_memory import MemoryLedger, direct_batch, direct_logs, direct_storage, direct_topics
from rebatch.cloud.registry import ImageRefused, Registry
from rebatch.cloud.settings import Settings
from rebatch.emulators.batch import Batch
from rebatch.emulators.logging import Logging
from rebatch.emulators.pubsub import PubSub
from rebatch.emulators.storage import Storage
from rebatch.service.deployment import Deployment
from tests.world import World


class UnservedCloud:
    def __init__(self, clock, **batch_options):
        self.pubsub, self.storage, self.logging = PubSub(clock), Storage(clock), Logging(clock)
        self.batch = Batch(clock=clock, publish=self.pubsub.publish, log=self.logging.write, **batch_options)
        self.env = {"FIRESTORE_EMULATOR_HOST": "in-memory"}  # with no emulator named, tools would look for credentials


class MemoryWorld(World):
    def _start(self, clock, **batch_options):
        return UnservedCloud(clock, **batch_options)

    def _connect(self, monkeypatch, policy):
        """Whoever connects gets these adapters: the world itself, the CLI and the API."""
        cloud, settings, ledger = self.cloud, self.settings, MemoryLedger()
        adapters = {
            "batch": direct_batch(settings, cloud.batch),
            "logs": direct_logs(settings, cloud.logging),
            "storage": direct_storage(settings, cloud.storage),
            "topics": direct_topics(settings, cloud.pubsub),
            "ledger": ledger,
            "lists": ledger,
            "records": ledger,
        }
        monkeypatch.setattr(
            Deployment, "connect", lambda _, policy: Deployment(settings=settings, policy=policy, **adapters)
        )
        monkeypatch.setattr(Registry, "digest", _unknown_tag)
        monkeypatch.setattr(Settings, "emulator", _refuse)
        return super()._connect(monkeypatch, policy)

    def close(self):
        self.batch.close()


def _unknown_tag(registry, uri, listed):
    """`submit` asks about each tag, and goes on with a warning."""
    raise ImageRefused(f"no registry has {uri}", "name the image by its digest")


def _refuse(settings, service):
    """Every real client asks for its emulator before it connects."""
    pytest.fail(f"this test needs a client of {service}, so it belongs in tests/service")
