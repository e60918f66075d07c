"""Excel workbooks. Cells are read as text, like a CSV file's, with numbers in full."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgekit.tables.names import Header
from ridgekit.tables.options import ReadOptions, option
from ridgekit.tables.sheet import HEADER_ROWS, RawBatch, Sheet, choose_header, place_in


def open_workbook(path: Path, wanted: list[str], options: ReadOptions) -> Sheet:
    try:
        book = fastexcel.read_excel(path)
        name = options.sheet or book.sheet_names[0]
        if name not in book.sheet_names:
            raise ValueError(f"{path} has no sheet {name!r}. Its sheets are {book.sheet_names}.")
        text, numbers = (
            pa.record_batch(book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype))
            for dtype in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
    others = [other for other in book.sheet_names if other != name and not options.sheet]
    hint = f" Choose another with {option('sheet', others[0])}." if others else ""
    head = zip(*(column.to_pylist() for column in text[:HEADER_ROWS].columns), strict=True)
    rows = [[cell or "" for cell in row] for row in head]
    try:
        index = choose_header(rows, wanted, f"Sheet {name!r} of {path}")
    except ValueError as error:
        raise ValueError(f"{error}{hint}") from None
    columns = [
        _in_full(*pair)[index + 1 :] for pair in zip(text.columns, numbers.columns, strict=True)
    ]

    def read() -> Iterator[RawBatch]:
        yield RawBatch(columns, np.arange(index + 1, text.num_rows) + 1, 1.0)

    place = place_in("row {}", path)
    notes = [f"Only sheet {name!r} of {path.name} was read.{hint}"] * bool(others)
    if any(map(any, rows[:index])):
        notes.append(
            f"The header of {path.name} is in row {index + 1}; what is above it was not read."
        )
    return Sheet(Header(rows[index], str(path)), read, place, True, None, notes)


def _in_full(text: Any, numbers: Any) -> Any:
    """fastexcel rounds a number when it gives it as text."""
    plain = pc.match_substring_regex(text, r"^-?\d+(\.\d+)?$")
    shown = pc.if_else(plain, text, None).cast(pa.float64())
    rounded = pc.not_equal(shown, numbers).fill_null(False)
    return pc.if_else(rounded, numbers.cast(text.type), text)
