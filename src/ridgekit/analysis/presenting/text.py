"""Numbers, names and tables as plain text."""

import textwrap
import unicodedata
from collections.abc import Iterable

import numpy as np

from ridgekit.backend.arrays import Array

Grid = list[list[str]]

_JOINERS = "\u200c\u200d"
_WIDTH, _LONGEST_NAME = 96, 40


def printable(text: str) -> str:
    """Show control characters as escapes, so that a name cannot steer the terminal."""
    return "".join(
        ascii(c)[1:-1]
        if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") and c not in _JOINERS
        else c
        for c in text
    )


def shortened(name: str, most: int) -> str:
    """Cut the middle out of a long name, since levels differ at the end."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}"


def wrapped(notes: list[str]) -> str:
    return "\n".join(
        textwrap.fill(printable(note), _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for note in notes
    )


def aligned(table: Grid) -> list[str]:
    rows = [[shortened(printable(row[0]), _LONGEST_NAME), *row[1:]] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]
        ).rstrip()
        for row in rows
    ]


def number(value: float, digits: int = 4) -> str:
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"


def grid(heading: str, names: Iterable[str], columns: dict[str, Array]) -> Grid:
    """Return a heading and a row for each name."""
    cells = ([_cell(name, value) for value in values] for name, values in columns.items())
    return [[heading, *columns], *map(list, zip(names, *cells, strict=True))]


def _cell(column: str, value: float) -> str:
    if column == "p_value":
        return "<1e-16" if value < 1e-16 else number(value, 2)
    if column == "at_bound":
        return "yes" if value else ""
    return number(value, 3 if column == "vif" else 4)
