"""Scripts that really run, under the real functions."""

import sys
from collections import Counter

import pytest

from rebatch.core.present.views import run_view
from rebatch.emulators.stack import PROJECT, Stack
from tests.end_to_end.running import ended, submit
from tests.world import job, memory_mib

pytestmark = pytest.mark.xdist_group("real-tasks")

AWKWARD = """it's "quoted" $(echo run) `echo run` $HOME \\n\nand a second line"""


@pytest.fixture(scope="module")
def stack():
    with Stack(memory_scale=1 / 128) as running:
        yield running


def tasks_of(run):
    return {task.indices: (task.state, task.failures) for task in run_view(run, PROJECT).tasks}


def test_a_missing_output_is_retried_once_on_a_clean_disk_and_then_named(stack, tmp_path):
    stack.cloud.storage.create_bucket("results")
    script = 'echo "found: $(ls -A . "$HOME" "$TMPDIR" | grep partial)" >> "$RECORD"; touch partial; ls >> "$RECORD"'
    variables = {"RECORD": str(tmp_path / "record"), "REBATCH_OUTPUTS": "gs://results/sample.cram"}
    spec = job(variables=variables, task_spec={"runnables": [{"script": {"text": script}}]})
    run = ended(stack, submit(stack, "forgetful", spec))
    assert (tmp_path / "record").read_text().splitlines() == ["found: ", "partial"] * 2
    assert tasks_of(run) == {"0": ("failed", {"missing_output": 2})}
    assert "gs://results/sample.cram" in run.cohorts[0].reason


def test_an_array_of_1000_is_repaired_task_by_task(stack, tmp_path):
    preempted, hungry, buggy = range(7, 1000, 50), (3, 500, 999), 123
    script = f"""
        echo "$BATCH_TASK_INDEX $BATCH_TASK_COUNT ${{REBATCH_MEMORY_MIB:-first}}" >> "$RECORD"
        case $BATCH_TASK_INDEX in
          {"|".join(map(str, preempted))}) [ "$REBATCH_ATTEMPT" ] || {{ kill -USR1 $BATCH_EMULATOR_VM; sleep 60; }} ;;
          {"|".join(map(str, hungry))}) "$PYTHON" -S -c "import os, time; held = b'x' * (32 << 20)
time.sleep(0.3 if 'REBATCH_ATTEMPT' in os.environ else 300)" ;;
          {buggy}) exit 3 ;;
        esac
    """
    variables = {"RECORD": str(tmp_path / "record"), "PYTHON": sys.executable}
    spec = job(tasks=1000, spot=True, variables=variables, task_spec={"runnables": [{"script": {"text": script}}]})
    run = ended(stack, submit(stack, "array", spec))

    assert Counter((tmp_path / "record").read_text().splitlines()) == Counter(
        [f"{index} 1000 first" for index in range(1000)]
        + [f"{index} 1000 4096" for index in preempted]
        + [f"{index} 1000 8192" for index in hungry]
    )
    retries = {index: stack.cloud.batch.job(a.job.path(PROJECT)) for a in run.attempts[1:] for index in a.indices}
    sizes = {index: memory_mib(retry) for index, retry in retries.items()}
    assert sizes == dict.fromkeys(preempted, 4096) | dict.fromkeys(hungry, 8192)
    assert run.task_counts()["succeeded"] == 999
    assert tasks_of(run)[str(buggy)] == ("failed", {"application": 1})


def program(text):
    """In Python. It records what it sees, and tasks 2 and 5 die the first time."""
    return f"""import os, signal, sys
index = os.environ["BATCH_TASK_INDEX"]
with open(os.environ["RECORD"], "a") as record:
    record.write(repr((int(index), int(os.environ["BATCH_TASK_COUNT"]), {text})) + "\\n")
if index in ("2", "5") and "REBATCH_ATTEMPT" not in os.environ:
    os.kill(os.getpid(), signal.SIGKILL)
"""


PYTHON_SCRIPT = f"#!/usr/bin/env python3\n{program(f'r{chr(39) * 3}{AWKWARD}{chr(39) * 3}')}"


def by_path(directory):
    path = directory / 'it\'s a "script" $(echo run)\n.py'
    path.write_text(PYTHON_SCRIPT)
    path.chmod(0o755)
    return {"script": {"path": str(path)}}


RUNNABLES = {
    "python": lambda directory: {"script": {"text": PYTHON_SCRIPT}},
    "path": by_path,
    "container": lambda directory: {
        "container": {
            "imageUri": "python:3",
            "entrypoint": sys.executable,
            "commands": ["-c", program("sys.argv[1]"), AWKWARD],
        }
    },
}


@pytest.mark.skipif(sys.platform != "linux", reason="the variables are read from /proc")
def test_a_container_that_relies_on_its_image_keeps_its_program_and_variables(stack, tmp_path):
    seen = "[*sys.argv[1:], *map(os.environ.get, ('from.image', 'spring.profiles.active', 'RANDOM'))]"
    entrypoint = [sys.executable, "-c", program(seen)]
    stack.cloud.registry.add("lab/app:2", entrypoint=entrypoint, cmd=[AWKWARD], env={"from.image": "yes"})
    (tmp_path / "env").write_text("RANDOM=4\n")
    options = f"-e spring.profiles.active=prod --env-file {tmp_path}/env"
    runnables = [{"container": {"imageUri": "ghcr.io/lab/app:2", "options": options}}]
    spec = job(tasks=7, variables={"RECORD": str(tmp_path / "record")}, task_spec={"runnables": runnables})
    assert ended(stack, submit(stack, "own-entrypoint", spec)).state == "succeeded"
    expected = [repr((index, 7, [AWKWARD, "yes", "prod", "4"])) for index in [*range(7), 2, 5]]
    assert sorted((tmp_path / "record").read_text().splitlines()) == sorted(expected)


@pytest.mark.parametrize("kind", RUNNABLES)
def test_each_kind_of_program_keeps_its_index_and_its_text(stack, tmp_path, kind):
    variables = {"RECORD": str(tmp_path / "record")}
    spec = job(tasks=7, variables=variables, task_spec={"runnables": [RUNNABLES[kind](tmp_path)]})
    run = ended(stack, submit(stack, kind, spec))
    seen = sorted((tmp_path / "record").read_text().splitlines())
    assert seen == sorted(repr((index, 7, AWKWARD)) for index in [*range(7), 2, 5])
    assert run.state == "succeeded"
