"""Declared outputs: whose an object is, what is listed to find it, and what becomes of a task whose file is old."""

import pytest

from rebatch.core.job.view import Job
from rebatch.core.submit.shaping import Request
from rebatch.emulators.batch import TaskEnd
from rebatch.files.sheets import read_sheet
from rebatch.service.client.submit import submit
from tests.world import HOUR, MINUTE, job, original_index, try_number


def send(world, tmp_path, paths, samples):
    (tmp_path / "sheet.csv").write_text("\n".join(["id,lane", *(f"{sample},1" for sample in samples)]))
    request = Request(
        job=Job(job(tasks=len(samples), variables={"REBATCH_OUTPUTS": paths})),
        region=None,
        gpus=None,
        sheet=read_sheet(tmp_path / "sheet.csv", "id"),
    )
    submit(world.deployment, request, "work")


def writing(world, *names, code=0, seconds=60):
    return TaskEnd(code, seconds, on_end=lambda: [world.cloud.storage.put("results", name, b"x") for name in names])


def states(world):
    return {index: cohort.state for cohort in world.run().cohorts for index in cohort.indices}


@pytest.mark.parametrize(
    ("other", "state"),
    [({}, "succeeded"), ({"code": 2}, "failed"), ({"seconds": 5 * HOUR}, "active")],
)
def test_one_samples_file_is_not_anothers(world, tmp_path, other, state):
    outcomes = [writing(world, "S1_2_a.cram"), TaskEnd(other.get("code", 0), other.get("seconds", 60))]
    world.batch.script = lambda batch_job, position: outcomes[original_index(batch_job, position)]
    send(world, tmp_path, "gs://results/${ROW_ID}_*.cram", ["S1", "S1_2"])
    world.wait(HOUR)
    assert states(world) == {0: "failed", 1: state}
    assert world.run().failure_counts()["missing_output"] == 2


class TestSkipIfExists:
    def test_finished_samples_fail_at_once_and_the_named_value_mends_it(self, world):
        for index in range(150):
            world.cloud.storage.put("results", f"{index}.cram", b"x")
        world.wait(1)

        def script(batch_job, position):
            """The last sample is new, and is written only at the second try."""
            is_due = (original_index(batch_job, position), try_number(batch_job)) == (150, 2)
            return writing(world, "150.cram") if is_due else TaskEnd()

        world.batch.script = script
        world.submit(job(tasks=151, variables={"REBATCH_OUTPUTS": "gs://results/{index}.cram"}))
        world.wait(20 * MINUTE)
        run = world.run()
        assert [list(attempt.indices) for attempt in run.attempts[1:]] == [[150]]
        assert states(world) == dict.fromkeys(range(150), "failed") | {150: "succeeded"}
        assert len(run.cohorts) <= 12 and not run.scoutings
        for cohort in (cohort for cohort in run.cohorts if cohort.state == "failed"):
            assert "is there, but older than the attempt" in cohort.reason
            assert "outputs.written_since to ever" in cohort.reason

        world.set_policy("defaults: {outputs: {written_since: ever}}")
        world.command({"action": "replay", "run": run.id})
        world.wait(20 * MINUTE)
        assert (world.run().state, len(world.jobs())) == ("succeeded", 3)

    @pytest.mark.parametrize(("since", "state"), [("attempt", "failed"), ("run", "succeeded")])
    def test_a_file_of_an_earlier_attempt(self, make_world, since, state):
        world = make_world(f"defaults: {{outputs: {{written_since: {since}}}}}")
        world.batch.script = lambda j, _: writing(world, "a", code=50001) if try_number(j) == 1 else TaskEnd()
        world.submit(job(tasks=1, variables={"REBATCH_OUTPUTS": "gs://results/a"}))
        world.cloud.storage.faults.hook = lambda *_: setattr(world, "now", world.now + 1)  # calls take time
        world.wait(20 * MINUTE)
        assert (world.run().state, len(world.jobs())) == (state, 2)
        assert state == "succeeded" or "outputs.written_since to run" in world.run().cohorts[0].reason


def test_a_retry_that_stands_in_for_batchs_own_may_keep_what_the_preempted_try_wrote(world):
    world.batch.script = lambda j, _: writing(world, "bam", code=50001) if try_number(j) == 1 else writing(world, "vcf")
    world.cloud.storage.faults.hook = lambda *_: setattr(world, "now", world.now + 1)  # calls take time
    spec = job(variables={"REBATCH_OUTPUTS": "gs://results/bam gs://results/vcf"}, task_spec={"maxRetryCount": 3})
    submit(world.deployment, Request(job=Job(spec), region=None, gpus=None), "work")
    world.wait(20 * MINUTE)
    assert (world.run().state, len(world.jobs())) == ("succeeded", 2)


def test_yesterdays_file_does_not_cost_a_wildcard_its_retry(world):
    world.cloud.storage.put("results", "report-1230.csv", b"x")
    world.wait(1)
    world.batch.script = lambda j, _: TaskEnd() if try_number(j) == 1 else writing(world, "report-1231.csv")
    world.submit(job(variables={"REBATCH_OUTPUTS": "gs://results/report-*.csv"}))
    world.wait(20 * MINUTE)
    assert (world.run().state, len(world.jobs())) == ("succeeded", 2)
