"""The Logging emulator, seen through the official client."""

import grpc
import pytest
from google.api_core.exceptions import InvalidArgument
from google.cloud.logging_v2.services.logging_service_v2 import LoggingServiceV2Client

from rebatch.emulators.logging import Logging
from tests.emulators.serving import Clock, serving

TASK_LOG = "projects/p/logs/batch_task_logs"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def emulator(clock):
    emulator = Logging(clock)
    for project, log_id, job, task, text in [
        ("p", "batch_task_logs", "x", "x-0", "a"),
        ("p", "batch_task_logs", "x", "x-1", 'b said "Killed" (AND \\)'),
        ("p", "batch_agent_logs", "x", "x-10", "c"),
        ("p", "batch_task_logs", "y", "y-0", "d"),
        ("other", "batch_task_logs", "x", "x-0", "e"),
    ]:
        emulator.write(project, log_id, {"job_uid": job, "task_id": task}, text)
        clock.now += 1
    return emulator


@pytest.fixture
def client(emulator):
    with serving(emulator.grpc_handler()) as host, grpc.insecure_channel(host) as channel:
        yield LoggingServiceV2Client(transport=LoggingServiceV2Client.get_transport_class("grpc")(channel=channel))


def entries(client, **request):
    return client.list_log_entries({"resource_names": ["projects/p"], **request})


def initials(found):
    return "".join(entry.text_payload[0] for entry in found)


FILTERS = {
    "": "abcd",
    f'logName="{TASK_LOG}" AND labels.job_uid="x" AND (labels.task_id="x-1" OR labels.task_id="y-0")': "b",
    f'logName=("{TASK_LOG}" OR "projects/p/logs/batch_agent_logs") labels."job_uid"=x': "abc",
    'timestamp>="2027-01-15T08:00:01Z" AND timestamp<"2027-01-15T09:00:03+01:00"': "bc",
    'labels.job_uid="x" OR labels.job_uid="y"': "abcd",
    'labels.job_uid=("x" OR "y")': "abcd",
    'NOT labels.job_uid="x"': "d",
    'labels.job_uid="x" AND textPayload="a" OR textPayload="d"': "a",
    'labels.task_id:"X-1"': "bc",
    r'labels.task_id=~"^x-\d$"': "ab",
    r'textPayload:"\"Killed\" (AND \\)"': "b",
    "labels.absent:*": "",
    'resource.type="batch.googleapis.com/Job" AND severity<ERROR': "abcd",
}


@pytest.mark.parametrize(("text", "expected"), FILTERS.items())
def test_filters(client, text, expected):
    assert initials(entries(client, filter=text)) == expected


@pytest.mark.parametrize(
    "text", ["(labels.a=b", "labels.a=b)", 'labels.a="b', "colour=red", "timestamp>soon", "x" * 20_001], ids=len
)
def test_a_bad_filter_is_refused(client, text):
    with pytest.raises(InvalidArgument):
        entries(client, filter=text)


def test_pages_do_not_shift_when_entries_arrive(emulator, client):
    found = entries(client, order_by="timestamp desc", page_size=3)
    emulator.write("p", "batch_task_logs", {}, "late")
    assert [initials(page.entries) for page in found.pages] == ["dcb", "a"]


def test_written_entries_take_the_defaults_of_their_request(client):
    client.write_log_entries(log_name=TASK_LOG, labels={"job_uid": "z"}, entries=[{"text_payload": "written"}])
    assert initials(entries(client, filter='labels.job_uid="z"')) == "w"
