"""A stack of kernels as bands of columns that have those kernels."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, host
from ridgekit.numerics.tolerances import EPS


def as_stack(X: Any) -> Array:
    stack = validation.as_real(host(X), "X")
    if stack.ndim != 3 or not stack.size:
        raise ValueError(
            "With bands='precomputed', X must have shape (n_bands, n_rows, n_training_rows), "
            f"not {stack.shape}."
        )
    return stack


class Factor(NamedTuple):
    """K = LL'. The rows of L at `pivots` make a triangle."""

    L: Array
    pivots: Array

    @classmethod
    def of(cls, kernel: Array, band: int) -> Factor:
        if kernel.shape[0] != kernel.shape[1]:
            raise ValueError(f"A precomputed kernel must be square, not of shape {kernel.shape}.")
        validation.require_finite(kernel, f"Kernel {band}")
        rounding = float(np.finfo(kernel.dtype).eps) if kernel.dtype.kind == "f" else EPS
        K, size = kernel.astype(np.float64), float(np.abs(kernel.diagonal()).max())
        lower, order, rank, _ = lapack.dpstrf(K, tol=len(K) ** 0.5 * rounding * size, lower=1)
        L = np.tril(lower[:, :rank])[np.argsort(order)]
        some = slice(None, None, max(len(K) // 64, 1))
        if np.abs(K[some] - L[some] @ L.T).max() > 1e-3 * size:
            raise ValueError(f"Kernel {band} must be symmetric and positive semi-definite.")
        # A column of zeros keeps the place of a kernel that is zero.
        return cls(L if rank else np.zeros((len(K), 1)), order[:rank] - 1)

    def dual(self, coef: Array) -> Array:
        """Return a, (n, k), for which Ka = L coef."""
        dual, count = np.zeros((len(self.L), coef.shape[1])), len(self.pivots)
        triangle = self.L[self.pivots, :count]
        dual[self.pivots] = scipy.linalg.solve_triangular(triangle, coef[:count], "T", lower=True)
        return dual
