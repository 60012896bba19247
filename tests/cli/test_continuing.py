"""`submit --continue` and `--after`, as people type them, with the tasks really run."""

import csv
import io
from pathlib import Path

import pytest

import rebatch as api
from rebatch.cloud.settings import LOGS_AT_ONCE
from tests.cli.on_call import functions_running, rebatch, rebatch_json, said
from tests.world import job

SCRIPT = """\
echo "$ROW_SAMPLE" >> {folder}/ran
[ "$ROW_READS" != typo ] || {{ echo "ValueError: no reads for $ROW_SAMPLE"; exit 1; }}
echo "$ROW_SAMPLE" >> "{folder}/results/$BATCH_TASK_INDEX"
"""


@pytest.fixture
def lab(save, make_world, tmp_path, monkeypatch):
    """A world that runs scripts, and job.yaml, whose tasks add their samples' names to results/INDEX."""
    monkeypatch.setenv(LOGS_AT_ONCE, "1")
    world = make_world(execute=True)
    Path("results").mkdir()
    runnables = [{"script": {"text": SCRIPT.format(folder=tmp_path)}}]
    save("job.yaml", {"taskGroups": [{"parallelism": 20, "taskSpec": {"runnables": runnables}}]})
    with functions_running(world, 0.5):
        yield world


def submit(rows, *options):
    Path("samples.csv").write_text("sample,reads\n" + "".join(f"{name},{reads}\n" for name, reads in rows))
    return rebatch_json("submit", "job.yaml", "--tasks", "samples.csv", "--name-by", "sample", *options)


def test_three_bad_rows_of_300_are_corrected_and_20_are_added(lab):
    names, bad = [f"S{n:03}" for n in range(300)], (7, 150, 299)
    old = submit([(name, "typo" if at in bad else "reads") for at, name in enumerate(names)], "--id", "monday")["run"]
    told = said(rebatch("wait", "monday", status=1))
    assert f"rebatch submit JOB.yaml --tasks SHEET.csv --continue {old}" in told
    Path("ran").unlink()

    added = [f"N{n:02}" for n in range(20)]
    new = submit([(name, "reads") for name in sorted(added + names)[::-1]], "--continue", "monday")
    assert (new["continues"], new["indices"], new["kept"], new["created"]) == (old, "7,150,299-319", 297, True)
    rebatch("wait", new["run"])
    assert sorted(Path("ran").read_text().split()) == [*added, "S007", "S150", "S299"]

    rows = list(csv.DictReader(io.StringIO(rebatch("tasks", new["run"], "--format", "csv").stdout)))
    assert [row["name"] for row in rows] == names + added[::-1]
    assert [Path("results", row["index"]).read_text() for row in rows] == [f"{row['name']}\n" for row in rows]
    assert {row["state"] for row in rows} == {"succeeded"}
    assert rebatch_json("show", "monday")["continued_by"] == new["run"]
    assert rebatch_json("list", "--state", "failed")["runs"] == []
    costs = [rebatch_json("show", run)["cost_usd"] for run in (old, new["run"])]
    assert sum(float(row["cost_usd"]) for row in rows) == pytest.approx(sum(costs))
    assert sum(costs) > 0


def test_it_says_what_runs_and_the_new_run_tells_each_samples_story(lab):
    submit([("a", "reads"), ("b", "typo"), ("c", "typo")], "--id", "monday")
    rebatch("wait", "monday", status=1)
    Path("samples.csv").write_text("sample,reads\nc,typo\nb,reads\na,reads\nd,reads\n")
    command = (
        "submit",
        "job.yaml",
        "--tasks",
        "samples.csv",
        "--continue",
        "monday",
        "--names",
        "b",
        "--id",
        "tuesday",
    )
    plan = "Runs 1 new: 3 (d) 1 failed: 1 (b) Keeps 1 done: 0 (a) 1 not done, and not named: 2 (c)"
    assert (plan in said(rebatch(*command, "--dry-run")), len(lab.jobs())) == (True, 1)
    assert plan in said(rebatch(*command))
    assert "ValueError: no reads for c" in rebatch("wait", "tuesday", status=1).stdout
    assert "ValueError: no reads for c" in rebatch("logs", "tuesday", "--names", "c").stdout
    story = said(rebatch("show", "tuesday", "--names", "b"))
    assert "Attempt 1 of monday failed: task 1 (b)" in story and "Attempt 1 succeeded: task 1 (b)" in story
    assert "failed, continued" in rebatch("list").stdout


def test_options_that_need_a_run_are_refused_without_one(save):
    save("job.yaml", job())
    assert "name it with --continue" in said(rebatch("submit", "job.yaml", "--names", "a", status=2))


def test_the_python_api_continues_a_run_and_waits_for_one(rebatch_cloud):
    spec = {"taskGroups": job(tasks=3)["taskGroups"]}
    rebatch_cloud.script("application", job="monday", indices=1)
    old = api.wait(api.submit(spec, job_id="monday").run, timeout_s=60)
    new = api.submit(spec, continues="monday", job_id="tuesday")
    assert (new.continues, new.indices, new.kept, new.created) == (old.run, (1,), 2, True)
    merge = api.submit({"taskGroups": job()["taskGroups"]}, after="monday")
    assert api.wait(merge.run, timeout_s=60).state == api.wait(new.run, timeout_s=60).state == "succeeded"
    assert [task.attempts for task in api.tasks(new.run)] == [1, 2, 1]
    nothing = api.submit(spec, continues=new.run)
    assert (nothing.run, nothing.job, nothing.created) == (new.run, None, False)
