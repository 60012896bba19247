"""Finds the digests to which a job's images are pinned, without keeping the job waiting for long."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from rebatch.cloud.registry import ImageRefused, RegistryDown
from rebatch.core.text import visible
from rebatch.service.deployment import Deployment

WAIT_S = 5
ASK_AGAIN_S = 600


class Found(NamedTuple):
    digests: dict[str, str]
    warnings: dict[str, str]
    """For each of the other images, why it has none."""


@dataclass(frozen=True)
class _Question:
    asked_at: float
    deadline: float
    """By `time.monotonic`. No job waits for the answer after this, though later jobs use it."""
    answer: Future[str] = field(default_factory=Future)


class Digests:
    """Keeps each digest that it has read, so all the jobs that ask for a tag get one image. Threads may share it."""

    def __init__(self, deployment: Deployment) -> None:
        self._registry, self._clock = deployment.registry, deployment.clock
        self._lock = threading.Lock()
        self._questions: dict[str, _Question] = {}

    def would_ask(self, tag: str) -> bool:
        """A tag that could not be read is asked for again, seldom, since a workflow may run for days."""
        if (question := self._questions.get(tag)) is None:
            return True
        failed = question.answer.done() and question.answer.exception() is not None
        return failed and self._clock() >= question.asked_at + ASK_AGAIN_S

    def find(self, tags: Sequence[str], listed: Sequence[str]) -> Found:
        """Asks for all the tags at once. `listed` are the policy's registries."""
        with self._lock:
            self._questions |= {tag: self._ask(tag, listed) for tag in tags if self.would_ask(tag)}
            questions = {tag: self._questions[tag] for tag in tags}
        found = Found({}, {})
        for tag, question in questions.items():
            try:
                found.digests[tag] = question.answer.result(timeout=max(question.deadline - time.monotonic(), 0))
            except ImageRefused as refusal:
                fix = "Check the image's name, your right to read it and the policy's registries, or name it by digest"
                found.warnings[tag] = f"{not_pinned(refusal.why)}. {fix}"
            except RegistryDown as down:
                found.warnings[tag] = not_pinned(str(down))
            except TimeoutError:
                found.warnings[tag] = not_pinned(f"the registry of {visible(tag)} did not answer in {WAIT_S} seconds")
        return found

    def _ask(self, tag: str, listed: Sequence[str]) -> _Question:
        question = _Question(self._clock(), time.monotonic() + WAIT_S)

        def read() -> None:
            try:
                question.answer.set_result(self._registry.digest(tag, listed))
            except Exception as error:
                question.answer.set_exception(error)

        threading.Thread(target=read, name="registry", daemon=True).start()  # an executor would delay the exit
        return question


def not_pinned(why: str) -> str:
    return f"an image is not pinned, so a push to its tag would change what later tasks and retries run: {why}"
