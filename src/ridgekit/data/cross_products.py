"""Centred cross-products of tall data: one blocked, threaded pass, in parts that merge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array, column_dots, diagonal, host, like, namespace, take, zeros
from ridgekit.backend.threads import dot
from ridgekit.data.base import Data
from ridgekit.data.centre import Centre, origins
from ridgekit.data.constant import extent_of, joined, only_rounding
from ridgekit.data.rows import Rows
from ridgekit.numerics.tolerances import LARGEST, SMALLEST

# Past this cancellation in centring, the pass is repeated about the true mean.
MOST_CANCELLATION = 64.0
# A sparse product is made dense once for each block, so that must cover many entries.
_SPARSE_ENTRIES = 2**20


class Known(NamedTuple):
    """What a reader saw of the columns, and the products cannot show without another pass.

    Attributes:
        categories: Sets of two or more columns that add up to 1 in every row.
        indicators: Columns of 0 and 1, but for their gaps.
        constants: Columns that vary by rounding at most.
    """

    categories: tuple[slice, ...] = ()
    indicators: tuple[int, ...] = ()
    constants: tuple[int, ...] = ()


@dataclass(frozen=True)
class CrossProducts:
    """Weighted sums of products about the centre.

    Attributes:
        xx: (p, p).
        xy: (p, k).
        yy: (k,), the diagonal only.
        cancellation: The factor by which centring magnified the rounding error in xx.
        extent: Of the columns that may be constant, as in `constant.py`.
    """

    centre: Centre
    xx: Array
    xy: Array
    yy: Array
    cancellation: float = 1.0
    extent: Array | None = None
    known: Known = Known()  # noqa: RUF009

    @property
    def squares(self) -> Array:
        """The diagonal of xx, on the host."""
        return diagonal(self.xx)

    @cached_property
    def levelled(self) -> CrossProducts | None:
        """The products with no rounding left in the constant columns, if there is any."""
        if not (columns := only_rounding(self.extent)).size:
            return None
        kept = np.isin(np.arange(len(self.squares)), columns, invert=True)
        kept = like(kept[:, None] * 1.0, self.xx)
        return replace(self, xx=self.xx * kept * kept.T, xy=self.xy * kept)

    def targets(self, some: Any) -> CrossProducts:
        """Return the products for the targets at these positions."""
        centre, xy, yy = self.centre.targets(some), take(self.xy, some, 1), take(self.yy, some)
        return replace(self, centre=centre, xy=xy, yy=yy)

    def merge(self, other: CrossProducts) -> CrossProducts:
        return self.pooled([self, other])

    @classmethod
    def pooled(cls, parts: Sequence[CrossProducts]) -> CrossProducts:
        """Pool sets of rows: C = Σ(Cᵢ + Wᵢδᵢδᵢ'), where δᵢ is a set's mean less that of all."""
        if len(parts) == 1:
            return parts[0]
        # Stay at the heaviest set's origin, from which the mean moves least.
        base = max((part.centre for part in parts), key=lambda c: c.weight)
        xp = namespace(parts[0].xx)
        weights = np.array([part.centre.weight for part in parts])
        dx, dy = map(xp.stack, zip(*(base.gap_to(part.centre) for part in parts), strict=True))
        shares, roots = like(weights / weights.sum(), dx), like(np.sqrt(weights)[:, None], dx)
        x_step, y_step = shares @ dx, shares @ dy
        dx, dy = (dx - x_step) * roots, (dy - y_step) * roots
        xx, xy, yy = dx.T @ dx, dx.T @ dy, column_dots(dy, dy)
        for part in parts:
            xx += part.xx
            xy += part.xy
            yy += part.yy
        x_offset, y_offset = base.x_offset + x_step, base.y_offset + y_step
        centre = Centre(base.x_origin, x_offset, base.y_origin, y_offset, float(weights.sum()))
        extent = reduce(joined, (part.extent for part in parts))
        return cls(centre, xx, xy, yy, max(part.cancellation for part in parts), extent)


def cross_products(data: Data) -> CrossProducts:
    """Return the cross-products, computed once. A constant column's are all zero."""
    products = mergeable_products(data)
    return products if products.extent is None else products.levelled or products


def mergeable_products(data: Data) -> CrossProducts:
    """Return the products as measured: what is rounding here may be signal among more rows."""
    if data.products is None:
        data.products = data.map_reduce(read_products, CrossProducts.merge)
    return data.products


@np.errstate(all="ignore")
def read_products(rows: Rows, single: bool = False, exact_squares: bool = False) -> CrossProducts:
    """With `single`, xx is multiplied in float32, twice as fast and good only as a preconditioner.

    `exact_squares` then keeps its diagonal in float64, for when that sets the penalty.
    """
    read = partial(_one_pass, rows, partial(_sums, rows, single, exact_squares), single)
    products = read(*origins(rows))
    if products.cancellation > MOST_CANCELLATION:
        c = products.centre
        offset = c.x_offset
        if rows.is_sparse:
            # Moving a column's origin fills it in, so move only those that need it.
            offset = offset * (c.weight * offset**2 > 4 * np.abs(products.squares))
        products = read(c.x_origin + offset, c.y_origin + c.y_offset)
    if not (single or products.squares.sum() + host(products.yy).sum() < LARGEST**2):
        rows.refuse_values()
    c = products.centre
    extent = extent_of(rows, host(c.x_origin), products.squares / c.weight, exact=not single)
    return products if extent is None else replace(products, extent=extent)


def _one_pass(
    rows: Rows, sums: Callable[..., list[Array]], single: bool, x_origin: Array, y_origin: Array
) -> CrossProducts:
    keeps = (1 if single else 2) * rows.p * (rows.p + rows.k)
    spans = rows.spans(partial(sums, x_origin, y_origin), rows.p + rows.k, keeps)
    xx, xy, x_sum, y_sum, yy, *exact_diagonal = reduce(_add, spans)
    del spans
    xx = xx.astype(np.float64) if single else xx
    weight = float(rows.n if rows.weights is None else rows.weights.sum())
    if exact_diagonal:
        np.fill_diagonal(xx, exact_diagonal[0])
    if not rows.fit_intercept:
        return CrossProducts(Centre(x_origin, x_origin, y_origin, y_origin, weight), xx, xy, yy)
    return centred(Centre(x_origin, x_sum, y_origin, y_sum, weight), xx, xy, yy)


def centred(sums: Centre, xx: Array, xy: Array, yy: Array) -> CrossProducts:
    """Centre products about an origin, in place. `sums` has Σwx and Σwy for its offsets."""
    x_sum, y_sum, weight = sums.x_offset, sums.y_offset, float(sums.weight)
    x_offset, y_offset = x_sum / weight, y_sum / weight
    xx -= x_sum[:, None] * x_offset
    xy -= x_sum[:, None] * y_offset
    yy -= y_sum * y_offset
    centre = Centre(sums.x_origin, x_offset, sums.y_origin, y_offset, weight)
    lost = np.concatenate((host(x_sum * x_offset), host(y_sum * y_offset)))
    left = np.abs(np.concatenate((diagonal(xx), host(yy)))) + SMALLEST**2
    return CrossProducts(centre, xx, xy, yy, 1 + float((lost / left).max()))


def _sums(
    rows: Rows, single: bool, exact_squares: bool, x_origin: Array, y_origin: Array, span: range
) -> list[Array]:
    """Return X'X, X'Y, the sums of X and Y, and Y's squares, all about the origin."""
    total: list[Array] = []
    size = rows.stays_sparse and _SPARSE_ENTRIES // (rows.X.nnz // rows.X.shape[0] + rows.k)
    ones = None
    for _, X, Y, root in rows.blocks(span, x_origin, y_origin, size=size):
        ones = zeros(X.shape[0], Y) + 1 if ones is None else ones[: X.shape[0]]
        root = ones if rows.weights is None else root[:, 0]
        # The narrow products go first: they draw the block into cache at full speed.
        terms = [
            dot(X.T, Y),
            _column_sums(X, root, rows.weights is None) if rows.fit_intercept else zeros(0, Y),
            dot(root, Y),
            *(column_dots(A, A) for A in ((Y, X) if exact_squares else (Y,))),
        ]
        X = X.astype(np.float32) if single else X
        xx = (X.T @ X).toarray() if rows.stays_sparse else dot(X.T, X)
        total = _add(total, [xx, *terms]) if total else [xx, *terms]
        del xx
    return total


def _column_sums(X: Array, root: Array, unweighted: bool) -> Array:
    if unweighted and type(X) is np.ndarray and X.flags.c_contiguous and len(X) % 16 == 0:
        # The BLAS adds long rows faster than short ones.
        return dot(root[: len(X) // 16], X.reshape(len(X) // 16, -1)).reshape(16, -1).sum(axis=0)
    return dot(root, X)


def _add(total: list[Array], terms: list[Array]) -> list[Array]:
    for i, term in enumerate(terms):
        total[i] += term
    return total
