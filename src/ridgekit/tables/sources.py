"""Opening whatever holds a table: files, and pandas, polars and Arrow frames."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from ridgekit.backend.arrays import is_dask
from ridgekit.backend.shuffles import in_fixed_order
from ridgekit.tables.cluster import RemoteTable
from ridgekit.tables.formats import PARQUET, open_stored
from ridgekit.tables.frames import as_arrow, frame_sheet, partition_sheet
from ridgekit.tables.options import ReadOptions
from ridgekit.tables.sheet import Sheet, Stamp
from ridgekit.tables.stored import Stored, is_hidden
from ridgekit.tables.table import Selection, Table


def paths_in(data: Any) -> list[Path]:
    """Return the files that `data` names: none if it is not a path or a list of them."""
    items = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return []
    return [one for path in map(Path, items) for one in (_parts(path) if path.is_dir() else [path])]


def _parts(folder: Path) -> list[Path]:
    """Return the files of a partitioned table, with part 2 before part 10."""
    if (folder / "_delta_log").exists():
        raise ValueError(
            f"{folder} is a Delta table, whose files may hold deleted rows. Export it."
        )
    files = []
    for path in folder.rglob("*"):
        if path.is_file() and not is_hidden(path.relative_to(folder)):
            if path.suffix.lower() not in PARQUET:
                raise ValueError(
                    f"A folder must hold only Parquet files, but {folder} has {path.name}. "
                    "Name the files to read."
                )
            files.append(path)
    if not files:
        raise ValueError(f"{folder} is a folder with no Parquet file in it.")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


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
        index = [name for name in [data.index.name] if name not in (None, *data.columns)]
        names = list(map(str, [*index, *data.columns]))
        empty = pa.Table.from_arrays([pa.nulls(0)] * len(names), names)
        return RemoteTable([frame_sheet(empty)], selection, parts)
    return Table([frame_sheet(as_arrow(data))], selection)


def _open_file(path: Path, wanted: list[str], options: ReadOptions) -> Sheet:
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file. A pipe cannot be read.")
    stamp = Stamp.of(path)
    return replace(open_stored(Stored.of(path), wanted, options), stamp=stamp)
