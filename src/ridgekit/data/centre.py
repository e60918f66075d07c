"""Where the columns are centred, and products with rows as if they were."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array, column_dots, host, like, take, zeros
from ridgekit.backend.threads import dot
from ridgekit.data.constant import extent_of, levelled
from ridgekit.data.rows import Block, Rows

# More rows give an origin nearer the mean, and take longer to read.
_SAMPLE_ROWS = 64
# Up to this many elements, the means themselves cost less than a pilot sample.
_EXACT_MEANS = 2**12


class CentredProduct(NamedTuple):
    """Multiplies a block's rows, which are less the origin, as if they were less the mean."""

    coef: Array
    offset: Array

    def __call__(self, X: Array, root: Array) -> Array:
        """Return √w(X - x̄) coef. X has been multiplied by `root`, which is √w."""
        product = dot(X, self.coef)
        product -= root * self.offset
        return product


@dataclass(frozen=True, slots=True)
class Centre:
    """Weighted means, each held as origin + offset so that a large mean costs no digits.

    Without an intercept all four are zero. `weight` is Σw.
    """

    x_origin: Array
    x_offset: Array
    y_origin: Array
    y_offset: Array
    weight: float

    def targets(self, some: Any) -> Centre:
        return replace(self, y_origin=take(self.y_origin, some), y_offset=take(self.y_offset, some))

    def gap_to(self, other: Centre) -> tuple[Array, Array]:
        """Return the other means of X and of Y, less these."""
        return (
            (other.x_origin - self.x_origin) + (other.x_offset - self.x_offset),
            (other.y_origin - self.y_origin) + (other.y_offset - self.y_offset),
        )

    def times(self, coef: Array) -> CentredProduct:
        return CentredProduct(coef, self.x_offset @ coef)

    def fitted(self, rows: Rows, span: range, coef: Array, size: int = 0) -> Iterator[Block]:
        """Yield blocks of √w(X - x̄) coef and of √w(Y - ȳ)."""
        origin, product = self.x_origin, self.times(coef)
        if rows.is_computed:
            # One product with the features then does the work of two.
            product = CentredProduct(rows.X.basis @ coef, origin @ coef + product.offset)
            rows, origin = replace(rows, X=replace(rows.X, basis=None)), np.zeros(rows.X.width)
        for block in rows.blocks(span, origin, self.y_origin, size=size):
            yield Block(block.rows, product(block.X, block.root), self.y_of(block), block.root)

    def transpose_times(self, X: Array, root: Array, vectors: Array) -> Array:
        """Return (X - x̄)'√w vectors, (p, j), for rows as in `CentredProduct`."""
        sums = np.einsum("ij->j", vectors if isinstance(root, float) else vectors * root)
        return dot(X.T, vectors) - self.x_offset[:, None] * sums

    def y_of(self, block: Block) -> Array:
        """Return √w(Y - ȳ)."""
        return block.Y - block.root * self.y_offset

    def centred_x(self, X: Array) -> Array:
        """Return a float64 copy of dense rows on the host, less the mean."""
        centred = np.subtract(X, self.x_origin, dtype=np.float64)
        centred -= self.x_offset
        return centred

    def centred_y(self, Y: Array) -> Array:
        return np.subtract(Y, self.y_origin, dtype=np.float64) - self.y_offset

    def intercept(self, coef: Array) -> Array:
        """Return ȳ - x̄'β for coefficients of shape (..., p, k)."""
        return (self.y_origin - self.x_origin @ coef) + (self.y_offset - self.x_offset @ coef)


class Pilot(NamedTuple):
    """The means of X and Y in a few rows, zero with no intercept, and X's variances about them."""

    x: Array
    y: Array
    variances: Array

    @classmethod
    def of(cls, rows: Rows) -> Pilot:
        size = min(max(rows.n // 16, _SAMPLE_ROWS // 4) if rows.is_wide else rows.n, _SAMPLE_ROWS)
        some = slice(None, None, max(rows.n // size, 1))
        columns: Any = slice(None)
        if rows.is_sparse:
            # Only a column that is mostly filled can have a large mean.
            X = rows.stored(some)
            columns = 2 * np.bincount(X.indices, minlength=rows.p) > X.shape[0]
            X = X[:, columns].toarray()
        else:
            X = host(rows.x(some))
        x, variances = np.zeros(rows.p), np.zeros(rows.p)
        x[columns], X, step = _means(X, rows.fit_intercept)
        variances[columns] = column_dots(X, X) / len(X) - step * step
        return cls(x, _means(host(rows.y(some)), rows.fit_intercept)[0], variances)


def with_pilot(rows: Rows) -> tuple[Rows, Pilot]:
    """Return the rows, with no rounding left in their constant columns, and their pilot sample."""
    pilot = Pilot.of(rows)
    level = levelled(rows, extent_of(rows, pilot.x, pilot.variances))
    return level, pilot if level is rows else Pilot.of(level)


def _means(A: Array, centred: bool) -> tuple[Array, Array, Array]:
    """Return the means, and A and its means less the first row, where a constant is exactly 0."""
    first = A[0] if centred else 0.0
    A = np.subtract(A, first, dtype=np.float64)
    step = np.full(len(A), centred / len(A)).dot(A)
    return first + step, A, step


def origins(rows: Rows, pilot: Pilot | None = None) -> tuple[Array, Array]:
    """Choose points near the means of X and Y, to subtract before multiplying.

    X's origin is zero, which saves a copy, when the means are small beside the spreads.
    """
    if not rows.fit_intercept:
        return zeros(rows.p, rows.X), zeros(rows.k, rows.X)
    if pilot is None and rows.n * rows.p <= _EXACT_MEANS and not rows.is_sparse:
        x, y = (_means(host(A), True)[0] for A in (rows.x(), rows.y()))
        return like(x, rows.X), like(y, rows.X)
    x, y, variances = pilot or Pilot.of(rows)
    if rows.is_sparse or rows.n * rows.p > 2**15:
        harmless = x * x <= 4 * variances
        # The means of all columns add up in XX', so wide data tolerates less.
        together = not rows.is_wide or 4 * (x * x).sum() <= variances.sum()
        x = np.where(harmless, 0.0, x) if rows.is_sparse or (together and harmless.all()) else x
    return like(x, rows.X), like(y, rows.X)
