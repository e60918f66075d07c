"""The levels of each category, and the means that fill missing numbers."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.tables import kinds
from ridgekit.tables.cells import Text
from ridgekit.tables.encoding import numbers_of, weights_of
from ridgekit.tables.options import option
from ridgekit.tables.readings import unit_of
from ridgekit.tables.survey import Cell
from ridgekit.tables.table import Batch

MOST_LEVELS = 200_000
IDENTIFIER_SHARE = 0.9
_LEAST_VALUES_FOR_UNIT = 6


@dataclass(slots=True)
class Levels:
    """A category's labels, with their counts and where each first appears.

    Past `MOST_LEVELS`, counting stops and `overflow` is set.
    """

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[str, int]] = field(default_factory=dict)
    overflow: bool = False

    @classmethod
    def of(cls, batch: Batch, text: Text) -> Levels:
        levels, labels = cls(), text.labels()
        codes, rows, counts = np.unique(text.codes, return_index=True, return_counts=True)
        numbers = batch.numbers[rows].tolist()
        for code, number, count in zip(codes.tolist(), numbers, counts.tolist(), strict=True):
            if code >= 0:
                levels.counts[labels[code]] += count
                levels.first.setdefault(labels[code], (batch.template, number))
        return levels

    def merge(self, later: Levels) -> Levels:
        if len(self.counts) > MOST_LEVELS:
            return Levels(self.counts, self.first, True)
        return Levels(self.counts + later.counts, later.first | self.first, later.overflow)

    def cell(self, label: str) -> Cell:
        template, number = self.first[label]
        return Cell(label, template.format(number), number)

    def is_identifier(self, filled: int, rows: int) -> bool:
        return len(self.counts) > IDENTIFIER_SHARE * self.counts.total() and 2 * filled >= rows > 2

    def refuse_disguises(self, name: str) -> None:
        """Refuse numbers that carry a unit, and the label of a totals row."""
        for label, count in self.counts.items():
            if (match := kinds.TOTAL.fullmatch(label)) and (count == 1 or match[2]):
                remedy = f" If it is a level, pass {option('categorical', name)}."
                raise kinds.totals_row(self.cell(label), f"column {name!r} says {label!r}", remedy)
        cells, labels = Counter[str | None](), Counter[str | None]()
        for label, count in self.counts.items():
            cells[unit := unit_of(label)] += count
            labels[unit] += 1
        unit = max(filter(None, cells), key=cells.__getitem__, default=None)
        numeric = unit and cells[unit] + cells[""] >= kinds.NUMERIC_SHARE * cells.total()
        if numeric and labels[unit] + labels[""] >= _LEAST_VALUES_FOR_UNIT:
            example = next(label for label in self.counts if unit_of(label) == unit)
            raise ValueError(
                f"Column {name!r} holds numbers with the unit {unit!r}, such as "
                f"{self.cell(example)}. Remove the unit, or, if these are labels, pass "
                f"{option('categorical', name)}."
            )

    def spellings(self, name: str, case: str | None) -> list[str]:
        """Return the sorted levels. Merged labels take their commonest spelling."""
        if self.overflow or len(self.counts) > MOST_LEVELS:
            raise ValueError(
                f"Column {name!r} has more than the limit of {MOST_LEVELS:,} levels. Group them, "
                f"or leave it out with {option('ignore', name)}."
            )
        chosen: dict[str, str] = {}
        for label in sorted(self.counts, key=lambda label: (-self.counts[label], label)):
            other = chosen.setdefault(label if case == "keep" else label.casefold(), label)
            if other != label and case is None:
                raise ValueError(
                    f"Column {name!r} has labels that differ only in case: {self.cell(other)} and "
                    f"{self.cell(label)}. Pass {option('case', 'merge')} or --case 'keep'."
                )
        return sorted(chosen.values())


@dataclass(frozen=True, slots=True)
class Census:
    """The levels of some columns, and the weighted mean and total weight of others."""

    levels: dict[str, Levels]
    means: dict[str, tuple[float, float]]

    @classmethod
    def of(
        cls,
        batch: Batch,
        categories: list[str],
        gappy: list[str],
        readings: dict[str, str],
        weights: str | None,
    ) -> Census:
        texts = {name: batch.cells[name] for name in categories}
        levels = {
            name: Levels.of(batch, text) for name, text in texts.items() if isinstance(text, Text)
        }
        w = (
            np.ones(len(batch))
            if weights is None
            else weights_of(batch, weights, readings[weights])
        )
        means = {name: _mean(numbers_of(batch, name, readings[name]), w) for name in gappy}
        return cls(levels, means)

    def mean(self, name: str) -> float:
        return self.means.get(name, (0.0, 0.0))[0]

    def merge(self, later: Census) -> Census:
        levels = {
            name: mine.merge(later.levels.get(name, Levels())) for name, mine in self.levels.items()
        }
        means = {name: _pooled(mine, later.means[name]) for name, mine in self.means.items()}
        return Census(levels, means)


def _mean(values: Array, weights: Array) -> tuple[float, float]:
    """Equal values must give exactly that value, or filling their gaps would make them vary."""
    if np.isnan(values.sum()):
        values, weights = values[filled := ~np.isnan(values)], weights[filled]
    if not len(values):
        return 0.0, 0.0
    return float(values[0] + weights @ (values - values[0]) / (total := weights.sum())), float(
        total
    )


def _pooled(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    total = a[1] + b[1]
    return (a[0] + (b[0] - a[0]) * (b[1] / total), total) if total else a
