"""A table that can be passed over several times, in batches of parsed columns."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from ridgekit.backend.arrays import Array
from ridgekit.backend.progress import report_progress
from ridgekit.backend.threads import read_ahead
from ridgekit.tables import markers, readings
from ridgekit.tables.cells import MISSING, Cells, Numbers, Text, parse
from ridgekit.tables.dates import Calendar
from ridgekit.tables.options import ReadOptions
from ridgekit.tables.sheet import Needs, RawBatch, Sheet, unchanged

# Parsed batches are kept for the next pass while they take less than this.
KEPT_BYTES = 420 * 2**20


@dataclass(frozen=True, eq=False)
class Batch:
    """The rows in use from one stretch of a table.

    Attributes:
        start: How many rows in use come before these.
        numbers: Each row's number in its sheet.
        used: For each row of the stretch, whether it is in use.
        left_out: How many rows were not used, by reason.
        carried: Columns exactly as stored.
    """

    cells: dict[str, Cells]
    start: int
    numbers: Array
    template: str
    used: Array
    left_out: Counter[str]
    carried: dict[str, Any]

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, row: int) -> str:
        return self.template.format(self.numbers[row])

    def take(self, chosen: Array) -> Batch:
        """Copy a few rows, and nothing of the others."""
        cells = {name: column.take(chosen) for name, column in self.cells.items()}
        cells |= {name: c.compacted() for name, c in cells.items() if isinstance(c, Text)}
        numbers = self.numbers[chosen]
        return replace(self, cells=cells, numbers=numbers, used=np.ones(len(numbers), dtype=bool))

    def repeated(self, counts: Array) -> Batch:
        """Keep each row as often as `counts` says, which has an entry for all the table's rows."""
        rows = np.repeat(np.arange(len(self)), counts[self.start : self.start + len(self)])
        cells = {name: column.take(rows) for name, column in self.cells.items()}
        start, used = int(counts[: self.start].sum()), np.ones(len(rows), dtype=bool)
        return replace(self, cells=cells, start=start, numbers=self.numbers[rows], used=used)


@dataclass(frozen=True)
class Selection:
    """Which columns to parse, and which rows to use.

    Attributes:
        as_text: Columns whose cells are labels, even if they look like numbers.
        targets: A row that lacks all of these is left out. With none, the rows are to be
            predicted, and one of empty cells is in use.
        weights: A row in which this is zero is left out.
    """

    names: tuple[str, ...]
    options: ReadOptions
    as_text: frozenset[str] = frozenset()
    targets: tuple[str, ...] = ()
    weights: str | None = None
    carried: tuple[str, ...] = ()

    def batch(self, sheet: Sheet, raw: RawBatch, start: int) -> Batch:
        skipped = np.isin(raw.numbers, self.options.skip_rows)
        cells = {name: self._parse(sheet, raw, name) for name in self.names}
        blank, why = np.zeros(len(skipped), dtype=bool), "with no cell filled"
        if sheet.is_typed_in and self.targets:
            blank = self._blank(raw, cells) & ~skipped
        elif raw.blank_lines and (self._blank(raw, cells) & ~skipped).any():
            blank, why = raw.blank_lines() & ~skipped, "with no text or separator"
        reasons = {"skipped as asked": skipped}
        if self.targets:
            filled = np.any([cells[name].filled for name in self.targets], axis=0)
            reasons["with no target"] = ~filled
        if self.weights is not None:
            zero = [readings.read(cells[self.weights], point) == 0 for point in ".,"]
            reasons["with zero weight"] = zero[0] | zero[1]
        used, left_out = ~blank, Counter({why: int(blank.sum())})
        for reason, rows in reasons.items():
            left_out[reason], used = int(np.count_nonzero(rows & used)), used & ~rows
        carried = {name: raw.columns[sheet.header.place(name)] for name in self.carried}
        if not used.all():
            cells = {name: column.take(used) for name, column in cells.items()}
            carried = {name: column.filter(pa.array(used)) for name, column in carried.items()}
        return Batch(cells, start, raw.numbers[used], sheet.place, used[~blank], left_out, carried)

    def _parse(self, sheet: Sheet, raw: RawBatch, name: str) -> Cells:
        options, place, as_text = self.options, sheet.header.place(name), name in self.as_text
        typed = raw.typed[place] if raw.typed and not as_text else None
        has_typed = typed is not None and not np.isnan(typed).all()
        cells = parse(raw.columns[place], name, options.missing, as_text=as_text or has_typed)
        if typed is not None and has_typed:
            cells = _with_typed(cells, np.where(cells.filled, typed, np.nan))
        if isinstance(cells, Text):
            calendar = Calendar(options.first_year, options.timezone, options.dates == "ymd")
            cells = replace(cells, calendar=calendar)
            if options.is_numeric(name):
                cells = cells.without(markers.punctuation(cells))
        return markers.without_marked(cells, options.missing, options.decimal)

    def read(self, sheet: Sheet) -> Iterator[RawBatch]:
        places = frozenset(map(sheet.header.place, (*self.as_text, *self.carried)))
        # A column that is carried keeps its own words for a gap.
        return sheet.read(Needs(places, ("",) if self.carried else MISSING + self.options.missing))

    @staticmethod
    def _blank(raw: RawBatch, cells: dict[str, Cells]) -> Array:
        """Find the rows that hold nothing but separators and spaces."""
        blank = np.ones(len(raw.numbers), dtype=bool)
        for column in cells.values():
            if not (blank := blank & ~column.filled).any():
                return blank
        for row in np.flatnonzero(blank):
            blank[row] = not any(
                str(column[row]).strip() for column in raw.columns if column[row].is_valid
            )
        return blank


def _with_typed(text: Any, typed: Array) -> Cells:
    is_all = np.array_equal(text.filled, ~np.isnan(typed))
    return Numbers(typed, is_typed=True) if is_all else replace(text, typed=typed)


@dataclass(eq=False)
class Table:
    """Sheets read one after another."""

    sheets: list[Sheet]
    selection: Selection
    is_in_files: bool = field(default=False, kw_only=True)
    _kept: list[Batch] | None = field(default=None, init=False)
    _checksum: int | None = field(default=None, init=False)

    is_remote = False

    @property
    def has_semicolons(self) -> bool:
        return any(sheet.separator == ";" for sheet in self.sheets)

    @property
    def text_bytes(self) -> int:
        """The size of the files, if all are text and are read here. Else 0."""
        sizes = [sheet.stamp.size for sheet in self.sheets if sheet.stamp and sheet.separator]
        return sum(sizes) if len(sizes) == len(self.sheets) and not self.is_remote else 0

    def __iter__(self) -> Generator[Batch]:
        if self._kept is not None:
            yield from self._kept
            return
        kept: list[Batch] | None = []
        size = 0
        # A file's cells are parsed on a thread of their own.
        ahead: Any = read_ahead if self.is_in_files else nullcontext
        with (
            unchanged(self.sheets),
            report_progress("Reading") as advance,
            closing(self._raw()) as raws,
            ahead(self._parsed(raws)) as batches,
        ):
            for batch, progress in batches:
                size += sum(column.nbytes for column in batch.cells.values())
                size += sum(column.nbytes for column in batch.carried.values())
                # Stop as soon as it is plain that the whole will be too large.
                if kept is None or size > KEPT_BYTES * min(1.2 * progress + 0.01, 1):
                    kept = None
                else:
                    kept.append(batch)
                advance(progress)
                yield batch
        self._kept = kept

    def _raw(self) -> Generator[tuple[int, RawBatch]]:
        checksum = 0
        for index, sheet in enumerate(self.sheets):
            for raw in self.selection.read(sheet):
                checksum = hash((checksum, raw.checksum)) if raw.checksum else checksum
                yield index, raw
        if self._checksum not in (None, checksum):
            raise ValueError("The data has changed since it was first read. Read it again.")
        self._checksum = checksum

    def _parsed(self, raws: Iterator[tuple[int, RawBatch]]) -> Iterator[tuple[Batch, float]]:
        start = 0
        for index, raw in raws:
            batch = self.selection.batch(self.sheets[index], raw, start)
            start += len(batch)
            yield batch, (index + raw.progress) / len(self.sheets)

    def map_reduce[T](self, summarise: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        """Summarise each batch, and merge the summaries in order."""
        # If a summary fails, closing stops the threads that read ahead.
        with closing(self.__iter__()) as batches:
            if (first := next(batches, None)) is None:
                raise ValueError(f"{self.sheets[0].header.where} has no rows.")
            return reduce(merge, map(summarise, batches), summarise(first))

    def read_as_text(self, names: list[str]) -> None:
        self.selection = replace(self.selection, as_text=self.selection.as_text.union(names))
        if any(
            isinstance(batch.cells[name], Numbers) for batch in self._kept or () for name in names
        ):
            self._kept = None


class Subset(Table):
    """A table's rows, each as often as `counts` says."""

    def __init__(self, whole: Table, counts: Array) -> None:
        super().__init__(whole.sheets, whole.selection)
        self.whole, self.counts, self.is_remote = whole, counts, whole.is_remote

    def __iter__(self) -> Generator[Batch]:
        return (batch.repeated(self.counts) for batch in self.whole)

    def map_reduce[T](self, summarise: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        counts = self.counts
        return self.whole.map_reduce(lambda batch: summarise(batch.repeated(counts)), merge)
