"""Ridge with non-negative coefficients, by SciPy's solvers on our factor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array, host, like
from ridgekit.data.base import Data
from ridgekit.data.centre import Centre
from ridgekit.data.rows import Rows
from ridgekit.exceptions import warn
from ridgekit.model.operator import Design
from ridgekit.model.penalty import Penalty, uniform
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.numerics.tolerances import EPS
from ridgekit.solvers.base import Solver, Wanted

# Rounds of swaps that may pass without progress: from a guess, and from L-BFGS's start.
_PATIENCE, _WARM_PATIENCE = 3, 30
# Damped rounds always make progress, but at a tiny alpha too little.
_MOST_DAMPED = 100
# Stands for an infinite alpha, whose root must stay finite.
_INFINITE = 1e200


class _Positive(Solver, ABC):
    """`unbounded` makes a solver for a problem without the bounds."""

    def __init__(self, problem: Problem, unbounded: Callable[[Problem], Any]) -> None:
        super().__init__(problem)
        self.unbounded = unbounded

    def solve(self, alphas: Array) -> Solution | None:
        alphas = np.broadcast_to(np.minimum(alphas, _INFINITE), self.data.k)
        data = self.data.to_host("positive=True needs SciPy")
        with self.data.threads():
            if not (found := self.fit(data, alphas)):
                return None
        coef, centre, route = found
        coef *= (alphas < _INFINITE) | self.penalty.free_columns[:, None]
        place = host if data is self.data else partial(like, other=self.problem.rows.X)
        return Solution(place(coef), place(centre.intercept(coef)), route)

    @abstractmethod
    def fit(self, data: Data, alphas: Array) -> tuple[Array, Centre, str] | None: ...


class Nnls(_Positive):
    """Lawson and Hanson's method, on the few rows of a decomposition."""

    def fit(self, data: Data, alphas: Array) -> tuple[Array, Centre, str]:
        from scipy.optimize import nnls

        penalty, coef = self.penalty, np.zeros((data.p, data.k))
        spectrum = self.unbounded(Problem(data, penalty)).spectrum(alphas.min(), Wanted.COLUMNS)
        root = np.diag(1.0 - penalty.free_columns) if penalty.root is None else penalty.root
        for j, alpha in enumerate(alphas):
            A = np.vstack([(spectrum.V * spectrum.d).T, alpha**0.5 * root])
            norms = np.linalg.norm(A, axis=0)
            if (used := spectrum.V.any(axis=1) if penalty.is_diagonal else norms > 0).any():
                b = np.append(spectrum.z[:, j], np.zeros(len(root)))
                Q, R = np.linalg.qr(A[:, used] / norms[used])
                coef[used, j] = nnls(R, b @ Q, maxiter=30 * data.p)[0] / norms[used]
        return coef / spectrum.scale[:, None], spectrum.centre, "nnls"


class Swaps(_Positive):
    """Fits a guess at the positive columns exactly, and swaps until none should enter or leave."""

    def fit(self, data: Data, alphas: Array) -> tuple[Array, Centre, str] | None:
        rows, penalty, coef = data.at_hand("Swapping"), self.penalty, np.empty((data.p, data.k))
        none_free = Penalty.of_columns(penalty.scale, penalty.standardized, np.zeros(data.p, bool))
        design = Design(rows, none_free)
        for j, alpha in enumerate(alphas):
            one = rows.targets(slice(j, j + 1))
            target = _OneTarget(self, one, design, design.y[:, [j]], alpha)
            if (scaled := self.settle(target)) is None:
                return None
            coef[:, j] = scaled * target.to_coef
        return coef, design.centre, "active-set"

    def settle(self, target: _OneTarget) -> Array | None:
        return target.swapped(target.xy > 0, _PATIENCE, _MOST_DAMPED * bool(target.ridge.all()))


class WarmSwaps(Swaps):
    """The same, from the start that L-BFGS finds."""

    def settle(self, target: _OneTarget) -> Array:
        from scipy.optimize import Bounds, minimize

        method = {"method": "L-BFGS-B", "options": {"ftol": 1e-11, "gtol": 1e-6}}
        start = minimize(target.objective, 0 * target.xy, jac=True, bounds=Bounds(0), **method).x
        if (scaled := target.swapped(start > 0, _WARM_PATIENCE)) is not None:
            return scaled
        warn(
            "positive=True stopped short of the optimum, and may be far from it: the columns are "
            "too nearly dependent for this alpha. Raise alpha."
        )
        return start


class _OneTarget:
    """One target's problem, in coefficients scaled to give the gradient entries of like size."""

    def __init__(self, solver: Swaps, rows: Rows, design: Design, y: Array, alpha: float) -> None:
        self.rows, self.design, self.alpha = rows, design, alpha
        self.unbounded = solver.unbounded
        self.ridge = np.where(solver.penalty.free_columns, 0.0, alpha)
        diagonal = self.design.squares + self.ridge
        self.unit = np.sqrt(diagonal + (diagonal == 0))
        size = float(np.linalg.norm(y)) or 1.0
        self.xy = self.design.transpose_times(y)[:, 0] / size
        self.to_coef = size / (self.unit * self.design.scale)

    def objective(self, scaled: Array) -> tuple[float, Array]:
        coef = scaled / self.unit
        gradient = self.design.normal(coef[:, None])[:, 0] + self.ridge * coef - self.xy
        return coef @ (gradient - self.xy) / 2, gradient / self.unit

    def _fit(self, active: Array) -> Array:
        scaled, rows = np.zeros(self.rows.p), self.rows
        if (columns := np.flatnonzero(active)).size:
            factors = (self.ridge > 0)[columns] * self.design.scale[columns] ** 2
            is_plain = not (self.alpha and (factors != 1).any())
            penalty = uniform(len(columns)) if is_plain else Penalty.of_factors(factors)
            X = rows.X[:, columns] if rows.is_sparse else rows.X.compress(active, axis=1)
            some = self.unbounded(Problem(replace(rows, X=X, shift=None), penalty))
            scaled[columns] = some.solve(np.array([self.alpha])).coef[:, 0] / self.to_coef[columns]
        return scaled

    def swapped(self, active: Array, patience: int, damped: int = 0) -> Array | None:
        """Give up after `patience` rounds in which the swaps did not become fewer.

        But first try that many `damped` rounds, which cannot cycle.
        """
        fewest, point = len(active) + 1, None
        while patience or damped:
            scaled = self._fit(active)
            gradient = self.objective(scaled)[1]
            # An active column's gradient is all error, and shows how large the others' may be.
            noise = 10 * np.abs(gradient[active]).max(initial=EPS)
            better = np.where(active, scaled > 0, gradient < -noise)
            if not (swaps := int(np.count_nonzero(better != active))):
                return scaled
            if patience:
                patience -= swaps > 0.9 * fewest
            else:
                coef = scaled / self.unit
                goal = np.array([coef, np.where(active, coef, -gradient * self.unit / self.alpha)])
                point = goal if point is None else _least_between(point, goal)
                better, damped = point[1] > 0, damped - 1
            active, fewest = better, min(swaps, fewest)
        return None


def _least_between(point: Array, goal: Array) -> Array:
    """Search a line for the least dual objective, on which a round of swaps is Newton's step.

    Each end is coefficients β, and X'(y - Xβ)/alpha, whose positive part is β at the optimum.
    """
    from scipy.optimize import brentq

    step = goal - point

    def slope(share: float) -> float:
        coef, pull = point + share * step
        return (np.maximum(pull, 0) - coef) @ step[1]

    return point + brentq(slope, 0, 1) * step if slope(0) < 0 < slope(1) else goal
