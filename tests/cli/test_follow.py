"""`rebatch logs --follow`, whose pauses move the world's clock."""

import json
from functools import partial
from itertools import count

import pytest
from google.api_core.exceptions import PermissionDenied, ResourceExhausted, ServiceUnavailable
from google.cloud.logging_v2 import types

from rebatch.cloud import logs as adapter
from rebatch.emulators.batch import TaskEnd, Wait
from rebatch.files.sheets import sheet_of
from rebatch.service.client.follow import follow_task
from tests.cli.on_call import ESCAPE, rebatch
from tests.continuing import Lab, samples
from tests.core.specs import with_sheet
from tests.world import HOUR, MINUTE, PROJECT, job, original_index, try_number


def twice_preempted(batch_job, position):
    index, number = original_index(batch_job, position), try_number(batch_job)
    return TaskEnd(50001 if index and number < 3 else 0, 2 * MINUTE, log=f"task {index}, try {number}")


@pytest.fixture
def follow(world, monkeypatch):
    """Runs the command. `meanwhile` is called in each of its pauses."""

    def run(*options, meanwhile=lambda: None, status=0):
        give_up_at, next_sweep = world.now + 2 * HOUR, world.now + MINUTE

        def sleep(seconds):
            nonlocal next_sweep
            assert world.now < give_up_at
            meanwhile()
            if world.now >= next_sweep:
                next_sweep += MINUTE
                world.sweep()
            world.wait(seconds, sweep_every=HOUR)

        monkeypatch.setattr("rebatch.cli.logs.connect", lambda: world.deployment)
        monkeypatch.setattr("rebatch.cli.logs.follow_task", partial(follow_task, sleep=sleep))
        return rebatch("logs", "work", "--follow", *options, status=status)

    return run


def write(world, text, *, ago_s=0):
    """A line of the first job's first task, which reaches Logging only now."""
    uid = world.jobs()[0]["uid"]
    entry = types.LogEntry.pb()(
        log_name=f"projects/{PROJECT}/logs/batch_task_logs",
        labels={"job_uid": uid, "task_id": f"{uid}-group0-0"},
        text_payload=text,
    )
    entry.timestamp.FromNanoseconds(int((world.now - ago_s) * 1e9))
    world.cloud.logging._store(entry)


def reads(world):
    return world.cloud.logging.faults.calls["ListLogEntries"]


def running(world, seconds):
    world.batch.script = lambda *_: TaskEnd(0, seconds)
    world.submit(job())
    world.wait(MINUTE)


def test_a_task_is_followed_through_its_retries_from_before_rebatch_has_seen_it(world, follow):
    world.batch.script = twice_preempted
    world.submit(job(tasks=2, spot=True))

    result = follow("--indices", "1")

    assert result.stdout == "\n".join(f"Task 1, attempt {n}\ntask 1, try {n}\n" for n in (1, 2, 3))
    assert result.stderr.endswith("Task 1 has ended: succeeded.\n")


def test_after_the_end_each_attempt_takes_one_read_and_json_is_an_object_to_a_line(world, follow):
    world.batch.script = twice_preempted
    world.submit(job(tasks=2, spot=True))
    world.wait(HOUR, sweep_every=10 * MINUTE)
    before = reads(world), world.now

    result = follow("--attempt", "2", "--json")

    pieces = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(each["index"], each["attempt"], each["lines"]) for each in pieces if each["lines"]] == [
        (1, 2, ["task 1, try 2"]),
        (1, 3, ["task 1, try 3"]),
    ]
    assert (reads(world) - 2, world.now) == before
    assert "Following task 1." in result.stderr


def test_with_no_choice_a_task_that_is_being_retried_comes_before_one_that_has_recovered(world, follow):
    world.batch.script = lambda each, at: TaskEnd(
        50001 if try_number(each) == 1 else 0, 15 * MINUTE if try_number(each) > 1 and at else 10
    )
    world.submit(job(tasks=2, spot=True))
    world.wait(12 * MINUTE)
    assert "Following task 1." in follow().stderr


def test_it_ends_with_its_task_and_not_with_the_run(world, follow):
    world.batch.script = lambda _, position: TaskEnd(0, 9 * HOUR) if position else TaskEnd(3, log=ESCAPE)
    world.submit(job(tasks=2))
    result = follow("--indices", "0")
    assert "\x1b" not in result.output and "boo" in result.stdout
    assert "Task 0 has ended: failed. application: exit code 3" in result.stderr
    assert world.run().state == "active"


def test_late_lines_are_not_lost_even_after_the_end(world, follow):
    running(world, 3 * MINUTE)
    written, numbers = [], count()

    def meanwhile():
        if world.now < (world.run().ended_at or world.now) + 25:
            number = next(numbers)
            written.append(f"line {number}")
            write(world, written[-1], ago_s=50 * (number % 3))

    assert sorted(follow(meanwhile=meanwhile).stdout.splitlines()[1:]) == sorted(written)
    assert len(written) > 25


def test_it_begins_with_the_tail_and_keeps_up_with_a_busy_log_within_its_share_of_the_quota(world, follow, monkeypatch):
    monkeypatch.setattr(adapter, "PAGE_SIZE", 10)
    running(world, 4 * MINUTE)
    numbers, began = count(), world.now

    def meanwhile():
        for ago_s in range(8, 0, -1) if not world.run().ended_at else ():
            write(world, str(next(numbers)), ago_s=ago_s / 100)

    meanwhile()
    world.now += 1
    result = follow("--tail", "3", meanwhile=lambda: (meanwhile(), setattr(world, "now", world.now + 0.1)))

    assert result.stdout.splitlines()[1:] == [str(number) for number in range(5, next(numbers))]
    assert "Earlier lines of attempt 1 are left out" in result.stderr
    assert reads(world) <= 10 + 12 * (world.now - began) / MINUTE


def test_a_queued_job_is_not_read_and_a_quiet_one_seldom(world, follow):
    world.batch.queue = lambda _: Wait(5 * MINUTE)
    world.batch.script = lambda *_: TaskEnd(0, 10 * MINUTE)
    world.submit(job())
    result = follow()
    assert reads(world) <= 2 * 10 + 8
    assert result.stderr.count("which is queued") == 1 and "logsPolicy.destination" in result.stderr


@pytest.mark.parametrize("fault", [ResourceExhausted("quota"), ServiceUnavailable("down")])
def test_a_passing_fault_is_waited_out(world, follow, fault):
    running(world, 2 * MINUTE)
    write(world, "hello")
    world.cloud.logging.faults.fail("ListLogEntries", fault)
    result = follow()
    assert result.stdout == "Task 0, attempt 1\nhello\n" and "Trying again" in result.stderr


def test_a_refusal_ctrl_c_and_bad_choices_end_it(world, follow):
    def interrupt():
        raise KeyboardInterrupt

    world.batch.script = lambda *_: TaskEnd(0, HOUR)
    world.submit(job(tasks=2))
    world.wait(MINUTE)
    assert "The run goes on" in follow(meanwhile=interrupt, status=130).stderr
    assert "--follow takes one task" in follow("--indices", "0-1", status=2).stderr
    assert "the run's attempts are 1" in follow("--attempt", "2", status=2).stderr
    world.cloud.logging.faults.fail("ListLogEntries", PermissionDenied("no"))
    assert "roles/logging.viewer" in follow(status=3).stderr


def continued(world, rows, **options):
    """The run "monday" of these rows, which "work" continues with S0 corrected."""
    lab = Lab(world)
    world.submit(with_sheet(job(), sheet_of(rows, "sample")), "monday")
    world.wait(10 * MINUTE, sweep_every=5 * MINUTE)
    lab.go_on([rows[0] | {"input": "good"}, *rows[1:]], job_id="work", **options)
    world.wait(10 * MINUTE, sweep_every=5 * MINUTE)


def test_logs_of_a_continuation_begin_with_what_is_still_failed(world, follow):
    continued(world, samples(2, S0="bad", S1="bad"), names=("S0",))
    for result in (rebatch("logs", "work"), follow()):
        assert result.stdout == "Task 1 (S1), attempt 1\nValueError: bad input\n"
        assert "which this one continues, last ran task 1." in result.stderr


def test_with_no_choice_it_follows_a_task_that_the_earlier_run_is_finishing(world, follow):
    def interrupt():
        raise KeyboardInterrupt

    continued(world, samples(2, S0="bad", S1="slow"))
    assert "Following task 1 (S1)." in follow(meanwhile=interrupt, status=130).stderr


def test_an_attempt_of_a_kept_task_is_one_of_the_earlier_runs(world, follow):
    continued(world, samples(2, S0="bad", S1="needs 8000"))
    options = ("--names", "S1", "--attempt", "2")
    for result in (rebatch("logs", "work", *options), follow(*options)):
        assert result.stdout.startswith("Task 1 (S1), attempt 2")
        assert result.stderr.count("which this one continues") == 1
