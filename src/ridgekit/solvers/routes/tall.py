"""Decompositions of data with more rows than columns."""

from typing import ClassVar

import numpy as np
import scipy.linalg

from ridgekit.backend.arrays import Array, column_dots, host, like, scatter, take
from ridgekit.backend.threads import blas_for
from ridgekit.data.base import Data
from ridgekit.data.cross_products import cross_products
from ridgekit.data.residuals import residual_products
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.model.spectrum import Spectrum
from ridgekit.numerics.cholesky import PROBES, probes
from ridgekit.numerics.eigen import eigh, may_drop
from ridgekit.numerics.svd import graded_svd
from ridgekit.numerics.tolerances import EPS, GOAL, RANK_TOLERANCE, ROUGH, SMALLEST, TOLERANCE
from ridgekit.solvers.base import Decomposition
from ridgekit.solvers.routes.factor import CANCELS, Factor, factorize
from ridgekit.solvers.routes.refine import NormalEquations

# Past this ratio of the columns' norms, a factor of X'X keeps more digits than its eigenvectors.
_GRADED = 100.0


class _Tall(Decomposition):
    # A correction gives each coefficient its own digits. It costs a pass over the data, so large
    # data gets it only where the spectrum needed care.
    corrects_large_data: ClassVar[bool] = True

    def solution(self, spectrum: Spectrum, alphas: Array) -> Solution:
        solution, data, small = super().solution(spectrum, alphas), self.data, self.data.is_small
        affordable = small or (self.corrects_large_data and data.is_cheap_to_read)
        is_finite = spectrum.rank and alphas.max() <= 1 / SMALLEST
        if not (affordable and self.penalty.is_scaling and is_finite):
            return solution
        basis, least = spectrum.V / spectrum.scale[:, None], float(alphas.min())
        ridge = spectrum.scale[:, None] ** 2 * alphas

        def inverse(right: Array, alpha: Array = alphas) -> Array:
            return basis @ (basis.T @ right / (spectrum.d[:, None] ** 2 + alpha))

        norms = np.sqrt(np.abs(cross_products(data).squares) + ridge.min(axis=1))[:, None]
        equations = NormalEquations(data, spectrum.centre, ridge, norms, inverse)
        noise = inverse(probes(data.p) * norms * EPS, least)
        is_sound = small and spectrum.accuracy.error(least) < GOAL / 10
        if is_sound and equations.is_accurate(solution.coef, noise):
            return solution
        return equations.refine(solution.coef, spectrum.route, 0.0) or solution


class GramEigh(_Tall):
    """Decomposes X'X, which serves while its error is small beside the alpha in use."""

    corrects_large_data = False

    def decompose(self, problem: Problem) -> Spectrum | None:
        products = cross_products(data := problem.data)
        varies, scale = problem.scales
        columns, diagonal = np.flatnonzero(varies), (products.squares / scale**2)[varies]
        if not columns.size or EPS * diagonal.max() > ROUGH * diagonal.min():
            return None
        xx, xy, scale = products.xx, products.xy, like(scale, products.xx)
        if not problem.penalty.is_plain:
            xx, xy = xx / (scale[:, None] * scale), xy / scale[:, None]
        if not varies.all():
            xx, xy = take(take(xx, columns), columns, 1), take(xy, columns)
        if not (pair := eigh(xx)):
            return None
        (squares, V), values = pair, host(pair[0])
        noise = EPS * max(values[0], products.cancellation * diagonal.max())
        rank = int(np.count_nonzero(ROUGH * values > noise))
        if rank < len(values) and not (
            may_drop(values, rank, noise, V) and _is_null(data, pair, rank, columns, scale)
        ):
            return None
        d, V = squares[:rank] ** 0.5, V[:, :rank]
        with blas_for(data.p if data.k < 256 else 0):
            z = V.T @ xy / d[:, None]
        rss = products.yy - column_dots(z, z)
        if host(rss < CANCELS * products.yy).any():
            return None
        return _assemble(problem, (d, z, rss, V, columns), "gram-eigh", float(noise))


class FactorSvd(_Tall):
    """Decomposes a triangular factor of X, which keeps QR's digits at every alpha."""

    needs_host = is_last_resort = True
    # The error that a Cholesky factor may have before QR takes its place, if units differ widely.
    graded_tolerance: ClassVar[float] = TOLERANCE

    def decompose(self, problem: Problem) -> Spectrum:
        products = cross_products(data := problem.data)
        varies, scale = problem.scales
        if not (columns := np.flatnonzero(varies)).size:
            z, V = np.zeros((0, data.k)), np.zeros((0, 0))
            return _assemble(problem, (np.zeros(0), z, products.yy, V, columns), "mean")
        norms = np.sqrt(np.abs(products.squares)) / scale
        is_graded = norms.max() > _GRADED * norms[columns].min()
        tolerance = self.graded_tolerance if is_graded else TOLERANCE
        factor = factorize(data, products, columns, tolerance)
        with blas_for(len(columns)):
            square, basis = _full_rank(factor, norms[factor.order])
            U, d, V = graded_svd(square)
            z = U.T @ factor.z
            V = V if basis is None else basis @ V
        noise = _noise(factor, d * d, V * norms[factor.order, None])
        rss = np.where(factor.rss > (32 * EPS) ** 2 * products.yy, factor.rss, 0.0)
        return _assemble(problem, (d, z, rss, V, factor.order), factor.route, noise)


class RoughFactorSvd(FactorSvd):
    """Spares graded columns a QR where alpha is large enough to hide a Cholesky factor's error."""

    is_last_resort, graded_tolerance = False, ROUGH

    def serves(self, alpha: float) -> bool:
        return (alpha > 0 or self.has_decomposed) and super().serves(alpha)


def _is_null(
    data: Data, pair: tuple[Array, Array], rank: int, columns: Array, scale: Array
) -> bool:
    """Tell from X itself whether the last eigenvectors are null, as with a full set of levels."""
    (squares, V), products = pair, cross_products(data)
    if len(V) - rank == len(products.known.categories):
        return True
    trials = np.zeros((data.p, PROBES))
    trials[columns] = V[:, rank:] @ probes(len(V) - rank) / scale[columns, None]
    gradient, left = residual_products(data, products.centre, np.zeros((data.p, data.k)), trials)
    in_range = V[:, :rank].T @ (gradient[:, data.k :] / scale[:, None])[columns]
    left = left[data.k :] - (1 / squares[:rank]) @ in_range**2
    return bool((left <= RANK_TOLERANCE**2 * (np.abs(products.squares) @ trials**2)).all())


def _noise(factor: Factor, squares: Array, V: Array) -> float:
    """Return one error for all d² that asks for the same least alpha as each one's own.

    V's rows are multiplied by their columns' norms, since each product's rounding is.
    """
    if factor.error <= TOLERANCE:
        return float(factor.error * squares[-1])
    noises = factor.rounding * column_dots(V, V)
    reach = max(float((noises / TOLERANCE - squares).max()), 0.0)
    return float((noises / (squares + reach)).max() * (squares[-1] + reach))


def _full_rank(factor: Factor, norms: Array) -> tuple[Array, Array | None]:
    """Return F and B with X̃ = QFB', where F is square and B has orthonormal columns.

    Mixing a large column's rounding error into a small column would swamp it. So exact
    dependencies stay exact here: noise in T is cleared, and elimination preserves zeros.
    """
    R, T = factor.R, factor.T
    if not T.size:
        return R * norms, None
    T = np.where(np.abs(T) > RANK_TOLERANCE, T, 0.0)
    lower, upper = scipy.linalg.lu((np.hstack([np.eye(len(R)), T]) * norms).T, permute_l=True)
    C = np.linalg.cholesky(lower.T @ lower)
    return R @ upper.T @ C, scipy.linalg.solve_triangular(C, lower.T, lower=True).T


def _assemble(problem: Problem, parts: tuple[Array, ...], route: str, noise: float = 0) -> Spectrum:
    """`parts` are d, z, the RSS, some rows of V, and the columns that those belong to."""
    (d, z, rss, V, columns), data = parts, problem.data
    V, centre = scatter(V, columns, data.p), cross_products(data).centre
    scale, free = like(problem.scales[1], d), int(data.fit_intercept)
    return Spectrum(d, z, rss, V, None, centre, scale, data.count, free, route, noise)
