"""Reads why tasks were given up, with the credentials of whoever runs `exec`. Only they are told, never a client."""

import threading
from collections import deque
from dataclasses import replace

from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Run
from rebatch.core.present.errors import logged_errors
from rebatch.gateway.notices import Notices
from rebatch.gateway.supervisor import Supervisor
from rebatch.service.client.errors import read_errors
from rebatch.service.deployment import Deployment

READINGS_A_MINUTE = 10
"""A scatter that fails by the hundred must leave Cloud Logging's quota to the functions that diagnose it."""


class ErrorReader:
    def __init__(self, deployment: Deployment, supervisor: Supervisor, notices: Notices) -> None:
        self._deployment, self._supervisor, self._notices = deployment, supervisor, notices
        self._lock = threading.Lock()
        self._read_at: deque[float] = deque(maxlen=READINGS_A_MINUTE)

    def sentence(self, run: Run, indices: Indices) -> str:
        """The lines of these tasks' error, or else the command that shows them. Empty if no log decided it."""
        if not (logged := logged_errors(run, indices)[:1]):
            return ""
        if self._take_turn():
            (error,), notes = read_errors(replace(self._deployment, policy=self._supervisor.policy), run, logged)
            if error.lines:
                return f"The log says: {' | '.join(error.lines)}"
            self._rest()
            self._notices.warn(notes[0])
        return f"For the log's own words: rebatch show {run.id}"

    def _take_turn(self) -> bool:
        now = self._deployment.clock()
        with self._lock:
            if len(self._read_at) == READINGS_A_MINUTE and now - self._read_at[0] < 60:
                return False
            self._read_at.append(now)
            return True

    def _rest(self) -> None:
        """Gives up the next minute's turns, since a client's call waits for each reading."""
        with self._lock:
            self._read_at.extend([self._deployment.clock()] * READINGS_A_MINUTE)
