"""Which task an object belongs to, when the paths of several match its name."""

import os.path
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple


class Match(NamedTuple):
    """Better matches sort first: those whose wildcards take less of the name, and then less of its beginning."""

    taken: int
    taken_by_each: tuple[int, ...]
    path: "OutputPath"


class OutputPath(NamedTuple):
    """A declared output or checkpoint, with one task's variables filled in."""

    pieces: tuple[str, ...]
    """The text between its wildcards."""
    index_edges: tuple[tuple[bool, bool], ...]
    """For each wildcard, whether the task's index stands just before it, and just after it."""

    def __str__(self) -> str:
        return "*".join(self.pieces)

    @property
    def exact(self) -> bool:
        return len(self.pieces) == 1

    def match(self, url: str) -> Match | None:
        """A wildcard stays within a folder, and adds no digits to an index.

        So task 1 gets no credit for 10.txt, even in a run that has no task 10 to match it better.
        """
        if not url.startswith(self.pieces[0]):
            return None
        at, taken = len(self.pieces[0]), []
        for number, (after_index, before_index) in enumerate(self.index_edges, 1):
            piece = self.pieces[number]
            if after_index and url[at : at + 1].isdigit():
                return None
            last = number == len(self.index_edges)
            index_ends = not last and self.index_edges[number][0]
            start = url.find(piece, max(at, len(url) - len(piece)) if last else at)
            while start >= 0 and (
                (before_index and url[at:start].rstrip("0")[-1:].isdigit())
                or (index_ends and url[start + len(piece) :][:1].isdigit())
            ):
                start = url.find(piece, start + 1)
            if start < 0 or "/" in url[at:start]:
                return None
            taken.append(start - at)
            at = start + len(piece)
        return Match(sum(taken), tuple(taken), self) if at == len(url) else None


class Owners:
    """The paths of some tasks. Each is looked up by its rarest piece, so an object is not compared with them all."""

    def __init__(self, paths: Mapping[int, list[OutputPath]]) -> None:
        self.tasks_by_path: dict[OutputPath, set[int]] = defaultdict(set)
        for index, own in paths.items():
            for path in own:
                self.tasks_by_path[path].add(index)
        self._exact = {path.pieces[0]: path for path in self.tasks_by_path if path.exact}
        patterns = [path for path in self.tasks_by_path if not path.exact]
        uses = Counter(piece for path in patterns for piece in path.pieces if piece)
        self._anchored: dict[tuple[str, int], dict[str, list[OutputPath]]] = defaultdict(lambda: defaultdict(list))
        for path in patterns:
            first, *middle, last = path.pieces
            piece = min(filter(None, (first, last, *middle)), key=uses.__getitem__)
            place = "start" if piece == first else "end" if piece == last else "middle"
            self._anchored[place, len(piece)][piece].append(path)
        self._leads = {key: shared_start(paths.keys()) for key, paths in self._anchored.items()}

    def matches(self, url: str) -> Iterator[Match]:
        if url in self._exact:
            yield Match(0, (), self._exact[url])
        for (place, length), paths in self._anchored.items():
            if place == "middle":
                starts: Iterable[int] = _occurrences(self._leads[place, length], url)
            else:
                starts = (0 if place == "start" else len(url) - length,)
            for start in starts:
                for path in paths.get(url[start : start + length], ()):
                    if match := path.match(url):
                        yield match

    def credited(self, matches: Iterable[Match]) -> Iterator[OutputPath]:
        """Of the paths that match one object, the best, and any others that the same task declares."""
        winners: list[set[int]] = []
        for match in sorted(matches):
            tasks = self.tasks_by_path[match.path]
            if not any(map(tasks.isdisjoint, winners)):
                winners.append(tasks)
                yield match.path


def buckets_of(paths: Iterable[OutputPath]) -> tuple[str, ...]:
    return tuple(sorted({path.pieces[0].split("/")[2] for path in paths}))


def shared_start(texts: Iterable[str]) -> str:
    return os.path.commonprefix(list(texts))  # noqa: RUF071 (it need not end at a slash)


def _occurrences(part: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(part, at + 1)) >= 0:
        yield at
