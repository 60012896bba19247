import json
import subprocess
import sys
from copy import deepcopy
from datetime import timedelta

import pytest
from google.cloud import batch_v1
from google.protobuf.duration_pb2 import Duration

import rebatch
from rebatch.cloud.batch import from_json
from tests.cli.on_call import functions_running, mixed, rebatch_json
from tests.world import HOUR, job, memory_mib


def test_importing_the_package_imports_nothing_more():
    code = (
        "import sys, rebatch; print(*(name for name in sys.modules if name.startswith(('rebatch', 'google.cloud.'))))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["rebatch.version", "rebatch"]


def test_the_surface_is_nine_names():
    functions = ["cancel", "explain", "prepare", "replay", "status", "submit", "tasks", "wait"]
    assert sorted(rebatch.__all__) == ["Policy", *functions]
    assert all(callable(getattr(rebatch, name)) for name in rebatch.__all__)
    assert not hasattr(rebatch, "Prepared")


def test_prepare_shapes_a_copy():
    mine = from_json(job(machine=""))
    prepared = rebatch.prepare(
        mine, policy=rebatch.Policy.parse("defaults: {machines: {allow: [c2d]}}"), region="us-east1"
    )
    assert prepared.job.allocation_policy.instances[0].policy.machine_type.startswith("c2d-")
    assert prepared.region == "us-east1"
    assert mine == from_json(job(machine=""))


def test_tasks_gives_the_rows_of_the_command(world):
    world.batch.script = mixed
    rebatch.submit(job(spot=True), job_id="work", tasks=[{"sample": name} for name in "ABCD"], name_by="sample")
    world.wait(3 * HOUR, sweep_every=HOUR)

    tasks = rebatch.tasks("work")

    unmeasured = dict.fromkeys(("used_memory_mib", "cpus", "used_cpus"))
    assert [vars(task) for task in tasks] == [unmeasured | row for row in rebatch_json("tasks", "work")["tasks"]]
    assert (tasks[3].name, tasks[3].state, tasks[3].cause, tasks[3].seconds) == ("D", "failed", "application", HOUR)
    assert rebatch.tasks("work", indices=0, names="D") == tasks[::3]
    with pytest.raises(ValueError, match="no task named 'E'"):
        rebatch.tasks("work", names=["E"])


def test_submit_and_wait(world):
    world.batch.script = mixed
    submitted = rebatch.submit(from_json(job(tasks=6, spot=True)), job_id="work")
    again = rebatch.submit(from_json(job(tasks=6, spot=True)), job_id="work")
    assert (again.run, again.created, submitted.created) == (submitted.run, False, True)
    with pytest.raises(ValueError, match="a different job"):
        rebatch.submit(from_json(job(tasks=7)), job_id="work")
    with pytest.raises(TimeoutError):
        rebatch.wait(submitted.run, timeout_s=0)

    with functions_running(world, HOUR / 2):
        outcome = rebatch.wait(submitted.run, timeout_s=120)
    assert (outcome.state, outcome.tasks) == ("failed", {"succeeded": 5, "failed": 1, "cancelled": 0})
    assert [reason.split(".")[0] for reason in outcome.reasons] == ["application: exit code 3"]
    causes = {finding.indices: finding.cause for finding in rebatch.explain(submitted.job.name)}
    assert causes == {(1,): "preempted", (2,): "out_of_memory", (3,): "application"}


def test_status_does_not_wait(world):
    world.batch.script = mixed
    run = world.submit(job(tasks=6, spot=True))
    unseen = rebatch.status("work")
    assert (unseen.run, unseen.state, unseen.ended, unseen.tasks["active"]) == (run, "active", False, 6)

    world.command({"action": "pause", "all": True})
    world.wait(2 * HOUR, sweep_every=HOUR)
    held = rebatch.status(run)
    assert (held.state, held.ended) == ("held", False)
    assert held.tasks == {"active": 0, "held": 2, "succeeded": 3, "failed": 1, "cancelled": 0}
    assert ["resume --all" in reason for reason in held.reasons] == [True, False]


def test_cancel_and_replay(world):
    world.batch.script = mixed
    run = world.submit(job(tasks=6))
    with functions_running(world):
        accepted = rebatch.cancel("work", reason="wrong input")
    assert (accepted.run, accepted.message) == (run, "cancelling tasks 0-5")
    world.wait(300)
    cancelled = rebatch.status(run)
    assert (cancelled.state, cancelled.ended) == ("cancelled", True) and "wrong input" in cancelled.reasons[0]

    with functions_running(world):
        with pytest.raises(ValueError, match="cancel refused: there is nothing to cancel"):
            rebatch.cancel(run)
        assert rebatch.replay(run, indices=[2, 0], memory="8GiB", key="k").message == "replaying tasks 0,2"
        with pytest.raises(ValueError, match="already replayed"):
            rebatch.replay(run, indices=4, key="k")
    assert not rebatch.status(run).ended
    world.wait(2 * HOUR, sweep_every=HOUR)
    assert (rebatch.status(run).tasks["succeeded"], len(world.jobs())) == (2, 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"indices": []}, "empty"),
        ({"indices": [-1]}, "-1"),
        ({"memory": "lots"}, "lots"),
        ({"run": "no"}, "no run"),
        ({"names": "S1"}, "name"),
    ],
)
def test_a_bad_replay_is_never_sent(world, options, words):
    world.submit(job())
    with pytest.raises(ValueError, match=words):
        rebatch.replay(**{"run": "work"} | options)
    assert world.take("commands") == []


def test_a_command_that_gets_no_answer_times_out(world):
    with pytest.raises(TimeoutError, match="may still be applied"):
        rebatch.cancel(world.submit(job()), timeout_s=0)


def test_explain_takes_a_job_and_its_tasks():
    failed = from_json(job(tasks=3) | {"status": {"state": "FAILED"}})
    event = {"task_state": "FAILED", "task_execution": {"exit_code": 1}}
    task = batch_v1.Task(name="tasks/2", status={"state": "FAILED", "status_events": [event]})
    (finding,) = rebatch.explain(failed, tasks=[task], log="MemoryError")
    assert (finding.indices, finding.cause, memory_mib(finding.next_job)) == ((2,), "out_of_memory", 8192)


def keywords(duration, runnable=None):
    task_spec = {"runnables": [runnable or {"script": {"text": "work"}}], "max_run_duration": duration}
    spot = {"policy": {"provisioning_model": batch_v1.AllocationPolicy.ProvisioningModel.SPOT}}
    return {"task_groups": [{"task_count": 3, "task_spec": task_spec}], "allocation_policy": {"instances": [spot]}}


MINE = batch_v1.Job(keywords("90s"))
DICTS = {
    "a file's JSON": json.loads(batch_v1.Job.to_json(MINE, use_integers_for_enums=False)),
    "to_dict": batch_v1.Job.to_dict(MINE),
    "seconds": keywords({"seconds": 90}),
    "timedelta": keywords(timedelta(seconds=90)),
    "messages": keywords(Duration(seconds=90), batch_v1.Runnable(script={"text": "work"})),
}


@pytest.mark.parametrize("written", DICTS.values(), ids=DICTS)
def test_a_dict_means_what_the_job_does(written):
    before, policy = deepcopy(written), rebatch.Policy()
    assert rebatch.prepare(written, policy=policy) == rebatch.prepare(MINE, policy=policy)
    assert rebatch.explain(written, exit_code=137, policy=policy)[0].cause == "out_of_memory"
    assert written == before


def test_a_mistake_in_a_dict_names_the_key_and_the_fix():
    with pytest.raises(ValueError, match=r"^taskGroups\[0\]\.taskCuont: .*taskCount"):
        rebatch.prepare(job(taskCuont=3))
    with pytest.raises(TypeError, match=r"batch_v1\.Job or a dict, not list"):
        rebatch.prepare([job()])
