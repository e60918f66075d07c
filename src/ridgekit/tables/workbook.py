"""Excel workbooks. Numeric cells keep their values, and the others are read like a CSV file's."""

import zipfile
from collections.abc import Iterator
from typing import Any

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgekit.backend.arrays import Array
from ridgekit.tables.arrow import floats
from ridgekit.tables.names import Header
from ridgekit.tables.options import ReadOptions, option
from ridgekit.tables.sheet import (
    HEADER_ROWS,
    RawBatch,
    Sheet,
    choose_header,
    numbered_names,
    place_in,
)
from ridgekit.tables.stored import Stored, members


def open_workbook(stored: Stored, wanted: list[str], options: ReadOptions) -> Sheet:
    path, content = stored.path, stored.whole()
    try:
        if zipfile.is_zipfile(content):
            members(path, content)
        book = fastexcel.read_excel(content.getvalue() if stored.compression else content)
        name = options.sheet or book.sheet_names[0]
        if name not in book.sheet_names:
            raise ValueError(f"{path} has no sheet {name!r}. Its sheets are {book.sheet_names}.")
        # Text is converted to a float too, but not to a boolean.
        text, numbers, flags = (
            pa.record_batch(book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype))
            for dtype in ("string", "float", "boolean")
        )
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
    others = [other for other in book.sheet_names if other != name and not options.sheet]
    hint = f" Choose another with {option('sheet', others[0])}." if others else ""
    head = zip(*(column.to_pylist() for column in text[:HEADER_ROWS].columns), strict=True)
    rows = [[cell or "" for cell in row] for row in head]
    try:
        index = choose_header(rows, wanted * options.header, f"Sheet {name!r} of {path}")
    except ValueError as error:
        raise ValueError(f"{error}{hint}") from None
    index, names = (index, rows[index]) if options.header else (-1, numbered_names(len(rows[0])))
    parts = (batch[index + 1 :].columns for batch in (text, numbers, flags))
    columns, typed = map(list, zip(*map(_cells, *parts, strict=True), strict=True))

    def read(_: Any) -> Iterator[RawBatch]:
        yield RawBatch(columns, np.arange(index + 1, text.num_rows) + 1, 1.0, typed=typed)

    place = place_in("row {}", path)
    notes = [f"Only sheet {name!r} of {path.name} was read.{hint}"] * bool(others)
    if any(map(any, rows[: max(index, 0)])):
        notes.append(
            f"The header of {path.name} is in row {index + 1}; what is above it was not read."
        )
    return Sheet(Header(names, str(path)), read, place, True, None, notes)


def _cells(text: Any, numbers: Any, flags: Any) -> tuple[Any, Array]:
    """Return the text, in which fastexcel has rounded the numbers, and the numeric cells."""
    plain = pc.and_(pc.match_substring_regex(text, r"^-?\d+(\.\d+)?$"), flags.is_valid())
    shown = pc.if_else(plain, text, None).cast(pa.float64())
    rounded = pc.not_equal(shown, numbers).fill_null(False)
    typed = floats(pc.if_else(plain, numbers, None))
    return pc.if_else(rounded, numbers.cast(text.type), text), typed
