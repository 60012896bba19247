"""What our Firestore emulator and Google's must both do, seen through the official client."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from uuid import uuid4

import pytest
from google.api_core.exceptions import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound
from google.cloud import firestore
from google.cloud.firestore import FieldFilter, Increment

from rebatch.emulators.firestore import Firestore
from tests.emulators.serving import serving
from tests.google_emulators import google_firestore

pytestmark = pytest.mark.xdist_group("firestore")

DOWN = firestore.Query.DESCENDING


@pytest.fixture(scope="module", params=["ours", "google"])
def db(request):
    server = serving(Firestore().grpc_handler()) if request.param == "ours" else google_firestore()
    with server as host, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIRESTORE_EMULATOR_HOST", host)
        yield firestore.Client("p", database="ledger")


@pytest.fixture
def runs(db):
    return db.collection(uuid4().hex)


@pytest.fixture
def run(runs):
    return runs.document("a")


def fill(db, documents):
    collection, batch = db.collection(uuid4().hex), db.batch()
    for name, fields in documents.items():
        batch.set(collection.document(name), fields)
    batch.commit()
    return collection


def where(query, *filters):
    for each in filters:
        query = query.where(filter=FieldFilter(*each))
    return query


def ids(query):
    return "".join(document.id for document in query.stream())


def test_values_come_back_as_written(run):
    fields = {"s": "é", "i": -1, "f": 0.5, "b": b"\0", "t": datetime(2027, 1, 1, tzinfo=UTC), "n": None}
    fields |= {"list": [1, {"a": True}], "empty": {}}
    written = run.create(fields)
    assert run.get().to_dict() == fields
    assert run.get().update_time == run.get().create_time == written.update_time


def test_databases_are_separate(run):
    run.create({"n": 1})
    assert not firestore.Client("p", database="other").document(run.path).get().exists


def test_create_needs_absence_and_update_needs_presence(run):
    with pytest.raises(NotFound):
        run.update({"n": 1})
    run.create({"n": 1})
    with pytest.raises(AlreadyExists):
        run.create({"n": 2})


def test_a_stale_update_time_is_refused(db, run):
    first = db.write_option(last_update_time=run.create({"n": 1}).update_time)
    run.update({"n": 2}, option=first)
    with pytest.raises(FailedPrecondition):
        run.update({"n": 3}, option=first)
    with pytest.raises(FailedPrecondition):
        run.delete(option=first)
    run.delete()
    with pytest.raises(FailedPrecondition):
        run.update({"n": 3}, option=first)
    assert not run.get().exists


def test_one_of_several_racing_writers_wins(db, run):
    option = db.write_option(last_update_time=run.create({"n": 0}).update_time)
    with ThreadPoolExecutor(4) as pool:
        writes = {n: pool.submit(run.update, {"n": n}, option=option) for n in range(1, 5)}
    assert [n for n, write in writes.items() if not write.exception()] == [run.get().get("n")]


def test_a_write_that_changes_nothing_keeps_the_update_time(run):
    first = run.create({"n": 1, "m": {"a": 1, "b": 2}}).update_time
    run.update({"n": 1})
    run.set({"m": {"b": 2, "a": 1}, "n": 1})
    assert run.get().update_time == first


def test_a_commit_is_all_or_nothing(db, runs, run):
    run.create({"n": 1})
    batch = db.batch()
    batch.set(runs.document("b"), {"n": 1})
    batch.create(run, {"n": 2})
    with pytest.raises(AlreadyExists):
        batch.commit()
    assert ids(runs) == "a"


def test_writes_in_a_commit_see_each_other(db, run):
    batch = db.batch()
    batch.create(run, {"n": 1})
    batch.update(run, {"n": Increment(2)})
    batch.commit()
    assert run.get().to_dict() == {"n": 3}


BEFORE = {"n": 1, "m": {"a": 1, "b": 2}}
WRITES = {
    "set replaces": (lambda run: run.set({"m": {"c": 3}}), {"m": {"c": 3}}),
    "merge keeps": (lambda run: run.set({"m": {"b": 3}}, merge=True), {"n": 1, "m": {"a": 1, "b": 3}}),
    "update replaces a map": (lambda run: run.update({"m": {"c": 3}}), {"n": 1, "m": {"c": 3}}),
    "update of a quoted path": (lambda run: run.update({"n.`x.y-z`": 3}), BEFORE | {"n": {"x.y-z": 3}}),
    "increment": (
        lambda run: run.set({"m": {"a": Increment(0.5), "c-d": {"e": Increment(-2)}}}, merge=True),
        {"n": 1, "m": {"a": 1.5, "b": 2, "c-d": {"e": -2}}},
    ),
    "increment of what is no number": (lambda run: run.update({"m": Increment(2)}), {"n": 1, "m": 2}),
    "increment without merge": (lambda run: run.set({"n": Increment(2)}), {"n": 2}),
}


@pytest.mark.parametrize(("write", "after"), WRITES.values(), ids=WRITES)
def test_writes(run, write, after):
    created = run.create(BEFORE).update_time
    write(run)
    stored = run.get()
    assert stored.to_dict() == after
    assert stored.update_time > stored.create_time == created


def test_a_document_may_be_nearly_a_mebibyte(run):
    run.set({"a": bytes(520_000), "b": bytes(520_000)})
    with pytest.raises(InvalidArgument):
        run.update({"c": bytes(10_000)})


@pytest.mark.parametrize(
    ("name", "fields"),
    [("__a__", {}), ("a" * 1501, {}), ("a", {"__n__": 1}), ("a", {"n": [[1]]})],
    ids=["reserved id", "long id", "reserved field", "array in array"],
)
def test_what_cannot_be_stored_is_refused(runs, name, fields):
    with pytest.raises(InvalidArgument):
        runs.document(name).set(fields)


def test_several_documents_are_read_through_a_mask(db, runs, run):
    run.create(BEFORE)
    found = db.get_all([run, runs.document("b")], field_paths=["m.a", "absent.x"])
    assert {each.id: each.to_dict() for each in found} == {"a": {"m": {"a": 1}}, "b": None}


@pytest.fixture(scope="module")
def table(db):
    documents = {
        "a": {"state": "active", "n": 3, "tags": ["x", "y", "x"], "labels": {"my-step": "align"}},
        "b": {"state": "failed", "n": 1, "tags": ["y"]},
        "c": {"state": "active", "n": 1.0, "tags": "x"},
        "d": {"state": "held", "n": 2.5},
        "e": {"state": "active", "n": None},
        "f": {"state": "active", "n": "2"},
        "g": {"state": "failed"},
    }
    return fill(db, documents)


QUERIES = {
    "everything": (lambda q: q, "abcdefg"),
    "equal": (lambda q: where(q, ("state", "==", "active")), "acef"),
    "integers equal doubles": (lambda q: where(q, ("n", "==", 1)), "bc"),
    "nested field": (lambda q: where(q, ("labels.`my-step`", "==", "align")), "a"),
    "nothing": (lambda q: where(q, ("state", "==", "lost")), ""),
    "a range keeps to its type": (lambda q: where(q, ("n", "<=", 2.5)), "bcd"),
    "open range": (lambda q: where(q, ("n", ">", 1), ("n", "<", 3)), "d"),
    "empty range": (lambda q: where(q, ("n", ">", 3), ("n", "<", 1)), ""),
    "range downwards": (lambda q: where(q, ("n", ">=", 1), ("n", "<", 3)).order_by("n", direction=DOWN), "dcb"),
    "array contains": (lambda q: where(q, ("tags", "array_contains", "x")), "a"),
    "array contains any": (lambda q: where(q, ("tags", "array_contains_any", ["x", "y"])), "ab"),
    "and": (lambda q: where(q, ("tags", "array_contains", "y"), ("state", "==", "failed")), "b"),
    "by name": (lambda q: where(q, ("__name__", ">=", q.document("f"))), "fg"),
    "order of types": (lambda q: q.order_by("n"), "ebcdaf"),
    "start after": (lambda q: q.order_by("n", direction=DOWN).start_after([3]).limit(3), "dcb"),
    "after a document": (lambda q: q.order_by("n").start_after(q.document("b").get()).limit(2), "cd"),
}


@pytest.mark.parametrize(("query", "expected"), QUERIES.values(), ids=QUERIES)
def test_queries(table, query, expected):
    assert ids(query(table)) == expected


def test_projection(table):
    assert table.select(["n"]).limit(1).get()[0].to_dict() == {"n": 3}
    assert table.select(["__name__"]).limit(1).get()[0].to_dict() == {}


AGGREGATIONS = {
    "count": (lambda q: where(q, ("state", "==", "active")).count(), {"field_1": 4}),
    "count to a limit": (lambda q: q.limit(2).count("runs"), {"runs": 2}),
    "sum of the first few": (
        lambda q: where(q, ("n", ">", 0)).order_by("n").limit(3).sum("n", "total"),
        {"total": 4.5},
    ),
    "count of nothing": (lambda q: where(q, ("n", ">", 9)).count("runs"), {"runs": 0}),
    "a sum skips what is no number": (lambda q: q.sum("n", "total"), {"total": 7.5}),
    "a sum hides documents from a count": (lambda q: q.count("runs").sum("n", "total"), {"runs": 6, "total": 7.5}),
}


@pytest.mark.parametrize(("query", "expected"), AGGREGATIONS.values(), ids=AGGREGATIONS)
def test_aggregations(table, query, expected):
    assert {result.alias: result.value for result in query(table).get()[0]} == expected


def test_a_repeated_query_follows_every_write(runs):
    query = where(runs, ("states", "array_contains_any", [0, 1]), ("n", ">", 0)).order_by("n", direction=DOWN).limit(4)
    choose, model = random.Random(1), {}
    for _ in range(60):
        name = choose.choice("abcdefgh")
        if choose.random() < 0.2:
            runs.document(name).delete()
            model.pop(name, None)
        else:
            model[name] = {"states": [choose.randrange(3)], "n": choose.randrange(4)}
            runs.document(name).set(model[name])
        wanted = [(fields["n"], name) for name, fields in model.items() if fields["states"] < [2] and fields["n"] > 0]
        assert ids(query) == "".join(name for _, name in sorted(wanted, reverse=True)[:4])
