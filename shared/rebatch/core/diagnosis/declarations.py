"""The paths that a job declares in one of its variables, filled in for each of its tasks."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from rebatch.core.diagnosis.output_matching import OutputPath, Owners
from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.core.output_paths import COUNT, INDEX, Template


class Kind(NamedTuple):
    """Which variable holds the paths, and how they are read."""

    variable: str
    parse: Callable[[str], Template]
    default: tuple[str, ...] = ()
    """The paths of a task that declares none."""
    identity: tuple[tuple[str, str], ...] = ()
    """Batch's variables that a path may use beside the task's index and count, with their values."""


class Declarations:
    """What each task of a run declares."""

    def __init__(self, job: Job, kind: Kind) -> None:
        self._job, self._kind = job, kind
        self._runnables = [each.variables for each in job.runnables if not each.is_barrier] or [{}]
        self.count = job.task_count
        self._same_variables = not (job.task_environments or job.has_sheet)
        self._of_first = self.templates(0)

    def templates(self, index: int) -> list[tuple[str, dict[str, str]]]:
        """One task's unexpanded paths, each with the variables that expand it."""
        task, runnables, variable = self._job.variables_of_task(index), self._runnables, self._kind.variable
        anywhere = task | {name: value for runnable in runnables for name, value in runnable.items()}
        found = [(path, anywhere | task | own) for own in runnables for path in own.get(variable, "").split()]
        if not all(variable in own for own in runnables):
            found += [(path, anywhere) for path in task.get(variable, "").split()]
        return found or [(path, anywhere) for path in self._kind.default]

    def texts(self) -> tuple[str, ...]:
        """The unexpanded paths of all the tasks."""
        indices = range(len(self._job.task_environments) or 1)
        return tuple(dict.fromkeys(path for index in indices for path, _ in self.templates(index)))

    def paths(self, index: int) -> Iterator[OutputPath]:
        batch_variables = {INDEX: str(index), COUNT: str(self.count), **dict(self._kind.identity)}
        for text, variables in self._of_first if self._same_variables else self.templates(index):
            template = self._kind.parse(text)
            yield OutputPath(template.expand(variables, batch_variables), template.index_edges)

    def owners(self, indices: Iterable[int]) -> Owners:
        """Leaves out a task whose paths cannot be expanded. That fails it when its own turn comes."""
        paths = {}
        for index in indices:
            with suppress(BadInput):
                paths[index] = list(self.paths(index))
        return Owners(paths)

    def with_rivals(self, indices: Iterable[int], urls: Iterable[str]) -> Owners:
        """The paths of these tasks, and of any other task of the run that might have written one of these objects."""
        if not self._same_variables:
            return _all_owners(self._job.only_tasks, self._kind)
        # The tasks differ only by their index, so only one whose index stands in a name can match it better.
        numbers = {digits for url in urls for digits in re.findall("[0-9]+", url)}
        widths = range(1, len(str(self.count)) + 1)
        parts = {digits[at : at + width] for digits in numbers for at in range(len(digits)) for width in widths}
        return self.owners({*indices, *(index for index in map(int, parts) if index < self.count)})


@lru_cache(maxsize=8)  # a run is checked in many looks, and expanding 100,000 rows takes seconds
def _all_owners(job: Job, kind: Kind) -> Owners:
    declarations = Declarations(job, kind)
    return declarations.owners(range(declarations.count))
