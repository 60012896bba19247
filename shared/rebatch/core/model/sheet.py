"""A sample sheet: a row of text for each task of a job."""

import re
import unicodedata
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from rebatch.core.model.indices import Indices

ROW_PREFIX = "ROW_"


def variable_for(heading: str) -> str:
    """The variable that carries a column's cells: ROW_SAMPLE_ID for "Sample ID". A shell's names are ASCII."""
    return ROW_PREFIX + re.sub(r"[^A-Z0-9]+", "_", unicodedata.normalize("NFC", heading.strip()).upper())


def name_from(cells: Iterable[str]) -> str:
    return "/".join(map(str.strip, cells))


class Sheet(Struct, frozen=True, kw_only=True):
    variables: tuple[str, ...]
    """One for each column."""
    rows: list[list[str]]
    name_by: tuple[str, ...] = ()
    """The variables whose values name the tasks, if they have names."""
    source: str = "the sheet"
    """What messages call it."""
    warnings: tuple[str, ...] = ()
    unknown: dict[str, Indices] = {}
    """In a continuation's sheet, by variable: the rows whose tasks last ran without that column, and lack a cell."""

    def once_run(self, indices: Indices) -> "Sheet":
        """The sheet, given that these tasks are to run with the cells that it now has."""
        return replace(
            self, unknown={column: rows - indices for column, rows in self.unknown.items() if rows - indices}
        )

    @property
    def names(self) -> list[str]:
        """Each row's name, such as "S1/L002" if it is named by two columns. Empty if the rows have none."""
        columns = [self.variables.index(variable) for variable in self.name_by]
        return [name_from(row[column] for column in columns) for row in self.rows] if columns else []
