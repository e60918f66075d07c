"""Generated inputs for the races."""

import numpy as np

from ridgekit.arrays import Array


def regression(n: int, p: int, k: int | None = None, seed: int = 0) -> tuple[Array, Array]:
    """Return columns of unequal means and spreads, and targets that are half noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    X *= rng.uniform(0.5, 2, p)
    X += rng.uniform(-0.5, 0.5, p)
    shape = () if k is None else (k,)
    y = X @ (rng.standard_normal((p, *shape)) / p**0.5) + 3
    return X, y + rng.standard_normal(y.shape)
