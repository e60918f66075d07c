"""The blocks of the design that a formula derives from the predictors."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.tables.encoding import UNSEEN, Block, Values, Writer
from ridgekit.terms.spline import Spline


class Function(NamedTuple):
    """One that a formula may name, and the values that it takes, as a test and in words."""

    apply: Any
    invert: Any
    least: float
    domain: str


def _square(values: Array) -> Array:
    return np.maximum(values, 0) ** 2


FUNCTIONS = {
    "log": Function(np.log, np.exp, math.ulp(0), "positive values"),
    "log1p": Function(np.log1p, np.expm1, math.nextafter(-1, 0), "values above -1"),
    "sqrt": Function(np.sqrt, _square, 0.0, "values that are not negative"),
}


class Factor(NamedTuple):
    """A predictor or a target, and the functions that are applied to it in turn."""

    column: str
    functions: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        opened = "".join(f"{function}(" for function in reversed(self.functions))
        return opened + self.column + ")" * len(self.functions)

    def of(self, values: Values) -> Array:
        result = given = values.columns[self.column]
        for function in map(FUNCTIONS.__getitem__, self.functions):
            if (outside := result < function.least).any():
                row = int(outside.argmax())
                raise ValueError(
                    f"The term {self.name!r} needs {function.domain}, but column {self.column!r} "
                    f"has {given[row]:g} at {values.batch.place(row)}."
                )
            result = function.apply(result)
        return result

    @np.errstate(over="ignore")
    def invert(self, values: Array) -> Array:
        """Return transformed values in the column's own units."""
        for function in reversed(self.functions):
            values = FUNCTIONS[function].invert(values)
        return values


@dataclass(frozen=True)
class Product(Block):
    """A transformed number, or several multiplied together."""

    name: str
    numbers: tuple[Factor, ...]
    has_missing: bool = False
    mean: float = 0.0
    kind: str = "number"

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(factor.column for factor in self.numbers))

    def values(self, values: Values) -> Array:
        first, *others = [factor.of(values) for factor in self.numbers] or [1.0]
        return math.prod(others, start=first)

    def write(self, values: Values, writer: Writer, start: int) -> Array | None:
        writer.put_number(start, self.values(values), self.mean, self.has_missing)
        return None


@dataclass(frozen=True)
class Crossing(Product):
    """An indicator for each combination of levels that was seen, times any numbers.

    Attributes:
        shape: How many levels each of the `categories` has.
        cells: The combinations' places in an array of that shape, ascending.
        levels: Their columns' names.
    """

    categories: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    cells: tuple[int, ...] = ()
    levels: tuple[str, ...] = ()
    scale: float = 1.0

    @property
    def variables(self) -> tuple[str, ...]:
        return super().variables + self.categories

    def names(self) -> list[str]:
        return list(self.levels)

    def codes(self, values: Values) -> Array:
        positions = np.array([values.columns[name] for name in self.categories])
        codes = np.ravel_multi_index(tuple(positions), self.shape, "clip")
        return np.where((positions == UNSEEN).any(axis=0), UNSEEN, codes)

    def write(self, values: Values, writer: Writer, start: int) -> Array | None:
        cells, codes = np.array(self.cells), self.codes(values)
        places = np.minimum(np.searchsorted(cells, codes), len(cells) - 1)
        numbers = np.nan_to_num(self.values(values), nan=self.mean)
        return writer.put_levels(start, np.where(cells[places] == codes, places, UNSEEN), numbers)


@dataclass(frozen=True)
class Curve(Product):
    """What a curve adds to its number's straight line. The fields are a `Spline`'s."""

    kind: str = "curve"
    knots: tuple[float, ...] = ()
    table: tuple[tuple[float, ...], ...] = ()

    @cached_property
    def spline(self) -> Spline:
        return Spline(np.array(self.knots), np.array(self.table))

    @property
    def width(self) -> int:
        return len(self.knots) - 2

    def names(self) -> list[str]:
        return [f"{self.name}[{number}]" for number in range(1, self.width + 1)]

    def write(self, values: Values, writer: Writer, start: int) -> Array | None:
        self.spline(self.values(values), writer.room(start, self.width))
        return None
