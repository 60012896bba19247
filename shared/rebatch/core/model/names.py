"""The names that a sample sheet gives to a run's tasks."""

import csv
import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice

from rebatch.core.errors import BadInput
from rebatch.core.model.indices import Indices, format_indices, name_tasks

_NONE_GIVEN = "no name is given: write names like A,B"


class TaskNames:
    """False for a run whose tasks have no names. Names are users' text: whoever shows them must keep them as text."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        self.in_order = names

    def __bool__(self) -> bool:
        return bool(self.in_order)

    def of(self, index: int) -> str | None:
        return self.in_order[index] if self else None

    def of_all(self, indices: Iterable[int]) -> list[str]:
        return [self.in_order[index] for index in indices] if self else []

    def indices(self, names: Iterable[str]) -> Indices:
        """The tasks with these names. Raises BadInput if any is unknown."""
        if not self:
            raise BadInput("the run's tasks have no names, as it was submitted without --name-by: give their indices")
        if not (found := Indices([self._index(name.strip()) for name in names])):
            raise BadInput(_NONE_GIVEN)
        return found

    def containing(self, text: str) -> Indices:
        """The tasks that have this text anywhere in their names, in any letter case. Raises BadInput if it is blank."""
        if not (wanted := folded(text)):
            raise BadInput("no name is given: write a task's name, or part of it")
        return Indices([index for index, name in enumerate(self.in_order) if wanted in folded(name)])

    def brief(self, indices: Indices, *, most: int = 4) -> str:
        """Such as "S3, S7", or "S0, S1, S2, S3, …". Empty if the tasks have no names."""
        shown = [" ".join(name.split())[:100] for name in self.of_all(islice(indices, most))]
        return ", ".join([*shown, "…"] if shown and len(indices) > most else shown)

    def with_indices(self, indices: Indices, *, most: int = 6) -> str:
        """Such as "3,7 (S3, S7)", or "3,7" if the tasks have no names."""
        return self._after(format_indices(indices, most=most), indices)

    def describe(self, indices: Indices, *, most: int = 8) -> str:
        """Such as "tasks 3,7 (S3, S7)"."""
        return self._after(name_tasks(indices, most=most), indices)

    def _after(self, spelling: str, indices: Indices) -> str:
        if not self:
            return spelling
        cut_short = spelling.endswith(")")  # it ends with a count, in brackets already
        return f"{spelling[:-1]}: {self.brief(indices)})" if cut_short else f"{spelling} ({self.brief(indices)})"

    @cached_property
    def _by_name(self) -> dict[str, int]:
        """A name is also found as a person would type it, unless another name looks the same."""
        typed = [_as_typed(name) for name in self.in_order]
        uses = Counter(typed)
        by_look = {name: index for index, name in enumerate(typed) if uses[name] == 1}
        return by_look | {name: index for index, name in enumerate(self.in_order)}

    def _index(self, name: str) -> int:
        for spelling in (name, _as_typed(name)):
            if spelling in self._by_name:
                return self._by_name[spelling]
        by_fold = {folded(each): each for each in self.in_order}
        near = difflib.get_close_matches(folded(name[:100]), by_fold, n=1, cutoff=0.8)
        fix = f"did you mean {by_fold[near[0]][:100]!r}?" if near else "`rebatch tasks` lists their names"
        raise BadInput(f"the run has no task named {name[:100]!r}: {fix}")


NO_NAMES = TaskNames()


def _as_typed(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def folded(name: str) -> str:
    """The name in a form that is the same for any letter case, spacing and Unicode spelling of it."""
    name = " ".join(name.split())
    if name.isascii():
        return name.lower()
    # By way of capitals, and without the dot that is left of a dotted one, so that Turkish's four forms of i are alike.
    caseless = unicodedata.normalize("NFKD", name).upper().casefold().replace("i\N{COMBINING DOT ABOVE}", "i")
    return unicodedata.normalize("NFKC", caseless)


def parse_names(text: str) -> tuple[str, ...]:
    """Names separated by commas or lines. One that holds a comma goes in double quotes, as in a CSV file."""
    try:
        rows = csv.reader(text.splitlines(keepends=True), skipinitialspace=True, strict=True)
        names = tuple(name.strip() for row in rows for name in row if name.strip())
    except csv.Error as error:
        raise BadInput(f'{text[:80]!r} is not a list of names ({error}): write it like A,B,"C, the third"') from None
    if not names:
        raise BadInput(_NONE_GIVEN)
    return names
