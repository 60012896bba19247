"""Faults that seeds reach only now and then, each as a scenario of its own on the emulators."""

import pytest
from google.api_core.exceptions import NotFound, PermissionDenied, ServiceUnavailable
from google.cloud import batch_v1

from rebatch.emulators.batch import TaskEnd, Unknowns, Wait
from tests.service.scenes import attempts, end_unnoticed, exits, first_try, plan_only, reason, states
from tests.simulation.chains import simulate_chain
from tests.simulation.simulation import simulate
from tests.world import HOUR, MINUTE, job


def test_an_array_whose_tasks_were_deleted_before_it_reruns_only_what_is_known_to_have_failed(make_world):
    world = make_world(stop_seconds=30)
    world.batch.script = first_try({1: TaskEnd(50001)})
    world.submit(job(tasks=3))
    end_unnoticed(world)
    world.batch.delete(world.jobs()[0]["name"])
    world.batch.faults.fail("ListTasks", NotFound("gone"))
    world.wait(10 * MINUTE)
    assert attempts(world.run()) == ["0-2", "1"]
    assert states(world.run()) == {"succeeded": "1", "cancelled": "0,2"}
    assert "outcome is unknown" in reason(world.run())


@pytest.mark.parametrize(("others", "ends"), [(0, {"succeeded": "0-2"}), (1, {"failed": "0,2", "succeeded": "1"})])
def test_tasks_that_batch_counts_but_cannot_list_are_listed_again(world, others, ends):
    world.batch.script = first_try({1: TaskEnd(50001)}, others=TaskEnd(others))
    world.submit(job(tasks=3))
    end_unnoticed(world)
    world.batch.faults.fail("ListTasks", NotFound("not yet"))
    world.wait(10 * MINUTE)
    assert attempts(world.run()) == ["0-2", "1"]
    assert states(world.run()) == ends


def test_a_stopped_task_has_spent_an_attempt_though_its_events_come_newest_first(make_world):
    unknowns = Unknowns(failure_stops_siblings=True, stopped_task_state="UNEXECUTED", events_out_of_order=True)
    world = make_world("defaults: {limits: {attempts_per_task: 1}}", unknowns=unknowns)
    world.batch.script = lambda _, index: TaskEnd(50001, (20, 30)[index])  # Batch's retry starts in the same instant
    world.submit(job(tasks=2, task_spec={"maxRetryCount": 1}))
    world.wait(10 * MINUTE)
    assert (attempts(world.run()), states(world.run())) == (["0-1"], {"failed": "0-1"})


@pytest.mark.parametrize("shown_as", ["RUNNING", "UNEXECUTED"])
def test_a_stopped_task_has_spent_an_attempt_though_the_first_listing_is_empty(make_world, shown_as):
    unknowns = Unknowns(failure_stops_siblings=True, stopped_task_state=shown_as)
    world = make_world("defaults: {limits: {attempts_per_task: 1}}", unknowns=unknowns)
    world.batch.script = first_try({0: TaskEnd(50001, 20)}, others=TaskEnd(0, HOUR))
    world.submit(job(tasks=2))
    end_unnoticed(world)
    world.batch.faults.fail("ListTasks", NotFound("not yet"))
    world.wait(10 * MINUTE)
    assert (attempts(world.run()), states(world.run())) == (["0-1"], {"failed": "0-1"})


def test_two_runs_that_decide_at_once_cannot_both_take_the_last_active_retry(make_world):
    world = make_world("defaults: {limits: {max_active_retries: 1}}")
    world.batch.script = exits(50001)
    runs = [world.submit(job(), name) for name in ("one", "two")]
    end_unnoticed(world)
    events = world.take("events")
    first, second = (next(body for body in events if body["message"]["attributes"]["JobUID"] == run) for run in runs)

    def decide_meanwhile(method, request):
        if method == "Commit":
            world.cloud.firestore.faults.hook = None
            world.push("events", second)

    world.cloud.firestore.faults.hook = decide_meanwhile
    world.push("events", first)
    assert [world.run(run).state for run in runs] == ["held", "active"]
    world.wait(HOUR)
    assert [world.run(run).state for run in runs] == ["succeeded", "succeeded"]


def test_a_cancel_also_stops_a_retry_that_was_refused_once_and_created_all_the_same(world):
    world.batch.script = exits(50001, 50001, seconds=100)
    world.submit(job())
    hint, *_ = plan_only(world)
    sent = []
    world.batch.faults.hook = lambda method, request: method == "CreateJob" and sent.append(request)
    world.batch.faults.fail("CreateJob", ServiceUnavailable("the call is still on its way"))
    world.batch.faults.fail("CreateJob", PermissionDenied("not just now"))
    world.push("resubmit", hint)
    world.push("resubmit", hint)
    assert world.command({"action": "cancel", "run": "work"}).accepted
    world.batch.create(sent[0].parent, sent[0].job_id, batch_v1.Job.wrap(sent[0].job))
    world.wait(HOUR)
    assert world.run().state == "cancelled"
    assert len(world.jobs()) == 2


@pytest.mark.parametrize("kind", ["in order", "indivisible"])
def test_tasks_that_must_wait_for_a_held_one_are_held_too(world, kind):
    whole = {"task_spec": {"runnables": [{"container": {"imageUri": "busybox"}}]}}
    world.batch.script = exits(50001)
    world.submit(job(tasks=2, **({"schedulingPolicy": "IN_ORDER"} if kind == "in order" else whole)))
    world.wait(1)
    world.command({"action": "pause", "run": "work", "indices": "0"})
    world.wait(10 * MINUTE)
    assert states(world.run()) == {"held": "0-1"}
    assert "rebatch resume" in reason(world.run(), 1)
    world.command({"action": "resume", "run": "work"})
    world.wait(10 * MINUTE)
    assert world.run().state == "succeeded"


@pytest.mark.parametrize(("refused", "event"), [(False, "created"), (True, "failure")])
def test_what_became_of_a_create_is_logged_once_though_two_deliveries_made_it(world, refused, event):
    world.batch.script = exits(50001)
    world.submit(job())
    hint, *_ = plan_only(world)
    world.log.clear()

    def deliver_meanwhile(method, request):
        if method == "CreateJob":
            world.batch.faults.hook = None
            world.push("resubmit", hint)

    world.batch.faults.hook = deliver_meanwhile
    world.batch.faults.fail("CreateJob", PermissionDenied("no"), times=2 * refused)
    world.push("resubmit", hint)
    assert [line["event"] for line in world.log] == [event]


@pytest.mark.parametrize("then", [137, 0], ids=["fails", "leaves no output"])
def test_a_task_that_lost_its_vm_and_was_retried_by_batch_still_waits_for_its_job_to_end(make_world, then):
    world = make_world(unknowns=Unknowns(lost_tasks_run_on=True))
    codes = iter([50002, then])
    world.batch.script = lambda _, index: TaskEnd(0, HOUR) if index else TaskEnd(next(codes, 0))
    outputs = {"REBATCH_OUTPUTS": "gs://results/{index}.out"}
    world.submit(job(tasks=2, variables=outputs, task_spec={"maxRetryCount": 1}))
    world.wait(HOUR - MINUTE)
    assert attempts(world.run()) == ["0-1"]
    world.wait(2 * MINUTE)
    assert any(0 in retry.indices for retry in world.run().attempts[1:])


@pytest.mark.parametrize(
    "kind", [{"schedulingPolicy": "IN_ORDER", "parallelism": "1"}, {"requireHostsFile": True}], ids=["in order", "gang"]
)
def test_a_job_that_is_moved_keeps_batchs_own_retries(make_world, kind):
    world = make_world("defaults: {patience: 1h}")
    world.batch.queue = lambda batch_job: Wait(2 * HOUR, "stockout") if batch_job.name.endswith("/work") else Wait()

    def fails_once(_, index):
        return TaskEnd(int(index == 0 and sum(each.index == 0 for each in world.batch.executions) == 1))

    world.batch.script = fails_once
    world.submit(job(tasks=3, task_spec={"maxRetryCount": 1}, **kind))
    world.wait(2 * HOUR, sweep_every=10 * MINUTE)
    assert (world.run().state, len(world.jobs()), len(world.batch.executions)) == ("succeeded", 2, 4)


def test_retries_that_batch_made_in_a_moved_job_are_not_made_again(make_world):
    world = make_world("defaults: {patience: 1h}")
    world.batch.queue = lambda batch_job: Wait(2 * HOUR, "stockout") if batch_job.name.endswith("/work") else Wait()
    world.batch.script = lambda *_: TaskEnd(1)
    world.submit(job(task_spec={"maxRetryCount": 2}))
    world.wait(2 * HOUR, sweep_every=10 * MINUTE)
    assert (world.run().state, len(world.batch.executions)) == ("failed", 3)


@pytest.mark.parametrize(("then", "state"), [("nothing", "succeeded"), ("cancel", "cancelled")])
@pytest.mark.parametrize("kind", ["indivisible", "nowhere to go"])
def test_a_job_that_starts_before_its_move_is_left_to_run_if_its_tasks_would_be_lost(make_world, kind, then, state):
    world = make_world("defaults: {patience: 10m, machines: {allow: [n2]}}", stop_seconds=2 * MINUTE)
    world.batch.queue = lambda _: Wait(15 * MINUTE, "stockout" if kind == "indivisible" else "zero_quota")
    world.batch.script = lambda _, index: TaskEnd(seconds=(10, HOUR)[index])
    runnables = [{"container": {"imageUri": "worker:1", "options": "--entrypoint=work"}}]
    indivisible = {"spot": True, "task_spec": {"runnables": runnables}} if kind == "indivisible" else {}
    world.submit(job(tasks=2, **indivisible))
    world.batch.faults.fail("CancelJob", ServiceUnavailable("try again"), times=1000)
    world.wait(14 * MINUTE, sweep_every=4 * MINUTE)
    assert world.run().attempt(1).move
    end_unnoticed(world)
    world.batch.faults.clear()
    world.wait(10 * MINUTE)
    if then == "cancel":
        world.batch.cancel(world.jobs()[0]["name"])
    world.wait(HOUR, sweep_every=10 * MINUTE)
    assert (world.run().state, len(world.jobs())) == (state, 1)


def test_a_job_that_fails_by_itself_just_as_it_is_to_be_moved_has_spent_an_attempt(make_world):
    unknowns = Unknowns(failure_stops_siblings=True, stopped_task_state="UNEXECUTED")
    world = make_world("defaults: {patience: 10m, limits: {attempts_per_task: 1}}", unknowns=unknowns)
    world.batch.queue = lambda each: Wait(15 * MINUTE, "stockout") if each.name.endswith("/work") else Wait()
    world.batch.script = first_try({0: TaskEnd(50001, 20)}, others=TaskEnd(0, HOUR))
    world.batch.faults.fail("CancelJob", ServiceUnavailable("later"), times=1000)
    world.submit(job(tasks=2))
    world.wait(30 * MINUTE)
    assert world.run().attempt(1).move
    assert (attempts(world.run()), states(world.run())) == (["0-1"], {"failed": "0-1"})


def test_a_hang_is_seen_though_the_task_started_in_one_instant_and_its_events_come_newest_first(make_world):
    world = make_world("defaults: {idle_timeout: 10m}", unknowns=Unknowns(events_out_of_order=True))
    world.batch.script = first_try({0: TaskEnd(seconds=24 * HOUR)})
    world.submit(job())
    world.wait(HOUR, sweep_every=2 * MINUTE)
    assert (world.run().state, dict(world.run().failure_counts())) == ("succeeded", {"hung": 1})


def test_the_cost_limit_holds_though_the_job_started_in_one_instant_and_its_events_come_newest_first(make_world):
    world = make_world("defaults: {limits: {retry_usd_per_run: 0.05}}", unknowns=Unknowns(events_out_of_order=True))
    world.batch.script = lambda *_: TaskEnd(seconds=24 * HOUR) if world.batch.executions[1:] else TaskEnd(137, 10)
    world.submit(job())
    world.wait(3 * HOUR, sweep_every=5 * MINUTE)
    assert world.run().state == "held"


def test_a_silent_retry_of_a_run_that_has_just_been_stopped_is_not_halted_for_its_cost(make_world):
    world = make_world("defaults: {idle_timeout: 30m}")
    world.batch.script = lambda *_: TaskEnd(seconds=24 * HOUR) if world.batch.executions[1:] else TaskEnd(50001)
    world.submit(job(tasks=2))
    world.wait(20 * MINUTE)
    world.batch.delete(world.jobs()[0]["name"])
    end_unnoticed(world, HOUR)
    world.wait(10 * MINUTE)
    assert (world.run().state, world.run().attempt(2).halt) == ("cancelled", None)


def test_a_stop_by_a_person_just_before_the_cost_limits_is_not_taken_for_a_failure():
    assert not simulate(58101244).violation


def test_moves_from_family_to_family_take_no_task_past_the_memory_limit():
    assert not simulate(138902842).violation


def test_a_task_that_is_stopped_in_the_instant_of_its_start_has_run_once():
    assert not simulate(116817532).violation


@pytest.mark.parametrize(
    "seed",
    [84609775, 84611270, 116817705, 127417133],
    ids=["refused after an early start", "held, then observed", "a gang both fails and hangs", "moved after a resume"],
)
def test_the_checker_allows_what_the_guarantees_do(seed):
    assert not simulate(seed).violation


def test_a_failed_task_of_an_in_order_job_does_not_keep_the_cancelled_ones_running(make_world):
    world = make_world(unknowns=Unknowns(failure_stops_siblings=False))
    world.batch.script = first_try({0: TaskEnd(50001, 5 * MINUTE), 1: TaskEnd(seconds=10 * HOUR)})
    world.submit(job(tasks=2, parallelism="1", schedulingPolicy="IN_ORDER"))
    world.wait(MINUTE)
    assert world.command({"action": "cancel", "run": "work", "indices": "1"}).accepted
    world.wait(20 * MINUTE)
    assert states(world.run()) == {"succeeded": "0", "cancelled": "1"}


@pytest.mark.parametrize("seed", [181600132, 181600390], ids=["unreadable outputs", "a move to another family"])
def test_a_chain_is_judged_only_at_rest_and_by_the_memory_that_tasks_could_use(seed):
    assert not simulate_chain(seed).violation


def test_what_a_replay_loses_is_not_held_against_a_chain():
    assert not simulate_chain(192702240).violation
