"""The format in which a job's variables hold a sample sheet, with its two readers: one in shell, one in Python.

REBATCH_SHEET_0, REBATCH_SHEET_1 and so on each hold some whole rows, and REBATCH_SHEET_SIZES says how many. Each cell
ends with a comma, and each row with a semicolon. Any character that means something to this format or to a shell is
written as % and three octal digits, so the variables are safe however Batch's agent hands them on.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from rebatch.core.errors import BadInput
from rebatch.core.model.indices import format_indices, parse_indices
from rebatch.core.model.sheet import Sheet

INDICES = "REBATCH_TASK_INDICES"
PREFIX = "REBATCH_SHEET_"
COLUMNS = f"{PREFIX}COLUMNS"
NAME_BY = f"{PREFIX}NAME_BY"
UNKNOWN = f"{PREFIX}UNKNOWN"
"""`Sheet.unknown`, as words such as ROW_LANE:0-3,7."""
SIZES = f"{PREFIX}SIZES"
IMAGE_WORDS = f"{PREFIX}IMAGE_WORDS"
"""On a container that named no entrypoint: how many of the first words of its program came from its image."""

MAX_ROW_BYTES = 59_980
"""With its variable's name, under 60,000: Batch may use Docker's --env-file, whose lines end at 64 KiB."""
_PART_BYTES = 30_000
_ESCAPES = {code: f"%{code:03o}" for code in (*range(32), *b"\x7f%,;\"'`$\\*?[")}
_ESCAPE = re.compile(r"%([0-7]{3})")

# Exports the row numbered BATCH_TASK_INDEX. It uses only the shell's built-ins, and never evaluates a cell.
# The dot keeps a cell's last line feeds, which $(...) would drop.
EXPORT_ROW = r"""rebatch_choose() { [ "$#" = $(($2 + 2)) ] && shift $(($1 + 2)) && rebatch_row=$1; }
rebatch_unescape() {
  rebatch_cell=$1 && shift
  rebatch_cell=$rebatch_cell$(printf %b "$(printf '\\0%s' "$@")."); rebatch_cell=${rebatch_cell%.}
}
rebatch_export() {
  for rebatch_name in ${REBATCH_SHEET_COLUMNS-}; do
    [ "$#" -gt 0 ] || return 1
    rebatch_cell=$1 && shift
    case $rebatch_cell in *%*) IFS=%; rebatch_unescape $rebatch_cell ;; esac
    export "$rebatch_name=$rebatch_cell"
  done
  [ "$#" = 0 ]
}
rebatch_number "${BATCH_TASK_INDEX-}" || rebatch_fail "BATCH_TASK_INDEX is not a number"
rebatch_part=0 rebatch_at=$BATCH_TASK_INDEX rebatch_row= IFS=' '
for rebatch_size in ${REBATCH_SHEET_SIZES-}; do
  rebatch_number "$rebatch_size" || rebatch_fail "REBATCH_SHEET_SIZES is not a list of numbers"
  if [ "$rebatch_at" -ge 0 ] && [ "$rebatch_at" -lt "$rebatch_size" ]; then
    eval "rebatch_rows=\${REBATCH_SHEET_$rebatch_part-}"
    IFS=';'; rebatch_choose "$rebatch_at" "$rebatch_size" $rebatch_rows || :
  fi
  unset "REBATCH_SHEET_$rebatch_part"
  rebatch_part=$((rebatch_part + 1)) rebatch_at=$((rebatch_at - rebatch_size))
done
IFS=,
[ -n "$rebatch_row" ] && rebatch_export $rebatch_row ||
  rebatch_fail "the job's sample sheet has no complete row for task $BATCH_TASK_INDEX"
unset IFS REBATCH_SHEET_SIZES REBATCH_SHEET_COLUMNS REBATCH_SHEET_NAME_BY REBATCH_SHEET_IMAGE_WORDS
"""


def row_bytes(cells: Iterable[str]) -> int:
    """The room that a row takes in a job."""
    return len(_encode(cells).encode())


def to_variables(sheet: Sheet) -> dict[str, str]:
    parts = list(_in_parts(map(_encode, sheet.rows)))
    unknown = " ".join(f"{column}:{format_indices(rows)}" for column, rows in sheet.unknown.items())
    if len(unknown) > MAX_ROW_BYTES:
        raise BadInput(f"{sheet.source} has new columns, and lacks too many of the run's rows: give the whole sheet")
    return {
        COLUMNS: ",".join(sheet.variables),
        **({NAME_BY: ",".join(sheet.name_by)} if sheet.name_by else {}),
        **({UNKNOWN: unknown} if unknown else {}),
        SIZES: " ".join(str(len(part)) for part in parts),
        **{f"{PREFIX}{number}": "".join(part) for number, part in enumerate(parts)},
    }


def with_row(variables: dict[str, str], position: int) -> dict[str, str]:
    """A job's variables as the task at this position sees them: with its own row in place of the whole sheet."""
    if COLUMNS not in variables:
        return variables
    rows = _rows_of_tasks(_parts(variables), variables.get(INDICES))
    cells = _decode(rows[position]) if position < len(rows) else []
    others = {name: value for name, value in variables.items() if not name.startswith(PREFIX)}
    return others | dict(zip(variables[COLUMNS].split(","), cells, strict=False))


def names_in(variables: Mapping[str, str], *, whole: bool = False) -> list[str]:
    """Each task's name. Empty if the rows have none, or if the variables were edited and no longer make a sheet."""
    return sheet.names if NAME_BY in variables and (sheet := sheet_in(variables, whole=whole)) else []


def sheet_in(variables: Mapping[str, str], *, whole: bool = False) -> Sheet | None:
    """The rows of a job's tasks; or the `whole` sheet, of which a partial retry runs only some.

    None if it has no sheet, or if the variables were edited and no longer make one.
    """
    if COLUMNS not in variables:
        return None
    columns = tuple(variables[COLUMNS].split(","))
    name_by = tuple(variables[NAME_BY].split(",")) if NAME_BY in variables else ()
    rows = [_decode(row) for row in _rows_of_tasks(_parts(variables), None if whole else variables.get(INDICES))]
    sound = set(name_by) <= set(columns) and all(len(row) == len(columns) for row in rows)
    unknown = {}
    for column, _, indices in (word.partition(":") for word in variables.get(UNKNOWN, "").split()):
        with suppress(BadInput):
            unknown[column] = parse_indices(indices)
    sheet = Sheet(variables=columns, rows=rows, name_by=name_by, source="the run's sheet", unknown=unknown)
    return sheet if sound else None


def _encode(cells: Iterable[str]) -> str:
    return "".join(f"{cell.translate(_ESCAPES)}," for cell in cells) + ";"


def _decode(row: str) -> list[str]:
    return [_ESCAPE.sub(lambda match: chr(int(match[1], 8)), cell) for cell in row.split(",")[:-1]]


def _in_parts(rows: Iterable[str]) -> Iterator[list[str]]:
    part, size = list[str](), 0
    for row in rows:
        if part and size + len(row.encode()) > _PART_BYTES:
            yield part
            part, size = [], 0
        part.append(row)
        size += len(row.encode())
    yield part


def _parts(variables: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(variables.get(f"{PREFIX}{number}", "") for number in range(len(variables.get(SIZES, "").split())))


@lru_cache(maxsize=2)  # one decision may ask for the rows of thousands of tasks
def _rows_of_tasks(parts: tuple[str, ...], indices: str | None) -> list[str]:
    """A partial retry holds every row, and lists the indices of those that are its own."""
    rows = "".join(parts).split(";")[:-1]
    by_index = {str(index): row for index, row in enumerate(rows)}
    return rows if indices is None else [by_index.get(index, "") for index in indices.split()]
