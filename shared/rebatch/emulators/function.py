"""One of rebatch's functions under functions-framework, in processes of its own, as Cloud Run would host it."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from rebatch.cloud.errors import CloudError
from rebatch.cloud.loopback import LOOPBACK
from rebatch.core.decide.claims import FUNCTION_TIMEOUT_S
from rebatch.emulators.interrupts import pause
from rebatch.emulators.lifeline import group_leader
from rebatch.emulators.wire import request_status
from rebatch.service.deployment import LogLine

START_S = 120

_SOURCE = Path(__file__).parents[1] / "functions.py"


class Function:
    """Its address is fixed when it is made, and stays through `kill` and `start`."""

    def __init__(
        self, name: str, env: Mapping[str, str], directory: Path, write_log: Callable[[LogLine], None]
    ) -> None:
        self.name = name
        self.port = _reserved_port()
        self.url = f"http://{LOOPBACK}:{self.port}/"
        self._env = {**env, "XDG_RUNTIME_DIR": str(directory)}  # else gunicorn leaves a socket in the user's home
        self._write_log = write_log
        self._output: deque[str] = deque(maxlen=30)
        self._running = ExitStack()

    def start(self) -> None:
        """Returns at once, so that several can start together; `wait_until_ready` comes next."""
        self._output.clear()
        Path(self._env["XDG_RUNTIME_DIR"]).mkdir(exist_ok=True)
        options = {"target": self.name, "source": _SOURCE, "host": LOOPBACK, "port": self.port}
        self._leader = self._running.enter_context(group_leader())
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "functions_framework", *(f"--{key}={to}" for key, to in options.items())],
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=self._leader.pid,
        )
        self._reader = threading.Thread(target=self._read, args=(self._process.stdout,), name=self.name, daemon=True)
        self._reader.start()
        self._running.callback(self._reader.join, 5)
        self._running.callback(self._process.wait)
        self._running.callback(os.killpg, self._leader.pid, signal.SIGKILL)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_S
        while self._process.poll() is None and time.monotonic() < deadline:
            if self.call("GET", "/robots.txt"):  # The framework answers this itself.
                return
            pause(0.05)
        self.kill()
        pause(0)  # Ctrl-C may be what killed it
        raise CloudError("\n".join([f"the function {self.name} did not start. Its last output:", *self._output]))

    def call(self, method: str = "POST", path: str = "/") -> int | None:
        """The status of its answer, or None if it gave none."""
        return request_status(f"http://{LOOPBACK}:{self.port}{path}", method, timeout_s=FUNCTION_TIMEOUT_S)

    def kill(self) -> None:
        """Without warning, as rebatch must bear anyway. Its output ends only when all its processes have."""
        self._running.close()

    def _read(self, output: IO[str]) -> None:
        with output:
            for line in map(str.rstrip, output):
                self._output.append(line)
                if "Control server error" not in line:  # gunicorn's unused socket, whose path can be too long
                    self._write_log({**_log_line(line), "function": self.name})


def _log_line(line: str) -> LogLine:
    """As Cloud Logging reads it: a JSON object is structured, and anything else is its own message."""
    with suppress(ValueError):
        if isinstance(fields := json.loads(line), dict):
            return fields
    return {"severity": "ERROR", "event": "output", "message": line}


def _reserved_port() -> int:
    """A port left in TIME_WAIT: for a minute the system gives it to nobody else, yet a server may bind it."""
    with socket.create_server((LOOPBACK, 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])
