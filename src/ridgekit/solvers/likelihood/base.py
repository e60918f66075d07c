"""What every route to the restricted likelihood gives.

With X the penalised columns, Λ their penalties and A = (X'X + Λ)⁻¹, the hat matrix of the scaled
coefficients γ = Λ^½β is R = I - Λ^½AΛ^½. Every derivative is a sum over the terms' blocks of R.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import blocks
from ridgekit.numerics.cholesky import independent

# A penalty under this share of its column's squares would not keep a matrix definite.
LEAST_RIDGE = 1e-13
# More rows would tell a category from other columns more surely, and take longer to read.
TRIAL_ROWS = 64


class Evaluation(NamedTuple):
    """The parts of (n - free)·log Q + log_det, for t terms.

    Attributes:
        log_det: NaN if the route cannot give it.
        df: (t,), the trace of each term's block of R.
        cost: (t,), each term's ‖γ‖².
        coupling: (t, t), γ'Rγ by blocks.
        squares: (t, t), the sum of squares of each block of R, or NaN where that is too dear.
        block: Gives a term's own block of R and its γ, if they are at hand.
    """

    Q: float
    log_det: float
    df: Array
    cost: Array
    coupling: Array
    squares: Array = np.nan
    block: Callable[[int], tuple[Array, Array]] | None = None


class Likelihood(NamedTuple):
    """`evaluate` takes a target's place and the terms' penalties.

    Attributes:
        df: The number of observations less the free parameters.
        usual, least, largest: (t,), of each term's eigenvalues. The last is 0 if none varies.
        is_scanned: (t,), whether a term's spectrum is worth searching for a second optimum.
        order: That of the matrices that it factorises.
        floor: The least share of its term's largest eigenvalue that a penalty may be.
    """

    evaluate: Callable[[int, Array], Evaluation]
    df: int
    usual: Array
    least: Array
    largest: Array
    is_scanned: Array
    order: int
    floor: float = 0.0


def inverse(matrix: Array, ridge: Array) -> tuple[Array, float]:
    """Return the inverse and the log-determinant of matrix + diag(ridge), overwriting `matrix`."""
    if not matrix.size:
        return matrix, 0.0
    matrix[np.diag_indices_from(matrix)] += ridge
    factor = scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    log_det = 2 * float(np.log(factor.diagonal()).sum())
    lower = lapack.dpotri(factor, lower=1, overwrite_c=1)[0]
    for part in blocks(range(len(lower)), 128):
        # Mirroring a strip at a time stays in cache.
        lower[: part.start, part] = lower[part, : part.start].T
        lower[part, part] += np.tril(lower[part, part], -1).T
    return lower.T, log_det


def membership(sizes: list[int]) -> Array:
    """Return (p, t) zeros and ones, for terms of these sizes that follow each other."""
    return np.repeat(np.eye(len(sizes)), sizes, axis=0)


def least_eigenvalue(gram: Array) -> float:
    """Estimate the least that is not zero."""
    added = independent(gram, 1e-9)[1]
    return float(added.min()) if added.size else 1.0


def has_levels(X: Array, columns: Array) -> bool:
    """Tell whether, as with a category, none of these rows has two entries in the columns."""
    return bool((X[:, columns] != 0).sum(axis=1).max() <= 1)
