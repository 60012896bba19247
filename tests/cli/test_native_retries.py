"""`submit` takes Batch's own retries from a job only if rebatch is sure to make them instead."""

import pytest

from rebatch.emulators.batch import TaskEnd
from tests.cli.job_parts import task_spec
from tests.cli.on_call import rebatch_json
from tests.world import HOUR, job, original_index

ASKED = {"maxRetryCount": 2, "lifecyclePolicies": [{"action": "RETRY_TASK", "actionCondition": {"exitCodes": [50001]}}]}
OBSERVE = "{version: 1, mode: observe}"


def spot(*runnables, tasks=3, **options):
    task_spec = ASKED | ({"runnables": list(runnables)} if runnables else {})
    return job(tasks=tasks, spot=True, task_spec=task_spec, **options)


def container(**fields):
    return {"container": {"imageUri": "tool:1", **fields}}


def preempt_task_0_once(world):
    seen = []

    def script(batch_job, position):
        seen.append(index := original_index(batch_job, position))
        return TaskEnd(50001 if index == 0 and seen.count(0) == 1 else 0)

    world.batch.script = script


LEFT = {
    "observe mode": (spot(), OBSERVE, "only observes"),
    "an engine's job": (spot(labels={"submitter": "cromwell"}), "", "Cromwell"),
    "indivisible": (spot(container(options="--entrypoint=tool")), "", "all together"),
    "a gang": (spot(requireHostsFile=True), "", "all together"),
    "in order": (spot(schedulingPolicy="IN_ORDER"), "", "IN_ORDER"),
    "no entrypoint": (spot(container()), "", "/bin/sh"),
    "perhaps no shell": (spot(container(entrypoint="tool")), "", "/bin/sh"),
    "one container, perhaps with no shell": (spot(container(entrypoint="tool"), tasks=1), "", "/bin/sh"),
    "no wrapper": (spot(container(), variables={"REBATCH_REINDEX": "program"}), "", "keep the job's id"),
    "the id in an option": (spot(container(entrypoint="sh", options="-h $BATCH_JOB_ID"), tasks=1), "", "BATCH_JOB_ID"),
    "not as root": (spot(runAsNonRoot=True), "", "runAsNonRoot"),
    "no room for labels": (spot(labels={f"k{n}": "v" for n in range(61)}), "", "too large"),
}
TAKEN = {
    "a script": spot(),
    "a shell in a container": spot(container(entrypoint="/bin/bash")),
    "one container": spot(container(entrypoint="/bin/sh"), tasks=1),
    "no index to restore": spot(variables={"REBATCH_REINDEX": "program"}),
}


@pytest.mark.parametrize(("spec", "policy", "why"), LEFT.values(), ids=LEFT)
def test_a_job_that_succeeds_on_batch_alone_succeeds_through_submit(save, make_world, spec, policy, why):
    world = make_world(policy)
    world.sweep()
    preempt_task_0_once(world)
    answer = rebatch_json("submit", save("job.json", spec))
    world.wait(HOUR, sweep_every=HOUR / 4)
    assert [each["status"]["state"] for each in world.jobs()] == ["SUCCEEDED"]
    assert ASKED.items() <= task_spec(answer["job"]).items()
    assert not any("rebatch makes those retries" in change for change in answer["changes"])
    assert any("maxRetryCount 2 stays" in each and why in each for each in answer["warnings"])


@pytest.mark.parametrize("spec", TAKEN.values(), ids=TAKEN)
def test_retries_that_are_taken_are_made(save, world, spec):
    preempt_task_0_once(world)
    answer = rebatch_json("submit", save("job.json", spec))
    world.wait(HOUR, sweep_every=HOUR / 4)
    assert "maxRetryCount" not in task_spec(answer["job"])
    assert (len(world.jobs()), world.run(answer["run"]).state) == (2, "succeeded")


def test_the_deployments_mode_counts_whichever_policy_shapes_the_job(save, make_world):
    make_world(OBSERVE).sweep()
    answer = rebatch_json("submit", save("job.json", spot()), "--policy", save("policy.yaml", "version: 1"))
    assert task_spec(answer["job"])["maxRetryCount"] == 2


def test_a_copy_of_a_job_gets_back_what_was_taken(save):
    def dry_run(spec, policy):
        return rebatch_json("submit", save("job.json", spec), "--dry-run", "--policy", save("policy.yaml", policy))

    answer = dry_run(dry_run(spot(), "version: 1")["job"], OBSERVE)
    assert ASKED.items() <= task_spec(answer["job"]).items()
    assert answer["changes"] == ["REBATCH_RETRIES → maxRetryCount 2"]
