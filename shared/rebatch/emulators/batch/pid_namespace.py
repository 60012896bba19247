"""A PID namespace, in which a task can see and signal only its own processes. It is made with util-linux's commands."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

# Process 1 is `cat`. It shows that it is ready by echoing, and ends with its input, however the emulator ends. Since it
# ignores SIGCHLD, the kernel clears away the orphans that it inherits.
_INIT = ("env", "--ignore-signal=CHLD", "cat")
# The task's parent, outside the namespace. It outlives a task's `kill 0`, and hands on the exit code without comment.
_PARENT = 'trap : HUP INT QUIT TERM USR2; exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); exit $?'


class Way(NamedTuple):
    """The options that give a user the right to a namespace."""

    to_make: tuple[str, ...] = ()
    to_enter: tuple[str, ...] = ()


_AS_ROOT = Way()
_AS_ANYONE = Way(("--user", "--map-current-user"), ("--user", "--preserve-credentials"))


class PidNamespace:
    """Its processes join the process group `group`. Raises OSError if it cannot be made."""

    def __init__(self, way: Way, group: int) -> None:
        self._way = way
        self._maker = subprocess.Popen(
            ["unshare", *way.to_make, "--pid", "--fork", "--mount-proc", *_INIT],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={},
            process_group=group,
        )
        assert self._maker.stdin and self._maker.stdout
        with suppress(BrokenPipeError):
            self._maker.stdin.write(b"\n")
        answer = self._maker.stdout.readline()
        if answer != b"\n" or not (init := _child(self._maker.pid, group)):
            self.close()
            raise OSError(f"no PID namespace could be made: {answer.decode(errors='replace').strip()}")
        self._init = init
        self.pids = (self._maker.pid, self._init)

    def enter(self, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> list[str]:
        """A command that runs this one in the namespace. Start it with an empty environment.

        The variables travel as arguments, because a shell drops those whose names it does not like. `nice` only marks
        where they end: `env` would take a program with "=" in its path for one more.
        """
        nsenter = ["nsenter", f"--target={self._init}", *self._way.to_enter, "--pid", "--mount", "--no-fork"]
        settings = ["env", "-i", f"--chdir={cwd}", "--", *(f"{name}={value}" for name, value in env.items())]
        return [*nsenter, "/bin/sh", "-c", _PARENT, "rebatch-task", *settings, "/usr/bin/nice", "-n0", "--", *command]

    def close(self) -> None:
        """Ends every process in it."""
        with self._maker:
            pass


def _child(parent: int, group: int) -> int | None:
    """Asking each process for its group first is many times quicker than psutil's `children`."""
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if os.getpgid(pid) == group and psutil.Process(pid).ppid() == parent:
                return pid
    return None


def allowed_way() -> Way | None:
    """None on macOS, in most containers, and wherever else this user may have no namespace."""
    for way in (_AS_ROOT, _AS_ANYONE):
        with suppress(OSError), closing(PidNamespace(way, os.getpgrp())) as namespace:
            trial = subprocess.run(namespace.enter(["true"], Path("/"), {}), env={}, capture_output=True, check=False)
            if not trial.returncode:
                return way
    return None
