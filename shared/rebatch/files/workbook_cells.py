"""A workbook's cell as text, or why it cannot be had as its user typed it.

A spreadsheet stores 007, 1.50, 5% and SEPT2 as numbers, each with a format. So a number is taken only where its format
shows it plainly.
"""

import re
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from openpyxl.styles.numbers import is_date_format

UNSAVED = "is a formula with no saved value: open the workbook in a spreadsheet and save it, or type the value"

_MOST_DIGITS = 15  # a spreadsheet keeps no more, and turns the rest into zeros
_RETYPE = "format the column as Text and type the value again, or save the sheet as CSV if it shows what you mean"
# How a workbook escapes line ends and its own escapes. Not all four digits, as programs write tile_x0001_y2 unescaped.
_ESCAPE = re.compile(r"_x(000[A-D]|005F)_")
_UNSEEN = re.compile(r"_.|\\? |\[(Black|Blue|Cyan|Green|Magenta|Red|White|Yellow|Color ?\d+)\]", re.IGNORECASE)
_DIGITS = re.compile(r"(?P<groups>#,#)?#*(?P<whole>0*)(\.(?P<fixed>0+)(?P<optional>#*))?")


class Cell(NamedTuple):
    text: str
    """With a fault, this only stands in for the cell while the table is looked for."""
    fault: str = ""
    """What is wrong and the fix, to follow the cell's address."""


def cell_of(value: object, data_type: str, number_format: str) -> Cell:
    """`value` and `data_type` are openpyxl's."""
    match value:
        case None:
            return Cell("")
        case str() if data_type == "e":
            return Cell("error", f"holds the error {value[:20]}: correct its formula, or type the value")
        case str():
            return Cell(_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value))
        case bool():
            text = str(value).upper()
            return Cell(text, f"holds the logical value {text}, whose spelling was not kept: {_RETYPE}")
        case int() | float() if not _is_date(number_format):
            return _number(Decimal(repr(value)), number_format)
    return Cell(str(value), f"holds a date or a time, which text such as SEPT2 or 1-2 also turns into: {_RETYPE}")


_is_date = lru_cache(maxsize=256)(is_date_format)


@lru_cache(maxsize=4096)
def _number(number: Decimal, number_format: str) -> Cell:
    text = f"{number.normalize() + 0:f}"  # adding turns -0 into 0
    if not number.is_finite() or len(text.lstrip("-0").replace(".", "")) > _MOST_DIGITS:
        return Cell(text, f"holds a number of over {_MOST_DIGITS} digits, which a spreadsheet rounds: {_RETYPE}")
    if not _is_shown_plainly(text, number_format):
        return Cell(text, f"holds {text}, but its format ({number_format[:40]}) shows something else: {_RETYPE}")
    return Cell(text)


def _is_shown_plainly(text: str, number_format: str) -> bool:
    """Whether the format neither adds to the number nor rounds it, as 0.00 does with 1.25, but not with 1.5."""
    for_positive, *others = _UNSEEN.sub("", number_format).split(";")
    if (text.startswith("-") and others) or (text == "0" and len(others) > 1):  # these have formats of their own
        return False
    if for_positive.lower() in ("general", "@"):
        return True
    if not for_positive or not (digits := _DIGITS.fullmatch(for_positive)):
        return False
    whole, _, decimals = text.removeprefix("-").partition(".")
    fixed, optional = len(digits["fixed"] or ""), len(digits["optional"] or "")
    return (
        len(digits["whole"]) <= len(whole)
        and (whole != "0" or bool(digits["whole"]))
        and not (digits["groups"] and len(whole) > 3)
        and fixed <= len(decimals) <= fixed + optional
    )
