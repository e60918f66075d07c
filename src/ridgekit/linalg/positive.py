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
_MOST_SWAPS = 30


def solve_positive(rows: Problem, alphas: Array) -> Solution:
    penalty = rows.penalty or Penalty.of_factors(np.ones(rows.p))
    alphas = np.broadcast_to(np.minimum(alphas, 1e200), rows.k)
    if (
        rows.p > _MOST_FOR_NNLS * (5 if rows.n > 30 * rows.p else 1)
        and penalty.root is None
        and isinstance(rows, Rows)
    ):
        fits = [
            _by_gradient(rows.targets(slice(j, j + 1)), penalty, alpha)
            for j, alpha in enumerate(alphas)
        ]
        return Solution(
            np.hstack([f.coef for f in fits]), np.hstack([f.intercept for f in fits]), "lbfgs"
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


def _by_gradient(rows: Rows, penalty: Penalty, alpha: float) -> Solution:
    """Find the positive columns roughly, then fit them exactly until none should enter or leave."""
    design = Design(replace(rows, penalty=replace(penalty, null=penalty.null[:, :0])))
    ridge = alpha * (1.0 - penalty.null.any(axis=1))
    unit = np.sqrt(design.squares + ridge + (design.squares + ridge == 0))
    size = float(np.linalg.norm(design.y)) or 1.0
    xy = design.transpose_times(design.y)[:, 0] / size

    def objective(scaled: Array) -> tuple[float, Array]:
        coef = scaled / unit
        gradient = design.normal(coef[:, None])[:, 0] + ridge * coef - xy
        return coef @ (gradient - xy) / 2, gradient / unit

    bounds, options = optimize.Bounds(0, np.inf), {"ftol": 1e-11, "gtol": 1e-6}
    rough = optimize.minimize(
        objective, np.zeros(rows.p), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
    active = rough > 0
    for _ in range(_MOST_SWAPS):
        scaled = np.zeros(rows.p)
        if (columns := np.flatnonzero(active)).size:
            factors = (ridge > 0)[columns] * design.scale[columns] ** 2
            some = replace(
                rows,
                X=rows.X[:, columns],
                standardize=False,
                penalty=Penalty.of_factors(factors) if alpha else None,
            )
            scaled[columns] = (
                solve(some, np.array([alpha])).coef[:, 0] * (design.scale * unit)[columns] / size
            )
        better = np.where(active, scaled > 0, objective(scaled)[1] < -1e-9)
        if (better == active).all():
            break
        active = better
    else:
        scaled = rough
        slope = np.abs(objective(rough)[1][rough > 0]).max()
        warn(f"positive=True stopped short of the optimum, at a relative gradient of {slope:.1e}.")
    coef = (scaled * size / unit / design.scale)[:, None]
    return Solution(coef, design.centre.intercept(coef), "lbfgs")
