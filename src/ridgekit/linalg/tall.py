"""The spectrum of data with more rows than columns."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from ridgekit.arrays import EPS, Array
from ridgekit.linalg.cross_products import column_scales, cross_products
from ridgekit.linalg.factor import CANCELS, Factor, factorize
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import RANK_TOLERANCE, ROUGH, LeftVectors, Spectrum
from ridgekit.linalg.svd import eigh, quick_svd
from ridgekit.linalg.threads import blas_for


def fast_spectrum(rows: Problem) -> Spectrum | None:
    """Decompose X'X. Return None if that leaves too few digits for any use."""
    products = cross_products(rows)
    varies, scale = column_scales(rows, products.xx.diagonal(), products.centre.weight)
    columns = np.flatnonzero(varies)
    xx = products.xx if varies.all() else products.xx[np.ix_(columns, columns)]
    if rows.is_scaled:
        xx = xx / np.outer(scale[columns], scale[columns])
    diagonal = xx.diagonal()
    if not columns.size or EPS * diagonal.max() > ROUGH * diagonal.min() or not (pair := eigh(xx)):
        return None
    squares, V = pair
    noise = EPS * max(squares[0], products.cancellation * diagonal.max())
    if noise >= ROUGH * squares[-1]:
        return None
    d = np.sqrt(squares)
    with blas_for(rows.p if rows.k < 256 else 0):
        z = V.T @ (products.xy[columns] / scale[columns, None]) / d[:, None]
    rss = products.yy - np.einsum("ij,ij->j", z, z)
    if (rss < CANCELS * products.yy).any():
        return None
    return _assemble(rows, d, z, rss, V, columns, scale, "gram-eigh", noise)


def careful_spectrum(rows: Problem) -> Spectrum:
    """Decompose a triangular factor of X, which keeps QR's digits at every alpha."""
    products = cross_products(rows)
    squares = products.xx.diagonal()
    varies, scale = column_scales(rows, squares, products.centre.weight)
    columns = np.flatnonzero(varies)
    if not columns.size:
        z, V = np.zeros((0, rows.k)), np.zeros((0, 0))
        return _assemble(rows, np.zeros(0), z, products.yy, V, columns, scale, "mean")
    factor = factorize(rows, products, columns)
    with blas_for(len(columns)):
        square, basis = _full_rank(factor, np.sqrt(squares[factor.order]) / scale[factor.order])
        U, d, V = quick_svd(square)
        z = U.T @ factor.z
        V = V if basis is None else basis @ V
    rss = np.where(factor.rss > (32 * EPS) ** 2 * products.yy, factor.rss, 0.0)
    return _assemble(rows, d, z, rss, V, factor.order, scale, factor.route)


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


def _assemble(
    rows: Problem,
    d: Array,
    z: Array,
    rss: Array,
    V: Array,
    columns: Array,
    scale: Array,
    route: str,
    noise: float = 0.0,
) -> Spectrum:
    right = np.zeros((rows.p, len(d)))
    right[columns] = V
    centre, free = cross_products(rows).centre, int(rows.fit_intercept)
    return Spectrum(d, z, rss, right, None, centre, scale, rows.count, free, route, noise)


def left_blocks(rows: Rows, spectrum: Spectrum, span: range) -> Iterator[tuple[slice, LeftVectors]]:
    """Yield U = X̃V/d for the rows in `span`, a block at a time."""
    centre = spectrum.centre
    basis, z = spectrum.whitened, spectrum.all_z
    offset, f = centre.x_offset @ basis, len(z) - spectrum.rank
    for part, X, Y, root in rows.blocks(span, centre.x_origin, centre.y_origin):
        U = X @ basis
        U -= offset if rows.weights is None else root[:, None] * offset
        residuals = Y - root[:, None] * centre.y_offset - U @ z
        leverage = np.einsum("ij,ij->i", U, U) + rows.fit_intercept / centre.weight * root * root
        yield part, LeftVectors(U[:, f:], residuals, 1 - leverage)
