"""`submit --continue` runs what a run has not done, and no task ever runs in both."""

from contextlib import nullcontext

import pytest

from rebatch.cloud.errors import CloudError, Denied
from rebatch.core.build.cleaning import clean
from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.core.machines.machine_types import usd_per_task_hour
from rebatch.core.model.cohort import State
from rebatch.core.model.indices import Indices, format_indices
from rebatch.core.present.search import Search
from rebatch.core.present.views import run_view, summary
from rebatch.core.submit.continuation import plan_continuation
from rebatch.core.submit.correcting import correction
from rebatch.emulators.batch import TaskEnd
from rebatch.service.client.continuing import continue_run, rows_job
from rebatch.service.client.tasks import earlier_histories, read_tasks
from tests.continuing import Lab, samples, spelt_states
from tests.world import HOUR, MINUTE, PROJECT, job, original_index, variable


@pytest.fixture
def lab(world):
    return Lab(world)


def test_the_failed_the_changed_and_the_new_run_at_their_own_indices(lab):
    lab.submit(samples(6, S1="bad", S4="bad"))
    corrected = [{"sample": "A", "input": "good a"}, *reversed(samples(6, S2="good again"))]
    assert lab.finish(corrected) == [(1, "S1"), (2, "S2"), (4, "S4"), (6, "A")]
    assert spelt_states(lab.world.run("tuesday")) == {"succeeded": "0-6"}


def test_the_old_run_points_to_the_new_and_asks_for_nobody(lab, world):
    lab.submit(samples(2, S1="bad"))
    lab.finish(samples(2))
    new = world.run("tuesday").id
    assert (world.run("monday").successor.run, world.run("monday").check_at) == (new, None)
    assert world.deployment.lists.count(Search(state=State.FAILED)) == 0
    for command in ({"action": "replay"}, {"action": "replay", "names": "S0"}, {"action": "cancel", "names": "S1"}):
        receipt = world.command({"run": "monday", **command})
        assert (receipt.refusal, new in receipt.message) == ("continued", True)


def test_with_nothing_to_do_nothing_is_created_or_claimed(lab, world):
    lab.submit(samples(3))
    done = lab.go_on(samples(3)[::-1])
    assert (done.created, done.kept, len(world.jobs()), world.run("monday").successor) == (False, 3, 1, None)


def test_without_a_sheet_it_takes_the_runs_own(lab):
    lab.submit(samples(3, S1="bad"))
    assert lab.finish(None) == [(1, "S1")]


def test_a_continuation_can_be_continued_and_retried(lab, world):
    lab.submit(samples(4, S1="bad", S2="bad"))
    assert lab.finish(samples(5, S1="needs 8192", S2="bad too")) == [(1, "S1"), (1, "S1"), (2, "S2"), (4, "S4")]
    assert spelt_states(world.run("tuesday")) == {"succeeded": "0-1,3-4", "failed": "2"}
    assert lab.finish(samples(5, S1="needs 8192"), "tuesday", "wednesday") == [(2, "S2")]
    assert spelt_states(world.run("wednesday")) == {"succeeded": "0-4"}


def test_each_task_starts_at_the_size_that_it_had_reached_and_no_other_does(lab):
    lab.submit(samples(4, S0="needs 16384 bad", S1="needs 8192 bad", S2="bad"))
    lab.started.clear()
    lab.finish(samples(5, S0="needs 16384", S1="needs 8192"))
    assert sorted(each[2:] for each in lab.started) == [("S0", 16384), ("S1", 8192), ("S2", 4096), ("S4", 4096)]


def test_a_size_is_kept_down_a_chain_until_the_job_asks_for_less(lab):
    lab.submit(samples(2, S0="needs 16384 bad"))
    lab.finish(samples(2, S0="needs 16384 bad still"))
    lab.finish(samples(2, S0="bad yet"), "tuesday", "wednesday")
    lab.finish(samples(2), "wednesday", "thursday", spec=job(memory=2048))
    assert [memory for *_, memory in lab.started[-3:]] == [16384, 16384, 2048]


def test_a_task_that_was_kept_does_not_gain_the_size_of_those_that_ran(lab):
    lab.submit(samples(2, S0="needs 16384 bad"))
    lab.finish(samples(2))
    lab.finish(samples(2, S1="good again"), "tuesday", "wednesday")
    assert lab.started[-2:] == [("tuesday", 0, "S0", 16384), ("wednesday", 1, "S1", 4096)]


def test_a_size_is_carried_only_within_the_policys_limit(lab, world):
    lab.submit(samples(1, S0="needs 16384 bad"))
    world.set_policy("defaults: {limits: {memory: 8GiB}}")
    lab.finish(samples(1))
    assert lab.started[-1][3] == 8192


def test_a_whole_cancel_is_undone_and_a_named_one_stands(lab, world):
    lab.submit(samples(4, S1="slow", S2="slow", S3="bad"))
    world.command({"action": "cancel", "run": "monday", "names": "S1,S3"})
    world.command({"action": "cancel", "run": "monday"})
    lab.settle("monday")
    assert lab.finish(samples(4)) == [(2, "S2")]
    new = world.run("tuesday")
    assert (new.state, spelt_states(new)) == ("succeeded", {"succeeded": "0,2", "cancelled": "1,3"})
    assert not world.command({"action": "replay", "run": "tuesday"}).accepted
    assert lab.finish(samples(4), "tuesday", "wednesday", names=("S1",)) == [(1, "S1")]
    assert world.command({"action": "replay", "run": "wednesday", "names": "S3"}).accepted
    assert spelt_states(lab.settle("wednesday")) == {"succeeded": "0-3"}


def test_a_row_that_leaves_the_sheet_keeps_its_index_for_when_it_comes_back(lab, world):
    lab.submit(samples(3, S0="bad", S1="bad"))
    assert lab.finish([samples(2)[1], {"sample": "N", "input": "good n"}]) == [(1, "S1"), (3, "N")]
    assert spelt_states(world.run("tuesday")) == {"succeeded": "1-3", "cancelled": "0"}
    assert not lab.go_on(None, "tuesday", "wednesday").created
    assert lab.finish(samples(3), "tuesday", "wednesday") == [(0, "S0")]


def test_naming_one_task_leaves_the_other_failures_to_the_new_run(lab, world):
    lab.submit(samples(3, S0="bad", S2="bad too"))
    assert lab.finish(samples(3, S2="bad too"), names=("S0",)) == [(0, "S0")]
    [failed] = (task for task in run_view(world.run("tuesday"), PROJECT).tasks if task.state == "failed")
    assert (failed.indices, failed.reason.startswith("application: exit code 1")) == ("2", True)


def test_tasks_that_are_still_running_finish_where_they_are(lab, world):
    lab.submit(samples(4, S0="bad", S1="slow", S2="slow bad"))
    with pytest.raises(BadInput, match=r"still active in task 1 \(S1\)"):
        lab.go_on(samples(4, S2="slow bad"))
    assert lab.finish(samples(4, S1="slow", S2="slow bad")) == [(0, "S0")]
    assert spelt_states(world.run("tuesday")) == {"active": "1-2", "succeeded": "0,3"}
    assert world.command({"action": "replay", "run": "tuesday", "names": "S1"}).refusal == "still_active"
    world.wait(4 * HOUR, sweep_every=10 * MINUTE)
    assert spelt_states(world.run("tuesday")) == {"succeeded": "0-1,3", "failed": "2"}
    assert lab.times_started() == {"S0": 2, "S1": 1, "S2": 1, "S3": 1}
    alerts = [line["run"] for line in world.log if line["event"] == "run_ended" and line["severity"] == "WARNING"]
    assert alerts == [world.run("tuesday").id]


def test_a_run_with_only_active_tasks_is_refused(lab):
    lab.submit(samples(2, S1="slow"))
    with pytest.raises(BadInput, match="still active"):
        lab.go_on(samples(2, S1="slow"))


def test_cancelling_the_new_run_stops_what_the_old_one_still_runs(lab, world):
    lab.submit(samples(2, S0="bad", S1="slow"))
    lab.finish(samples(2, S1="slow"))
    world.command({"action": "cancel", "run": "tuesday"})
    world.wait(10 * MINUTE)
    assert world.jobs()[0]["status"]["state"] == "CANCELLED"
    assert spelt_states(world.run("tuesday")) == {"succeeded": "0", "cancelled": "1"}


def test_held_tasks_are_handed_over_and_no_release_runs_them_again(lab, world):
    world.command({"action": "pause", "all": True})
    assert lab.submit(samples(2, S0="needs 8192")).state == "held"
    lab.go_on(samples(2))
    world.command({"action": "resume", "all": True})
    assert (lab.settle("tuesday").state, lab.started[2:]) == ("succeeded", [("tuesday", 0, "S0", 4096)])
    assert world.run("monday").ended_at


def test_held_tasks_that_do_not_run_are_left_to_the_next_continuation(lab, world):
    world.command({"action": "pause", "all": True})
    lab.submit(samples(3, S0="needs 8192", S1="needs 8192", S2="needs 8192"))
    assert lab.finish(samples(2, S1="needs 8192"), names=("S0",)) == [(0, "S0")]
    world.command({"action": "resume", "all": True})
    assert spelt_states(lab.settle("tuesday")) == {"succeeded": "0", "failed": "1", "cancelled": "2"}
    assert lab.finish(samples(2), "tuesday", "wednesday") == [(1, "S1")]
    assert lab.times_started() == {"S0": 2, "S1": 2, "S2": 1}


def test_a_task_that_the_allowance_holds_later_comes_over_to_the_new_run(make_world):
    lab = Lab(world := make_world("defaults: {limits: {retry_usd_per_run: 0.001}}"))
    lab.submit(samples(2, S0="bad", S1="slow leaks"))
    lab.finish(samples(2, S1="slow leaks"))
    world.wait(4 * HOUR, sweep_every=5 * MINUTE)
    assert spelt_states(world.run("tuesday")) == {"succeeded": "0", "failed": "1"}


def test_a_column_that_a_cut_sheet_brought_changes_no_row_when_the_rest_come_back(lab):
    lab.submit(samples(3, S1="bad"))
    wider = [row | {"adapter": "ACGT"} for row in samples(3)]
    assert lab.finish(wider[1:2]) == [(1, "S1")]
    assert not lab.go_on(wider, "tuesday", "wednesday").created
    wider[1]["adapter"] = "TTTT"
    assert lab.finish(wider, "tuesday", "wednesday") == [(1, "S1")]


@pytest.mark.parametrize("machine", ["n2-standard-64", ""])
def test_one_grown_task_of_a_packed_array_rents_no_more_than_it_had(lab, world, machine):
    spec = job(machine=machine, taskCountPerNode="16")
    old = lab.submit(samples(16, S3="needs 30000 bad"), spec=spec)
    lab.finish(samples(16, S3="needs 30000"), spec=spec)
    [attempt] = world.run("tuesday").attempts
    assert usd_per_task_hour(attempt.shape) <= usd_per_task_hour(old.attempts[-1].shape)


def test_the_same_request_again_gives_the_same_run_and_any_other_is_refused(lab, world):
    lab.submit(samples(3, S1="bad"))
    first, again = (lab.go_on(samples(4), job_id=None) for _ in range(2))
    assert (again.created, again.first.job.uid) == (False, first.first.job.uid)
    assert (format_indices(again.indices), again.kept) == ("1,3", 2)
    with pytest.raises(BadInput, match=f"run {first.first.job.uid} continues it"):
        lab.go_on(samples(5))


@pytest.mark.parametrize("rival", ["continues", "replays"])
def test_whoever_comes_between_the_plan_and_the_claim_wins(lab, world, monkeypatch, rival):
    lab.submit(samples(2, S1="bad"))
    publish = world.deployment.topics.publish

    def interrupted(topic, messages):
        monkeypatch.setattr(world.deployment.topics, "publish", publish)
        if rival == "continues":
            lab.go_on(samples(2), job_id="rival")
        else:
            world.command({"action": "replay", "run": "monday"})
        return publish(topic, messages)

    monkeypatch.setattr(world.deployment.topics, "publish", interrupted)
    with pytest.raises(BadInput, match="cannot be continued"):
        lab.go_on(samples(2))
    lab.settle("monday")
    assert lab.times_started() == {"S0": 1, "S1": 2}


def test_a_claim_is_refused_if_its_tasks_were_replayed_since_it_was_planned(lab, world):
    lab.submit(samples(2, S1="bad"))
    world.command({"action": "replay", "run": "monday"})
    assert lab.settle("monday").state == "failed"
    claim = {"action": "continue", "run": "monday", "key": "k", "previewed": {"failed": "1"}, "epoch": 1}
    assert world.command(claim | {"job": f"projects/{PROJECT}/locations/us-central1/jobs/next"}).refusal == "changed"


def failing_create(world, monkeypatch, error, *, takes_effect=False):
    create = world.deployment.batch.create

    def fail(*arguments):
        monkeypatch.setattr(world.deployment.batch, "create", create)
        if takes_effect:
            create(*arguments)
        raise error

    monkeypatch.setattr(world.deployment.batch, "create", fail)


@pytest.mark.parametrize("status", [400, 403])
def test_a_job_that_batch_refuses_leaves_the_run_free_at_once(lab, world, monkeypatch, status):
    lab.submit(samples(2, S1="bad"))
    failing_create(world, monkeypatch, Denied("Batch", status, "no"))
    with pytest.raises((BadInput, CloudError), match="no"):
        lab.go_on(samples(2))
    assert lab.finish(samples(2)) == [(1, "S1")]


@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_claim_whose_call_got_no_answer_lasts_until_batch_has_shown_the_result(lab, world, monkeypatch, takes_effect):
    lab.submit(samples(2, S1="bad"))
    failing_create(world, monkeypatch, CloudError("timed out"), takes_effect=takes_effect)
    with pytest.raises(CloudError):
        lab.go_on(samples(2))
    assert world.command({"action": "replay", "run": "monday"}).refusal == "continued"
    world.wait(5 * MINUTE)
    assert world.command({"action": "replay", "run": "monday"}).accepted != takes_effect


def test_a_caller_that_outlasts_its_lease_creates_nothing(lab, world, monkeypatch):
    lab.submit(samples(2, S1="bad"))
    wait = world.wait
    monkeypatch.setattr(world, "wait", lambda _: wait(170))
    with pytest.raises(CloudError, match="too much time"):
        lab.go_on(samples(2))
    assert len(world.jobs()) == 1


def test_a_job_that_comes_after_its_claim_has_lapsed_still_continues_the_run(lab, world, monkeypatch):
    lab.submit(samples(2, S1="bad"))
    create = world.deployment.batch.create

    def suspended(*arguments):
        world.wait(HOUR)
        assert world.run("monday").successor is None
        return create(*arguments)

    monkeypatch.setattr(world.deployment.batch, "create", suspended)
    lab.finish(samples(2))
    assert spelt_states(world.run("tuesday")) == {"succeeded": "0-1"}
    assert world.run("monday").successor.is_certain


@pytest.mark.parametrize(
    ("labels", "message"),
    [({"rebatch": "other"}, "deployment other"), ({"submitter": "cromwell"}, "run Cromwell again")],
)
def test_a_job_that_something_else_retries_is_refused(lab, world, labels, message):
    world.submit(never_opted_in(labels=labels), "monday")
    world.wait(HOUR)
    with pytest.raises(BadInput, match=message):
        lab.go_on(None)


def never_opted_in(**options):
    return {key: value for key, value in job(**options).items() if key != "notifications"}


def failing_in(world, job_id, *indices):
    """Returns a list that collects each task's job and index."""
    started = []

    def script(batch_job, position):
        started.append((batch_job.name.rpartition("/")[2], original_index(batch_job, position)))
        return TaskEnd(137 * (started[-1] in [(job_id, index) for index in indices]))

    world.batch.script = script
    return started


def test_a_job_that_never_opted_in_is_continued_and_never_copied(lab, world):
    started = failing_in(world, "monday", 1, 3)
    world.submit(never_opted_in(tasks=5), "monday")
    with pytest.raises(BadInput, match="still active"):
        lab.go_on(None, spec=job(tasks=5))
    world.wait(HOUR)
    assert lab.go_on(None, spec=job(tasks=5)).kept == 3
    assert spelt_states(lab.settle("tuesday")) == {"succeeded": "0-4"}
    assert started[5:] == [("tuesday", 1), ("tuesday", 3)]
    assert [outcome["job"] for outcome in world.outcomes()] == ["tuesday"]
    with pytest.raises(BadInput, match="continues it"):
        lab.go_on(None, job_id="again", spec=job(tasks=5))


def test_a_retry_of_a_continued_array_keeps_its_index_and_its_entry(lab, world):
    def entries(*names):
        return job(tasks=len(names), taskEnvironments=[{"variables": {"NAME": name}} for name in names])

    failing_in(world, "monday", 1)
    world.submit(never_opted_in() | {"taskGroups": entries("a", "b", "c")["taskGroups"]}, "monday")
    world.wait(HOUR)
    started = failing_in(world, "tuesday", 3)
    lab.go_on(None, spec=entries("d", "c", "b", "a"))
    assert lab.settle("tuesday").state == "succeeded"
    retry = world.batch.jobs()[-1]
    assert ([index for _, index in started], variable(retry, "REBATCH_TASK_COUNT")) == ([1, 3, 3], "4")
    assert [each.variables["NAME"] for each in retry.task_groups[0].task_environments] == ["d"]


def test_outputs_are_looked_for_under_the_original_index(lab, world):
    world.cloud.storage.create_bucket("results")
    spec = job(tasks=3, variables={"REBATCH_OUTPUTS": "gs://results/{index}.out"})

    def script(batch_job, position):
        index = original_index(batch_job, position)
        bad = index == 2 and batch_job.name.endswith("/monday")
        return TaskEnd(int(bad), on_end=lambda: bad or world.cloud.storage.put("results", f"{index}.out", b"x"))

    world.batch.script = script
    lab.submit(None, spec=spec)
    lab.go_on(None, spec=spec)
    assert (lab.settle("tuesday").state, len(world.jobs())) == ("succeeded", 2)


@pytest.mark.parametrize(
    ("rows", "spec", "message"),
    [
        (None, job(tasks=6), "Set taskCount to 3"),
        (samples(3), job(), "in the same way"),
        (None, job(tasks=3, variables={"BATCH_TASK_INDEX": "0"}), "cannot run without the rest"),
    ],
)
def test_tasks_that_cannot_be_matched_or_divided_are_refused(lab, world, rows, spec, message):
    world.batch.script = lambda _, position: TaskEnd(int(position == 1))
    lab.submit(None, spec=job(tasks=3))
    with pytest.raises(BadInput, match=message):
        lab.go_on(rows, spec=spec)
    assert world.run("monday").successor is None


@pytest.mark.parametrize(("prefix", "refused"), [("${ROW_SAMPLE}", True), ("${BATCH_JOB_ID}/{index}", False)])
def test_a_changed_row_does_not_resume_from_the_old_rows_checkpoint(lab, world, prefix, refused):
    spec = job(variables={"REBATCH_CHECKPOINT": f"gs://results/{prefix}/"})
    world.cloud.storage.create_bucket("results")
    lab.submit(samples(2, S1="bad"), spec=spec)
    for name in ("S0/last", "S1/last", "monday/1/last"):
        world.cloud.storage.put("results", name, b"epoch 3")
    with pytest.raises(BadInput, match=r"task 1 \(S1\) would resume") if refused else nullcontext():
        assert lab.go_on(samples(2), spec=spec).created


def test_a_changed_row_is_refused_if_its_old_checkpoint_cannot_be_looked_for(lab, world):
    spec = job(variables={"REBATCH_CHECKPOINT": "gs://results/${ROW_SAMPLE}/"})
    world.cloud.storage.create_bucket("results")
    lab.submit(samples(2, S1="bad"), spec=spec)
    world.cloud.storage.deny("results")
    with pytest.raises(BadInput, match="may not list its bucket"):
        lab.go_on(samples(2), spec=spec)


def test_a_run_whose_unnamed_rows_are_lost_is_not_continued_without_them(lab, world):
    run = lab.submit(samples(2, S1="bad"), name_by=None)
    with pytest.raises(BadInput, match="Batch no longer has a job"):
        plan_continuation(run, None, lab.request(None, job(tasks=2)))


def test_a_gang_is_continued_whole(lab, world):
    gang = job(tasks=2, requireHostsFile=True)
    lab.submit(samples(2, S1="bad"), spec=gang)
    assert lab.finish(samples(2), spec=gang) == [(0, "S0"), (1, "S1")]


def test_rows_are_read_from_the_stored_spec_once_the_job_is_deleted(lab, world):
    lab.submit(samples(2, S1="bad"))
    world.batch.delete(world.jobs()[0]["name"])
    world.wait(10 * MINUTE)
    assert lab.finish(samples(2)) == [(1, "S1")]


def test_a_copy_of_its_job_continues_nothing(lab, world):
    lab.submit(samples(2, S1="bad"))
    lab.finish(samples(2))
    world.submit(clean(Job(world.jobs()[1])), "copy")
    copy = lab.settle("copy")
    assert (copy.predecessor, copy.all_tasks) == (None, Indices([0]))


def test_a_row_is_corrected_without_the_jobs_file(lab, world):
    lab.submit(samples(3, S0="needs 8192 bad", S1="bad"))
    for run, index, job_id in (("monday", 0, "tuesday"), ("tuesday", 1, "wednesday")):
        earlier = world.run(run)
        request = correction(earlier, rows_job(world.deployment, earlier), index, {"ROW_INPUT": "good"})
        continue_run(world.deployment, request, job_id, sleep=world.wait)
        lab.settle(job_id)
    assert lab.started[-2:] == [("tuesday", 0, "S0", 8192), ("wednesday", 1, "S1", 4096)]
    assert spelt_states(world.run("wednesday")) == {"succeeded": "0-2"}
    assert len({run.workload for run in map(world.run, ("monday", "tuesday", "wednesday"))}) == 1


def test_a_tasks_row_and_history_take_in_the_runs_before(lab, world):
    lab.submit(samples(3, S1="needs 8192", S2="bad"))
    lab.finish(samples(4, S1="needs 8192"))
    runs = [world.run(name) for name in ("monday", "tuesday")]
    rows = read_tasks(world.deployment, runs[1])
    assert [(row.attempts, row.seconds > 0, row.memory_mib) for row in rows] == [
        *((1, True, 4096), (2, True, 8192), (2, True, 4096), (1, True, 4096))
    ]
    assert sum(row.cost_usd for row in rows) == pytest.approx(sum(summary(run).cost_usd for run in runs))
    [history] = earlier_histories(world.deployment, runs[1], Indices([1]))
    assert [attempt.status for attempt in history.attempts] == ["failed", "succeeded"]


# Stages


def test_a_stage_reads_as_waiting_while_the_run_before_it_is_retried(lab, world):
    world.batch.script = lambda each, _: TaskEnd(137) if each.name.endswith("/monday") else TaskEnd(seconds=2 * HOUR)
    world.submit(job(), "monday")
    stage = lab.submit(None, "merge", after=("monday",))
    [task] = run_view(stage, PROJECT).tasks
    assert (stage.state, task.reason, task.failures) == ("active", "It waits for job monday to end.", {})
    assert [(each.status, each.findings) for each in run_view(stage, PROJECT).attempts] == [("waited", [])]
    world.wait(4 * HOUR, sweep_every=5 * MINUTE)
    first, merge = world.batch.executions[-2:]
    assert (world.run("merge").state, merge.start >= first.end) == ("succeeded", True)


def test_a_stage_follows_a_run_into_its_continuation(lab, world):
    lab.submit(samples(2, S0="bad", S1="slow"))
    lab.submit(None, "merge", after=("monday",))
    lab.finish(samples(2, S1="slow"))
    assert world.run("merge").state == "active"
    world.wait(4 * HOUR, sweep_every=5 * MINUTE)
    assert (world.run("merge").state, lab.started[-1][2]) == ("succeeded", None)


def test_a_stage_after_a_finished_chain_waits_for_nothing_and_after_a_failure_is_refused(lab, world):
    lab.submit(samples(1, S0="bad"))
    with pytest.raises(BadInput, match="has ended as failed"):
        lab.submit(None, "merge", after=("monday",))
    lab.finish(samples(1))
    assert lab.submit(None, "merge", after=("monday",)).state == "succeeded"
    assert "dependencies" not in world.jobs()[-1]


def test_a_continued_stage_still_waits_for_the_run_before_it(lab, world):
    lab.submit(samples(1, S0="slow bad"))
    lab.submit(None, "merge", after=("monday",))
    world.wait(5 * HOUR, sweep_every=10 * MINUTE)
    with pytest.raises(BadInput, match="finish that run first"):
        lab.go_on(None, "merge", "merge-again")
    lab.finish(samples(1, S0="slow"))
    assert lab.finish(None, "merge", "merge-again") == []
    world.wait(4 * HOUR, sweep_every=10 * MINUTE)
    assert world.run("merge-again").state == "succeeded"


def test_a_stage_can_be_submitted_again_after_its_wait_is_over(lab, world):
    lab.submit(samples(1, S0="slow"))
    first = lab.submit(None, "merge", after=("monday",))
    world.wait(4 * HOUR, sweep_every=10 * MINUTE)
    assert lab.submit(None, "merge", after=("monday",)).id == first.id
