"""The `rebatch` command as a user starts it, and what it leaves behind."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from rebatch.cloud.batch import from_json
from rebatch.core.job.marks import DeploymentId, opt_in
from rebatch.emulators.stack import PROJECT, REGION

REBATCH = (sys.executable, "-m", "rebatch")
PATIENCE_S = 300
# A PID namespace's first process, once killed, is idle until the host has cleared away the namespace's zombies.
DEAD = (psutil.STATUS_ZOMBIE, psutil.STATUS_IDLE)


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found


def processes_of(leader):
    """Those that live in its session, whatever has become of their parents."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == leader.pid and process.status() not in DEAD:
                found.append(process)
    return found


def is_running(leader, words):
    for process in processes_of(leader):
        with suppress(psutil.Error):
            if words in " ".join(process.cmdline()):
                return True
    return False


@contextmanager
def started(home, *args, command=REBATCH, env=None, **streams):
    """In a session of its own, with an empty directory as its home, its working directory and its TMPDIR."""
    home.mkdir(exist_ok=True)
    env = {**os.environ, "HOME": str(home), "TMPDIR": str(home), **(env or {})}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    with subprocess.Popen([*command, *args], cwd=home, env=env, text=True, start_new_session=True, **streams) as leader:
        try:
            yield leader
        finally:
            for process in processes_of(leader):
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL)


def leftovers(leader, home):
    return [*processes_of(leader), *home.iterdir()]


def run(*command, env=None, status=0, cwd=None):
    env = {**os.environ, **(env or {})}
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def rebatch_json(*args, **options):
    return json.loads(run(*REBATCH, *args, "--json", **options))


def submit(stack, job_id, job):
    """Opts the job in, creates it, and returns the id of its run."""
    job = job | {"notifications": []}
    opt_in(job, DeploymentId("rebatch", PROJECT))
    return stack.cloud.batch.create(f"projects/{PROJECT}/locations/{REGION}", job_id, from_json(job)).uid


def ended(stack, run_id):
    return until(lambda: (entry := stack.deployment.ledger.get(run_id)) and entry.run.ended_at and entry.run)
