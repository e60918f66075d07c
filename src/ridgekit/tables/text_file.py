"""The rows of a text file, in blocks that Arrow cuts into cells."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv
from xxhash import xxh3_64_intdigest

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import map_ahead
from ridgekit.tables.arrow import holds_byte, integers
from ridgekit.tables.cells import shows_decimal_point
from ridgekit.tables.dialect import ALIGNED, SEPARATORS, Dialect, dialect_of, not_decoded
from ridgekit.tables.names import Header
from ridgekit.tables.options import ReadOptions, option
from ridgekit.tables.quotes import ends_in_quotes, is_figure, joins_rows, stray_quote, tightened
from ridgekit.tables.sheet import Needs, RawBatch, Sheet, place_in
from ridgekit.tables.stored import BUFFER, Stored

# A quote still open after this many more bytes is taken to be stray.
_LONGEST_CELL = 2**23
# Each thread that parses holds a block, and its columns.
_MOST_THREADS = 6
# Arrow goes down each column of this many bytes in turn, so they should stay in the cache.
_CACHED_BYTES = 2**19
_LINE_END = re.compile(rb"\r\n?|\n")


def open_text(stored: Stored, wanted: list[str], options: ReadOptions) -> Sheet:
    dialect = dialect_of(stored, wanted, options)
    reader, path = _Reader(stored, options, dialect), stored.path
    header, place = Header(dialect.names, str(path)), place_in("line {}", path)
    return Sheet(header, reader.read, place, True, reader.separator, dialect.notes)


class _Block(NamedTuple):
    """Whole rows in UTF-8, whether the last has a quote left open, and the share read so far."""

    text: bytes
    is_open: bool
    progress: float


def _whole_lines(content: Any, size: int = 0) -> bytes:
    """Read `size` bytes, and the rest of the line after them, however it ends."""
    parts = [content.read(size)]
    while ahead := content.peek():
        end = _LINE_END.search(ahead)
        parts.append(content.read(end.end() if end else len(ahead)))
        if end:
            parts.append(content.read(int(end[0] == b"\r" and content.peek()[:1] == b"\n")))
            break
    return b"".join(parts)


@dataclass(frozen=True)
class _Reader:
    """Cuts the blocks itself: Arrow's streaming reader has threads that outlive an error.

    One that is still calling Python when the interpreter ends aborts the process, or hangs it.
    """

    stored: Stored
    options: ReadOptions
    dialect: Dialect

    @property
    def path(self) -> Path:
        return self.stored.path

    @property
    def separator(self) -> str:
        return self.dialect.separator or " "

    @property
    def width(self) -> int:
        return len(self.dialect.names)

    def read(self, needs: Needs) -> Iterator[RawBatch]:
        """The first block is cut as text, and shows which columns Arrow may read as numbers."""
        line, numeric = self.dialect.header_line + 1, list[int]()
        try:
            with self.stored.open() as opened:
                blocks = self._blocks(*opened)
                attempts = map_ahead(partial(self._attempt, numeric, needs), blocks, _MOST_THREADS)
                first = ((block, None) for block in islice(blocks, 1))
                with closing(attempts):
                    for index, (block, columns) in enumerate(chain(first, attempts)):
                        yield (raw := self._batch(block, columns, line))
                        line += len(raw.numbers)
                        if not index and block.progress < 1:
                            free = set(range(self.width)) - needs.text
                            numeric += (j for j in free if shows_decimal_point(raw.columns[j]))
        except UnicodeError as error:
            raise not_decoded(self.path, self.dialect.encoding, error) from None

    def _blocks(self, content: BinaryIO, file: BinaryIO) -> Iterator[_Block]:
        if (encoding := self.dialect.encoding) != "utf-8":
            content = io.BufferedReader(_Recoded(content, encoding), BUFFER)
        total = max(self.stored.location.stat().st_size, 1)
        for _ in range(self.dialect.header_line):
            _whole_lines(content)
        size, separator = _block_size(self.width), self.separator
        tighten = partial(
            tightened, separator=separator, is_aligned=self.dialect.separator == ALIGNED
        )
        mark = b"" if self.dialect.header_line else codecs.BOM_UTF8
        while text := _whole_lines(content, size):
            parts, room, mark = [text.removeprefix(mark)], _LONGEST_CELL, b""
            inside = ends_in_quotes(parts[0], separator)
            while inside and room > 0 and (line := _whole_lines(content)):
                parts.append(line)
                inside, room = ends_in_quotes(line, separator, True), room - len(line)
            yield _Block(tighten(b"".join(parts)), inside, min(file.tell() / total, 1.0))

    def _attempt(self, numeric: list[int], needs: Needs, block: _Block) -> tuple[_Block, Any]:
        """Return the block with its columns, or with None if it holds anything unexpected."""
        try:
            return block, _columns(self._parse(block.text, None, numeric, needs.missing))
        except pa.ArrowInvalid:
            return block, None

    def _batch(self, block: _Block, columns: list[Any] | None, line: int) -> RawBatch:
        if block.is_open:
            line += sum(1 for _ in self._first_lines(block.text)) - 1
            raise stray_quote(f"Line {line} of {self.path}", "is never closed")
        columns = columns or self._cut(block.text, line)
        numbers = np.arange(line, line + len(columns[0]))
        if b'"' in block.text:
            self._refuse_swallowed(columns, numbers)
        if self.dialect.ends_empty:
            self._refuse_unnamed(columns[-1], numbers)
        no_row = partial(self._blank_lines, block.text) if self.width > 1 else None
        checksum = xxh3_64_intdigest(block.text)
        return RawBatch(columns, numbers, block.progress, no_row, checksum=checksum)

    def _first_lines(self, text: bytes) -> Iterator[bytes]:
        """Yield the line on which each row begins."""
        inside = False
        for line in text.splitlines(keepends=True):
            if not inside:
                yield line
            inside = ends_in_quotes(line, self.separator, inside)

    def _blank_lines(self, text: bytes) -> Array:
        """Arrow reads a blank line as a row of empty cells, so only the text tells them apart."""
        lines = (line.decode() for line in self._first_lines(text))
        return np.array([line.isspace() and self.separator not in line for line in lines])

    def _cut(self, text: bytes, line: int) -> list[Any]:
        """Return columns with a cell for every row, from `line` on. A ragged row's are empty."""
        ragged: list[Any] = []
        above = line - 2  # Arrow counts from 1, and the block is given a first line to skip.

        def on_ragged(row: Any) -> str:
            ragged.append(row)
            return "error" if self._fault(row, above + row.number) else "skip"

        try:
            table = self._parse(text, on_ragged)
        except pa.ArrowInvalid as error:
            if ragged and (fault := self._fault(ragged[-1], above + ragged[-1].number)):
                raise fault from None
            if "UTF8" in str(error):
                rows = re.findall(r"Row #(\d+)", str(error))
                place = "".join(f", on line {above + int(row)}" for row in rows)
                raise not_decoded(self.path, self.dialect.encoding, place) from None
            raise ValueError(f"{self.path} cannot be read as a table: {error}") from None
        if not ragged:
            return _columns(table)
        n, places = table.num_rows, np.array([row.number - 2 for row in ragged])
        order = np.insert(np.arange(n, dtype=np.int64), places - np.arange(len(places)), n)
        empty = pa.nulls(1, pa.string())
        return [
            pa.concat_arrays([*column.chunks, empty]).take(integers(order))
            for column in table.columns
        ]

    def _parse(
        self, text: bytes, on_ragged: Any, numeric: Any = (), missing: tuple[str, ...] = ("",)
    ) -> Any:
        names, has_quotes = list(map(str, range(self.width))), b'"' in text
        size = len(text) + 3 if on_ragged or has_quotes else max(_CACHED_BYTES, 2**10 * self.width)
        types = dict.fromkeys(names, pa.string()) | {names[j]: pa.float64() for j in numeric}
        return arrow_csv.read_csv(
            pa.BufferReader(_for_arrow(text)),
            # On one thread, Arrow knows the number of each row.
            arrow_csv.ReadOptions(
                use_threads=False, block_size=size, skip_rows=1, column_names=names
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            arrow_csv.ConvertOptions(
                column_types=types, null_values=list(missing), strings_can_be_null=True
            ),
        )

    def _fault(self, row: Any, number: int) -> ValueError | None:
        """Return what is wrong with a ragged row, unless it is empty or is to be skipped."""
        later = row.text.splitlines()[1:]
        if later and all(line.count(self.separator) >= self.width - 1 > 0 for line in later):
            return stray_quote(f"Line {number} of {self.path}")
        if number in self.options.skip_rows or not row.text.strip(SEPARATORS + ' "'):
            return None
        spaced = self.dialect.separator == ALIGNED
        hint = f" If two spaces mean an empty cell, pass {option('separator', ' ')}."
        if row.actual_columns > self.width:
            hint = " A cell that holds a space needs quotes."
        return ValueError(
            f"Line {number} of {self.path} is ragged: it has {row.actual_columns} cells where the "
            f"header has {self.width} ({row.text[:60]!r}). Mend it, or leave it out with "
            f"{option('skip_rows', number)}.{hint * spaced}"
        )

    def _refuse_unnamed(self, column: Any, numbers: Array) -> None:
        if column.null_count < len(column):
            for number, cell in zip(numbers, column.to_pylist(), strict=True):
                if str(cell or "").strip() and number not in self.options.skip_rows:
                    raise ValueError(
                        f"Line {number} of {self.path} has one more cell than the header. If the "
                        "rows begin with their names, add a separator at the start of the header."
                    )

    def _refuse_swallowed(self, columns: list[Any], numbers: Array) -> None:
        """A stray quote joins the following rows into one cell, which parses without error."""
        figures: list[bool] = []
        for place, column in enumerate(columns):
            is_text = column.type == pa.string()
            if not is_text or not (holds_byte(column, "\n") or holds_byte(column, "\r")):
                continue
            figures = figures or list(map(_holds_figures, columns))
            for number, cell in zip(numbers, column.to_pylist(), strict=True):
                if cell and joins_rows(cell, place, self.separator, figures):
                    raise stray_quote(f"Line {number} of {self.path}")


class _Recoded(io.RawIOBase):
    """Text as UTF-8."""

    def __init__(self, content: BinaryIO, encoding: str) -> None:
        self._text, self._rest = io.TextIOWrapper(content, encoding, newline=""), b""

    def close(self) -> None:
        self._text.close()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._rest or self._text.read(len(buffer)).encode()
        data, self._rest = data[: len(buffer)], data[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


def _columns(table: Any) -> list[Any]:
    return [column.chunk(0) for column in table.combine_chunks().columns]


def _for_arrow(text: bytes) -> Any:
    # In Arrow's own memory, the block is freed without the GIL. The first line keeps a cell's
    # leading U+FEFF from being taken for a byte order mark.
    block = pa.allocate_buffer(2 + len(text))
    with pa.FixedSizeBufferWriter(block) as writer:
        writer.write(b"-\n")
        writer.write(text)
    return block


def _block_size(width: int) -> int:
    """Long blocks spread the cost of each column's calls, and short ones bound the design."""
    return min(max(2**17 * min(width, 64), 2**12 * width), 2**26)


def _holds_figures(column: Any) -> bool:
    cells = pc.drop_null(column)[:20].to_pylist()
    return 2 * sum(is_figure(str(cell)) for cell in cells) > len(cells)
