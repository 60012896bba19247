"""What the user is told on standard error. Each thing is told once."""

import threading
from collections.abc import Callable

from rebatch.core.model.indices import NONE, Indices
from rebatch.core.model.run import Run
from rebatch.gateway.news import news_of


class Notices:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._lock = threading.Lock()
        self._warned: set[str] = set()
        self._told: dict[tuple[str, object], Indices] = {}

    def say(self, text: str) -> None:
        with self._lock:
            self._write(text)

    def warn(self, text: str, *, about: str = "") -> None:
        """A warning that holds for many jobs is given for the first of them alone."""
        with self._lock:
            if text not in self._warned:
                self._warned.add(text)
                self._write(f"warning: {about}: {text}" if about else f"warning: {text}")

    def tell(self, run: Run, logs_say: Callable[[Run, Indices], str]) -> None:
        """`logs_say` gives the errors of tasks that were given up. It is asked once for each."""
        for news in news_of(run):
            with self._lock:
                told = self._told.get((run.id, news.topic), NONE)
                if not (untold := news.indices - told):
                    continue
                self._told[run.id, news.topic] = told | untold
            self.say(news.line(run, untold, logs_say(run, untold) if news.is_final else ""))
