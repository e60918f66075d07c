"""Conjugate gradients on the normal equations, for large sparse data."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from ridgekit.arrays import EPS, Array, column_dots
from ridgekit.exceptions import warn
from ridgekit.linalg.operator import Design
from ridgekit.linalg.refine import GOAL, Solution
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import TOLERANCE
from ridgekit.linalg.threads import blocks, serial_blas

_MOST_ITERATIONS = 10_000
_FEWEST_WORTH_TRYING = 40
_TARGETS_AT_ONCE = 32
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


def design_of(rows: Rows) -> Design:
    if "design" not in rows.cache:
        rows.cache["design"] = Design(rows)
    design: Design = rows.cache["design"]
    return design


def typical_square(design: Design) -> float:
    varying = design.squares[design.squares > 0]
    return float(np.median(varying)) if varying.size else 1.0


def solve_iteratively(rows: Rows, alphas: Array, limits: Limits) -> Solution:
    solution, error = _iterate(rows, alphas, limits)
    count: Array = solution.iterations
    if error > limits.tol:
        warn(
            f"Conjugate gradients stopped after {count.max()} iterations at an "
            f"estimated relative error of {error:.1e}, above tol={limits.tol:g}. Raise max_iter."
        )
    return solution


def solve_if_cheaper(rows: Rows, alpha: float) -> Solution | None:
    """Iterate to a direct route's digits, for at most half the time that it would take."""
    order = min(rows.n, rows.p)
    # Both in nanoseconds, of which only the ratio matters.
    factorising = order**2 * (order / 150 + 20)
    step = (2.5 * rows.X.nnz + 10 * (rows.n + rows.p)) * rows.k + 1e5
    if (most := int(factorising / step / 2)) < _FEWEST_WORTH_TRYING or rows.is_generalised:
        return None
    # Along a dependency among columns, only alpha stands against the rounding of their squares.
    if not EPS * design_of(rows).squares.max() < TOLERANCE * alpha:
        return None
    solution, error = _iterate(rows, np.array([alpha]), Limits(GOAL / 10, most))
    return solution._replace(route="exact-cg") if error <= GOAL / 10 else None


def _iterate(rows: Rows, alphas: Array, limits: Limits) -> tuple[Solution, float]:
    design, alphas = design_of(rows), np.broadcast_to(alphas, rows.k)
    scaled = np.zeros((rows.p, rows.k))
    iterations = np.zeros(rows.k, np.int32)
    errors = np.zeros(rows.k)
    finite = np.flatnonzero(alphas < np.inf)
    for part in blocks(range(len(finite)), _TARGETS_AT_ONCE):
        some = finite[part]
        right = design.transpose_times(design.y[:, some])
        scaled[:, some], iterations[some], errors[some] = conjugate_gradients(
            design, right, alphas[some], limits
        )
    if design.free > rows.fit_intercept:
        free, z, overlap = design.free_parts()
        scaled += free @ (z - overlap @ scaled)
    coef = scaled / design.scale[:, None]
    return Solution(coef, design.centre.intercept(coef), "sparse-cg", iterations), float(
        errors.max()
    )


@np.errstate(divide="ignore", invalid="ignore")
def conjugate_gradients(
    design: Design, right: Array, alphas: Array, limits: Limits, *, rough: bool = False
) -> Iterated:
    """Solve (X̃'X̃ + alpha·I)β = right, each column at its own alpha, preconditioned by Jacobi.

    The error is at most ‖residual‖/alpha, which no slow direction can hide from. If `rough`,
    the preconditioned residual stands for it.
    """
    typical, squares = typical_square(design), design.squares[:, None]
    small = alphas < _NEGLIGIBLE * typical
    # With no penalty, only a uniform preconditioner leads to the least norm. Outliers need theirs.
    uniform = np.where((squares > 1e6 * typical) | (squares < 1e-6 * typical), squares, typical)
    inverse = np.where(squares > 0, 1 / (np.where(small, uniform, squares) + alphas), 0.0)
    x, residual = np.zeros_like(right), right * (squares > 0)
    direction = inverse * residual
    energy = start = column_dots(residual, direction)
    # Below this, an entry of the residual is rounding error.
    rounding = 4 * EPS * np.sqrt(squares * start)
    errors, counts = (start > 0) * 1.0, np.zeros(len(alphas), np.int32)
    history: list[tuple[Array, Array]] = []
    with serial_blas():
        while (active := errors > limits.tol).any() and len(history) < (
            limits.max_iter or _MOST_ITERATIONS
        ):
            image = design.normal(direction) + alphas * direction
            step = np.where(active, energy / column_dots(direction, image), 0.0)
            x += step * direction
            residual -= step * image
            preconditioned = inverse * residual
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
