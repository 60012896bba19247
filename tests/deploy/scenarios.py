"""Takes the functions and an operator down every path on which they call a service."""

import json
from collections import Counter
from http import HTTPStatus
from itertools import product

import pytest
from google.api_core.exceptions import InternalServerError

from rebatch.cloud.logs import Ration
from rebatch.core.job.view import Job
from rebatch.core.model.cohort import State
from rebatch.core.model.sheet import Sheet
from rebatch.core.model.verdict import Cause
from rebatch.core.present.search import Search
from rebatch.core.protocol.commands import Command
from rebatch.core.protocol.hints import Message
from rebatch.core.submit.shaping import Request
from rebatch.emulators.batch import TaskEnd, Wait
from rebatch.service.client.continuing import continue_run
from rebatch.service.client.listing import find_tasks
from rebatch.service.lookup import recorded_run
from tests.core.specs import with_sheet
from tests.deploy.plans import IMAGES
from tests.deploy.recording import Recording
from tests.world import DAY, MINUTE, PROJECT, job, try_number, variable

POLICY = "{version: 1, defaults: {limits: {max_active_retries: 100}}}"
SHEET = Sheet(variables=("ROW_SAMPLE",), rows=[["a"], ["b"]], name_by=("ROW_SAMPLE",))
RESULTS = f"{PROJECT}-results"


def planned_job(plan, **options):
    """A job that is set up as the plan's outputs say."""
    spec = job(**options)
    spec["notifications"] = json.loads(plan.outputs["job_notifications"])
    spec["allocationPolicy"]["serviceAccount"] = {"email": plan.outputs["job_service_account"]}
    return spec


def planned_world(plan, monkeypatch):
    for name, value in plan.functions["on_event"]["environment_variables"].items():
        monkeypatch.setenv(name, value)
    return Recording(monkeypatch, POLICY)


def record_scenarios(plan):
    with pytest.MonkeyPatch.context() as monkeypatch:
        world = planned_world(plan, monkeypatch)
        try:
            world.batch.script = _first_try_ends_as_told
            world.cloud.storage.create_bucket(RESULTS)
            for scenario in (_failures, _replays, _continuations, _brakes, _outage, _operator, _logs, _hangs, _expiry):
                scenario(world, plan)
        finally:
            world.close()
    return world


def _first_try_ends_as_told(batch_job, index):
    code = int(variable(batch_job, "EXIT", 0)) if try_number(batch_job) == 1 else 0
    return TaskEnd(code, seconds=int(variable(batch_job, "SECONDS", 30)))


def _failures(world, plan):
    jobs = {
        "fine": planned_job(plan),
        "hungry": planned_job(plan, variables={"EXIT": "137"}),
        "preempted": planned_job(plan, tasks=3, spot=True, variables={"EXIT": "50001"}),
        "buggy": planned_job(plan, variables={"EXIT": "1"}),
        "forgetful": planned_job(plan, variables={"REBATCH_OUTPUTS": f"gs://{RESULTS}/{{index}}.txt"}),
        "silent": planned_job(plan, labels={"rebatch": world.settings.name}) | {"notifications": []},
        "named": with_sheet(planned_job(plan, variables={"EXIT": "1"}), SHEET),
    }
    for name, spec in jobs.items():
        world.submit(spec, name)
    world.wait(5 * MINUTE)
    assert Counter(world.run(name).state for name in jobs) == {State.SUCCEEDED: 4, State.FAILED: 3}


def _replays(world, plan):
    assert world.command("buggy").accepted
    assert world.command("named").accepted
    assert world.command({"action": "replay", "run": "fine", "indices": "0"}).accepted  # it has no stored spec yet
    assert not world.command("no-such-job").accepted
    world.cloud.registry.add(f"{IMAGES}/align", entrypoint=["align"])
    runnables = [{"container": {"imageUri": f"{IMAGES}/align"}}]
    world.submit(planned_job(plan, tasks=2, task_spec={"runnables": runnables}), "contained")
    world.wait(2 * MINUTE)
    assert world.command({"action": "replay", "run": "contained", "indices": "1"}).accepted  # it reads the image
    world.submit(planned_job(plan, variables={"SECONDS": str(DAY)}), "endless")
    world.wait(2 * MINUTE)
    assert world.command({"action": "cancel", "run": "endless"}).accepted
    world.wait(2 * MINUTE)
    assert world.run("endless").state is State.CANCELLED


def _continuations(world, plan):
    """Of a run, and of a job that never opted in. The caller's own calls are not the deployment's to allow."""
    spec = planned_job(plan, tasks=2, variables={"EXIT": "1"})
    world.submit(spec, "mistaken")
    world.submit(spec | {"notifications": []}, "outsider")
    world.wait(3 * MINUTE)
    for run in ("mistaken", "outsider"):
        request = Request(job=Job(planned_job(plan, tasks=2)), continues=run)
        continue_run(world.deployment, request, f"{run}-mended", sleep=world.wait)
    world.wait(3 * MINUTE)
    assert {world.run(f"{run}-mended").state for run in ("mistaken", "outsider")} == {State.SUCCEEDED}


def _brakes(world, plan):
    for target in ({"all": True}, {"workload": world.run("hungry").workload}):
        assert world.command({"action": "pause", **target}).accepted
        kept, dropped = (
            world.submit(planned_job(plan, variables={"EXIT": "137"}), f"held-{len(world.jobs())}") for _ in range(2)
        )
        world.wait(2 * MINUTE)
        assert world.command({"action": "cancel", "run": dropped}).accepted
        assert world.command({"action": "resume", **target}).accepted
        world.wait(2 * MINUTE)
        assert (world.run(kept).state, world.run(dropped).state) == (State.SUCCEEDED, State.CANCELLED)


def _outage(world, plan):
    world.cloud.firestore.faults.fail("RunQuery", InternalServerError("for a moment"))
    assert world.sweep() == HTTPStatus.SERVICE_UNAVAILABLE


def _operator(world, plan):
    since = world.now - DAY
    choices = {"state": State.FAILED, "cause": Cause.APPLICATION, "workload": "w", "labels": {"a": "b"}, "since": since}
    choices["met"] = True
    assert set(choices) == set(Search.__struct_fields__)
    with world.acting_as("operator") as deployment:
        lists, records = deployment.lists, deployment.records
        for chosen in product((False, True), repeat=len(choices)):
            search = Search(**{field: to for (field, to), on in zip(choices.items(), chosen, strict=True) if on})
            lists.page(search, 10)
            lists.count(search)
            find_tasks(deployment, "a", search, 10)
        list(lists.pages(Search(), 5))
        lists.page(Search(), 1, lists.page(Search(), 1).next)
        lists.recovered(since)
        lists.stuck(10)
        lists.count_by_reading(Search(labels={"a": "b", "c": "d"}))
        lists.named_like("ugg", 10)
        records.receipts_of(recorded_run(deployment, "buggy").run.id)
        records.stats("waits iowa", 10)
        records.pauses()
        records.tallies(since)
        records.heartbeat()
        deployment.topics.publish("commands", [Message(data=Command(action="replay", run="forgetful").encode())])


def _logs(world, plan):
    world.batch.queue, usual = (lambda _: Wait(30, fatal="No VM has agent reporting correctly")), world.batch.queue
    run_id = world.submit(planned_job(plan), "agentless")
    world.wait(2 * MINUTE)
    world.batch.queue = usual
    with world.acting_as("on_event") as deployment:  # `rebatch logs` needs the role that this function has
        assert deployment.logs.last_lines(run_id, [0], world.now - DAY, 10) == {0: []}
        assert deployment.logs.entries(run_id, 0, 0, Ration()).whole
    with world.acting_as("sweep") as deployment:  # and `rebatch audit`, the one with which this lists jobs
        assert run_id in [job.uid for job in deployment.batch.page_of_jobs("").jobs]


def _hangs(world, plan):
    """One task hangs, and another meets its time limit in silence."""
    settings = {"REBATCH_SETTINGS": "{idle_timeout: 2m}", "SECONDS": str(DAY)}
    world.submit(planned_job(plan, variables=settings), "hung")
    world.submit(planned_job(plan, variables=settings | {"SECONDS": "150", "EXIT": "50005"}), "overran")
    world.wait(7 * MINUTE)
    for name in ("hung", "overran"):
        assert world.run(name).failure_counts()[Cause.HUNG]
        assert world.run(name).state.ended or world.command({"action": "cancel", "run": name}).accepted
    world.wait(2 * MINUTE)


def _expiry(world, plan):
    world.deployment.storage.put_spec("a-run-with-no-record", Job({}))
    world.now += 91 * DAY
    world.sweep()
    assert world.deployment.storage.spec("a-run-with-no-record") is None
