"""A kernel against a few of the rows, as the columns of a tall ridge problem (Nyström's method)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg

from ridgekit.backend.arrays import Array, host, scatter
from ridgekit.data.computed import Computed
from ridgekit.data.rows import Rows
from ridgekit.estimators.kernels import Kernel
from ridgekit.numerics.cholesky import whitening

# Up to this many elements, the columns are kept.
_MOST_KEPT = 2**24
# A centre that adds a smaller share of its own squares to the others' adds mostly rounding error.
_ROUNDING = 1e-12
# Only a kernel with negative eigenvalues leaves more of itself out of its Cholesky factor.
_INDEFINITE = 1e-8


@dataclass(frozen=True, eq=False)
class Centres:
    """The columns are K(X, points[used]) @ basis, and their plain penalty is the kernel's own."""

    kernel: Kernel
    points: Array
    used: Array
    basis: Array

    @classmethod
    def of(cls, kernel: Kernel, points: Array) -> Centres:
        used, basis = whitening(K := host(kernel.finite(points, points)), _ROUNDING)
        left, size = K - (F := K[:, used] @ basis) @ F.T, np.abs(K).max()
        if not (used.size and np.abs(left).max() <= _INDEFINITE * size):
            used, basis = np.arange(len(K)), _positive_part(K)
        return cls(kernel, points, used, basis)

    def dual(self, coef: Array) -> Array:
        """Turn the columns' coefficients into those of the points."""
        return scatter(self.basis @ coef, self.used, self.points.shape[0])

    def data(self, rows: Rows) -> Rows:
        """Return these columns of the rows. Many are computed anew in each pass."""
        points = self.points[self.used]

        def features(some: Any) -> Array:
            return self.kernel.finite(rows.X[some], points)

        X = Computed(features, rows.X.shape[0], len(self.basis), self.basis)
        is_kept = X.length * X.width <= _MOST_KEPT or rows.n <= X.width + 1
        return replace(rows, X=X[:] if is_kept else X)


def _positive_part(K: Array) -> Array:
    """Return a basis that whitens the directions with positive eigenvalues, as `Computed` needs."""
    values, vectors = np.linalg.eigh(K)
    if not (real := values > _ROUNDING * np.abs(values).max()).any():
        return np.zeros((len(K), 1))
    return scipy.linalg.rq(vectors[:, real] / np.sqrt(values[real]), mode="economic")[0]
