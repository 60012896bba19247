"""What the user is told on standard error. Each thing is told once."""

import threading
from collections.abc import Callable


class Notices:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._lock = threading.Lock()
        self._warned: set[str] = set()

    def say(self, text: str) -> None:
        with self._lock:
            self._write(text)

    def warn(self, text: str, *, about: str = "") -> None:
        """A warning that holds for many jobs is given for the first of them alone."""
        with self._lock:
            if text not in self._warned:
                self._warned.add(text)
                self._write(f"warning: {about}: {text}" if about else f"warning: {text}")
