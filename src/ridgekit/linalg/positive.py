"""Ridge with non-negative coefficients, by SciPy's solvers on our factor."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from ridgekit.arrays import Array
from ridgekit.exceptions import warn
from ridgekit.linalg.operator import Design
from ridgekit.linalg.penalty import Penalty
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.refine import Solution
from ridgekit.linalg.route import solve, standard_spectrum
from ridgekit.linalg.rows import Rows

# Past this many columns, an active-set method that adds one at a time is too slow, unless
# the rows are so many that passes over them cost more.
_MOST_FOR_NNLS = 200
_PATIENCE, _MOST_SWAPS = 3, 30


def solve_positive(rows: Problem, alphas: Array) -> Solution:
    penalty = rows.penalty or Penalty.of_factors(np.ones(rows.p))
    alphas = np.broadcast_to(np.minimum(alphas, 1e200), rows.k)
    if (
        rows.p > _MOST_FOR_NNLS * (5 if rows.n > 30 * rows.p else 1)
        and penalty.root is None
        and isinstance(rows, Rows)
    ):
        fits = [
            _OneTarget(rows.targets(slice(j, j + 1)), penalty, alpha).solve()
            for j, alpha in enumerate(alphas)
        ]
        return Solution(
            np.hstack([f.coef for f in fits]), np.hstack([f.intercept for f in fits]), "active-set"
        )
    spectrum = standard_spectrum(rows, float(alphas.min()))
    root = np.diag(1.0 - penalty.null.any(axis=1)) if penalty.root is None else penalty.root
    coef = np.zeros((rows.p, rows.k))
    for j, alpha in enumerate(alphas):
        A = np.vstack([(spectrum.V * spectrum.d).T, alpha**0.5 * root])
        norms = np.linalg.norm(A, axis=0)
        if (used := spectrum.V.any(axis=1) if penalty.root is None else norms > 0).any():
            b = np.append(spectrum.z[:, j], np.zeros(len(root)))
            Q, R = np.linalg.qr(A[:, used] / norms[used])
            coef[used, j] = optimize.nnls(R, b @ Q, maxiter=30 * rows.p)[0] / norms[used]
    coef *= (alphas < 1e200) | penalty.null.any(axis=1)[:, None]
    coef /= spectrum.scale[:, None]
    return Solution(coef, spectrum.centre.intercept(coef), "nnls")


class _OneTarget:
    """One target's problem, in coefficients scaled to give the gradient entries of like size."""

    def __init__(self, rows: Rows, penalty: Penalty, alpha: float) -> None:
        self.rows, self.alpha = rows, alpha
        self.design = Design(replace(rows, penalty=replace(penalty, null=penalty.null[:, :0])))
        self.ridge = alpha * (1.0 - penalty.null.any(axis=1))
        diagonal = self.design.squares + self.ridge
        self.unit = np.sqrt(diagonal + (diagonal == 0))
        size = float(np.linalg.norm(self.design.y)) or 1.0
        self.xy = self.design.transpose_times(self.design.y)[:, 0] / size
        self.to_coef = size / (self.unit * self.design.scale)

    def objective(self, scaled: Array) -> tuple[float, Array]:
        coef = scaled / self.unit
        gradient = self.design.normal(coef[:, None])[:, 0] + self.ridge * coef - self.xy
        return coef @ (gradient - self.xy) / 2, gradient / self.unit

    def _fit(self, active: Array) -> Array:
        scaled, rows = np.zeros(self.rows.p), self.rows
        if (columns := np.flatnonzero(active)).size:
            factors = (self.ridge > 0)[columns] * self.design.scale[columns] ** 2
            penalty = Penalty.of_factors(factors) if self.alpha and (factors != 1).any() else None
            X = rows.X[:, columns] if rows.is_sparse else rows.X.compress(active, axis=1)
            some = replace(rows, X=X, standardize=False, penalty=penalty)
            scaled[columns] = solve(some, np.array([self.alpha])).coef[:, 0] / self.to_coef[columns]
        return scaled

    def _swapped(self, active: Array, patience: int) -> Array | None:
        """Fit the active columns exactly, and swap until none should enter or leave.

        Give up after `patience` rounds in which the swaps did not become fewer.
        """
        fewest = len(active) + 1
        while patience:
            scaled = self._fit(active)
            better = np.where(active, scaled > 0, self.objective(scaled)[1] < -1e-9)
            if not (swaps := int(np.count_nonzero(better != active))):
                return scaled
            patience -= int(swaps > 0.9 * fewest)
            active, fewest = better, min(swaps, fewest)
        return None

    def solve(self) -> Solution:
        """Swapping alone usually ends in a few rounds. Otherwise L-BFGS gives it a start."""
        scaled = self._swapped(self.xy > 0, _PATIENCE) if self.alpha else None
        if scaled is None:
            rough = optimize.minimize(
                self.objective,
                np.zeros(self.rows.p),
                jac=True,
                method="L-BFGS-B",
                bounds=optimize.Bounds(0, np.inf),
                options={"ftol": 1e-11, "gtol": 1e-6},
            ).x
            if (scaled := self._swapped(rough > 0, _MOST_SWAPS)) is None:
                scaled, slope = rough, np.abs(self.objective(rough)[1][rough > 0]).max()
                warn(
                    "positive=True stopped short of the optimum, "
                    f"at a relative gradient of {slope:.1e}."
                )
        coef = (scaled * self.to_coef)[:, None]
        return Solution(coef, self.design.centre.intercept(coef), "active-set")
