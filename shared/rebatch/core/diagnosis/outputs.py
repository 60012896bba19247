"""The files that a task must leave behind for its exit code of 0 to count."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum, auto
from functools import lru_cache

import msgspec

from rebatch.core.batch.status import Job, group_of, runnable_variables, task_variables
from rebatch.core.batch.wrapper import has_sheet
from rebatch.core.diagnosis.output_listing import ListObjects, StoredObject, candidates
from rebatch.core.diagnosis.output_matching import OutputPath, Owners
from rebatch.core.errors import BadInput
from rebatch.core.model.verdict import Cause, Verdict
from rebatch.core.output_paths import COUNT, INDEX, parse_template
from rebatch.core.policy import Profile

VARIABLE = "REBATCH_OUTPUTS"


class _Grade(IntEnum):
    """From worst to best. A path has the grade of its best object, and a task that of its worst path."""

    ABSENT = auto()
    ANOTHER_TASKS = auto()
    TOO_SMALL = auto()
    BEFORE_THE_RUN = auto()
    BEFORE_THE_ATTEMPT = auto()
    GOOD = auto()


class _Declarations:
    """What each task of a run declares."""

    def __init__(self, job: Job, default: tuple[str, ...]) -> None:
        self._job, self._default = job, default
        self._runnables = runnable_variables(job) or [{}]
        group = group_of(job)
        own = len(group.get("taskEnvironments", ()))
        self.count = own or int(group.get("taskCount", 1))
        self._same_variables = not (own or has_sheet(job))
        self._of_first = self.templates(0)

    def templates(self, index: int) -> list[tuple[str, dict[str, str]]]:
        """One task's unexpanded paths, each with the variables that expand it."""
        task, runnables = task_variables(self._job, index), self._runnables
        anywhere = task | {name: value for runnable in runnables for name, value in runnable.items()}
        found = [(path, anywhere | task | own) for own in runnables for path in own.get(VARIABLE, "").split()]
        if not all(VARIABLE in own for own in runnables):
            found += [(path, anywhere) for path in task.get(VARIABLE, "").split()]
        return found or [(path, anywhere) for path in self._default]

    def paths(self, index: int) -> Iterator[OutputPath]:
        for text, variables in self._of_first if self._same_variables else self.templates(index):
            template = parse_template(text)
            pieces = template.expand(variables, {INDEX: str(index), COUNT: str(self.count)})
            yield OutputPath(pieces, template.index_edges)

    def owners(self, indices: Iterable[int]) -> Owners:
        """Leaves out a task whose paths cannot be expanded. That fails it when its own turn comes."""
        paths = {}
        for index in indices:
            with suppress(BadInput):
                paths[index] = list(self.paths(index))
        return Owners(paths)

    def with_rivals(self, indices: Iterable[int], urls: Iterable[str]) -> Owners:
        """These tasks, and any others of the run that these objects may belong to, whatever has become of them."""
        if not self._same_variables:
            return _all_owners(msgspec.json.encode(group_of(self._job), order="sorted"), self._default)
        # The tasks differ only by their index, so only one whose index stands in a name can match it better.
        numbers = {digits for url in urls for digits in re.findall("[0-9]+", url)}
        widths = range(1, len(str(self.count)) + 1)
        parts = {digits[at : at + width] for digits in numbers for at in range(len(digits)) for width in widths}
        return self.owners({*indices, *(index for index in map(int, parts) if index < self.count)})


@lru_cache(maxsize=8)  # a run is checked in many looks, and expanding 100,000 rows takes seconds
def _all_owners(group_json: bytes, default: tuple[str, ...]) -> Owners:
    declarations = _Declarations({"taskGroups": [msgspec.json.decode(group_json)]}, default)
    return declarations.owners(range(declarations.count))


class Expected:
    """The outputs of some tasks of a run, whose first attempt is `job`. Raises BadInput if one cannot be expanded."""

    def __init__(self, job: Job, profile: Profile, indices: Iterable[int]) -> None:
        self._rules = profile.outputs
        self._declarations = _Declarations(job, profile.outputs.paths)
        self._paths = {index: list(self._declarations.paths(index)) for index in indices}

    @property
    def buckets(self) -> tuple[str, ...]:
        return tuple(sorted({path.pieces[0].split("/")[2] for paths in self._paths.values() for path in paths}))

    def missing(self, list_objects: ListObjects, *, run_began: float, attempt_began: float) -> dict[int, Verdict]:
        """A verdict for each task that lacks an output. One good object of its own satisfies a wildcard."""
        grades: dict[OutputPath, _Grade] = defaultdict(lambda: _Grade.ABSENT)
        for stored, path, is_own in self._matches(list_objects):
            grade = self._grade(stored, run_began, attempt_began) if is_own else _Grade.ANOTHER_TASKS
            grades[path] = max(grades[path], grade)
        worst = {index: min(paths, key=grades.__getitem__) for index, paths in self._paths.items() if paths}
        return {index: self._verdict(path, grades[path]) for index, path in worst.items() if grades[path] < _Grade.GOOD}

    def _matches(self, list_objects: ListObjects) -> Iterator[tuple[StoredObject, OutputPath, bool]]:
        """Each object with each path that matches it, and whether it belongs to a task with that path."""
        checked = owners = Owners(self._paths)
        found = {
            stored: matches
            for stored in candidates(checked.tasks_by_path, list_objects)
            if not stored.name.endswith("/")  # gcsfuse's stand-in for a folder
            and (matches := list(checked.matches(stored.url)))
        }
        by_wildcard = any(not match.path.exact for matches in found.values() for match in matches)
        if by_wildcard and len(self._paths) < self._declarations.count:
            owners = self._declarations.with_rivals(self._paths, (stored.url for stored in found))
        for stored, matches in found.items():
            own = set(owners.credited(matches if owners is checked else owners.matches(stored.url)))
            yield from ((stored, match.path, match.path in own) for match in matches)

    def _grade(self, stored: StoredObject, run_began: float, attempt_began: float) -> _Grade:
        if stored.size < self._rules.min_size_bytes:
            return _Grade.TOO_SMALL
        if stored.written_at < run_began and self._rules.written_since != "ever":
            return _Grade.BEFORE_THE_RUN
        if stored.written_at < attempt_began and self._rules.written_since == "attempt":
            return _Grade.BEFORE_THE_ATTEMPT
        return _Grade.GOOD

    def _verdict(self, path: OutputPath, grade: _Grade) -> Verdict:
        """An old file gets no retry: a program that skips finished work would only skip it again.

        But what a wildcard matches from before the run may be another run's work, such as yesterday's report.
        """
        futile = grade is _Grade.BEFORE_THE_ATTEMPT or (grade is _Grade.BEFORE_THE_RUN and path.exact)
        match grade:
            case _Grade.ABSENT:
                fault, fix = "is absent", ""
            case _Grade.ANOTHER_TASKS:
                fault, fix = "is absent: what it matches is a better match for another task", ""
            case _Grade.TOO_SMALL:
                fault, fix = f"is too small: under {self._rules.min_size_bytes:,} bytes", ""
            case _:
                fault = f"is there, but older than the {self._rules.written_since}"
                fix = (
                    "If the program skips work that is already done, set outputs.written_since to "
                    f"{'ever' if grade is _Grade.BEFORE_THE_RUN else 'run'} in the policy. "
                    f"{'If the file is stale, delete it.' if futile else 'Otherwise correct the program.'} Then replay."
                )
        return Verdict(Cause.MISSING_OUTPUT, f"exit code 0, but {path} {fault}", 0, fix=fix, hopeless=futile)


def declared(job: Job, profile: Profile) -> tuple[str, ...]:
    """The unexpanded paths that any of the job's tasks must write."""
    declarations = _Declarations(job, profile.outputs.paths)
    indices = range(len(group_of(job).get("taskEnvironments", ())) or 1)
    return tuple(dict.fromkeys(path for index in indices for path, _ in declarations.templates(index)))
