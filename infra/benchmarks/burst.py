"""Many jobs run out of memory at the same moment: the time that each failure takes, from message to retry."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from infra.benchmarks import no_logic
from infra.benchmarks.figures import Baseline, Figure, Result, Target, require
from infra.benchmarks.instance import Cost
from infra.benchmarks.rig import KILLED, MINUTE, PARENT, Push, Rig, announcing, job_spec
from rebatch.cloud.ledger_format import to_document
from rebatch.core.decide.breaker import TRIALS
from rebatch.emulators.batch import TaskEnd

PER_BASELINE = 10
"""One failure goes to the no-logic handler after every so many, so that both meet the same load and the same noise."""
WARM_UP = TRIALS
"""Each handler first takes so many failures, after which the stats that it reads no longer grow in number."""


@dataclass
class Side:
    """One of the two handlers, and what it has spent."""

    on_event: Callable[[Push], Cost]
    resubmit: Callable[[Push], Cost]
    failures: int = 0
    costs: list[Cost] = field(default_factory=list)
    calls: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def wall_ms(self) -> float:
        return 1000 * sum(cost.wall_s for cost in self.costs) / self.failures

    @property
    def cpu_ms(self) -> float:
        return 1000 * sum(cost.cpu_s for cost in self.costs) / self.failures

    @property
    def calls_each(self) -> dict[tuple[str, str], float]:
        return {method: count / self.failures for method, count in sorted(self.calls.items())}


def run(quick: bool) -> Result:
    few, many = (30, 300) if quick else (1000, 10_000)
    (small, _), (ours, bare) = measure(few), measure(many)
    what = f"per failure in a burst of {many:,}"
    return Result(
        figures=[
            Figure(f"Time {what}", ours.wall_ms, "ms", Baseline("no logic", bare.wall_ms), Target("times", 1.5)),
            Figure(
                f"Time {what}",
                ours.wall_ms,
                "ms",
                Baseline(f"a burst of {few:,}", small.wall_ms),
                Target("times", 1.2),
                detail=True,
            ),
            Figure(
                f"The functions' own CPU time {what}", ours.cpu_ms, "ms", Baseline("no logic", bare.cpu_ms), detail=True
            ),
        ]
    )


def measure(failures: int) -> tuple[Side, Side]:
    """Production's side, and the no-logic handler's."""
    with Rig() as rig:
        rig.batch.script = lambda job, index: TaskEnd(KILLED, MINUTE)
        total = failures + failures // PER_BASELINE
        for number in range(total + 2 * WARM_UP):
            rig.submit(f"job-{number}", job_spec())
        rig.advance(MINUTE)
        messages = announcing("FAILED", rig.take("events"))

        ours = Side(partial(rig.push, "events"), partial(rig.push, "resubmit"))
        _warm_up(rig, ours, messages[:WARM_UP])
        bare = _no_logic(rig, _document(rig, messages[0]))
        _warm_up(rig, bare, messages[WARM_UP:-total])

        sides = [bare if number % (PER_BASELINE + 1) == PER_BASELINE else ours for number in range(total)]
        for side, body in zip(sides, messages[-total:], strict=True):
            side.failures += 1
            _spend(rig, side, side.on_event, body)
        for side, body in zip(sides, rig.take("resubmit"), strict=True):
            _spend(rig, side, side.resubmit, body)

        require(len(rig.batch.jobs()) == 2 * (total + 2 * WARM_UP), "not every failure got exactly one retry")
        require(
            ours.calls_each == bare.calls_each,
            f"no_logic.py must make production's calls, {ours.calls_each}, but makes {bare.calls_each}",
        )
        return ours, bare


def _no_logic(rig: Rig, document: dict[str, Any]) -> Side:
    return Side(
        lambda body: rig.timed(partial(no_logic.on_event, json.dumps(body).encode(), document)),
        lambda body: rig.timed(partial(no_logic.resubmit, json.dumps(body).encode(), PARENT)),
    )


def _document(rig: Rig, body: Push) -> dict[str, Any]:
    entry = rig.observer.ledger.get(body["message"]["attributes"]["JobUID"])
    assert entry
    return to_document(entry.run)


def _warm_up(rig: Rig, side: Side, bodies: list[Push]) -> None:
    for body in bodies:
        side.on_event(body)
        (hint,) = rig.take("resubmit")
        side.resubmit(hint)


def _spend(rig: Rig, side: Side, handler: Callable[[Push], Cost], body: Push) -> None:
    with rig.counting() as calls:
        side.costs.append(handler(body))
    side.calls += calls
