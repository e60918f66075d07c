"""The restricted likelihood from X'X, or from each term's kernel."""

from functools import partial

import numpy as np

from ridgekit.backend.arrays import Array, column_dots, host
from ridgekit.backend.memory import require_memory
from ridgekit.data.cross_products import cross_products
from ridgekit.model.partialled import Partialled
from ridgekit.numerics.tolerances import EPS
from ridgekit.solvers.banded import Banded
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.likelihood.base import (
    LEAST_RIDGE,
    TRIAL_ROWS,
    Evaluation,
    Likelihood,
    has_levels,
    inverse,
    least_eigenvalue,
    membership,
)
from ridgekit.solvers.routes.factor import CANCELS

# Past this variance inflation among the free columns, their cross-products leave too few digits.
_MOST_INFLATION = 1e3


def factorised(banded: Banded) -> Likelihood:
    data, instead = banded.problem.data, "Use fewer terms, or one penalty for all."
    matrices = 2 * banded.count + 4 if banded.is_dual else 5
    require_memory(matrices * min(data.n, data.p) ** 2, "A penalty for each term", instead)
    banded = banded.narrowed() if banded.is_swamped else banded
    problem, columns = banded.problem, [term.columns for term in banded.terms]
    data, kept = problem.data, np.concatenate(columns)
    df, sizes = data.count - data.fit_intercept, list(map(len, columns))
    left = None if banded.is_dual else Partialled.of(problem, kept)
    if left and (
        left.inflation < _MOST_INFLATION
        and (left.yy >= CANCELS * host(cross_products(data).yy)).all()
    ):
        xx, xy, yy, squares, df = *left[:4], data.count - left.free
    elif not problem.penalty.is_scaling:
        # The rows of diag(d) V' have the same fits, with the free columns projected out.
        spectrum = AutoSolver(problem).spectrum().moved(host)
        F, y, rss = (spectrum.V * spectrum.d).T, spectrum.z, spectrum.rss
        df = spectrum.n - spectrum.free
        if banded.is_dual:
            kernels = [F[:, some] @ F[:, some].T for some in columns]
        else:
            F = F[:, kept]
            xx, xy, yy, squares = F.T @ F, F.T @ y, rss + column_dots(y, y), column_dots(F, F)
    else:
        kernels, y = [host(products.xx) for products in banded.products], host(banded.products[0].y)
        rss = np.zeros(data.k)
    least = np.array([least_eigenvalue(banded.gram(band)) for band in range(banded.count)])
    spectra = df, banded.bulks / np.clip(sizes, 1, data.n), least, banded.largest
    if not banded.is_dual:
        evaluate = partial(_primal, xx, xy, yy, LEAST_RIDGE * squares, membership(sizes))
        return Likelihood(evaluate, *spectra, np.full(len(sizes), True), data.p)
    trial = host(problem.rows.x(slice(min(TRIAL_ROWS, data.n))))
    is_scanned = np.array([not has_levels(trial, some) for some in columns])
    # Any lower, and the rounding in a kernel would outweigh the identity beside it.
    return Likelihood(partial(_dual, kernels, y, rss), *spectra, is_scanned, data.n, 100 * EPS)


def _primal(
    xx: Array, xy: Array, yy: Array, floor: Array, members: Array, j: int, alphas: Array
) -> Evaluation:
    root = np.sqrt(ridge := members @ alphas)
    # The floor only keeps the matrix definite. In the prior, it would favour large columns.
    R, log_det = inverse(xx.copy(), np.maximum(ridge, floor))
    coef = R @ xy[:, j]
    R *= root
    R *= -root[:, None]
    R[np.diag_indices_from(R)] += 1
    scaled = root * coef
    by_term = members * scaled[:, None]

    def block(term: int) -> tuple[Array, Array]:
        some = np.flatnonzero(members[:, term])
        return R[np.ix_(some, some)], scaled[some]

    Q = max(yy[j] - coef @ xy[:, j], EPS * yy[j])
    sums = R.diagonal() @ members, scaled @ by_term, by_term.T @ R @ by_term
    return Evaluation(Q, log_det - np.log(ridge).sum(), *sums, members.T @ (R * R) @ members, block)


def _dual(kernels: list[Array], y: Array, rss: Array, j: int, alphas: Array) -> Evaluation:
    precision, log_det = inverse(sum(K / a for K, a in zip(kernels, alphas, strict=True)), 1.0)
    dual = precision @ y[:, j]
    df = np.array([np.vdot(precision, K) for K in kernels]) / alphas
    fits = np.column_stack([K @ dual for K in kernels]) / alphas
    Q = float(dual @ y[:, j] + rss[j])
    return Evaluation(Q, log_det, df, dual @ fits, fits.T @ precision @ fits)
