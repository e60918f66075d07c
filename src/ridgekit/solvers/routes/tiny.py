"""A fit of small data at one alpha, in as few calls as it can be done."""

import numpy as np
from scipy.linalg import lapack

from ridgekit.backend.arrays import Array
from ridgekit.data.base import Data
from ridgekit.data.bordered import Bordered
from ridgekit.data.centre import Centre
from ridgekit.data.constant import SUSPECT
from ridgekit.data.cross_products import MOST_CANCELLATION
from ridgekit.model.solution import Solution
from ridgekit.numerics.cholesky import PROBES, Cholesky, probes
from ridgekit.numerics.tolerances import EPS, GOAL, LARGEST, ROUGH, SMALLEST
from ridgekit.solvers.base import Solver
from ridgekit.solvers.routes.refine import NormalEquations

# Each product errs by about eps times the norms of its two columns.
_IN_GOALS = np.full((PROBES, 1), 2 * (EPS / GOAL) ** 2)


class TinyCholesky(Solver):
    """Solves the normal equations of [1 X] under a plain penalty.

    Anything unusual, NaN included, fails its test of accuracy and is left to the next solver.
    """

    @np.errstate(all="ignore")
    def solve(self, alphas: Array) -> Solution | None:
        products = self.data.bordered()
        return products and _solve(self.data, products, float(alphas[0]))


def _solve(data: Data, products: Bordered, alpha: float) -> Solution | None:
    (gram, origin), end, k = products, data.p + 1, data.k
    free = int(data.fit_intercept)
    some, diagonal = slice(1 - free, end), gram.ravel()[:: end + k + 1]
    # A column that may be constant but for rounding, or is too small to square.
    if np.count_nonzero(diagonal <= origin * origin * (SUSPECT * diagonal[0]) + SMALLEST):
        return None
    diagonal[1:end] += alpha
    squares, first = diagonal[some], origin[some]
    norms = np.sqrt(squares)[:, None]
    right = np.concatenate((gram[some, end:], probes(len(norms)) * norms), axis=1)
    factor, solved, info = lapack.dposv(gram[some, some], right, lower=1, overwrite_b=1)
    if info:
        return None
    coef, noise, powers = solved[:, :k], solved[:, k:], squares.dot(solved * solved)
    if free:
        # Row 0 becomes the intercept at zero, not at the origin.
        solved[0] -= first.dot(solved)
        coef[0] += origin[end:]
    if data.is_small:
        errors = (noise * noise).dot(_IN_GOALS) * (powers[:k] + diagonal[end:])
        is_accurate = np.count_nonzero(errors + SMALLEST < coef * coef) == coef.size
    else:
        # The probes show how far X is from its origin, but not how far y is.
        spread = diagonal[end:] - gram[end:, 0] / diagonal[0] * gram[end:, 0]
        is_near = (diagonal[end:] < MOST_CANCELLATION * spread).all()
        is_accurate = is_near and EPS * powers[k:].sum() ** 0.5 < 4 * GOAL
    if is_accurate:
        return Solution(coef[free:], coef[0] * free, "cholesky")
    contraction = EPS * powers[k:].sum() ** 0.5
    is_in_range = diagonal.max() < LARGEST**2 and SMALLEST < powers.min() <= powers.max() < np.inf
    if not (contraction < ROUGH**2 and is_in_range):
        return None
    weight, x, y = diagonal[0], slice(1, end), slice(end, None)
    means = gram[:, 0] * (free / weight)
    centre = Centre(origin[x], means[x], origin[y], means[y], float(weight))
    # Without the intercept's row and column, the factor is that of the centred products.
    inverse = Cholesky(factor[free:, free:], norms[free:, 0]).solve
    equations = NormalEquations(data, centre, alpha, norms[free:], inverse)
    return equations.refine(coef[free:], "cholesky", contraction)
