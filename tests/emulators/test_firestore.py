"""What our Firestore emulator offers to tests beyond the contract: a clock, counters and faults."""

import pytest
from google.api_core.exceptions import DeadlineExceeded, MethodNotImplemented, PermissionDenied
from google.cloud import firestore

from rebatch.emulators.firestore import Firestore
from tests.emulators.serving import NOW, Clock, serving


@pytest.fixture
def emulator():
    return Firestore(Clock())


@pytest.fixture
def runs(emulator, monkeypatch):
    with serving(emulator.grpc_handler()) as host:
        monkeypatch.setenv("FIRESTORE_EMULATOR_HOST", host)
        yield firestore.Client("p").collection("runs")


def test_update_times_rise_on_a_stopped_clock(runs):
    first, second = (runs.document("a").set({"n": n}).update_time for n in range(2))
    assert NOW == first.timestamp() < second.timestamp() < NOW + 0.001


def test_documents_are_counted_as_they_are_billed(emulator, runs):
    for name in "abc":
        runs.document(name).set({})
    runs.limit(2).get()
    runs.order_by("absent").get()
    runs.count().get()
    runs.document("z").get()
    assert (emulator.writes, emulator.reads) == ({"runs": 3}, {"runs": 2 + 1 + 1 + 1})


@pytest.mark.parametrize("after", [False, True])
def test_a_call_fails_before_or_after_it_takes_effect(emulator, runs, after):
    emulator.faults.fail("Commit", DeadlineExceeded("lost"), times=2, after=after)
    for name in "ab":
        with pytest.raises(DeadlineExceeded, match="lost"):
            runs.document(name).set({})
    runs.document("c").set({})
    assert [each.id for each in runs.get()] == (["a", "b", "c"] if after else ["c"])
    assert emulator.faults.calls == {"Commit": 3, "RunQuery": 1}


def test_clearing_ends_an_outage(emulator, runs):
    emulator.faults.fail("Commit", DeadlineExceeded("lost"), times=100)
    emulator.faults.clear()
    runs.document("a").set({})
    assert runs.document("a").get().exists


def test_the_hook_sees_a_query_and_can_refuse_it(emulator, runs):
    def refuse(method, request):
        raise PermissionDenied(f"{method} by {request.structured_query.order_by[0].field.field_path}")

    emulator.faults.hook = refuse
    with pytest.raises(PermissionDenied, match="RunQuery by check_at"):
        runs.order_by("check_at").get(retry=None)


GAPS = {
    "!=": lambda runs: runs.where(filter=firestore.FieldFilter("n", "!=", 1)),
    "in": lambda runs: runs.where(filter=firestore.FieldFilter("n", "in", [1])),
    "null": lambda runs: runs.where(filter=firestore.FieldFilter("n", "==", None)),
    "bytes": lambda runs: runs.where(filter=firestore.FieldFilter("n", "==", b"1")),
    "a range on a later field": lambda runs: runs.where(filter=firestore.FieldFilter("n", ">", 1)).order_by("m"),
    "two directions": lambda runs: runs.order_by("m").order_by("n", direction="DESCENDING"),
    "offset": lambda runs: runs.offset(1),
    "start at": lambda runs: runs.order_by("n").start_at([1]),
    "end at": lambda runs: runs.order_by("n").end_at([1]),
    "average": lambda runs: runs.avg("n"),
}


@pytest.mark.parametrize("query", GAPS.values(), ids=GAPS)
def test_a_gap_is_an_error_and_not_a_wrong_answer(runs, query):
    with pytest.raises(MethodNotImplemented):
        query(runs).get(retry=None)


@pytest.mark.parametrize("value", [firestore.SERVER_TIMESTAMP, firestore.DELETE_FIELD], ids=["time", "deletion"])
def test_a_write_that_is_a_gap_is_an_error(runs, value):
    with pytest.raises(MethodNotImplemented):
        runs.document("a").set({"n": value}, merge=True)
