"""A kernel against a few of the rows, as the columns of a tall ridge problem (Nyström's method)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array, host
from ridgekit.data.computed import Computed
from ridgekit.data.rows import Rows
from ridgekit.estimators.kernels import Kernel

# Up to this many elements, the columns are kept.
_MOST_KEPT = 2**24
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

    def data(self, rows: Rows) -> Rows:
        """Return these columns of the rows. Many are computed anew in each pass."""

        def features(some: Any) -> Array:
            return self.kernel.finite(rows.X[some], self.points)

        X = Computed(features, rows.X.shape[0], len(self.basis), self.basis)
        is_kept = X.length * X.width <= _MOST_KEPT or rows.n <= X.width + 1
        return replace(rows, X=X[:] if is_kept else X)
