"""Solves at one alpha by Cholesky, far cheaper than a spectrum."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from ridgekit.backend.arrays import Array, host, namespace
from ridgekit.backend.threads import SERIAL_CHOLESKY
from ridgekit.data.cross_products import CrossProducts, cross_products, read_products
from ridgekit.model.outer_products import OuterProducts
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.numerics.cholesky import PROBES, Cholesky, probes, relative_size
from ridgekit.numerics.tolerances import EPS, GOAL, ROUGH, SINGLE_EPS, TOLERANCE
from ridgekit.solvers.base import Solver
from ridgekit.solvers.routes.refine import MOST_STEPS, NormalEquations

# Past this error in a float32 solve, the corrections would cost more than a float64 product.
_SINGLE_ROUGH = 0.02
# Past this variance inflation among the large columns, Woodbury's identity loses digits.
_MOST_INFLATION = 100.0


class _OneAlpha(Solver, ABC):
    def solve(self, alphas: Array) -> Solution | None:
        self.require_room(3)
        with self.data.threads(SERIAL_CHOLESKY):
            return self.solve_at(float(alphas[0]))

    @abstractmethod
    def solve_at(self, alpha: float) -> Solution | None: ...


class PrimalCholesky(_OneAlpha):
    """Solves (X'X + alpha·I)β = X'y, and corrects β if random probes show that digits were lost."""

    def solve_at(self, alpha: float) -> Solution | None:
        return _primal(self.problem, cross_products(self.data), alpha, single=False)


class MixedCholesky(_OneAlpha):
    """The same with X'X in float32, and always corrected."""

    def solve_at(self, alpha: float) -> Solution | None:
        products = read_products(self.problem.rows, True, self.penalty.standardizes)
        products = products.levelled or products
        if not _fits_single(products.squares, products.xy):
            return None
        return _primal(self.problem, products, alpha, single=True)


class DualCholesky(_OneAlpha):
    """Solves (XX' + alpha·I)a = y, and takes β = X'a."""

    def solve_at(self, alpha: float) -> Solution | None:
        return _dual(self.problem.outer_products, alpha)


def _primal(
    problem: Problem, products: CrossProducts, alpha: float, single: bool
) -> Solution | None:
    data, penalty, centre = problem.data, problem.penalty, products.centre
    varies, scale = penalty.column_scales(data, products.squares, centre.weight)
    # A constant column has zero products, so any positive diagonal gives it exactly 0.
    ridge = np.where(varies, alpha * scale * scale, alpha or 1.0)
    if not penalty.is_scaling:
        ridge[varies & penalty.free_columns] = 0
    if not (cholesky := Cholesky.of(products.xx, ridge)):
        return None
    norms = cholesky.norms[:, None]
    rounding = (SINGLE_EPS if single else EPS) * products.cancellation
    shaken = probes(data.p) * (rounding * cholesky.norms * varies)[:, None]
    # The rounding in a constant column must not come back through the residuals.
    equations = NormalEquations(
        data, centre, ridge[:, None], norms, lambda right: cholesky.solve(right * varies[:, None])
    )
    if data.on_device:
        # A correction would need the host, so a rough fit is left to a decomposition.
        coef = cholesky.solve(products.xy)
        is_accurate = equations.is_accurate(coef, host(cholesky.solve(shaken)))
        return Solution(coef, centre.intercept(coef), "cholesky") if is_accurate else None
    solved = cholesky.solve(np.concatenate((products.xy, shaken), axis=1))
    coef, noise = solved[:, :-PROBES], solved[:, -PROBES:]
    if not single and equations.is_accurate(coef, noise):
        return Solution(coef, centre.intercept(coef), "cholesky")
    # A second solve picks out the weakest direction, which is the slowest to converge.
    contraction = rounding * relative_size(cholesky.solve(noise * norms**2) * norms, noise * norms)
    if not contraction < (_SINGLE_ROUGH if single else ROUGH / 100):
        return None
    return equations.refine(coef, "mixed-cholesky" if single else "cholesky", contraction)


def _fits_single(squares: Array, xy: Array) -> bool:
    """Tell whether the columns stayed inside float32's range."""
    # A column whose squares all underflow still shows in the float64 product xy.
    in_range = ((squares > 1e-25) & (squares < 1e35)) | ((squares == 0) & ~xy.any(axis=1))
    return bool(in_range.all() and np.isfinite(xy).all())


def _dual(products: OuterProducts, alpha: float) -> Solution | None:
    size = products.xx.shape[0]
    if not size or not (cholesky := Cholesky.of(products.xx, alpha)):
        return None
    rounding = EPS * max(
        float(namespace(products.xx).linalg.matrix_norm(products.xx)), products.mass
    )
    once = cholesky.solve(probes(size))
    contraction = rounding * relative_size(cholesky.solve(once), once)
    if not (contraction < ROUGH and (solve := _dual_inverse(cholesky, products.H))):
        return None
    (dual, large), error = solve(products.y), contraction
    coef = products.transpose_times(dual, unshifted=error < 4 * GOAL)
    # A repeated row gives a the size 1/alpha, which cancels in X'a beyond any correction's sight.
    if (EPS * rounding) ** 0.5 * relative_size(dual, coef) > TOLERANCE / 10:
        return None
    for _ in range(MOST_STEPS):
        if error < 4 * GOAL:
            break
        # β is corrected, not recomputed, since X'a cancels in a column far larger than the rest.
        residual = products.y - products.times(coef) - alpha * dual
        residual = residual - products.H @ large if products.H.size else residual
        step, large_step = solve(residual)
        dual, large, coef = dual + step, large + large_step, coef + products.transpose_times(step)
        error *= contraction
    if products.H.size:
        coef[products.large] = large
    coef /= products.scale[:, None]
    return Solution(coef, products.centre.intercept(coef), "dual-cholesky")


def _dual_inverse(cholesky: Cholesky, H: Array) -> Callable[[Array], tuple[Array, Array]] | None:
    """Add the large columns H to a factorised M, by Woodbury's identity.

    Return a function from y to a = (M + HH')⁻¹y and H'a, or None if H is near collinear.
    """
    if not H.size:
        return lambda y: (cholesky.solve(y), y[:0, :])
    solved = cholesky.solve(H)
    if not (inner := Cholesky.of(H.T @ solved, 1.0)):
        return None
    if np.abs(inner.solve(np.diag(inner.norms)) * inner.norms[:, None]).max() > _MOST_INFLATION:
        return None

    def solve(y: Array) -> tuple[Array, Array]:
        large = inner.solve(solved.T @ y)
        return cholesky.solve(y - H @ large), large

    return solve
