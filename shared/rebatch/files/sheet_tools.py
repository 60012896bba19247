"""The headings of other tools' tables, which say what a column is for: dsub's `--env SAMPLE`, Terra's `entity:id`."""

import re
from collections import Counter
from collections.abc import Mapping, Set

from rebatch.core.errors import BadInput
from rebatch.core.model.sheet import variable_for
from rebatch.core.parsing import Warn
from rebatch.files.sheet_rows import Row

_PREFIX = re.compile(
    r"--(env|label|(input|output)(-recursive)?)\s+(?=[\w-]+$)|(entity|membership|update):(?=\w[\w -]*$)", re.IGNORECASE
)
_DSUB_FILE = re.compile(r"--(input|output)(-recursive)?(?P<name>\s+[\w-]+)?", re.IGNORECASE)


def without_prefix(heading: str) -> str:
    text = heading.strip()
    return text[prefix.end() :] if (prefix := _PREFIX.match(text)) else text


def is_tools_heading(cell: str) -> bool:
    return bool(_PREFIX.match(cell.strip()) or _DSUB_FILE.fullmatch(cell.strip()))


def variables_for(
    headings: Mapping[int, str], used: Set[str], name_by: Set[str], source: str, warn: Warn
) -> dict[int, str]:
    """Each column's variable, by its position. What the job has `used` decides whether the prefixes are kept.

    If it shows nothing, dsub's are dropped, as dsub drops them, and Terra's is kept unless `name_by` leaves it out.
    """
    whole = {at: variable_for(heading) for at, heading in headings.items()}
    short = _short_variables(headings, whole)
    uses_whole = [at for at in short if whole[at] in used or whole[at] in name_by]
    if uses_short := [short[at] for at in short if short[at] in used]:
        if changes := ", ".join(f"{whole[at]} to {short[at]}" for at in uses_whole):
            raise BadInput(
                f"{source}: the job uses {uses_short[0]}, so the columns lose their prefixes: change {changes}"
            )
        return whole | short
    named = {variable for given in name_by for variable in (given, variable_for(given))}
    dropped = [at for at in short if headings[at].lstrip().startswith("--") or short[at] in named]
    if uses_whole or not dropped:
        return whole
    at = dropped[0]
    warn(
        f"{source}: the column {headings[at][:60]!r} gives {short[at]}. If your program reads {whole[at]}, "
        "mention that name in the job, and every column keeps its prefix"
    )
    return whole | short


def warn_of_files(header: Row, positions: Mapping[str, int], source: str, warn: Warn) -> None:
    if files := [variable for variable, at in positions.items() if _DSUB_FILE.fullmatch(header.cells[at].strip())]:
        warn(
            f"{source}: inputs and outputs are not copied as dsub copies them. A task gets only the address, in "
            f"{', '.join(files[:10])}: copy the files in the job, or mount their bucket"
        )


def _short_variables(headings: Mapping[int, str], whole: Mapping[int, str]) -> dict[int, str]:
    """Of the columns that can do without their prefix. A label gives way to another column of its name."""
    short, owners, unnamed = dict[int, str](), dict.fromkeys(whole.values(), ""), Counter[str]()
    for at in sorted(headings, key=lambda at: whole[at].startswith("ROW__LABEL_")):
        name = without_prefix(headings[at])
        if (file := _DSUB_FILE.fullmatch(name)) and not file["name"]:  # dsub calls these INPUT_0, INPUT_1 and so on
            kind = file[1].upper()
            name = f"{kind}_{unnamed[kind]}"
            unnamed[kind] += 1
        if owners.setdefault(variable_for(name), whole[at]) == whole[at]:
            short[at] = variable_for(name)
    return short
