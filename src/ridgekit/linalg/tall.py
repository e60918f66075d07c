"""The spectrum of data with more rows than columns."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from ridgekit.arrays import EPS, Array, column_dots, host, like, scatter, take
from ridgekit.linalg.centre import column_scales
from ridgekit.linalg.cholesky import PROBES, probes
from ridgekit.linalg.cross_products import cross_products
from ridgekit.linalg.eigen import eigh, may_drop
from ridgekit.linalg.factor import CANCELS, Factor, factorize
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.residuals import residual_products
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import RANK_TOLERANCE, ROUGH, TOLERANCE, LeftVectors, Spectrum
from ridgekit.linalg.svd import quick_svd
from ridgekit.linalg.threads import blas_for

# Past this ratio of the columns' norms, a factor of X'X keeps more digits than its eigenvectors.
_GRADED = 100.0


def fast_spectrum(rows: Problem) -> Spectrum | None:
    """Decompose X'X. Return None if that leaves too few digits for any use."""
    products = cross_products(rows)
    varies, scale = column_scales(rows, products.squares, products.centre.weight)
    columns, diagonal = np.flatnonzero(varies), (products.squares / scale**2)[varies]
    if not columns.size or EPS * diagonal.max() > ROUGH * diagonal.min():
        return None
    xx, xy, scale = products.xx, products.xy, like(scale, products.xx)
    if rows.is_scaled:
        xx, xy = xx / (scale[:, None] * scale), xy / scale[:, None]
    if not varies.all():
        xx, xy = take(take(xx, columns), columns, 1), take(xy, columns)
    if not (pair := eigh(xx)):
        return None
    (squares, V), values = pair, host(pair[0])
    noise = EPS * max(values[0], products.cancellation * diagonal.max())
    rank = int(np.count_nonzero(ROUGH * values > noise))
    if rank < len(values) and not (
        may_drop(values, rank, noise, V) and _is_null(rows, pair, rank, columns, scale)
    ):
        return None
    d, V = squares[:rank] ** 0.5, V[:, :rank]
    with blas_for(rows.p if rows.k < 256 else 0):
        z = V.T @ xy / d[:, None]
    rss = products.yy - column_dots(z, z)
    if host(rss < CANCELS * products.yy).any():
        return None
    return _assemble(rows, d, z, rss, V, columns, scale, "gram-eigh", float(noise))


def _is_null(
    rows: Problem, pair: tuple[Array, Array], rank: int, columns: Array, scale: Array
) -> bool:
    """Tell from X itself whether the last eigenvectors are null, as with a full set of levels."""
    (squares, V), products = pair, cross_products(rows)
    trials = np.zeros((rows.p, PROBES))
    trials[columns] = V[:, rank:] @ probes(len(V) - rank) / scale[columns, None]
    gradient, left = residual_products(rows, products.centre, np.zeros((rows.p, rows.k)), trials)
    in_range = V[:, :rank].T @ (gradient[:, rows.k :] / scale[:, None])[columns]
    left = left[rows.k :] - (1 / squares[:rank]) @ in_range**2
    return bool((left <= RANK_TOLERANCE**2 * (np.abs(products.squares) @ trials**2)).all())


def careful_spectrum(rows: Problem, *, loose: bool = False) -> Spectrum:
    """Decompose a triangular factor of X, which keeps QR's digits at every alpha.

    If `loose` and the columns' units differ widely, they may be kept only at larger alphas.
    """
    products = cross_products(rows)
    squares = products.xx.diagonal()
    varies, scale = column_scales(rows, squares, products.centre.weight)
    columns = np.flatnonzero(varies)
    if not columns.size:
        z, V = np.zeros((0, rows.k)), np.zeros((0, 0))
        return _assemble(rows, np.zeros(0), z, products.yy, V, columns, scale, "mean")
    norms = np.sqrt(np.abs(squares)) / scale
    loose = loose and norms.max() > _GRADED * norms[columns].min()
    factor = factorize(rows, products, columns, ROUGH if loose else TOLERANCE)
    with blas_for(len(columns)):
        square, basis = _full_rank(factor, norms[factor.order])
        U, d, V = quick_svd(square)
        z = U.T @ factor.z
        V = V if basis is None else basis @ V
    noise = _noise(factor, d * d, V * norms[factor.order, None])
    rss = np.where(factor.rss > (32 * EPS) ** 2 * products.yy, factor.rss, 0.0)
    return _assemble(rows, d, z, rss, V, factor.order, scale, factor.route, noise)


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
    right = scatter(V, columns, rows.p)
    centre, free = cross_products(rows).centre, int(rows.fit_intercept)
    return Spectrum(d, z, rss, right, None, centre, scale, rows.count, free, route, noise)


def left_blocks(
    rows: Rows, spectrum: Spectrum, span: range, size: int
) -> Iterator[tuple[slice, LeftVectors]]:
    """Yield U = X̃V/d for the rows in `span`, a block at a time."""
    centre = spectrum.centre
    basis, z = spectrum.whitened, spectrum.all_z
    offset, f = centre.x_offset @ basis, z.shape[0] - spectrum.rank
    for part, X, Y, root in rows.blocks(
        span, centre.x_origin, centre.y_origin, sparse=True, size=size
    ):
        U = X @ basis
        U -= offset if rows.weights is None else root[:, None] * offset
        residuals = Y - root[:, None] * centre.y_offset - U @ z
        leverage = column_dots(U.T, U.T) + rows.fit_intercept / centre.weight * root * root
        yield part, LeftVectors(U[:, f:], residuals, 1 - leverage)
