"""The cross-products of [1 X Y] as one matrix, for fits whose cost is mostly that of calls."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array

# More rows give an origin nearer the mean, and take longer to read.
_SAMPLE_ROWS = 32
_shares = cache(lambda count: np.full(count, 1 / count))


class Bordered(NamedTuple):
    """The weighted products about an origin, which is zero for the ones."""

    gram: Array
    origin: Array

    @classmethod
    def of(cls, X: Array, Y: Array, weights: Array | None, centred: bool) -> Bordered:
        """Take dense rows about a point near their mean, if `centred`, and else as they are."""
        A = np.concatenate((np.ones((n := len(X), 1)), X, Y), axis=1, dtype=np.float64)
        if centred:
            origin = _shares(count := min(n, _SAMPLE_ROWS)).dot(A[:count])
            origin[0] = 0.0
            A -= origin
        else:
            origin = np.zeros(A.shape[1])
        if weights is not None:
            A *= np.sqrt(weights)[:, None]
        # On a few rows the general product, which a copy selects, is the faster.
        return cls(A.T.dot(A.copy() if n < 32 else A), origin)
