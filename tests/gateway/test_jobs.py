"""A run is one job: CreateJob, GetJob and ListJobs."""

import uuid

import pytest
from google.api_core import exceptions
from google.cloud import batch_v1, batch_v1alpha

from rebatch.cloud.batch import from_json
from rebatch.cloud.database import Database
from rebatch.core.job.shapes import shape_of
from rebatch.core.policy import Policy
from rebatch.emulators.batch import TaskEnd, Wait
from rebatch.gateway import ledger_reader
from tests.gateway.clients import BUG, KILLED, PARENT, PREEMPTED, plain_job, tries
from tests.service.scenes import reject
from tests.world import DAY, HOUR, MINUTE, job

CROMWELL = {"submitter": "cromwell", "wdl-attempt": "1"}


def events(shown):
    return " ".join(event["description"] for event in shown["status"]["statusEvents"])


def test_a_retried_job_runs_until_its_retry_succeeds_under_its_own_name_and_uid(world, engine):
    world.batch.script = tries(PREEMPTED, KILLED)
    created = engine.create(plain_job(spot=True, labels=CROMWELL))
    states = []
    for _ in range(10):
        world.wait(30)
        states.append(engine.state())
    shown = engine.job()
    assert list(dict.fromkeys(states)) == ["RUNNING", "SUCCEEDED"] and len(world.jobs()) == 3
    assert (shown["name"], shown["uid"]) == (created["name"], created["uid"])
    assert "exit code" not in events(shown) and "FAILED" not in events(shown)
    assert shown["status"]["taskGroups"]["group0"]["counts"] == {"SUCCEEDED": "1"}
    first, second = (line for line in engine.told if line.startswith("retrying work"))
    assert "attempt 2" in first and "preempted" in first
    assert "attempt 3 (memory 4 GiB → 8 GiB" in second and "out_of_memory" in second


@pytest.mark.parametrize("outcome", [BUG, TaskEnd()])
def test_a_job_that_has_ended_runs_until_rebatch_has_judged_it(world, engine, outcome):
    world.batch.script = tries(outcome)
    engine.create()
    world.now += 2 * MINUTE
    world.batch.advance()
    assert world.jobs()[0]["status"]["state"] in ("SUCCEEDED", "FAILED")
    assert engine.state() == "RUNNING" and "FAILED" not in events(engine.job())
    world.deliver()
    assert engine.state() == world.jobs()[0]["status"]["state"]


def test_a_job_that_is_given_up_has_only_its_last_attempts_events(world, engine):
    world.batch.script = tries(PREEMPTED, BUG)
    engine.create(plain_job(spot=True))
    world.wait(10 * MINUTE)
    shown = engine.job()
    assert shown["status"]["state"] == "FAILED" and "exit code 3" in events(shown) and "50001" not in events(shown)
    engine.job()
    assert [line.partition(":")[0] for line in engine.told] == ["retrying work as attempt 2", "gave up on work"]
    assert "application" in engine.told[1]


def test_a_missing_output_fails_a_job_that_batch_says_succeeded(world, engine):
    world.cloud.storage.create_bucket("results")
    engine.create(plain_job(variables={"REBATCH_OUTPUTS": "gs://results/out.bam"}))
    world.wait(10 * MINUTE)
    assert {each["status"]["state"] for each in world.jobs()} == {"SUCCEEDED"}
    assert engine.state() == "FAILED" and "gs://results/out.bam" in events(engine.job())
    assert engine.task_states() == ["FAILED"]


def test_a_job_that_rebatch_cancels_to_move_it_is_never_shown_as_cancelled(world, engine):
    world.batch.queue = lambda each: Wait() if "rebatch-run" in each.labels else Wait(DAY, "stockout")
    engine.create(plain_job(spot=True))
    states = set()
    for _ in range(10):
        world.wait(HOUR, sweep_every=HOUR)
        states.add((world.jobs()[0]["status"]["state"], engine.state()))
    assert {("CANCELLATION_IN_PROGRESS", "RUNNING"), ("CANCELLED", "SUCCEEDED")} <= states
    assert not {shown for _, shown in states} & {"CANCELLED", "FAILED"}


def test_an_ended_job_stays_as_it_ended_when_its_jobs_are_deleted(world, engine, launch):
    world.batch.script = tries(PREEMPTED, BUG)
    engine.create(plain_job(spot=True))
    world.wait(10 * MINUTE)
    for each in world.jobs()[::-1]:
        world.batch.delete(each["name"])
        shown = launch(world).job()
        assert shown["status"]["state"] == "FAILED" and "50001" not in events(shown)
        world.wait(10 * MINUTE)
    with pytest.raises(exceptions.NotFound):
        engine.job()


def test_a_run_outlives_a_first_job_that_is_cleared_away(world, engine):
    world.batch.script = tries(PREEMPTED, TaskEnd(seconds=HOUR))
    created = engine.create(plain_job(spot=True))
    world.wait(5 * MINUTE)
    world.batch.delete(created["name"])
    world.wait(10 * MINUTE)
    assert len(world.jobs()) == 1 and (engine.state(), engine.job()["uid"]) == ("RUNNING", created["uid"])
    world.wait(HOUR, sweep_every=HOUR)
    assert engine.state() == "SUCCEEDED" and engine.task_states() == ["SUCCEEDED"]


def test_lists_leave_out_retries_and_filter_by_the_state_of_the_run(world, engine):
    scripts = {"saved": tries(PREEMPTED), "broken": tries(BUG), "slow": tries(PREEMPTED, TaskEnd(seconds=DAY))}
    world.batch.script = lambda each, index: scripts[each.labels["kind"]](each, index)
    for kind in scripts:
        engine.create(plain_job(spot=True, labels={"kind": kind}), kind)
    world.submit(plain_job(labels={"kind": "saved"}), "foreign")
    world.wait(10 * MINUTE)
    everything = {"saved": "SUCCEEDED", "broken": "FAILED", "slow": "RUNNING", "foreign": "FAILED"}
    assert len(world.jobs()) == 6 and engine.listed() == engine.listed(page_size=1) == everything
    for text, wanted in {
        'status.state="FAILED"': {"broken", "foreign"},
        '(status.state = "RUNNING" OR status.state="SUCCEEDED") AND (labels."kind" = "saved")': {"saved"},
        'status.state="RUNNING" OR labels.kind=broken': {"slow", "broken"},
        'NOT status.state="FAILED" create_time >= "2020-01-01T00:00:00+00:00"': {"saved", "slow"},
    }.items():
        assert set(engine.listed(filter=text, page_size=2)) == wanted, text
    with pytest.raises(exceptions.InvalidArgument, match="filter"):
        engine.listed(filter="(status.state = FAILED")


def test_a_healthy_job_costs_no_firestore_read_until_it_ends_and_then_one(world, engine):
    world.batch.script = lambda _, index: TaskEnd(seconds=HOUR if index else MINUTE)
    calls = world.cloud.firestore.faults.calls

    def calls_of_a_poll():
        before = calls.total()
        engine.state(), engine.listed(), engine.tasks(), engine.task(0)
        return calls.total() - before

    before = calls.total()
    engine.create(plain_job(tasks=2))
    assert calls.total() == before
    world.wait(5 * MINUTE)
    assert engine.task_states() == ["SUCCEEDED", "RUNNING"] and calls_of_a_poll() == 0
    world.wait(HOUR, sweep_every=HOUR)
    assert (calls_of_a_poll(), calls_of_a_poll(), engine.state()) == (1, 0, "SUCCEEDED")


def test_while_the_ledger_is_unreachable_a_run_stays_running_and_the_user_is_warned(world, engine, monkeypatch):
    monkeypatch.setattr(ledger_reader, "REST_S", 0)
    world.batch.script = tries(BUG)
    engine.create(job_id="seen")
    engine.create(job_id="unseen")
    world.wait(5 * MINUTE)
    assert engine.state("seen") == "FAILED"
    world.cloud.firestore.faults.fail("BatchGetDocuments", exceptions.InternalServerError("down"), times=99)
    assert engine.listed() == engine.listed() == {"seen": "FAILED", "unseen": "RUNNING"}
    assert engine.task_states(job_id="unseen") == ["RUNNING"]
    assert sum("the ledger cannot be read" in line for line in engine.told) == 1
    world.cloud.firestore.faults.clear()
    assert engine.state("unseen") == "FAILED" and "the ledger can be read again" in engine.told


def test_one_run_that_a_newer_release_wrote_does_not_hold_up_the_others(world, engine):
    newer, _ = engine.create(job_id="newer"), engine.create()
    world.wait(5 * MINUTE)
    Database(world.settings).client.document("runs", newer["uid"]).update({"format": 99})
    assert (engine.state("newer"), engine.state()) == ("RUNNING", "SUCCEEDED")
    assert len(engine.told) == 1 and "upgrade" in engine.told[0]


def test_an_opted_in_job_from_before_the_deployment_gets_batchs_own_answer(world, launch):
    world.batch.script = tries(BUG)
    world.submit(job(), "ancient")
    world.now += 2 * DAY
    world.batch.advance()
    world.take("events")
    assert launch(world).listed() == {"ancient": "FAILED"}


def test_a_job_is_shaped_by_the_policy_which_may_replace_the_engines_machine(world, launch):
    engine = launch(world, policy=Policy.parse("defaults: {machines: {deny: [e2, n1]}}"), gpus=0, labels={"team": "a"})
    with_gpu = plain_job(machine="custom-2-4096", labels=CROMWELL, task_spec={"maxRetryCount": 2})
    with_gpu["allocationPolicy"]["instances"][0]["policy"]["accelerators"] = [{"type": "nvidia-tesla-t4", "count": 1}]
    for number, spec in enumerate([with_gpu, plain_job(machine="e2-standard-2"), plain_job(machine="")]):
        created = engine.create(spec, f"job-{number}")
        shape = shape_of(created)
        assert shape.machine_type.split("-")[0] not in ("e2", "n1", "custom", "") and not shape.gpus
        assert created["labels"]["team"] == "a" and created["notifications"]
        assert "maxRetryCount" not in created["taskGroups"][0]["taskSpec"]
    assert shape_of(engine.create(plain_job(machine="c2-standard-4"))).machine_type == "c2-standard-4"


def test_a_machine_that_rebatch_chose_gives_way_when_batch_rejects_it(world, engine):
    reject(world, {"n2d"}, "at CreateJob")
    assert shape_of(engine.create(plain_job(machine=""))).machine_type == "c2d-highcpu-2"


def test_a_request_that_is_repeated_after_such_a_rejection_gets_the_same_job(world, engine):
    request = {
        "parent": PARENT,
        "job_id": "work",
        "job": from_json(plain_job(machine="")),
        "request_id": str(uuid.uuid4()),
    }
    create = world.batch.create
    reject(world, {"n2d"}, "at CreateJob")
    made = engine.client.create_job(request)
    assert engine.client.create_job(request).uid == made.uid
    world.batch.create = create  # as if Batch looked at the job's id before its machine
    assert engine.client.create_job(request).uid == made.uid and len(world.jobs()) == 1


def test_so_does_one_that_leaves_the_jobs_id_to_batch(world, engine):
    request = {"parent": PARENT, "job": from_json(plain_job(machine="")), "request_id": str(uuid.uuid4())}
    create = world.batch.create
    reject(world, {"n2d"}, "at CreateJob")
    made = engine.client.create_job(request)
    world.batch.create = create
    assert engine.client.create_job(request).uid == made.uid and len(world.jobs()) == 1


def test_an_engines_job_is_supervised_only_if_it_came_through_exec(world, engine):
    world.batch.script = tries(PREEMPTED)
    engine.create(plain_job(spot=True, labels=CROMWELL))
    world.submit(job(spot=True, labels=CROMWELL), "outside")
    world.wait(10 * MINUTE)
    assert engine.listed() == {"work": "SUCCEEDED", "outside": "FAILED"} and len(world.jobs()) == 3


def test_batchs_refusals_and_the_policys_reach_the_client(world, engine):
    engine.create()
    with pytest.raises(exceptions.AlreadyExists):
        engine.create()
    with pytest.raises(exceptions.InvalidArgument, match="no machine holds"):
        engine.create(plain_job(machine="", cpus=900), "huge")
    assert "huge was not created" in engine.told[0] and len(world.jobs()) == 1


def test_what_the_gateway_does_not_understand_passes_through(world, engine):
    transport = batch_v1alpha.BatchServiceClient.get_transport_class("grpc")(channel=engine.channel)
    alpha = batch_v1alpha.BatchServiceClient(transport=transport)
    spec = from_json(plain_job())
    alpha.create_job(parent=PARENT, job_id="alpha", job=batch_v1alpha.Job.deserialize(batch_v1.Job.serialize(spec)))
    engine.create(plain_job() | {"dependencies": [{"items": {"alpha": "SUCCEEDED"}}]}, "newer")
    engine.client.create_job(parent="projects/other/locations/us-central1", job_id="elsewhere", job=spec)
    assert [each.get("labels", {}) for each in world.jobs()] == [{}] * 3
    assert sum("rebatch will not retry them" in line for line in engine.told) == 3
    with pytest.raises(exceptions.MethodNotImplemented):
        engine.client.list_operations({"name": PARENT})


def test_in_observe_mode_a_job_is_only_opted_in_and_every_answer_is_batchs(make_world, launch):
    world = make_world("mode: observe")
    engine = launch(world, gpus=1)
    world.batch.script = tries(PREEMPTED)
    created = engine.create(plain_job(machine="e2-standard-2", spot=True, labels=CROMWELL))
    assert shape_of(created).machine_type == "e2-standard-2" and not shape_of(created).gpus
    world.now += 2 * MINUTE
    world.batch.advance()
    assert engine.job() == world.jobs()[0] and engine.state() == "FAILED"
    world.deliver()
    assert world.run().ended_at and "observe" in engine.told[0]


@pytest.mark.parametrize(
    ("machine", "model", "kept"),
    [("custom-2-4096", "none", False), ("custom-2-4096", "nvidia-tesla-t4", True), ("g2-standard-4", "none", True)],
)
def test_in_observe_mode_the_gpu_type_none_still_means_no_gpu(make_world, launch, machine, model, kept):
    spec = plain_job(machine=machine, labels=CROMWELL)
    [asked] = spec["allocationPolicy"]["instances"]
    asked["installGpuDrivers"], asked["policy"]["accelerators"] = True, [{"type": model, "count": 1}]
    [made] = launch(make_world("mode: observe")).create(spec)["allocationPolicy"]["instances"]
    assert ("installGpuDrivers" in made, "accelerators" in made["policy"]) == (kept, kept)
    assert made["policy"]["machineType"] == machine


def test_after_a_switch_to_observe_mode_a_new_gateway_still_shows_an_owed_retry_as_one_job(world, launch):
    world.batch.script = tries(PREEMPTED)
    launch(world).create(plain_job(spot=True, task_spec={"maxRetryCount": 1}))
    world.set_policy("mode: observe")
    restarted = launch(world)
    world.now += 2 * MINUTE
    world.batch.advance()
    assert (world.jobs()[0]["status"]["state"], restarted.state()) == ("FAILED", "RUNNING")
    world.wait(10 * MINUTE)
    assert restarted.state() == "SUCCEEDED"
