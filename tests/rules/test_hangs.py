"""Tasks that show no sign of life: with idle_timeout, at their time limit, and in a dear job under the defaults."""

import pytest
from google.api_core import exceptions

from rebatch.core.present.views import summary
from rebatch.emulators.batch import TaskEnd, Unknowns
from tests.service.scenes import attempts, first_try, reason, states
from tests.world import DAY, HOUR, MINUTE, PROJECT, job

IDLE = "defaults: {idle_timeout: 30m}"
HANGS = TaskEnd(seconds=30 * DAY)
SAVES = {"REBATCH_CHECKPOINT": "gs://work/saved/{index}/"}
ONE_HOUR = {"maxRunDuration": "3600s"}
GANG = {"requireHostsFile": True, "taskCountPerNode": "1"}


def say(world, uid, position=0, text="still working"):
    labels = {"job_uid": uid, "task_id": f"{uid}-group0-{position}"}
    world.cloud.logging.write(PROJECT, "batch_task_logs", labels, text)


def wait(world, seconds, doing=lambda: None):
    """Does that every ten minutes."""
    for _ in range(seconds // (10 * MINUTE)):
        doing()
        world.wait(10 * MINUTE, sweep_every=2.5 * MINUTE)


def reads(world):
    return world.cloud.logging.faults.calls["ListLogEntries"]


def alerts(world):
    return [line for line in world.log if line["event"] == "run_stuck"]


def failures(world):
    return dict(world.run().failure_counts())


def limits(world):
    return [each["taskGroups"][0]["taskSpec"]["maxRunDuration"] for each in world.jobs()]


def is_left_running(world):
    return [each["status"]["state"] for each in world.jobs()] == ["RUNNING"]


def without_logs(spec):
    return spec | {"logsPolicy": {}}


class TestIdleTimeout:
    @pytest.fixture
    def world(self, make_world):
        world = make_world(IDLE)
        world.batch.script = first_try({0: HANGS})
        return world

    @pytest.mark.parametrize("shown", [("FAILED", None), ("FAILED", 137), ("RUNNING", None), ("UNEXECUTED", None)])
    def test_a_silent_job_is_stopped_and_rerun_as_it_was(self, make_world, shown):
        world = make_world(IDLE, unknowns=Unknowns(stopped_task_state=shown[0], stopped_exit_code=shown[1]))
        world.batch.script = first_try({0: HANGS})
        world.submit(job(task_spec={"maxRunDuration": "86400s"}))
        world.wait(40 * MINUTE)
        hung, rerun = world.batch.executions
        assert 30 * MINUTE < hung.end - hung.start < 35 * MINUTE and hung.end <= rerun.start
        assert (world.run().state, failures(world), alerts(world)) == ("succeeded", {"hung": 1}, [])
        assert world.run().attempt(2).shape == world.run().attempt(1).shape

    def test_a_second_hang_ends_the_task(self, world):
        world.batch.script = lambda *_: HANGS
        world.submit(job())
        wait(world, 2 * HOUR)
        assert [each["status"]["state"] for each in world.jobs()] == ["CANCELLED"] * 2
        assert world.run().state == "failed"
        assert all(words in reason(world.run()) for words in ("hung", "30m", "idle_timeout"))

    def test_a_job_that_logs_is_read_once_a_timeout_and_stopped_once_it_falls_silent(self, world):
        uid = world.submit(job())
        wait(world, 3 * HOUR, lambda: say(world, uid))
        assert is_left_running(world) and reads(world) <= 9
        wait(world, 40 * MINUTE)
        assert failures(world) == {"hung": 1}

    @pytest.mark.parametrize("logs", [lambda spec: spec, without_logs])
    def test_a_checkpoint_is_life_and_takes_no_read_of_logging(self, world, logs):
        world.submit(logs(job(variables=SAVES)))
        wait(world, 2 * HOUR, lambda: world.cloud.storage.put("work", "saved/0/state", b"x"))
        assert is_left_running(world) and not reads(world)
        wait(world, 40 * MINUTE)
        assert failures(world) == {"hung": 1}

    def test_a_line_that_is_late_in_arriving_saves_the_job(self, world):
        uid = world.submit(job())
        world.wait(30 * MINUTE)
        assert reads(world) == 1
        say(world, uid)
        world.wait(20 * MINUTE)
        assert is_left_running(world)

    @pytest.mark.parametrize("error", [exceptions.PermissionDenied, exceptions.ResourceExhausted, exceptions.Unknown])
    def test_a_read_that_fails_proves_nothing(self, world, error):
        world.cloud.logging.faults.fail("ListLogEntries", error("no"), times=6)
        world.submit(job())
        wait(world, 40 * MINUTE)
        assert is_left_running(world) and reads(world) and not alerts(world)
        wait(world, 2 * HOUR)
        assert failures(world) == {"hung": 1}

    @pytest.mark.parametrize(
        "spec",
        [
            without_logs(job()),
            job(variables={"REBATCH_CHECKPOINT": "gs://closed/saved/"}),
            without_logs(job(variables={"REBATCH_CHECKPOINT": "gs://work/${UNSET}/"})),
        ],
    )
    def test_a_job_whose_life_cannot_be_seen_is_left_alone(self, world, spec):
        world.cloud.storage.deny("closed")
        world.submit(spec)
        wait(world, 2 * HOUR)
        assert is_left_running(world) and not reads(world)

    def test_batchs_own_retry_starts_the_clock_again(self, world):
        outcomes = iter([TaskEnd(1, 25 * MINUTE), TaskEnd(0, 25 * MINUTE)])
        world.batch.script = lambda *_: next(outcomes)
        world.submit(job(task_spec={"maxRetryCount": 1}))
        wait(world, HOUR)
        assert (world.run().state, failures(world), reads(world)) == ("succeeded", {}, 0)

    def test_an_array_is_stopped_once_its_healthy_tasks_have_ended(self, world):
        world.batch.script = first_try({0: HANGS, 1: TaskEnd(seconds=2 * HOUR)})
        uid = world.submit(job(tasks=3))
        wait(world, 2 * HOUR, lambda: say(world, uid, 1))
        assert is_left_running(world)
        wait(world, 20 * MINUTE)
        assert (world.run().state, attempts(world.run()), failures(world)) == ("succeeded", ["0-2", "0"], {"hung": 1})

    def test_tasks_that_never_started_are_requeued_free_of_charge(self, make_world):
        world = make_world(
            "defaults: {idle_timeout: 30m, causes: {hung: {retries: 0}}, limits: {attempts_per_task: 1}}"
        )
        world.batch.script = lambda each, position: HANGS if each.name.endswith("/work") and position else TaskEnd()
        world.submit(job(tasks=6, parallelism="2"))
        wait(world, HOUR)
        assert (states(world.run()), failures(world)) == ({"succeeded": "0,3-5", "failed": "1-2"}, {"hung": 2})

    def test_a_failure_from_before_the_stop_keeps_its_own_cause(self, world):
        world.batch.script = first_try({0: HANGS, 1: TaskEnd(50002)})
        world.submit(job(tasks=2))
        wait(world, HOUR)
        assert (world.run().state, failures(world)) == ("succeeded", {"hung": 1, "infrastructure": 1})

    def test_one_member_that_logs_keeps_a_gang_alive_and_it_is_rerun_whole(self, world):
        world.batch.script = first_try({0: HANGS, 1: HANGS})
        uid = world.submit(job(tasks=3, **GANG))
        wait(world, HOUR, lambda: say(world, uid, 1))
        assert is_left_running(world)
        wait(world, 40 * MINUTE)
        assert (world.run().state, attempts(world.run())) == ("succeeded", ["0-2", "0-2"])

    def test_a_gang_that_waits_for_a_dead_member_gets_that_members_cause(self, world):
        world.batch.script = first_try({0: HANGS, 1: TaskEnd(137)})
        world.submit(job(tasks=2, **GANG))
        wait(world, HOUR)
        assert (world.run().state, failures(world)) == ("succeeded", {"out_of_memory": 2})

    def test_a_job_that_cannot_be_copied_is_stopped_only_if_no_task_has_yet_to_start(self, world):
        world.submit(job(runAsNonRoot=True))
        world.submit(job(tasks=2, parallelism="1", runAsNonRoot=True), "array")
        wait(world, HOUR)
        assert [each["status"]["state"] for each in world.jobs()] == ["CANCELLED", "RUNNING"]
        assert "hung" in reason(world.run()) and [line["job"] for line in alerts(world)] == ["array"]

    @pytest.mark.parametrize("brake", ["observe", "pause"])
    def test_observe_mode_and_a_pause_only_raise_the_alert(self, world, brake):
        world.submit(job())
        if brake == "observe":
            world.set_policy(f"mode: observe\n{IDLE}")
        else:
            assert world.command({"action": "pause", "all": True}).accepted
        wait(world, 2 * HOUR)
        assert is_left_running(world) and [line["state"] for line in alerts(world)] == ["silent"]
        world.set_policy(IDLE)
        world.command({"action": "resume", "all": True})
        wait(world, 30 * MINUTE)
        assert (world.run().state, failures(world)) == ("succeeded", {"hung": 1})

    @pytest.mark.parametrize(
        ("then", "state"), [("observe", "succeeded"), ("delete", "cancelled"), ("cancel", "cancelled")]
    )
    def test_what_happens_while_the_job_is_stopping(self, make_world, then, state):
        world = make_world(IDLE, stop_seconds=10 * MINUTE)
        world.batch.script = first_try({0: HANGS})
        world.submit(job())
        world.wait(35 * MINUTE)
        assert [each["status"]["state"] for each in world.jobs()] == ["CANCELLATION_IN_PROGRESS"]
        {
            "observe": lambda: world.set_policy("mode: observe"),
            "delete": lambda: world.batch.delete(world.jobs()[0]["name"]),
            "cancel": lambda: world.command({"action": "cancel", "run": "work"}),
        }[then]()
        wait(world, 20 * MINUTE)
        assert world.run().state == state

    def test_many_running_jobs_leave_most_of_the_quota_to_failures(self, make_world):
        world = make_world("defaults: {idle_timeout: 2m}")
        world.batch.script = lambda *_: HANGS
        uids = [world.submit(job(), f"work-{number}") for number in range(70)]
        each_minute = []
        for _ in range(5):
            before = reads(world)
            for uid in uids:
                say(world, uid)
            world.wait(MINUTE)
            each_minute.append(reads(world) - before)
        assert 10 <= max(each_minute) <= 15


class TestAtTheTimeLimit:
    @pytest.fixture
    def world(self, world):
        world.batch.script = first_try({0: HANGS})
        return world

    def test_a_silent_task_whose_siblings_were_quick_gets_no_more_time(self, world):
        world.batch.script = lambda each, position: HANGS if position == 0 else TaskEnd()
        say(world, world.submit(job(tasks=5, task_spec=ONE_HOUR)), text="starting")
        wait(world, 3 * HOUR)
        assert (limits(world), failures(world)) == (["3600s", "3600s"], {"hung": 2})
        assert "longer time limit" in reason(world.run())

    @pytest.mark.parametrize("why", ["logs", "saves", "slow siblings", "no siblings", "no logs", "denied"])
    def test_otherwise_it_only_ran_out_of_time(self, world, why):
        spec = job(
            tasks=1 if why == "no siblings" else 5, task_spec=ONE_HOUR, variables=SAVES if why == "saves" else {}
        )
        if why == "slow siblings":
            world.batch.script = first_try({0: HANGS}, others=TaskEnd(seconds=40 * MINUTE))
        if why == "denied":
            world.cloud.logging.faults.fail("ListLogEntries", exceptions.PermissionDenied("no"), times=100)
        uid = world.submit(without_logs(spec) if why == "no logs" else spec)
        life = {"logs": lambda: say(world, uid), "saves": lambda: world.cloud.storage.put("work", "saved/0/a", b"x")}
        wait(world, 70 * MINUTE, life.get(why, lambda: None))
        assert (world.run().state, failures(world)) == ("succeeded", {"timeout": 1})
        assert reads(world) == (why in ("logs", "denied"))

    def test_the_verdict_waits_for_the_quota(self, world):
        world.cloud.logging.faults.fail("ListLogEntries", exceptions.ResourceExhausted("later"), times=3)
        world.submit(job(tasks=5, task_spec=ONE_HOUR))
        wait(world, 80 * MINUTE)
        assert (world.run().state, failures(world)) == ("succeeded", {"hung": 1})

    def test_idle_timeout_tells_even_if_the_siblings_are_as_slow(self, make_world):
        world = make_world(IDLE)
        world.batch.script = first_try({0: HANGS, 1: HANGS})
        uid = world.submit(job(tasks=2, task_spec=ONE_HOUR))
        wait(world, 70 * MINUTE, lambda: say(world, uid, 1))
        assert failures(world) == {"hung": 1, "timeout": 1}


class TestByDefault:
    def test_a_dear_silent_job_raises_one_alert_and_is_marked_until_life_returns(self, world):
        world.batch.script = lambda *_: HANGS
        uid, began = world.submit(job(machine="a3-highgpu-8g")), world.now
        world.wait(6 * HOUR - MINUTE, sweep_every=15 * MINUTE)
        assert not (reads(world) or alerts(world))
        world.wait(3 * HOUR, sweep_every=15 * MINUTE)
        assert [(line["state"], line["cause"], line["job"]) for line in alerts(world)] == [("silent", "hung", "work")]
        line = summary(world.run())
        assert line.silent_since == began and "no sign of life" in line.headline
        say(world, uid)
        world.wait(30 * MINUTE, sweep_every=15 * MINUTE)
        assert summary(world.run()).silent_since is None
        assert is_left_running(world) and len(alerts(world)) == 1

    def test_a_dear_job_that_logs_is_read_every_six_hours(self, world):
        world.batch.script = lambda *_: HANGS
        uid = world.submit(job(machine="a3-highgpu-8g"))
        for _ in range(13):
            say(world, uid)
            world.wait(HOUR, sweep_every=30 * MINUTE)
        assert (reads(world), alerts(world)) == (2, [])

    def test_a_cheap_job_is_not_watched(self, world):
        world.batch.script = lambda *_: HANGS
        world.submit(job())
        world.wait(DAY, sweep_every=HOUR)
        assert (reads(world), alerts(world), world.run().attempt(1).life) == (0, [], None)
