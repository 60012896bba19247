"""Runs the examples in docs/, and the jobs in infra/jobs."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import yaml
from google.cloud import firestore

from rebatch.cloud.settings import LOGS_AT_ONCE
from rebatch.emulators.batch import TaskEnd
from rebatch.files import read_job
from rebatch.testing.cloud import RebatchCloud
from tests.cli.on_call import functions_running, rebatch, rebatch_json
from tests.world import HOUR, PROJECT, job, try_number

ROOT = Path(__file__).parents[1]


def examples(page, language):
    found = re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    assert found
    return found


def check_console_example(example):
    """Runs the command on its first line, which must print the other lines. An ellipsis stands for any text."""
    command, _, shown = example.partition("\n")
    failed_wait = command.startswith("$ rebatch wait") and " failed: " in shown
    printed = rebatch(*shlex.split(command)[2:], status=int(failed_wait)).stdout
    assert re.fullmatch(".*".join(map(re.escape, shown.strip().split("…"))), printed.strip(), re.DOTALL), printed


def first_try_is_preempted(batch_job, position):
    return TaskEnd(50001 if try_number(batch_job) == 1 else 0)


@pytest.fixture
def shards(world, monkeypatch):
    """The world of docs/submitting.md."""
    monkeypatch.chdir(ROOT)
    world.batch.script = lambda _, index: TaskEnd({2: 137, 5: 3}.get(index, 0))
    return world


def test_the_commands_print_what_is_shown(shards):
    for example in examples("submitting.md", "console"):
        check_console_example(example)
        shards.now += HOUR
        shards.batch.advance()


def test_the_guide(make_world, tmp_path, monkeypatch):
    """With the lines that the guide adds for a deployment, and with the script really run."""
    monkeypatch.setenv(LOGS_AT_ONCE, "1")
    world = make_world(execute=True)
    monkeypatch.chdir(tmp_path)
    first, count, train, account = examples("guide.md", "yaml")
    sheets = examples("guide.md", "csv")
    Path("count.yaml").write_text(count)
    Path("job.yaml").write_text(first + account)
    Path("train.yaml").write_text(train)
    with functions_running(world):
        for example in examples("guide.md", "console"):
            Path("samples.csv").write_text(sheets["--continue" in example])
            check_console_example(example.replace("local-project", PROJECT))
    assert [attempt.shape.spot for attempt in world.run("train").attempts] == [True] * 4


def test_explain_reads_what_gcloud_prints(shards, tmp_path):
    if not shutil.which("gcloud") and not os.environ.get("REBATCH_REQUIRE_TOOLS"):
        pytest.skip("gcloud is not installed")
    rebatch("submit", "infra/jobs/spot-array.yaml", "--id", "shards")
    shards.now += HOUR
    shards.batch.advance()
    settings = {
        "CONFIG": str(tmp_path),
        "CORE_PROJECT": PROJECT,
        "AUTH_DISABLE_CREDENTIALS": "true",
        "CORE_CHECK_GCE_METADATA": "false",
        "CORE_DISABLE_USAGE_REPORTING": "true",
        "COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    }
    env = os.environ | {f"CLOUDSDK_{name}": value for name, value in settings.items()}
    (example,) = examples("submitting.md", "sh")
    script = f'rebatch() {{ {shlex.quote(sys.executable)} -m rebatch "$@"; }}\n{example}'
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=env, text=True, timeout=240)
    assert re.findall("^Task .*", printed, re.MULTILINE) == ["Task 2: out_of_memory", "Task 5: application"]


@pytest.mark.parametrize("left_out", ["nothing", "labels", "notifications"])
def test_opting_in(world, left_out):
    (example,) = examples("submitting.md", "yaml")
    world.batch.script = first_try_is_preempted
    spec = {"taskGroups": job(tasks=2)["taskGroups"]} | yaml.safe_load(example)
    world.submit({key: value for key, value in spec.items() if key != left_out})
    world.wait(HOUR / 2, sweep_every=300)
    assert (world.run().state, len(world.jobs())) == ("succeeded", 2)


def test_the_python_examples(world, capsys):
    """tests/airflow runs the one that needs Airflow."""
    world.batch.script = first_try_is_preempted
    code = "\n".join(each for each in examples("python.md", "python") if "rebatch.airflow" not in each)
    with functions_running(world, 60):
        exec(code, names := {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)
    assert len(world.jobs()) == 2
    assert {outcome["state"] for outcome in world.outcomes()} == {"succeeded"}
    with RebatchCloud() as cloud:
        names["test_a_shard_that_needs_more_memory_is_retried"](cloud)


def test_the_workflows_job_and_the_document_that_it_polls(world):
    (example,) = examples("python.md", "yaml")
    steps = {name: step for each in yaml.safe_load(example)["main"]["steps"] for name, step in each.items()}
    create = steps["create"]["args"]
    url = create["url"].replace("https://batch.googleapis.com/", world.env["CLOUDSDK_API_ENDPOINT_OVERRIDES_BATCH"])
    world.batch.script = first_try_is_preempted
    with requests.Session() as session:
        session.trust_env = False
        uid = session.post(url, params=dict.fromkeys(create["query"], "nightly"), json=create["body"]).json()["uid"]
    _, project, _, database, _, collection, _ = steps["look"]["args"]["name"].split('"')[1].split("/")
    document = firestore.Client(project, database=database).document(collection, uid)
    states = []
    for seconds in (90, 300):
        world.wait(seconds)
        states.append(document.get().get("state"))
    assert states == ["active", "succeeded"]


@pytest.mark.parametrize(("listed", "index"), [({}, 1), ({"REBATCH_TASK_INDICES": "7 911"}, 911)])
def test_a_program_looks_its_index_up(monkeypatch, listed, index):
    for name, value in {"BATCH_TASK_INDEX": "1", **listed}.items():
        monkeypatch.setenv(name, value)
    (example,) = examples("arrays.md", "python")
    exec(example, names := {})
    assert names["index"] == index


def test_outputs_for_each_task(world):
    (example,) = (text for text in examples("causes.md", "text") if text.startswith("REBATCH_OUTPUTS="))
    bucket = world.settings.bucket
    paths = example.removeprefix("REBATCH_OUTPUTS=").replace("results", bucket)
    world.submit(job(tasks=2, variables={"SAMPLE": "s1", "REBATCH_OUTPUTS": paths}))
    world.now += 1
    for name in ("s1/0.cram", "qc/0/depth.html", "s1/1.cram"):
        world.cloud.storage.put(bucket, name, b"data")
    world.wait(600, sweep_every=300)
    assert [(list(each.indices), each.cause) for each in world.run().cohorts] == [([0], None), ([1], "missing_output")]


@pytest.mark.parametrize("path", sorted((ROOT / "infra/jobs").iterdir()), ids=lambda path: path.name)
def test_the_example_jobs_really_run(make_world, path):
    world = make_world(execute=True)
    for image in read_job(str(path), strict=True).images:
        world.cloud.registry.add(image)
    submitted = rebatch_json("submit", str(path))
    assert submitted["warnings"] == []
    with functions_running(world):
        rebatch("wait", submitted["run"], "--timeout", "2m")
    assert {execution.exit_code for execution in world.batch.executions} == {0}
