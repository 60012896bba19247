"""What each try of an Airflow task does with the task's run. These need no Airflow."""

import json
import subprocess
import sys
from dataclasses import replace

import grpc
import pytest
from google.cloud import batch_v1
from google.oauth2.credentials import Credentials

from rebatch.cloud.errors import CloudError
from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.core.model.job import JobName
from rebatch.emulators.batch import TaskEnd
from rebatch.files.dicts import job_from_dict
from rebatch.service.client.airflow_task import runs
from rebatch.service.client.airflow_task.rules import Try, is_abandoned, key_of, upstream_of
from rebatch.service.deployment import Deployment
from tests.cli.on_call import functions_running, rebatch_json
from tests.gateway.clients import plain_job
from tests.world import DAY, HOUR, MINUTE, PROJECT, REGION, try_number

INSTANCE = ("http://airflow.example", "nightly", "monday", "align", -1)
TASK = key_of(*INSTANCE)
# With retries=1. Clearing a task gives it all its retries again.
FIRST, RETRY, CLEARED, CLEARED_AGAIN = Try(TASK, 1, 1), Try(TASK, 2, 1), Try(TASK, 2, 2), Try(TASK, 3, 3)


def begin(world, this, name="work", spec=None):
    return runs.begin(world.deployment, this, Job(spec or plain_job()), JobName(REGION, name))


def watch(world, begun, deadline=None):
    return runs.Watch(world.deployment, begun.run_id, begun.job, deadline)


def pass_time(world, seconds):
    world.wait(seconds, sweep_every=10 * MINUTE)


def brought_to(world, state, this=FIRST):
    """The first try's run, in that state."""
    ends = {"succeeded": TaskEnd(0), "failed": TaskEnd(3), "held": TaskEnd(137, 5 * MINUTE)}
    world.batch.script = lambda job, index: ends.get(state, TaskEnd(0, DAY)) if try_number(job) == 1 else TaskEnd(0)
    begun = begin(world, this)
    if state in ("cancelled", "held"):
        world.wait(MINUTE)
        assert world.command({"action": "pause" if state == "held" else "cancel", "run": begun.run_id}).accepted
    if state != "unrecorded":
        pass_time(world, 10 * MINUTE)
        assert world.run().state == state
    return begun


def delete(world):
    world.batch.delete(JobName(REGION, "work").path(PROJECT))
    pass_time(world, 10 * MINUTE)


@pytest.mark.parametrize("state", ["unrecorded", "active", "held", "succeeded", "failed", "cancelled"])
def test_airflows_own_retry_rejoins_even_under_another_name(world, state):
    first = brought_to(world, state)
    assert begin(world, RETRY, "work-try-2").run_id == first.run_id
    assert len(world.jobs()) == 1


@pytest.mark.parametrize("state", ["unrecorded", "active", "held", "succeeded", "failed", "cancelled"])
def test_a_cleared_task_rejoins_its_run_and_is_warned_if_that_is_over(world, state):
    first, second = brought_to(world, state), begin(world, CLEARED)
    assert (second.run_id, len(world.jobs())) == (first.run_id, 1)
    assert any("delete job work" in each for each in second.warnings) is (state in ("succeeded", "failed", "cancelled"))


@pytest.mark.parametrize("state", ["active", "succeeded"])
def test_under_a_new_name_it_rejoins_only_a_run_that_goes_on(world, state):
    first = brought_to(world, state)
    assert (begin(world, CLEARED, "work-try-2").run_id == first.run_id) is (state == "active")


def test_once_its_job_is_deleted_it_starts_anew(world):
    first = brought_to(world, "succeeded")
    delete(world)
    second = begin(world, CLEARED)
    assert (second.job, second.run_id == first.run_id) == (first.job, False)


@pytest.mark.parametrize("this", [CLEARED, RETRY], ids=["cleared", "as Airflow 2 clears a running task"])
@pytest.mark.parametrize("state", ["active", "succeeded"])
def test_a_task_cleared_with_one_upstream_never_gets_the_result_of_the_old_inputs(world, state, this):
    first = brought_to(world, state)
    with functions_running(world, 0.2):
        second = begin(world, this._replace(upstream="other"))
    world.deliver()
    assert second.job.id.startswith("work-") and world.run(first.run_id).ended_at <= world.run(second.run_id).created_at
    assert begin(world, CLEARED_AGAIN._replace(upstream="other")).run_id == second.run_id
    assert len(world.jobs()) == 2


@pytest.mark.parametrize("state", ["active", "succeeded", "failed"])
def test_where_airflow_cannot_tell_whether_one_has_run_again_an_old_success_is_not_taken(world, state):
    unknown = upstream_of(None, {"fetch"})
    first = brought_to(world, state, FIRST._replace(upstream=unknown))
    assert (begin(world, CLEARED._replace(upstream=unknown)).run_id == first.run_id) is (state != "succeeded")


def test_only_a_new_run_of_an_ancestor_changes_what_is_upstream():
    def upstream(fetch_s, report_s):
        return upstream_of([("fetch", -1, fetch_s), ("report", -1, report_s)], {"fetch"})

    assert upstream(1.5, None) == upstream(1.5, 3.0) != upstream(1.6, 3.0)


@pytest.mark.parametrize("name", ["work", "work-try-2"])
def test_a_task_cleared_after_a_replay_has_succeeded_runs_nothing_again(world, name):
    first = brought_to(world, "failed")
    assert f"rebatch replay {first.run_id}" in watch(world, first).look().message
    assert world.command({"action": "replay", "run": first.run_id}).accepted
    pass_time(world, 10 * MINUTE)
    second = begin(world, CLEARED, name)
    assert (second, watch(world, second).look().verdict) == (first._replace(warnings=()), "succeeded")


def test_a_cleared_task_rejoins_the_run_that_continues_its_own(world, tmp_path):
    brought_to(world, "failed")
    (tmp_path / "job.yaml").write_text(json.dumps(plain_job(memory=2048)))
    with functions_running(world):
        later = rebatch_json("submit", str(tmp_path / "job.yaml"), "--continue", "work")["run"]
    world.deliver()
    assert begin(world, CLEARED).run_id == later


def test_under_a_new_name_a_task_cleared_while_its_run_is_stopping_starts_anew_once_it_has_stopped(world):
    first = brought_to(world, "active")
    world.command({"action": "cancel", "run": first.run_id})
    assert world.run().ended_at is None
    with functions_running(world, 0.5):
        second = begin(world, CLEARED, "work-try-2")
    world.deliver()
    assert world.run(first.run_id).ended_at <= world.run(second.run_id).created_at


def test_a_job_that_was_edited_replaces_the_live_one_and_never_runs_beside_it(world):
    first = brought_to(world, "active")
    with functions_running(world, 0.2):
        second = begin(world, CLEARED, spec=plain_job(variables={"FIXED": "yes"}))
    world.deliver()
    assert world.run(first.run_id).state == "cancelled"
    assert world.run(first.run_id).ended_at <= world.run(second.run_id).created_at


def test_neither_a_moved_tag_nor_a_new_policy_makes_it_another_job(world):
    image = f"us-docker.pkg.dev/{PROJECT}/tools/align:latest"
    spec = plain_job(task_spec={"runnables": [{"container": {"imageUri": image}}]})
    world.cloud.registry.add(image, entrypoint=["old"])
    first = begin(world, FIRST, spec=spec)
    world.cloud.registry.add(image, entrypoint=["new"])
    world.set_policy("defaults: {measure: true}")
    world.sweep()
    assert begin(world, CLEARED, spec=spec).run_id == first.run_id
    pass_time(world, 10 * MINUTE)
    begin(world, CLEARED_AGAIN, "work-try-3", spec)
    old, new = (each.task_groups[0].task_spec.runnables for each in world.batch.jobs())
    assert {step.container.image_uri for step in old if "@" in step.container.image_uri}.isdisjoint(
        step.container.image_uri for step in new
    )
    assert any("@" in step.container.image_uri for step in old)


@pytest.mark.parametrize("part", range(5), ids=["installation", "dag", "dag run", "task", "map index"])
def test_another_task_with_the_same_name_is_refused_until_the_job_is_deleted(world, part):
    first = brought_to(world, "succeeded")
    other = Try(key_of(*INSTANCE[:part], 0, *INSTANCE[part + 1 :]), 2, 1)
    with pytest.raises(BadInput, match="a job_name of its own"):
        begin(world, other)
    delete(world)
    second = begin(world, other)
    assert (second.job, second.run_id == first.run_id) == (first.job, False)


def test_a_run_is_rejoined_and_returned_though_its_first_job_was_deleted(world):
    first = brought_to(world, "held")
    delete(world)
    assert begin(world, CLEARED).run_id == first.run_id
    world.command({"action": "resume", "run": first.run_id})
    pass_time(world, 10 * MINUTE)
    shown = runs.as_one_job(world.deployment, first.run_id)
    assert (shown["name"], shown["uid"]) == (first.job.path(PROJECT), first.run_id)
    assert shown["status"]["state"] == batch_v1.JobStatus.State.SUCCEEDED


def test_a_job_that_needed_no_retry_is_returned_as_batch_has_it(world):
    first = brought_to(world, "succeeded")
    assert runs.as_one_job(world.deployment, first.run_id) == batch_v1.Job.to_dict(world.batch.jobs()[0])


def test_a_retried_array_is_returned_as_one_job_that_succeeded(world):
    world.batch.script = lambda job, index: TaskEnd(137 if (try_number(job), index) == (1, 2) else 0)
    first = begin(world, FIRST, spec=plain_job(tasks=3))
    pass_time(world, 10 * MINUTE)
    shown, own = runs.as_one_job(world.deployment, first.run_id), world.batch.jobs()[0]
    assert own.status.state.name == "FAILED"
    assert shown | {"status": None} == batch_v1.Job.to_dict(own) | {"status": None}
    assert shown["status"]["state"] == batch_v1.JobStatus.State.SUCCEEDED
    assert shown["status"]["task_groups"]["group0"]["counts"] == {"SUCCEEDED": "3"}


def test_a_job_is_the_same_as_a_message_and_as_the_dict_that_airflow_makes_of_it():
    spec = plain_job(tasks=2, variables={"A": "1"}, task_spec={"maxRunDuration": "60s"})
    message = batch_v1.Job.from_json(json.dumps(spec))
    assert job_from_dict(batch_v1.Job.to_dict(message), strict=True).json == job_from_dict(spec, strict=True).json


def test_a_hold_is_a_warning_at_once_and_fails_the_task_after_an_hour(world):
    first = brought_to(world, "held")
    news = [watch(world, first).look()]
    world.wait(HOUR, sweep_every=HOUR)
    news.append(watch(world, first).look())
    assert [each.verdict for each in news] == ["warn", "held"]
    assert all(f"rebatch resume {first.run_id}" in each.message for each in news)
    assert world.run().state == "held"


def test_a_hold_that_lifts_itself_is_waited_out(make_world):
    world = make_world("defaults: {limits: {max_active_retries: 1}}")
    world.batch.script = lambda job, index: TaskEnd(137) if try_number(job) == 1 else TaskEnd(0, DAY)
    begin(world, FIRST)
    pass_time(world, 10 * MINUTE)
    second = begin(world, Try(key_of(*INSTANCE[:4], 1), 1, 1), "other")
    pass_time(world, 10 * MINUTE)
    world.wait(HOUR, sweep_every=HOUR)
    assert (world.run("other").state, watch(world, second).look().verdict) == ("held", "wait")


@pytest.mark.parametrize("state", ["unrecorded", "active"])
def test_a_deployment_that_has_stopped_is_named(world, state):
    watching = watch(world, brought_to(world, state))
    assert watching.look().verdict == "wait"
    world.now += HOUR
    assert "rebatch doctor" in watching.look().message


def unreachable(*_):
    raise CloudError("Firestore cannot be reached")


@pytest.mark.parametrize("ledger_is_readable", [True, False])
def test_the_deadline_cancels_the_run(world, monkeypatch, ledger_is_readable):
    watching = watch(world, brought_to(world, "active"), world.now + MINUTE)
    if not ledger_is_readable:
        monkeypatch.setattr(runs, "look", unreachable)
    assert not watching.look().is_final
    world.wait(MINUTE)
    with functions_running(world):
        assert watching.look().verdict == "timed_out"
    pass_time(world, 10 * MINUTE)
    assert [cohort.reason for cohort in world.run().cohorts] == ["cancelled by command: its Airflow task timed out"]


def test_a_run_that_has_succeeded_is_not_timed_out(world):
    assert watch(world, brought_to(world, "succeeded"), world.now - 1).look().verdict == "succeeded"


@pytest.mark.parametrize("policy", ["", "mode: observe"])
@pytest.mark.parametrize("state", ["unrecorded", "active"])
def test_a_killed_task_stops_its_job(make_world, policy, state):
    world = make_world(policy)
    brought_to(world, state)
    with functions_running(world):
        runs.abandon(world.deployment, TASK, REGION, runs.KILLED)
    pass_time(world, 10 * MINUTE)
    assert [each.status.state.name for each in world.batch.jobs()] == ["CANCELLED"]


@pytest.mark.parametrize(
    ("state", "last_try", "abandoned"),
    [
        pytest.param("failed", False, True, id="marked failed"),
        pytest.param("success", False, True, id="marked success"),
        pytest.param("skipped", False, True, id="dagrun_timeout"),
        pytest.param("removed", False, True, id="deleted"),
        pytest.param("running", True, True, id="SIGTERM with no retry left"),
        pytest.param("running", False, False, id="SIGTERM with a retry left"),
        pytest.param("restarting", True, False, id="cleared in a worker"),
        pytest.param(None, True, False, id="cleared while deferred"),
        pytest.param("queued", True, False, id="cleared, and queued again"),
        pytest.param("deferred", True, False, id="the triggerer restarts"),
    ],
)
def test_a_kill_cancels_only_if_no_try_will_come(state, last_try, abandoned):
    assert is_abandoned(state, last_try=last_try) is abandoned


def test_the_given_credentials_are_the_only_ones_used(world, monkeypatch):
    """With no emulator in its settings, but with each channel led to one."""
    given, used = Credentials("made-up"), {}

    def open_channel(target, credentials, **_):
        used[target.partition(".")[0]] = credentials
        return grpc.insecure_channel(world.env["BATCH_EMULATOR_HOST"])

    world.sweep()
    monkeypatch.setattr("google.api_core.grpc_helpers.create_channel", open_channel)
    monkeypatch.setattr("google.auth.default", lambda *_, **__: pytest.fail("the default credentials were read"))
    monkeypatch.delenv("FIRESTORE_EMULATOR_HOST")
    monkeypatch.delenv("PUBSUB_EMULATOR_HOST")
    deployment = Deployment.connect(replace(world.settings, emulators={}, credentials=given), world.deployment.policy)
    runs.begin(deployment, FIRST, Job(plain_job()), JobName(REGION, "work"))
    assert used == dict.fromkeys(["batch", "firestore", "pubsub"], given)
    assert deployment.registry._google_token() == "made-up"
    assert deployment.storage._client._credentials is given


def test_only_its_own_module_imports_airflow():
    code = "import sys; sys.modules['airflow'] = None; from rebatch import *; print(submit.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "submit\n"
