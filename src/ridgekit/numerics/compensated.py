"""Exact splits of numbers into parts whose sums and products do not round."""

import numpy as np

from ridgekit.backend.arrays import Array, column_dots


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its rounding error (Knuth)."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def coarse_step(size: Array) -> Array:
    return np.ldexp(1.0, np.frexp(size)[1] - 26)


def split_at(values: Array, grid: Array) -> tuple[Array, Array]:
    coarse = np.rint(values / grid) * grid
    return coarse, values - coarse


def halves(values: Array) -> tuple[Array, Array]:
    return split_at(values, coarse_step(values))


def split_about(parts: list[Array], origin: Array) -> tuple[Array, Array, Array]:
    """Split matrices side by side, less `origin`. Also return a bound on each column's norm."""
    # One allocation for both, as new memory is slow to get.
    coarse, values = np.empty((2, len(parts[0]), len(origin)))
    np.subtract(np.concatenate(parts, axis=1, out=values), origin, out=coarse)
    grid = coarse_step(np.maximum(np.sqrt(column_dots(coarse, coarse)), 1e-150))
    # Splitting before subtracting keeps the subtraction exact.
    np.rint(np.multiply(values, 1 / grid, out=coarse), out=coarse)
    values -= np.multiply(coarse, grid, out=coarse)
    coarse_origin, rest_origin = split_at(origin, grid)
    coarse -= coarse_origin
    values -= rest_origin
    return coarse, values, grid * 2.0**26
