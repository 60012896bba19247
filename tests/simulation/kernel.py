"""The clock, the functions that are in flight, and what can befall each of their calls.

A function is a greenlet. It gives way only at a call to Google, so the seed alone decides the order of everything.
"""

import heapq
import itertools
import math
from collections import Counter
from dataclasses import dataclass

from greenlet import getcurrent, greenlet

from rebatch.cloud.errors import CloudError, Conflict, Denied, Throttled
from rebatch.core.model.attempt import CALL_TIMEOUT_S

START = 1_800_000_000.0
MINUTE, HOUR, DAY = 60, 3600, 24 * 3600

ERRORS = {
    400: lambda: Denied("Batch", 400, "invalid value for field"),
    403: lambda: Denied("Google", 403, "permission denied"),
    429: lambda: Throttled("quota exceeded"),
    503: lambda: CloudError("unavailable"),
}
LAND_LATE = ("batch.create", "batch.cancel")


def span(rng, shortest, longest):
    """A time in which each order of magnitude is as likely as the next."""
    return shortest * (longest / shortest) ** rng.random()


class Killed(BaseException):
    """The function's instance is gone: none of its own handlers runs."""


@dataclass(frozen=True)
class Outage:
    calls: str
    """A service, or one of its methods."""
    status: int
    until: float


class Function(greenlet):
    def __init__(self, name, work, policy, deadline):
        super().__init__(work)
        self.name, self.deadline = name, deadline
        self.policy = policy
        """The one that it was deployed with. A function that is in flight does not notice a change."""
        self.last_read = None


class Kernel:
    def __init__(self, rng, odds):
        self.now, self.rng, self.odds = START, rng, odds
        self.stormy = True
        self.history = []
        self.seen = Counter()
        self.outages = []
        self.silent_until = 0
        """Messages that are sent before this time arrive after it."""
        self.in_flight = 0
        """Functions, messages and calls that are under way."""
        self.meddle = None
        """Given a moment and a job, how long the function stands still while a person does something to the job."""
        self._agenda, self._order = [], itertools.count()

    def note(self, *words):
        self.history.append((self.now, getattr(getcurrent(), "name", ""), words))

    def count(self, what, *detail):
        self.seen[what] += 1
        self.note(what, *detail)

    def happens(self, odds):
        return self.stormy and self.rng.random() < odds

    def span(self, shortest, longest):
        return span(self.rng, shortest, longest)

    def after(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))

    def under_way(self, seconds, action):
        def arrive():
            self.in_flight -= 1
            action()

        self.in_flight += 1
        self.after(seconds, arrive)

    def next_at(self):
        return self._agenda[0][0] if self._agenda else math.inf

    def step(self):
        self.now, _, action = heapq.heappop(self._agenda)
        action()

    def invoke(self, name, work, policy, done, timeout=math.inf):
        """Starts a function. `done` is told whether it answered with a 2xx."""

        def run():
            try:
                answered = work() < 300
            except Killed:
                answered = False
            done(answered)

        Function(f"{name}#{next(self._order)}", run, policy, self.now + timeout).switch()

    def begin_outage(self, calls, status, seconds):
        self.outages.append(Outage(calls, status, self.now + seconds))
        self.count("outage over an hour" if seconds > HOUR else "outage", calls, status, f"for {seconds:.0f}s")

    def call(self, method, effect, about=""):
        """One call to Google, from the function that is running."""
        self.note(method, about)
        if not self.stormy:
            return effect()
        # Calls that change something are few, and are where the danger is.
        weight = 4 if method in LAND_LATE else 2 if method in ("ledger.commit", "topics.publish") else 1
        self._interrupt(weight)
        if status := self._refusal(method, weight):
            self.count(f"{status} from {method.partition('.')[0]}")
            raise ERRORS[status]()
        if method in LAND_LATE and self.happens(self.odds.lost_reply * weight):
            self._land_late(effect)
        self._let_people_in(f"before {method}", about)
        result = effect()
        self._let_people_in(f"after {method}", about)
        self._interrupt(weight)
        if self.happens(self.odds.lost_reply * weight):
            self._lose_reply(method)
        return result

    def _let_people_in(self, moment, about):
        if seconds := self.meddle(moment, about):
            self.pause(seconds)

    def _refusal(self, method, weight):
        for outage in self.outages:
            if self.now < outage.until and method.startswith(outage.calls):
                return outage.status
        if self.happens(self.odds.error * weight):
            return self.rng.choice((403, 429, 503) if method == "batch.create" else (429, 503))
        return None

    def _interrupt(self, weight):
        if self.happens(self.odds.pause * weight):
            self.count("function paused")
            self.pause(self.span(0.5, 2 * MINUTE if self.rng.random() < 0.8 else 2 * HOUR))
        if self.happens(self.odds.kill * weight):
            self.count("function killed")
            raise Killed

    def pause(self, seconds):
        function = getcurrent()
        self.under_way(min(seconds, function.deadline - self.now), function.switch)
        function.parent.switch()
        if self.now >= function.deadline:
            self.count("function timed out")
            raise Killed

    def _land_late(self, effect):
        def land():
            self.count("call landed late")
            try:
                effect()
            except CloudError as error:
                self.note("to no effect:", error)

        self.under_way(self.rng.uniform(0, CALL_TIMEOUT_S), land)
        raise self.rng.choice((Killed(), CloudError("the connection broke")))

    def _lose_reply(self, method):
        self.count("reply lost")
        if method == "batch.create" and self.happens(0.15):
            self.begin_outage(self.rng.choice(("batch", "ledger")), 503, self.rng.uniform(55, 80) * MINUTE)
        if method == "ledger.commit" and self.happens(0.5):
            raise Conflict("the client sent the commit again, and met its own write")
        raise CloudError("the reply was lost")
