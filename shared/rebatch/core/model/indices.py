"""Sets of task indices, and their spelling: "0-3,7"."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from pyroaring import BitMap, FrozenBitMap

from rebatch.core.errors import BadInput

MAX_TASKS = 100_000  # Batch's limit for one job

Indices = FrozenBitMap
NONE = Indices()

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def every(count: int) -> Indices:
    return Indices(range(count))


def union(sets: Iterable[Indices]) -> Indices:
    merged = BitMap()
    for indices in sets:
        merged |= indices
    return Indices(merged)


def first(indices: Indices, count: int) -> Indices:
    return indices if count >= len(indices) else Indices(islice(indices, max(count, 0)))


def sample(indices: Indices, count: int) -> Indices:
    """One from each of this many equal parts. Even steps would meet only one kind where a sheet's rows alternate."""
    parts = (range(n * len(indices) // count, (n + 1) * len(indices) // count) for n in range(count))
    return Indices(indices[part[_scrambled(part.start) % len(part)]] for part in parts)


def _scrambled(number: int) -> int:
    return int.from_bytes(hashlib.sha256(number.to_bytes(4)).digest())


def by_duration(indices: Indices, seconds: Mapping[int, float]) -> Iterator[tuple[Indices, float]]:
    """The tasks in a few groups whose times are within a factor of two, each with its longest time."""
    alike = defaultdict(list)
    for index in indices:
        alike[int(seconds.get(index, 0)).bit_length()].append(index)
    return ((Indices(members), max(seconds.get(index, 0) for index in members)) for members in alike.values())


def parse_indices(text: str) -> Indices:
    found = BitMap()
    tight = "-".join(side.strip() for side in text.split("-"))
    for part in re.split(r"[,\s]+", tight.strip(", \t\r\n")):
        match = _RANGE.fullmatch(part)
        if not match:
            raise BadInput(f'{part[:40]!r} is not a task index or range: write indices like "0-3,7"')
        low, high = int(match[1]), int(match[2] or match[1])
        if low > high:
            raise BadInput(f"the range {part} runs backwards: write {high}-{low}")
        if high >= MAX_TASKS:
            raise BadInput(f"there is no task {high}: a job's indices end at {MAX_TASKS - 1}")
        found.add_range(low, high + 1)
    return Indices(found)


def format_indices(indices: Indices, *, most: int | None = None) -> str:
    """The exact spelling; with `most`, only that many ranges, for people to read."""
    starts, ends = indices - indices.shift(1), indices - indices.shift(-1)
    ranges = (str(low) if low == high else f"{low}-{high}" for low, high in zip(starts, ends, strict=True))
    text = ",".join(islice(ranges, most))
    return f"{text},… ({len(indices):,} tasks)" if next(ranges, None) else text


def name_tasks(indices: Indices, *, most: int = 8) -> str:
    """Such as "task 3" or "tasks 0-3,7"."""
    return f"task{'s' if len(indices) > 1 else ''} {format_indices(indices, most=most)}"
