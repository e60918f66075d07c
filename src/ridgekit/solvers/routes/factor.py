"""A triangular factor of tall data, as accurate as QR's, with dependent columns set apart."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import SERIAL_CHOLESKY, blas_for, blas_for_fit, map_spans
from ridgekit.data.base import Data
from ridgekit.data.cross_products import CrossProducts
from ridgekit.data.residuals import residual_products
from ridgekit.data.rows import Rows
from ridgekit.numerics.cholesky import probes
from ridgekit.numerics.tolerances import EPS, RANK_TOLERANCE, TOLERANCE

# When least squares leaves less than this share of y'y, subtraction gives too few digits of it.
CANCELS = 1e-5


class Factor(NamedTuple):
    """X̂[:, order] = QR [I T], where X̂ has the varying columns, centred, at unit norm.

    Unit norms make the rank independent of the columns' units.

    Attributes:
        R: (r, r), upper triangular.
        T: Each dependent column in terms of the first r.
        order: Column numbers in X.
        z: (r, k), Q'y.
        rss: (k,).
        rounding: The absolute error in R'R, or 0 if it is as good as QR's.
        error: The relative error that this leaves in least squares.
    """

    R: Array
    T: Array
    order: Array
    z: Array
    rss: Array
    route: str
    rounding: float = 0.0
    error: float = 0.0


def factorize(
    data: Data, products: CrossProducts, columns: Array, tolerance: float = TOLERANCE
) -> Factor:
    """Factorise `columns` by Cholesky if its error is within `tolerance`, and otherwise by QR."""
    norms = np.sqrt(np.abs(products.xx.diagonal()))
    with blas_for_fit(len(columns), len(columns), data.k, SERIAL_CHOLESKY):
        if factor := _by_cholesky(data, products, columns, norms, tolerance):
            return factor
    with blas_for(len(columns)):
        return _by_qr(data, products, columns, norms)


def _solve(R: Array, right: Array, trans: str = "N") -> Array:
    return scipy.linalg.solve_triangular(R, right, trans=trans, check_finite=False)


def _by_cholesky(
    data: Data, products: CrossProducts, columns: Array, norms: Array, tolerance: float
) -> Factor | None:
    correlation = products.xx[np.ix_(columns, columns)] / np.outer(norms[columns], norms[columns])
    upper, pivots, rank, _ = lapack.dpstrf(correlation, tol=1e-11)
    R, order = np.triu(upper[:rank, :rank]), columns[pivots - 1]
    # Two steps of inverse iteration estimate the reciprocal of the least eigenvalue.
    once = lapack.dpotrs(R, probes(rank))[0]
    inverse_norm = np.linalg.norm(lapack.dpotrs(R, once)[0]) / np.linalg.norm(once)
    rounding = EPS * products.cancellation * float(np.linalg.norm(correlation))
    if (error := float(rounding * inverse_norm)) > tolerance:
        return None
    basis, dependent = order[:rank], order[rank:]
    z = _solve(R, products.xy[basis] / norms[basis, None], "T")
    T = _solve(R, upper[:rank, rank:])
    rss = products.yy - (z * z).sum(axis=0)
    known = _known_dependence(products, norms, basis, dependent)
    T = T if known is None else known
    if (known is None and dependent.size) or (rss < CANCELS * products.yy).any():
        if error > TOLERANCE:
            return None
        # Cross-products cannot tell 1e-8 from 0, so measure what is left over in X itself.
        k = data.k
        coef = np.zeros((data.p, k + len(dependent)))
        coef[basis] = np.hstack([_solve(R, z), T]) / norms[basis, None]
        coef[dependent, k + np.arange(len(dependent))] = -1 / norms[dependent]
        gradient, squares = residual_products(data, products.centre, coef[:, :k], coef[:, k:])
        step = _solve(R, gradient[basis] / norms[basis, None], "T")
        left = np.maximum(squares - (step * step).sum(axis=0), 0)
        if (left[k:] > RANK_TOLERANCE**2).any():
            return None
        z, T, rss = z + step[:, :k], T + _solve(R, step[:, k:]), left[:k]
        return Factor(R, T, order, z, rss, "cholesky-svd")
    return Factor(R, T, order, z, rss, "cholesky-svd", rounding, error)


def _known_dependence(
    products: CrossProducts, norms: Array, basis: Array, dependent: Array
) -> Array | None:
    """Return T exactly, if the dependent columns are just one level of each category."""
    category = np.full(len(norms), -1)
    for number, levels in enumerate(products.known.categories):
        category[levels] = number
    if sorted(category[dependent]) != list(range(len(products.known.categories))):
        return None
    return (category[basis, None] == category[dependent]) * -norms[basis, None] / norms[dependent]


def _by_qr(data: Data, products: CrossProducts, columns: Array, norms: Array) -> Factor:
    centre, free = products.centre, int(data.fit_intercept)
    width = free + len(columns)
    kept = slice(None) if len(columns) == data.p else columns

    def merge(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        top, lost = _triangularize(np.vstack([a[0], b[0]]), width)
        return top, a[1] + b[1] + lost

    def reduce_span(part: Rows, span: range) -> tuple[Array, Array]:
        stack: list[Array] = []
        rss = np.zeros(part.k)
        for done, X, Y, root in part.blocks(span, centre.x_origin, centre.y_origin, sparse=False):
            stack.append(np.hstack([np.ones((len(X), free)) * root, X[:, kept], Y]))
            if done.stop == span.stop or sum(map(len, stack)) >= 4 * width:
                top, lost = _triangularize(np.vstack(stack), width)
                stack, rss = [top], rss + lost
        return stack[0], rss

    top, rss = data.map_reduce(
        lambda part: reduce(merge, map_spans(partial(reduce_span, part), part.n, part.p + part.k)),
        merge,
    )
    # Dropping the intercept's row and column centres the rest.
    Q, upper, pivots = scipy.linalg.qr(top[free:, free:width] / norms[columns], pivoting=True)
    z = Q.T @ top[free:, width:]
    rank = np.count_nonzero(np.abs(upper.diagonal()) > RANK_TOLERANCE)
    R = upper[:rank, :rank]
    rss += (z[rank:] ** 2).sum(axis=0)
    return Factor(R, _solve(R, upper[:rank, rank:]), columns[pivots], z[:rank], rss, "qr-svd")


def _triangularize(A: Array, width: int) -> tuple[Array, Array]:
    """Reduce A = [X Y], X having `width` columns, to [R Q'Y] and the squares that Y loses."""
    if A.shape[1] <= 2 * width:
        R: Array = np.linalg.qr(A, mode="r")
        return R[:width], (R[width:, width:] ** 2).sum(axis=0)
    Q, R = np.linalg.qr(A[:, :width])
    z = Q.T @ A[:, width:]
    return np.hstack([R, z]), ((A[:, width:] - Q @ z) ** 2).sum(axis=0)
