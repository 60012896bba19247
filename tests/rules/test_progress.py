"""Work that saves checkpoints resumes unchanged and for nothing, and Batch's own limit on a job is a timeout."""

import pytest

from rebatch.core.job.view import Job
from rebatch.core.submit.shaping import Request
from rebatch.emulators.batch import TaskEnd, Unknowns, Wait
from rebatch.files.sheets import read_sheet
from rebatch.service.client.submit import dry_run, submit
from tests.cli.on_call import rebatch, rebatch_json, said
from tests.world import DAY, HOUR, MINUTE, job, original_index, try_number

PREEMPTED, LOST, FOR_EVER = 50001, 50002, 99 * DAY


def saving(prefix="gs://saves/{index}/", *, variables=None, **options):
    return job(spot=True, variables={"REBATCH_CHECKPOINT": prefix, **(variables or {})}, **options)


def writes(world, *names, code=PREEMPTED, seconds=60):
    return TaskEnd(code, seconds, on_end=lambda: [world.cloud.storage.put("saves", name, b"x") for name in names])


def play(world, spec, *tries, minutes=30):
    """Each of `tries` is the outcome of a try, or gives it by the task's index. The last one repeats."""

    def script(batch_job, position):
        outcome = tries[min(try_number(batch_job), len(tries)) - 1]
        return outcome(original_index(batch_job, position)) if callable(outcome) else outcome

    world.batch.script = script
    world.submit(spec)
    world.wait(minutes * MINUTE, sweep_every=5 * MINUTE)
    return world.run()


def on_spot(run):
    return [attempt.shape.spot for attempt in run.attempts]


def budgets_spent(run):
    return {index: cohort.attempts_used for cohort in run.cohorts for index in cohort.indices}


@pytest.mark.parametrize("code", [PREEMPTED, LOST, 50005, 50006])
def test_progress_spends_nothing_changes_nothing_and_is_not_waste(world, code):
    spec = saving(task_spec={"maxRunDuration": "600s"})
    run = play(world, spec, *[writes(world, "0/overwritten.pt", code=code)] * 14, TaskEnd())
    assert (run.state, len(run.attempts)) == ("succeeded", 15)
    assert {attempt.shape for attempt in run.attempts} == {run.attempt(1).shape}
    shown = rebatch_json("show", "work")
    assert shown["wasted_usd"] == 0 < shown["cost_usd"]
    assert shown["attempts"][0]["findings"][0]["resumed"]
    assert said(rebatch("show", "work")).count("→ resume") == 14


@pytest.mark.parametrize(
    ("code", "hours", "limit", "tries"),
    [(50005, 1, "3600s", 2), (PREEMPTED, 20, None, 11), (50000, 14 * 24, None, 1)],
    ids=["its time limit", "a preemption", "Batch's limit"],
)
def test_a_program_that_saves_as_it_starts_and_then_hangs_does_not_resume(world, code, hours, limit, tries):
    def script(batch_job, position):
        world.cloud.storage.put("saves", "0/started", b"x")
        return TaskEnd(code, hours * HOUR)

    world.batch.script, world.batch.queue = script, lambda _: Wait(MINUTE)
    world.submit(saving(task_spec={"maxRunDuration": limit} if limit else {}))
    world.wait(15 * DAY, sweep_every=6 * HOUR)
    run = world.run()
    assert (run.state, len(run.attempts), run.cohorts[0].resumes) == ("failed", tries, 0)
    assert "in the second half of its run" in run.attempt(1).findings[0].verdict.evidence


def test_a_gang_resumes_if_its_checkpoint_was_late_for_any_of_its_tasks(world):
    world.batch.script = lambda _, rank: TaskEnd(50005, (3000, 3600)[rank]) if len(world.jobs()) == 1 else TaskEnd()
    world.submit(saving("gs://saves/all/", tasks=2, requireHostsFile=True, task_spec={"maxRunDuration": "3600s"}))
    world.wait(28 * MINUTE)
    world.cloud.storage.put("saves", "all/a", b"x")
    world.wait(2 * HOUR, sweep_every=10 * MINUTE)
    (finding,) = world.run().attempt(1).findings
    assert (world.run().state, finding.verdict.resumed) == ("succeeded", True)


def test_budgets_count_from_the_last_progress(make_world):
    world = make_world("defaults: {causes: {preempted: {retries: 2}}}")
    idle = TaskEnd(PREEMPTED)
    run = play(world, saving(), idle, writes(world, "0/a"), idle, writes(world, "0/b"), idle)
    assert (run.state, on_spot(run)) == ("failed", [True] * 6 + [False])
    assert [bool(attempt.wasted_usd) for attempt in run.attempts] == [True, False, True, False, True, True, True]
    assert "it had saved nothing under REBATCH_CHECKPOINT" in run.cohorts[0].reason


def lives(minutes):
    return TaskEnd(PREEMPTED, minutes * MINUTE)


def test_a_streak_of_short_lives_neither_takes_saving_work_off_spot_nor_ends_it(world):
    tries = [lives(2)] * 3 + [writes(world, "0/a", seconds=5 * MINUTE)] + [lives(2)] * 13 + [TaskEnd()]
    run = play(world, saving(), *tries, minutes=45)
    assert (run.state, on_spot(run), run.cohorts[0].resumes) == ("succeeded", [True] * 18, 1 + 3)


@pytest.mark.parametrize(
    ("settings", "attempts"), [("limits: {resumes: 3}", 1 + 10 + 2 + 1), ("causes: {preempted: {retries: 2}}", 1 + 3)]
)
def test_such_a_streak_is_bounded_by_the_limit_on_resumes_or_a_lowered_budget(make_world, settings, attempts):
    world = make_world(f"defaults: {{{settings}}}")
    run = play(world, saving(), writes(world, "0/a", seconds=5 * MINUTE), lives(2), minutes=45)
    assert (run.state, len(run.attempts)) == ("failed", attempts)


def test_a_task_that_had_the_time_to_save_and_did_not_leaves_spot_as_usual(world):
    run = play(world, saving(), writes(world, "0/a", seconds=5 * MINUTE), lives(6), lives(6), TaskEnd())
    assert on_spot(run) == [True, True, True, False]


def test_one_that_has_never_saved_keeps_its_budget_and_takes_its_last_retry_on_demand(make_world):
    world = make_world("defaults: {causes: {preempted: {retries: 4}}}")
    run = play(world, saving(), lives(5))
    assert (run.state, on_spot(run)) == ("failed", [True] * 4 + [False])


def test_resumes_are_bounded_until_a_replay(make_world):
    world = make_world("defaults: {limits: {resumes: 3}, causes: {preempted: {retries: 1}}}")
    run = play(world, saving(), writes(world, "0/a"))
    assert (run.state, len(run.attempts)) == ("failed", 5)
    assert "all 3 of limits.resumes" in run.cohorts[0].reason
    assert world.command({"action": "replay", "run": run.id, "reason": "more"}).accepted
    world.wait(20 * MINUTE)
    assert len(world.run().attempts) == 10


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        ({"exit_code": 137}, "out_of_memory"),
        ({"exit_code": 1, "log": "Error: 503 Service Unavailable"}, "infrastructure"),
    ],
)
def test_other_failures_spend_their_budgets_after_progress(world, outcome, cause):
    run = play(world, saving(), TaskEnd(**outcome, on_end=writes(world, "0/a").on_end), TaskEnd())
    assert (run.state, run.cohorts[0].failures_since_replay) == ("succeeded", ((cause, 1),))
    assert run.attempt(1).wasted_usd > 0


def test_a_task_with_no_checkpoint_is_told_of_them(make_world):
    world = make_world("defaults: {causes: {preempted: {retries: 1}}}")
    reason = play(world, job(spot=True), TaskEnd(PREEMPTED)).cohorts[0].reason
    assert "REBATCH_CHECKPOINT" in reason and "Correct the cause" not in reason


@pytest.mark.parametrize(
    ("prefix", "name", "counts"),
    [
        ("gs://saves/{index}/", "1/step-5/shard/0", True),
        ("gs://saves/{index}", "1.pt", True),
        ("gs://saves/{index}", "10/a", False),
        ("gs://saves/{index}/", "1/a-folder/", False),
        ("gs://saves/*/{index}/", "monday/1/deep/a", True),
        ("gs://saves/${BATCH_JOB_ID}/{index}/", "work/1/a", True),
    ],
)
def test_what_counts_in_a_partial_retry(world, prefix, name, counts):
    first, second = (lambda index: TaskEnd(PREEMPTED * (index == 1))), writes(world, name)
    run = play(world, saving(prefix, tasks=3), first, second, TaskEnd())
    assert (run.state, on_spot(run)) == ("succeeded", [True, True, counts])


def test_a_sample_gets_no_credit_for_anothers_checkpoint(world, tmp_path):
    (tmp_path / "sheet.csv").write_text("id,lane\nS1,1\nS1_2,1")
    world.batch.script = lambda batch_job, _: writes(world, "S1_2/a") if try_number(batch_job) == 1 else TaskEnd()
    sheet = read_sheet(tmp_path / "sheet.csv", "id")
    request = Request(job=Job(saving("gs://saves/${ROW_ID}", tasks=2)), region=None, gpus=None, sheet=sheet)
    assert submit(world.deployment, request, "work").first.warnings == ()
    world.wait(10 * MINUTE)
    assert budgets_spent(world.run()) == {0: 1, 1: 0}


def test_a_shared_prefix_counts_only_for_a_task_that_runs_alone(world):
    first = lambda index: writes(world, "a", code=0) if index else TaskEnd(PREEMPTED)  # noqa: E731
    run = play(world, saving("gs://saves/", tasks=2), first, writes(world, "b"), TaskEnd())
    assert "put {index} in it" in run.attempt(1).findings[0].verdict.evidence
    assert (run.state, on_spot(run), bool(run.attempt(1).wasted_usd)) == ("succeeded", [True] * 3, True)


@pytest.mark.parametrize("prefix", ["gs://saves/", "gs://saves/{index}/"])
def test_one_rank_saves_for_its_gang(world, prefix):
    ranks = lambda index: TaskEnd(PREEMPTED) if index else writes(world, "0/a", code=1)  # noqa: E731
    run = play(world, saving(prefix, tasks=2, requireHostsFile=True), ranks, ranks, ranks, TaskEnd())
    assert (run.state, on_spot(run), rebatch_json("show", "work")["wasted_usd"]) == ("succeeded", [True] * 4, 0)


def test_a_task_that_batch_stopped_after_progress_spends_no_attempt(make_world):
    world = make_world(unknowns=Unknowns(failure_stops_siblings=True))
    first = lambda index: TaskEnd(0, HOUR) if index else writes(world, "1/a")  # noqa: E731
    run = play(world, saving(tasks=3), first, TaskEnd())
    assert (run.state, budgets_spent(run)) == ("succeeded", {0: 1, 1: 0, 2: 1})


def test_progress_in_one_of_batchs_own_tries_counts(world):
    tries = iter([writes(world, "0/a"), TaskEnd(PREEMPTED)])
    run = play(world, saving(task_spec={"maxRetryCount": 1}), lambda _: next(tries), TaskEnd())
    assert (run.state, budgets_spent(run)) == ("succeeded", {0: 0})


def test_resuming_tasks_wait_for_no_scouts(world):
    run = play(world, saving(tasks=120), lambda index: writes(world, f"{index}/a", code=50005), TaskEnd(), minutes=20)
    assert (run.state, run.scoutings, set(budgets_spent(run).values())) == ("succeeded", (), {0})


def test_resumes_do_not_open_the_breaker(make_world):
    world = make_world("defaults: {breaker: {after: 1}}")
    run = play(world, saving(), *[writes(world, "0/a", code=LOST)] * 4, TaskEnd(), minutes=10)
    assert run.state == "succeeded"


@pytest.mark.parametrize("code", [PREEMPTED, 137])
def test_outputs_from_before_a_checkpoint_count(world, code):
    spec = saving(variables={"REBATCH_OUTPUTS": "gs://saves/part-1 gs://saves/part-2"})
    play(world, spec, writes(world, "0/a", code=code, seconds=600), writes(world, "part-2", code=0), minutes=5)
    world.cloud.storage.put("saves", "part-1", b"x")
    world.wait(20 * MINUTE)
    assert world.run().state == "succeeded"


@pytest.mark.parametrize(
    ("prefix", "words"),
    [
        ("/mnt/disks/saves", "the checkpoint prefix '/mnt/disks/saves' is not in a bucket"),
        ("gs://saves/${SAMPLE}/", "uses ${SAMPLE}, which task 0 does not have"),
        ("gs://saves/$BATCH_TASK_INDEX/", "has an unknown placeholder"),
        ("gs://saves/all/", "put {index} in it"),
    ],
)
def test_a_prefix_that_cannot_work_is_reported_at_submission_and_at_failure(world, prefix, words):
    spec = saving(prefix, tasks=2)
    (warning,) = dry_run(Request(job=Job(spec), region=None, gpus=None, policy=world.deployment.policy)).warnings
    run = play(world, spec, TaskEnd(PREEMPTED), TaskEnd(), minutes=10)
    assert run.state == "succeeded"
    assert words in warning and words in run.attempt(1).findings[0].verdict.evidence


STOPS = [
    Unknowns(),
    *(Unknowns(stopped_exit_code=code) for code in (50000, 50002, 50005, 137, 143)),
    *(Unknowns(stopped_task_state=state) for state in ("RUNNING", "UNEXECUTED")),
]


def after_days(world, days, spec, script):
    world.batch.script = script
    world.submit(spec)
    world.wait(days * DAY + HOUR, sweep_every=DAY)
    world.wait(15 * MINUTE, sweep_every=5 * MINUTE)
    return world.run()


class TestBatchsLimit:
    @pytest.mark.parametrize("unknowns", STOPS)
    def test_a_hang_is_not_retried(self, make_world, unknowns):
        spec = job(task_spec={"maxRetryCount": 3})
        run = after_days(make_world(unknowns=unknowns), 14, spec, lambda *_: TaskEnd(0, FOR_EVER))
        assert (run.state, len(run.attempts), run.failure_counts()) == ("failed", 1, {"timeout": 1})

    @pytest.mark.parametrize("unknowns", STOPS)
    def test_in_an_array_only_those_that_had_little_time_run_again(self, make_world, unknowns):
        """Task 0 hangs, 1 takes 13 days, 2 starts in its place, and 3 never does."""

        def script(batch_job, position):
            return TaskEnd(
                0,
                [FOR_EVER, 13 * DAY, 2 * DAY][position]
                if try_number(batch_job) == 1 and len(world.jobs()) == 1
                else 60,
            )

        world = make_world(unknowns=unknowns)
        run = after_days(world, 14, job(tasks=4, parallelism=2), script)
        assert (list(run.in_state(run.state)), run.failure_counts()) == ([0], {"timeout": 1})
        assert run.attempt(1).task_seconds == pytest.approx(28 * DAY, rel=0.01)

    @pytest.mark.parametrize("group", [{"parallelism": 2}, {"requireHostsFile": True}])
    def test_a_job_in_which_nothing_got_anywhere_is_given_up_whole(self, world, group):
        run = after_days(world, 14, job(tasks=6, **group), lambda *_: TaskEnd(0, FOR_EVER))
        assert (run.state, len(run.attempts), run.failure_counts()) == ("failed", 1, {"timeout": 6})

    def test_a_task_that_started_late_runs_again_though_it_saved_only_at_its_start(self, world):
        seconds = 14 * DAY - 3 * HOUR, FOR_EVER
        world.batch.script = lambda _, index: TaskEnd(0, seconds[index] if len(world.jobs()) == 1 else 60)
        world.submit(saving(tasks=2, parallelism=1))
        world.wait(14 * DAY - 160 * MINUTE, sweep_every=DAY)
        world.cloud.storage.put("saves", "1/a", b"x")
        world.wait(DAY, sweep_every=3 * HOUR)
        assert world.run().state == "succeeded"

    @pytest.mark.parametrize("unknowns", STOPS[:2] + STOPS[-2:])
    def test_after_progress_it_resumes(self, make_world, unknowns):
        world = make_world(unknowns=unknowns)
        world.batch.script = lambda *_: TaskEnd(0, FOR_EVER if len(world.jobs()) == 1 else 60)
        world.submit(saving(tasks=2, parallelism=1))
        world.wait(13 * DAY, sweep_every=DAY)
        world.cloud.storage.put("saves", "0/a", b"x")
        world.wait(DAY + HOUR, sweep_every=DAY)
        assert (world.run().state, rebatch_json("show", "work")["wasted_usd"]) == ("succeeded", 0)

    @pytest.mark.parametrize(
        ("machine", "model", "days", "cause"),
        [
            ("n2-standard-2", "FLEX_START", 7, "timeout"),
            ("a3-highgpu-8g", "STANDARD", 7, "timeout"),
            ("a3-highgpu-8g", "STANDARD", 10, "infrastructure"),
            ("a3-highgpu-8g", "SPOT", 7, "infrastructure"),
            ("n2-standard-2", "STANDARD", 7, "infrastructure"),
        ],
    )
    def test_some_machines_have_seven_days(self, world, machine, model, days, cause):
        spec = job(machine=machine)
        spec["allocationPolicy"]["instances"][0]["policy"]["provisioningModel"] = model
        run = after_days(world, days, spec, lambda *_: TaskEnd(50000, days * DAY))
        assert (run.failure_counts(), len(run.attempts)) == ({cause: 1}, 1 + (cause != "timeout"))
