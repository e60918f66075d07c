"""CSV and TSV files, plain or compressed. Every cell is read as text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from ridgekit.arrays import Array
from ridgekit.tables.cells import holds_byte
from ridgekit.tables.names import Header
from ridgekit.tables.options import ReadOptions, option
from ridgekit.tables.sheet import HEADER_ROWS, RawBatch, Sheet, choose_header, place_in

SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 2**18


def open_text(path: Path, wanted: list[str], options: ReadOptions) -> Sheet:
    """The header is the row that names a wanted column, and the separator is what sets it apart."""
    try:
        with io.TextIOWrapper(pa.input_stream(str(path)), options.encoding, newline="") as text:
            lines = list(islice(text.readlines(_HEAD_CHARACTERS), HEADER_ROWS))
            lines += islice(text, 2 * (len(lines) < HEADER_ROWS))
    except UnicodeError as error:
        raise _not_decoded(path, options, error) from None
    if lines:
        lines[0] = lines[0].removeprefix("\ufeff")
    found = [row for sep in options.separator or SEPARATORS for row in _rows(lines, sep)]
    found.sort(key=lambda row: row[0])
    line, separator, cells = found[choose_header([row[2] for row in found], wanted, str(path))]
    after = next((row[2] for row in found if row[0] > line and row[1] == separator), cells)
    # Some programs end the rows with a separator but not the header, or the other way round.
    if not "".join(after[len(cells) :] + cells[len(after) :]).strip():
        cells = (cells + after[len(cells) :])[: len(after)]
    reader = _Reader(path, options, separator, line, len(cells))
    above = sum(bool(text.strip(SEPARATORS + " \r\n")) for text in lines[: line - 1])
    notes = [f"The header of {path.name} is on line {line}; what is above it was not read."]
    place = place_in("line {}", path)
    return Sheet(Header(cells, str(path)), reader.read, place, True, separator, notes * bool(above))


def _rows(lines: list[str], separator: str) -> Iterator[tuple[int, str, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    # The wrong separator can make one cell of a whole line, and too long a one.
    with suppress(csv.Error):
        for cells in reader:
            if cells:
                yield reader.line_num, separator, cells


def _not_decoded(path: Path, options: ReadOptions, error: Exception) -> ValueError:
    if isinstance(error, UnicodeDecodeError):
        place = f", near {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
    else:
        place = "".join(f", on line {line}" for line in re.findall(r"Row #(\d+)", str(error)))
    return ValueError(
        f"{path} is not {options.encoding.upper()} text{place}. Name its encoding with "
        f"{option('encoding', 'cp1252')}. Excel saves CSV as cp1252, and Unicode text as utf-16."
    )


@dataclass(frozen=True)
class _Reader:
    path: Path
    options: ReadOptions
    separator: str
    header_line: int
    width: int

    def read(self) -> Iterator[RawBatch]:
        irregular: list[Any] = []
        try:
            yield from self._batches(irregular)
        except UnicodeError as error:
            raise _not_decoded(self.path, self.options, error) from None
        except pa.ArrowInvalid as error:
            if irregular and not self._is_harmless(row := irregular[-1]):
                raise ValueError(
                    f"Line {row.number} of {self.path} is ragged: it has {row.actual_columns} "
                    f"cells where the header has {self.width} ({row.text[:60]!r}). Mend it, or "
                    f"leave it out with {option('skip_rows', row.number)}."
                ) from None
            if "UTF8" in str(error):
                raise _not_decoded(self.path, self.options, error) from None
            if "straddl" in str(error):
                raise ValueError(f"{self.path} has a quote that is never closed.") from None
            if not re.search("Empty CSV|Could not skip", str(error)):
                raise ValueError(f"{self.path} cannot be read as a table: {error}") from None

    def _is_harmless(self, row: Any) -> bool:
        return row.number in self.options.skip_rows or not row.text.strip(SEPARATORS + ' "')

    def _open(self, stream: Any, irregular: list[Any]) -> Any:
        def on_irregular(row: Any) -> str:
            irregular.append(row)
            return "skip" if self._is_harmless(row) else "error"

        names = list(map(str, range(self.width)))
        encoding = codecs.lookup(self.options.encoding).name
        return arrow_csv.open_csv(
            stream,
            arrow_csv.ReadOptions(
                # On one thread, Arrow knows the number of each row.
                use_threads=False,
                block_size=min(max(2**22, 2**12 * self.width), 2**26),
                skip_rows=self.header_line,
                column_names=names,
                encoding=encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                ignore_empty_lines=self.width == 1,
                invalid_row_handler=on_irregular,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _batches(self, irregular: list[Any]) -> Iterator[RawBatch]:
        line, batch, done = self.header_line + 1, None, 0
        size = self.path.stat().st_size
        with pa.input_stream(str(self.path)) as stream:
            for batch in self._open(stream, irregular):
                skipped = [row.number for row in irregular if row.number >= line]
                numbers = np.arange(line, line + batch.num_rows + len(skipped))
                numbers = numbers[~np.isin(numbers, skipped)][: batch.num_rows]
                if batch.num_rows:
                    # A cell takes a separator in the file, and four bytes of offset here.
                    done += batch.nbytes - 3 * batch.num_rows * self.width
                    line = int(numbers[-1]) + 1
                    for column in batch.columns:
                        self._refuse_swallowed(column, numbers)
                    yield RawBatch(batch.columns, numbers, min(done / size, 1.0))

    def _refuse_swallowed(self, column: Any, numbers: Array) -> None:
        """A stray quote joins the following rows into one cell, which parses without error."""
        if not holds_byte(column, "\n"):
            return
        for number, cell in zip(numbers, column.to_pylist(), strict=True):
            first, *later = (cell or " ").splitlines()
            is_row = [
                line.count(self.separator) == self.width - 1 for line in later if line.strip()
            ]
            whole_rows = is_row if (cell or "").endswith("\n") else is_row[:-1]
            # A ditto mark opens a cell that begins with the separator, or with the line's end.
            is_ditto = later and first[:1] in self.separator and self.separator in (cell or "")
            if is_ditto or (whole_rows and all(whole_rows)):
                raise ValueError(
                    f"Line {number} of {self.path} has a stray quote, which joins the next "
                    "rows into one cell. Remove it, or double it inside a quoted cell."
                )
