"""Conjugate gradients on the normal equations, for large sparse data."""

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import blocks
from ridgekit.data.rows import Rows
from ridgekit.exceptions import warn
from ridgekit.model.dual_operator import DualDesign
from ridgekit.model.operator import Design
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.model.spectrum import Spectrum
from ridgekit.numerics.conjugate_gradients import Limits
from ridgekit.numerics.tolerances import EPS, GOAL, TOLERANCE
from ridgekit.solvers.base import Solver, Wanted
from ridgekit.solvers.routes.sketch import Sketch

# More targets share each pass over X, but all of them wait for the slowest.
_TARGETS_AT_ONCE = 32
# The error of an estimated trace falls with the root of these, and its cost grows with them.
_PROBES = {Wanted.FITS: 0, Wanted.LEVERAGES: 40}
_TRACE_PROBES = 8


class Iterative(Solver):
    """Iterates to the problem's limits, and estimates the spectrum."""

    is_exact = False

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._sketches: dict[int, Sketch] = {}

    def solve(self, alphas: Array) -> Solution:
        limits = self.problem.limits
        solution, error = _iterate(self.problem.design, alphas, limits)
        if error > limits.tol:
            count: Array = solution.iterations
            warn(
                f"Conjugate gradients stopped after {count.max()} iterations at an estimated "
                f"relative error of {error:.1e}, above tol={limits.tol:g}. Raise max_iter."
            )
        return solution

    def spectrum(self, least_alpha: float = 0.0, wanted: Wanted = Wanted.TRACES) -> Spectrum:
        if (count := _PROBES.get(wanted, _TRACE_PROBES)) not in self._sketches:
            self._sketches[count] = Sketch(self.problem, count, wanted is Wanted.LEVERAGES)
        return self._sketches[count].spectrum(np.inf if wanted is Wanted.PATH else least_alpha)


class ExactIterative(Solver):
    """Iterates to a factorisation's digits, for at most half the time that one would take."""

    def solve(self, alphas: Array) -> Solution | None:
        design = self.problem.design
        # Along a dependency among columns, only alpha stands against the rounding of their squares.
        if not EPS * design.squares.max() < TOLERANCE * alphas[0]:
            return None
        limits = Limits(GOAL / 10, affordable_iterations(self.problem.rows))
        solution, error = _iterate(design, alphas, limits)
        return solution._replace(route="exact-cg") if error <= limits.tol else None


def affordable_iterations(rows: Rows) -> int:
    order = min(rows.n, rows.p)
    # Both in nanoseconds, of which only the ratio matters.
    factorising = order**2 * (order / 150 + 20)
    step = (2.5 * rows.X.nnz + 10 * (rows.n + rows.p)) * rows.k + 1e5
    return int(factorising / step / 2)


def _iterate(design: Design, alphas: Array, limits: Limits) -> tuple[Solution, float]:
    p, k = len(design.scale), design.y.shape[1]
    scaled, iterations, errors = np.zeros((p, k)), np.zeros(k, np.int32), np.zeros(k)
    finite = np.flatnonzero((alphas := np.broadcast_to(alphas, k)) < np.inf)
    dual = DualDesign.of(design, alphas.min()) if finite.size else None
    for part in blocks(range(len(finite)), _TARGETS_AT_ONCE):
        y, own = design.y[:, some := finite[part]], alphas[some]
        found = dual and dual.solve(y, own, limits)
        if not found or (found.error.max() > limits.tol and not limits.max_iter):
            found = design.solve(design.transpose_times(y), own, limits)
        scaled[:, some], iterations[some], errors[some] = found
    if reduction := design.reduction:
        scaled += reduction.free @ (reduction.z - reduction.overlap @ scaled)
    coef = scaled / design.scale[:, None]
    return Solution(coef, design.centre.intercept(coef), "sparse-cg", iterations), errors.max()
