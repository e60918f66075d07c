"""Values that stand for a gap: those that the user names, and codes such as -999."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.tables import readings
from ridgekit.tables.arrow import matching, strings
from ridgekit.tables.cells import Cells, Numbers, Text

# What statistical programs and people put in an empty cell of numbers.
PUNCTUATION = r"^([.?*–—-]+|[$€£¥₹] *-|- *[$€£¥₹])$"
_CODE = re.compile(r"-?([1-9])\1{2,}(\.\1+)?|-([1-9])\3\.\3+")
# A far code is this many times the others' range away from them, and this share of the larger.
_RANGES, _SHARE = 2.0, 0.4
_NO_SPAN = (np.inf, -np.inf)


def without_marked(cells: Cells, missing: tuple[str, ...], decimal: str | None) -> Cells:
    """Make gaps of the cells that have the value of a `missing` number, however it is written."""
    if not missing or (isinstance(cells, Numbers) and cells.kind != "number"):
        return cells
    markers = Text(np.arange(len(missing)), strings(missing))
    if isinstance(cells, Numbers):
        is_marked = np.isin(cells.values, _values(markers, decimal or ".", cells.precision))
        return replace(cells, values=np.where(is_marked, np.nan, cells.values))
    values = {point: readings.read(cells, point) for point in decimal or ".,"}
    unread = {point: np.count_nonzero(np.isnan(some)) for point, some in values.items()}
    marks = [
        np.isin(values[point], _values(markers, point, np.float64))
        for point in values
        if unread[point] == min(unread.values())
    ]
    return cells.without(np.any(marks, axis=0))


@np.errstate(over="ignore")
def _values(markers: Text, point: str, precision: Any) -> Array:
    values = readings.read(markers, point)
    for other in ".,":
        values = np.where(np.isnan(values), readings.read(markers, other), values)
    return values.astype(precision)


def punctuation(text: Text) -> Array:
    """Mark the cells that hold only a dot, a dash or the like."""
    is_bare = np.zeros(len(text.words), dtype=bool)
    is_bare[matching(text.words, PUNCTUATION)[0]] = True
    return text.spread(is_bare, False)


@dataclass(frozen=True, slots=True)
class Extremes:
    """A column's codes that lie outside its other values, and the range of those.

    Attributes:
        codes: Each one's count, and where it first is.
    """

    span: tuple[float, float] = _NO_SPAN
    codes: dict[float, tuple[int, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Array, cell_at: Any) -> Extremes:
        codes: dict[float, tuple[int, Any]] = {}
        while True:
            low = float(np.fmin.reduce(values, initial=np.inf))
            high = float(np.fmax.reduce(values, initial=-np.inf))
            if not (found := [end for end in {low, high} if _is_code(end)]):
                return cls((low, high), codes)
            for code in found:
                is_code = values == code
                codes[code] = int(is_code.sum()), cell_at(int(is_code.argmax()))
                values = np.where(is_code, np.nan, values)

    def merge(self, later: Extremes) -> Extremes:
        span = min(self.span[0], later.span[0]), max(self.span[1], later.span[1])
        codes = later.codes | self.codes
        for code in later.codes.keys() & self.codes.keys():
            codes[code] = codes[code][0] + later.codes[code][0], codes[code][1]
        return Extremes(span, codes)

    @property
    def whole(self) -> tuple[float, ...]:
        """The least and greatest of all the values, if they are finite."""
        ends = min(self.span[0], *self.codes, np.inf), max(self.span[1], *self.codes, -np.inf)
        return ends if np.isfinite(ends).all() else ()

    def far_code(self) -> tuple[int, Any] | None:
        """Return the count and the first cell of a code that recurs far from the other values."""
        low, high = self.span
        if low > high:
            return None
        for code in sorted(self.codes, key=lambda code: max(low - code, code - high)):
            nearest = min(max(code, low), high)
            least = max(_RANGES * (high - low), _SHARE * max(abs(code), abs(nearest)))
            if not (abs(code - nearest) > least or code < 0 <= low):
                low, high = min(low, code), max(high, code)
            elif self.codes[code][0] > 1:
                return self.codes[code]
        return None


def _is_code(value: float) -> bool:
    # Seven digits, since a float32 holds no more.
    return bool(_CODE.fullmatch(f"{value:.15g}" if value % 1 == 0 else f"{value:.7g}"))
