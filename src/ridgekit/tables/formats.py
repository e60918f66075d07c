"""The formats of files, by suffix. Anything that is not listed is read as text."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ridgekit.tables import frames
from ridgekit.tables.names import Header
from ridgekit.tables.options import ReadOptions
from ridgekit.tables.sheet import RawBatch, Sheet, place_in
from ridgekit.tables.stored import Stored
from ridgekit.tables.text_file import open_text

type Opener = Callable[[Stored, list[str], ReadOptions], Sheet]

PARQUET = (".parquet", ".pq", ".parq")
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def open_stored(stored: Stored, wanted: list[str], options: ReadOptions) -> Sheet:
    name, opener = _BY_SUFFIX.get(stored.suffix, ("text", open_text))
    if opener is None:
        raise ValueError(
            f"{stored.path} is {name}, which ridgekit does not read. Save the table as CSV or "
            "Parquet, or load it yourself and pass the frame."
        )
    return opener(stored, wanted, options)


def _workbook(stored: Stored, wanted: list[str], options: ReadOptions) -> Sheet:
    return import_module("ridgekit.tables.workbook").open_workbook(stored, wanted, options)


def _unreadable(stored: Stored, error: Exception) -> ValueError:
    return ValueError(f"{stored.path} cannot be read as {_BY_SUFFIX[stored.suffix][0]}: {error}")


def _parquet(stored: Stored, *_: Any) -> Sheet:
    from pyarrow import parquet

    content = stored.whole()
    try:
        with parquet.ParquetFile(content) as file:
            schema, total = file.schema_arrow, file.metadata.num_rows
    except pa.ArrowException as error:
        raise _unreadable(stored, error) from None
    keys = {key: value for key, value in _keys(stored.location) if key not in schema.names}
    index = frames.counted_index(schema, total)

    def read(_: Any) -> Iterator[RawBatch]:
        with parquet.ParquetFile(content, pre_buffer=False, buffer_size=2**16) as file:
            for raw in frames.numbered(file.iter_batches(frames.batch_rows(len(schema))), total):
                n = len(raw.numbers)
                before = [pa.array(start + step * raw.numbers) for start, step in index.values()]
                after = [pa.repeat(pa.scalar(value, pa.string()), n) for value in keys.values()]
                yield raw._replace(columns=[*before, *raw.columns, *after])

    header = Header([*index, *schema.names, *keys], str(stored.path))
    return Sheet(header, read, place_in(frames.ROW, stored.path))


def _keys(path: Path) -> Iterator[tuple[str, str | None]]:
    """Yield the columns that a partitioned table keeps in the names of its folders."""
    for folder in reversed([*takewhile(lambda name: "=" in name, reversed(path.parent.parts))]):
        key, value = map(unquote, folder.split("=", 1))
        yield key, None if value == _NO_KEY else value


def _whole(load: Callable[[Any], Any], stored: Stored, *_: Any) -> Sheet:
    content = stored.whole()
    try:
        table = load(content)
    except ImportError, MemoryError:
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        raise _unreadable(stored, error) from None
    return frames.frame_sheet(frames.as_arrow(table), stored.path)


def _feather(content: Any) -> Any:
    return import_module("pyarrow.feather").read_table(content)


def _json_lines(content: Any) -> Any:
    return import_module("pyarrow.json").read_json(content)


def _stata(content: Any) -> Any:
    return _partly_labelled(import_module("pandas").read_stata(content))


def _readstat(reader: str, content: Any, **options: Any) -> Any:
    try:
        import pyreadstat
    except ImportError:
        raise ImportError("SPSS and SAS files need: pip install 'ridgekit[readstat]'") from None
    return _partly_labelled(getattr(pyreadstat, reader)(content, **options)[0])


def _partly_labelled(frame: Any) -> Any:
    """Numbers of which a few have labels, such as "refused", are not a category."""
    levels = {name: frame[name].cat.categories for name in frame.select_dtypes("category")}
    partly = [name for name in levels if not all(isinstance(one, str) for one in levels[name])]
    return frame.astype(dict.fromkeys(partly, object))


_FORMATS: list[tuple[str, str, Opener | None]] = [
    ("a workbook", ".xlsx .xlsm .xlsb .xls .ods", _workbook),
    ("Parquet", " ".join(PARQUET), _parquet),
    ("Feather", ".feather .arrow .ipc", partial(_whole, _feather)),
    ("JSON lines", ".jsonl .ndjson", partial(_whole, _json_lines)),
    ("Stata", ".dta", partial(_whole, _stata)),
    (
        "SPSS",
        ".sav .zsav",
        partial(_whole, partial(_readstat, "read_sav", apply_value_formats=True)),
    ),
    ("SAS", ".sas7bdat", partial(_whole, partial(_readstat, "read_sas7bdat"))),
    # pandas reads a zero in this format as 5.4e-79, and a date as a number.
    ("SAS transport", ".xpt", partial(_whole, partial(_readstat, "read_xport"))),
    ("an R data file", ".rds .rda .rdata", None),
    ("a MATLAB file", ".mat", None),
    ("an HDF5 or NetCDF file", ".h5 .hdf .hdf5 .nc", None),
    ("a pickle", ".pkl .pickle .joblib", None),
    ("a NumPy file", ".npy .npz", None),
    ("a database", ".db .sqlite .sqlite3 .duckdb .mdb .accdb .dbf", None),
    ("an ORC or Avro file", ".orc .avro", None),
    ("an ARFF file", ".arff", None),
    ("a JSON document (JSON lines end in .jsonl)", ".json", None),
    ("a document", ".xml .html .htm .pdf .doc .docx .numbers", None),
    ("a tar, 7z or RAR archive", ".tar .tgz .7z .rar", None),
]
_BY_SUFFIX = {one: (name, opener) for name, some, opener in _FORMATS for one in some.split()}
