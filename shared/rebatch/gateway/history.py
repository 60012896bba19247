"""What one `rebatch exec` remembers of the runs that its command has asked about."""

import threading

from rebatch.core.job.marks import CALL_LABEL
from rebatch.core.model.cohort import State
from rebatch.core.model.run import Run
from rebatch.core.present.retried import Account, account_of, closing_lines


class History:
    """An engine tries a call again only once it has seen it fail, so a new `exec` learns of the last try in time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._accounts: dict[str, Account] = {}
        self._last_tries: dict[str, tuple[float, Run | None]] = {}
        """By call: when its newest run that has ended was created, and that run while the next try may follow it."""

    def add(self, run: Run) -> None:
        with self._lock:
            if run.id in self._accounts and self._accounts[run.id].ended:
                return
            self._accounts[run.id] = account_of(run)
            call, ending = run.labels.get(CALL_LABEL), run.first_ending
            if call and ending and run.created_at >= self._last_tries.get(call, (0, None))[0]:
                followable = ending.state is not State.SUCCEEDED and run.traits.task_count == 1
                self._last_tries[call] = run.created_at, run if followable else None

    def last_try(self, call: str) -> Run | None:
        with self._lock:
            return self._last_tries.get(call, (0, None))[1]

    def note_next_try(self, earlier: Run) -> None:
        """Only one job goes on from a run, even if two tasks cannot be told apart."""
        with self._lock:
            if self._last_tries[call := earlier.labels[CALL_LABEL]][1] is earlier:
                self._last_tries[call] = earlier.created_at, None

    def closing_lines(self) -> list[str]:
        with self._lock:
            return closing_lines(self._accounts.values())
