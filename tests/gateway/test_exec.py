"""`rebatch exec` as a process, around real clients: a stock Python one, dsub, gcloud and a JVM."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from google.api_core import exceptions

from rebatch.cli.main import main
from rebatch.emulators.batch import TaskEnd
from tests.end_to_end.running import REBATCH, is_running, leftovers, started, until
from tests.gateway.clients import BUG, KILLED, PREEMPTED, needs, plain_job, tries
from tests.world import HOUR, MINUTE, PROJECT, REGION

HERE = Path(__file__).parent
STOCK_CLIENT = (sys.executable, str(HERE / "stock_client.py"))
DSUB_PYTHON = HERE.parents[1] / ".tools/dsub/bin/python"


@pytest.fixture
def world(world):
    """`exec` reads the real clock, so this world starts at the real time, just after a sweep."""
    world.now = time.time()
    world.sweep()
    return world


def polled_again(world, method):
    """Waits until the client has had an answer about the world as it is now."""
    calls = world.batch.faults.calls
    wanted = calls[method] + 2
    until(lambda: calls[method] >= wanted)


def preempt_unnoticed(world):
    """Batch fails the job, and rebatch has not heard of it yet."""
    until(world.jobs)
    world.now += 2 * MINUTE
    world.batch.advance()
    assert world.jobs()[0]["status"]["state"] == "FAILED"


def test_a_stock_client_sees_one_job_succeed_and_a_new_exec_takes_over_from_one_that_was_killed(world, tmp_path):
    world.batch.script = tries(PREEMPTED, TaskEnd(seconds=HOUR))
    with started(tmp_path / "first", "exec", "--", *STOCK_CLIENT, "create", "saved", "wait", "saved") as first:
        preempt_unnoticed(world)
        polled_again(world, "GetJob")
        world.wait(MINUTE)
        assert first.stderr.readline().startswith("rebatch: retrying saved as attempt 2: preempted")
        first.kill()
    assert len(world.jobs()) == 2

    world.batch.script = tries(BUG)
    verbs = ("create", "broken", "wait", "saved", "wait", "broken")
    with started(tmp_path / "second", "exec", "--", *STOCK_CLIENT, *verbs) as second:
        assert second.stdout.readline() == "saved RUNNING\n"
        world.wait(HOUR, sweep_every=HOUR)
        out, err = second.communicate()
        assert (second.returncode, out.replace("broken RUNNING\n", "")) == (0, "saved SUCCEEDED\nbroken FAILED\n")
        assert "rebatch: gave up on broken: application" in err and "the-pipelines-token" not in err
        assert not leftovers(second, tmp_path / "second")


def dsub(*more):
    needs(DSUB_PYTHON)
    options = f"""--provider google-batch --project {PROJECT} --location {REGION} --regions {REGION} --user me
        --logging gs://logs/dsub --image ubuntu --command align --wait --poll-interval 1"""
    # Only its credentials are made up.
    program = (
        "import google.auth, google.oauth2.credentials as c; google.auth.default = lambda *a, **k: "
        "(c.Credentials('token'), None); from dsub.commands import dsub; dsub.main()"
    )
    return "exec", "--", DSUB_PYTHON, "-I", "-c", program, *options.split(), *more


def test_dsub_waits_through_a_preemption(world, tmp_path):
    world.batch.script = tries(PREEMPTED)
    with started(tmp_path, *dsub("--preemptible")) as process:
        preempt_unnoticed(world)
        polled_again(world, "ListJobs")
        world.wait(5 * MINUTE)
        out, err = process.communicate()
    assert process.returncode == 0 and "SUCCESS" in out + err, out + err
    assert [each["status"]["state"] for each in world.jobs()] == ["FAILED", "SUCCEEDED"]


def test_dsubs_own_retries_share_one_budget_with_ours(world, tmp_path):
    world.batch.script = lambda job, position: KILLED
    with started(tmp_path, *dsub("--retries", "4")) as process:
        until(lambda: world.wait(MINUTE) or process.poll() is not None)
        _, err = process.communicate()
    assert process.returncode == 1 and err.count("is not run") == 3 and "retried 1 of 1 task" in err, err
    assert [each["labels"]["task-attempt"] for each in world.jobs()] == ["1", "1", "1", "1", "5"]


def test_gcloud_sees_one_job_and_can_delete_it(world, tmp_path):
    needs("gcloud")
    world.batch.script = tries(PREEMPTED)
    (tmp_path / "job.json").write_text(json.dumps(plain_job(spot=True)))
    env = {
        "CLOUDSDK_CONFIG": str(tmp_path / "gcloud"),
        "CLOUDSDK_AUTH_ACCESS_TOKEN": "token",
        "CLOUDSDK_CORE_PROJECT": PROJECT,
        "CLOUDSDK_BATCH_LOCATION": REGION,
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    }
    script = """set -e
        gcloud batch jobs submit work --config job.json --format 'value(uid)'; read go
        gcloud batch jobs describe work --format 'value(status.state)'; read go
        gcloud batch jobs list --format 'value(uid,status.state)'
        gcloud batch jobs delete work --quiet"""
    with started(tmp_path, "exec", "sh", "-c", script, env=env, stdin=subprocess.PIPE) as process:
        uid = process.stdout.readline().strip()
        assert uid, process.stderr.read()
        preempt_unnoticed(world)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "RUNNING\n"
        world.wait(5 * MINUTE)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline().split() == [uid, "SUCCEEDED"]
        until(lambda: world.wait(1) or not world.jobs())
        _, err = process.communicate()
    assert process.returncode == 0, err


@pytest.mark.parametrize(("script", "status"), [("exit 42", 42), ("kill -TERM $$", -signal.SIGTERM)])
def test_it_ends_as_its_command_did_and_leaves_nothing(world, tmp_path, script, status):
    with started(tmp_path, "exec", "--", "sh", "-c", f"cat; {script}", stdin=subprocess.PIPE) as process:
        assert process.communicate("typed") == ("typed", "") and process.returncode == status
        assert not leftovers(process, tmp_path)


def test_each_signal_reaches_the_command_once_whether_it_is_typed_or_sent(world, tmp_path):
    program = """if True:
        import os, signal
        wanted = {signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        print(os.isatty(0), flush=True)
        while (info := signal.sigwaitinfo(wanted)).si_signo != signal.SIGTERM:
            print(signal.Signals(info.si_signo).name, "forwarded" if info.si_pid else "typed", flush=True)"""
    keyboard, terminal = pty.openpty()
    take_terminal = ("sh", "-c", f'exec "$@" <{os.ttyname(terminal)}', "sh", *REBATCH)
    with started(tmp_path, "exec", "--", sys.executable, "-c", program, command=take_terminal) as process:
        assert process.stdout.readline() == "True\n"
        os.write(keyboard, b"\x03")
        assert process.stdout.readline() == "SIGINT typed\n"
        for number in (signal.SIGUSR1, signal.SIGINT):
            process.send_signal(number)
            assert process.stdout.readline() == f"{number.name} forwarded\n"
        process.terminate()
        assert process.communicate() == ("", "") and process.returncode == 0
    for each in (keyboard, terminal):
        os.close(each)


def test_it_serves_an_engine_that_the_command_left_in_the_background_but_waits_for_no_agent(world, tmp_path):
    (tmp_path / "ssh-agent").symlink_to(shutil.which("sleep"))
    script = './ssh-agent 900 >&- 2>&- & exec 3<&0; (read go <&3; exec "$@") & exit 7'
    engine = (*STOCK_CLIENT, "create", "late")
    with started(tmp_path, "exec", "--", "sh", "-c", script, "sh", *engine, stdin=subprocess.PIPE) as process:
        said = process.stderr.readline()
        assert "has ended" in said and said.count("(pid ") == 1 and "ssh-agent" not in said
        assert process.communicate("\n") == ("", "") and process.returncode == 7
        assert len(world.jobs()) == 1 and is_running(process, "ssh-agent")


def test_signals_reach_a_descendant_in_another_session_and_a_second_one_ends_the_wait(world, tmp_path):
    program = """if True:
        import os, signal, sys
        if os.fork():
            sys.exit()
        os.setsid()
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, lambda number, _: print(signal.Signals(number).name, flush=True))
        print("ready", flush=True)
        sys.stdin.read()"""
    with started(tmp_path, "exec", "--", sys.executable, "-c", program, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "ready\n" and "has ended" in process.stderr.readline()
        for number in (signal.SIGUSR1, signal.SIGTERM):
            process.send_signal(number)
            assert process.stdout.readline() == f"{number.name}\n"
        process.terminate()
        assert process.wait() == -signal.SIGTERM and "no longer reach Batch" in process.communicate()[1]


def test_a_signal_that_kills_a_wrapper_goes_on_to_what_it_had_started(world, tmp_path):
    with started(tmp_path, "exec", "--", "sh", "-c", "env -i sleep 900 & sleep 900 & echo; wait") as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait() == -signal.SIGTERM and not leftovers(process, tmp_path)


def refusal(tmp_path, *options, command=("touch",)):
    result = CliRunner().invoke(main, ["exec", *options, "--", *command, str(tmp_path / "ran")])
    assert not (tmp_path / "ran").exists()
    return result.exit_code, result.stderr


def test_it_does_not_start_unless_the_deployment_sweeps_and_the_ledger_can_be_read(make_world, tmp_path):
    world = make_world()
    status, said = refusal(tmp_path)
    assert status == 3 and "sweep has never run" in said
    world.now = time.time() - HOUR
    world.sweep()
    status, said = refusal(tmp_path)
    assert status == 3 and "sweep last ran 1h" in said
    world.cloud.firestore.faults.fail("BatchGetDocuments", exceptions.PermissionDenied("no"))
    status, said = refusal(tmp_path)
    assert status == 3 and "the ledger cannot be read" in said and "operators" in said


def test_bad_arguments_are_refused_before_anything_runs(world, tmp_path):
    for options, words in {"--label=Team=A": "lower-case", "--label=rebatch=x": "set by", "--policy=no": "no"}.items():
        status, said = refusal(tmp_path, options)
        assert status == 2 and words in said
    assert refusal(tmp_path, command=["no-such-engine"]) == (127, "error: no-such-engine: command not found\n")
    (tmp_path / "text").touch()
    assert refusal(tmp_path, command=[str(tmp_path / "text")])[0] == 126
