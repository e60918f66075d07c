"""Solvers of (K + alpha/w)a = y - b. Their coefficients are the dual ones."""

from typing import Any

import numpy as np
import scipy.linalg

from ridgekit.backend.arrays import Array, double, host, like, namespace, zeros
from ridgekit.backend.threads import serial_blas, threaded_dot
from ridgekit.data.centre import Centre
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.model.spectrum import LeftVectors, Spectrum
from ridgekit.numerics.cholesky import Cholesky, probes, relative_size, times_upper, whitening
from ridgekit.numerics.conjugate_gradients import Iterated, Limits, conjugate_gradients
from ridgekit.numerics.contrasts import Contrasts
from ridgekit.numerics.eigen import eigh
from ridgekit.numerics.low_rank import LowRank
from ridgekit.numerics.tolerances import EPS, GOAL, TOLERANCE
from ridgekit.solvers.base import Decomposition, Solver

# The search keeps K + alpha·I at least this far from singular, relative to its norm.
_FLOOR = 1e-12
# More centres make the preconditioner dearer, and the steps fewer.
_ROWS_PER_CENTRE = 14
# More first steps foretell the rest better, and waste more where the attempt is given up.
_TRIAL_STEPS = 5


def _centred(rows: Any) -> tuple[Array, Centre, Contrasts]:
    """Return √w y, with the intercept's direction taken out."""
    root = rows.root_weights()
    weight = float(root @ root)
    share, Y = root * root / weight * int(rows.fit_intercept), double(rows.y())
    Y = Y - (y_origin := Y[0, :] * int(rows.fit_intercept))
    x_offset = share @ rows.x() if rows.fit_intercept else zeros(rows.p, Y)
    centre = Centre(zeros(rows.p, Y), x_offset, y_origin, share @ Y, weight)
    contrasts = Contrasts.of(root if rows.fit_intercept else None)
    Y -= centre.y_offset
    return contrasts.reduce(Y if rows.weights is None else Y * root[:, None]), centre, contrasts


def _reduced(rows: Any) -> tuple[Array, Array, Centre, Contrasts, float]:
    """Also return √w K √w without that direction, and its norm."""
    (y, centre, contrasts), xp, root = _centred(rows), namespace(rows.X), rows.root_weights()
    K = rows.square() if rows.weights is None else rows.square() * root[:, None] * root
    size = float(np.linalg.norm(K) if xp is np else xp.linalg.matrix_norm(K))
    if not np.isfinite(size + float(xp.sum(centre.y_offset))):
        rows.refuse_values()
    return contrasts.reduce(contrasts.reduce(K).T).T, y, centre, contrasts, size


def _solution(
    rows: Any, reduced: Array, centre: Centre, contrasts: Contrasts, route: str
) -> Solution:
    dual = rows.spread(contrasts.expand(reduced) * rows.root_weights()[:, None])
    return Solution(dual, centre.intercept(dual), route)


def affordable_kernel_steps(n: int, k: int) -> int:
    """Return how many products with K take half the time of its factorisation."""
    # A product reads K from memory, at the cost of some 20 columns' arithmetic.
    return int(n / 6 / (2 * (k + 16)))


class KernelCg(Solver):
    """Conjugate gradients, with K's approximation from some of its columns as the preconditioner.

    It gives up after a few steps if those foretell that it would be no quicker than Cholesky.
    """

    def solve(self, alphas: Array) -> Solution | None:
        rows: Any = self.data
        K, root, alpha = rows.square(), rows.root_weights()[:, None], float(alphas[0])
        y, centre, contrasts = _centred(rows)
        if not (alpha and (near := _nystrom(K, root, contrasts, alpha))):
            return None
        if not EPS * near.values[0] < TOLERANCE:
            return None

        def normal(dual: Array) -> Array:
            return contrasts.reduce(root * threaded_dot(K, root * contrasts.expand(dual)))

        def left(dual: Array) -> Array:
            return y - normal(dual) - alpha * dual

        def iterate(right: Array, limits: Limits) -> Iterated:
            diagonal, each = np.full(len(y), alpha), np.full(rows.k, alpha)
            return conjugate_gradients(normal, diagonal, right, each, limits, True, near.solve)

        most = affordable_kernel_steps(rows.n, rows.k)
        dual, _, errors = iterate(y, Limits(GOAL, _TRIAL_STEPS))
        if not (error := errors.max()) < (GOAL / 10) ** (_TRIAL_STEPS / most):
            return None
        dual += iterate(left(dual), Limits(GOAL / 10 / max(error, GOAL), most)).solution
        # Cholesky would leave a residual of this size.
        allowed = (GOAL + 8 * EPS * near.values[0]) * alpha * np.linalg.norm(dual, axis=0)
        if not (np.linalg.norm(left(dual), axis=0) <= 4 * allowed).all():
            return None
        return _solution(rows, dual, centre, contrasts, "kernel-cg")


def _nystrom(K: Array, root: Array, contrasts: Contrasts, alpha: float) -> LowRank | None:
    """Approximate the reduced K + alpha·I from random rows."""
    some = np.random.default_rng(0).permutation(len(K))[: len(K) // _ROWS_PER_CENTRE]
    chosen, basis = whitening(K[np.ix_(some, some)], 1e-10)
    if not chosen.size:
        return None
    return LowRank.of(contrasts.reduce(times_upper(K[some[chosen]].T, basis) * root), alpha)


class KernelCholesky(Solver):
    def solve(self, alphas: Array) -> Solution | None:
        rows: Any = self.data
        # NumPy's BLAS threads would spin through SciPy's Cholesky.
        with serial_blas(rows.n > 100):
            K, y, centre, contrasts, size = _reduced(rows)
        if not (K.shape[0] and (cholesky := Cholesky.of(K, alphas[0]))):
            return None
        if alphas[0] < 100 * _FLOOR * size:
            once = cholesky.solve(like(probes(K.shape[0]), K))
            if not EPS * size * relative_size(cholesky.solve(once), once) < 0.01:
                return None
        return _solution(rows, cholesky.solve(y), centre, contrasts, "kernel-cholesky")


class KernelEigh(Decomposition):
    """Keeps every eigenvalue as it is, so results are those of K + alpha·I, definite or not."""

    is_last_resort = True

    def decompose(self, problem: Problem) -> Spectrum:
        rows: Any = problem.data
        K, y, centre, contrasts, size = _reduced(rows)
        if (pair := eigh(K)) is None:
            values, vectors = scipy.linalg.eigh(host(K), driver="ev")
            pair = like(values[::-1], K), like(vectors[:, ::-1], K)
        xp, (values, U), least = namespace(K), pair, EPS**2 * size or 1e-100
        values = xp.where(abs(values) > least, values, least)
        d, z, U = xp.sign(values) * xp.sqrt(abs(values)), U.T @ y, contrasts.expand(U)
        left = LeftVectors(U, xp.broadcast_to(zeros(1, K), (rows.n, rows.k)), zeros(rows.n, K))
        margin = max(_FLOOR, 10 * rows.rounding) * size
        floor = max(margin - float(values[-1]), 0.0) if values.shape[0] else 0.0
        right, scale = rows.spread(U * rows.root_weights()[:, None] / d), zeros(rows.p, K) + 1
        parts = (d, z, zeros(rows.k, K), right, left, centre, scale)
        return Spectrum(*parts, rows.n, int(rows.fit_intercept), "kernel-eigh", floor=floor)

    def solution(self, spectrum: Spectrum, alphas: Array) -> Solution:
        """Solve by least squares where K + alpha·I is singular."""
        xp, values = namespace(spectrum.d), (spectrum.d * abs(spectrum.d))[:, None]
        noise = 8 * EPS * float(xp.linalg.vector_norm(values))
        # Beside a tiny alpha, an eigenvalue that is only rounding error would add only noise.
        sums = abs(values + like(alphas, values))
        is_real = (sums > noise) & ((abs(values) > noise) | (sums > 1e8 * noise))
        dual = spectrum.right @ (xp.where(is_real, spectrum.gain(alphas), 0.0) * spectrum.z)
        return Solution(dual, spectrum.centre.intercept(dual), spectrum.route)
