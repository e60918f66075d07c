"""Conjugate gradients on normal equations, with a bound on the error."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ridgekit.backend.arrays import Array, column_dots
from ridgekit.backend.threads import serial_blas
from ridgekit.numerics.tolerances import EPS

Operator = Callable[[Array], Array]

_MOST_ITERATIONS = 10_000
# Beside a typical column's squares, an alpha under this is as good as zero.
_NEGLIGIBLE = 1e-7


class Limits(NamedTuple):
    """When to stop: at this estimated relative error, or after this many iterations."""

    tol: float = 1e-8
    max_iter: int | None = None


class Iterated(NamedTuple):
    solution: Array
    iterations: Array
    error: Array


@np.errstate(divide="ignore", invalid="ignore")
def conjugate_gradients(
    normal: Operator,
    squares: Array,
    right: Array,
    alphas: Array,
    limits: Limits,
    rough: bool,
    precondition: Operator | None = None,
) -> Iterated:
    """Solve (X̃'X̃ + alpha·I)β = right, each column at its own alpha.

    `normal` multiplies by X̃'X̃, whose diagonal is `squares`. The error is at most ‖residual‖/alpha,
    which no slow direction can hide from. If `rough`, the preconditioned residual stands for it.
    The default preconditioner is Jacobi's.
    """
    typical, squares = typical_square(squares), squares[:, None]
    small = alphas < _NEGLIGIBLE * typical
    # With no penalty, only a uniform preconditioner leads to the least norm. Outliers need theirs.
    uniform = np.where((squares > 1e6 * typical) | (squares < 1e-6 * typical), squares, typical)
    inverse = np.where(squares > 0, 1 / (np.where(small, uniform, squares) + alphas), 0.0)
    x, residual = np.zeros_like(right), right * (squares > 0)
    precondition = precondition or partial(np.multiply, inverse)
    direction = precondition(residual)
    energy = start = column_dots(residual, direction)
    # Below this, an entry of the residual is rounding error.
    rounding = 4 * EPS * np.sqrt(squares * start)
    errors, counts = (start > 0) * 1.0, np.zeros(len(alphas), np.int32)
    history, most = list[tuple[Array, Array]](), limits.max_iter or _MOST_ITERATIONS
    with serial_blas():
        while (active := errors > limits.tol).any() and len(history) < most:
            image = normal(direction) + alphas * direction
            step = np.where(active, energy / column_dots(direction, image), 0.0)
            x += step * direction
            residual -= step * image
            preconditioned = precondition(residual)
            previous, energy = energy, column_dots(residual, preconditioned)
            ratio = np.where(active, energy / previous, 0.0)
            direction = preconditioned + ratio * direction
            history.append((step, ratio))
            counts += active
            estimate = np.sqrt(energy / start)
            for j in np.flatnonzero(active & small & (estimate < limits.tol)):
                estimate[j] *= _condition(np.array(history)[:, :, j])
            if not rough:
                real = np.where((np.abs(residual) > rounding) & (squares > 0), residual, 0.0)
                bound = np.sqrt(column_dots(real, real) / column_dots(x, x)) / alphas
                estimate = np.where(small, estimate, np.maximum(bound, estimate))
            errors = np.where(active, np.where(estimate < 4 * EPS, 0.0, estimate), errors)
    return Iterated(x, counts, errors)


def _condition(history: Array) -> float:
    """Estimate the condition number from the Lanczos matrix that the iteration implies."""
    steps, ratios = history.T
    diagonal = 1 / steps + np.append(0, (ratios / steps)[:-1])
    ends = [
        scipy.linalg.eigvalsh_tridiagonal(diagonal, (np.sqrt(ratios) / steps)[:-1], "i", (i, i))[0]
        for i in (0, len(steps) - 1)
    ]
    return float(ends[1] / max(ends[0], EPS * ends[1]))


def typical_square(squares: Array) -> float:
    varying = squares[squares > 0]
    return float(np.median(varying)) if varying.size else 1.0
