"""The data of one ridge problem, read in blocks and never written to."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ridgekit import validation
from ridgekit.arrays import Array
from ridgekit.linalg.penalty import Penalty
from ridgekit.linalg.threads import blocks

# Squares of values between these limits, and their sums, stay well inside float64.
LARGEST, SMALLEST = 1e140, 1e-140

_BLOCK_ELEMENTS = 2**19
_SAMPLE_ROWS = 64


class Block(NamedTuple):
    """Consecutive rows less the origin, times √w. Valid until the next block is read."""

    rows: slice
    X: Array
    Y: Array
    root_weights: Array


@dataclass(eq=False)
class Rows:
    """Rows of positive weight, and how their columns are centred and scaled.

    Attributes:
        X: (N, p), dense of any real type, or CSR.
        Y: (N, k).
        weights: (n,), positive, or None for ones.
        index: (n,), the rows of X and Y in use, or None for all.
        cache: Products already computed from these rows.
    """

    X: Array
    Y: Array
    weights: Array | None = None
    index: Array | None = None
    fit_intercept: bool = True
    standardize: bool = False
    penalty: Penalty | None = None
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        X: Array,
        y: Array,
        weights: Array | None,
        fit_intercept: bool,
        standardize: bool,
        penalty: Penalty | None = None,
    ) -> "Rows":
        """Wrap validated arrays, leaving out the rows of zero weight."""
        Y = y[:, None] if y.ndim == 1 else y
        rows = cls(X, Y, weights, None, bool(fit_intercept), bool(standardize), penalty)
        return rows if weights is None or weights.all() else rows.take(np.flatnonzero(weights))

    @property
    def n(self) -> int:
        return int(self.X.shape[0] if self.index is None else len(self.index))

    @property
    def p(self) -> int:
        return int(self.X.shape[1])

    @property
    def k(self) -> int:
        return int(self.Y.shape[1])

    @property
    def is_wide(self) -> bool:
        return self.n - self.fit_intercept <= self.p

    @property
    def is_scaled(self) -> bool:
        return self.standardize or self.penalty is not None

    @property
    def is_generalised(self) -> bool:
        return self.penalty is not None and not self.penalty.is_scaling

    def scales(self, squares: Array, weight: float, columns: slice = slice(None)) -> Array:
        """Return what `columns` are divided by, given their centred sums of squares."""
        scale = np.ones(len(squares))
        if self.standardize:
            wanted = squares > SMALLEST**2
            if self.penalty is not None and self.penalty.raw is not None:
                wanted &= ~self.penalty.raw[columns]
            np.sqrt(squares / weight, out=scale, where=wanted)
        return scale if self.penalty is None else scale * self.penalty.stretch[columns]

    def with_scales(self, scale: Array) -> "Rows":
        """Return the same problem with its scales fixed, so that subsets share them."""
        penalty = self.penalty or Penalty.of_factors(np.ones(self.p))
        return replace(self, standardize=False, penalty=replace(penalty, stretch=scale))

    @property
    def block_rows(self) -> int:
        """Enough rows to keep the BLAS busy, and few enough to stay in cache."""
        size = max(_BLOCK_ELEMENTS // max(self.p + self.k, 8), min(1024, max(self.n // 32, 256)))
        return size - size % 16

    def take(self, positions: Array) -> "Rows":
        """Return a subset of the rows, without copying them."""
        weights = None if self.weights is None else self.weights[positions]
        return replace(self, weights=weights, index=self.numbers(positions))

    def x(self, positions: Any = slice(None), columns: slice = slice(None)) -> Array:
        """Return dense rows of X as stored: often a view of the caller's array."""
        source = self._source(positions)
        part = self.X[source] if columns == slice(None) else self.X[source, columns]
        return part if isinstance(part, np.ndarray) else part.toarray()

    def y(self, positions: Any = slice(None)) -> Array:
        return self.Y[self._source(positions)]

    def root_weights(self, positions: Any = slice(None)) -> Array:
        if self.weights is None:
            return np.broadcast_to(1.0, self.n)[positions].copy()
        return np.sqrt(self.weights[positions])

    def numbers(self, positions: Any) -> Any:
        """Return the rows' numbers in the caller's data."""
        return positions if self.index is None else self.index[positions]

    def _source(self, positions: Any) -> Any:
        numbers = self.numbers(positions)
        # A run of consecutive rows, as in an unshuffled fold, is read in place.
        if isinstance(numbers, np.ndarray) and len(numbers) > 1:
            first, last = numbers[0], numbers[-1]
            if last - first == len(numbers) - 1 and (np.diff(numbers) == 1).all():
                return slice(first, last + 1)
        return numbers

    def origin(self) -> tuple[Array, Array]:
        """Choose points near the means of X and Y, to subtract before multiplying.

        A constant column is its own origin, exactly. X's origin is zero, which saves a copy,
        when the means are small beside the spreads.
        """
        if not self.fit_intercept:
            return np.zeros(self.p), np.zeros(self.k)
        if self.n * (self.p + self.k) <= 2**15:
            return self.x(slice(1))[0].astype(np.float64), self.y(0).astype(np.float64)
        sample = slice(None, None, max(self.n // _SAMPLE_ROWS, 1))
        X, Y = self.x(sample).astype(np.float64), self.y(sample).astype(np.float64)
        x, y = X[0] + (X - X[0]).mean(axis=0), Y[0] + (Y - Y[0]).mean(axis=0)
        X -= x
        means, variances = x * x, np.einsum("ij,ij->j", X, X) / len(X)
        # The means of all columns add up in XX', so wide data tolerates less.
        together = not self.is_wide or 4 * means.sum() <= variances.sum()
        if together and (means <= 4 * variances).all():
            x[:] = 0
        return x, y

    def blocks(self, span: range, x_origin: Array, y_origin: Array) -> Iterator[Block]:
        """Yield the rows in `span` as float64 blocks."""
        size = min(self.block_rows, len(span))
        shift = x_origin if np.count_nonzero(x_origin) else None
        ones, buffer = np.ones(size), None
        for part in blocks(span, size):
            X, Y = self.x(part), np.subtract(self.y(part), y_origin, dtype=np.float64)
            root = ones[: len(X)] if self.weights is None else self.root_weights(part)
            if shift is not None or self.weights is not None or not _blas_ready(X):
                if buffer is None:
                    buffer = np.empty_like(X, dtype=np.float64, subok=False)
                    if shift is not None and len(span) > size and self.p < 128:
                        # NumPy broadcasts slowly over short rows.
                        shift = np.full_like(buffer, shift)
                out = buffer[: len(X)]
                if shift is not None:
                    X = np.subtract(X, shift if shift.ndim == 1 else shift[: len(X)], out=out)
                if self.weights is not None:
                    X, Y = np.multiply(X, root[:, None], out=out), Y * root[:, None]
                elif shift is None:
                    out[...] = X
                X = out
            yield Block(part, X, Y, root)

    def refuse_values(self) -> NoReturn:
        """Explain why a product of these rows was not finite. Only then are they scanned."""
        numbers = self.numbers(np.arange(self.n))
        for name, read in (("X", self.x), ("y", self.y)):
            for part in blocks(range(self.n), self.block_rows):
                values = read(part).astype(np.float64)
                if name == "y" and self.k == 1:
                    values = values[:, 0]
                validation.require_finite(values, name, numbers[part])
                problem = f"exceeds the limit of {LARGEST:g} in magnitude"
                validation.refuse_any(np.abs(values) > LARGEST, name, problem, numbers[part])
        raise ValueError("The weighted squares of X or y overflow. Rescale them or the weights.")

    def refuse_underflow(self, columns: Array) -> None:
        """Refuse to take for constant those `columns` whose squares merely underflowed."""
        first = self.x(slice(1))[:, columns] if self.fit_intercept else 0
        for part in blocks(range(self.n), self.block_rows):
            varies = (self.x(part)[:, columns] != first).any(axis=0)
            if varies.any():
                raise ValueError(
                    f"X varies by less than the limit of {SMALLEST:g} in column "
                    f"{columns[varies][0]} (counting from 0). Rescale it."
                )


def _blas_ready(X: Array) -> bool:
    in_place = X.flags.forc or (X.shape[1] > 64 and 8 in X.strides and min(X.strides) > 0)
    return bool(X.dtype == np.float64 and in_place)
