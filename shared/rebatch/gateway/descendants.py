"""The processes that a command leaves running, such as the engine that `nextflow run -bg` forks.

An orphan has lost its link to us, and macOS cannot adopt one. So they are known by a variable that they inherit, as
they inherit the proxy's address.
"""

import os
import secrets
from contextlib import suppress

import psutil

MARK = "REBATCH_EXEC_ID"

_AGENTS = {"ssh-agent", "gpg-agent", "dirmngr", "keyboxd", "scdaemon", "dbus-daemon", "dbus-launch", "gcsfuse"}
"""They never end, and never call Batch."""


class Descendants:
    def __init__(self) -> None:
        self.mark = secrets.token_hex(8)
        self._known: dict[psutil.Process, str] = {}

    def __str__(self) -> str:
        named = [f"{name} (pid {process.pid})" for process, name in self._known.items()]
        return ", ".join(named[:3]) + (f" and {len(named) - 3} more" if named[3:] else "")

    def remain(self) -> bool:
        """It looks for new ones only when all that it knows have gone."""
        self._known = {process: name for process in self._known if (name := _name_if_awaited(process))}
        for _ in range(2):  # one that forks and exits during a search leaves a child that the search did not list
            if not self._known:
                self._search()
        return bool(self._known)

    def signal(self, number: int, *, typed: bool = False) -> None:
        """What was typed has already reached those in the terminal's process group."""
        self._search()
        for process in self._known:
            with suppress(psutil.Error, OSError):
                if not (typed and os.getpgid(process.pid) == os.getpgrp()):
                    process.send_signal(number)

    def _search(self) -> None:
        we = psutil.Process()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                is_new = process != we and process.create_time() >= we.create_time()
                if is_new and self._inherits(process) and (name := _name_if_awaited(process)):
                    self._known[process] = name

    def _inherits(self, process: psutil.Process) -> bool:
        """macOS hides its shells' variables, and some programs erase theirs: then an orphan of our group counts."""
        with suppress(psutil.AccessDenied):
            if variables := process.environ():
                return variables.get(MARK) == self.mark
        return process.ppid() == 1 and os.getpgid(process.pid) == os.getpgrp()


def _name_if_awaited(process: psutil.Process) -> str:
    """Read anew each time, since a shell may yet become an agent."""
    with suppress(psutil.Error):
        if process.is_running() and process.status() != psutil.STATUS_ZOMBIE and process.name() not in _AGENTS:
            return process.name()
    return ""
