"""The code's calls and queries, against the roles and indexes of a real plan."""

import re
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

from rebatch.cloud.database import Database
from rebatch.cloud.ledger import Ledger
from rebatch.cloud.lists import Lists
from rebatch.core.diagnosis.output_listing import Listing
from rebatch.core.job.view import Job
from rebatch.core.model.job import JobName
from rebatch.core.protocol.hints import Message
from tests.deploy.grants import grants_in, needs_of, ungranted
from tests.deploy.indexes import DESCENDING, Indexes, lookups_of
from tests.deploy.plans import REPOSITORY
from tests.deploy.scenarios import RESULTS, planned_world
from tests.world import REGION, job

pytestmark = pytest.mark.xdist_group("terraform")

JOB = JobName(REGION, "work")


@pytest.fixture
def idle(plan, monkeypatch):
    """A recording world in which nothing has happened yet."""
    with closing(planned_world(plan, monkeypatch)) as world:
        yield world


def test_every_call_has_its_role(plan, recording):
    assert ungranted(recording.calls, grants_in(plan)) == set()


def test_every_role_has_its_call(plan, recording):
    needs = needs_of(recording.calls)
    assert {grant for grant in grants_in(plan) if not any(map(grant.allows, needs))} == set()


def test_every_query_has_its_index(plan, recording):
    assert Indexes(plan).unserved(recording.calls) == set()


def test_every_index_has_its_query(plan, recording):
    lookups = lookups_of(recording.calls)
    assert {index for index in Indexes(plan).composite if not any(each.fits(*index) for each in lookups)} == set()


def test_the_scenarios_use_every_method_of_every_adapter(recording):
    assert recording.unexercised() == set(), "call these in scenarios.py, so that their roles and indexes are checked"


def test_only_those_adapters_query_firestore():
    sources = (REPOSITORY / "shared/rebatch").rglob("*.py")
    querying = {
        path.name for path in sources if re.search(r"\.(where|collection(_group)?)\((?!\))", path.read_text("utf-8"))
    }
    assert querying == {"database.py", "ledger.py", "lists.py", "records.py"}


def test_every_document_that_is_given_an_expiry_expires(plan, recording):
    writes = [write.update for call in recording.calls if call.method == "Commit" for write in call.request.writes]
    expiring = {(write.name.split("/")[-2], "expires_at") for write in writes if "expires_at" in write.fields}
    assert expiring == {(f["collection"], f["field"]) for f in plan.all("google_firestore_field") if f["ttl_config"]}


# The checks above can fail.

UNGRANTED = {
    "another topic": ("sweep", lambda d: d.topics.publish("resubmit", [Message(data=b"run")]), "pubsub.topics.publish"),
    "another bucket": ("resubmit", lambda d: list(d.storage.objects(Listing(RESULTS, ""))), "storage.objects.list"),
    "another database": (
        "on_event",
        lambda d: Ledger(Database(replace(d.settings, name="other"))).get("run"),
        "datastore.entities.get",
    ),
    "a write by a reader": ("resubmit", lambda d: d.storage.put_spec("run", Job({})), "storage.objects.create"),
    "a read by the remover": ("sweep", lambda d: d.storage.spec("run"), "storage.objects.get"),
    "a write by the remover": ("sweep", lambda d: d.storage.put_spec("run", Job({})), "storage.objects.create"),
    "a delete by a writer": ("on_event", lambda d: d.storage.delete_spec("run"), "storage.objects.delete"),
    "a cancel by on_command": ("on_command", lambda d: d.batch.cancel(JOB), "batch.jobs.delete"),
    "an unlisted job account": ("resubmit", lambda d: d.batch.create(JOB, Job(job()), ""), "iam.serviceAccounts.actAs"),
    "an operator in Batch": ("operator", lambda d: d.batch.get(JOB), "batch.jobs.get"),
}


@pytest.mark.parametrize(("caller", "call", "permission"), UNGRANTED.values(), ids=UNGRANTED)
def test_an_ungranted_call_is_noticed(plan, idle, caller, call, permission):
    with idle.acting_as(caller) as deployment:
        call(deployment)
    assert [need.permission for need in ungranted(idle.calls, grants_in(plan))] == [permission]


UNSERVED = {
    "another order": lambda runs: runs(("state", "==", "held")).order_by("created_at", direction=DESCENDING),
    "the other direction": lambda runs: runs(("state", "==", "held")).order_by("changed_at"),
    "a range beside a match": lambda runs: runs(("state", "==", "held"), ("retry_usd", ">", 1)),
    "within an exempt map": lambda runs: runs(("labels.step", "==", "align")),
    "a sum of another field": lambda runs: runs(("workload", "==", "w"), ("active_retries", ">", 0)).sum("recovered"),
}


@pytest.mark.parametrize("query", UNSERVED.values(), ids=UNSERVED)
def test_an_undeclared_query_is_noticed(plan, idle, query):
    with idle.acting_as("operator") as deployment:
        query(partial(Database(deployment.settings).where, "runs")).get()
    assert len(Indexes(plan).unserved(idle.calls)) == 1


def test_a_method_that_no_scenario_uses_is_noticed(recording, monkeypatch):
    monkeypatch.setattr(Lists, "costliest", lambda self: None, raising=False)
    assert "Lists.costliest" in recording.unexercised()
