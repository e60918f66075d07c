"""The first pass: how each column's cells can be read."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ridgekit.backend.arrays import Array
from ridgekit.tables import readings
from ridgekit.tables.arrow import floats, matching
from ridgekit.tables.cells import Cells, Numbers, Text
from ridgekit.tables.dates import COMPACT
from ridgekit.tables.markers import Extremes, punctuation
from ridgekit.tables.table import Batch

_NONE = np.zeros(2)


class Cell(NamedTuple):
    text: str
    place: str
    number: int

    def __str__(self) -> str:
        return f"{self.text[:40]!r} at {self.place}"


@dataclass(slots=True)
class Profile:
    """What is known of one column.

    Attributes:
        readable: The cells that can be read as each kind, in one way or another.
        misfits: For each kind, and each reading, the first cell that it cannot read.
        ambiguous: For each kind, the first cell whose readings differ.
        totals, last: For each reading of numbers, the sum and sum of squares; the last value.
        extremes: For each reading of numbers.
        punctuation: How many cells hold only a dot, a dash or the like.
        signs: The first cell with each currency or percent sign, and with none.
        doubts: The first date that is in each of the `Dates.doubts`.
    """

    filled: int = 0
    is_category: bool = False
    readable: Counter[str] = field(default_factory=Counter)
    misfits: dict[str, Cell] = field(default_factory=dict)
    ambiguous: dict[str, Cell] = field(default_factory=dict)
    totals: dict[str, Array] = field(default_factory=dict)
    last: dict[str, float] = field(default_factory=dict)
    extremes: dict[str, Extremes] = field(default_factory=dict)
    punctuation: int = 0
    signs: dict[str, Cell] = field(default_factory=dict)
    doubts: dict[str, Cell] = field(default_factory=dict)

    def merge(self, later: Profile) -> Profile:
        return Profile(
            self.filled + later.filled,
            self.is_category or later.is_category,
            self.readable + later.readable,
            later.misfits | self.misfits,
            later.ambiguous | self.ambiguous,
            {
                point: self.totals.get(point, _NONE) + later.totals.get(point, _NONE)
                for point in ".,"
            },
            later.last or self.last,
            later.extremes
            | {
                point: mine.merge(later.extremes[point]) if point in later.extremes else mine
                for point, mine in self.extremes.items()
            },
            self.punctuation + later.punctuation,
            later.signs | self.signs,
            later.doubts | self.doubts,
        )


@dataclass(frozen=True, slots=True)
class Survey:
    profiles: dict[str, Profile]
    rows: int
    left_out: Counter[str]
    last_row: Cell | None

    @classmethod
    def of(cls, batch: Batch, labels: frozenset[str]) -> Survey:
        """Profile a batch. Columns in `labels` are known to be categories."""
        profiles = {
            name: Profile(int(cells.filled.sum()), True)
            if name in labels
            else _profile(batch, cells)
            for name, cells in batch.cells.items()
        }
        last = Cell("", batch.place(-1), int(batch.numbers[-1])) if len(batch) else None
        return cls(profiles, len(batch), batch.left_out, last)

    def merge(self, later: Survey) -> Survey:
        profiles = {name: mine.merge(later.profiles[name]) for name, mine in self.profiles.items()}
        left_out = self.left_out + later.left_out
        return Survey(profiles, self.rows + later.rows, left_out, later.last_row or self.last_row)


def cell_at(batch: Batch, cells: Cells, row: int) -> Cell:
    if isinstance(cells, Numbers):
        text = f"{cells.values[row]:.15g}"
    else:
        text = cells.words[int(cells.codes[row])].as_py() if cells.codes[row] >= 0 else ""
    return Cell(text, batch.place(row), int(batch.numbers[row]))


def _profile(batch: Batch, cells: Cells) -> Profile:
    if isinstance(cells, Numbers) and (profile := _of_fractions(batch, cells)):
        return profile
    filled = cells.filled
    profile = Profile(int(np.count_nonzero(filled)), getattr(cells, "is_category", False))

    def note(found: dict[str, Cell], name: str, rows: Array) -> None:
        if rows.any():
            found[name] = cell_at(batch, cells, int(rows.argmax()))

    for kind, names in readings.KINDS.items() if len(batch) else ():
        if isinstance(cells, Numbers) and not _may_be(kind, cells, profile):
            note(profile.misfits, kind, filled)
            continue
        values = [readings.read(cells, name) for name in names]
        unread = [np.isnan(some) & filled for some in values]
        for name, rows in zip(names, unread, strict=True):
            note(profile.misfits, name, rows)
        stray = unread[0] & unread[-1]
        note(profile.misfits, kind, stray)
        profile.readable[kind] = profile.filled - int(np.count_nonzero(stray))
        if not isinstance(cells, Numbers):
            note(profile.ambiguous, kind, (values[0] < values[-1]) | (values[0] > values[-1]))
        if kind == "number":
            for name, some in zip(names, values, strict=True):
                profile.last[name], profile.totals[name] = some[-1], _totals(some)
                profile.extremes[name] = Extremes.of(some, partial(cell_at, batch, cells))
            # Zero is the same in every unit.
            is_plain = ~stray & filled & (np.fmax(values[0], values[1]) != 0)
            for sign, rows in _signs(cells):
                note(profile.signs, sign, rows & ~stray)
                is_plain &= ~rows
            note(profile.signs, "", is_plain)
    if isinstance(cells, Text) and len(batch):
        profile.punctuation = int(np.count_nonzero(punctuation(cells)))
        for doubt, words in readings.dates(cells).doubts.items():
            note(profile.doubts, doubt, cells.spread(words, False))
    return profile


def _may_be(kind: str, cells: Numbers, profile: Profile) -> bool:
    if kind == "date" and cells.kind == "number":
        ends = profile.extremes["."].whole
        return bool(ends) and ends[0] <= COMPACT[1] and ends[1] >= COMPACT[0]
    return kind in (cells.kind, "boolean")


def _signs(cells: Cells) -> Iterator[tuple[str, Array]]:
    """Yield each currency or percent sign among the words, and the cells that have it."""
    if isinstance(cells, Text) and matching(cells.words, readings.SIGN)[0].size:
        for sign in readings.SIGN[1:-1]:
            yield sign, cells.spread(floats(pc.match_substring(cells.words, sign)) == 1, False)


def _of_fractions(batch: Batch, cells: Numbers) -> Profile | None:
    """Profile the usual column, whose first cell already rules out all readings but one."""
    values = cells.values
    if cells.kind != "number" or cells.is_typed or not len(values):
        return None
    if not 0 < abs(math.modf(values[0])[0]) < 1:
        return None
    filled, first = int(np.count_nonzero(cells.filled)), cell_at(batch, cells, 0)
    misfits = dict.fromkeys((",", "date", "boolean"), first)
    totals, last = {".": _totals(values)}, {".": values[-1]}
    extremes = {".": Extremes.of(values, partial(cell_at, batch, cells))}
    readable = Counter(number=filled)
    return Profile(filled, False, readable, misfits, {}, totals, last, extremes, 0, {"": first})


@np.errstate(all="ignore")
def _totals(values: Array) -> Array:
    if np.isnan(total := values.sum()):
        total = (values := values[~np.isnan(values)]).sum()
    return np.array([total, np.einsum("i,i", values, values)])
