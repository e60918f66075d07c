"""Cholesky factors, with an estimate of the error that solving by them leaves."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from ridgekit.backend.arrays import Array, column_dots, host, like, namespace, on_device
from ridgekit.backend.arrays import diagonal as diagonal_of
from ridgekit.backend.threads import blas_for, blocks
from ridgekit.numerics.eigen import unless_it_fails
from ridgekit.numerics.tolerances import SMALLEST

# More probes steady the estimate of an error, at one more solve each.
PROBES = 4


@lru_cache(maxsize=8)
def probes(size: int, count: int = PROBES) -> Array:
    """Return fixed random columns whose squares sum to about 1 in each row.

    Solving for them shows how much a matrix magnifies rounding errors.
    """
    return np.random.default_rng(0).standard_normal((size, count)) / count**0.5


@dataclass(frozen=True, slots=True)
class Cholesky:
    """The lower factor of a positive definite matrix, and on the host the roots of its diagonal.

    The array API has no triangular solve, so on a device the factor is held as its inverse.
    """

    factor: Array
    norms: Array

    @classmethod
    def of(cls, matrix: Array, ridge: Array) -> Cholesky | None:
        """Factorise a symmetric matrix plus diag(ridge). Return None if that is not definite."""
        if type(matrix) is not np.ndarray and on_device(matrix):
            return cls._on_device(matrix, ridge + np.zeros(matrix.shape[0]))
        shifted = matrix.copy()
        diagonal = shifted.ravel()[:: len(shifted) + 1]
        diagonal += ridge
        norms = np.sqrt(diagonal)
        with blas_for(len(matrix)):
            factor, info = lapack.dpotrf(shifted.T, lower=1, clean=0, overwrite_a=1)
        return None if info else cls(factor, norms)

    @classmethod
    def _on_device(cls, matrix: Array, ridge: Array) -> Cholesky | None:
        xp = namespace(matrix)
        shifted = matrix + xp.eye(len(ridge), dtype=matrix.dtype, device=matrix.device) * like(
            ridge, matrix
        )
        with unless_it_fails():
            # Some libraries give NaN in place of an error.
            if bool(xp.all(xp.isfinite(factor := xp.linalg.cholesky(shifted)))):
                return cls(xp.linalg.inv(factor), np.sqrt(diagonal_of(shifted)))
        return None

    def solve(self, right: Array) -> Array:
        if type(self.factor) is not np.ndarray:
            return self.factor.T @ (self.factor @ like(right, self.factor))
        with blas_for(len(right) if right.shape[1] < 256 else 0):
            return lapack.dpotrs(self.factor, right, lower=1)[0]


def whitening(gram: Array, tolerance: float) -> tuple[Array, Array]:
    """Return columns that span the rest, and the upper triangular T that gives them T'GT = I."""
    columns, factor, norms = _pivoted(gram, tolerance)
    inverse = lapack.dtrtri(np.triu(factor))[0] if columns.size else factor
    return columns, inverse / norms[:, None]


def times_upper(A: Array, T: Array) -> Array:
    """Return A @ T, where T ends in an upper triangle. SciPy's routine would hold the GIL."""
    (m, r), result = T.shape, np.empty((len(A), T.shape[1]))
    for part in blocks(range(r), max(r // 8, 128)):
        end = m - r + part.stop
        np.matmul(A[:, :end], T[:end, part], out=result[:, part])
    return result


def independent(gram: Array, tolerance: float = 1e-11) -> tuple[Array, Array]:
    """Return columns that span the rest, whatever their units, and the squares that each adds."""
    columns, factor, norms = _pivoted(gram, tolerance)
    return columns, (factor.diagonal() * norms) ** 2


def _pivoted(gram: Array, tolerance: float) -> tuple[Array, Array, Array]:
    """Return independent columns, the upper factor of their correlations, and their norms."""
    diagonal = gram.diagonal()
    if not (varies := diagonal > 0).any():
        return np.zeros(0, dtype=np.intp), np.zeros((0, 0)), np.zeros(0)
    norms = np.sqrt(np.where(varies, diagonal, 1.0))
    unit = (gram / np.outer(norms, norms)).T
    factor, pivots, rank, _ = lapack.dpstrf(unit, tol=tolerance, overwrite_a=1)
    return pivots[:rank] - 1, factor[:rank, :rank], norms[pivots[:rank] - 1]


def relative_size(step: Array, value: Array) -> float:
    """Return the largest ratio, over columns, of the norm of `step` to that of `value`."""
    steps, values = (np.sqrt(host(column_dots(a, a))) for a in (step, value))
    return float((steps / (values + SMALLEST)).max())
