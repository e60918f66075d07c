"""The cross-products of [1 X Y] as one matrix, for fits whose cost is mostly that of calls."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array

# More rows give an origin nearer the mean, and take longer to read.
_SAMPLE_ROWS = 32
# Up to this many multiplications, the general product is faster than the symmetric one.
_MOST_GENERAL = 10**6
_shares = cache(lambda count: np.full(count, 1 / count))


class Bordered(NamedTuple):
    """The lower triangle of the weighted products about an origin, which is zero for the ones."""

    gram: Array
    origin: Array

    @classmethod
    def of(cls, X: Array, Y: Array, weights: Array | None, centred: bool) -> Bordered:
        """Take dense rows about a point near their mean, if `centred`, and else as they are."""
        (n, p), size = X.shape, 1 + X.shape[1] + Y.shape[1]
        A, origin = np.empty((n, size), order="F" if X.flags.f_contiguous else "C"), np.zeros(size)
        if centred:
            shares = _shares(count := min(n, _SAMPLE_ROWS))
            origin[1 : p + 1], origin[p + 1 :] = shares.dot(X[:count]), shares.dot(Y[:count])
        A[:, 0] = 1.0
        np.subtract(X, origin[1 : p + 1], out=A[:, 1 : p + 1])
        np.subtract(Y, origin[p + 1 :], out=A[:, p + 1 :])
        if weights is not None:
            A *= np.sqrt(weights)[:, None]
        if n * size * size > _MOST_GENERAL:
            return cls(A.T.dot(A), origin)
        gram = np.zeros((size, size))
        gram[0, 0] = n if weights is None else weights.sum()
        np.matmul(A[:, 1:].T, A, out=gram[1:])
        return cls(gram, origin)
