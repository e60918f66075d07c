"""The start of a text file: its encoding, its separator and its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from ridgekit.tables.names import key
from ridgekit.tables.options import ReadOptions, option
from ridgekit.tables.quotes import is_figure, joins_rows, stray_quote
from ridgekit.tables.sheet import HEADER_ROWS, choose_header, numbered_names
from ridgekit.tables.stored import Stored

SEPARATORS = ",;\t|"
# Stands for any run of spaces and tabs.
ALIGNED = ""
_ENCODINGS = {"utf_8": "utf-8", "utf_16": "utf-16", "cp1252": "cp1252"}
_HEAD_BYTES, _HEAD_CHARACTERS = 2**22, 2**18
_NUMBER = r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?"
_SEVERAL_NUMBERS = re.compile(rf"{_NUMBER}( +{_NUMBER})+")
_THOUSANDS = re.compile(r"[-+]?\d{1,3}( \d{3})+([.,]\d+)?")


class _Row(NamedTuple):
    line: int
    separator: str
    cells: list[str]


class Dialect(NamedTuple):
    """How a text file is laid out.

    Attributes:
        header_line: The last line before the rows, which is 0 if there is none.
        ends_empty: Whether the rows end with a separator that the header lacks.
    """

    encoding: str
    separator: str
    header_line: int
    names: list[str]
    ends_empty: bool
    notes: list[str]


def dialect_of(stored: Stored, wanted: list[str], options: ReadOptions) -> Dialect:
    """The header is the row that names a wanted column, and the separator is what sets it apart."""
    path, encoding = stored.path, options.encoding or _encoding(stored)
    lines = _lines(stored, encoding)
    separators = [options.separator] if options.separator else [*SEPARATORS, ALIGNED]
    rows = {separator: list(_rows(lines, separator)) for separator in separators}
    for separator in "\t," if ALIGNED in rows else "":
        if _is_incidental(separator, rows[separator], rows[ALIGNED]):
            del rows[separator]
    notes = [f"Read {path.name} as cp1252."] * (encoding == "cp1252" and not options.encoding)
    if not options.header:
        separator, width = _most_regular(rows, path)
        return Dialect(encoding, separator, 0, numbered_names(width), False, notes)
    line, separator, cells = _header(rows, wanted, path)
    if any(joins_rows(c, j, separator or " ", [True] * len(cells)) for j, c in enumerate(cells)):
        raise stray_quote(f"The header of {path}")
    if any(text.strip(SEPARATORS + " \r\n") for text in lines[: line - 1]):
        notes.append(f"The header of {path.name} is on line {line}; what is above it was not read.")
    below = [row for row in rows[separator] if row.line > line]
    if _has_row_names(len(cells), below, lines):
        return Dialect(encoding, separator, line, ["", *cells], False, notes)
    after = below[0].cells if below else cells
    if separator == ALIGNED:
        # NumPy writes the header as a comment.
        cells = cells[cells[0] == "#" and len(cells) == len(after) + 1 :]
        if len(cells) == len(after):
            _refuse_split_name(lines[line - 1], [lines[row.line - 1] for row in below], path)
    width = len(cells)
    # Some programs end the rows with a separator but not the header, or the other way round.
    if not "".join(after[width:] + cells[len(after) :]).strip():
        cells = (cells + after[width:])[: len(after)]
    return Dialect(encoding, separator, line, cells, len(cells) > width, notes)


def _encoding(stored: Stored) -> str:
    from charset_normalizer import from_bytes

    with stored.open() as (content, _):
        head = content.read(_HEAD_BYTES)
    # The cut must not halve a character.
    end = len(head)
    while len(head) == _HEAD_BYTES and end and head[end - 1] >= 0x80:
        end -= 2
    # Tables do not look like prose, so any encoding that decodes is allowed.
    matches = from_bytes(head[:end], cp_isolation=list(_ENCODINGS), threshold=float("inf"))
    found = {name for match in matches for name in match.could_be_from_charset}
    return next((codec for name, codec in _ENCODINGS.items() if name in found), "utf-8")


def _lines(stored: Stored, encoding: str) -> list[str]:
    try:
        with stored.open() as (content, _), io.TextIOWrapper(content, encoding, newline="") as text:
            lines = list(islice(text.readlines(_HEAD_CHARACTERS), HEADER_ROWS))
            lines += islice(text, 2 * (len(lines) < HEADER_ROWS))
    except UnicodeError as error:
        raise not_decoded(stored.path, encoding, error) from None
    if lines and "\0" in lines[0]:
        raise not_decoded(stored.path, encoding, "", "utf-16-le")
    return [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []


def not_decoded(
    path: Path, encoding: str, place: Exception | str, other: str = "cp1252"
) -> ValueError:
    if isinstance(error := place, UnicodeDecodeError):
        place = f", near {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
    return ValueError(
        f"{path} is not {encoding.upper()} text{place if isinstance(place, str) else ''}. If it is "
        f"text at all, name its encoding, as with {option('encoding', other)}."
    )


def _rows(lines: list[str], separator: str) -> Iterator[_Row]:
    if separator == ALIGNED:
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator or " ", skipinitialspace=separator != " ")
    # The wrong separator can make one cell of a whole line, and too long a one.
    with suppress(csv.Error):
        for cells in reader:
            if cells:
                yield _Row(reader.line_num, separator, cells)


def _header(rows: dict[str, list[_Row]], wanted: list[str], path: Path) -> _Row:
    """Names may hold spaces, so spaces separate only where nothing else does."""
    spaced, keys = rows.get(ALIGNED, []), set(map(key, wanted))
    marked = sorted((row for some in rows.values() for row in some if row.separator), key=_line)
    widest = Counter[int]()
    for row in marked:
        widest[row.line] = max(widest[row.line], len(row.cells))
    # A title may name the target too, but then it stands above lines that are divided otherwise.
    divided = [line for line, width in widest.items() if width > 1]
    naming = (r.line for r in marked if len(r.cells) > 1 and keys.intersection(map(key, r.cells)))
    last = max(naming, default=0)
    # Nor is a title as wide as most rows.
    usual = mode([len(row.cells) for row in spaced] or [0])
    fitting = (r for r in spaced if usual - len(r.cells) in (0, 1))
    any_fits = any(keys.intersection(map(key, row.cells)) for row in fitting)
    for row, after in pairwise(spaced):
        if any_fits and usual - len(row.cells) not in (0, 1):
            continue
        is_even = len(after.cells) - len(row.cells) in (0, 1) or not divided
        if is_even and len(row.cells) > 1 == widest[row.line] and row.line > last:
            marked.append(row)
    marked = [row for row in marked if not _names_a_level(row, rows[row.separator], keys)]
    return marked[choose_header([row.cells for row in marked], wanted, str(path))]


def _names_a_level(row: _Row, rows: list[_Row], keys: set[str]) -> bool:
    """R's row names make a row wider than its header, and a level may be spelt like the target."""
    places, width = [j for j, cell in enumerate(row.cells) if key(cell) in keys], len(row.cells)
    if len(places) != 1 or not any(map(is_figure, row.cells)):
        return False
    above = (one.cells for one in rows if one.line < row.line and len(one.cells) == width - 1)
    column = (one.cells[places[0]] for one in rows if len(one.cells) == width)
    has_header = any(keys.intersection(map(key, cells)) for cells in above)
    return has_header and not any(map(is_figure, column))


def _is_incidental(separator: str, rows: list[_Row], spaced: list[_Row]) -> bool:
    """Tell whether tabs only help spaces to align the cells, or commas are decimal marks."""
    lumps = 0
    for row in rows:
        cells = (cell.strip() for cell in row.cells if " " in cell)
        several = filter(_SEVERAL_NUMBERS.fullmatch, cells)
        lumps += any(separator == "," or not _THOUSANDS.fullmatch(cell) for cell in several)
    divided = {row.line for row in rows if len(row.cells) > 1}
    others = [row.cells for row in spaced if row.line in divided]
    marked = (cell for cells in others for cell in cells if separator in cell)
    is_even = len(set(map(len, others))) == 1
    return 2 * lumps > len(rows) and is_even and all(re.fullmatch(_NUMBER, c) for c in marked)


def _refuse_split_name(header: str, rows: list[str], path: Path) -> None:
    """Row names and a name of two words give the header the width of the rows, wrongly."""
    indent = len(header) - len(header.lstrip(" "))
    is_printed = {len(row.rstrip()) for row in rows} == {len(header.rstrip())}
    if is_printed and all(row[:indent].strip() and " " in row[:indent].lstrip() for row in rows):
        raise ValueError(
            f"The header of {path} has nothing above the first column, so one of its names seems "
            "to hold a space. Put that name in quotes, or else remove the header's indent."
        )


def _line(row: _Row) -> int:
    return row.line


def _most_regular(rows: dict[str, list[_Row]], path: Path) -> tuple[str, int]:
    """With no header to go by, take a separator that gives most rows the same number of cells."""
    if not any(rows.values()):
        raise ValueError(f"{path} is empty.")
    # A comma may be a decimal mark, and a space may be in a label.
    for separator in sorted(rows, key=lambda one: (one == ALIGNED, one == ",")):
        for width, count in Counter(len(row.cells) for row in rows[separator]).most_common(1):
            if width > 1 and 2 * count > len(rows[separator]):
                return separator, width
    return next(iter(rows)), 1


def _has_row_names(width: int, rows: list[_Row], lines: list[str]) -> bool:
    """R writes a distinct name before each row, and gives that column no field in the header."""
    longer = [row.cells for row in rows if len(row.cells) == width + 1]
    names = {cells[0].strip() for cells in longer}
    is_named = all(name.isdecimal() or (name and not is_figure(name)) for name in names)
    # Quotes that the numbers lack show a name such as "2024-01-31" or "7.1" for what it is.
    texts = (lines[row.line - 1] for row in rows)
    is_quoted = all(text.startswith('"') and text.count('"') <= 2 * width for text in texts)
    is_distinct = 2 * len(names) > len(rows) and len(names) == len(longer)
    # With an empty last column, only R's own count tells these from rows that end in a separator.
    is_counted = is_quoted and names == {str(place + 1) for place in range(len(rows))}
    is_filled = any(cells[-1].strip() for cells in longer)
    return (is_named or is_quoted) and is_distinct and (is_filled or is_counted)
