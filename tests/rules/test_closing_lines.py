"""What `rebatch exec` says at its end, of runs that the handlers have played."""

from rebatch.core.present.retried import MOST_STEPS, account_of, closing_lines
from rebatch.emulators.batch import TaskEnd
from tests.world import HOUR, MINUTE, job, original_index, try_number

NO_ROOM = TaskEnd(1, log="write error: No space left on device")


def account(world, script, wait_s=HOUR, **options):
    world.batch.script = script
    world.submit(job(labels={"rebatch-exec": "snakemake", "snakemake-job": "sort"}, **options))
    world.wait(wait_s, sweep_every=wait_s / 6)
    return account_of(world.run())


def first_tries(*ends):
    return lambda each, position: ends[original_index(each, position)] if try_number(each) == 1 else TaskEnd()


def test_it_says_nothing_if_nothing_was_retried(world):
    assert closing_lines([account(world, first_tries(TaskEnd(), TaskEnd(3)), tasks=2)]) == []


def test_each_resource_has_its_own_advice_and_a_preemption_has_none(world):
    script = first_tries(NO_ROOM, TaskEnd(50005, 10 * MINUTE, log="sorting"), TaskEnd(50001), TaskEnd())
    lines = closing_lines([account(world, script, tasks=4, spot=True, task_spec={"maxRunDuration": "600s"})])
    assert lines[0].startswith("retried 3 of 4 tasks, which cost ")
    assert all(f"1 {cause}" in lines[1] for cause in ("disk_full", "timeout", "preempted"))
    assert [line.split(",")[0].strip() for line in lines[2:]] == [
        "next time ask for 60 GB of disk",
        "next time ask for a time limit of 20m",
    ]
    assert "googlebatch_boot_disk_gb" in lines[2] and "googlebatch_max_run_duration" in lines[3]


def test_a_retry_that_is_still_running_proves_no_size_and_is_said_to_go_on(world):
    def script(each, _):
        return TaskEnd(137) if try_number(each) == 1 else TaskEnd(seconds=9 * HOUR)

    *_, step, last = closing_lines([account(world, script)])
    assert step.startswith("  sort: 1 of 1 task (1 out_of_memory)") and "1 run had not ended" in last


def test_only_the_dearest_steps_are_listed_and_all_are_in_the_total(world):
    one = account(world, first_tries(TaskEnd(50001)), spot=True)
    lines = closing_lines(one._replace(step=f"s{n}", call=f"c{n}", usd=n) for n in range(MOST_STEPS + 2))
    assert lines[:2] == [
        "retried 22 of 22 tasks, which cost $231.00 at list prices:",
        "  s21: 1 of 1 task (1 preempted), $21.00",
    ]
    assert len(lines) == MOST_STEPS + 2 and lines[-1].startswith("  and 2 cheaper steps")


def test_a_size_that_was_only_planned_is_not_said_to_have_failed(world):
    large = {"memory": 65536, "cpus": 8, "machine": "n2-highmem-8"}
    lines = closing_lines([account(world, lambda *_: TaskEnd(137, 40 * HOUR), 90 * HOUR, **large)])
    assert (len(world.jobs()), lines[-1]) == (2, "    1 task failed even with 128 GiB of memory")


def test_tasks_that_look_alike_count_apart_and_a_tasks_tries_count_once(world):
    one = account(world, first_tries(TaskEnd(50001)), spot=True)
    runs = [one._replace(created_at=at, is_next_try=at == 2) for at in range(4)]
    assert closing_lines(runs)[0].startswith("retried 3 of 3 tasks")
