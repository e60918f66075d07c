"""pandas, polars and Arrow frames as sheets."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ridgekit.tables.names import Header
from ridgekit.tables.sheet import RawBatch, Sheet, place_in

ROW = "row {} (counting from 0)"
_BATCH_CELLS = 2**21


def frame_sheet(table: Any, path: Path | None = None) -> Sheet:
    def read(_: Any) -> Iterator[RawBatch]:
        if not len(table):
            return iter([RawBatch([pa.nulls(0)] * table.num_columns, np.arange(0), 1.0)])
        size = batch_rows(table.num_columns)
        parts = (table.slice(start, size).combine_chunks() for start in range(0, len(table), size))
        return numbered((batch for part in parts for batch in part.to_batches()), len(table))

    header = Header(table.column_names, str(path or "The table"))
    return Sheet(header, read, place_in(ROW, path) if path else ROW)


def partition_sheet(frame: Any, number: int) -> Sheet:
    return replace(frame_sheet(as_arrow(frame)), place=f"{ROW} of partition {number}")


def batch_rows(width: int) -> int:
    return max(_BATCH_CELLS // max(width, 1), 2048)


def numbered(batches: Iterable[Any], total: int) -> Iterator[RawBatch]:
    start = 0
    for batch in batches:
        stop = start + batch.num_rows
        yield RawBatch(batch.columns, np.arange(start, stop), stop / max(total, 1))
        start = stop


def as_arrow(frame: Any) -> Any:
    """Convert a frame, or a mapping from names to columns, to an Arrow table."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        # A named index is a column, as it is in a file that the frame is saved to.
        named = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(named) if named else frame
    if isinstance(frame, Mapping) or (pandas and isinstance(frame, pandas.DataFrame)):
        names, columns = zip(*frame.items(), strict=True) if len(frame.keys()) else ((), ())
        if any(isinstance(v, str) or not hasattr(v, "__iter__") for v in columns):
            columns = tuple([value] for value in columns)  # A single row.
        return pa.Table.from_arrays(list(map(as_column, columns)), list(map(str, names)))
    if not hasattr(frame, "__arrow_c_stream__"):
        raise ValueError(
            "data must be a file, a pandas, polars or Arrow table, or a 2-D array, "
            f"not {type(frame).__name__}. Collect a lazy frame first."
        )
    table = pa.table(frame)
    for name, (start, step) in counted_index(table.schema, len(table)).items():
        table = table.add_column(0, name, pa.array(start + step * np.arange(len(table))))
    return table


def counted_index(schema: Any, rows: int) -> dict[str, tuple[int, int]]:
    """Return the start and step of a named range index, of which pandas stores nothing more."""
    return {
        str(one["name"]): (one["start"], one["step"])
        for one in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(one, dict) and one["name"] not in (None, *schema.names)
        # A table that was cut since still has the description of the whole.
        if len(range(one["start"], one["stop"], one["step"])) == rows
    }


def as_column(values: Any) -> Any:
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "fiub":
        values = values if isinstance(values, np.ndarray) else np.asarray(values)
    elif hasattr(values, "sparse"):
        values = values.sparse.to_dense()
    elif str(getattr(values, "dtype", "")).startswith("period["):
        values = sys.modules["pandas"].PeriodIndex(values).to_timestamp()
    if hasattr(values, "cat") and hasattr(values.cat, "rename_categories"):
        values = values.cat.rename_categories(str)
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError:
        # Numbers mixed with words are judged as they would be in a file.
        return pa.array([None if value is None else str(value) for value in values], pa.string())
