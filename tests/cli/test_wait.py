import pytest
from google.api_core import exceptions

from rebatch.cloud.errors import CloudError
from rebatch.cloud.settings import Settings
from rebatch.core.errors import BadInput
from rebatch.emulators.batch import TaskEnd
from rebatch.service.client.wait import LONGEST_OUTAGE_S, wait
from rebatch.service.deployment import Deployment
from tests.cli.on_call import ended, functions_running, mixed, on_a_terminal, rebatch, rebatch_json, said
from tests.world import HOUR, MINUTE, PROJECT, REGION, job, try_number

JOBS = f"projects/{PROJECT}/locations/{REGION}/jobs"


def preempted_once(batch_job, _):
    return TaskEnd(50001 if try_number(batch_job) == 1 else 0, 5)


def test_the_exit_status_tells_how_the_run_ended(world):
    ended(world, "fine", 0)
    ended(world, "bug", 3)
    world.batch.script = lambda *_: TaskEnd(0, HOUR)
    slow, stopped = world.submit(job(), "slow"), world.submit(job(), "stopped")
    world.wait(1)
    world.command({"action": "cancel", "run": stopped})
    world.wait(5 * MINUTE)

    assert rebatch("wait", "fine").output == "fine succeeded\n"
    assert "application: exit code 3" in said(rebatch("wait", "bug", status=1))
    assert rebatch_json("wait", "stopped", status=1)["state"] == "cancelled"
    assert f"run {slow} is still active" in said(rebatch("wait", "slow", "--timeout", "10ms", status=124))
    assert "has no unit" in said(rebatch("wait", "slow", "--timeout", "10", status=2))


@pytest.mark.parametrize("called", ["work", f"{JOBS}/work", "{uid}"])
def test_a_job_that_the_ledger_has_not_seen_is_followed_through_its_retry(world, called):
    world.batch.script = preempted_once
    uid = world.submit(job(spot=True))
    seen = []

    run = wait(world.deployment, called.format(uid=uid), sleep=world.wait, on_progress=seen.append)

    assert (run.id, run.state, len(run.attempts)) == (uid, "succeeded", 2)
    assert (seen[0].state, seen[-1]) == ("active", run)


def test_a_reused_id_means_the_new_job_not_the_run_that_the_ledger_has(world):
    old = ended(world, "work", 1)
    world.batch.delete(f"{JOBS}/work")
    world.wait(5 * MINUTE)
    world.batch.script = lambda *_: TaskEnd(0, 5)
    new = world.submit(job())

    assert wait(world.deployment, old, sleep=world.wait).state == "failed"
    assert wait(world.deployment, "work", sleep=world.wait).id == new


@pytest.mark.parametrize(
    "called", ["nothing", "loner", "not a name", "", f"projects/another/locations/{REGION}/jobs/work"]
)
def test_an_unknown_run_or_a_job_that_did_not_opt_in_is_refused_at_once(world, called):
    world.submit(job() | {"notifications": []}, "loner")
    world.submit(job())
    assert "no run is known" in said(rebatch("wait", called, "--timeout", "5s", status=2))


def test_a_job_that_is_deleted_unseen_ends_the_wait(world):
    world.submit(job())

    def delete(_):
        world.batch.delete(f"{JOBS}/work")
        world.now += HOUR
        world.batch.advance()

    with pytest.raises(BadInput, match="deleted before rebatch saw it"):
        wait(world.deployment, "work", sleep=delete)


def test_batch_need_not_be_readable(world):
    run = ended(world, "work", 0)
    emulators = {service: host for service, host in world.settings.emulators.items() if service != "Batch"}
    without_batch = Deployment.connect(Settings(PROJECT, emulators=emulators), world.deployment.policy)
    assert wait(without_batch, "work").id == run


def test_the_timeout_is_kept(world):
    world.batch.script = lambda *_: TaskEnd(0, HOUR)
    world.submit(job())
    began = world.now
    with pytest.raises(TimeoutError, match="still active after 2m"):
        wait(world.deployment, "work", timeout_s=120, sleep=world.wait)
    assert world.now - began == pytest.approx(120, abs=0.01)


def with_outage(world, error, times):
    """A `sleep` during whose first call Firestore begins to fail."""
    planned = [error]

    def sleep(seconds):
        world.now += MINUTE
        if planned:
            world.wait(seconds)
            world.cloud.firestore.faults.fail("BatchGetDocuments", planned.pop(), times=times)

    world.submit(job())
    return sleep


def test_a_passing_outage_is_ridden_out(world):
    sleep = with_outage(world, exceptions.InternalServerError("down"), times=10)
    assert wait(world.deployment, "work", sleep=sleep).state == "succeeded"


@pytest.mark.parametrize(
    ("error", "lasted_s"),
    [(exceptions.InternalServerError("down"), LONGEST_OUTAGE_S), (exceptions.PermissionDenied("no"), 0)],
)
def test_an_outage_that_lasts_or_a_refusal_ends_the_wait(world, error, lasted_s):
    sleep, began = with_outage(world, error, times=100), world.now
    with pytest.raises(CloudError):
        wait(world.deployment, "work", sleep=sleep)
    assert lasted_s < world.now - began < lasted_s + 2 * MINUTE


def test_a_terminal_shows_progress(world):
    world.batch.script = mixed
    world.submit(job(tasks=3, spot=True))
    world.wait(1)
    with functions_running(world, seconds_a_turn=10):
        status, shown = on_a_terminal("wait", "work")
    assert status == 0
    assert "3/3" in shown and "tasks ended" in shown and "3 succeeded" in shown
