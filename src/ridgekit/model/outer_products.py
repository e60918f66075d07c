"""Products of wide data, XX' above all, in blocks of columns."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ridgekit.backend.arrays import Array, column_dots, double, host, like, namespace, subtract
from ridgekit.backend.sparse import row_range
from ridgekit.backend.threads import blocks, map_spans, thread_budget
from ridgekit.data.centre import Centre, Pilot, origins, with_pilot
from ridgekit.data.rows import Rows
from ridgekit.model.penalty import Penalty
from ridgekit.numerics.contrasts import Contrasts
from ridgekit.numerics.tolerances import LARGEST, SMALLEST

# Weights within this ratio leave the weighted mean near the plain one.
_EVEN = 30.0
# Within this many standard deviations of zero, leaving a mean in costs under two digits.
_FAR = 30.0
# A column dominates when its squares are this many times a typical eigenvalue of XX'.
_DOMINANT = 1e3
# On fewer rows, an SVD of all the columns costs less than setting the dominant ones apart.
_LEAST_ROWS_TO_SET_APART = 32
# With fewer products than this for each entry, sparse strips cost more to set up than they save.
_PRODUCTS_PER_ENTRY = 8
# Past this many times the usual squares, a column leaves the others too few digits of a kernel.
SWAMPS = 1e7


@dataclass(frozen=True, eq=False)
class OuterProducts:
    """X̃X̃' and the targets in the basis N of contrasts, which has m = n - free columns.

    Attributes:
        xx: (m, m), of all the columns but the large ones.
        y: (m, k).
        mass: The eigenvalue that the intercept took out of xx. Its rounding error stays.
        large: The few columns, such as a timestamp, whose rounding would swamp the others.
        H: (m, h), those columns in the basis N. The products below leave them out.
        far: The columns whose origin must be subtracted before any product, or None for all.
        squares: (p,), the columns' centred sums of squares, if standardised or `whole`.
    """

    rows: Rows
    centre: Centre
    scale: Array
    contrasts: Contrasts
    xx: Array
    y: Array
    mass: float
    large: Array
    H: Array
    far: Array | None
    squares: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, rows: Rows, penalty: Penalty, *, whole: bool = False) -> OuterProducts:
        """Refuse values that are not finite. If `whole`, no large column is set apart."""
        products = _one_pass(rows, penalty, whole)
        size = _trace(products.xx) + products.mass + (products.H**2).sum()
        size += host(column_dots(products.y, products.y)).sum()
        means = host(products.scale).sum() + host(products.centre.y_offset).sum()
        if not (size < LARGEST**2 and np.isfinite(means)):
            rows.refuse_values()
        return products

    def transpose_times(self, dual: Array, *, unshifted: bool = False) -> Array:
        """Return X̃'N dual, with shape (p, j).

        The dual adds up to zero, so the origin changes only the rounding. `unshifted` leaves it
        out of the columns near zero, at a cost that is small beside the error of XX' itself.
        """
        rows, origin, far = self.rows, self.centre.x_origin, self.far if unshifted else None
        shift = origin if far is None else np.zeros(rows.p)
        dual = self.contrasts.expand(dual)
        dual = dual if rows.weights is None else dual * rows.root_weights()[:, None]

        def fill(span: range) -> None:
            for part, X in _columns(rows, shift, span):
                np.matmul(X.T, dual, out=result[part])

        if type(rows.X) is np.ndarray:
            result = np.empty((rows.p, dual.shape[1]))
            _spans(rows, fill)
        else:
            result = namespace(dual).concat(
                [X.T @ dual for _, X in _columns(rows, shift, range(rows.p))]
            )
        if far is not None and far.size:
            result[far] = _some(rows, origin, far).T @ dual
        if len(self.large):
            result[self.large] = 0
        if (host(self.scale) != 1).any():
            result /= self.scale[:, None]
        return result

    def times(self, scaled_coef: Array) -> Array:
        """Return N'X̃ scaled_coef, with shape (m, j)."""
        rows, coef = self.rows, scaled_coef / self.scale[:, None]
        if len(self.large):
            coef[self.large] = 0

        def product(span: range) -> Array:
            return sum(X @ coef[part, :] for part, X in _columns(rows, self.centre.x_origin, span))

        fitted = sum(_spans(rows, product))
        return self.contrasts.reduce(fitted * rows.root_weights()[:, None])


def _trace(matrix: Array) -> float:
    return float(namespace(matrix).linalg.trace(matrix))


def _origins(rows: Rows, pilot: Pilot) -> tuple[Array, Array, Array | None]:
    """Return the origins of X and Y, and the columns that are far from zero."""
    even = rows.weights is None or rows.weights.max() < _EVEN * rows.weights.min()
    if even or not rows.fit_intercept or rows.stays_sparse:
        far = np.flatnonzero(pilot.x**2 > _FAR**2 * pilot.variances)
        few = even and type(rows.X) is np.ndarray and len(far) < rows.p // 8
        return *origins(rows, pilot), far if few else None
    # One heavy row can hold the weighted mean far from the others.
    weights = host(rows.row_weights())
    heaviest = np.array([np.argmax(weights)])
    x, share = double(rows.x(heaviest)[0, :]), like(weights / weights.sum(), rows.X)
    steps = [share @ X for _, X in _columns(rows, x, range(rows.p))]
    return x + namespace(x).concat(steps), double(rows.y(heaviest)[0, :]), None


def _large(rows: Rows, variances: Array, wanted: bool) -> Array:
    """Return the columns that alone would make XX' ill-conditioned, if they are few."""
    none, most = np.zeros(0, dtype=np.intp), rows.n // 4
    if not wanted or rows.n < _LEAST_ROWS_TO_SET_APART or type(rows.X) is not np.ndarray:
        return none
    # The other columns' variances add up to about a typical eigenvalue.
    typical = np.partition(variances, rows.p - most)[: rows.p - most].sum()
    large = np.flatnonzero(rows.n * variances > _DOMINANT * typical)
    return large if typical > 0 and len(large) < most else none


def _some(rows: Rows, origin: Array, columns: Array) -> Array:
    return rows.X[:, columns][rows.numbers(slice(None))] - origin[columns]


def _one_pass(rows: Rows, penalty: Penalty, whole: bool) -> OuterProducts:
    (rows, pilot), root = with_pilot(rows), rows.root_weights()
    x_origin, y_origin, far = _origins(rows, pilot)
    large = _large(rows, pilot.variances, not whole and penalty.is_plain)
    weight = float(root @ root)
    share = rows.row_weights() / weight * int(rows.fit_intercept)
    xx, x_offset, squares = _sums(rows, penalty, x_origin, share, large, whole)
    if rows.weights is not None:
        xx *= root[:, None] * root
    Y = double(rows.y()) - y_origin
    centre = Centre(x_origin, x_offset, y_origin, share @ Y, weight)
    contrasts = Contrasts.of(root if rows.fit_intercept else None)
    mass = float(root @ xx @ root) / weight * rows.fit_intercept
    xx = contrasts.reduce(contrasts.reduce(xx).T).T
    # Squares that overflowed stand in for the scales, so that the caller sees them.
    finite = np.isfinite(host(squares)).all()
    scale = penalty.scales(squares, weight) if finite else squares
    if finite and (penalty.standardizes or _trace(xx) <= SMALLEST**2):
        penalty.column_scales(rows, host(squares), weight)
    Y -= centre.y_offset
    y = contrasts.reduce(Y if rows.weights is None else Y * root[:, None])
    H = np.zeros((xx.shape[0], 0))
    if large.size:
        H = contrasts.reduce((_some(rows, x_origin, large) - x_offset[large]) * root[:, None])
    return OuterProducts(rows, centre, scale, contrasts, xx, y, mass, large, H, far, squares)


def _sums(
    rows: Rows, penalty: Penalty, origin: Array, share: Array, large: Array, whole: bool
) -> tuple[Array, Array, Array]:
    """Return XX' of the scaled columns about the origin, their means, and their squares."""
    weights, offsets, squares = rows.row_weights(), np.zeros(rows.p), np.zeros(rows.p)
    weight = float(host(weights).sum())

    def sums(span: range) -> Array:
        total = None
        for part, X in _columns(rows, origin, span, copy=not penalty.is_plain or bool(large.size)):
            offset = share @ X
            offsets[part] = left = host(offset)
            if penalty.standardizes and not rows.stays_sparse:
                X -= offset
                left = 0.0
            if penalty.standardizes or whole:
                plain = rows.weights is None and not rows.stays_sparse
                about_origin = host(column_dots(X, X) if plain else weights @ (X * X))
                squares[part] = np.maximum(about_origin - weight * left**2, 0)
            if not penalty.is_plain:
                X *= like(1 / penalty.scales(squares[part], weight, part), share)
            if large.size:
                X[:, large[(large >= part.start) & (large < part.stop)] - part.start] = 0
            term = _sparse_outer(X.tocsr()) if rows.stays_sparse else X @ X.T
            if total is not None:
                term += total
            total = term
        return total

    xx = reduce(operator.iadd, _spans(rows, sums, keeps=rows.n**2))
    return xx, like(offsets, share), like(squares, share)


def _sparse_outer(X: Array) -> Array:
    """Return XX', dense. SciPy's product has one thread, and forms both triangles."""
    n, counts = X.shape[0], np.bincount(X.indices)
    if (work := int(counts @ counts)) < _PRODUCTS_PER_ENTRY * X.nnz:
        return (X @ X.T).toarray()
    result = np.empty((n, n))
    cuts = np.linspace(0, n, 2 * (pairs := thread_budget()) + 1).astype(int)

    def fill(span: range) -> None:
        # A short strip and a long one together are an even share of the triangle.
        for i in (j for pair in span for j in (pair, 2 * pairs - 1 - pair)):
            start, stop = cuts[i : i + 2]
            strip = (row_range(X, 0, stop) @ row_range(X, start, stop).T).toarray()
            result[:stop, start:stop], result[start:stop, :stop] = strip, strip.T

    map_spans(fill, pairs, work // pairs)
    return result


def _spans[T](rows: Rows, work: Callable[[range], T], keeps: int = 0) -> list[T]:
    whole = rows.stays_sparse or rows.on_device
    return [work(range(rows.p))] if whole else map_spans(work, rows.p, rows.n, keeps)


def _columns(
    rows: Rows, origin: Array, span: range, *, copy: bool = False
) -> Iterator[tuple[slice, Array]]:
    """Yield float64 blocks of columns less the origin. Each is valid until the next.

    With `copy`, they may be written to.
    """
    if rows.stays_sparse:
        yield slice(None), rows.less(origin) if copy else rows.about(origin)
        return
    if rows.on_device:
        for part in blocks(span, max(2**25 // rows.n, 2048)):
            yield part, double(rows.x(columns=part)) - origin[part]
        return
    copy = copy or bool(origin.any()) or rows.X.dtype != np.float64
    size, buffer = len(span), None
    if copy or rows.index is not None or rows.is_sparse:
        # Rows whose length is a power of two compete for the same cache lines.
        size = min(max(2**18 // rows.n, min(3 * rows.n, 2000)) // 16 * 16 + 8, size)
    for part in blocks(span, size):
        X = rows.x(columns=part)
        if copy:
            if buffer is None:
                buffer = np.empty_like(X, dtype=np.float64, subok=False)
            X = subtract(X, origin[part], buffer[:, : X.shape[1]])
        yield part, X
