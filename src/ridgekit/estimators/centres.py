"""A kernel against a few of the rows, as the columns of a tall ridge problem (Nyström's method)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ridgekit.backend.arrays import Array, host
from ridgekit.backend.threads import blocks
from ridgekit.data.base import Data
from ridgekit.data.partitions import Partitions
from ridgekit.data.rows import Rows
from ridgekit.estimators.kernels import Kernel

# Larger parts take fewer calls and merges, and more memory. Up to a few, the columns are kept.
_PART_ELEMENTS, _MOST_KEPT = 2**23, 2
# Beside the largest, a smaller eigenvalue of the centres' kernel is mostly rounding error.
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Centres:
    """The columns are K(X, points) @ basis, and their plain penalty is the kernel's own."""

    kernel: Kernel
    points: Array
    basis: Array

    @classmethod
    def of(cls, kernel: Kernel, points: Array) -> Centres:
        values, vectors = np.linalg.eigh(host(kernel.finite(points, points)))
        if not (real := values > _ROUNDING * np.abs(values).max()).any():
            return cls(kernel, points, np.zeros((len(values), 1)))
        return cls(kernel, points, vectors[:, real] / np.sqrt(values[real]))

    def data(self, rows: Rows) -> Data:
        """Return these columns of the rows. Many are made anew in each pass, a part at a time."""
        size, width = max(_PART_ELEMENTS // len(self.basis), 256), self.basis.shape[1]
        if rows.n <= max(_MOST_KEPT * size, width + 1):
            X = self._columns(rows.X)
            return Rows(X, rows.Y, rows.weights, rows.index, fit_intercept=rows.fit_intercept)

        def source[T](summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
            parts = (self._part(rows, part) for part in blocks(range(rows.n), size))
            return reduce(merge, map(summarise, parts))

        return Partitions(source, (rows.n, width, rows.k), fit_intercept=rows.fit_intercept)

    def _columns(self, X: Array) -> Array:
        return self.kernel.finite(X, self.points) @ self.basis

    def _part(self, rows: Rows, part: slice) -> Rows:
        weights = None if rows.weights is None else rows.weights[part]
        X, labels = self._columns(rows.stored(part)), rows.names(np.arange(part.start, part.stop))
        return Rows(X, rows.y(part), weights, start=part.start, labels=labels)
