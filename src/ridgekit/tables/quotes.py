"""Quotes in CSV text: where a row ends, and whether a quoted cell is really several rows."""

import re
from collections.abc import Sequence

from ridgekit.tables.cells import MISSING

_LINE_END = re.compile(r"\r\n?|\n")
_QUOTED = rb'"(?:[^"]++|"")*+"'
# A quoted cell; a line's end with the spaces about it; spaces at an edge; or spaces between cells.
_ALIGNING = rb"(?<![^ \t\r\n])(%s)|[ \t]*+([\r\n])[ \t]*|^[ \t]+|[ \t]++\Z|([ \t]+)" % _QUOTED
_FIGURE = re.compile(r"\s*[-+.,]*\d[-+.,:/\d\seE]*")


def ends_in_quotes(text: bytes, separator: str, began_inside: bool = False) -> bool:
    """Tell whether whole lines end inside a quoted cell.

    A run of an odd number of quotes opens or closes a cell if it follows a separator or a line's
    end. Anywhere else it leaves no cell open, whatever came before, so the scan stops there.
    """
    inside, end = False, len(text)
    while (last := text.rfind(b'"', 0, end)) >= 0:
        end = last
        while end and text[end - 1] == ord('"'):
            end -= 1
        if (last - end) % 2 == 0:
            if end and chr(text[end - 1]) not in (separator, "\r", "\n"):
                return inside
            inside = not inside
    return inside != began_inside


def tightened(text: bytes, separator: str, is_aligned: bool) -> bytes:
    """Drop the spaces that Arrow cannot skip: those before a quoted cell, or that align cells."""
    if is_aligned and b'"' not in text:
        return b"".join(b" ".join(line.split()) + b"\n" for line in text.splitlines())
    if is_aligned:
        return re.sub(_ALIGNING, lambda found: found[1] or found[2] or b" " * bool(found[3]), text)
    if separator == " " or b'"' not in text or b' "' not in text:
        return text
    ends = rb"[%s\r\n]" % re.escape(separator.encode())
    return re.sub(rb"(^|%s) *(%s) *(?=%s|\Z)" % (ends, _QUOTED, ends), rb"\1\2", text)


def is_figure(cell: str) -> bool:
    """Tell whether a cell looks like a number or a date."""
    return bool(_FIGURE.fullmatch(cell))


def joins_rows(cell: str, place: int, separator: str, figures: Sequence[bool]) -> bool:
    """Tell whether a cell with line ends would make rows of the table, but for its quotes.

    `place` is its column, and `figures` marks the columns of numbers or dates. Prose may have the
    right number of commas by chance, but not with figures in those columns.
    """
    first, *later = (line.split(separator) for line in _LINE_END.split(cell))
    if not later:
        return False
    width, last = len(figures), later.pop()
    rows = [row for row in later if "".join(row).strip()]
    if any(len(row) != width for row in rows):
        return False
    cells = [pair for row in rows for pair in enumerate(row)]
    if width > 1 and (len(first), len(last)) == (width - place, place + 1):
        cells += [*enumerate(first, place), *enumerate(last)]
    elif not rows:
        return False
    telling = [text for column, text in cells if figures[column] and column != place]
    return not telling or any(is_figure(text) or (text and text in MISSING) for text in telling)


def stray_quote(where: str, effect: str = "joins the next rows into one cell") -> ValueError:
    return ValueError(
        f"{where} has a stray quote, which {effect}. Remove it, or double it inside a quoted cell."
    )
