"""The files that a task must leave behind for its exit code of 0 to count."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum, auto

from rebatch.core.diagnosis.declarations import Declarations, Kind
from rebatch.core.diagnosis.output_listing import ListObjects, StoredObject, candidates
from rebatch.core.diagnosis.output_matching import OutputPath, Owners, buckets_of
from rebatch.core.job.view import Job
from rebatch.core.model.verdict import Cause, Verdict
from rebatch.core.output_paths import parse_template
from rebatch.core.policy import Profile

VARIABLE = "REBATCH_OUTPUTS"

_CORRECT_IT = "correct the program, and submit it again with --continue"


class _Grade(IntEnum):
    """From worst to best. A path has the grade of its best object, and a task that of its worst path."""

    ABSENT = auto()
    ANOTHER_TASKS = auto()
    TOO_SMALL = auto()
    BEFORE_THE_RUN = auto()
    BEFORE_THE_ATTEMPT = auto()
    GOOD = auto()


class Expected:
    """The outputs of some tasks of a run, whose first attempt is `job`. Raises BadInput if one cannot be expanded."""

    def __init__(self, job: Job, profile: Profile, indices: Iterable[int]) -> None:
        self._rules = profile.outputs
        self._declarations = _declarations(job, profile)
        self._paths = {index: list(self._declarations.paths(index)) for index in indices}
        self.buckets = buckets_of(path for paths in self._paths.values() for path in paths)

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
        listed = candidates(checked.tasks_by_path, list_objects)
        found = {stored: matches for stored in listed if (matches := list(checked.matches(stored.url)))}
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
                    f"Then replay. Otherwise, {'delete the stale file and replay' if futile else _CORRECT_IT}."
                )
        return Verdict(Cause.MISSING_OUTPUT, f"exit code 0, but {path} {fault}", 0, fix=fix, hopeless=futile)


def declared(job: Job, profile: Profile) -> tuple[str, ...]:
    """The unexpanded paths that any of the job's tasks must write."""
    return _declarations(job, profile).texts()


def _declarations(job: Job, profile: Profile) -> Declarations:
    return Declarations(job, Kind(VARIABLE, parse_template, default=profile.outputs.paths))
