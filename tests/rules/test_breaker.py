"""While one program's retries keep failing, a few runs go on as trials, and the rest follow them or are given up."""

from collections import Counter

import pytest

from rebatch.core.decide.breaker import TRIALS
from rebatch.core.model.reasons import HandedBack, TrialsGivenUp
from rebatch.emulators.batch import TaskEnd
from tests.service.scenes import exits, quiet_job, reason
from tests.world import HOUR, MINUTE, memory_mib, try_number

SENSITIVE = "defaults: {breaker: {after: 3}}"
HOPELESS = 10**9


def needing(mib, *, dies_after=10 * MINUTE):
    return lambda batch_job, _: TaskEnd(0, HOUR) if memory_mib(batch_job) >= mib else TaskEnd(137, dies_after)


def submit(world, count, prefix="work", command="align --sample S{number}", **options):
    for number in range(count):
        runnable = {"container": {"imageUri": "lab/tools:1", "entrypoint": "/bin/sh"}}
        runnable["container"]["commands"] = ["-c", command.format(number=number)]
        world.submit(quiet_job(task_spec={"runnables": [runnable]}, **options), f"{prefix}-{number}")
    return [f"{prefix}-{number}" for number in range(count)]


def states(world, names):
    return Counter(world.run(name).state.value for name in names)


def tries(world):
    return Counter(try_number(each) for each in world.batch.jobs())


def test_a_few_trials_climb_the_ladder_and_the_rest_are_given_up_with_them(world, scaled):
    world.batch.script, jobs = needing(HOPELESS), scaled(2000, to=26)
    names = submit(world, jobs)
    world.wait(HOUR, sweep_every=20 * MINUTE)
    assert states(world, names) == {"failed": jobs}
    assert tries(world) == {1: jobs, 2: jobs, 3: 19 + TRIALS, 4: TRIALS}
    assert isinstance(world.run(names[-1]).cohorts[0].ending, TrialsGivenUp)
    assert "causes.out_of_memory.retries" in reason(world.run(names[-1]))


def test_without_it_every_retry_starts(make_world):
    world = make_world("defaults: {breaker: {enabled: false, after: 3}}")
    world.batch.script = needing(HOPELESS)
    submit(world, 8)
    world.wait(HOUR, sweep_every=HOUR)
    assert tries(world)[4] == 8


def test_a_samples_name_in_the_script_does_not_keep_it_shut(make_world):
    world = make_world(SENSITIVE)
    world.batch.script = needing(HOPELESS)
    for number in range(9):
        spec = quiet_job(task_spec={"runnables": [{"script": {"text": f"align --sample NA{number}"}}]})
        world.submit(spec, f"work-{number}")
    world.wait(HOUR, sweep_every=HOUR)
    assert tries(world)[4] == TRIALS


@pytest.mark.parametrize("labels", [{}, {"rebatch-exec": "cromwell"}])
def test_the_rest_go_straight_to_the_size_that_worked(make_world, labels):
    world = make_world("defaults: {breaker: {after: 3}, learn: {retries: false}}")
    world.batch.script = needing(8 * 4096)
    names = submit(world, 8, labels=labels)
    world.wait(3 * HOUR, sweep_every=HOUR)
    assert states(world, names) == {"succeeded": 8}
    assert [attempt.shape.memory_mib for attempt in world.run(names[-1]).attempts] == [4096, 8192, 32768]


def opened(make_world, **options):
    """A breaker whose trials run for hours."""
    world = make_world(SENSITIVE)
    world.batch.script = lambda batch_job, _: TaskEnd(137, 60 if try_number(batch_job) < 3 else 5 * HOUR)
    names = submit(world, 8, **options)
    world.wait(5 * MINUTE, sweep_every=HOUR)
    assert states(world, names)["held"] == 1
    return world, names


def test_it_does_not_hold_another_program_on_the_same_image(make_world):
    world, _ = opened(make_world)
    world.batch.script = exits(137)
    names = submit(world, 1, "other", "sort-reads --sample S{number}")
    world.wait(3 * MINUTE, sweep_every=HOUR)
    assert states(world, names) == {"succeeded": 1}


def test_it_does_not_hold_a_retry_that_the_job_asks_for_but_gives_it_no_more_memory(make_world):
    world, _ = opened(make_world)
    world.batch.script = exits(137)
    [name] = submit(world, 1, "late", variables={"REBATCH_RETRIES": '{"count": 1}'})
    world.wait(3 * MINUTE, sweep_every=HOUR)
    assert (world.run(name).state, world.run(name).attempt(2).shape.memory_mib) == ("succeeded", 4096)


def test_resuming_the_workload_closes_it(make_world):
    world, names = opened(make_world)
    assert "rebatch resume --workload" in reason(world.run(names[-1]))
    world.command({"action": "resume", "workload": world.run(names[0]).workload})
    assert states(world, names) == {"active": 8}


def test_a_trial_that_is_cancelled_gives_its_place_to_another_run(make_world):
    world, names = opened(make_world)
    trial = next(name for name in names if world.run(name).trial)
    world.command({"action": "cancel", "run": trial})
    world.wait(15 * MINUTE, sweep_every=15 * MINUTE)
    assert sum(bool(world.run(name).trial) for name in names) == TRIALS
    assert states(world, names)["cancelled"] == 1


def test_trials_do_not_speak_for_runs_that_fail_after_they_began(make_world):
    world = make_world(SENSITIVE)
    world.batch.script = lambda j, _: needing(HOPELESS if "/large" in j.name else 8192)(j, _)
    large = submit(world, 8, "large")
    world.wait(25 * MINUTE, sweep_every=HOUR)
    small = submit(world, 6, "small")
    world.wait(4 * HOUR, sweep_every=40 * MINUTE)
    assert (states(world, large), states(world, small)) == ({"failed": 8}, {"succeeded": 6})


@pytest.mark.parametrize("labels", [{}, {"rebatch-exec": "cromwell"}])
def test_nor_for_runs_whose_retry_was_still_running(make_world, labels):
    def script(batch_job, position):
        large = "/large" in batch_job.name
        return needing(HOPELESS if large else 4 * 4096, dies_after=(5 if large else 7) * MINUTE)(batch_job, position)

    world = make_world(SENSITIVE)
    world.batch.script = script
    submit(world, 7, "large", labels=labels)
    small = submit(world, 2, "small", labels=labels)
    world.wait(3 * HOUR, sweep_every=22 * MINUTE)
    assert states(world, small) == {"succeeded": 2}


def test_retries_at_the_jobs_own_size_leave_attempts_for_the_ladder(make_world):
    world, _ = opened(make_world)
    world.batch.script = needing(8 * 4096, dies_after=60)
    [name] = submit(world, 1, "late", variables={"REBATCH_RETRIES": '{"count": 10}'})
    world.wait(15 * MINUTE, sweep_every=HOUR)
    assert world.run(name).attempts[-1].shape.memory_mib == 4 * 4096


def test_a_raised_limit_is_a_new_ladder_with_a_new_breaker(make_world):
    world, names = opened(make_world)
    world.set_policy("defaults: {breaker: {after: 3}, limits: {memory: 1TiB}}")
    world.wait(10 * MINUTE, sweep_every=10 * MINUTE)
    assert states(world, names) == {"active": 8}


def test_costly_first_retries_do_not_all_start_before_one_has_succeeded(world):
    world.batch.script = needing(HOPELESS, dies_after=40 * HOUR)
    names = submit(world, 12, memory=62 * 1024, machine="n2-highmem-8")  # each retry stakes over $30
    world.wait(41 * HOUR, sweep_every=41 * HOUR)
    assert (tries(world)[2], states(world, names)["held"]) == (2 * TRIALS, 2)


def lose_vms(world, **options):
    world.batch.script = lambda *_: TaskEnd(50003)
    names = submit(world, 9, **options)
    world.wait(25 * MINUTE, sweep_every=5 * MINUTE)
    return names


def test_an_outage_costs_only_the_trials(make_world):
    world = make_world(SENSITIVE)
    names = lose_vms(world)
    world.batch.script = exits()
    world.wait(HOUR, sweep_every=15 * MINUTE)
    assert states(world, names)["succeeded"] >= 9 - TRIALS


def test_under_exec_what_it_would_leave_held_goes_back_to_the_engine(make_world):
    world = make_world(SENSITIVE)
    names = lose_vms(world, labels={"rebatch-exec": "cromwell"})
    world.wait(40 * MINUTE, sweep_every=5 * MINUTE)
    assert states(world, names) == {"failed": 9}
    assert any(isinstance(world.run(name).cohorts[0].ending, HandedBack) for name in names)


def test_preemptions_do_not_open_it(make_world):
    world = make_world(SENSITIVE)
    world.batch.script = exits(50001, 50001, 50001)
    names = submit(world, 8, spot=True)
    world.wait(6 * MINUTE, sweep_every=HOUR)
    assert states(world, names) == {"succeeded": 8}
