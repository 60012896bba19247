"""The CLI as an operator runs it, against a `World`."""

import json
import os
import pty
import subprocess
import sys
import termios
import threading
from contextlib import contextmanager, suppress

from click.testing import CliRunner

from rebatch.cli.main import main
from rebatch.emulators.batch import TaskEnd
from tests.world import HOUR, job, memory_mib, original_index, try_number

ESCAPE = "\x1b[2J[red]boo[/red]"
SHOWN = "\\x1b[2J[red]boo[/red]"


def rebatch(*args, status=0):
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def rebatch_json(*args, status=0):
    return json.loads(rebatch(*args, "--json", status=status).stdout)


def said(result):
    """What was printed, however it was wrapped."""
    return " ".join(result.output.split())


def on_a_terminal(*args, columns=80, typed=""):
    """The exit status, and all that the terminal was sent."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, columns))
    env = {key: value for key, value in os.environ.items() if key not in ("COLUMNS", "LINES")} | {"TERM": "xterm"}
    command = [sys.executable, "-m", "rebatch", *args]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return process.returncode, shown.decode()


@contextmanager
def functions_running(world, seconds_a_turn=0.001):
    """Answers messages, and moves the world's clock on, while a command waits."""
    done = threading.Event()

    def turn():
        while not done.wait(0.01):
            world.wait(seconds_a_turn)

    thread = threading.Thread(target=turn)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def mixed(batch_job, position):
    """Task 1 is preempted once, task 2 needs 8 GiB, and task 3 has a bug."""
    index = original_index(batch_job, position)
    if index == 1 and try_number(batch_job) == 1:
        return TaskEnd(50001, HOUR)
    if index == 2 and memory_mib(batch_job) < 8192:
        return TaskEnd(137, HOUR)
    return TaskEnd(3 if index == 3 else 0, HOUR)


def mixed_array(world, job_id="work", **options):
    """An array of six that has run to its end."""
    world.batch.script = mixed
    run = world.submit(job(tasks=6, spot=True, **options), job_id)
    world.wait(3 * HOUR, sweep_every=HOUR)
    return run


def ended(world, job_id, exit_code, log="", **options):
    """A run of one task that exits so, every time, for a few minutes."""
    world.batch.script = lambda *_: TaskEnd(exit_code, log=log)
    run = world.submit(job(**options), job_id)
    world.wait(600, sweep_every=300)
    return run
