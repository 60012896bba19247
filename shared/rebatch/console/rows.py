"""A task's row in a form. A page cannot show every character, and a browser rewrites line ends."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rebatch.core.model.sheet import Sheet
from rebatch.core.text import visible

_LINE_END = re.compile(r"\r\n?|\n")


class Cell(NamedTuple):
    variable: str
    text: str
    names_the_task: bool

    @property
    def shown(self) -> str:
        """What its field holds until it is edited."""
        return visible(with_line_feeds(self.text))

    def after(self, typed: str) -> str:
        """The cell once its field has come back. An edited one keeps its kind of line end, and what was spelt out."""
        typed = with_line_feeds(typed)
        if typed == self.shown:
            return self.text
        for character in set(self.text) - {"\r"}:
            if (spelling := visible(character)) not in self.text:
                typed = typed.replace(spelling, character)
        line_end = _LINE_END.search(self.text)
        return typed.replace("\n", line_end[0]) if line_end else typed


def row_of(sheet: Sheet, index: int) -> list[Cell]:
    cells = zip(sheet.variables, sheet.rows[index], strict=True)
    return [Cell(variable, text, variable in sheet.name_by) for variable, text in cells]


def edits(row: list[Cell], form: Mapping[str, str]) -> dict[str, str]:
    """The new text of each cell that the form changes, by variable."""
    after = ((cell, cell.after(form[cell.variable])) for cell in row if cell.variable in form)
    return {cell.variable: text for cell, text in after if text != cell.text}


def with_line_feeds(text: str) -> str:
    return _LINE_END.sub("\n", text)


def exactly(text: str) -> str:
    """A cell for a preview: in quotes and with escapes, if it is empty or has anything that would not be seen."""
    return text if text and text == text.strip() and text.isprintable() else repr(text)
