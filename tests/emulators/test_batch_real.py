"""The Batch emulator really running tasks, and serving the real gcloud."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from google.cloud import batch_v1

from rebatch.cloud import loopback
from rebatch.core.build.shell.wrapper import narrow
from rebatch.core.model.indices import Indices
from rebatch.emulators.batch import Batch, Unknowns
from rebatch.emulators.registry import ImageRegistry

PARENT = "projects/lab/locations/us-central1"
NAME = f"{PARENT}/jobs/j"
HOG = f"#!{sys.executable}\nimport time\nheld = b'x' * 100 * 2**20\ntime.sleep(30)"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def script(text, **fields):
    return {"script": {"text": text}, **fields}


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class World:
    def __init__(self, **options):
        self.lines, self.lines_when_announced = defaultdict(list), []
        self.batch = Batch(execute=True, stop_seconds=0, publish=self.publish, log=self.log, **options)

    def log(self, project, log_id, labels, text):
        self.lines[int(labels["task_id"].rpartition("-")[2])].append(text)

    def publish(self, topic, data, attributes):
        self.lines_when_announced.append(list(self.lines[0]))

    def submit(self, *runnables, group=None, **task):
        failed = {"type_": "TASK_STATE_CHANGED", "new_task_state": "FAILED"}
        job = batch_v1.Job(
            task_groups=[{"task_spec": {"runnables": runnables, **task}, **(group or {})}],
            logs_policy={"destination": "CLOUD_LOGGING"},
            notifications=[{"pubsub_topic": "projects/lab/topics/events", "message": failed}],
        )
        self.batch.create(PARENT, "j", job)

    def exit_codes(self):
        eventually(lambda: self.batch.job(NAME).status.state.name in ("SUCCEEDED", "FAILED"))
        return [run.exit_code for run in self.batch.executions]


@pytest.fixture
def start(tmp_path, monkeypatch):
    disks = tmp_path / "disks"
    disks.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(disks))
    worlds = []

    def make(**options):
        worlds.append(World(**options))
        return worlds[-1]

    yield make
    for world in worlds:
        world.batch.close()
    assert list(disks.iterdir()) == []


@pytest.fixture(params=["namespace", "none"])
def either_way(request, monkeypatch):
    if request.param == "none":
        monkeypatch.setattr(os, "defpath", "/nowhere")  # as on macOS, there is no `unshare`


CLEAN_UP = script("echo clean", always_run=True)
ENDINGS = {
    "no shebang": ([script("echo out; echo err >/dev/stderr; exit 3")], {}, 3, ["out", "err"]),
    "shebang": ([script("#!/usr/bin/env bash\necho ${BASH_VERSION:+bash}")], {}, 0, ["bash"]),
    "path": ([script("echo 'echo made' > made.sh"), {"script": {"path": "made.sh"}}], {}, 0, ["made"]),
    "signal": ([script("kill -TERM $$")], {}, 143, []),
    "killed": ([script("kill -KILL $$")], {}, 137, []),
    "its group": ([script("trap '' TERM; kill 0; exit 7"), CLEAN_UP], {}, 7, ["clean"]),
    "ignored": ([script("exit 1", ignore_exit_status=True), script("echo on")], {}, 0, ["on"]),
    "always run": ([script("exit 4"), script("echo no"), script("echo yes; exit 5", always_run=True)], {}, 4, ["yes"]),
    "background": ([script("sleep 300", background=True), script("echo done")], {}, 0, ["done"]),
    "background fails": ([script("exit 6", background=True), script("sleep 0.5")], {}, 6, []),
    "runnable timeout": ([script("sleep 300", timeout="0.1s"), CLEAN_UP], {}, 50005, ["clean"]),
    "task timeout": ([script("sleep 300"), CLEAN_UP], {"max_run_duration": "0.1s"}, 50005, []),
    "memory": ([script(HOG)], {"compute_resource": {"memory_mib": 50}}, 137, []),
    "preempted": ([script("echo up; kill -USR1 $BATCH_EMULATOR_VM; echo on"), CLEAN_UP], {}, 50001, ["up"]),
    "preempted from bash": ([script("#!/bin/bash\nkill -USR1 $BATCH_EMULATOR_VM")], {}, 50001, []),
    "entrypoint": ([{"container": {"image_uri": "x", "entrypoint": "echo", "commands": ["$a b"]}}], {}, 0, ["$a b"]),
    "odd path": ([script("ln -s /bin/sh a=b"), script("#!./a=b\nexit 8")], {}, 8, []),
    "commands": ([{"container": {"image_uri": "x", "commands": ["sh", "-c", "exit 9"]}}], {}, 9, []),
}


@pytest.mark.parametrize("case", ENDINGS)
def test_how_tasks_end(start, either_way, case):
    runnables, task, exit_code, lines = ENDINGS[case]
    world = start()
    world.submit(*runnables, **task)
    assert (world.exit_codes(), world.lines[0]) == ([exit_code], lines)
    if exit_code:
        assert eventually(lambda: world.lines_when_announced) == [lines]


@pytest.mark.parametrize(
    ("runnable", "exit_code", "text"),
    [
        ({"script": {"path": "absent"}}, 127, "No such file"),
        (script("#!/bin/sh\r\nexit 0\r\n"), 127, "No such file"),
        ({"container": {"image_uri": "x"}}, 125, "no Docker"),
    ],
)
def test_a_task_that_cannot_start_says_why(start, runnable, exit_code, text):
    world = start()
    world.submit(runnable)
    assert world.exit_codes() == [exit_code]
    assert text in world.lines[0][0]


@pytest.mark.parametrize(
    ("container", "line"),
    [
        ({}, "own default"),
        ({"commands": ["given"]}, "own given"),
        ({"entrypoint": "echo"}, ""),
        ({"entrypoint": "printenv", "commands": ["a.b"]}, "image"),
        ({"entrypoint": "printenv", "commands": ["a.b"], "options": "--rm -e 'a.b=an option'"}, "an option"),
    ],
)
def test_a_container_starts_by_dockers_rules(start, container, line):
    images = ImageRegistry()
    images.add("tool", entrypoint=["echo", "own"], cmd=["default"], env={"a.b": "image"})
    world = start(images=images)
    world.submit({"container": {"image_uri": "docker.io/library/tool:latest", **container}})
    assert (world.exit_codes(), world.lines[0]) == ([0], [line])


def test_a_running_tasks_lines_reach_its_log(start):
    world = start()
    world.submit(script("echo alive; sleep 600"))
    assert eventually(lambda: world.lines[0]) == ["alive"]


def test_memory_counts_a_child_in_another_process_group(start):
    world = start()
    hog = "import os, time; os.setsid(); held = b'x' * 100 * 2**20; time.sleep(30)"
    world.submit(script(f'{sys.executable} -c "{hog}"; echo "it exited $?"'), compute_resource={"memory_mib": 50})
    assert (world.exit_codes(), world.lines[0][-1]) == ([0], "it exited 137")  # only the largest process is killed


@pytest.mark.parametrize(("setting", "indices"), [("ignored", "01"), ("overrides", "77")])
def test_variables(start, monkeypatch, setting, indices):
    monkeypatch.setenv("PRIVATE", "leaked")
    world = start(task_env={"GIVEN": "given"}, unknowns=Unknowns(user_task_index=setting))
    text = "echo $BATCH_TASK_INDEX/$BATCH_TASK_COUNT $A $B $C $GIVEN $PRIVATE"
    world.submit(
        script(text, environment={"variables": {"C": "runnable"}}),
        environment={"variables": {"A": "group", "B": "group", "C": "group", "BATCH_TASK_INDEX": "7"}},
        group={"task_environments": [{"variables": {"B": f"task{n}", "C": "task"}} for n in range(2)]},
    )
    assert world.exit_codes() == [0, 0]
    assert world.lines == {n: [f"{indices[n]}/2 group task{n} runnable given"] for n in range(2)}


def test_each_task_has_a_new_directory_which_a_native_retry_reuses(start):
    world = start(concurrency=1)
    text = "echo $BATCH_TASK_RETRY_ATTEMPT $(ls -A); touch here $HOME/home $TMPDIR/tmp; exit 1"
    world.submit(script(text), max_retry_count=1, group={"task_count": 2})
    assert world.exit_codes() == [1] * 4
    assert world.lines == {n: ["0", "1 here home tmp"] for n in range(2)}


def test_the_file_that_a_retrys_wrapper_writes_goes_with_the_vm(start):
    job = {"taskGroups": [{"taskCount": "2", "taskSpec": {"runnables": [script('echo "$0"')]}}]}
    narrow(job, Indices([1]))
    spec, world = job["taskGroups"][0]["taskSpec"], start()
    world.submit(*spec["runnables"], environment=spec["environment"])
    assert world.exit_codes() == [0]
    written = Path(world.lines[0][0])
    assert (written.name, written.parent.exists()) == ("script", False)


def test_concurrency_is_bounded(start):
    world = start(concurrency=3)
    world.submit(script("echo $BATCH_TASK_INDEX"), group={"task_count": 60})
    assert world.exit_codes() == [0] * 60
    assert world.lines == {n: [str(n)] for n in range(60)}
    runs = world.batch.executions
    assert max(sum(other.start <= run.start < other.end for other in runs) for run in runs) == 3


def sleepers(seconds):
    """Found by their command: the process ids that a task knows may mean nothing outside it."""
    return [each.pid for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", seconds]]


@pytest.mark.parametrize("how", ["cancel", "delete", "preempt", "close"])
def test_a_stopped_task_leaves_no_process(start, either_way, how):
    world, seconds = start(), f"300.{os.getpid()}"
    world.submit(script(f"sleep {seconds} & wait"))
    (sleeper,) = eventually(lambda: sleepers(seconds))
    pids = [each.pid for each in psutil.Process().children(recursive=True) if in_group_of(sleeper, each.pid)]
    assert len(pids) >= 3 and all(map(alive, pids))
    getattr(world.batch, how)(*{"preempt": (NAME, 0), "close": ()}.get(how, (NAME,)))
    eventually(lambda: not any(map(alive, pids)))
    if how == "preempt":
        assert world.exit_codes() == [50001]


def in_group_of(member, pid):
    with suppress(ProcessLookupError):
        return os.getpgid(pid) == os.getpgid(member)


def test_one_tasks_end_leaves_anothers_script(start, tmp_path):
    text = f"""
        if [ $BATCH_TASK_INDEX = 1 ]
        then echo "$0" >{tmp_path}/waiting; until [ -e {tmp_path}/go ]; do sleep 0.05; done
        else until [ -s {tmp_path}/waiting ]; do sleep 0.05; done; fi
        test -e "$0"
    """
    job = {"taskGroups": [{"taskCount": "3", "taskSpec": {"runnables": [script(text)]}}]}
    narrow(job, Indices([1, 2]))
    spec, world = job["taskGroups"][0]["taskSpec"], start()
    world.submit(*spec["runnables"], environment=spec["environment"], group={"task_count": 2})
    eventually(lambda: any(run.exit_code == 0 for run in world.batch.executions))
    (tmp_path / "go").touch()
    assert world.exit_codes() == [0, 0]


def may_unshare(*options, **popen):
    command = ["unshare", *options, "--pid", "--fork", "--mount-proc", "true"]
    return shutil.which("unshare") and not subprocess.run(command, capture_output=True, check=False, **popen).returncode


LIST_PROCESSES = "cat /proc/[0-9]*/comm"
NOBODY = 65534
AS_NOBODY = f"""
import os
from tests.emulators.test_batch_real import World, script

os.setgid({NOBODY})
os.setuid({NOBODY})
world = World()
world.submit(script("echo $$; id -u; {LIST_PROCESSES}"))
print(world.exit_codes(), world.lines[0])
world.batch.close()
"""


@pytest.mark.skipif(not (may_unshare() or may_unshare("--map-current-user")), reason="no PID namespace is allowed here")
class TestPidNamespace:
    def test_a_task_sees_only_its_own_processes(self, start):
        world = start()
        world.submit(script(f"echo $$; {LIST_PROCESSES}"), group={"task_count": 2})
        assert world.exit_codes() == [0, 0]
        assert world.lines == {0: ["2", "cat", "sh"], 1: ["2", "cat", "sh"]}

    def test_its_runnables_share_it_and_a_daemon_ends_with_the_task(self, start):
        world, seconds = start(), f"301.{os.getpid()}"
        wait = "until grep -qx sleep /proc/$(cat pid)/comm; do :; done"
        world.submit(script(f"setsid sleep {seconds} & echo $! >pid"), script(f"{wait}; {LIST_PROCESSES}"))
        assert (world.exit_codes(), world.lines[0]) == ([0], ["cat", "sleep", "sh"])
        eventually(lambda: not sleepers(seconds))

    def test_an_orphan_that_ends_is_cleared_away(self, start):
        world = start()
        text = "(true & echo $! >pid); while [ -e /proc/$(cat pid) ]; do sleep 0.01; done"
        world.submit(script(text), max_run_duration="30s")
        assert world.exit_codes() == [0]

    def test_a_user_without_privileges_gets_one_too(self):
        if os.getuid() or not may_unshare("--map-current-user", user=NOBODY):
            pytest.skip("needs root, to become another user, and user namespaces")
        done = subprocess.run([sys.executable, "-c", AS_NOBODY], capture_output=True, text=True, timeout=120)
        assert done.stdout == f"[0] ['2', '{NOBODY}', 'cat', 'sh']\n", done.stderr


def test_gcloud(tmp_path):
    if not shutil.which("gcloud") and not os.environ.get("REBATCH_REQUIRE_TOOLS"):
        pytest.skip("gcloud is not installed")
    now = [1_800_000_000.0]
    batch = Batch(clock=lambda: now[0])
    server = loopback.serve_http(batch.rest_app())
    env = {
        **os.environ,
        "CLOUDSDK_CONFIG": str(tmp_path),
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_BATCH": f"http://{server.host}/",
        "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    }

    def gcloud(*words):
        command = ["gcloud", "batch", *words, "--project=lab", "--location=us-central1", "--format=json", "--quiet"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout or "null")

    config = tmp_path / "job.json"
    config.write_text(json.dumps({"taskGroups": [{"taskCount": 2, "taskSpec": {"runnables": [script("true")]}}]}))
    try:
        uid = gcloud("jobs", "submit", "j", f"--config={config}")["uid"]
        batch.advance()
        status = gcloud("jobs", "describe", "j")["status"]
        assert (status["state"], status["taskGroups"]["group0"]["counts"]) == ("RUNNING", {"RUNNING": "2"})
        assert status["statusEvents"][0]["type"] == "STATUS_CHANGED"
        assert [job["uid"] for job in gcloud("jobs", "list")] == [uid]
        assert [task["status"]["state"] for task in gcloud("tasks", "list", "--job=j")] == ["RUNNING"] * 2
        gcloud("jobs", "cancel", "j")
        assert batch.job(NAME).status.state.name == "CANCELLATION_IN_PROGRESS"
        gcloud("jobs", "delete", "j")
        now[0] += 1
        batch.advance()
        assert batch.jobs() == []
    finally:
        server.stop()
