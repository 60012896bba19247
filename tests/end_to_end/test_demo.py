import json
import os
import pty
import re
import shlex
import shutil
import signal
import socket
import sys
import sysconfig
import termios
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from rebatch.cli import demo
from rebatch.cli.main import main
from tests.end_to_end.running import PATIENCE_S, REBATCH, is_running, leftovers, run, started, until

ROOT = Path(__file__).parents[2]
A_TASK = "reads = "


def test_in_a_pipe_whatever_the_users_own_settings(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        own = {
            "REBATCH_PROJECT": "production",
            "REBATCH_NAME": "other",
            "REBATCH_POLICY": "absent.yaml",
            "GOOGLE_APPLICATION_CREDENTIALS": "absent.json",
            "http_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "no_proxy": "",
        }
        with started(tmp_path, "demo", env=own) as process:
            shown, errors = process.communicate(timeout=PATIENCE_S)
            assert (process.returncode, errors.splitlines()[1:], leftovers(process, tmp_path)) == (0, [], []), errors
    assert max(map(len, shown.splitlines())) <= 100
    for row in (
        r"preempted .* 50001.* Spot → on demand +succeeded",
        r"align-b +out_of_memory .* 137.* memory 4 GiB → 8 GiB +succeeded",
        r"missing_output +exit code 0, but gs://lab/qc.txt… +gave up +failed",
        r"stats +application +exit code 1: ZeroDivisionError… +not retried +failed",
        r"shards 17\S* +preempted",
        r"finetune +preempted .* 50001.* nothing: it resumes",
        r"10 tasks recovered, and 3 given up",
    ):
        assert re.search(row, shown), shown


def test_on_a_terminal_with_the_console(tmp_path):
    opener = tmp_path / ("open" if sys.platform == "darwin" else "xdg-open")
    opener.write_text('#!/bin/sh\nprintf %s "$1" > "$0.address"\n')
    opener.chmod(0o755)
    opened, home = Path(f"{opener}.address"), tmp_path / "home"
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TERM": "xterm", "COLUMNS": "100"}
    with (
        started(home, "demo", "--console", env=env, stdout=theirs, stderr=theirs) as process,
        os.fdopen(ours, "rb", 0) as tty,
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while b"Ctrl-C" not in shown and (more := tty.read(65536)):
                shown += more
        assert b"active" in shown and b"ended as they should" in shown, shown.decode()[-2000:]
        address = until(lambda: opened.exists() and opened.read_text())
        assert address.encode() in shown
        browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor, urllib.request.ProxyHandler({}))
        with browser.open(address) as page:
            assert "assemble" in page.read().decode()
        with browser.open(f"{address.partition('/?')[0]}/runs/stats") as page:
            assert re.search(r"<pre>Traceback [^<]*\nZeroDivisionError: ", page.read().decode())
        suggested = re.search(r"another shell: (.*?)\r?\n", shown.decode())[1]
        logs = run("sh", "-c", suggested.replace("&& rebatch", f"&& {shlex.join(map(str, REBATCH))}"))
        assert re.fullmatch(r"Task 99, attempt 1\nTraceback .*\nZeroDivisionError: [^\n]*\n", logs, re.DOTALL), logs
        process.send_signal(signal.SIGINT)
        assert (process.wait(PATIENCE_S), leftovers(process, home)) == (0, [])


@pytest.mark.parametrize(
    ("send", "stop", "while_running"),
    [
        pytest.param(os.killpg, signal.SIGINT, "--target=on_event", id="Ctrl-C during start-up"),
        pytest.param(os.killpg, signal.SIGINT, A_TASK, id="Ctrl-C"),
        pytest.param(os.kill, signal.SIGINT, "--target=sweep", id="SIGINT to the process alone"),
        pytest.param(os.kill, signal.SIGTERM, A_TASK, id="SIGTERM"),
    ],
)
def test_stopping_it_leaves_nothing(tmp_path, send, stop, while_running):
    with started(tmp_path, "demo") as process:
        until(lambda: is_running(process, while_running))
        send(process.pid, stop)
        errors = process.communicate(timeout=PATIENCE_S)[1]
        assert errors.splitlines()[1:] == ["error: interrupted; everything has been stopped"]
        assert process.returncode == 130
        until(lambda: not leftovers(process, tmp_path))


def test_killing_it_leaves_nothing_for_long(tmp_path):
    with started(tmp_path, "demo") as process:
        until(lambda: is_running(process, A_TASK))
        process.kill()
        process.wait()
        until(lambda: not leftovers(process, tmp_path))


def test_a_run_that_ends_otherwise_fails_the_demo(monkeypatch):
    train, *_, stats, _ = demo.stories()
    wrong = [stats._replace(endings=train.endings), train._replace(attempts=["0"])]
    monkeypatch.setattr(demo, "stories", lambda: wrong)
    result = CliRunner().invoke(main, ["demo", "--json"])
    assert result.exit_code == 1
    assert json.loads(result.stdout)["surprises"] == [
        "the tasks of stats are 0 failed after 1 application, but should be 0 succeeded after 2 preempted",
        "the attempts of train are 0; 0; 0, but should be 0",
    ]


def from_a_wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    return str(next(source.glob("dist/*.whl")))


def from_git(source):
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m all --no-gpg-sign"):
        run("git", *command.split(), cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [from_a_wheel, from_git])
def test_installed_outside_the_checkout(tmp_path, monkeypatch, package):
    """There is no network, so the dependencies are borrowed. A path in a .pth file brings no editable install along."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, venv, home = tmp_path / "source", tmp_path / "venv", tmp_path / "home"
    shutil.copytree(ROOT / "shared", source / "shared", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-cache-dir")
    run(venv / "bin/python", "-m", "pip", "install", *offline, package(source))
    shutil.rmtree(source)
    assert run(venv / "bin/python", "-c", "import rebatch; print(rebatch.__file__)").startswith(str(venv))

    with started(home, "demo", "--json", command=[venv / "bin/rebatch"]) as process:
        shown, errors = process.communicate(timeout=PATIENCE_S)
        assert (process.returncode, leftovers(process, home)) == (0, []), errors
    assert [each["state"] for each in json.loads(shown)["runs"]] == ["succeeded"] * 5 + ["failed"] * 3
