"""From parsed columns to a design matrix."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.model.penalty import Penalty
from ridgekit.numerics.tolerances import LARGEST
from ridgekit.tables import readings as ways
from ridgekit.tables.cells import Text, in_full
from ridgekit.tables.options import option
from ridgekit.tables.survey import cell_at
from ridgekit.tables.table import Batch

MISSING_LABEL = "(missing)"
UNSEEN = -1
_COMPOUND = ("category", "slope", "curve")
# Past this many columns, mostly indicators, the design is sparse.
_LEAST_SPARSE = 600


class Values(NamedTuple):
    """A batch's predictors: numbers with NaN for a gap, or the positions of their levels."""

    columns: dict[str, Array]
    batch: Any


class Writer:
    """Gathers a design's entries. A dense design is written to `out`, which must be zero."""

    def __init__(self, n: int, width: int, is_sparse: bool, out: Array | None) -> None:
        self.shape, self.entries = (n, width), list[tuple[Array, Array]]()
        self.out = np.zeros((n, width), order="F") if out is None and not is_sparse else out

    def put(self, places: Array, values: Array) -> None:
        """Give each row one value: in the same column, or each in its own."""
        if self.out is None:
            self.entries.append((places, values))
        else:
            self.out[np.arange(len(self.out)) if np.ndim(places) else slice(None), places] = values

    def put_number(self, start: int, values: Array, mean: float, marks_gaps: bool) -> None:
        gaps = np.isnan(values)
        self.put(start, np.where(gaps, mean, values) if gaps.any() else values)
        if marks_gaps:
            self.put(start + 1, gaps)

    def put_levels(self, start: int, positions: Array, values: Array = 1.0) -> Array | None:
        """Return what the rows of an unseen level would have had, if there are any."""
        is_new = positions == UNSEEN
        self.put(start + np.maximum(positions, 0), ~is_new * values)
        return is_new * values if is_new.any() else None

    def room(self, start: int, width: int) -> Array:
        """Return whole columns for the caller to fill."""
        if self.out is not None:
            return self.out[:, start : start + width]
        room = np.empty((self.shape[0], width), order="F")
        self.entries += zip(range(start, start + width), room.T, strict=True)
        return room

    def design(self) -> Array:
        if self.out is not None:
            return self.out
        from scipy import sparse

        indices, data = (
            np.column_stack([np.broadcast_to(part, self.shape[0]) for part in parts]).ravel()
            for parts in zip(*self.entries, strict=True)
        )
        pointers = np.arange(self.shape[0] + 1) * len(self.entries)
        return sparse.csr_array((data.astype(np.float64), indices, pointers), self.shape)


class Block(ABC):
    """Neighbouring columns of the design that are made together.

    Attributes:
        kind: A `Column`'s, or "slope" for a number times levels, or "curve".
        has_missing: Whether a last column marks missing cells.
        mean: What fills a missing number.
        scale: What the penalty divides the columns by, if they are not standardised one by one.
    """

    name: str
    kind: str
    has_missing: bool = False
    levels: tuple[str, ...] = ()
    mean: float = 0.0
    scale: float = 1.0

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "slope")

    @property
    def is_number(self) -> bool:
        return self.kind not in _COMPOUND

    @property
    def width(self) -> int:
        return (len(self.levels) if self.kind in _COMPOUND else 1) + self.has_missing

    @property
    def labels(self) -> tuple[str, ...]:
        """What tells its levels apart."""
        return self.levels + (MISSING_LABEL,) * self.has_missing

    @property
    def variables(self) -> tuple[str, ...]:
        """The predictors that it is made from."""
        return (self.name,)

    def names(self) -> list[str]:
        return [self.name, f"{self.name} {MISSING_LABEL}"][: self.width]

    @abstractmethod
    def write(self, values: Values, writer: Writer, start: int) -> Array | None:
        """Write the columns from `start` on, and return what `Writer.put_levels` does, if any."""


@dataclass(frozen=True)
class Column(Block):
    """One predictor of the table, and the columns of the design that it becomes as it stands.

    Attributes:
        kind: "number", "date", "boolean" or "category".
        reading: "dmy", "mdy" or ",", if the cells showed that order of dates or decimal mark.
        span: A number's least and greatest value, by which a code such as -999 is told.
    """

    name: str
    kind: str
    has_missing: bool = False
    levels: tuple[str, ...] = ()
    mean: float = 0.0
    reading: str | None = None
    span: tuple[float, ...] = ()

    def names(self) -> list[str]:
        if self.has_levels:
            return [f"{self.name}={label}" for label in self.labels]
        return super().names()

    def write(self, values: Values, writer: Writer, start: int) -> Array | None:
        if self.has_levels:
            return writer.put_levels(start, values.columns[self.name])
        writer.put_number(start, values.columns[self.name], self.mean, self.has_missing)
        return None

    @cached_property
    def _lookup(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = {level: index for index, level in enumerate(self.levels)}
        repeats = Counter(map(_loosely, self.levels))
        return exact, {key: i for level, i in exact.items() if repeats[key := _loosely(level)] == 1}

    def position(self, label: str) -> int:
        """Return a label's level. Case and leading zeros matter only where levels differ so."""
        exact, folded = self._lookup
        return exact[label] if label in exact else folded.get(_loosely(label), UNSEEN)

    def positions(self, text: Text) -> Array:
        known = list(map(self.position, text.labels()))
        missing = len(self.levels) if self.has_missing else UNSEEN
        return text.spread(np.array(known, dtype=np.intp), missing)


def _loosely(label: str) -> str:
    # A frame holds as 20 the code that its file spells 020.
    label = in_full(label)
    return label.lstrip("0") or "0" if label.isdecimal() else label.casefold()


class Encoded(NamedTuple):
    """A design matrix, and what the model has not met.

    Attributes:
        unseen: By the place of each block with new levels, what multiplies them in each row.
        surprises: Counts of cells, by column and new label. A new gap has the label None.
    """

    X: Array
    unseen: dict[int, Array]
    surprises: Counter[tuple[str, str | None]]


@dataclass(frozen=True)
class Encoder:
    """The predictors, and the blocks that a formula makes of them, if they are not themselves."""

    columns: tuple[Column, ...]
    derived: tuple[Block, ...] = ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.derived or self.columns

    @cached_property
    def starts(self) -> list[int]:
        """Where each block's columns begin, and lastly their total number."""
        return [0, *np.cumsum([block.width for block in self.blocks]).tolist()]

    @property
    def width(self) -> int:
        return self.starts[-1]

    @cached_property
    def is_plain(self) -> bool:
        """Whether encoding leaves complete numeric columns as they are."""
        return not (self.derived or any(c.has_levels or c.has_missing for c in self.columns))

    @cached_property
    def entries(self) -> int:
        """About how many entries of a row are not zero."""
        return sum(block.width if block.kind == "curve" else 1 for block in self.blocks)

    @property
    def is_sparse(self) -> bool:
        return self.width > max(_LEAST_SPARSE, 10 * self.entries)

    @cached_property
    def names(self) -> list[str]:
        """A distinct name for each column of the design."""
        return distinct(name for block in self.blocks for name in block.names())

    def spans(self) -> Iterator[tuple[Block, slice]]:
        return zip(self.blocks, map(slice, self.starts, self.starts[1:], strict=False), strict=True)

    @cached_property
    def compounds(self) -> list[tuple[Block, slice]]:
        """The blocks that are not numbers. A wide table has few, and is quicker to skip through."""
        return [self._span(i) for i, block in enumerate(self.blocks) if block.kind in _COMPOUND]

    def named(self, names: Collection[str]) -> list[tuple[Block, slice]]:
        return [
            self._span(i) for i, b in enumerate(self.blocks if names else ()) if b.name in names
        ]

    def _span(self, place: int) -> tuple[Block, slice]:
        return self.blocks[place], slice(*self.starts[place : place + 2])

    def by_column(self, of_block: Callable[[Block], Any]) -> Array:
        return np.repeat(list(map(of_block, self.blocks)), np.diff(self.starts))

    def penalty(self, unpenalized: list[str], standardize: bool) -> Penalty:
        """The 0/1 columns of levels and gaps are not standardised, and a number's gap is shrunk."""
        is_number, scale = np.zeros(self.width, dtype=bool), np.ones(self.width)
        is_number[self.starts[:-1]] = True
        for block, span in self.compounds:
            is_number[span.start], scale[span] = False, block.scale if standardize else 1.0
        return Penalty.of_columns(scale, is_number & standardize, self.is_free(unpenalized))

    def is_free(self, unpenalized: list[str]) -> Array:
        is_free = np.zeros(self.width, dtype=bool)
        for block, span in self.named(set(unpenalized)):
            is_free[span.start if block.is_number else span] = True
        return is_free

    def read(self, batch: Batch, readings: dict[str, str]) -> Values:
        columns = {}
        for column in self.columns:
            if isinstance(text := batch.cells[name := column.name], Text) and column.has_levels:
                columns[name] = column.positions(text)
            else:
                columns[name] = numbers_of(batch, name, readings[name])
        return Values(columns, batch)

    def encode(self, batch: Batch, readings: dict[str, str], out: Array | None = None) -> Encoded:
        """Encode a batch. A dense design is written to `out`, if given, which must be zero."""
        values, unseen = self.read(batch, readings), {}
        writer = Writer(len(batch), self.width, self.is_sparse, out)
        for place, (block, start) in enumerate(zip(self.blocks, self.starts, strict=False)):
            if (new := block.write(values, writer, start)) is not None:
                unseen[place] = new
        return Encoded(writer.design(), unseen, self._surprises(values))

    def _surprises(self, values: Values) -> Counter[tuple[str, str | None]]:
        found = Counter[tuple[str, str | None]]()
        for column in self.columns:
            own, text = values.columns[column.name], values.batch.cells[column.name]
            if isinstance(text, Text) and column.has_levels:
                if (codes := text.codes[own == UNSEEN]).size:
                    labels = [*text.labels(), MISSING_LABEL]
                    found.update((column.name, labels[code]) for code in codes)
            elif not column.has_missing and (gaps := np.count_nonzero(np.isnan(own))):
                found[column.name, None] = int(gaps)
        return found


def distinct(names: Iterable[str]) -> list[str]:
    """Add primes to any name that repeats an earlier one."""
    found: dict[str, None] = {}
    for name in names:
        while name in found:
            name += "'"
        found[name] = None
    return list(found)


def numbers_of(batch: Batch, name: str, reading: str) -> Array:
    """Return a column's values, with NaN for a missing one."""
    values = ways.read(batch.cells[name], reading)
    if (huge := np.abs(values) > LARGEST).any():
        cell = cell_at(batch, batch.cells[name], int(huge.argmax()))
        raise ValueError(
            f"Column {name!r} has {cell}, which is infinite or past the limit of {LARGEST:g}. "
            f"Mend it, or leave the row out with {option('skip_rows', cell.number)}."
        )
    return values


def weights_of(batch: Batch, name: str, reading: str) -> Array:
    weights = numbers_of(batch, name, reading)
    if not (weights > 0).all():
        row = int(np.argmin(weights > 0))
        problem = "a negative value" if weights[row] < 0 else "no value"
        raise ValueError(f"The weights, column {name!r}, have {problem} at {batch.place(row)}.")
    return weights


def groups_of(batch: Batch, name: str) -> Array:
    text = batch.cells[name]
    assert isinstance(text, Text)
    if not text.filled.all():
        place = batch.place(int(text.filled.argmin()))
        raise ValueError(f"The groups, column {name!r}, have no value at {place}.")
    return np.array(text.labels(), dtype=object)[text.codes]
