"""One alpha on a few thousand numbers, where each NumPy call costs more than its arithmetic."""

from functools import cache

import numpy as np
from scipy.linalg import lapack

from ridgekit.arrays import EPS, on_device
from ridgekit.linalg.problem import SMALLEST
from ridgekit.linalg.refine import GOAL, Solution
from ridgekit.linalg.rows import Rows

_MOST_ELEMENTS, _MOST_COLUMNS = 2**15, 32
_MARGIN = 2 * (EPS / GOAL) ** 2
_identity = cache(np.eye)


@np.errstate(all="ignore")
def solve_tiny(rows: Rows, alpha: float) -> Solution | None:
    """Solve the normal equations of [1 X], or return None if they may have lost digits.

    Anything unusual, NaN included, fails the test of accuracy and takes the general route.
    """
    X, Y = rows.X, rows.Y
    (n, p), k = X.shape, Y.shape[1]
    plain = not on_device(X) and rows.index is None and not rows.is_scaled
    if not plain or p > _MOST_COLUMNS or n * (p + k) > _MOST_ELEMENTS:
        return None
    free = int(rows.fit_intercept)
    size = free + p
    A = np.empty((size + k, n))
    A[free:size], A[size:] = (X if type(X) is np.ndarray else rows.x()).T, Y.T
    if free:
        origin = A[:, :1].copy()
        A[1:] -= origin[1:]
        A[0], origin[0] = 1.0, -1.0
    if rows.weights is not None:
        A *= np.sqrt(rows.weights)
    gram = A.dot(A.T)
    diagonal = gram.ravel()[:: size + k + 1]
    diagonal[free:size] += alpha
    # One solve gives the slopes, and the inverse that judges them.
    right = _identity(size, size + k).copy()
    right[:, size:] = gram[:size, size:]
    _, solved, info = lapack.dposv(gram[:size, :size], right)
    if info:
        return None
    slopes = solved[:, size:]
    # Each product errs by about eps times the norms of its two columns.
    shaken = diagonal[:size].dot(slopes * slopes) + diagonal[size:]
    if free:
        # Row 0 becomes the intercept at zero, not at the origin.
        solved[0] = -origin[:size, 0].dot(solved)
        slopes[0] += origin[size:, 0]
    squares = solved * solved
    errors = squares[:, :size].dot(diagonal[:size, None]) * (shaken * _MARGIN)
    sound = np.count_nonzero(errors + SMALLEST < squares[:, size:]) == slopes.size
    if not (sound and min(diagonal.tolist()) > SMALLEST):
        return None
    return Solution(slopes[free:], slopes[0] if free else np.zeros(k), "cholesky")
