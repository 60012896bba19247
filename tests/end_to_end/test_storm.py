"""Many simultaneous failures on Google's own emulators, with most of what can go wrong on the way."""

import random
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial

from google.api_core.exceptions import DeadlineExceeded
from google.pubsub_v1.services.publisher import PublisherClient
from google.pubsub_v1.services.subscriber import SubscriberClient

from rebatch.cloud.calls import SHORT_RETRY, grpc_client
from rebatch.cloud.settings import Settings
from rebatch.core.model.cohort import State
from rebatch.core.present.search import Search
from rebatch.emulators.batch import TaskEnd
from rebatch.emulators.cloud import LocalCloud
from rebatch.emulators.stack import Stack
from tests.end_to_end.running import submit, until
from tests.google_emulators import google_firestore, google_pubsub
from tests.world import job, memory_mib, try_number


class WithGooglesEmulators(LocalCloud):
    def __init__(self, firestore, pubsub, **options):
        super().__init__(**options)
        self.env |= {"FIRESTORE_EMULATOR_HOST": firestore, "PUBSUB_EMULATOR_HOST": pubsub}
        client = grpc_client(PublisherClient, "Pub/Sub", Settings("any", emulators={"Pub/Sub": pubsub}))
        self.publish = lambda topic, data, attributes: client.publish(
            {"topic": topic, "messages": [{"data": data, "attributes": attributes}]}, **SHORT_RETRY
        )


@contextmanager
def googles_stack(monkeypatch, **options):
    with google_firestore() as firestore, google_pubsub() as pubsub:
        monkeypatch.setattr("rebatch.emulators.stack.LocalCloud", partial(WithGooglesEmulators, firestore, pubsub))
        with Stack(**options) as stack:
            yield stack


def triple(stack, topic, function):
    """Two more subscriptions, so that the function gets each of rebatch's own messages three times too."""
    settings, url = stack.deployment.settings, stack.functions[function].url
    with grpc_client(SubscriberClient, "Pub/Sub", settings) as client:
        for copy in "ab":
            name = f"{settings.subscription(topic)}-{copy}"
            client.create_subscription(name=name, topic=settings.topic(topic), push_config={"push_endpoint": url})


def test_each_gets_exactly_one_retry_with_twice_the_memory(scaled, monkeypatch):
    jobs, lost_replies = scaled(200, to=60), scaled(20, to=6)
    decided, midway = Counter(), threading.Event()

    def count(line):
        decided[line["event"]] += 1
        if decided["retry"] >= jobs / 4:
            midway.set()

    with googles_stack(monkeypatch, execute=False, write_log=count, sweep_every_s=20) as stack:
        batch, on_event = stack.cloud.batch, stack.functions["on_event"]
        batch.script = lambda job, index: TaskEnd(137 if try_number(job) == 1 else 0, seconds=0)
        batch.faults.fail("CreateJob", DeadlineExceeded("the reply was lost"), times=lost_replies, after=True)
        triple(stack, "resubmit", "resubmit")

        held, publish = [], stack.cloud.publish
        stack.cloud.publish = lambda *message: held.append(message)
        run_ids = [submit(stack, f"job-{number}", job()) for number in range(jobs)]
        until(lambda: sum(attributes["NewJobState"] == "FAILED" for _, _, attributes in held) >= jobs)
        shuffling = random.Random(0)

        def release():
            messages = [held.pop() for _ in range(len(held))] * 3
            shuffling.shuffle(messages)
            for message in messages:
                publish(*message)

        storm = threading.Thread(target=release)
        storm.start()
        until(midway.is_set)
        on_event.kill()
        assert decided["retry"] < jobs
        on_event.start()
        on_event.wait_until_ready()
        storm.join()
        until(lambda: release() or stack.deployment.lists.count(Search(state=State.SUCCEEDED)) == jobs)

        retries = [each for each in batch.jobs() if each.uid not in run_ids]
        assert sorted(each.labels["rebatch-run"] for each in retries) == sorted(run_ids)
        assert {memory_mib(each) for each in retries} == {8192}
        assert len(batch.executions) == 2 * jobs
        assert decided["fault"] >= lost_replies
