"""Opening whatever holds a table: files, and pandas, polars and Arrow frames."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ridgekit.backend.arrays import is_dask
from ridgekit.backend.shuffles import in_fixed_order
from ridgekit.tables.cluster import RemoteTable
from ridgekit.tables.names import Header
from ridgekit.tables.options import ReadOptions
from ridgekit.tables.sheet import RawBatch, Sheet, Stamp, place_in
from ridgekit.tables.table import Selection, Table
from ridgekit.tables.text_file import open_text

_BATCH_CELLS = 2**21
_ROW = "row {} (counting from 0)"


def paths_in(data: Any) -> list[Path]:
    """Return the files that `data` names: none if it is not a path or a list of them."""
    items = data if isinstance(data, list | tuple) else [data]
    return (
        [Path(item) for item in items]
        if all(isinstance(i, str | os.PathLike) for i in items)
        else []
    )


def is_frame(data: Any) -> bool:
    """Tell whether `data` is a table in this process's memory."""
    return not is_dask(data) and (
        hasattr(data, "columns") or isinstance(data, Mapping | pa.RecordBatchReader)
    )


def is_table(data: Any) -> bool:
    return is_frame(data) or hasattr(data, "columns") or bool(paths_in(data))


def open_table(data: Any, wanted: list[str], selection: Selection) -> Table:
    """Open `data`. In a file, the header is the row that names the `wanted` columns."""
    if paths := paths_in(data):
        if len(paths) > 1 and selection.options.skip_rows:
            raise ValueError("skip_rows would apply to every file. Mend the file that needs it.")
        sheets = [_open_file(path, wanted, selection.options) for path in paths]
        if not selection.options.on_cluster:
            return Table(sheets, selection, is_in_files=True)
        from dask import delayed

        parts = [delayed(_open_file)(path.resolve(), wanted, selection.options) for path in paths]
        return RemoteTable(sheets, selection, parts)
    if is_dask(data):
        from dask import delayed

        partitions = enumerate(in_fixed_order(data).to_delayed())
        parts = [delayed(partition_sheet)(part, number) for number, part in partitions]
        empty = pa.Table.from_arrays(
            [pa.nulls(0)] * len(data.columns), list(map(str, data.columns))
        )
        return RemoteTable([frame_sheet(empty)], selection, parts)
    return Table([frame_sheet(as_arrow(data))], selection)


def _open_file(path: Path, wanted: list[str], options: ReadOptions) -> Sheet:
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file. Folders and pipes cannot be read.")
    stamp = Stamp.of(path)
    return replace(_open_by_suffix(path, wanted, options), stamp=stamp)


def _open_by_suffix(path: Path, wanted: list[str], options: ReadOptions) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        from ridgekit.tables.workbook import open_workbook

        return open_workbook(path, wanted, options)
    if suffix in (".parquet", ".pq"):
        return _open_parquet(path)
    if suffix == ".zip":
        raise ValueError(f"{path} is a zip archive. Unpack it first.")
    return open_text(path, wanted, options)


def _open_parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            names, total = file.schema_arrow.names, file.metadata.num_rows
    except pa.ArrowException as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None

    location = path.absolute()

    def read() -> Iterator[RawBatch]:
        with parquet.ParquetFile(location, pre_buffer=False, buffer_size=2**16) as file:
            yield from _numbered(file.iter_batches(_batch_rows(len(names))), total)

    return Sheet(Header(names, str(path)), read, place_in(_ROW, path))


def frame_sheet(table: Any) -> Sheet:
    def read() -> Iterator[RawBatch]:
        if not len(table):
            return iter([RawBatch([pa.nulls(0)] * table.num_columns, np.arange(0), 1.0)])
        size = _batch_rows(table.num_columns)
        parts = (table.slice(start, size).combine_chunks() for start in range(0, len(table), size))
        return _numbered((batch for part in parts for batch in part.to_batches()), len(table))

    return Sheet(Header(table.column_names, "The table"), read, _ROW)


def partition_sheet(frame: Any, number: int) -> Sheet:
    return replace(frame_sheet(as_arrow(frame)), place=f"{_ROW} of partition {number}")


def _batch_rows(width: int) -> int:
    return max(_BATCH_CELLS // max(width, 1), 2048)


def _numbered(batches: Iterable[Any], total: int) -> Iterator[RawBatch]:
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
    return pa.table(frame)


def as_column(values: Any) -> Any:
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "fiub":
        values = values if isinstance(values, np.ndarray) else np.asarray(values)
    elif hasattr(values, "sparse"):
        values = values.sparse.to_dense()
    if hasattr(values, "cat") and hasattr(values.cat, "rename_categories"):
        values = values.cat.rename_categories(str)
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError:
        # Numbers mixed with words are judged as they would be in a file.
        return pa.array([None if value is None else str(value) for value in values], pa.string())
