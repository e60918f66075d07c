"""Least squares with limits on each unknown."""

import numpy as np

from ridgekit.backend.arrays import Array, column_dots


def within_limits(A: Array, b: Array, low: Array, high: Array) -> Array:
    """Minimise ‖Ax - b‖ with low ≤ x ≤ high. An x at its limit equals it exactly."""
    from scipy.optimize import lsq_linear

    norms, size = np.sqrt(column_dots(A, A)), float(np.linalg.norm(A @ np.clip(0, low, high) - b))
    size = size or 1.0
    unit = size / np.where(norms > 0, norms, 1.0)
    limits = low / unit, high / unit
    found = lsq_linear(A * (unit / size), b / size, limits, "bvls", 1e-13, max_iter=30 * len(low))
    sides = found.active_mask
    return np.where(sides < 0, low, np.where(sides > 0, high, np.clip(found.x * unit, low, high)))
