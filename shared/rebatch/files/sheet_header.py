"""Finds a sample sheet's header. A wrong guess would lose or invent a task, so doubt is an error."""

import re
import shlex
import unicodedata
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from rebatch.core.errors import BadInput
from rebatch.core.model.sheet import variable_for
from rebatch.core.text import counted
from rebatch.files.sheet_rows import Row, first_of
from rebatch.files.sheet_tools import is_tools_heading, without_prefix


class Kind(Enum):
    """What a cell looks like."""

    EMPTY = auto()
    NUMBER = auto()  # 7, 1e-3, 2026-01-31
    ADDRESS = auto()  # gs://reads/a.fq, /mnt/a.fq
    FILE = auto()  # a.fq, reads/a
    CODE = auto()  # S1, NA12878, fastq_1
    WORD = auto()


_ENOUGH_TEXT = 200  # characters of a cell, to tell what it is
_PATTERNS = (
    (Kind.EMPTY, re.compile(r"$")),
    (Kind.NUMBER, re.compile(r"\W*+\d[\W\d]*+([eE][-+]?\d+)?$")),
    (Kind.ADDRESS, re.compile(r"\w++://|/")),
    (Kind.FILE, re.compile(r"[^\s/]*+/\S*+$|\S*\.[A-Za-z]\w{0,7}$")),
    (Kind.CODE, re.compile(r"\D*+\d")),
)

_ENOUGH_EVIDENCE = 2
_CONTRAST = {
    Kind.WORD: {Kind.NUMBER: 2, Kind.ADDRESS: 2, Kind.FILE: 1, Kind.CODE: 1},
    Kind.CODE: {Kind.NUMBER: 1, Kind.ADDRESS: 2, Kind.FILE: 1},
}
"""The evidence that a heading of one kind gives above cells of another. A word above codes is not enough alone, since
lists such as HeLa, K562, A549 begin so. A usual heading adds 1."""
USUAL_HEADING = re.compile(
    r"((.*_)?(id|name|path|file|url|uri|dir|accession)|(sample|subject|patient|run|file)(id|name|path)"
    r"|sample|biosample|specimen|subject|patient|participant|individual|donor|case|strain|isolate|species|gene"
    r"|run|experiment|study|project|dataset|library|barcode|lane|plate|well|batch|group|condition|cohort|site"
    r"|chr|chrom|chromosome|contig|region|interval|shard|chunk|part|tile|scene|index|key|code|label|item|task|job"
    r"|input|output|source|target|folder|directory|prefix|object|read|fastq|fasta|bam|cram|vcf|image|video"
    r"|model|config|version|command|script|query|text|prompt|value|type|date|user|customer|table|host)s?"
)
_STAND_IN = re.compile(
    r"n_?a|nan|none|null|nil|unknown|undetermined|missing|all|auto|default|inf|true|false|yes|no|\W+"
    r"|control|ctrl|blank|baseline|mock|untreated|wt"
)
"""Words that stand among numbers or codes in a column, and so say nothing about which row is the header."""


class Hints(NamedTuple):
    """What the user has said of the columns."""

    name_by: Sequence[Sequence[str]] = ()
    """Each way to read --name-by as headings."""
    columns: Sequence[str] = ()
    used: frozenset[str] = frozenset()
    """The ROW_ variables that the job mentions."""

    def named_in(self, row: Row) -> set[str]:
        """The row's texts that the user has named as headings. Those of --name-by count only if all are there."""
        variables = {text: _variables(text) for text in row.texts}
        named = {text for text in row.texts if variables[text] & self.used}
        for headings in self.name_by:
            found = [
                {text for text in row.texts if heading in variables[text] or _spelt_alike(text, heading)}
                for heading in headings
            ]
            if all(found):
                named.update(*found)
        return named

    def expect(self, row: Row) -> bool:
        return len(row.cells) == len(self.columns) > 1 or bool(self.named_in(row))


def _variables(cell: str) -> set[str]:
    """Those that it could give as a heading. A variable keeps only ASCII letters and digits, so ROW__ shows nothing."""
    text = cell[:_ENOUGH_TEXT]
    return {variable_for(text), variable_for(without_prefix(text))} - {"ROW__"}


def _spelt_alike(cell: str, heading: str) -> bool:
    """Whether the cell is the heading that the user gave, who may have left out its prefix."""
    return spelling(heading) in (spelling(cell), spelling(without_prefix(cell)))


def kind_of(cell: str) -> Kind:
    text = cell.strip()[:_ENOUGH_TEXT]
    return next((kind for kind, pattern in _PATTERNS if pattern.match(text)), Kind.WORD)


def spelling(heading: str) -> str:
    """What the ways to write a heading have in common: "Sample ID", "sample_id" and "#sample-id" are one."""
    folded = unicodedata.normalize("NFC", heading.strip()[:_ENOUGH_TEXT]).casefold()
    return re.sub(r"[\W_]+", "_", folded).strip("_") or folded


def is_stand_in(cell: str) -> bool:
    return bool(_STAND_IN.fullmatch(spelling(cell)))


def find_header(rows: Sequence[Row], source: str, hints: Hints) -> int | None:
    """The header's position among the rows. None if the user has given `columns`, and the rows have no header."""
    rows = list(first_of(rows))
    candidates = list(_candidates(rows))
    if hints.columns:
        found = next((at for at, _ in candidates if _has_headings(rows[at], hints.columns)), None)
        if found is None:
            _refuse_other_header([row for row in rows if row.quoted or not row.starts_with_hash], source, hints)
        return found
    for at, _ in candidates:
        row, *below = rows[at:]
        if len(rows) == 1 or _is_named(row, below, hints) or _begins_tools_table(row, below):
            return at  # a lone row is then refused as having no tasks
    for at, set_apart in candidates:
        job_expects_another = bool(hints.used) and len(rows[at].texts) == 1  # as with `latest` above `3.12`
        if _is_unlike(rows[at], rows[at + 1 :]) and not job_expects_another:
            if set_apart:
                return at
            raise BadInput(
                f"{source}: the header may be {rows[0].place} ({_width(rows[0])}) or, if that is a title, "
                f"{rows[at].place} ({_width(rows[at])}): remove any title, or give the headings with --columns"
            )
    first = next((row for row in rows if not row.starts_with_hash), rows[0])
    in_words = all(kind_of(text) is Kind.WORD for text in first.texts)  # never invite `--columns S1`
    repeat = f": --columns {shlex.quote(listed(first.texts))}" if in_words else " there"
    raise BadInput(
        f"{source}, {first.place}: nothing shows that {listed(first.texts)!r} is a header. If it is a task, name the "
        f"columns, as in --columns {_example(first, hints)}. If it is the header, repeat it{repeat}. Remove any title"
    )


def _candidates(rows: Sequence[Row]) -> Iterator[tuple[int, bool]]:
    """Where a header could be, likeliest first, and whether that row is set apart from the titles above it."""
    first = next((at for at, row in enumerate(rows) if not row.starts_with_hash), len(rows))
    widest = 0
    for at, row in enumerate(rows[first:], first):
        under_one_title = at == first + 1 and row.after_gap and widest == 1
        if (len(row.texts) > widest or under_one_title) and not row.starts_with_hash:
            yield at, at == first or row.after_gap
            widest = len(row.texts)
        if at == first and first:  # a header may begin with # too, as QIIME's does
            yield from ((above, True) for above in dict.fromkeys([first - 1, 0]) if _may_head(rows[above], row))
    if first == len(rows):
        yield 0, True


def _has_headings(row: Row, headings: Sequence[str]) -> bool:
    return len(row.texts) == len(headings) and all(map(_spelt_alike, row.texts, headings))


def _may_head(comment: Row, below: Row) -> bool:
    return len(comment.cells) >= len(below.cells) and (len(comment.texts) > 1 or " " not in comment.texts[0])


def _is_named(row: Row, below: Sequence[Row], hints: Hints) -> bool:
    """Naming RUN1 does not make it a heading if RUN2 stands below it."""
    named = hints.named_in(row)
    return any(
        heading in named and not any(_differ_in_digits(heading, cell) for cell in cells)
        for heading, cells in _columns(row, below)
    )


def _begins_tools_table(row: Row, below: Sequence[Row]) -> bool:
    """`--input a` does not if `--input b` stands below it, as in a list of arguments."""
    heading, cells = next(_columns(row, below))
    return is_tools_heading(heading) and not any(cell.startswith("-") or is_tools_heading(cell) for cell in cells)


def _differ_in_digits(one: str, other: str) -> bool:
    return one != other and re.sub(r"\d+", "0", one) == re.sub(r"\d+", "0", other)


def _is_unlike(row: Row, below: Sequence[Row]) -> bool:
    """Whether none of its cells could be a task's, and together they give enough evidence of being headings."""
    evidence = 0
    for heading, cells in _columns(row, [each for each in below if not each.starts_with_hash] or below):
        kind, kinds = kind_of(heading), {kind_of(cell) for cell in cells if not is_stand_in(cell)}
        if kind in (Kind.NUMBER, Kind.ADDRESS) or (kind is not Kind.WORD and kind in kinds):
            return False
        if not is_stand_in(heading):
            evidence += min((_CONTRAST.get(kind, {}).get(each, 0) for each in kinds), default=0)
            evidence += _is_usual(heading) and not any(map(_is_usual, cells))
    return evidence >= _ENOUGH_EVIDENCE


def _is_usual(heading: str) -> bool:
    return kind_of(heading) is Kind.WORD and bool(USUAL_HEADING.fullmatch(spelling(heading)))


def _columns(row: Row, below: Sequence[Row]) -> Iterator[tuple[str, set[str]]]:
    """Each of the row's texts, with the texts under it. Copies of the row are passed over."""
    texts = list(map(str.casefold, row.texts))
    others = [each.cells for each in below if list(map(str.casefold, each.texts)) != texts]
    for at, heading in enumerate(row.cells):
        if heading.strip():
            yield heading.strip(), {cells[at].strip() for cells in others if at < len(cells)} - {""}


def _refuse_other_header(rows: Sequence[Row], source: str, hints: Hints) -> None:
    """A header that differs from `columns` must not become a task."""
    if not rows:
        return
    first, *below = rows
    shares_a_heading = set(map(spelling, first.texts)) & set(map(spelling, hints.columns))
    job_agrees = hints.used & set(map(variable_for, hints.columns)) and not any(map(_is_usual, first.texts))
    is_shown = _is_named(first, below, hints) or (bool(below) and _begins_tools_table(first, below))
    if shares_a_heading or is_shown or (_is_unlike(first, below) and not job_agrees):
        raise BadInput(
            f"{source}, {first.place}: {listed(first.texts)!r} looks like a header, but differs from --columns: remove "
            "that row, or make the two agree. If the row is a task, add a row with the headings of --columns above it"
        )


def _width(row: Row) -> str:
    return "one cell" if len(row.texts) == 1 else counted(len(row.texts), "cell")


def listed(headings: Sequence[str]) -> str:
    """As an option takes them."""
    quoted = ('"' + text.replace('"', '""') + '"' if re.search('[,"\n]', text) else text for text in headings)
    joined = ",".join(quoted)
    return joined if len(joined) <= 200 else f"{joined[:200]}…"


def _example(row: Row, hints: Hints) -> str:
    """The job's own name for the only column; of several, the order is unknown."""
    if len(row.texts) > 1:
        return "A,B"
    return next(iter(hints.used)).removeprefix("ROW_").lower() if len(hints.used) == 1 else "sample"
