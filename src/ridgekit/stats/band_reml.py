"""The exact REML penalties of a few targets' bands: the variance components of a mixed model."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy import optimize
from scipy.linalg import lapack

from ridgekit.arrays import EPS, Array, host, like
from ridgekit.linalg.banded import Banded
from ridgekit.linalg.centre import column_scales
from ridgekit.linalg.cross_products import cross_products
from ridgekit.linalg.factor import factorize
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.threads import blas_for

# How far, in logs, a penalty may go from its band's mean eigenvalue.
_BELOW, _ABOVE = 20.0, 25.0
_WARM_UP_STEPS = 4


class Terms(NamedTuple):
    """Q, the log-determinant, and for each band its degrees of freedom and alpha·‖β‖²."""

    Q: float
    log_det: float
    df: Array
    cost: Array


def optimise(banded: Banded) -> tuple[Array, Array]:
    """Return each target's penalties, (k, bands), and its REML score."""
    evaluate, spare = _dual(banded) if banded.is_dual else _primal(banded)
    sizes = np.clip(np.bincount(banded.bands, ~banded.is_free), 1, banded.problem.n)
    with blas_for(min(banded.problem.n, banded.problem.p)):
        results = [
            _minimise(partial(evaluate, j), spare, np.log(banded.traces / sizes))
            for j in range(banded.problem.k)
        ]
    return np.array([alphas for alphas, _ in results]), np.array([score for _, score in results])


def _minimise(evaluate: Callable[[Array], Terms], spare: int, centre: Array) -> tuple[Array, float]:
    """Take a few Fellner-Schall steps, which are safe from afar, and finish by L-BFGS."""
    logs, low, high = centre, centre - _BELOW, centre + _ABOVE
    for _ in range(_WARM_UP_STEPS):
        terms = evaluate(np.exp(logs))
        if terms.Q <= 0:
            return np.full(len(logs), np.inf), 0.0
        ratios = (terms.Q / spare * terms.df + 1e-300) / (terms.cost + 1e-300)
        logs = np.clip(logs + np.clip(np.log(np.abs(ratios)), -3, 3), low, high)
    unit = np.sqrt(np.maximum(terms.df, 1.0))

    def objective(scaled: Array) -> tuple[float, Array]:
        Q, log_det, df, cost = evaluate(np.exp(scaled / unit))
        return spare * np.log(Q / terms.Q) + log_det, (spare * cost / Q - df) / unit

    bounds = optimize.Bounds(low * unit, high * unit)
    options = {"ftol": 1e-15, "gtol": 1e-6, "maxls": 8}
    best = optimize.minimize(
        objective, logs * unit, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    logs = best.x / unit
    # A band that is still being pushed out, with next to nothing left, is out.
    gone = (
        (evaluate(np.exp(logs)).df < 1e-4) & (best.jac <= 1e-9)
        if (logs > centre + 8).any()
        else False
    )
    return np.where(gone, np.inf, np.exp(logs)), float(best.fun + spare * np.log(terms.Q))


def _inverse(matrix: Array, ridge: Array) -> tuple[Array, float]:
    """Return the inverse Cholesky factor of matrix + diag(ridge), and the log-determinant."""
    shifted = matrix.copy()
    shifted[np.diag_indices_from(shifted)] += ridge
    factor = scipy.linalg.cholesky(shifted.T, lower=True, overwrite_a=True, check_finite=False)
    log_det = 2 * float(np.log(factor.diagonal()).sum())
    return lapack.dtrtri(factor, lower=1, overwrite_c=1)[0], log_det


def _primal(banded: Banded) -> tuple[Callable[[int, Array], Terms], int]:
    problem = banded.problem.to_host() if isinstance(banded.problem, Rows) else banded.problem
    products = cross_products(problem)
    varies, scale = column_scales(problem, products.squares, products.centre.weight)
    xx, xy, yy = products.xx / np.outer(scale, scale), products.xy / scale[:, None], products.yy
    free, kept = np.flatnonzero(banded.is_free & varies), np.flatnonzero(~banded.is_free)
    spare = problem.count - problem.fit_intercept
    if free.size:
        R, _, order, z, yy, *_ = factorize(problem, products, free)
        basis, spare = order[: len(R)], spare - len(R)
        overlap = scipy.linalg.solve_triangular(
            R, xx[basis] / np.sqrt(xx.diagonal()[basis, None]), trans="T"
        )
        xx, xy = xx - overlap.T @ overlap, xy - overlap.T @ z
    if len(kept) < problem.p:
        xx, xy = xx[np.ix_(kept, kept)], xy[kept]
    bands = banded.bands[kept]

    def evaluate(j: int, alphas: Array) -> Terms:
        ridge = np.maximum(alphas[bands], 1e-13 * xx.diagonal())
        inverse, log_det = _inverse(xx, ridge)
        half = inverse @ xy[:, j]
        kept_share = 1 - ridge * np.einsum("ij,ij->j", inverse, inverse)
        df, cost = (
            np.bincount(bands, v, banded.count) for v in (kept_share, ridge * (half @ inverse) ** 2)
        )
        return Terms(max(yy[j] - half @ half, EPS * yy[j]), log_det - np.log(ridge).sum(), df, cost)

    return evaluate, spare


def _dual(banded: Banded) -> tuple[Callable[[int, Array], Terms], int]:
    kernels, y = [host(products.xx) for products in banded.products], host(banded.products[0].y)
    if banded.is_free.any():
        products = banded.outer(banded.is_free)
        F = host(products.times(like(np.eye(products.rows.p), products.xx)))
        norms = np.linalg.norm(F, axis=0)
        Q = scipy.linalg.null_space((F / np.where(norms > 0, norms, 1)).T)
        kernels, y = [Q.T @ kernel @ Q for kernel in kernels], Q.T @ y

    def evaluate(j: int, alphas: Array) -> Terms:
        inverse, log_det = _inverse(
            sum(K / alpha for K, alpha in zip(kernels, alphas, strict=True)), 1.0
        )
        precision = inverse.T @ inverse
        dual = precision @ y[:, j]
        df, cost = np.array([[np.vdot(precision, K), dual @ K @ dual] for K in kernels]).T / alphas
        return Terms(float(dual @ y[:, j]), log_det, df, cost)

    return evaluate, len(y)
