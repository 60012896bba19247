"""Tells a sample sheet's tasks from what stands among them: other sections, comments, repeated headings and totals."""

import re
from collections.abc import Sequence

from rebatch.core.errors import BadInput
from rebatch.core.parsing import Warn
from rebatch.core.text import counted
from rebatch.files.sheet_header import spelling
from rebatch.files.sheet_rows import Row, Table

_RULE = re.compile(r"[-=_+:| ]{3,}")  # under the header, in Markdown and in what databases print
_UNDERLINE = re.compile(r"[|: ]*(-{3,}|={3,})[|: ]*")
_COMMENT = re.compile(r"#(\s|#|$)")
_DIRECTIVE = "#q2:"  # QIIME 2 gives the columns' types in such a row
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_COUNT = re.compile(r"\(?\d+ (row|record|sample)s?\b[\w .]*\)?|(grand )?total:? +\d.*", re.IGNORECASE)


def table_in(rows: Sequence[Row], source: str, warn: Warn) -> list[Row]:
    """Without ruled lines. Of a file in sections, as Illumina's are, only the section that lists the samples."""
    sections: list[tuple[str, list[Row]]] = [("the first rows", [])]
    in_sections = any(row.section and (row is rows[0] or "data]" in row.section.lower()) for row in rows)
    for row in _without_rules(rows, source, warn):
        if in_sections and row.section:
            sections.append((f"{row.section} ({row.place})", []))
        else:
            sections[-1][1].append(row)
    if len(sections) == 1:
        return sections[0][1]
    tables = [(name, own) for name, own in sections if "data]" in name.lower()]
    if not tables:
        tables = [(name, own) for name, own in sections if own] or sections[:1]
    elif len(sections[0][1]) > 1:  # more than a title
        tables.insert(0, sections[0])
    (name, table), *others = tables
    for other, own in others:
        if own and not _repeats_samples(own, table):
            raise BadInput(f"{source}: both {name} and {other} may list tasks: keep one, or join them into one table")
    such_as = f", such as {others[0][0]}," if others else ""
    warn(f"{source}: the tasks are those of {name}, and any other sections{such_as} were left out")
    return table


def _without_rules(rows: Sequence[Row], source: str, warn: Warn) -> list[Row]:
    """In a list of one column such signs may be a task's cell, so only a line right under the first row is a rule."""
    if any(len(row.texts) > 1 for row in rows):
        return [row for row in rows if not all(map(_RULE.fullmatch, row.texts))]
    if len(rows) > 1 and _UNDERLINE.fullmatch(rows[1].texts[0]) and not rows[1].quoted:
        rule = rows[1]
        warn(f"{source}, {rule.place} is taken for a ruled line, and left out: if it is a task, {rule.how_to_quote}")
        return [rows[0], *rows[2:]]
    return list(rows)


def _repeats_samples(other: Sequence[Row], table: Sequence[Row]) -> bool:
    """Whether each row of the other table agrees with one of this table's, in all the columns that both have."""
    headings = [[spelling(cell) for cell in each[0].cells] if each else [] for each in (other, table)]
    shared = sorted(set(headings[0]) & set(headings[1]) - {""})

    def keys(rows: Sequence[Row], own: list[str]) -> set[tuple[str, ...]]:
        return {tuple(dict(zip(own, row.cells, strict=False)).get(h, "").strip() for h in shared) for row in rows[1:]}

    return len(other) > 1 and bool(shared) and keys(other, headings[0]) <= keys(table, headings[1])


def without_comments(rows: Sequence[Row], header: Row, source: str, warn: Warn) -> list[Row]:
    """A row such as `#S2,a.fq` may be a task or may have been commented out, so it is refused."""
    width = len(header.texts)
    comments = {row.place: row for row in rows if row.starts_with_hash and _is_comment(row, width)}
    tasks = [row for row in rows if row.place not in comments]
    if doubtful := next((row for row in tasks if row.starts_with_hash and not row.quoted), None):
        if not all(row.starts_with_hash for row in tasks):
            raise BadInput(
                f"{source}, {doubtful.place}: {doubtful.cells[0][:60]!r} may begin a comment or a task: "
                f"for a comment, put a space after the #; for a task, {doubtful.how_to_quote}"
            )
        warn(f"{source}: every row begins with #, so they are taken for tasks, not for comments")
    if comments:
        first, *more = comments.values()
        others = f", like {len(more):,} more" if more else ""
        warn(f"{source}, {first.place}: {first.cells[0][:60]!r} begins a comment, which was left out{others}")
    return tasks


def _is_comment(row: Row, width: int) -> bool:
    start = row.cells[0].strip()
    if start.lower().startswith(_DIRECTIVE) or len(row.cells) < width:
        return True
    return bool(_COMMENT.match(start)) and (not row.quoted or len(row.texts) == 1 < width)


def refuse_faults(rows: Sequence[Row], source: str) -> None:
    if faults := [row.fault for row in rows if row.fault]:
        others = f". {counted(len(faults) - 1, 'more row')} must be corrected too" if len(faults) > 1 else ""
        raise BadInput(f"{source}: {faults[0]}{others}")


def refuse_repeated_header(rows: Sequence[Row], header: Row, source: str) -> None:
    """In any order or spelling, since the sheets that were joined may differ in both."""
    headings = set(map(spelling, header.texts))
    for row in rows:
        if row.texts and spelling(row.texts[0]) in headings and set(map(spelling, row.texts)) == headings:
            raise BadInput(
                f"{source}, {row.place} repeats the headings, as when two sheets are joined: remove that row"
            )


def refuse_total(last: Row, header: Row, source: str) -> None:
    label, *others = last.texts or [""]
    is_total = _TOTAL.fullmatch(label) and len(header.texts) > 1 and not any(map(str.isalpha, "".join(others)))
    if is_total or (_COUNT.fullmatch(label) and not others):
        raise BadInput(
            f"{source}, {last.place}: {label[:60]!r} looks like a row of totals, not a task: remove that row"
        )


def refuse_repeated_row(body: Sequence[Row], table: Table, source: str) -> None:
    places: dict[tuple[str, ...], str] = {}
    for row, cells in zip(body, table, strict=True):
        if (first := places.setdefault(tuple(cells), row.place)) != row.place:
            raise BadInput(
                f"{source}, {row.place} is the same as {first}, so its task would run twice: remove it, "
                "or if that is meant, add a column that tells the two apart"
            )


def warn_of_odd_cells(body: Sequence[Row], table: Table, source: str, warn: Warn) -> None:
    """What is read as it stands, but may not be what was meant."""
    if joined := next((row for row in body if row.joins_rows), None):
        warn(f"{source}, {joined.place}: quotes join several lines into one task: remove them if each line is a task")
    spaced = (
        (row, cell) for row, cells in zip(body, table, strict=True) for cell in cells if cell != cell.strip(" \xa0")
    )
    if found := next(spaced, None):
        warn(f"{source}, {found[0].place}: {found[1][:60]!r} begins or ends with a space, which its task will see")
